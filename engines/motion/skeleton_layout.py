"""The input of bone mapping: a tree of named joint positions, in a standing pose."""

from collections.abc import Sequence

import numpy as np

from engines.common.types import Array
from engines.motion import quaternion as quat
from engines.motion.bone_names import JointName
from engines.motion.kinematics import Tree

_MAX_LEAF_LENGTH_RATIO = 2.0  # Relative to the parent bone. Some files have a fingertip offset of 72 cm.
_MAX_LISTED_NAMES = 12


class SkeletonLayout:
    """Per-joint tables derived from `names`, `tree` and world `positions` [J, 3], in the rig's units."""

    def __init__(self, names: Sequence[str], tree: Tree, positions: Array) -> None:
        self.names, self.tree, self.positions = names, tree, positions
        self.parsed_names = [JointName.parse(name) for name in names]
        self.parents: list[int] = tree.parents.tolist()
        self.children: list[list[int]] = [[] for _ in names]
        self.depths = [0] * len(names)
        self.bone_lengths: list[float] = (
            quat.length(positions - positions[tree.parents])[:, 0] * (tree.parents >= 0)
        ).tolist()
        """The distance from each joint to its parent."""
        for joint, parent in enumerate(self.parents):
            if parent >= 0:
                self.children[parent].append(joint)
                self.depths[joint] = self.depths[parent] + 1
        self.chain_lengths = [0.0] * len(names)
        """The length of the longest path from each joint's parent, through the joint, to a leaf."""
        self.subtree_sizes = [1] * len(names)
        for joint in reversed(range(len(names))):
            parent, children = self.parents[joint], self.children[joint]
            length = self.bone_lengths[joint]
            if not children and parent >= 0:
                length = min(length, _MAX_LEAF_LENGTH_RATIO * self.bone_lengths[parent])
            self.chain_lengths[joint] = length + max((self.chain_lengths[c] for c in children), default=0)
            self.subtree_sizes[joint] += sum(self.subtree_sizes[child] for child in children)

    def measure_distance(self, first_joint: int, second_joint: int) -> float:
        """Return the Euclidean distance between two joints."""
        return float(np.linalg.norm(self.positions[first_joint] - self.positions[second_joint]))

    def find_longest_chain(self, joint: int) -> list[int]:
        """Return the joints of the longest path from `joint` to a leaf, both included."""
        chain = [joint]
        while children := self.children[chain[-1]]:
            chain.append(max(children, key=self.chain_lengths.__getitem__))
        return chain

    def is_end(self, joint: int) -> bool:
        """Return whether `joint` is an end effector: it and all its descendants are named as one."""
        names = self.parsed_names
        return names[joint].is_end and all(names[j].is_end for j in self.tree.list_descendants(joint))

    def is_ancestor(self, ancestor: int, joint: int) -> bool:
        """Return whether `ancestor` is `joint` or lies between it and the root."""
        while joint > ancestor:
            joint = self.parents[joint]
        return joint == ancestor

    def format_names(self, joints: Sequence[int]) -> str:
        """Return the names of the first few `joints`, for an error message."""
        return str([self.names[joint] for joint in joints[:_MAX_LISTED_NAMES]])
