"""A low-pass filter for noisy trackers that preserves both holds and fast movement."""

import numpy as np

from engines.common.types import Array
from engines.motion import quaternion as quat

_NOISE_THRESHOLD_FACTOR = 1.5
_MIN_GAIN = 0.15


class AdaptiveLowPassFilter:
    """Exponential smoothing whose gain rises with the displacement, relative to each row's noise.

    A displacement within the noise is attenuated, and a larger one passes without lag. The noise is
    estimated from the input, so clean input is almost unchanged. NaN rows pass through.
    `max_noise` bounds the estimate, which fast movement in the first samples would otherwise inflate.
    """

    def __init__(self, max_noise: float = np.inf) -> None:
        self._max_noise = max_noise
        self._history: list[Array] = []
        self._output = self._noise = np.zeros(0)

    def __call__(self, rows: Array) -> Array:
        """Return the filtered value of the next sample, `rows` [..., D]. Rows are filtered independently."""
        if not self._history:
            self._output, self._noise = rows, np.full((*rows.shape[:-1], 1), np.nan)
        self._history = [*self._history[-2:], rows]
        if len(self._history) == 3:
            acceleration = quat.length(rows - 2 * self._history[1] + self._history[0])
            # This converges to the 1/3 quantile of the acceleration, which real movement barely affects.
            factor = np.where(acceleration > self._noise, 1.06, np.where(acceleration < self._noise, 0.89, 1))
            self._noise = np.minimum(
                np.where(self._noise > 0, self._noise * factor, acceleration), self._max_noise
            )
        squared_distance = np.square(quat.length(rows - self._output))
        squared_threshold = np.square(_NOISE_THRESHOLD_FACTOR * self._noise)
        gain = np.maximum(squared_distance / (squared_distance + squared_threshold + 1e-30), _MIN_GAIN)
        self._output = np.where(np.isnan(gain), rows, self._output + (rows - self._output) * gain)
        return self._output
