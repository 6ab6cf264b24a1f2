"""The timeline on a simulated clock, so that times are exact."""

import numpy as np
import pytest

from realtime.playback.actions import EmitAction
from realtime.playback.pacing import Pacing
from realtime.playback.timeline import MAX_QUEUED_FRAMES, Timeline
from realtime.protocols.types import Frame, StreamError

PERIOD = 1 / 60


def simulate_playback(arrivals, pacing=None):
    """Play (arrival time, frames). Return the retargets, the (time sent, emit) pairs, and the timeline."""
    timeline, retargets, emits, now = Timeline(pacing), [], [], 0.0
    for arrival, frames in [*arrivals, (1e9, None)]:
        while (deadline := max(timeline.get_deadline(), now)) < arrival:
            now, action = deadline, timeline.pop_action(deadline)
            if isinstance(action, EmitAction):
                emits.append((now, action))
            elif action:
                retargets.append(action)
                emits += [(now, action.emit)] if action.emit else []
        now = arrival
        if frames:
            timeline.add_frames(frames, now)
    return retargets, emits, timeline


def make_frames(indices, fps, label=None, start=0.0):
    return [Frame(start + index / fps, label) for index in indices]


def make_single_arrivals(frame_count, fps, jitter=0.0, start=0.0, drift=1.0):
    delays = np.random.default_rng(0).uniform(0, jitter, frame_count)
    return [
        (100 + i / fps * drift + delays[i], make_frames([i], fps, start=start)) for i in range(frame_count)
    ]


def get_send_times(emits):
    return np.array([now for now, _ in emits])


def get_timestamps(emits):
    return np.array([emit.time for _, emit in emits])


@pytest.mark.parametrize("fps", [60, 59.94])
@pytest.mark.parametrize("start", [0, 1.8e9])
def test_source_at_the_output_rate_is_emitted_on_arrival(fps, start):
    arrivals = make_single_arrivals(2000, fps, jitter=0.01, start=start)
    _, emits, timeline = simulate_playback(arrivals)
    assert get_send_times(emits).tolist() == [arrival for arrival, _ in arrivals]
    assert (timeline.mode, timeline.delay) == ("direct", 0)


def test_coarse_timestamps_drop_no_frames():
    ticks = np.ceil(np.arange(600) / 60 / 0.0156) * 0.0156
    _, emits, _ = simulate_playback([(100 + tick, [Frame(tick, None)]) for tick in ticks])
    assert len(emits) == 600


@pytest.mark.parametrize("fps", [119.88, 120, 180, 240])
def test_a_multiple_of_the_output_rate_is_direct_and_every_frame_is_retargeted(fps):
    retargets, emits, _ = simulate_playback(make_single_arrivals(10 * round(fps), fps))
    assert len(retargets) == 10 * round(fps)
    assert abs(len(emits) - 600) <= 4
    assert all(now == emit.arrived for now, emit in emits)
    np.testing.assert_allclose(np.diff(get_timestamps(emits))[4:], round(fps / 60) / fps)


@pytest.mark.parametrize("fps", [72, 75, 90, 100, 144, 165, 200])
@pytest.mark.parametrize("decimals", [9, 3], ids=["exact", "milliseconds"])
def test_other_fast_sources_are_resampled_evenly_within_one_source_frame(fps, decimals):
    transits = np.random.default_rng(0).uniform(0, 0.001, 10 * fps)
    arrivals = [
        (100 + index / fps + transit, [Frame(round(index / fps, decimals), None)])
        for index, transit in enumerate(transits)
    ]
    retargets, emits, timeline = simulate_playback(arrivals)
    steady_emits = emits[10:-1]
    assert (len(retargets), timeline.mode) == (10 * fps, "interpolated")
    np.testing.assert_allclose(np.diff(get_timestamps(steady_emits)), PERIOD, atol=2e-5)
    np.testing.assert_allclose(np.diff(get_send_times(steady_emits)), PERIOD, atol=6e-4)
    assert (get_send_times(steady_emits) - 100 - get_timestamps(steady_emits)).max() < 1 / fps + 0.0035
    # The interpolated position is the output's timestamp, so motion at a constant speed has equal steps.
    source_times = np.array([retarget.frame.time for retarget in retargets])
    for _, emit in steady_emits:
        end = np.searchsorted(source_times, emit.time - 2e-5)
        assert np.interp(emit.fraction, [0, 1], source_times[end - 1 : end + 1]) == pytest.approx(emit.time)


