"""The character's joints. It rests in an A-pose, so that its shoulders deform little when it signs."""

from dataclasses import replace

import numpy as np

from engines.character.meshing import MeshPart
from engines.common.types import Array
from engines.motion import humanoid
from engines.motion import quaternion as quat
from engines.procedural.bodies import Proportions, build_rig

_RIG = build_rig(Proportions(leg=0.82, torso=0.415, neck=0.135, shoulder_width=0.315, arm=0.5, hand=0.2))
T_POSE_POINTS = _RIG.compute_points(_RIG.rest_world_rotations, _RIG.rest_positions)
"""Positions [3] by bone and fingertip name."""
TWIST_FRACTIONS = {"LowerArmTwist1": 0.5, "LowerArmTwist2": 0.92}
"""Each twist joint's position, from 0 at the elbow to 1 at the wrist."""
ARM_ROTATION = quat.from_axis_angle(quat.Z, np.radians(-50))
"""The left arm's rotation from the T-pose to the rest pose."""


def lower_arm_points(points: Array) -> Array:
    """Return `points` [..., 3] of the left arm, moved from the T-pose to the rest pose."""
    shoulder = T_POSE_POINTS["leftUpperArm"]
    return shoulder + quat.rotate(ARM_ROTATION, points - shoulder)


def _list_joints() -> dict[str, tuple[str | None, Array]]:
    joints = {point: (humanoid.PARENT[point], position) for point, position in T_POSE_POINTS.items()}
    elbow, wrist = T_POSE_POINTS["leftLowerArm"], T_POSE_POINTS["leftHand"]
    arm_parts = [point[4:] for point in T_POSE_POINTS if "leftUpperArm" in humanoid.list_ancestors(point)]
    for side, sign in humanoid.SIDE_SIGN.items():
        for part in arm_parts:
            position = lower_arm_points(T_POSE_POINTS["left" + part])
            joints[side + part] = humanoid.PARENT[side + part], position * [sign, 1, 1]
        for part, fraction in TWIST_FRACTIONS.items():
            position = lower_arm_points(elbow + (wrist - elbow) * fraction)
            joints[side + part] = side + "LowerArm", position * [sign, 1, 1]
    return joints


JOINTS = _list_joints()
"""The parent's name and the rest position [3], by joint name. Parents precede their children."""


def mirror_part(part: MeshPart) -> MeshPart:
    """Return the right-side counterpart of the left-side `part`."""
    return replace(
        part,
        vertices=part.vertices * [-1, 1, 1],
        triangles=part.triangles[:, ::-1],
        weights={name.replace("left", "right"): weights for name, weights in part.weights.items()},
    )
