"""Controls the style graph for one stream, and fades between styles."""

from typing import NamedTuple

import numpy as np

from engines.backends.interface import Slot
from engines.common.errors import SigncastError
from engines.common.types import Array
from engines.style.encoding import Style
from engines.style.layout import CHANNELS, STATE, Controls
from engines.style.movement import MovementStatistics, build_movement_input

FADE_SECONDS = 0.6
_RESUMED_PROGRESS = 0.3  # A redirected fade keeps moving; otherwise dragging a slider would stall it.
_REHEARSED_SECONDS = 500.0
# The reciprocal of the time constant, in seconds, with which the posture follows the flow. The first is
# reached at the end of a fade.
_FADING_POSTURE_RATE, _STEADY_POSTURE_RATE = 25.0, 0.2


class _StyleParameters(NamedTuple):
    statistics: Array
    movement: Array
    strength: float
    plain: float

    def interpolate(self, end: _StyleParameters, fraction: float) -> _StyleParameters:
        return _StyleParameters._make(a + (b - a) * fraction for a, b in zip(self, end, strict=True))  # type: ignore[operator]


class Styler:
    """Writes the style graph's inputs to `slot`."""

    def __init__(self, slot: Slot) -> None:
        self._slot = slot
        self._controls = np.zeros(0, np.float32)
        self._movement = MovementStatistics()
        self._signer_movement: MovementStatistics | None = None
        self._target = _StyleParameters(
            np.zeros((3, 2 * CHANNELS), np.float32), self._build_movement(), 0.0, 0.0
        )
        self._rehearsed_state: dict[str, Array] = {}
        self._state_shapes: dict[str, tuple[int, ...]] = {}
        self._was_fading = False
        self._progress: float
        self.reset()

    def set_style(self, style: Style | None, strength: float = 1.0, plain: bool = False) -> None:
        """Fade to `style`, or to none. On a stream's first frame, whose dt is 0, it applies at once.

        Args:
            strength: from 0 to 1.
            plain: style the whole body, legs and palms included, for motion that is not signing.
        """
        validate_strength(strength)
        if style is None or strength == 0:
            self._target = self._current._replace(strength=0.0)
        else:
            self._movement = style.movement
            self._target = _StyleParameters(
                style.statistics, self._build_movement(), float(strength), float(plain)
            )
        if self._current.strength == 0:
            self.reset()
        self._progress = min(self._progress, _RESUMED_PROGRESS) if self._progress < 1 else 0.0

    def rehearse(self, signer_style: Style) -> None:
        """After the next reset, initialise the signer's statistics from `signer_style` instead of from the
        stream."""
        mean, variance, confidence = signer_style.statistics
        sums = _REHEARSED_SECONDS * confidence * [np.ones_like(mean), mean, variance + mean * mean]
        self._rehearsed_state = {"sums": sums, "extents": np.array(signer_style.movement.extents)}
        self._signer_movement = signer_style.movement
        self._target = self._target._replace(movement=self._build_movement())

    def reset(self) -> None:
        """Discard past frames, as before a new clip. The style stays."""
        self._current = self._target._replace(strength=0.0)
        self._progress, self._is_started = 0.0, False

    @property
    def is_active(self) -> bool:
        """Whether a style is set, or is still fading out."""
        return self._target.strength > 0 or self._current.strength > 0

    @property
    def has_tensors(self) -> bool:
        """Whether `allocate_tensors` has been called."""
        return bool(self._state_shapes)

    @property
    def strength(self) -> float:
        """The strength in the last frame."""
        return self._current.strength

    def advance(self, dt: float) -> None:
        """Write the inputs for a frame that is `dt` seconds after the previous one."""
        is_first, self._is_started = not self._is_started, True
        if is_first:
            state = {name: np.zeros(shape, np.float32) for name, shape in self._state_shapes.items()}
            self._slot.write_tensors(state | self._rehearsed_state)
        if (is_fading := self._progress < 1) or self._was_fading:
            rate = _STEADY_POSTURE_RATE + is_fading * self._progress * _FADING_POSTURE_RATE
            self._slot.write_tensors({"posture_rate": np.array([rate])})
            self._was_fading = is_fading
        if is_fading:
            remaining = _get_remaining_fraction(self._progress)
            self._progress = 1.0 if is_first and dt == 0 else min(self._progress + dt / FADE_SECONDS, 1)
            fraction = _get_remaining_fraction(self._progress) / remaining
            self._current = self._target.interpolate(self._current, fraction)
            self._slot.write_tensors({"style": self._current.statistics, "movement": self._current.movement})
        self._controls[:] = Controls(dt, is_first, self._current.strength, self._current.plain)

    def _build_movement(self) -> Array:
        return build_movement_input(self._movement, self._signer_movement)

    def allocate_tensors(self, tensors: dict[str, Array]) -> None:
        """Allocate the graph's blank inputs `tensors` in the slot, once, before the first `advance`."""
        self._controls = self._slot.map_tensor("controls", tensors.pop("controls").size)
        tensors["styled"] = tensors.pop("pose")
        del tensors["retargeted"]
        self._slot.write_tensors(tensors)
        self._state_shapes = {name: tensors[name].shape for name in STATE}


def validate_strength(strength: float) -> None:
    """Raise SigncastError unless a style's `strength` is from 0 to 1."""
    if not 0 <= strength <= 1:
        raise SigncastError(f"a style's strength must be from 0 to 1, not {strength}")


def _get_remaining_fraction(progress: float) -> float:
    """Return 1 - smoothstep(`progress`), in a form that keeps its digits near the end."""
    return (1 - progress) ** 2 * (1 + 2 * progress)
