"""A style's tempo and hold length, which apply only where the signing is known in advance."""

from typing import NamedTuple

import numpy as np

from engines.common.types import Array
from engines.motion import quaternion as quat
from engines.style.layout import FPS

# In arm lengths from the shoulder, and in arm lengths per second.
_MIN_RAISED_HEIGHT, _MAX_HOLD_SPEED, _TYPICAL_SPEED = -0.6, 0.3, 1.5
_TYPICAL_HOLD_FRACTION = 0.45
_MIN_MOVING_SECONDS = 0.25
_TEMPO_RANGE, _HOLD_FACTOR_RANGE = (0.7, 1.3), (0.5, 2.0)


class StyleTiming(NamedTuple):
    """Factors on the playback rate of signs, and on the durations of holds and pauses."""

    tempo: float = 1.0
    hold_factor: float = 1.0

    def apply_strength(self, strength: float) -> StyleTiming:
        """Return the timing at `strength`, from 0, which changes nothing, to 1."""
        return StyleTiming(self.tempo**strength, self.hold_factor**strength)


def measure_timing(wrists: Array) -> StyleTiming:
    """Return the timing of a reference's `wrists` [T, 2, 3] at `FPS`, from `compute_wrist_positions`.

    Each factor is the square root of a ratio to typical signing, since about half of a short reference's
    deviation is due to its content. A reference with no raised, moving hand changes nothing.
    """
    is_raised = wrists[1:, :, 1] > _MIN_RAISED_HEIGHT
    speeds = quat.length(np.diff(wrists, axis=0))[..., 0] * FPS
    speeds = (speeds * is_raised).max(axis=1)[is_raised.any(axis=1)]
    is_moving = speeds > _MAX_HOLD_SPEED
    if is_moving.sum() < _MIN_MOVING_SECONDS * FPS:
        return StyleTiming()
    return StyleTiming(
        float(np.clip(np.sqrt(speeds[is_moving].mean() / _TYPICAL_SPEED), *_TEMPO_RANGE)),
        float(np.clip(np.sqrt((1 - is_moving.mean()) / _TYPICAL_HOLD_FRACTION), *_HOLD_FACTOR_RANGE)),
    )