@pytest.mark.parametrize("fps", [60, 120, 240])
def test_timestamps_in_milliseconds_do_not_make_a_multiple_interpolated(fps):
    arrivals = [(100 + index / fps, [Frame(round(index / fps, 3), None)]) for index in range(5 * fps)]
    _, emits, _ = simulate_playback(arrivals)
    assert all(now == emit.arrived for now, emit in emits[10:])
    np.testing.assert_allclose(np.diff(get_send_times(emits[10:])), PERIOD)


def test_server_pause_is_not_counted_as_jitter():
    for is_read_late, mode in ((True, "direct"), (False, "buffered")):
        timeline = Timeline()
        for index in range(70):
            is_delayed = 30 <= index < 60
            now = (60 if is_delayed else index) / 60
            timeline.add_frames(make_frames([index], 60), now, is_read_late and is_delayed)
        assert timeline.mode == mode


@pytest.mark.parametrize(("is_read_late", "expected_delay"), [(True, 0), (False, 0.04)])
def test_server_lateness_does_not_delay_windows(is_read_late, expected_delay):
    timeline = Timeline()
    timeline.add_frames(make_frames(range(8), 60), 100)
    while timeline.pop_action(101):
        pass
    deadline = 100.025 + 8 / 60
    timeline.add_frames(make_frames(range(8, 16), 60), deadline + 0.015, is_read_late)
    assert timeline.get_deadline() == pytest.approx(deadline + expected_delay, abs=1e-3)


def test_postponed_windows_play_evenly_from_the_first_frame():
    timeline = Timeline()
    timeline.add_frames(make_frames(range(60), 60), 100)
    timeline.postpone_windows(100.5)
    assert timeline.pop_action(100.5).emit.time == 0
    assert timeline.get_deadline() == pytest.approx(100.5 + PERIOD, abs=1e-4)


def test_single_frames_cannot_exceed_the_queue_limit():
    timeline = Timeline(Pacing(delay=1))
    for index in range(MAX_QUEUED_FRAMES):
        timeline.add_frames(make_frames([index], 60), index / 60)
    with pytest.raises(StreamError, match="would be waiting"):
        timeline.add_frames(make_frames([MAX_QUEUED_FRAMES], 60), MAX_QUEUED_FRAMES / 60)


@pytest.mark.parametrize("fps", [24, 25, 30, 50])
def test_a_slow_source_is_interpolated_evenly_one_frame_behind(fps):
    retargets, emits, timeline = simulate_playback(make_single_arrivals(4 * fps + 1, fps, jitter=0.002))
    assert [retarget.dt for retarget in retargets] == [None, *[pytest.approx(1 / fps)] * (4 * fps)]
    np.testing.assert_allclose(get_timestamps(emits), np.arange(241) / 60, atol=1e-9)
    np.testing.assert_allclose(np.diff(get_send_times(emits))[1:], PERIOD, atol=0.001)
    assert timeline.delay == pytest.approx(1 / fps, abs=0.005)
    assert emits[1][1].fraction == pytest.approx(fps / 60)


@pytest.mark.parametrize("drift", [0.999, 1.001])
def test_the_delay_does_not_grow_when_the_clocks_drift(drift):
    _, emits, timeline = simulate_playback(make_single_arrivals(9000, 30, drift=drift))
    assert timeline.delay == pytest.approx(1 / 30, abs=0.005)
    assert np.diff(get_send_times(emits))[1:].max() < PERIOD + 0.001


def test_live_frames_catch_up_after_a_network_stall():
    arrivals = [
        (max(arrival, 101.3) if arrival > 101 else arrival, frame)
        for arrival, frame in make_single_arrivals(120, 30)
    ]
    _, emits, timeline = simulate_playback(arrivals)
    assert timeline.delay < 0.05
    assert (np.diff(get_timestamps(emits)) > 0).all()


