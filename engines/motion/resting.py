"""A signer's idle pose between utterances."""

import numpy as np

from engines.common.types import Array
from engines.motion import humanoid
from engines.motion import quaternion as quat
from engines.motion.body import T_POSE
from engines.motion.clip import Pose
from engines.motion.humanoid import INDEX, SIDE_SIGN


def _build_arms_down_pose() -> Array:
    rotations = T_POSE.copy()
    for side, sign in SIDE_SIGN.items():
        upper_arm = quat.from_axis_angle(-sign * quat.Z, np.radians(76))
        forearm = quat.multiply(upper_arm, quat.from_axis_angle(-sign * quat.Y, np.radians(18)))
        rotations[humanoid.get_indices(humanoid.list_arm_bones(side)[1:])] = upper_arm, forearm, forearm
        for finger in humanoid.FINGERS:
            axis = np.cross(humanoid.get_t_pose_direction(side, finger), -quat.Y)
            curls = quat.from_axis_angle(axis, np.radians([14, 30, 42]))
            rotations[humanoid.get_indices(humanoid.list_finger_bones(side, finger))] = quat.multiply(
                forearm, curls
            )
    return rotations


ARMS_DOWN = _build_arms_down_pose()
_LOWER_BODY_INDICES = humanoid.get_indices(
    ["hips", *(bone for side in SIDE_SIGN for bone in humanoid.list_leg_bones(side))]
)


def compute_resting_pose(pose: Pose) -> Pose:
    """Return an upright, arms-down canonical pose with the heading, root and legs of the canonical `pose`."""
    forward = quat.rotate(pose.rotations[INDEX["hips"]], quat.Z)
    rotations = quat.multiply(quat.from_axis_angle(quat.Y, np.arctan2(forward[0], forward[2])), ARMS_DOWN)
    rotations[_LOWER_BODY_INDICES] = pose.rotations[_LOWER_BODY_INDICES]
    return Pose(rotations, pose.root)
