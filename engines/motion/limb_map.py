"""Finds the hips, head and limbs of a skeleton from its topology and bone lengths, without joint names."""

from itertools import combinations
from typing import NamedTuple

import numpy as np

from engines.common.errors import RigError
from engines.common.types import Array
from engines.motion import humanoid
from engines.motion import quaternion as quat
from engines.motion.finger_map import find_finger_chains, find_fingers
from engines.motion.head_map import find_face_bones, find_head
from engines.motion.skeleton_layout import SkeletonLayout

_MAX_LIMB_JOINTS = 14  # The number of joints that are candidates for the shoulder, elbow and wrist.
_MAX_HIPS_DISTANCE_IN_ARMS = 0.6
"""The maximum distance from the hips joint to the midpoint of the thigh joints, in arm lengths."""


class _LimbPair(NamedTuple):
    """Two similar subtrees, whose `roots` are children of the joint `parent`."""

    chain_length: float
    parent: int
    roots: tuple[int, int]


def map_bones_by_geometry(layout: SkeletonLayout) -> dict[str, int]:
    """Return joint indices for the hips, head, limbs, eyes and jaw of `layout`, or raise RigError."""
    arm_pair, leg_pair = _find_limb_pairs(layout)
    arms = [_find_limb_joints(layout, arm_pair, root, is_arm=True) for root in arm_pair.roots]
    legs = (
        [_find_limb_joints(layout, leg_pair, root, is_arm=False) for root in leg_pair.roots]
        if leg_pair
        else []
    )
    arm_length = layout.measure_distance(*arms[0][:2]) + layout.measure_distance(*arms[0][1:3])
    distal_joints = [finger[-1] for finger in find_fingers(layout, arms[0][2]).values()]
    has_end_joints = any(
        layout.bone_lengths[tip] > 0.02 * arm_length
        for joint in distal_joints
        for tip in layout.children[joint]
    )
    for leg in legs:
        if (
            has_end_joints
            and not layout.children[leg[-1]]
            and layout.measure_distance(leg[2], leg[-1]) > 0.3 * arm_length
        ):
            del leg[3:]  # That joint is the foot's end effector, not the toes.
    bones = {
        "hips": _find_hips(layout, arm_pair, legs, arm_length),
        "head": find_head(layout, arm_pair.roots, arm_length, has_end_joints),
    }
    positions = layout.positions
    up = quat.normalize(positions[bones["head"]] - positions[bones["hips"]])
    left = quat.normalize(quat.reject(positions[arms[0][0]] - positions[arms[1][0]], up))
    forward_offset = _estimate_forward_direction(layout, arms, legs) @ np.cross(left, up)
    if abs(forward_offset) < 0.05 * arm_length:
        roots = layout.format_names(arm_pair.roots)
        raise RigError(
            f"cannot determine which of {roots} is the left arm: no toes or thumbs give the forward direction"
        )
    left = left * np.sign(forward_offset)
    for limbs, parts in ((arms, humanoid.list_arm_bones("")[1:]), (legs, humanoid.list_leg_bones(""))):
        for side, limb in zip(
            humanoid.SIDES, sorted(limbs, key=lambda limb: -positions[limb[0]] @ left), strict=False
        ):
            bones |= {side + part: joint for part, joint in zip(parts, limb, strict=False)}
    return bones | find_face_bones(
        layout, bones["head"], np.array([left, up, np.cross(left, up)]) / arm_length
    )


