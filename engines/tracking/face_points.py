"""Reads the head's orientation and a few blend shape weights from MediaPipe's face mesh."""

from collections.abc import Mapping

import numpy as np

from engines.common.types import Array
from engines.motion import quaternion as quat

# By blend shape: two face landmarks, and the change in their distance at weight 1, in face widths.
_DISTANCES = {
    "jawOpen": ("13", "14", 0.3),
    "eyeBlinkLeft": ("386", "374", -0.05),
    "eyeBlinkRight": ("159", "145", -0.05),
    "browOuterUpLeft": ("334", "374", 0.06),
    "browOuterUpRight": ("105", "145", 0.06),
    "browDownLeft": ("336", "362", -0.04),
    "browDownRight": ("107", "133", -0.04),
}
FACE_WEIGHT_NAMES = tuple(_DISTANCES)
_STARTS, _ENDS, _FULL_CHANGES = zip(*_DISTANCES.values(), strict=True)
FACE_POINT_NAMES = ("454", "234", "0", *_STARTS, *_ENDS)
"""The indices that are read: the face's left and right sides, the upper lip, and each distance's ends."""
_NEUTRAL_STEP = 1e-4  # In face widths a frame: a held expression takes over ten seconds to become neutral.
_WARM_UP_FRAME_COUNT = 30


def locate_head_landmarks(points: Array) -> Array:
    """Return the nose and both ears [..., 3, 3] for `points` [..., N, 3], ordered as `FACE_POINT_NAMES`."""
    head = points.take([2, 0, 1], axis=-2)
    head[..., 0, 1:2] += 0.14 * quat.length(points[..., 0, :] - points[..., 1, :])
    return head


def measure_expression(points: Array) -> Array:
    """Return each blend shape's distance [..., 7] in face widths, for `points` [..., N, 3]."""
    width = quat.length(points[..., 0, :2] - points[..., 1, :2])
    starts, ends = points[..., 3 : 3 + len(_STARTS), :2], points[..., 3 + len(_STARTS) :, :2]
    return quat.length(starts - ends)[..., 0] / np.maximum(width, 1e-9)


def compute_face_weights(distances: Array, neutral_distances: Array) -> Array:
    """Return the weights [..., 7] of `FACE_WEIGHT_NAMES` for `distances` from `measure_expression`."""
    return np.minimum(np.maximum((distances - neutral_distances) / _FULL_CHANGES, 0), 1)


class LiveExpressionReader:
    """Computes face weights relative to the running median of the signer's face, with the jaw closed."""

    def __init__(self) -> None:
        self._neutral_distances, self._frame_count = np.zeros(len(_DISTANCES)), 0

    def read_weights(self, points: Array) -> Mapping[str, float]:
        """Return the weights by name for the next frame's `points` [N, 3]."""
        distances = measure_expression(points)
        errors = distances - self._neutral_distances
        self._frame_count += 1
        is_warming_up = self._frame_count <= _WARM_UP_FRAME_COUNT
        self._neutral_distances += (
            errors / self._frame_count if is_warming_up else np.sign(errors) * _NEUTRAL_STEP
        )
        self._neutral_distances[0] = 0  # Closed lips coincide.
        weights = compute_face_weights(distances, self._neutral_distances)
        return dict(zip(FACE_WEIGHT_NAMES, weights.tolist(), strict=True))
