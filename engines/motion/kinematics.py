"""Forward kinematics on a tree whose parents come before their children (-1 for the root)."""

from collections.abc import Sequence

import numpy as np

from engines.common.types import Array
from engines.motion import quaternion as quat
from engines.motion.pose_algebra import NUMPY_ALGEBRA


class Tree:
    """A joint hierarchy, given by each joint's parent index in `parents`."""

    def __init__(self, parents: Sequence[int] | Array) -> None:
        self.parents = np.asarray(parents)
        self.ancestor_tables = []
        """For pointer jumping: table n holds each joint's ancestor 2^n levels up, or -1. Each has one more
        row than there are joints, which index -1 selects."""
        ancestors = np.append(self.parents, -1)
        while ancestors.max() >= 0:
            self.ancestor_tables.append(ancestors)
            ancestors = ancestors[ancestors]

    def list_path_from_root(self, joint: int) -> list[int]:
        """Return the joint indices from the root to `joint`, both included."""
        path = []
        while joint >= 0:
            path.append(joint)
            joint = int(self.parents[joint])
        return path[::-1]

    def list_children(self, joint: int) -> list[int]:
        """Return the indices of the children of `joint`."""
        return np.flatnonzero(self.parents == joint).tolist()

    def list_descendants(self, joint: int) -> list[int]:
        """Return the indices of all descendants of `joint`, in ascending order."""
        is_in_subtree = np.zeros(len(self.parents) + 1, bool)
        is_in_subtree[joint] = True
        for ancestors in self.ancestor_tables:
            is_in_subtree |= is_in_subtree[ancestors]
        return np.flatnonzero(is_in_subtree)[1:].tolist()

    def compute_world_rotations(self, local_rotations: Array) -> Array:
        """Return world rotations [..., J, 4] from `local_rotations` [..., J, 4]."""
        return NUMPY_ALGEBRA.compose_rotations(local_rotations, self.ancestor_tables)[..., :-1, :]

    def compute_positions(self, world_rotations: Array, offsets: Array) -> Array:
        """Return world positions [..., J, 3] from `world_rotations` and parent-relative `offsets` [J, 3]."""
        parent_rotations = quat.append_row(world_rotations, quat.IDENTITY).take(self.parents, axis=-2)
        positions = quat.append_row(quat.rotate(parent_rotations, offsets), np.zeros(3))
        for ancestors in self.ancestor_tables:
            positions = positions + positions.take(ancestors, axis=-2)
        return positions[..., :-1, :]
