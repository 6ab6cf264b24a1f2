"""Converts poses of a rig whose spine or neck has more joints than the humanoid's."""

from itertools import pairwise

from engines.motion import humanoid
from engines.motion import quaternion as quat
from engines.motion.adapter import HumanoidAdapter
from engines.motion.clip import Pose
from engines.motion.rig import Rig


class TrunkAimingAdapter:
    """A `HumanoidAdapter` that points each trunk bone of `rig` at the next, so that no bend is lost."""

    def __init__(self, rig: Rig) -> None:
        self._rig, self._adapter = rig, HumanoidAdapter(rig)
        segments = [
            (bone, child)
            for bone, child in pairwise(bone for bone in humanoid.SPINE[1:] if bone in rig.bones)
            # The bone that carries the shoulders must keep its rotation.
            if rig.parents[rig.bones[child]] != rig.bones[bone]
            and rig.bones[bone] != rig.parents[rig.get_bone_joint("leftShoulder")]
        ]
        self._bones = [humanoid.INDEX[bone] for bone, _ in segments]
        self._starts, self._ends = ([rig.bones[segment[end]] for segment in segments] for end in (0, 1))
        rest_chords = rig.rest_positions[self._ends] - rig.rest_positions[self._starts]
        self._rest_chords = quat.rotate(rig.upright, rest_chords)

    def to_humanoid(self, pose: Pose) -> Pose:
        """Return the canonical form of one frame's local `pose`."""
        result, rig = self._adapter.to_humanoid(pose), self._rig
        if self._bones:
            positions = rig.tree.compute_positions(
                rig.tree.compute_world_rotations(pose.rotations), rig.offsets
            )
            chords = quat.rotate(rig.upright, positions[self._ends] - positions[self._starts])
            rotations = result.rotations[self._bones]
            swings = quat.from_two_vectors(quat.rotate(rotations, self._rest_chords), chords)
            result.rotations[self._bones] = quat.multiply(swings, rotations)
        return result
