"""Holds a stream's markers until their frames play."""

import math
from bisect import bisect_right, insort
from operator import attrgetter

from engines.motion.clip import Marker
from realtime.playback.timeline import TIME_TOLERANCE
from realtime.protocols.types import LASTING_MARKERS, PARTS, StreamError

MAX_PENDING_MARKERS = 8192
_get_time = attrgetter("time")


class MarkerQueue:
    """A marker is due just before the first frame at or after its time."""

    def __init__(self) -> None:
        self.pending: list[Marker] = []
        """Sorted by time."""
        self.in_effect: dict[str, Marker] = {}
        """The last marker sent of each lasting kind, for receivers that join later."""

    def add_marker(self, marker: Marker) -> None:
        """Queue `marker`, however many are pending."""
        insort(self.pending, marker, key=_get_time)

    def check_capacity(self, other_count: int = 0) -> None:
        """Raise StreamError if MAX_PENDING_MARKERS are pending, counting `other_count` more."""
        if len(self.pending) + other_count >= MAX_PENDING_MARKERS:
            raise StreamError(
                f"marker queue is full: {MAX_PENDING_MARKERS} markers are already waiting for their frames"
            )

    def pop_due(self, time: float) -> list[Marker]:
        """Remove and return the markers for the frame at `time` seconds, stamped with that time."""
        due_count = self._count_until(time)
        markers = []
        for _, kind, text in self.pending[:due_count]:
            markers.append(Marker(time, kind, text))
            if kind == "caption" and not text:
                self.in_effect.pop(kind, None)
            elif kind in LASTING_MARKERS:
                self.in_effect[kind] = markers[-1]
            elif kind in ("finished", "cancelled"):
                markers += self.end_caption(time)
        del self.pending[:due_count]
        return markers

    def end_caption(self, time: float) -> list[Marker]:
        """End the caption in effect, if any, and return the empty caption at `time` seconds that says so."""
        return [Marker(time, "caption", "")] if self.in_effect.pop("caption", None) else []

    def discard_after(self, time: float) -> None:
        """Discard the markers later than `time` seconds, after the source's clock has gone back."""
        del self.pending[self._count_until(time) :]

    def reset(self) -> None:
        """Clear the queue for a new source, end the caption, and mark every tracked part as live."""
        self.pending = [Marker(-math.inf, part, "live") for part in PARTS if part in self.in_effect]
        self.pending += self.end_caption(-math.inf)
        self.in_effect = {}

    def _count_until(self, time: float) -> int:
        return bisect_right(self.pending, time + TIME_TOLERANCE, key=_get_time)
