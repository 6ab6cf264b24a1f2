"""Analytic two-bone inverse kinematics (IK) for left arms."""

import numpy as np

from engines.common.types import Array
from engines.motion import humanoid
from engines.motion import quaternion as quat
from engines.motion.body import Body

DEFAULT_ELBOW_POLE = np.array([0.55, -0.8, -0.5])


def solve_arm_ik(
    body: Body, wrist_targets: Array, elbow_poles: Array, palm_rotations: Array, soft_limit: bool = True
) -> tuple[Array, Array]:
    """Return the rotations [..., 4] of the left upper arm and forearm, in the space of the arguments.

    Args:
        body: supplies the bone lengths.
        wrist_targets: [..., 3] wrist positions relative to the shoulder joint, in `body`'s units.
        elbow_poles: [..., 3] pole vectors: the directions in which the elbow points.
        palm_rotations: [..., 4] hand rotations. The forearm gets half of their twist.
        soft_limit: approach full extension asymptotically, because a hard clamp makes the elbow snap.
    """
    bone_offsets = body.offsets[humanoid.get_indices(["leftLowerArm", "leftHand"])]
    upper_length, lower_length = quat.length(bone_offsets)[:, 0]
    arm_length, distance = upper_length + lower_length, quat.length(wrist_targets)
    if soft_limit:
        distance = distance / (1 + (distance / (0.995 * arm_length)) ** 24) ** (1 / 24)
    else:
        distance = np.minimum(distance, 0.99999 * arm_length)
    distance = np.maximum(distance, 0.3 * arm_length)
    wrist_direction = quat.normalize(wrist_targets)
    pole_direction = quat.normalize(quat.reject(elbow_poles, wrist_direction))
    # The law of cosines gives the elbow's distance along the shoulder-wrist axis.
    axial_distance = (upper_length**2 - lower_length**2 + distance**2) / (2 * distance)
    radial_distance = np.sqrt(np.maximum(upper_length**2 - axial_distance**2, 0))
    elbows = wrist_direction * axial_distance + pole_direction * radial_distance
    forearms = wrist_direction * distance - elbows
    upper_rotations = quat.from_x_and_z_axes(elbows, -pole_direction)
    without_twist = quat.multiply(quat.from_two_vectors(elbows, forearms), upper_rotations)
    palm_to_forearm = quat.from_two_vectors(quat.rotate(palm_rotations, quat.X), forearms)
    with_full_twist = quat.multiply(palm_to_forearm, palm_rotations)
    return upper_rotations, quat.slerp(without_twist, with_full_twist, 0.5)
