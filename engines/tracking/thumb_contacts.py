"""The thumb's contacts with the fingers, which a tracker's depth is too coarse to show.

Each is a constraint on the vector between two points of a left hand, in hand lengths: a pinch
closes, the thumb stays out of the fingers, and it crosses a fist on the outside.
"""

import numpy as np

from engines.common.types import Array
from engines.motion import quaternion as quat

_POINTS = np.eye(21)
_THUMB_TIP, _TIPS, _KNUCKLES = _POINTS[4], _POINTS[8::4], _POINTS[5::4]
_PINCHES = _TIPS - _THUMB_TIP
# The landmarks of touching fingertips are apart by the fingers' thickness, but the bones point at one spot.
_TIP_EXTENSION = 0.45  # Of the last bone.
_EXTENDED_PINCHES = _PINCHES + _TIP_EXTENSION * (_PINCHES - (_POINTS[7::4] - _POINTS[3]))
_MIDDLE_PHALANGES = (_POINTS[6::4] + _POINTS[7::4]) / 2
_OBSTACLES = np.vstack([_POINTS[[6, 7, 10, 11, 14, 15]], _MIDDLE_PHALANGES[:3]])
_PAIRS = np.vstack(
    [
        _PINCHES,
        _OBSTACLES - _THUMB_TIP,
        _OBSTACLES - (_THUMB_TIP + _POINTS[3]) / 2,
        (_THUMB_TIP + _POINTS[3]) / 2 - _MIDDLE_PHALANGES[0],
        _THUMB_TIP - _MIDDLE_PHALANGES[1],
    ]
)
"""[24, 21]: each constraint's vector: four pinches, then the collisions, and last two for a fist."""
_TARGET_DISTANCES = np.array([0.09] * 4 + [0.07] * 18 + [0.09] * 2)  # A finger is about this thick.
# The standard deviations of the constraints' errors.
_NEAR_ERROR, _RING_ERROR, _COLLISION_ERROR, _FIST_ERROR = 0.025, 0.009, 0.025, 0.01

_CUES = np.vstack([_PINCHES, _EXTENDED_PINCHES, _TIPS - _KNUCKLES, _THUMB_TIP - _MIDDLE_PHALANGES])
_PINCH, _EXTENDED_PINCH, _REACH, _THUMB_TO_PHALANX = range(4)
_IN_IMAGE, _IN_DEPTH, _IN_SPACE = 0, 4, 8
# A constraint's weight on a finger is a product. Each factor is 1 at the first distance and 0 at the second.
_CUE_TABLE = [
    # The tips are near each other.
    [(_PINCH + _IN_IMAGE, 0.13, 0.2), (_PINCH + _IN_DEPTH, 0.1, 0.22)],
    # They form a ring, as in F and O.
    [
        (_EXTENDED_PINCH + _IN_IMAGE, 0.06, 0.1),
        (_PINCH + _IN_DEPTH, 0.17, 0.24),
        (_REACH + _IN_SPACE, 0.35, 0.3),
    ],
    # The thumb is at a finger that is folded too tightly to hold it, as in S.
    [(_REACH + _IN_SPACE, 0.19, 0.22), (_THUMB_TO_PHALANX + _IN_SPACE, 0.12, 0.15)],
]
_CUE_ROWS, _CUE_BOUNDS = np.hsplit(np.vstack(_CUE_TABLE), [1])
_CUE_ROWS, _CUE_SLOPES = _CUE_ROWS.ravel().astype(int), -1 / np.diff(_CUE_BOUNDS)
_CUE_GROUP_STARTS = np.cumsum([0, *map(len, _CUE_TABLE[:-1])])


class ThumbContacts:
    """The constraints that the landmarks `hands` [N, 21, 3] imply. `pinch_gains` [N] scale the pinches."""

    def __init__(self, hands: Array, pinch_gains: Array) -> None:
        cues = (_CUES @ hands).reshape(len(hands), -1, 4, 3)
        image_gaps = np.hypot(cues[..., 0], cues[..., 1])
        distances = np.concatenate([image_gaps, np.abs(cues[..., 2]), quat.length(cues)[..., 0]], axis=1)
        weights = (distances.take(_CUE_ROWS, axis=1) - _CUE_BOUNDS[:, 1:]) * _CUE_SLOPES
        weights = np.minimum(np.maximum(weights, 0), 1)
        near, rings, fists = np.multiply.reduceat(weights, _CUE_GROUP_STARTS, axis=1).swapaxes(0, 1)
        self._weights = np.empty((len(hands), len(_PAIRS)))
        """Positive for a maximum distance, and negative for a minimum."""
        self._weights[:, :4] = near * (pinch_gains[:, None] / _NEAR_ERROR)
        self._weights[:, 4:-2] = (fists[:, 1:2] - 1) / _COLLISION_ERROR
        self._weights[:, -2:] = fists[:, 1:2] / -_FIST_ERROR
        self._rings: Array | None = None
        """[N, 21]: the weighted vector that a ring closes."""
        if rings.any():
            # Only one fingertip meets the thumb's; the others are beside it.
            fingers = (rings - image_gaps[:, 1]).argmax(axis=1)
            self._rings = _PINCHES[fingers] * (rings.max(axis=1) * pinch_gains / _RING_ERROR)[:, None]

    def linearize(self, points: Array, palm_normals: Array, derivatives: Array) -> list[tuple[Array, Array]]:
        """Return the weighted residuals [N, C] and Jacobian [N, K, C] of each active group of constraints.

        The model's `points` [N, 21, 3] have `derivatives` [N, 3, K, 21]. `palm_normals` is [N, 3].
        """
        groups, vectors = [], _PAIRS @ points
        directions = quat.normalize(vectors)
        directions[:, -2:] = palm_normals[:, None]
        residuals = np.maximum((np.vecdot(vectors, directions) - _TARGET_DISTANCES) * self._weights, 0)
        if len(active := residuals.any(axis=0).nonzero()[0]):
            gradients = (directions * (self._weights * (residuals > 0))[..., None]).take(active, axis=1).mT
            jacobian = (derivatives @ _PAIRS.take(active, axis=0).T * gradients[:, :, None]).sum(axis=1)
            groups.append((residuals.take(active, axis=1), jacobian))
        if self._rings is not None:
            groups.append((np.vecmat(self._rings, points), np.matvec(derivatives, self._rings[:, None]).mT))
        return groups
