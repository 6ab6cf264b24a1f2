"""Estimates a rest pose for files whose zero pose is not a standing pose."""

from collections.abc import Mapping
from itertools import pairwise

import numpy as np

from engines.common.types import Array
from engines.motion import humanoid
from engines.motion import quaternion as quat
from engines.motion.humanoid import SIDE_SIGN, SPINE
from engines.motion.kinematics import Tree

# A joint keeps zero rotation as its rest rotation if the reference frame is within these angles of it.
_MAX_TRUNK_TWIST_DEGREES, _MAX_LIMB_TWIST_DEGREES = 20, 120
_MAX_BEND_DEGREES, _MAX_FINGER_BEND_DEGREES = 45, 100
_MAX_SPINE_CURVE_DEGREES = 25  # A smaller tilt at zero rotation is the spine's natural curve.
_MIN_ELBOW_BEND_SINE = np.sin(np.radians(8))


def recover_rest_pose(tree: Tree, offsets: Array, bones: Mapping[str, int], rotations: Array) -> Array:
    """Return local T-pose rotations [J, 4] for a skeleton that does not stand at zero rotation.

    They are estimated from the bone axes, given by `offsets` [J, 3], and from the motion's local
    `rotations` [T, J, 4]. `bones` holds joint indices by bone name.
    """
    frame_indices = np.unique(np.linspace(0, len(rotations) - 1, 32).astype(int))
    world_rotations = tree.compute_world_rotations(rotations[frame_indices])
    positions = tree.compute_positions(world_rotations, offsets)
    trunk = (positions[:, bones["head"]] - positions[:, bones["hips"]]).sum(axis=0)
    up = np.round(trunk / np.abs(trunk).max() * 0.5001) if trunk.any() else quat.Y
    left = quat.X if not up[0] else quat.Z
    front = np.cross(left, up)
    # The reference is the first standing frame, since exporters often write the zero pose as frame 0.
    reference_index = next((i for i, frame in enumerate(positions) if _is_standing(frame, bones, up)), 0)
    reference_positions = positions[reference_index]
    reference_rotations = quat.append_row(world_rotations[reference_index], quat.IDENTITY)
    limb = "UpperLeg" if {"leftUpperLeg", "rightUpperLeg"} <= bones.keys() else "UpperArm"
    lateral_axis = reference_positions[bones["left" + limb]] - reference_positions[bones["right" + limb]]
    heading_correction = quat.from_two_vectors(quat.reject(lateral_axis, up), left)

    target_directions = dict.fromkeys(SPINE, up)
    for side, sign in SIDE_SIGN.items():
        target_directions |= dict.fromkeys(humanoid.list_arm_bones(side), left * sign)
        target_directions |= dict.fromkeys(humanoid.list_leg_bones(side)[:2], -up)
    end_joints = _find_bone_end_joints(bones)
    bone_by_joint = {joint: bone for bone, joint in bones.items()}
    rest = np.tile(quat.IDENTITY, (len(offsets) + 1, 1))  # World rotations; row -1 is the root's parent.
    for joint, parent in enumerate(tree.parents):
        bone, to_local = bone_by_joint.get(joint, ""), quat.inverse(reference_rotations[joint])
        local = quat.multiply(quat.inverse(reference_rotations[parent]), reference_rotations[joint])
        # The joint's world rotation with no local rotation, and with that of the reference frame.
        unrotated, rotated = rest[parent], quat.multiply(rest[parent], local)
        is_phalanx = "Intermediate" in bone or "Distal" in bone
        max_bend = _MAX_FINGER_BEND_DEGREES if is_phalanx else _MAX_BEND_DEGREES
        is_near_zero = quat.compute_angle_degrees(unrotated, rotated) < max_bend
        rest[joint] = unrotated if is_near_zero and "Metacarpal" not in bone else rotated
        if bone.endswith("Foot") or joint in tree.list_path_from_root(bones["hips"])[:-1]:
            rest[joint] = quat.multiply(heading_correction, reference_rotations[joint]) if bone else unrotated
        if bone not in target_directions or bone not in end_joints:
            continue
        direction = target_directions[bone]
        bone_axis = quat.rotate(to_local, reference_positions[end_joints[bone]] - reference_positions[joint])
        # The roll axis, where there is one, fixes the rotation about the bone's axis.
        roll_axis, roll_target = np.zeros(3), front
        if bone == "hips":
            roll_axis, roll_target = quat.rotate(to_local, lateral_axis), left
        elif bone.endswith("UpperArm"):
            elbow, wrist = (positions[:, bones[bone.replace("UpperArm", p)]] for p in ("LowerArm", "Hand"))
            forearms = quat.rotate(quat.inverse(world_rotations[:, joint]), quat.normalize(wrist - elbow))
            roll_axis = forearms.mean(axis=0)
        perpendicular = quat.reject(roll_axis, quat.normalize(bone_axis))
        if quat.length(perpendicular)[0] > _MIN_ELBOW_BEND_SINE * quat.length(roll_axis)[0]:
            rest[joint] = quat.multiply(
                quat.from_x_and_z_axes(direction, roll_target),
                quat.inverse(quat.from_x_and_z_axes(bone_axis, roll_axis)),
            )
        elif bone_axis.any():
            untwisted, twisted = (
                quat.multiply(quat.from_two_vectors(quat.rotate(rotation, bone_axis), direction), rotation)
                for rotation in (unrotated, rotated)
            )
            is_lower_limb = bone.endswith(("LowerArm", "Hand", "LowerLeg"))
            max_twist = _MAX_LIMB_TWIST_DEGREES if is_lower_limb else _MAX_TRUNK_TWIST_DEGREES
            rest[joint] = untwisted if quat.compute_angle_degrees(untwisted, twisted) < max_twist else twisted
        if bone in SPINE and quat.compute_angle_degrees(unrotated, rest[joint]) < _MAX_SPINE_CURVE_DEGREES:
            rest[joint] = unrotated
    return quat.multiply(quat.inverse(rest[tree.parents]), rest[:-1])


def _is_standing(positions: Array, bones: Mapping[str, int], up: Array) -> bool:
    """Return whether the head is above the hips along `up`, and the feet below them."""
    heights = {bone: (positions[joint] - positions[bones["hips"]]) @ up for bone, joint in bones.items()}
    return bool(heights["head"] > 0 and all(heights.get(side + "Foot", -1) < 0 for side in SIDE_SIGN))


def _find_bone_end_joints(bones: Mapping[str, int]) -> dict[str, int]:
    """Return the index of the joint at the end of each spine and limb bone."""
    chains = [list(SPINE)]
    for side in SIDE_SIGN:
        chains.append([*humanoid.list_arm_bones(side), side + "MiddleProximal"])
        chains.append(humanoid.list_leg_bones(side)[:3])
    mapped_chains = ([bone for bone in chain if bone in bones] for chain in chains)
    return {bone: bones[child] for chain in mapped_chains for bone, child in pairwise(chain)}
