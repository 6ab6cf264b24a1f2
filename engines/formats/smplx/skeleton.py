"""SMPL-X's joint order, and an average skeleton in its zero pose that needs no model file."""

from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from engines.common.types import Array
from engines.motion import humanoid
from engines.motion import quaternion as quat
from engines.motion.body import T_POSE
from engines.motion.humanoid import INDEX, SIDES
from engines.motion.mirror import MIRROR_ROTATION
from engines.motion.skeleton import Skeleton
from engines.motion.skin import Mesh
from engines.procedural.bodies import Proportions, build_rig

_FINGERS = {"index": "Index", "middle": "Middle", "pinky": "Little", "ring": "Ring", "thumb": "Thumb"}


def _list_pair(name: str, part: str) -> dict[str, str]:
    return {f"{side}_{name}": side + part for side in SIDES}


JOINT_BONES = {
    **{"pelvis": "hips", **_list_pair("hip", "UpperLeg"), "spine1": "spine"},
    **{**_list_pair("knee", "LowerLeg"), "spine2": "chest", **_list_pair("ankle", "Foot")},
    **{"spine3": "upperChest", **_list_pair("foot", "Toes"), "neck": "neck"},
    **{**_list_pair("collar", "Shoulder"), "head": "head", **_list_pair("shoulder", "UpperArm")},
    **{**_list_pair("elbow", "LowerArm"), **_list_pair("wrist", "Hand"), "jaw": "jaw"},
    **_list_pair("eye_smplhf", "Eye"),
    **{
        f"{side}_{name}{number}": bone
        for side in SIDES
        for name, finger in _FINGERS.items()
        for number, bone in enumerate(humanoid.list_finger_bones(side, finger), 1)
    },
}
"""The humanoid bone of each joint, by name, in SMPL-X's order."""
BONE_JOINTS = {bone: joint for joint, bone in enumerate(JOINT_BONES.values())}
PARENTS = [BONE_JOINTS.get(humanoid.PARENT[bone] or "", -1) for bone in BONE_JOINTS]
FINGER_JOINTS = slice(BONE_JOINTS["leftIndexProximal"], None)

# The lengths are a generic adult's, and the angles are round estimates of a posture.
_PROPORTIONS = Proportions(leg=0.8, torso=0.42, neck=0.18, shoulder_width=0.32, arm=0.52, hand=0.19)
_HIP_DROP_METRES = 0.08
_FACE_OFFSETS = {"jaw": (0, 0, 0.01), "leftEye": (0.03, 0.05, 0.07), "rightEye": (-0.03, 0.05, 0.07)}
# The zero pose differs from a T-pose: each left bone's degrees downward and backward.
_ZERO_POSE_DEGREES = {"Shoulder": (-25, 0), "UpperArm": (15, 10), "LowerArm": (-5, 0), "Hand": (5, 0)}
_ZERO_POSE_SPREAD_DEGREES = {"Thumb": 0, "Index": 0, "Middle": 5, "Ring": 10, "Little": 35}
# The mean pose is a relaxed hand: the flexion of each finger joint, and the thumb's opposition.
_RELAXED_FLEXION_DEGREES, _RELAXED_THUMB_ROLL_DEGREES = (30, 40, 15), (50, -30, 30)


class SmplxBody(NamedTuple):
    """A skeleton whose identity rotations are SMPL-X's zero pose, in metres, and its hand statistics."""

    skeleton: Skeleton
    mean_hands: Array
    """[30, 3]: the mean pose of the finger joints, as rotation vectors."""
    hand_components: dict[str, Array]
    """By side, the PCA basis [45, 45]. Only a model file has it."""


def build_skeleton(positions: Array, ends: dict[int, Array], mesh: Mesh | None = None) -> Skeleton:
    """Return the skeleton with joint `positions` [55, 3], fingertip offsets `ends` and `mesh`."""
    offsets = positions - quat.append_row(positions, np.zeros(3))[PARENTS]
    return Skeleton([*JOINT_BONES], PARENTS, offsets, np.tile(quat.IDENTITY, (len(offsets), 1)), ends, mesh)


@cache
def build_average_body() -> SmplxBody:
    """Return a body of average proportions, with a relaxed hand as its mean hand pose."""
    degrees = dict(_ZERO_POSE_DEGREES)
    for finger, spread in _ZERO_POSE_SPREAD_DEGREES.items():
        degrees |= dict.fromkeys(humanoid.list_finger_bones("", finger), (degrees["Hand"][0], spread))
    rotations = T_POSE.copy()
    for part, (down, back) in degrees.items():
        rotation = quat.from_rotation_vector(np.radians([0, back, -down]))
        rotations[[INDEX[side + part] for side in SIDES]] = rotation, rotation * MIRROR_ROTATION
    body = build_rig(_PROPORTIONS).body
    offsets = body.offsets.copy()
    offsets[humanoid.get_indices([*_FACE_OFFSETS])] = [*_FACE_OFFSETS.values()]
    offsets[[INDEX[side + "UpperLeg"] for side in SIDES], 1] = -_HIP_DROP_METRES
    # The raised clavicle starts lower, so that it ends at the shoulder's height.
    for side in SIDES:
        clavicle = quat.rotate(rotations[INDEX[side + "Shoulder"]], offsets[INDEX[side + "UpperArm"]])
        offsets[INDEX[side + "Shoulder"]] += offsets[INDEX[side + "UpperArm"]] - clavicle
    points = replace(body, offsets=offsets).compute_positions(rotations)
    ends = {
        BONE_JOINTS[distal]: points[INDEX[tip]] - points[INDEX[distal]]
        for side in SIDES
        for *_, distal, tip in (humanoid.list_finger_points(side, finger) for finger in humanoid.FINGERS)
    }
    left_hand = np.zeros((len(_FINGERS), 3, 3))
    for finger_pose, finger in zip(left_hand[:-1], _FINGERS.values(), strict=False):
        hinge_axis = quat.rotate(rotations[INDEX[f"left{finger}Proximal"]], -quat.Z)
        finger_pose[:] = np.radians(_RELAXED_FLEXION_DEGREES)[:, None] * hinge_axis
    left_hand[-1, :, 0] = np.radians(_RELAXED_THUMB_ROLL_DEGREES)
    mean_hands = np.concatenate([left_hand, left_hand * MIRROR_ROTATION[:3]]).reshape(-1, 3)
    return SmplxBody(build_skeleton(points[humanoid.get_indices([*BONE_JOINTS])], ends), mean_hands, {})
