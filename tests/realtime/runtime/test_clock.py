import asyncio
import threading

import pytest

from realtime.runtime import clock
from signcast import Receiver, Source
from tests.support.servers import receive_live_frames, run_test_server


class FrozenLoop(asyncio.SelectorEventLoop):
    """An event loop with a constant clock, so that no asyncio timer fires."""

    def time(self):
        return 0.0


@pytest.mark.parametrize("uses_timerfd", {False, clock.HAS_TIMERFD})
def test_a_timer_fires_at_its_earliest_deadline_and_never_before(monkeypatch, uses_timerfd):
    monkeypatch.setattr(clock, "HAS_TIMERFD", uses_timerfd)

    async def measure_lateness():
        fired = asyncio.Event()
        timer, deadline = clock.DeadlineTimer(fired.set), clock.now() + 0.03
        timer.set(deadline + 3600)
        timer.set(deadline)
        await fired.wait()
        timer.close()
        return clock.now() - deadline

    assert 0 <= asyncio.run(measure_lateness()) < 60
    assert "signcast-timer" not in [thread.name for thread in threading.enumerate()]


@pytest.mark.parametrize("uses_timerfd", {False, clock.HAS_TIMERFD})
def test_windows_play_without_asyncio_timers(short, avatar, monkeypatch, uses_timerfd):
    monkeypatch.setattr(clock, "HAS_TIMERFD", uses_timerfd)
    with (
        run_test_server({"a": avatar}, FrozenLoop) as server,
        Receiver(server.get_url()) as receiver,
        Source(short.rig, server.get_url()) as source,
    ):
        source.send([i / 60 for i in range(32)], short.rotations[:32], short.root[:32])
        frames = receive_live_frames(receiver, 31 / 60)
    assert len(frames) == 32
    # All frames arrived in one message, so each frame's latency is its time in the queue.
    assert all(frame.latency_ms > 1000 * frame.time for frame in frames)
