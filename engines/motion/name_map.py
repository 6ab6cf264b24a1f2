"""Finds the hips, head, face bones and limbs of a skeleton from its joint names."""

from collections.abc import Iterable, Mapping

from engines.common.errors import RigError
from engines.motion import humanoid
from engines.motion.bone_names import PART_SUFFIXES
from engines.motion.skeleton_layout import SkeletonLayout

_PARTS_WITH_CHILDREN = {"hips", "UpperArm", "LowerArm", "UpperLeg"}


def map_bones_by_name(layout: SkeletonLayout, known_bones: Mapping[str, int]) -> dict[str, int]:
    """Return `known_bones`, joint indices by bone name, with the bones that the names of `layout` identify.

    Raise RigError if differently named joints are equal candidates for a required bone. A bone whose
    candidates all have the same name is omitted, for the geometry to decide.
    """
    bones, all_joints = dict(known_bones), range(len(layout.names))

    def map_chain(side: str, parts: Iterable[str], joints: Iterable[int]) -> None:
        """Map `parts` in order: the first among `joints`, and each other below the one before it."""
        for part in parts:
            joint = bones[side + part] if side + part in bones else _find_joint(layout, side, part, joints)
            if joint is None:
                return
            bones[side + part], joints = joint, layout.tree.list_descendants(joint)

    map_chain("", ["hips"], all_joints)
    body_joints = layout.tree.list_descendants(bones["hips"]) if "hips" in bones else all_joints
    map_chain("", ["head", "jaw"], body_joints)
    for side in humanoid.SIDES:
        if "head" in bones:
            map_chain(side, ["Eye"], layout.tree.list_descendants(bones["head"]))
        map_chain(side, humanoid.list_arm_bones("")[1:], body_joints)
        map_chain(side, humanoid.list_leg_bones(""), body_joints)
        if (
            side + "UpperLeg" not in bones
            and "hips" in bones
            and (parent := layout.parents[bones["hips"]]) >= 0
        ):
            map_chain(side, humanoid.list_leg_bones(""), layout.tree.list_descendants(parent))
    return bones


def _find_joint(layout: SkeletonLayout, side: str, part: str, joints: Iterable[int]) -> int | None:
    """Return the one of `joints` that is named as `part` on `side`, or None.

    The match nearest the root is used, since twist and helper joints are deeper in the tree.
    """
    names = layout.parsed_names
    joints = [joint for joint in joints if names[joint].side == side and not names[joint].is_helper]
    # A mesh, a marker or a corrective joint may have the bone's name, but it has no children.
    if part in _PARTS_WITH_CHILDREN:
        joints = [joint for joint in joints if layout.children[joint]]
    for suffixes in PART_SUFFIXES[part]:
        if not (matches := [joint for joint in joints if names[joint].has_suffix(suffixes)]):
            continue
        depth = min(layout.depths[joint] for joint in matches)
        if side + part in humanoid.REQUIRED:  # If all matches are leaves, the bone is the deepest.
            depths = [layout.depths[joint] for joint in matches if layout.children[joint]]
            depth = min(depths, default=max(layout.depths[joint] for joint in matches))
        matches = [joint for joint in matches if layout.depths[joint] == depth]
        matches = [joint for joint in matches if layout.children[joint]] or matches
        if len(matches) > 1 and part == "hips":
            heads = [joint for joint, name in enumerate(names) if name.has_suffix({"head"})]
            matches = [m for m in matches if any(layout.is_ancestor(m, head) for head in heads)] or matches
        if len({layout.names[joint] for joint in matches}) > 1 and side + part in humanoid.REQUIRED:
            raise RigError(f"{side + part} could be any of {layout.format_names(matches)}")
        return matches[0] if len(matches) == 1 else None
    return None
