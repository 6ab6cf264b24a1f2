import numpy as np
import pytest

from engines.formats.curves import compute_frame_times

FRAMES = np.arange(91)


def add_subframe_keys(frames, offsets):
    """Return the frame numbers `FRAMES`, with extra keys at `offsets` after each of `frames`."""
    return np.union1d(FRAMES, np.add.outer(frames, offsets))


@pytest.mark.parametrize("fps", [24, 30000 / 1001, 30, 60])
@pytest.mark.parametrize(
    "dense_keys",
    [
        add_subframe_keys(np.arange(20, 45), np.arange(10) / 10),
        add_subframe_keys([7, 50], [0.5]),
        add_subframe_keys([7, 50], [0.137, 0.61]),
        add_subframe_keys(FRAMES[:-1], np.arange(10) / 10),
    ],
    ids=["burst", "half frames", "irregular", "every frame"],
)
def test_subframe_keys_in_few_curves_do_not_change_frame_rate(dense_keys, fps):
    key_times = [FRAMES / fps] * 20 + [dense_keys / fps] * 3 + [FRAMES[[0, -1]] / fps] * 100
    actual_fps, times = compute_frame_times(key_times)
    assert actual_fps == pytest.approx(fps)
    np.testing.assert_allclose(times, FRAMES / fps)


def test_subframe_keys_in_only_curve_do_not_change_frame_rate():
    assert compute_frame_times([add_subframe_keys(np.arange(20, 45), np.arange(10) / 10) / 30])[0] == 30


@pytest.mark.parametrize("fps", [120, 240, 300])
def test_uniform_high_frame_rate_is_preserved(fps):
    assert compute_frame_times([FRAMES / fps] * 5)[0] == fps


def test_face_curve_at_twice_body_rate_sets_frame_rate():
    assert compute_frame_times([FRAMES / 30] * 50 + [np.arange(181) / 60])[0] == 60


@pytest.mark.parametrize("key_fraction", [0.15, 0.4, 0.9])
def test_reduced_keys_retain_original_frame_rate(key_fraction):
    rng, frames = np.random.default_rng(0), np.arange(300)
    assert compute_frame_times([frames[rng.random(300) < key_fraction] / 50 for _ in range(30)])[0] == 50


def test_irregular_keys_are_sampled_at_60_fps():
    assert compute_frame_times([np.array([0, 0.07, 0.19, 0.5, 1.13])])[0] == 60