@pytest.mark.parametrize("fps", [24, 60, 120])
@pytest.mark.parametrize("stride", [1, 8, 32])
@pytest.mark.parametrize("is_first_window_full", [True, False])
def test_windows_are_emitted_evenly_with_no_dropped_frames(fps, stride, is_first_window_full):
    end_indices = range(32 if is_first_window_full else max(stride, 2), 321, stride)
    jitter = np.random.default_rng(1).uniform(0, 0.006, len(end_indices))
    arrivals = [
        (100 + end / fps + delay, make_frames(range(max(end - 32, 0), end), fps))
        for end, delay in zip(end_indices, jitter, strict=True)
    ]
    retargets, emits, timeline = simulate_playback(arrivals)
    assert [round(retarget.frame.time * fps) for retarget in retargets] == list(range(320))
    np.testing.assert_allclose(np.diff(get_timestamps(emits))[:-1], PERIOD, atol=1e-9)
    np.testing.assert_allclose(np.diff(get_send_times(emits))[:-1], PERIOD, atol=2e-4)
    assert get_timestamps(emits)[-1] == pytest.approx(319 / fps)
    assert timeline.delay < (end_indices[0] + 1) / fps + 0.035


def test_an_overlap_replaces_unplayed_frames_and_never_played_ones():
    arrivals = [(100, make_frames(range(32), 60, "old")), (100.2, make_frames(range(20), 60, "new"))]
    labels = [retarget.frame.values for retarget in simulate_playback(arrivals)[0]]
    played_count = labels.index("new")
    assert 10 <= played_count <= 12
    assert labels == ["old"] * played_count + ["new"] * (20 - played_count) + ["old"] * 12


def test_late_window_drops_no_frames():
    _, emits, _ = simulate_playback(
        [(100, make_frames(range(32), 60)), (100.8, make_frames(range(32, 64), 60))]
    )
    np.testing.assert_allclose(get_timestamps(emits), np.arange(64) / 60)
    np.testing.assert_allclose(np.diff(get_send_times(emits)[32:]), PERIOD, atol=2e-4)


def test_early_windows_play_at_their_timestamps():
    _, emits, _ = simulate_playback(
        [(100, make_frames(range(start, start + 30), 60)) for start in (0, 30, 180)]
    )
    np.testing.assert_allclose(
        get_send_times(emits) - get_timestamps(emits), get_send_times(emits)[0], atol=0.005
    )
    assert len(emits) == 90


@pytest.mark.parametrize("fps", [30, 60])
@pytest.mark.parametrize("restart", [0, 1e6])
def test_timestamp_discontinuity_restarts_the_timeline(fps, restart):
    restarted_arrivals = [
        (arrival + 3, frame) for arrival, frame in make_single_arrivals(fps, fps, start=restart)
    ]
    retargets, emits, _ = simulate_playback(make_single_arrivals(3 * fps, fps, start=50) + restarted_arrivals)
    assert [index for index, retarget in enumerate(retargets) if retarget.dt is None] == [0, 3 * fps]
    assert get_send_times(emits)[-1] < 104.1


@pytest.mark.parametrize("window", [1, 10])
@pytest.mark.parametrize("fps", [30, 60])
def test_playback_resumes_after_a_source_pause(window, fps):
    def make_burst(arrival, first_index):
        return [
            (arrival + i / fps, make_frames(range(first_index + i, first_index + i + window), fps))
            for i in range(0, 30, window)
        ]

    for second_start_index in (30, 3 * fps):
        _, emits, _ = simulate_playback(make_burst(100, 0) + make_burst(103, second_start_index))
        resumed_times = get_send_times(emits)[get_send_times(emits) >= 103]
        assert resumed_times[0] < 103.1
        assert abs(len(resumed_times) - 30 * 60 / fps) <= 2
        assert np.diff(resumed_times).min() > PERIOD / 2


