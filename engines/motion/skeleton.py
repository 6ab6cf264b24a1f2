"""A skeleton as parsed from a file, before bone mapping and rest pose validation."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from engines.common.errors import RestPoseError, RigError
from engines.common.types import Array
from engines.motion import quaternion as quat
from engines.motion.body import find_upright_rotation
from engines.motion.bone_lengths import deform_mesh, fit_offsets
from engines.motion.bone_map import BoneIndexMap, map_bones, validate_bone_names
from engines.motion.bone_names import disambiguate_names
from engines.motion.clip import Clip
from engines.motion.humanoid import BONES, FINGERS, SIDES, list_arm_bones
from engines.motion.ignored_motion import list_ignored_motion
from engines.motion.kinematics import Tree
from engines.motion.reference_frames import find_take_range
from engines.motion.rest_pose import recover_rest_pose
from engines.motion.rig import Rig, validate_joints
from engines.motion.rigid_fit import fit_rigid_motion
from engines.motion.skeleton_layout import SkeletonLayout
from engines.motion.skin import Mesh
from engines.motion.up_axis import align_motion_up_axis

BoneNameMap = Mapping[str, str | None]
"""Joint names by VRM 1.0 bone name. None means that the rig lacks the bone."""
_SCALE_TOLERANCE, _METACARPAL_TOLERANCE_DEGREES = 1e-4, 0.1


@dataclass(frozen=True)
class Skeleton:
    """Joints that need not form a standing humanoid. The fields up to `mesh` are `Rig`'s parameters."""

    names: Sequence[str]
    parents: Sequence[int]
    offsets: Array
    rest_rotations: Array
    ends: Mapping[int, Array] = field(default_factory=dict)
    mesh: Mesh | None = None
    translations: Mapping[int, Array] = field(default_factory=dict)
    """Animated parent-relative positions [T, 3] by joint index; see `fit_to_motion`."""
    invalid_joints: Sequence[int] = ()
    """The joints whose animated positions `fit_to_motion` rejected."""

    def find_bones(self, bone_map: BoneIndexMap, rotations: Array) -> dict[str, int]:
        """Return joint indices by bone name, completing `bone_map`.

        The middle frame of the local `rotations` [T, J, 4] is used if the rest pose is not a standing pose.
        """
        validate_joints(self.names, self.parents, self.offsets, self.rest_rotations, self.ends)
        tree = Tree(self.parents)
        poses = np.concatenate([[self.rest_rotations], rotations[len(rotations) // 2 :][:1]])
        positions = tree.compute_positions(tree.compute_world_rotations(poses), self.offsets)
        return map_bones_in_standing_pose(self.names, tree, positions, bone_map)

    def compute_rest_positions(self) -> Array:
        """Return the joints' world positions [J, 3] in the rest pose."""
        tree = Tree(self.parents)
        return tree.compute_positions(tree.compute_world_rotations(self.rest_rotations), self.offsets)

    def fit_to_motion(
        self,
        bones: Mapping[str, int],
        rotations: Array,
        translations: Mapping[int, Array],
        scale: float,
        tolerance: float,
    ) -> tuple[Skeleton, Array]:
        """Return this skeleton with the size and bone lengths that an animation gives it, and its rotations.

        Args:
            bones: joint indices by bone name.
            rotations: local, [T, J, 4].
            translations: parent-relative positions [T, 3] by joint index, with any scale applied. Those of
                the hips and their ancestors are ignored, since they are the root's motion.
            scale: the animation's uniform scale, relative to the rest pose.
            tolerance: in arm lengths; an offset that differs by less is unchanged.
        """
        tree = Tree(self.parents)
        hips_path = tree.list_path_from_root(bones["hips"])
        translations = {j: rows for j, rows in translations.items() if len(rows) and j not in hips_path}
        scale = scale if abs(scale - 1) > _SCALE_TOLERANCE else 1.0
        rotations, translations = self._convert_metacarpal_rotations(bones, rotations, translations)
        if not translations:
            return self, rotations
        positions = self.compute_rest_positions() * scale
        arm = positions[[bones[bone] for bone in list_arm_bones("left")[1:]]]
        arm_length = float(quat.length(np.diff(arm, axis=0)).sum())
        offsets, translations, invalid_joints = fit_offsets(
            self.offsets * scale, translations, arm_length, tolerance * arm_length
        )
        bone_paths = (
            {j for joint in bones.values() for j in tree.list_path_from_root(joint)} if invalid_joints else ()
        )
        invalid_joints = [joint for joint in invalid_joints if joint in bone_paths]
        ends = {joint: end * scale for joint, end in self.ends.items()}
        result = replace(
            self, offsets=offsets, ends=ends, translations=translations, invalid_joints=invalid_joints
        )
        if self.mesh and not np.array_equal(offsets, self.offsets):
            displacements = result.compute_rest_positions() - positions
            result = replace(result, mesh=deform_mesh(self.mesh, scale, displacements))
        return result, rotations

    def to_clip(self, bones: Mapping[str, int], fps: float, rotations: Array, root: Array) -> Clip:
        """Return a clip of local `rotations` [T, J, 4] and hips positions `root` [T, 3] on `bones`.

        Its reference frames are replaced, its up axis is the rig's, and `translations` are rotations.
        """
        clip, translations = Clip(self.build_rig(bones, rotations), fps, rotations, root), self.translations
        if len(take := find_take_range(clip)) < len(clip):
            indices = np.arange(len(clip)).clip(take[0], take[-1])
            reference_frames = (*range(take.start), *range(take.stop, len(clip)))
            clip = replace(
                clip, rotations=rotations[indices], root=root[indices], reference_frames=reference_frames
            )
            translations = {joint: rows[indices] for joint, rows in translations.items()}
        clip, residuals = fit_rigid_motion(align_motion_up_axis(clip), translations)
        ignored_content = {
            "reference frames": [*map(str, clip.reference_frames)],
            "implausible translation of joints": [self.names[joint] for joint in self.invalid_joints],
            **list_ignored_motion(clip, translations, residuals),
        }
        return replace(clip, ignored_content=ignored_content)

    def _convert_metacarpal_rotations(
        self, bones: Mapping[str, int], rotations: Array, translations: dict[int, Array]
    ) -> tuple[Array, dict[int, Array]]:
        """Return the same motion, with each metacarpal's rotation as a translation of its children.

        Suits hold the palm cupped. As a part of the hand's proportions, that leaves the fingers' directions
        unchanged.
        """
        knuckles = [bones.get(side + finger + "Proximal") for side in SIDES for finger in FINGERS[1:]]
        for joint in {self.parents[knuckle] for knuckle in knuckles if knuckle} - {*bones.values()}:
            change = quat.multiply(quat.inverse(self.rest_rotations[joint]), rotations[:, joint])
            if (
                not quat.compute_angle_degrees(change, quat.IDENTITY).max(initial=0)
                > _METACARPAL_TOLERANCE_DEGREES
            ):
                continue
            rotations, translations = rotations.copy(), dict(translations)
            rotations[:, joint] = self.rest_rotations[joint]
            for child in Tree(self.parents).list_children(joint):
                rotations[:, child] = quat.multiply(change, rotations[:, child])
                translations[child] = quat.rotate(change, translations.get(child, self.offsets[child]))
        return rotations, translations

    def build_rig(self, bones: Mapping[str, int], rotations: Array) -> Rig:
        """Return the rig on `bones`. A non-standing rest pose is recovered from `rotations` [T, J, 4]."""
        bone_map = dict.fromkeys(BONES) | dict(bones)
        try:
            return Rig(
                self.names, self.parents, self.offsets, self.rest_rotations, bone_map, self.ends, self.mesh
            )
        except RestPoseError as error:
            if not len(rotations):
                raise RestPoseError(f"{error}, and there is no motion to recover a rest pose from") from None
        rest_rotations = recover_rest_pose(Tree(self.parents), self.offsets, bones, rotations)
        rig = Rig(self.names, self.parents, self.offsets, rest_rotations, bone_map, self.ends)
        rig.rest_is_recovered = True
        return rig


def map_bones_in_standing_pose(
    names: Sequence[str], tree: Tree, positions: Array, bone_map: BoneIndexMap
) -> dict[str, int]:
    """Return joint indices by bone name, completing `bone_map`.

    `positions` [1 or 2, J, 3] are world positions in the rest pose and, optionally, in a frame of motion,
    which is used if the rest pose is not a standing pose.
    """
    if len(positions) > 1:
        with suppress(RigError):
            bones = map_bones(SkeletonLayout(names, tree, positions[0]), bone_map)
            find_upright_rotation({bone: positions[0, joint] for bone, joint in bones.items()})
            return bones
    return map_bones(SkeletonLayout(names, tree, positions[-1]), bone_map)


def resolve_joint_names(bone_map: BoneNameMap, names: Sequence[str]) -> dict[str, int | None]:
    """Return `bone_map` with each joint name replaced by its index in `names`."""
    validate_bone_names(bone_map)
    unique_names = disambiguate_names(names) if bone_map else []
    for bone, name in bone_map.items():
        if name is not None and name not in unique_names:
            count = names.count(name)
            hint = f"; append #1 to #{count} to select one" if count else ""
            raise RigError(
                f"the map gives {name!r} as {bone}, but {count or 'no'} joints have that name{hint}"
            )
    return {bone: None if name is None else unique_names.index(name) for bone, name in bone_map.items()}
