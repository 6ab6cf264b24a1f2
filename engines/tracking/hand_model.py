"""A left hand as a function of joint angles and bone lengths, with its Jacobian and anatomical priors.

Lengths are in hand lengths, and axes are the T-pose's: fingers along +X, palm facing -Y, thumb toward +Z.

A state [35] is the palm's three Euler angles, six angles for each finger, the scale, and the depth gain.
A finger's angles are, in the order of its kinematic chain: flexion, abduction and roll of the first joint,
flexion and abduction of the second, and flexion of the third.
A shape [5, 6] is each finger's first joint relative to the wrist, and its three bone lengths.
"""

from typing import NamedTuple

import numpy as np

from engines.common.types import Array
from engines.motion.body import AVERAGE_HAND
from engines.procedural.handshapes import DISTAL_AXES, FINGER_DIRECTIONS, PROXIMAL_AXES
from engines.tracking.landmarks import POINT_FROM_BONES

_PALM, _FINGER_ANGLES, SCALE, DEPTH_GAIN, STATE_SIZE = slice(0, 3), slice(3, 33), 33, 34, 35
AVERAGE_SHAPE = np.array([[*knuckle, *lengths] for knuckle, lengths in AVERAGE_HAND.values()])
AVERAGE_SHAPE[1, 1] = AVERAGE_SHAPE[4, 1]
PALM_AXIS_CONSTRAINTS = np.eye(30)[[13, 14, 7]] - np.outer([0, 0, 1], np.eye(30)[25])
"""[3, 30]: linear functions of a flat shape that are 0 if its palm is aligned as a rig's is in the T-pose:
the middle knuckle is on the X axis, and the index and little knuckles are level."""
FINGERTIPS = [4, 8, 12, 16, 20]
FINGER_FLEXIONS = 3 + 6 * np.arange(1, 5)[:, None] + [0, 3, 5]
"""[4, 3]: the state indices of the flexions of all fingers but the thumb."""
_JOINT_OF_ANGLE = np.array([0, 0, 0, 1, 1, 2])
_LAST_ANGLE_OF_JOINT = [2, 4, 5]

# For the thumb and for a finger, each angle's minimum, maximum, mean and standard deviation, in degrees.
_THUMB_DEGREES = [
    (-35, -55, -70, -30, -35, -35),
    (80, 45, 70, 85, 35, 95),
    (25, -10, 0, 15, 0, 15),
    (25, 25, 20, 25, 12, 30),
]
_FINGER_DEGREES = [
    (-35, -35, -30, -12, -12, -15),
    (105, 35, 30, 120, 12, 95),
    (30, 0, 0, 35, 0, 20),
    (45, 9, 11, 50, 4, 40),
]
_MIN_ANGLES, _MAX_ANGLES, _MEAN_ANGLES, _ANGLE_DEVIATIONS = np.radians(
    np.hstack([_THUMB_DEGREES, *[_FINGER_DEGREES] * 4])
)
MIN_STATE = np.array([-3, -1.4, -3, *_MIN_ANGLES, 0.2, 0])
MAX_STATE = np.array([3, 1.4, 3, *_MAX_ANGLES, 5, 3])
MEAN_STATE = np.array([0, 0, 0, *_MEAN_ANGLES, 1, 0.85])
_TENDON_RATIO, _TENDON_DEGREES = 0.6, 12  # A finger's third joint flexes with its second.
_NEIGHBOUR_DEGREES = (25, 35)  # Between the first joints of adjacent fingers, and between the second.


def _build_state_precision() -> Array:
    """Return the inverse covariance [35, 35] of states around `MEAN_STATE`."""
    rows = np.eye(STATE_SIZE)
    angles = rows[_FINGER_ANGLES].reshape(5, 6, -1)[1:]
    constraints = np.vstack(
        [
            rows / np.array([1, 1, 1, *_ANGLE_DEVIATIONS, 0.2, 0.25])[:, None],
            (angles[:, 5] - _TENDON_RATIO * angles[:, 3]) / np.radians(_TENDON_DEGREES),
            *(np.diff(angles[:, [0, 3]], axis=0) / np.radians(_NEIGHBOUR_DEGREES)[:, None]),
        ]
    )
    return constraints.T @ constraints


def _build_axes() -> Array:
    """Return the rotation axis [33, 3] of each angle."""
    proximal_normals, distal_normals = np.cross([PROXIMAL_AXES, DISTAL_AXES], FINGER_DIRECTIONS)
    axes = [PROXIMAL_AXES, proximal_normals, FINGER_DIRECTIONS, DISTAL_AXES, distal_normals, DISTAL_AXES]
    fingers = np.stack(axes, axis=1)
    return np.vstack([np.eye(3), *fingers])


