"""Handshapes for a left hand, in hand space: fingers along +X, palm facing -Y, thumb toward +Z.

A handshape is [5, 4] angles in radians. For each finger, thumb first, they are the abduction of its first
joint and the flexion of its three joints.
"""

import numpy as np

from engines.common.types import Array
from engines.motion import humanoid
from engines.motion import quaternion as quat
from engines.motion.body import Body

_FINGER_DEGREES = {
    "|": (0, 0, 0),  # straight
    "r": (15, 22, 12),  # relaxed
    "c": (25, 45, 28),  # curved
    "7": (70, 5, 3),  # bent at the knuckle
    "h": (5, 80, 55),  # hooked
    "o": (50, 55, 30),  # rounded, to meet the thumb
    "f": (82, 98, 55),  # folded into the palm
}
_THUMB_DEGREES = {
    "out": (15, 0, -5, -10),
    "beside": (-18, 12, 12, 5),
    "relaxed": (-5, 20, 12, 12),
    "opposed": (-18, 48, 12, 15),
    "across": (-25, 42, 35, 40),
}
# The four fingers' codes, the thumb's pose, the abduction weight, and the finger that the thumb touches.
_HANDSHAPES = (
    ("rrrr", "relaxed", 0.4, None),
    ("||||", "beside", 0, None),
    ("||||", "out", 0, None),
    ("||||", "out", 1, None),
    ("|fff", "across", 0, None),
    ("|fff", "out", 0, None),
    ("||ff", "across", 1, None),
    ("||ff", "across", 0, None),
    ("ffff", "out", 0, None),
    ("ffff", "across", 0, None),
    ("fff|", "out", 1, None),
    ("cccc", "opposed", 0, None),
    ("cccc", "relaxed", 1, None),
    ("7777", "beside", 0, None),
    ("hfff", "across", 0, None),
    ("o|||", "opposed", 1, 1),
    ("offf", "opposed", 0, 1),
    ("|ooo", "opposed", 0, 2),
    ("oooo", "opposed", 0, 1),
    ("7777", "opposed", 0, 2),
    ("|||o", "across", 1, 4),
    ("||oo", "across", 1, 3),
)
HANDSHAPE_COUNT = len(_HANDSHAPES)
RELAXED_HANDSHAPE = 0
_EPSILON = 1e-4  # The finite-difference step, in radians.
_ABDUCTION_DEGREES = np.array([12, 0, -10, -22])
FINGER_DIRECTIONS = np.array([humanoid.get_t_pose_direction("left", finger) for finger in humanoid.FINGERS])
PROXIMAL_AXES = np.cross(FINGER_DIRECTIONS, -quat.Y)
# The thumb is rolled, so its distal joints flex across the palm instead of into it.
DISTAL_AXES = np.vstack(
    [quat.normalize(np.cross(FINGER_DIRECTIONS[0], [0.6, -0.5, -0.6])), PROXIMAL_AXES[1:]]
)
_FINGER_POINT_INDICES = np.reshape(humanoid.get_indices(humanoid.list_hand_points("left")[1:]), (5, 4))


def compute_finger_rotations(handshapes: Array) -> Array:
    """Return each finger bone's rotation [..., 5, 3, 4] in hand space, for `handshapes` [..., 5, 4]."""
    abduction = quat.from_axis_angle(-quat.Y, handshapes[..., 0])
    flexion = quat.from_axis_angle(PROXIMAL_AXES, handshapes[..., 1])
    proximal = quat.multiply(abduction, flexion)[..., None, :]
    distal = quat.from_axis_angle(DISTAL_AXES[:, None], np.cumsum(handshapes[..., 2:], axis=-1))
    return np.concatenate([proximal, quat.multiply(proximal, distal)], axis=-2)


