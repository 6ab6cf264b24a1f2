"""A body as segments: rest offsets, each rotated by one bone.

A point's position is the sum of the segments on its path from the upper chest, so forward kinematics is one
product with a constant matrix.
"""

import numpy as np

from engines.common.types import Array
from engines.motion import humanoid
from engines.motion.humanoid import FINGERS, SIDES

ARM_SEGMENTS = [bone for side in SIDES for bone in humanoid.list_arm_bones(side)[1:]]
FINGER_SEGMENTS = [p for side in SIDES for f in FINGERS for p in humanoid.list_finger_points(side, f)[1:]]
ROTATED_SEGMENTS = ARM_SEGMENTS + FINGER_SEGMENTS
"""The segments that the graphs may rotate, each named by its end point. Palms are never rotated."""
FIXED_SEGMENTS = [side + "Shoulder" for side in SIDES]
FIXED_SEGMENTS += [humanoid.list_finger_bones(side, finger)[0] for side in SIDES for finger in FINGERS]
SEGMENTS = ROTATED_SEGMENTS + FIXED_SEGMENTS
SEGMENT_PARENT_BONES = humanoid.PARENT_INDEX[humanoid.get_indices(SEGMENTS)]
"""The index of the bone that rotates each segment."""

LEFT_HAND, RIGHT_HAND = (humanoid.list_hand_points(side) for side in SIDES)
PINCHES = [(f"{side}ThumbTip", f"{side}{finger}Tip") for side in SIDES for finger in FINGERS[1:]]


def build_side_selector(end: str) -> Array:
    """Return [2, segments]: one-hot rows for the left and the right segment that ends at `end`."""
    return np.array([np.array(SEGMENTS) == side + end for side in SIDES], float)


FOREARM_SELECTOR = build_side_selector("Hand")
"""[2, segments]: one-hot rows for the left and the right forearm."""


def build_path_matrix(points: list[str], segments: list[str] = SEGMENTS) -> Array:
    """Return [points, segments], with 1 where the segment is on the path to the point."""
    chains = [{point, *humanoid.list_ancestors(point)} for point in points]
    return np.array([[segment in line for segment in segments] for line in chains], float)


def build_difference_matrix(pairs: list[tuple[str, str]], segments: list[str] = SEGMENTS) -> Array:
    """Return [pairs, segments], which sums segments into position(a) - position(b) for each (a, b) of
    `pairs`."""
    return build_path_matrix([a for a, _ in pairs], segments) - build_path_matrix(
        [b for _, b in pairs], segments
    )


def build_wrists_from_middle_matrix() -> Array:
    """Return [2, segments], which sums segments into each wrist's offset from the middle of the shoulders."""
    wrists, shoulders = (build_path_matrix([side + end for side in SIDES]) for end in ("Hand", "UpperArm"))
    return wrists - shoulders.mean(axis=0)


def get_limb_ends(segment: str) -> tuple[str, str]:
    """Return the end point and the start point of the arm or finger that contains `segment`."""
    side = next(side for side in SIDES if segment.startswith(side))
    finger = next((finger for finger in FINGERS if finger in segment), None)
    chain = humanoid.list_finger_points(side, finger) if finger else humanoid.list_arm_bones(side)[1:]
    return chain[-1], chain[0]


def build_hand_and_forearm_matrix(side: str) -> Array:
    """Return the path matrix [24, segments] of the 21 hand points of `side`, then three points on its
    forearm."""
    hand = build_path_matrix(humanoid.list_hand_points(side))
    forearm = np.array(SEGMENTS) == side + "Hand"
    return np.vstack([hand, hand[0] - np.outer([1 / 3, 2 / 3, 1], forearm)])
