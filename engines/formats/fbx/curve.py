"""FBX animation curves: weighted Bézier segments, steps and extrapolation."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from engines.common.types import Array
from engines.formats.curves import KEY_TOLERANCE_SECONDS, Curve
from engines.formats.fbx.document import FbxRecord
from engines.formats.fbx.tangents import DEFAULT_WEIGHT, KeyFlag, compute_tangents, is_cubic_key

_SLOPE, _REPEAT, _MIRROR, _REPEAT_RELATIVE = "K", "R", "M", "A"
_BISECTION_STEPS = 32


class _Extrapolation(NamedTuple):
    mode: str
    repeat_count: float
    slope: float


@dataclass(frozen=True)
class FbxCurve(Curve):
    """A scalar curve. Slopes are per unit of Bézier parameter, divided by the segment's duration."""

    weights: Array | None = None
    """[2, K - 1]: the tangent weights at the start and the end of each segment; None if all are 1/3."""
    steps_to_next: Array | None = None
    """[K - 1]: true for step segments that take their end value."""
    extrapolations: tuple[_Extrapolation, _Extrapolation] | None = None
    """Before the first key and after the last; None if both are constant."""

    def find_segments(self, times: Array) -> tuple[Array, Array]:
        """Return the segment index [T] and the Bézier parameter [T] of each of `times` [T]."""
        segment, fraction = super().find_segments(times)
        if self.weights is not None:
            fraction = _solve_bezier_parameter(fraction, *self.weights[:, segment])
        if self.steps_to_next is not None:
            is_past_key = times > self.times[segment] + KEY_TOLERANCE_SECONDS
            fraction = np.where(self.steps_to_next[segment], is_past_key, fraction)
        return segment, fraction

    def evaluate(self, times: Array) -> Array:
        """Return the values [T, 1] at `times` [T], in seconds, extrapolated outside the keys."""
        start, end = self.times[[0, -1]]
        if self.extrapolations is None or start == end:
            return super().evaluate(times)
        mapped_times, offsets, period = times.copy(), np.zeros(len(times)), end - start
        for direction, boundary, extrapolation in zip(
            (-1, 1), (start, end), self.extrapolations, strict=True
        ):
            is_outside = direction * (times - boundary) > KEY_TOLERANCE_SECONDS
            distance = direction * (times[is_outside] - boundary)
            if extrapolation.mode == _SLOPE:
                offsets[is_outside] = direction * distance * extrapolation.slope
            elif extrapolation.mode in (_REPEAT, _MIRROR, _REPEAT_RELATIVE) and extrapolation.repeat_count:
                # The tolerance puts a frame on a cycle boundary in the next cycle, despite rounding.
                cycle = np.minimum((distance + 1e-9) // period, extrapolation.repeat_count - 1)
                phase = (distance - cycle * period).clip(0, period)
                is_reversed = (extrapolation.mode == _MIRROR) & (cycle % 2 == 0)
                mapped_times[is_outside] = boundary - direction * np.where(is_reversed, phase, period - phase)
                if extrapolation.mode == _REPEAT_RELATIVE:
                    offsets[is_outside] = direction * (cycle + 1) * (self.values[-1, 0] - self.values[0, 0])
        return super().evaluate(mapped_times) + offsets[:, None]


def _solve_bezier_parameter(fraction: Array, start_weight: Array, end_weight: Array) -> Array:
    """Solve x(t) = `fraction` for the Bézier curve on 0, `start_weight`, 1 - `end_weight` and 1."""
    t, step = np.full(len(fraction), 0.5), 0.25
    for _ in range(_BISECTION_STEPS):
        x = 3 * t * (1 - t) * ((1 - t) * start_weight + t * (1 - end_weight)) + t**3
        t, step = t + step * np.sign(fraction - x), step / 2
    return np.where((fraction > 0) & (fraction < 1), t, fraction)


def read_curve(record: FbxRecord, tick_rate: int) -> tuple[Array, Curve | float | None]:
    """Return the key times in seconds and the curve of an AnimationCurve `record`.

    A curve that never changes is returned as its value, and one without keys as None.
    """
    children = {child.name: child for child in record.iter_children()}

    def read_array(name: str) -> Array:
        return np.asarray(children[name].read_values()[0]) if name in children else np.zeros(0, int)

    times, values = read_array("KeyTime") / tick_rate, read_array("KeyValueFloat").astype(float)
    if not len(times):
        return times, None
    attributes = read_array("KeyAttrDataFloat").astype(np.float32).reshape(-1, 4)
    has_equal_values = len(times) == len(values) and (values == values[0]).all()
    if has_equal_values and (len(times) == 1 or not attributes[:, :2].any()):
        return times, float(values[0])
    linear, run_lengths = Curve.from_keys(times, values[:, None]), read_array("KeyAttrRefCount")
    if run_lengths.sum(dtype=float) != len(times) or run_lengths.min() < 0:
        return times, linear
    flags = read_array("KeyAttrFlags").repeat(run_lengths)
    is_cubic, is_step = is_cubic_key(flags[:-1]), KeyFlag.CONSTANT.test_bits(flags[:-1])
    pre, post = children.get("Pre-Extrapolation"), children.get("Post-Extrapolation")
    if not (pre or post or is_cubic.any() or is_step.any()):
        return times, linear
    tangents = compute_tangents(times, values, flags, attributes.repeat(run_lengths, axis=0))
    slopes, weights = np.array(tangents[:2]), np.array(tangents[2:])
    extrapolations = _read_extrapolation(pre, slopes[0, 0]), _read_extrapolation(post, slopes[1, -1])
    start_slopes, end_slopes = np.where(is_cubic, slopes * weights * 3, linear.start_slopes[:, 0])[..., None]
    steps_to_next = is_step & KeyFlag.CONSTANT_NEXT.test_bits(flags[:-1])
    return times, FbxCurve(
        times,
        linear.values,
        start_slopes,
        end_slopes,
        is_step,
        weights if (weights != DEFAULT_WEIGHT).any() else None,
        steps_to_next if steps_to_next.any() else None,
        extrapolations if pre or post else None,
    )


def _read_extrapolation(record: FbxRecord | None, boundary_slope: float) -> _Extrapolation:
    """The file stores the mode as a letter, and a repeat count of -1 for no limit."""
    fields = {child.name: child.read_values()[0] for child in record.iter_children()} if record else {}
    mode, repeat_count = fields.get("Type", "C"), float(fields.get("Repetition", -1))
    letter = mode if isinstance(mode, str) else chr(mode)
    return _Extrapolation(letter, repeat_count if repeat_count >= 0 else np.inf, boundary_slope)