def compute_finger_positions(body: Body, handshapes: Array) -> Array:
    """Return `body`'s finger joints and tips [..., 5, 4, 3] in hand space, for `handshapes` [..., 5, 4]."""
    offsets = body.offsets[_FINGER_POINT_INDICES]
    bone_vectors = quat.rotate(compute_finger_rotations(handshapes), offsets[:, 1:])
    knuckles = np.broadcast_to(offsets[:, :1], bone_vectors[..., :1, :].shape)
    return np.cumsum(np.concatenate([knuckles, bone_vectors], axis=-2), axis=-2)


def sample_handshapes(body: Body, indices: Array, rng: np.random.Generator, noise_scale: float) -> Array:
    """Return the handshapes [N, 5, 4] at `indices` [N], each below `HANDSHAPE_COUNT`.

    The angles get noise from `rng`, multiplied by `noise_scale`. Pinches are then closed on `body`'s hand.
    """
    rows = [_HANDSHAPES[index] for index in indices]
    degrees = np.zeros((len(rows), 5, 4))
    for angles, (finger_codes, thumb_pose, abduction_weight, _) in zip(degrees, rows, strict=True):
        angles[0] = _THUMB_DEGREES[thumb_pose]
        angles[1:, 0] = abduction_weight * _ABDUCTION_DEGREES
        angles[1:, 1:] = [_FINGER_DEGREES[code] for code in finger_codes]
    deviations = np.array([[10, 10, 10, 10]] + [[4, 9, 9, 7]] * 4)
    handshapes = np.radians(degrees + rng.normal(0, noise_scale * deviations, degrees.shape))
    finger_indices = np.array([row[3] or 0 for row in rows])
    if (is_pinch := finger_indices > 0).any():
        gaps = rng.uniform(0.02, 0.05 + 0.09 * noise_scale, is_pinch.sum()) * body.hand_length
        handshapes[is_pinch] = close_pinches(body, handshapes[is_pinch], finger_indices[is_pinch], gaps)
    return handshapes


def close_pinches(body: Body, handshapes: Array, finger_indices: Array, target_gaps: Array) -> Array:
    """Return `handshapes` [N, 5, 4] with each thumb tip `target_gaps` [N] from `finger_indices`' tips.

    Gaps are in `body`'s units. The solver is damped least squares with a finite-difference Jacobian.
    """
    perturbations = np.vstack([np.zeros(20), _EPSILON * np.eye(20)]).reshape(21, 5, 4)
    for _ in range(8):
        positions = compute_finger_positions(body, handshapes[:, None] + perturbations)
        tips = positions[..., -1, :] / body.hand_length
        gaps = tips[:, :, 0] - tips[np.arange(len(handshapes)), :, finger_indices]
        residual = quat.normalize(gaps[:, 0]) * target_gaps[:, None] / body.hand_length - gaps[:, 0]
        handshapes = handshapes + _solve_damped_step(gaps, residual).reshape(handshapes.shape)
    return handshapes


def solve_thumb(body: Body, handshape: Array, target: Array) -> Array:
    """Return `handshape` [5, 4] with the least change to the thumb that brings its tip near `target` [3].

    `target` is in hand space and `body`'s units. The solver is that of `close_pinches`.
    """
    perturbations = np.zeros((5, 5, 4))
    perturbations[1:, 0] = _EPSILON * np.eye(4)
    for _ in range(12):
        tips = compute_finger_positions(body, handshape + perturbations)[:, 0, -1] / body.hand_length
        step = _solve_damped_step(tips, target / body.hand_length - tips[0])
        handshape = np.vstack([handshape[0] + step, handshape[1:]])
    return handshape


def _solve_damped_step(samples: Array, residual: Array) -> Array:
    """Return the change [..., N] in N angles that reduces `residual` [..., 3].

    `samples` [..., 1 + N, 3] holds the current position, and then that with each angle `_EPSILON` larger.
    """
    jacobian = (samples[..., 1:, :] - samples[..., :1, :]) / _EPSILON
    multipliers = np.linalg.solve(jacobian.mT @ jacobian + 0.02 * np.eye(3), residual[..., None])
    return (jacobian @ multipliers)[..., 0]