def test_duplicates_and_late_frames_are_dropped():
    order = [0, 1, 1, 3, 2, 4]
    _, emits, _ = simulate_playback(
        [(100 + position / 60, make_frames([index], 60)) for position, index in enumerate(order)]
    )
    assert (np.diff(get_timestamps(emits)) > 0).all()


def test_full_queue_rejects_frames_and_preserves_its_contents():
    timeline = Timeline()
    timeline.add_frames(make_frames(range(MAX_QUEUED_FRAMES), 60), 0)
    with pytest.raises(StreamError, match="waiting to play"):
        timeline.add_frames(make_frames(range(MAX_QUEUED_FRAMES, MAX_QUEUED_FRAMES + 2), 60), 0)
    assert timeline.pop_action(1).frame.time == 0


def make_lossy_arrivals(frame_count, seed, loss=0.05, jitter=0.02):
    rng = np.random.default_rng(seed)
    arrivals = [
        (100 + i / 60 + rng.uniform(0, jitter), make_frames([i], 60))
        for i in range(frame_count)
        if rng.random() > loss
    ]
    return sorted(
        arrivals + [(arrival + 0.05, frames) for arrival, frames in arrivals[::50]], key=lambda pair: pair[0]
    )


@pytest.mark.parametrize("seed", range(5))
def test_loss_jitter_reordering_and_duplicates_add_under_40_ms_of_delay(seed):
    _, emits, timeline = simulate_playback(make_lossy_arrivals(3600, seed))
    steady_emits = emits[60:-3]
    assert np.diff(get_timestamps(emits)).min() > 0
    np.testing.assert_allclose(np.diff(get_timestamps(steady_emits)), PERIOD, atol=1e-6)
    assert np.quantile(np.abs(np.diff(get_send_times(steady_emits)) - PERIOD), 0.97) < 0.001
    assert np.quantile(get_send_times(steady_emits) - 100 - get_timestamps(steady_emits), 0.98) < 0.04
    assert timeline.mode == "buffered"


def test_jitter_buffer_is_minimal_and_is_disabled_when_jitter_stops():
    arrivals = make_lossy_arrivals(600, 0, loss=0, jitter=0.016) + [
        (100 + i / 60, make_frames([i], 60)) for i in range(604, 900)
    ]
    _, emits, timeline = simulate_playback(arrivals)
    delays = get_send_times(emits) - 100 - get_timestamps(emits)
    assert np.median(delays[100:500]) < 0.018
    assert (timeline.mode, delays[-1]) == ("direct", pytest.approx(0))


@pytest.mark.parametrize(("step_seconds", "max_gap_seconds"), [(0.24, 0.25), (0.3, 0.04), (0.8, 0.04)])
def test_playback_resumes_after_a_small_backward_clock_step(step_seconds, max_gap_seconds):
    _, emits, _ = simulate_playback(
        [(100 + i / 60, [Frame(i / 60 - step_seconds * (i >= 120), None)]) for i in range(240)]
    )
    assert np.diff(get_send_times(emits)).max() < max_gap_seconds
    assert get_send_times(emits)[-1] == 100 + 239 / 60


def test_isolated_old_frames_do_not_restart_the_timeline():
    order = [*range(60), 20, 60, 21, *range(61, 90)]
    _, emits, _ = simulate_playback(
        [(100 + position / 60, make_frames([index], 60)) for position, index in enumerate(order)]
    )
    assert np.diff(get_timestamps(emits)).min() > 0


@pytest.mark.parametrize("fps", [50, 60000 / 1001])
def test_broadcast_frame_rate_is_exact(fps):
    _, emits, _ = simulate_playback(make_single_arrivals(1200, 60), Pacing(fps))
    np.testing.assert_allclose(np.diff(get_timestamps(emits))[5:-1], 1 / fps, atol=1.1e-3)
    assert len(emits) == pytest.approx(20 * fps, abs=2)


def test_fixed_delay_applies_to_every_frame():
    _, emits, _ = simulate_playback(make_single_arrivals(600, 60, jitter=0.004), Pacing(delay=0.2))
    np.testing.assert_allclose((get_send_times(emits) - 100 - get_timestamps(emits))[30:], 0.2, atol=0.001)