def _build_descendant_mask() -> Array:
    """Return [33, 21]: whether each angle moves each point."""
    mask = np.zeros((33, 21))
    mask[_PALM] = 1
    for finger, angle in np.ndindex(5, 6):
        mask[3 + 6 * finger + angle, 2 + 4 * finger + _JOINT_OF_ANGLE[angle] : 5 + 4 * finger] = 1
    return mask


STATE_PRECISION = _build_state_precision()
_AXES = _build_axes()
_CROSS_TABLE = np.cross(np.eye(3)[:, None], np.eye(3)).transpose(2, 0, 1)
"""[3, 3, 3]: `axis @ _CROSS_TABLE[c] @ point` is component c of their cross product."""
_GENERATORS = (_AXES @ _CROSS_TABLE).swapaxes(0, 1).copy()
_SQUARED_GENERATORS = _GENERATORS @ _GENERATORS
_ALONG_AXES = np.eye(3) + _SQUARED_GENERATORS
_PIVOTS = np.array([0, 0, 0, *(1 + 4 * np.arange(5)[:, None] + _JOINT_OF_ANGLE).ravel()])
_DESCENDANT_MASK = _build_descendant_mask()
_BONE_FRAMES = np.array([2, *(3 + 6 * np.arange(5)[:, None] + _LAST_ANGLE_OF_JOINT).ravel()])
_VECTOR_FRAMES = np.insert(_BONE_FRAMES[1:].reshape(5, 3), 0, 2, axis=1).ravel()


class PosedHands(NamedTuple):
    """Hands at scale 1, with their wrists at the origin."""

    points: Array
    """[N, 21, 3]"""
    frames: Array
    """[N, 33, 3, 3]: the world rotation matrix after each angle."""

    def get_bone_matrices(self) -> Array:
        """Return the world rotation matrices [N, 16, 3, 3] of the palm and the finger bones."""
        return self.frames.take(_BONE_FRAMES, axis=1)

    def compute_angle_jacobian(self) -> Array:
        """Return the derivative [N, 3, 33, 21] of each coordinate of each point by each angle."""
        cross_matrices = np.matvec(self.frames, _AXES)[:, None] @ _CROSS_TABLE
        at_pivots = np.vecdot(cross_matrices, self.points.take(_PIVOTS, axis=1)[:, None])
        at_points = (cross_matrices.reshape(-1, 99, 3) @ self.points.mT).reshape(-1, 3, 33, 21)
        return (at_points - at_pivots[..., None]) * _DESCENDANT_MASK

    def compute_shape_jacobian(self) -> Array:
        """Return the derivative [N, 3, 30, 21] of each point's coordinates by each element of a shape."""
        rotated = _UNIT_SHAPE_VECTORS @ self.frames.take(_VECTOR_FRAMES, axis=1).mT
        return rotated.transpose(0, 3, 2, 1) @ POINT_FROM_BONES.T


def clamp_states(states: Array) -> Array:
    """Return `states` [N, 35] within the joint limits."""
    return np.minimum(np.maximum(states, MIN_STATE), MAX_STATE)


def build_bone_vectors(shape: Array) -> Array:
    """Return the T-pose vectors [20, 3] of `shape` [5, 6] from each point's parent to the point."""
    bones = shape[:, 3:, None] * FINGER_DIRECTIONS[:, None]
    return np.concatenate([shape[:, None, :3], bones], axis=1).reshape(20, 3)


_UNIT_SHAPE_VECTORS = np.stack([*map(build_bone_vectors, np.eye(30).reshape(30, 5, 6))], axis=1)


def pose_hands(states: Array, base_matrices: Array, bone_vectors: Array) -> PosedHands:
    """Return the hands for `states` [N, 35], whose palm angles are relative to `base_matrices` [N, 3, 3].

    `bone_vectors` [20, 3] is from `build_bone_vectors`.
    """
    angles = states[:, :SCALE, None, None]
    frames = _ALONG_AXES + np.sin(angles) * _GENERATORS - np.cos(angles) * _SQUARED_GENERATORS
    parent = base_matrices
    for index in range(3):
        frames[:, index] = parent = parent @ frames[:, index]
    parent = parent[:, None]
    for index in range(3, 9):
        frames[:, index::6] = parent = parent @ frames[:, index::6]
    return PosedHands(POINT_FROM_BONES @ np.matvec(frames.take(_VECTOR_FRAMES, axis=1), bone_vectors), frames)
