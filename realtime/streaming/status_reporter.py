"""Tells a stream's receivers when its state, mode or delay changes."""

from collections.abc import Iterable

from realtime.playback.player import Player
from realtime.playback.timeline import Timeline
from realtime.protocols.types import Mode, State
from realtime.streaming.frame_sink import FrameSink

_DELAY_STEP_MS = 10


class StatusReporter:
    """Holds the status that was last sent to `sinks`, a live view of the stream's receivers."""

    def __init__(self, sinks: Iterable[FrameSink]) -> None:
        self._sinks = sinks
        self.state, self.mode, self.delay_ms = State.WAITING, Mode.DIRECT, 0

    def report_status(self, state: State, timeline: Timeline | Player) -> None:
        """Send `state`, with the mode and delay of `timeline`, if any of them has changed."""
        mode, delay_ms = timeline.mode, timeline.delay * 1000
        if (
            state is not self.state
            or mode is not self.mode
            or abs(delay_ms - self.delay_ms) >= _DELAY_STEP_MS
        ):
            self.state, self.mode, self.delay_ms = state, mode, round(delay_ms)
            for sink in self._sinks:
                sink.send_status(state, mode, self.delay_ms)
