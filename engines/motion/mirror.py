"""Swaps left and right, in canonical space."""

import re

import numpy as np

from engines.motion import humanoid
from engines.motion.clip import Pose
from engines.motion.humanoid import BONES, POINTS

MIRROR_POINT, MIRROR_ROTATION = np.array([-1.0, 1, 1]), np.array([1.0, -1, -1, 1])


def mirror_bone_name(name: str) -> str:
    """Return the bone or fingertip `name` with left and right swapped."""
    return re.sub("^(left|right)", lambda side: "right" if side[0] == "left" else "left", name)


MIRRORED_BONE_INDICES = humanoid.get_indices([mirror_bone_name(point) for point in POINTS])


def mirror_pose(pose: Pose) -> Pose:
    """Return the canonical `pose` reflected in the YZ plane."""
    return Pose(
        pose.rotations[..., MIRRORED_BONE_INDICES[: len(BONES)], :] * MIRROR_ROTATION,
        pose.root * MIRROR_POINT,
    )
