"""Forward kinematics from the hips to the feet, as one matrix."""

import numpy as np

from engines.common.types import Array
from engines.geometry.segments import build_path_matrix
from engines.motion import humanoid
from engines.motion.body import Body
from engines.motion.humanoid import SIDES

FEET = [bone for side in SIDES for bone in humanoid.list_leg_bones(side)[2:]]
_LEG_SEGMENTS = [bone for side in SIDES for bone in humanoid.list_leg_bones(side)]
FOOT_PARENT_BONES = humanoid.PARENT_INDEX[humanoid.get_indices(_LEG_SEGMENTS)]
"""The index of the bone that rotates each segment between the hips and the `FEET`."""


_FOOT_PATHS = build_path_matrix(FEET, _LEG_SEGMENTS)


def build_foot_table(body: Body) -> Array:
    """Return [9 * segments, 3 * feet], which maps the axes of `FOOT_PARENT_BONES` to the positions of `FEET`.

    position[foot] = sum of offset[s, a] axis[s, a] over its segments s and axes a, in hips heights.
    """
    offsets = body.offsets[humanoid.get_indices(_LEG_SEGMENTS)] / body.hips_height
    return np.kron((offsets[:, :, None] * _FOOT_PATHS.T[:, None]).reshape(-1, len(FEET)), np.eye(3))
