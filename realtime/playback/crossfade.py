"""Blends an avatar from one pose into a motion that does not continue it."""

import numpy as np

from engines.common.easing import smoothstep
from engines.common.types import Array
from engines.motion import quaternion as quat
from engines.motion.rig import Rig
from realtime.protocols.types import Face, Frame

# Mean speeds, which lengthen a blend between distant poses.
_DEGREES_PER_SECOND, _HIPS_HEIGHTS_PER_SECOND = 200.0, 1.2
_MAX_SECONDS, _MIN_NORM = 1.5, 1e-9


class Crossfade:
    """Eases from `start`, a frame on `rig`, into frames `period` seconds apart, in `min_seconds` or more."""

    def __init__(self, start: Frame, rig: Rig, period: float, min_seconds: float) -> None:
        self._start, self._rig, self._period, self._min_seconds = start, rig, period, min_seconds
        self._fraction = self._step = 0.0
        self._previous_rotations = start.values[3:].reshape(-1, 4)

    @property
    def is_complete(self) -> bool:
        """Whether the last result had nothing left of `start`."""
        return self._fraction >= 1

    def blend_frame(self, end: Frame) -> Frame:
        """Advance by one frame, and return the blend with `end`.

        The face of `start` fades out. That of `end` does not fade in, since it carries grammar.
        """
        self._step = self._step or self._period / self._compute_duration(end)
        self._fraction = min(self._fraction + self._step, 1.0)
        start, weight, values = self._start, float(smoothstep(self._fraction)), end.values.copy()
        # The shortest arc from `start` would change sides when a moving joint passes 180° from it.
        rotations = values[3:].reshape(-1, 4)
        rotations[np.vecdot(rotations, self._previous_rotations) < 0] *= -1
        self._previous_rotations = rotations.copy()
        values += (start.values - values) * (1 - weight)
        rotations /= np.maximum(quat.length(rotations), _MIN_NORM)
        names = tuple(dict.fromkeys(end.face.names + start.face.names))
        start_weights, end_weights = (_select_weights(frame.face, names) for frame in (start, end))
        weights = end_weights + np.maximum(start_weights - end_weights, 0) * (1 - weight)
        return Frame(end.time, values, Face(names, weights, end.face.lost))

    def _compute_duration(self, end: Frame) -> float:
        start_pose, end_pose = self._start.pose, end.pose
        degrees = quat.compute_angle_degrees(start_pose.rotations, end_pose.rotations).max()
        distance = np.linalg.norm(end_pose.root - start_pose.root) / self._rig.body.hips_height
        seconds = max(degrees / _DEGREES_PER_SECOND, distance / _HIPS_HEIGHTS_PER_SECOND, self._min_seconds)
        return min(float(seconds), _MAX_SECONDS)


def _select_weights(face: Face, names: tuple[str, ...]) -> Array:
    weights = dict(zip(face.names, face.weights.tolist(), strict=True))
    return np.array([weights.get(name, 0.0) for name in names])