def _find_limb_pairs(layout: SkeletonLayout) -> tuple[_LimbPair, _LimbPair | None]:
    """Return the arms, and the legs if any. Hair, skirts and tails are shorter, or deeper in the tree."""
    pairs = []
    for parent, children in enumerate(layout.children):
        if len(children) < 2:
            continue
        long_children = [
            c for c in children if layout.chain_lengths[c] > 0 and len(layout.find_longest_chain(c)) > 2
        ]
        long_children.sort(key=lambda child: -layout.chain_lengths[child])
        for a, b in (
            pair for step in (1, 2) for pair in zip(long_children, long_children[step:], strict=False)
        ):
            is_symmetric = (
                layout.chain_lengths[b] > 0.85 * layout.chain_lengths[a]
                and 0.6 < layout.subtree_sizes[a] / layout.subtree_sizes[b] < 1.7
            )
            if is_symmetric and len(children) > 2 - (layout.parents[parent] >= 0):
                pairs.append(
                    _LimbPair(
                        layout.chain_lengths[a] - abs(layout.bone_lengths[a] - layout.bone_lengths[b]),
                        parent,
                        (a, b),
                    )
                )
    max_length = max((pair.chain_length for pair in pairs), default=0)
    pairs = [pair for pair in pairs if pair.chain_length > 0.35 * max_length]
    if not pairs:
        raise RigError("its tree has no pair of limbs")

    def measure_pair_distance(a: _LimbPair, b: _LimbPair) -> float:
        centres = layout.positions[[[*a.roots], [*b.roots]]].mean(axis=1)
        return float(np.linalg.norm(centres[0] - centres[1]))

    def select_pair(candidates: list[_LimbPair], legs: _LimbPair | None = None) -> _LimbPair:
        top = min(candidates, key=lambda pair: layout.depths[pair.parent])
        nearby = [pair for pair in candidates if measure_pair_distance(pair, top) < 0.12 * max_length]
        if legs:
            # A control rig repeats the limbs. The arms must belong to the same skeleton as the legs.
            leg_path = set(layout.tree.list_path_from_root(legs.parent))
            common_counts = [
                len(leg_path.intersection(layout.tree.list_path_from_root(p.parent))) for p in nearby
            ]
            nearby = [
                pair for pair, count in zip(nearby, common_counts, strict=True) if count == max(common_counts)
            ]
        first, *others = sorted(
            nearby, key=lambda pair: -pair.chain_length * layout.subtree_sizes[pair.roots[0]] ** 0.25
        )
        tied = [first] + [
            other
            for other in others
            if layout.subtree_sizes[other.roots[0]] > 0.7 * layout.subtree_sizes[first.roots[0]]
            and other.chain_length > 0.9 * first.chain_length
            and set(other.roots).isdisjoint(first.roots)
        ]
        first, *others = sorted(tied, key=lambda pair: layout.depths[pair.parent])
        if others and layout.depths[others[0].parent] == layout.depths[first.parent]:
            raise RigError(
                f"the limbs could be any of {layout.format_names([*first.roots, *others[0].roots])}"
            )
        return first

    lower_pair = select_pair(pairs)
    limbs = {
        *lower_pair.roots,
        *(joint for root in lower_pair.roots for joint in layout.tree.list_descendants(root)),
    }
    upper_pairs = [
        pair
        for pair in pairs
        if pair.parent not in limbs and measure_pair_distance(pair, lower_pair) >= 0.12 * max_length
    ]
    return (select_pair(upper_pairs, lower_pair), lower_pair) if upper_pairs else (lower_pair, None)


