"""A recording keeps its take's length and timing, and reports lost frames."""

import numpy as np
import pytest

import signcast
from clients.python import connection, recorder
from clients.python.take_resampler import TakeResampler
from realtime.protocols.types import NO_FACE, Output, State
from tests.support.servers import run_test_server, wait_until


def build_frame(time, state=State.LIVE):
    """Return a frame whose root's X and marker are its timestamp."""
    return Output(time, np.eye(4)[3:], np.array([time, 0, 0]), NO_FACE, state, 0, (time,))


def resample_frames(times, arrivals, last_state=State.LIVE):
    """Return the samples and the gaps for frames stamped `times`."""
    frames = [*map(build_frame, times[:-1]), build_frame(times[-1], last_state)]
    resampler = TakeResampler(frames[0], 60, arrivals[0])
    samples = [
        s for frame, now in zip(frames, arrivals, strict=True) for s in resampler.add_frame(frame, now)
    ]
    return samples, resampler.gaps


@pytest.mark.parametrize("fps", [56, 60, 65])
def test_direct_source_keeps_its_timing_and_markers(fps):
    times = np.arange(10 * fps + 1) / fps
    samples, gaps = resample_frames(times, times)
    np.testing.assert_allclose([sample.root[0] for sample in samples], np.arange(601) / 60, atol=0.003)
    assert ([marker for sample in samples for marker in sample.markers], gaps) == (times.tolist(), [])


def test_frames_lost_during_a_pause_keep_their_duration():
    times = np.r_[0:300, 840:1020] / 60
    samples, gaps = resample_frames(times, np.where(times < 2, times, np.maximum(times, 14)))
    assert (len(samples), gaps, samples[840].root[0]) == (1020, [(300, 540)], 14)


@pytest.mark.parametrize(("last_time", "last_state"), [(8, State.RESTING), (0, State.LIVE)])
def test_loss_is_reported_if_the_source_ended_or_changed_during_the_pause(last_time, last_state):
    times = np.r_[np.arange(181) / 60, last_time]
    samples, gaps = resample_frames(times, np.where(np.arange(182) < 120, times, 8), last_state)
    assert (len(samples), gaps) == (481, [(181, 299)])


def test_start_of_a_stall_is_not_a_loss():
    assert resample_frames([0, 0.16], [0, 0.16], State.STALLED)[1] == []


def test_rest_keeps_its_duration_if_the_source_clock_did_not_count_it():
    resampler = TakeResampler(frame := build_frame(0, State.RESTING), 60, 0)
    resampler.add_frame(frame, 0)
    assert resampler.add_silence(5) == 300
    assert len(resampler.add_frame(build_frame(0.5), 5)) == 300


def test_silence_after_a_live_frame_is_not_rest():
    assert TakeResampler(build_frame(0), 60, 0).add_silence(5) == 0


def test_loss_is_reported_if_the_source_started_during_the_pause():
    resampler = TakeResampler(build_frame(50, State.RESTING), 60, 0)
    for time in (0, 1 / 60, 4):
        resampler.add_frame(build_frame(time), 6)
    assert [length for _, length in resampler.gaps] == [238]


def test_clock_jump_is_timed_by_arrival():
    samples, gaps = resample_frames([0, 500, 1], [0, 1, 2])
    assert (len(samples), gaps) == (121, [])


def test_paused_recorder_saves_the_whole_length_and_fails(avatar, short, tmp_path, monkeypatch):
    monkeypatch.setattr(connection, "MAX_UNREAD_FRAMES", 20)
    path, times, indices = tmp_path / "take.signcast", np.arange(600) / 60, np.arange(600) % len(short)
    with run_test_server({"a": avatar}) as server, signcast.Source(short.rig, server.get_url()) as source:
        metrics = server.registry.metrics
        source.send(times, short.rotations[indices], short.root[indices])

        def pause_recorder(_path):
            sent_count = metrics.frames_sent
            wait_until(lambda: metrics.frames_sent > sent_count + 100)

        with pytest.raises(signcast.StreamError, match=r"take.signcast: \d+ frames were lost"):
            recorder.record_stream(server.get_url(), None, path, 2, pause_recorder)
    assert len(signcast.load(path)) == 120
