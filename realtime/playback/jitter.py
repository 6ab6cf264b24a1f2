"""Measures the jitter and loss of a source's single frames."""

import math
from collections import deque
from operator import sub

LOSS_GAP_INTERVALS = 1.95
"""A longer gap between timestamps is a lost frame. A clock that ticks every 15.6 ms leaves gaps of 1.87."""
_HISTORY_FRAMES = 120
_MIN_FRAMES = 10
_REORDERING_FRAMES = 3  # Gaps among the newest frames may still be filled.
# Seconds between the 10th and 90th percentiles of transit time, with hysteresis.
_JITTER_ON_SECONDS, _JITTER_OFF_SECONDS = 0.010, 0.005


class JitterEstimator:
    """A frame's transit time is its arrival minus its timestamp, so it includes the clocks' offset."""

    def __init__(self) -> None:
        self.needs_buffer = self.has_loss = self._has_jitter = False
        self._times: deque[float] = deque(maxlen=_HISTORY_FRAMES)
        self._transits: deque[float] = deque(maxlen=_HISTORY_FRAMES)
        self._sorted_transits: list[float] = []
        self._newest_time = -math.inf

    def record_frame(self, time: float, now: float, interval: float, is_read_late: bool) -> None:
        """Record a frame stamped `time` that arrived at `now`. `interval` is the expected gap in seconds.

        With `is_read_late` the server was behind, so neither the transit nor a gap is due to the network.
        """
        if time > self._newest_time:
            if is_read_late and time - self._newest_time > LOSS_GAP_INTERVALS * interval:
                self._times.clear()
            self._newest_time = time
        elif time in self._times:
            return  # A duplicate's arrival time is not a valid transit sample.
        self._times.append(time)
        if not (is_read_late and self._transits):
            self._transits.append(now - time)

    def update_estimates(self, interval: float) -> None:
        """Recompute `needs_buffer`, `has_loss` and the quantiles from the recorded frames."""
        self._sorted_transits = sorted(self._transits)
        if len(self._sorted_transits) < _MIN_FRAMES:
            return
        spread = self.get_transit_quantile(0.9) - self.get_transit_quantile(0.1)
        self._has_jitter = spread > (_JITTER_OFF_SECONDS if self._has_jitter else _JITTER_ON_SECONDS)
        times, max_gap = sorted(self._times)[:-_REORDERING_FRAMES], LOSS_GAP_INTERVALS * interval
        loss_count = len([gap for gap in map(sub, times[1:], times, strict=False) if gap > max_gap])
        self.has_loss = loss_count >= (1 if self.has_loss else 2)
        self.needs_buffer = self._has_jitter or self.has_loss

    def get_transit_quantile(self, fraction: float) -> float:
        """Return the transit time in seconds that `fraction` of the frames did not exceed."""
        return self._sorted_transits[int(fraction * (len(self._sorted_transits) - 1))]
