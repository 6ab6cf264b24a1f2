"""Finds the fingers among a hand's descendants, by name or else by geometry."""

from contextlib import suppress

import numpy as np

from engines.common.errors import RigError
from engines.motion.humanoid import FINGERS
from engines.motion.skeleton_layout import SkeletonLayout

FingerChains = dict[str, list[int]]
"""Joint indices by finger name, from the proximal joint to the distal one."""

# A joint's distance from the wrist over its bone's length is about 2 for a knuckle, and 0.3 to 1 for a
# metacarpal. The lower limit applies if stripping the joint would leave a finger with two bones.
_MAX_METACARPAL_RATIO, _MAX_METACARPAL_RATIO_OF_THREE = 1.25, 0.6
_MIN_KNUCKLE_DISTANCE_RATIO = 0.55  # Of the nearest knuckle to the farthest, measured from the wrist.


def find_fingers(layout: SkeletonLayout, hand: int) -> FingerChains:
    """Return up to three joints for each finger of the joint `hand`. Raise RigError if they are ambiguous."""
    named = _strip_palm_joints(layout, hand, _find_chains_by_name(layout, hand))
    if not named:
        return _strip_palm_joints(layout, hand, _find_chains_by_geometry(layout, hand))
    if len(named) <= 2:  # Some rigs name the thumb and number the other fingers.
        with suppress(RigError):
            inferred = _strip_palm_joints(layout, hand, _find_chains_by_geometry(layout, hand))
            if len(inferred) >= 4 and all({*named[f]} & {*inferred.get(f, [])} for f in named):
                return inferred
    return named


def find_finger_chains(layout: SkeletonLayout, hand: int) -> list[list[int]]:
    """Return the long joint chains below the joint `hand`, longest first, without their common joints."""
    chains, pending, lengths = [], [*layout.children[hand]], layout.chain_lengths
    max_length = max((lengths[joint] for joint in pending), default=0)
    while pending:
        chain = layout.find_longest_chain(pending.pop())
        if len(chain) < 2 or lengths[chain[0]] <= 0.2 * max_length:
            continue
        # A side branch is a finger if its length is comparable to the rest of the chain, else a helper.
        start = 0
        for index, joint in enumerate(chain[:-1]):
            for child in layout.children[joint]:
                is_long = lengths[child] > 0.45 * max(lengths[chain[index + 1]], 0.6 * max_length)
                if child != chain[index + 1] and is_long and len(layout.find_longest_chain(child)) > 2:
                    pending.append(child)
                    start = index + 1
        chains.append(chain[start:])
    return sorted(chains, key=lambda chain: -lengths[chain[0]])


def _find_chains_by_name(layout: SkeletonLayout, hand: int) -> FingerChains:
    names, joints_by_finger = layout.parsed_names, FingerChains()
    for joint in layout.tree.list_descendants(hand):
        if finger := names[joint].finger:
            joints_by_finger.setdefault(finger, []).append(joint)
    chains = {}
    for finger, joints in joints_by_finger.items():
        # Corrective joints, as on a MetaHuman, are children of the finger's joints with longer names.
        word_counts = {joint: len(names[joint].words) - names[joint].is_end for joint in joints}
        chain = [min(joints, key=lambda joint: (layout.depths[joint], -layout.subtree_sizes[joint]))]
        while children := [joint for joint in layout.children[chain[-1]] if joint in word_counts]:
            next_joint = min(children, key=lambda joint: (word_counts[joint], -layout.chain_lengths[joint]))
            if len(chain) > 2 and word_counts[next_joint] > word_counts[chain[-1]]:
                break
            chain.append(next_joint)
        chains[finger] = chain
    return chains


