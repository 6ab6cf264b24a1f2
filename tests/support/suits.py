"""Simulates a signer who performs the calibration poses, and a miscalibrated motion-capture suit."""

from dataclasses import replace

import numpy as np

from engines.motion import humanoid
from engines.motion import quaternion as quat
from engines.motion.humanoid import BONES, INDEX
from engines.motion.mirror import MIRROR_ROTATION
from engines.motion.rig import build_rig_from_points
from engines.motion.surface import NAMED_SURFACE_POINTS
from engines.procedural.arm_ik import DEFAULT_ELBOW_POLE, solve_arm_ik
from engines.procedural.handshapes import close_pinches, compute_finger_positions, compute_finger_rotations

T_POSE = np.tile(quat.IDENTITY, (len(BONES), 1))
_LEFT_ARM = slice(INDEX["leftUpperArm"], INDEX["rightShoulder"])
_RIGHT_ARM = slice(INDEX["rightUpperArm"], INDEX["leftUpperLeg"])
_WRIST, _INDEX_TIP = -1, 7


def _build_symmetric_pose(body, handshape, finger_direction, palm_normal, point_index, target):
    """Return canonical rotations with mirrored arms, and the left hand's `point_index` at `target`."""
    palm = quat.from_x_and_z_axes(np.array(finger_direction, float), np.cross(palm_normal, finger_direction))
    hand_points = np.vstack([compute_finger_positions(body, handshape).reshape(-1, 3), np.zeros(3)])
    shoulder = body.compute_positions(T_POSE)[INDEX["leftUpperArm"]]
    wrist = target - quat.rotate(palm, hand_points[point_index]) - shoulder
    upper_arm, forearm = solve_arm_ik(body, wrist, DEFAULT_ELBOW_POLE, palm, soft_limit=False)
    fingers = quat.multiply(palm, compute_finger_rotations(handshape).reshape(-1, 4))
    rotations = T_POSE.copy()
    rotations[_LEFT_ARM] = np.vstack([upper_arm, forearm, palm, fingers])
    rotations[_RIGHT_ARM] = rotations[_LEFT_ARM] * MIRROR_ROTATION
    return rotations


def build_calibration_poses(rig):
    """Return the canonical rotations [poses, bones, 4] of `rig` in each of `CALIBRATION_POSES`."""
    body, flat_hand = rig.body, np.zeros((5, 4))
    points = {name: rig.surface.points[index] for name, index in NAMED_SURFACE_POINTS.items()}
    wrist_target = points["chest"] + [0.1 * body.hand_length, 0, 0.15]
    palm_pose = _build_symmetric_pose(body, flat_hand, (-0.06, 1, 0), (-1, -0.06, 0), _WRIST, wrist_target)
    fingertip_poses = [
        _build_symmetric_pose(body, flat_hand, direction, (0, -1, -1), _INDEX_TIP, target)
        for direction, target in [
            ((-1, 0, 1), points["chest"] + [0, 0.05, 0.38]),
            ((-1, -0.5, 0.5), [0, 0.1, 0.25]),
            ((-1, 0, -0.3), points["chest"]),
            ((-1, 1, -0.5), points["chin"]),
            ((-1, 0.7, -0.3), points["forehead"]),
        ]
    ]
    rounded_hands = np.radians([[(-18, 48, 12, 15), *[(0, 50, 55, 30)] * 4]] * 4)
    pinch_poses = [
        _build_symmetric_pose(body, handshape, (0, 1, 1), (0, -1, 1), _WRIST, [0.2, 0.3, 0.3])
        for handshape in close_pinches(body, rounded_hands, np.arange(1, 5), np.zeros(4))
    ]
    return np.array([T_POSE, palm_pose, *fingertip_poses, *pinch_poses])


def make_miscalibrated_suit(rig, rng):
    """Return a skinless copy of `rig` with 5% length errors, and 3-degree sensor offsets [bones, 4]."""
    offsets = rig.body.offsets * (1 + 0.05 * rng.choice([-1, 1], (len(rig.body.offsets), 1)))
    positions = replace(rig.body, offsets=offsets).compute_positions(T_POSE) + quat.Y * rig.body.hips_height
    suit_rig = build_rig_from_points(
        {point: positions[INDEX[point]] for point in humanoid.POINTS if point in (*rig.bones, *rig.tips)}
    )
    return suit_rig, quat.from_axis_angle(quat.normalize(rng.normal(size=(len(BONES), 3))), np.radians(3))
