"""Frames that wait for earlier ones: those of a new source, or those after a jump in the source's clock."""

from collections import deque
from typing import NamedTuple

from realtime.playback.pacing import Pacing
from realtime.playback.timeline import MAX_QUEUED_FRAMES, Timeline
from realtime.protocols.types import Frame, StreamError
from realtime.streaming.marker_queue import MarkerQueue
from realtime.streaming.source_handle import SourceHandle

MAX_WAITING_TAKES = 256


class Take(NamedTuple):
    """Frames on one continuous clock, and their markers."""

    timeline: Timeline
    markers: MarkerQueue
    new_source: SourceHandle | None
    """None if the source is that of the previous take."""


class TakeQueue:
    """The `takes` that follow a stream's playing timeline, oldest first. The newest receives the input."""

    def __init__(self, pacing: Pacing) -> None:
        self._pacing = pacing
        self.takes: deque[Take] = deque()

    @property
    def marker_count(self) -> int:
        """The number of markers in all takes."""
        return sum(len(take.markers.pending) for take in self.takes)

    def append_take(self, new_source: SourceHandle | None) -> None:
        """Start an empty take, or raise StreamError if too many are waiting."""
        if new_source and self.takes and not self.takes[-1].timeline.frame_count:
            self.takes.pop()
        if len(self.takes) >= MAX_WAITING_TAKES:
            raise StreamError(f"more than {MAX_WAITING_TAKES} takes would be waiting to play: send later")
        self.takes.append(Take(Timeline(self._pacing), MarkerQueue(), new_source))

    def add_frames(self, playing: Timeline, frames: list[Frame], now: float) -> None:
        """Queue `frames` behind `playing`, or raise StreamError if there are too many in all."""
        timelines = [playing, *(take.timeline for take in self.takes)]
        if sum(timeline.frame_count for timeline in timelines) + len(frames) > MAX_QUEUED_FRAMES:
            raise StreamError(f"more than {MAX_QUEUED_FRAMES} frames would be waiting to play: send later")
        if timelines[-1].is_discarded_by(frames):
            self.append_take(None)
        self.takes[-1].timeline.add_frames(frames, now)