def _find_chains_by_geometry(layout: SkeletonLayout, hand: int) -> FingerChains:
    chains = find_finger_chains(layout, hand)

    def build_error(subject: str) -> RigError:
        names = layout.format_names([chain[0] for chain in chains])
        return RigError(f"cannot determine which of {names} {subject} of {layout.names[hand]!r}")

    if len(chains) > len(FINGERS):
        raise build_error("are the fingers")
    if len(chains) < 2:
        return dict(zip(["Index"], chains, strict=False))
    knuckles = layout.positions[[_strip_metacarpal(layout, hand, chain)[0] for chain in chains]]
    knuckles -= layout.positions[hand]
    distances = np.linalg.norm(knuckles, axis=1)
    gaps = np.linalg.norm(knuckles[:, None] - knuckles, axis=2) + np.diag(np.full(len(chains), np.inf))

    def compute_thumb_cost(candidate: int) -> float:
        """Return a cost that is low if `candidate` starts near the wrist and the other knuckles are even."""
        others = np.arange(len(chains)) != candidate
        gap_range = np.ptp(gaps[others][:, others].min(axis=1)) if len(chains) > 2 else 0
        cost = layout.measure_distance(hand, chains[candidate][0]) + 2 * distances[others].std() + gap_range
        return float(cost / max(distances[others].mean(), 1e-30))

    thumb_cost, thumb = min((compute_thumb_cost(index), index) for index in range(len(chains)))
    if thumb_cost > 1 and len(chains) < len(FINGERS):
        raise build_error("is the thumb")
    finger_indices = np.delete(np.arange(len(chains)), thumb)
    if distances[finger_indices].min() <= _MIN_KNUCKLE_DISTANCE_RATIO * distances[finger_indices].max():
        raise build_error("are the fingers")
    knuckle_row = knuckles[finger_indices]
    palm = knuckle_row.mean(axis=0)
    lateral_axis = np.linalg.svd(knuckle_row - palm)[2][0]
    lateral_axis -= palm * (lateral_axis @ palm) / (palm @ palm)
    thumb_joints = _strip_carpal(layout, hand, chains[thumb], 4)[:2]
    thumb_offset = (layout.positions[thumb_joints] - layout.positions[hand]).sum(axis=0) @ lateral_axis
    order = finger_indices[np.argsort(knuckle_row @ lateral_axis * -np.sign(thumb_offset))]
    return dict(zip(FINGERS, [chains[index] for index in (thumb, *order)], strict=False))


def _strip_palm_joints(layout: SkeletonLayout, hand: int, chains: FingerChains) -> FingerChains:
    """Return the first three bones of each chain, after its metacarpal and helper joints."""
    fingers = {f: _strip_metacarpal(layout, hand, chain) for f, chain in chains.items() if f != "Thumb"}
    if thumb := chains.get("Thumb"):
        expected_count = max(3, *map(len, fingers.values())) if fingers else len(thumb)
        fingers["Thumb"] = _strip_carpal(layout, hand, thumb, expected_count)
    return {f: [joint for joint in chain[:3] if not layout.is_end(joint)] for f, chain in fingers.items()}


def _strip_metacarpal(layout: SkeletonLayout, hand: int, chain: list[int]) -> list[int]:
    """Return `chain` from its knuckle, which follows the last bone that starts in the palm."""
    chain = _merge_coincident_joints(layout, chain)
    bone_count = sum(not layout.is_end(joint) for joint in chain)
    max_ratio = _MAX_METACARPAL_RATIO if bone_count > 3 else _MAX_METACARPAL_RATIO_OF_THREE * (bone_count > 2)
    for index in reversed(range(max(bone_count - 3, bone_count > 1))):
        is_named = "metacarpal" in layout.parsed_names[chain[index]].words
        bone_length = layout.bone_lengths[chain[index + 1]]
        if is_named or layout.measure_distance(hand, chain[index]) < max_ratio * bone_length:
            return chain[index + 1 :]
    return chain


def _strip_carpal(layout: SkeletonLayout, hand: int, chain: list[int], expected_count: int) -> list[int]:
    """Return the thumb's `chain` without leading joints beyond `expected_count` that lie in the wrist.

    Such a joint has a shorter bone than the next one, as the trapezium does, or is very near the wrist.
    """
    chain = _merge_coincident_joints(layout, chain)
    for index in reversed(range(len(chain) - expected_count)):
        length, next_length = (layout.bone_lengths[joint] for joint in chain[index + 1 : index + 3])
        if length < next_length or layout.measure_distance(hand, chain[index]) < 0.5 * length:
            return chain[index + 1 :]
    return chain


def _merge_coincident_joints(layout: SkeletonLayout, chain: list[int]) -> list[int]:
    """Return `chain` with one joint for each position: the last, whose rotation includes the others'.

    If only the end of `chain` has coincident joints, they are correctives and are retained.
    """
    merged = chain[:1]
    for index, joint in enumerate(chain[1:], 1):
        is_coincident = layout.bone_lengths[joint] <= 1e-3 * layout.chain_lengths[chain[0]]
        is_corrective = len(merged) == index >= max(3, len(chain) - 2) or layout.is_end(joint)
        if is_coincident and not is_corrective and len(merged) + len(chain) - index > 3:
            merged.pop()
        merged.append(joint)
    return merged
