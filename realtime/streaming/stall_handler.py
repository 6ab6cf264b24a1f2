"""Holds a stream's avatars when its frames stop, and then eases them to rest."""

import math
from collections.abc import Iterator

from realtime.runtime.time_slicer import TimeSlicer
from realtime.streaming.avatar_pipeline import AvatarPipeline

STALL_SECONDS, HOLD_SECONDS, EASE_SECONDS = 0.15, 0.5, 0.5
_CHECK_RESOLUTION_SECONDS = 0.01  # Deadlines are rounded up to this, so that streams share timer wake-ups.


class StallHandler:
    """Animates `avatars`, the stream's own list, with a frame every `period` seconds during a stall."""

    def __init__(self, avatars: list[AvatarPipeline], period: float, slicer: TimeSlicer) -> None:
        self._avatars, self._period, self._slicer = avatars, period, slicer
        self.played_at, self.played_time = -math.inf, 0.0
        """The server's and the source's time of the last live frame. The stream sets them."""
        self.deadline = math.inf
        """When to check for a stall, or to send the next frame of one. Live frames do not move it."""
        self._stall_start = self._ease_start = -math.inf

    def schedule_check(self, since: float) -> None:
        """Set `deadline` to when the stream will have stalled, if nothing plays after `since`."""
        step_count = math.floor((since + STALL_SECONDS) / _CHECK_RESOLUTION_SECONDS) + 1
        self.deadline = step_count * _CHECK_RESOLUTION_SECONDS

    def get_rest_fraction(self, now: float) -> float | None:
        """At `deadline`, return 0 while the avatars hold, up to 1 at rest; None if there is no stall."""
        if now - self.played_at < STALL_SECONDS:
            self.schedule_check(self.played_at)
            return None
        if self._stall_start != self.played_at:
            self._stall_start, self._ease_start = self.played_at, math.inf
            self._slicer.submit(self._prepare_rest_poses(self.played_at))
        if self._ease_start == -math.inf:  # The rest poses have just become ready.
            self._ease_start = max(self.played_at + HOLD_SECONDS, now - self._period)
        return min(max((now - self._ease_start) / EASE_SECONDS, 0.0), 1.0)

    def get_frame_time(self, now: float) -> float:
        """Return the timestamp of a stalled frame sent at `now`, which continues the source's clock."""
        return self.played_time + now - self.played_at

    def send_frames(self, now: float, rest_fraction: float) -> None:
        """Send each avatar's frame at `rest_fraction`, and set the next `deadline`."""
        for avatar in self._avatars:
            avatar.send_stalled_frame(self.get_frame_time(now), rest_fraction)
        next_frame_at = max(self.deadline + self._period, now + self._period / 2)
        self.deadline = next_frame_at if rest_fraction < 1 else math.inf

    def _prepare_rest_poses(self, stall_start: float) -> Iterator[None]:
        try:
            for avatar in [*self._avatars]:
                yield
                if self.played_at != stall_start:
                    return
                avatar.prepare_rest_pose()
        finally:
            if self.played_at == stall_start:
                self._ease_start = -math.inf
