"""MediaPipe Holistic landmarks, and the estimation of their depth."""

from typing import NamedTuple

import numpy as np

from engines.common.types import Array
from engines.motion import quaternion as quat
from engines.motion.body import AVERAGE_HAND
from engines.motion.mirror import MIRROR_POINT

NOSE, EARS, SHOULDERS, ELBOWS, WRISTS, HIPS = 0, [7, 8], [11, 12], [13, 14], [15, 16], [23, 24]
ELBOW_ROWS, WRIST_ROWS = slice(13, 15), slice(15, 17)  # A slice is a view, and faster than a list.
POINT_MIRRORS = np.array([np.ones(3), MIRROR_POINT])
"""[2, 3]: factors between each side and a left side."""
FROM_MEDIAPIPE = np.array([1.0, -1.0, -1.0])
SHOULDER_WIDTH_METRES = 0.35
# In shoulder widths.
UPPER_ARM_LENGTH, FOREARM_LENGTH = 0.8, 0.74
_SIGNING_DEPTH, _RESTING_DEPTH = 0.8, 0.25
_AVERAGE_BONE_LENGTHS = np.array(
    [[np.linalg.norm(knuckle), *lengths] for knuckle, lengths in AVERAGE_HAND.values()]
)
POINT_FROM_BONES = np.vstack([np.zeros(20), np.kron(np.eye(5), np.tri(4))])
"""[21, 20]: sums a hand's bone vectors to its points, relative to the wrist."""
_BONE_FROM_POINTS = np.linalg.inv(np.hstack([np.ones((21, 1)), POINT_FROM_BONES]))[1:].round()
_ARM_STARTS, _ARM_ENDS, _FACE_POINTS = slice(11, 15), slice(13, 17), np.array([NOSE, *EARS])
_SQUARED_ARM_LENGTHS = np.repeat([UPPER_ARM_LENGTH, FOREARM_LENGTH], 2) ** 2


class Landmarks(NamedTuple):
    """Landmark positions in canonical axes, with one unit on all axes. Undetected points are NaN."""

    body: Array
    """[..., 33, 3]"""
    hands: Array
    """[..., 2, 21, 3]. A hand's z has an origin of its own, as do x and y unless they are an image's."""


def compute_hand_bone_vectors(hands: Array) -> Array:
    """Return [..., 5, 4, 3] for `hands` [..., 21, 3]: each finger's wrist-to-knuckle vector and its bones."""
    return (_BONE_FROM_POINTS @ hands).reshape(*hands.shape[:-2], 5, 4, 3)


def compute_falloff(value: float, bounds: tuple[float, float]) -> float:
    """Return 1 for a `value` up to the first of `bounds`, falling linearly to 0 at the second."""
    return min(max((bounds[1] - value) / (bounds[1] - bounds[0]), 0.0), 1.0)


def has_true_depth(body: Array) -> bool:
    """Return whether `body` [T, 33, 3] varies in depth with constant arm lengths, unlike monocular depth."""
    lengths = quat.length(body[:, ELBOWS + WRISTS] - body[:, SHOULDERS + ELBOWS])[..., 0]
    lengths, depths = np.ma.masked_invalid(lengths), np.ma.masked_invalid(body[:, WRISTS, 2])
    if not lengths.count() or not depths.count():
        return False
    varies_in_depth = depths.ptp() > 0.1 * lengths.mean()
    return bool(varies_in_depth and (lengths.std(axis=0) < 0.02 * lengths.mean(axis=0)).all())


def estimate_depth_scale(hands: Array) -> float:
    """Return the factor that converts the z of `hands` [..., 21, 3] to the unit of x and y; 0 without depth.

    It is the factor for which the relative bone lengths are closest to an average hand's.
    """
    bones = compute_hand_bone_vectors(hands[~np.isnan(hands).any(axis=(-2, -1))][:200])
    if not len(bones) or not bones[..., 2].any():
        return 0.0
    scales = np.geomspace(0.05, 3, 60) * np.abs(bones[..., :2]).mean() / np.abs(bones[..., 2]).mean()
    lengths = np.hypot(quat.length(bones[..., :2])[..., 0], np.multiply.outer(scales, bones[..., 2]))
    expected_fractions = _AVERAGE_BONE_LENGTHS / _AVERAGE_BONE_LENGTHS.sum()
    errors = lengths / lengths.sum(axis=(2, 3), keepdims=True) - expected_fractions
    return float(scales[np.square(errors).sum(axis=(1, 2, 3)).argmin()])


def estimate_body_depth(image_body: Array, shoulder_width: float) -> Array:
    """Convert `image_body` [33, 3] from pixels to metres, given `shoulder_width` in pixels.

    The origin is between the shoulders. MediaPipe's arm depth is unusable. Each wrist's depth is instead the
    mean of an estimate from the arm's foreshortening and the typical depth of the signing space.
    """
    body = (image_body - (image_body[SHOULDERS[0]] + image_body[SHOULDERS[1]]) / 2) / shoulder_width
    face_depths = body[_FACE_POINTS, 2]
    body[:, 2] = 0
    projections = body[_ARM_ENDS] - body[_ARM_STARTS]
    bone_depths = np.sqrt(np.maximum(_SQUARED_ARM_LENGTHS - np.vecdot(projections, projections), 0))
    prior_depths = np.interp(body[WRIST_ROWS, 1], (-1.45, -0.9), (_RESTING_DEPTH, _SIGNING_DEPTH))
    body[ELBOW_ROWS, 2] = elbow_depths = 0.5 * bone_depths[:2]
    body[WRIST_ROWS, 2] = (elbow_depths + bone_depths[2:] + prior_depths) / 2
    body[_FACE_POINTS, 2] = face_depths - (face_depths[1] + face_depths[2]) / 2 + 0.1
    body[HIPS[0] : HIPS[1] + 1] = np.nan
    return body * SHOULDER_WIDTH_METRES