def _find_limb_joints(layout: SkeletonLayout, pair: _LimbPair, root: int, is_arm: bool) -> list[int]:
    """Return the three joints below `root` that best form two straight bones of equal length.

    For a leg, the toes follow if it has any.
    """
    chain = layout.find_longest_chain(root)[:_MAX_LIMB_JOINTS]
    positions, chain_length = layout.positions[chain], layout.chain_lengths[root]
    arc_lengths = np.cumsum([layout.bone_lengths[joint] for joint in chain])
    # The wrist is at or above the joint where the fingers branch.
    branch_indices = [
        i
        for i, joint in enumerate(chain)
        if i > 1 and arc_lengths[i] > 0.5 * chain_length and _has_fingers(layout, joint)
    ]
    last_index = branch_indices[0] if branch_indices and is_arm else len(chain) - 1

    # If the arms' root joints are close together, they are clavicles.
    clavicle_penalty = is_arm * (1 if layout.measure_distance(*pair.roots) < 0.25 * chain_length else 0.3)

    def compute_cost(joints: tuple[int, ...]) -> float:
        top, middle, end = joints
        upper_length, lower_length = (
            np.linalg.norm(positions[middle] - positions[top]),
            np.linalg.norm(positions[end] - positions[middle]),
        )
        if min(upper_length, lower_length) < 0.08 * chain_length:
            return np.inf
        excess_length = (arc_lengths[end] - arc_lengths[top]) / (upper_length + lower_length) - 1
        length_ratio = (upper_length + lower_length) / chain_length / (0.62 if is_arm else 0.78)
        # Among coincident joints, prefer the first for the shoulder or elbow, and the last for the wrist.
        tie_breaker = 1e-3 * (top + middle - end) + clavicle_penalty * (top == 0)
        return float(
            abs(np.log(upper_length / lower_length / 1.05))
            + 8 * excess_length
            + abs(np.log(length_ratio))
            + tie_breaker
        )

    candidates = [*combinations(range(last_index + 1), 3)]
    if branch_indices and is_arm:
        # Some rigs have a common parent of the fingers just distal to the wrist.
        wrist = next(
            i for i in range(last_index + 1) if arc_lengths[last_index] - arc_lengths[i] < 0.06 * chain_length
        )
        candidates = [
            joints
            for joints in candidates
            if 0 <= arc_lengths[joints[2]] - arc_lengths[wrist] < 0.005 * chain_length
        ]
    if not candidates or compute_cost(best := min(candidates, key=compute_cost)) > 1.5:
        raise RigError(f"{layout.format_names(chain[:6])} do not form {'an arm' if is_arm else 'a leg'}")
    joints = [chain[index] for index in best]
    return joints if is_arm else joints + _find_toes(layout, joints[-1], chain_length)


def _has_fingers(layout: SkeletonLayout, joint: int) -> bool:
    return (
        len(
            {
                layout.tree.list_path_from_root(chain[0])[layout.depths[joint] + 1]
                for chain in find_finger_chains(layout, joint)
            }
        )
        > 1
    )


def _find_toes(layout: SkeletonLayout, foot: int, chain_length: float) -> list[int]:
    forward_joints = [
        joint
        for joint in layout.find_longest_chain(foot)[1:]
        if layout.measure_distance(foot, joint) > 0.05 * chain_length
    ]
    return [] if _has_fingers(layout, foot) else forward_joints[:1]


def _find_hips(layout: SkeletonLayout, arms: _LimbPair, legs: list[list[int]], arm_length: float) -> int:
    trunk = layout.tree.list_path_from_root(arms.parent)
    if not legs:
        return next(
            joint for joint in trunk if layout.measure_distance(joint, arms.parent) < 1.2 * arm_length
        )
    middle = layout.positions[[leg[0] for leg in legs]].mean(axis=0)
    common_joints = [joint for joint in trunk if joint in layout.tree.list_path_from_root(legs[0][0])]
    if not common_joints:
        raise RigError(
            f"the legs, {layout.format_names([leg[0] for leg in legs])}, are not connected to the arms"
        )
    # The legs may be siblings of the hips, below a root joint on the floor.
    if np.linalg.norm(layout.positions[common_joints[-1]] - middle) > _MAX_HIPS_DISTANCE_IN_ARMS * arm_length:
        common_joints = trunk[: len(common_joints) + 1]
    return min(
        common_joints,
        key=lambda j: np.linalg.norm(layout.positions[j] - middle) / arm_length - 0.02 * layout.depths[j],
    )


def _estimate_forward_direction(
    layout: SkeletonLayout, arms: list[list[int]], legs: list[list[int]]
) -> Array:
    """Return the sum of the toe and thumb offsets, which point forward. Some files have reversed feet."""
    positions, total = layout.positions, np.zeros(3)
    for leg in legs:
        total += positions[layout.find_longest_chain(leg[2])[:3][-1]] - positions[leg[2]]
    for shoulder, _, hand in arms:
        thumb = find_fingers(layout, hand).get("Thumb", [hand])
        total += positions[thumb[-1]] - positions[shoulder]
    return total
