"""Converts a rig to a normalised rig with every bone that VRM requires."""

import numpy as np

from engines.motion import humanoid
from engines.motion import quaternion as quat
from engines.motion.rig import Rig, build_rig_from_points


def build_vrm_rig(rig: Rig) -> Rig:
    """Return `rig` normalised, with a spine and legs of average proportions where it lacks them."""
    normalized = rig.normalized
    points = normalized.world_points(normalized.rest_rotations, normalized.standing_root)
    points.setdefault("spine", 0.8 * points["hips"] + 0.2 * points["head"])
    height = normalized.body.hips_height
    for side, sign in humanoid.SIDE_SIGN.items():
        position = points["hips"] + quat.X * sign * 0.1 * height
        for bone, length_fraction in zip(humanoid.list_leg_bones(side), (0.01, 0.45, 0.45), strict=False):
            position = points.setdefault(bone, position - np.multiply(quat.Y, length_fraction * height))
    return build_rig_from_points(points)
