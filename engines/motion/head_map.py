"""Finds the head, eyes and jaw of a skeleton from its geometry, without joint names."""

from itertools import combinations

import numpy as np

from engines.common.errors import RigError
from engines.common.types import Array
from engines.motion import quaternion as quat
from engines.motion.skeleton_layout import SkeletonLayout


def find_head(
    layout: SkeletonLayout, arm_roots: tuple[int, int], arm_length: float, has_end_joints: bool
) -> int:
    """Return the head joint above `arm_roots`, the first joints of the arms, which have the same parent.

    `arm_length` is in the rig's units. With `has_end_joints`, a leaf joint is the top of the head.
    """
    positions, chest = layout.positions, layout.parents[arm_roots[0]]
    spine_joint = next(
        (
            j
            for j in layout.tree.list_path_from_root(chest)[::-1]
            if layout.measure_distance(j, chest) > 0.1 * arm_length
        ),
        None,
    )
    up = quat.normalize(
        positions[list(arm_roots)].mean(axis=0) - positions[chest if spine_joint is None else spine_joint]
    )

    def sort_children_by_height(joint: int) -> list[int]:
        """Return the children of `joint` except the arms, by descending height of their subtrees."""
        others = [child for child in layout.children[joint] if child not in arm_roots]
        return sorted(
            others,
            key=lambda c: (
                -(positions[[c, *layout.tree.list_descendants(c)]] @ up).max()
                - 0.01 * arm_length * layout.subtree_sizes[c]
            ),
        )

    if not sort_children_by_height(chest):
        raise RigError(f"there is no head between the arms, {layout.format_names(arm_roots)}")
    head = sort_children_by_height(chest)[0]
    has_neck = (
        layout.bone_lengths[head] < 0.5 * layout.measure_distance(*arm_roots)
        and layout.bone_lengths[chest] > 0
    )
    neck_joint_count = 0
    while len(children := sort_children_by_height(head)) == 1 or (
        children and neck_joint_count == 0 and not has_neck
    ):
        bone_length = layout.bone_lengths[children[0]]
        # A bone of skull length, unless it is the first neck bone, ends at the top of the head.
        is_end_joint = has_end_joints and not layout.children[children[0]]
        if bone_length < 0.02 * arm_length or (
            neck_joint_count and (is_end_joint or bone_length > 0.22 * arm_length)
        ):
            break
        head, neck_joint_count = children[0], neck_joint_count + 1
    return head


def find_face_bones(layout: SkeletonLayout, head: int, axes: Array) -> dict[str, int]:
    """Return the jaw, and the eyes if exactly one pair of joints qualifies.

    The rows of `axes` [3, 3] are left, up and forward, divided by the arm length.
    """
    local_positions = (layout.positions - layout.positions[head]) @ axes.T
    joints = [
        joint
        for joint in layout.tree.list_descendants(head)
        if layout.depths[joint] <= layout.depths[head] + 2
    ][:64]
    eyes = [
        sorted(pair, key=lambda joint: -local_positions[joint, 0])
        for pair in combinations(joints, 2)
        if layout.parents[pair[0]] == layout.parents[pair[1]]
        and np.abs(local_positions[pair[0]] * [-1, 1, 1] - local_positions[pair[1]]).max() < 0.01
        and 0.03 < abs(local_positions[pair[0], 0]) < 0.13
        and local_positions[pair[0], 1:].min() > -0.02
    ]
    bones = dict(zip(("leftEye", "rightEye"), eyes[0], strict=True)) if len(eyes) == 1 else {}
    jaws = []
    for joint in (
        joint for joint in joints if layout.children[joint] and abs(local_positions[joint, 0]) < 0.01
    ):
        _, height, depth = local_positions[layout.tree.list_descendants(joint)].mean(axis=0)
        is_eye_ancestor = any(joint in layout.tree.list_path_from_root(eye) for eye in bones.values())
        if height < 0.06 and depth > 0.05 and not is_eye_ancestor and layout.parents[joint] not in jaws:
            jaws.append(joint)
    return bones | ({"jaw": max(jaws, key=layout.subtree_sizes.__getitem__)} if jaws else {})
