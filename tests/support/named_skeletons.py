"""Skeletons that a test edits by joint name, to reproduce the irregularities of real rigs."""

import numpy as np

from signcast import Rig
from tests.support.rig_conventions import CONVENTIONS


class EditableSkeleton:
    """The joints of `CONVENTIONS[convention]`, keyed by their original names."""

    def __init__(self, convention):
        names, parents, positions, bones = CONVENTIONS[convention].build()
        self.parents = {name: names[p] if p >= 0 else None for name, p in zip(names, parents, strict=True)}
        self.positions = dict(zip(names, positions, strict=True))
        self.expected_bones = {bone: names[joint] for bone, joint in bones.items()}

    def add_joint(self, name, parent, position):
        """Add the leaf `name` below `parent`, at the world `position`."""
        self.parents[name], self.positions[name] = parent, np.array(position, float)

    def insert_parent(self, name, child, fraction):
        """Insert the joint `name` above `child`, from its parent's position (`fraction` 0) to its own (1)."""
        start, end = self.positions[self.parents[child]], self.positions[child]
        self.add_joint(name, self.parents[child], start + (end - start) * fraction)
        self.parents[child] = name

    def list_subtree(self, root="Reference"):
        """Return `root` and its descendants, in depth-first order."""
        children = [name for name, parent in self.parents.items() if parent == root]
        return [root, *(name for child in children for name in self.list_subtree(child))]

    def build_rig(self, rename=str):
        """Return the rig, with each joint named `rename(name)`."""
        names = self.list_subtree()
        parents = [names.index(self.parents[name]) if self.parents[name] else -1 for name in names]
        offsets = [self.positions[name] - self.positions.get(self.parents[name], 0) for name in names]
        return Rig([*map(rename, names)], parents, offsets)

    def map_bones(self, rename=str):
        """Return the original joint name of each bone that `build_rig(rename)` maps."""
        names = self.list_subtree()
        return {bone: names[joint] for bone, joint in self.build_rig(rename).bones.items()}
