"""The output's rate and delay, and which source rates can be output without resampling."""

from collections.abc import Collection
from typing import NamedTuple

from realtime.protocols.types import OUTPUT_FPS

# Ranges of the source's rate over the nearest multiple of the output's: to become direct, and to stay so.
# The first pair is wide enough for a 60 fps source whose clock ticks every 15.6 ms.
_SAME_RATE_RANGES = (0.96, 1.08), (55 / 60, 1.1)
_MULTIPLE_RATE_RANGES = (0.985, 1.015), (0.97, 1.03)
_BROADCAST_TOLERANCE = 5e-4
_MIN_INTERVALS_TO_DOWNSAMPLE = 4
_MAX_INTERVAL_DEVIATION = 0.4


class Pacing(NamedTuple):
    """The values of --fps and --delay-ms."""

    fps: float = OUTPUT_FPS
    delay: float | None = None
    """A fixed delay in seconds, instead of the jitter buffer's."""

    def allows_direct(self, interval: float, sample_count: int, is_direct: bool) -> bool:
        """Return whether every nth frame of a source can be sent as it is.

        Args:
            interval: seconds between the source's frames, estimated from `sample_count` gaps.
            is_direct: whether the source is direct now, which widens the tolerance.
        """
        ratio = 1 / (self.fps * interval)
        multiple = max(round(ratio), 1)
        if self.fps != OUTPUT_FPS:  # A broadcast needs its own rate exactly.
            return abs(ratio - multiple) < _BROADCAST_TOLERANCE
        if is_direct and ratio > 1 and sample_count < _MIN_INTERVALS_TO_DOWNSAMPLE:
            return True
        lower, upper = (_SAME_RATE_RANGES if multiple == 1 else _MULTIPLE_RATE_RANGES)[is_direct]
        return lower <= ratio / multiple <= upper


def estimate_interval(gaps: Collection[float]) -> float:
    """Return the mean of those `gaps` that are near their median.

    The median alone is biased by timestamps in whole milliseconds, and the mean alone by lost frames.
    """
    median = sorted(gaps)[(len(gaps) - 1) // 2]
    lower, upper = median * (1 - _MAX_INTERVAL_DEVIATION), median * (1 + _MAX_INTERVAL_DEVIATION)
    inliers = [gap for gap in gaps if lower < gap < upper]
    return sum(inliers) / len(inliers)
