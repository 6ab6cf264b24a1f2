"""A humanoid skeleton in the units and axes of its file or engine."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from engines.common.errors import RigError
from engines.common.types import Array
from engines.face.mesh import FaceMesh
from engines.face.semantics import FaceSemantics
from engines.motion import humanoid
from engines.motion import quaternion as quat
from engines.motion.body import T_POSE, find_upright_rotation, measure_body
from engines.motion.bone_map import BoneIndexMap, map_bones
from engines.motion.face_anchors import FaceEvidence
from engines.motion.fingertips import estimate_fingertip, select_fingertip
from engines.motion.kinematics import Tree
from engines.motion.limbs import AVERAGE_LIMBS, LimbThickness, RestMesh, measure_limbs
from engines.motion.skeleton_layout import SkeletonLayout
from engines.motion.skin import Mesh, Skin
from engines.motion.surface import Surface, estimate_surface
from engines.motion.surface_fit import fit_surface
from engines.motion.surface_mesh import build_body_meshes
from engines.motion.touch_samples import build_touch_matrix
from engines.motion.units import infer_metres_per_unit

MAX_JOINTS = 2048
MAX_LENGTH = 1e9
_MAX_STREAMING_VERTICES = 200


class Rig:
    """Joints in the file's own units and axes, parents before children, mapped to the humanoid.

    Args:
        names: each joint's name.
        parents: each joint's parent's index; -1 for the first joint, the root.
        offsets: [J, 3], each joint's rest position in its parent's frame.
        rest_rotations: [J, 4], local; identity if omitted.
        bones: joint indices by VRM 1.0 bone name; inferred from names and geometry if omitted.
        ends: by joint index, the end position [3] of a leaf joint's bone, in that joint's frame.
        mesh: the skinned mesh, from which the fingertips and the body surface are computed.
    """

    def __init__(
        self,
        names: Sequence[str],
        parents: Sequence[int],
        offsets: ArrayLike,
        rest_rotations: ArrayLike | None = None,
        bones: BoneIndexMap | None = None,
        ends: Mapping[int, ArrayLike] | None = None,
        mesh: Mesh | None = None,
    ) -> None:
        self.names = tuple(names)
        self.parents = tuple(parents)
        self.offsets = np.array(offsets, float)
        rest = np.tile(quat.IDENTITY, (len(names), 1)) if rest_rotations is None else rest_rotations
        self.rest_rotations = np.array(rest, float)
        self.ends = {joint: np.array(end, float) for joint, end in (ends or {}).items()}
        validate_joints(self.names, self.parents, self.offsets, self.rest_rotations, self.ends)
        self.rest_rotations = quat.normalize(self.rest_rotations)
        self.tree = Tree(self.parents)
        self.rest_world_rotations = self.tree.compute_world_rotations(self.rest_rotations)
        self.rest_positions = self.tree.compute_positions(self.rest_world_rotations, self.offsets)
        self.bones = map_bones(SkeletonLayout(self.names, self.tree, self.rest_positions), bones or {})
        if mesh:
            mesh.validate(len(self))
        self.tips = self._find_tips(mesh)
        """By fingertip name: the finger's last joint, and the tip in that joint's frame."""
        points = self.compute_points(self.rest_world_rotations, self.rest_positions)
        self.upright = find_upright_rotation(points)
        """The rotation from the rig's axes to Y up, facing +Z."""
        self._upright_rest_points = dict(
            zip(points, quat.rotate(self.upright, np.array([*points.values()])), strict=True)
        )
        self.body = measure_body(self._upright_rest_points, has_rigid_neck=self._is_neck_parent_of_arms)
        self.rest_is_recovered = False
        """Whether the rest pose was estimated from the motion, since the file's was not a standing pose."""
        self.face_names: tuple[str, ...] = ()
        """The names of the file's blend shapes and expressions."""
        self.face_semantics = FaceSemantics()
        """What the blend shapes and face curves of this rig mean."""
        self.origin: object = None
        """The reader's data, with which a writer can add motion to the source file."""
        self.mesh = mesh
        self.skin: Skin | None = None
        if mesh:
            upright_vertices = quat.rotate(self.upright, mesh.vertices - points["hips"])
            self.skin = Skin.from_mesh(mesh, self.drivers, upright_vertices, self.body.hip_level)

    def __len__(self) -> int:
        return len(self.names)

    def __repr__(self) -> str:
        return f"<Rig of {len(self)} joints, {len(self.bones)} of them humanoid bones>"

    @cached_property
    def metres_per_unit(self) -> float:
        """The rig's length unit, in metres."""
        return infer_metres_per_unit(self.body.arm_length)

    def declare_unit(self, metres_per_unit: float) -> None:
        """Use the file's declared `metres_per_unit`, unless it gives an implausible size. For readers."""
        self.metres_per_unit = infer_metres_per_unit(self.body.arm_length, metres_per_unit)

    def set_face_reader(self, read_meshes: Callable[[], Iterable[FaceMesh]]) -> None:
        """Use `read_meshes`, which yields meshes in the rest pose, if a name in `face_names` is unknown."""
        self.face_semantics = FaceSemantics(self.face_names, read_meshes, quat.to_matrix(self.upright))

    @cached_property
    def surface(self) -> Surface:
        """The body surface, fitted to the skin, or estimated from the skeleton if there is no skin."""
        if self.skin is None:
            return estimate_surface(self.body)
        return fit_surface(self.skin, self.body, self.face_evidence)

    @property
    def face_evidence(self) -> FaceEvidence:
        """What the fit of `surface` reads besides the skin and the body."""
        points = self._upright_rest_points
        eye_joints = [points[bone] for bone in ("leftEye", "rightEye") if bone in points]
        return FaceEvidence(points["hips"], eye_joints, self.face_semantics.locate_landmarks)

    @cached_property
    def touch_matrix(self) -> Array:
        """`build_touch_matrix` for the skin, or for one through the estimated surface."""
        return build_touch_matrix(
            [self.skin] if self.skin else build_body_meshes(self.surface), self.body.spine
        )

    @cached_property
    def limbs(self) -> LimbThickness:
        """The thickness of the hands, forearms and thighs; an average adult's without a mesh."""
        if self.mesh is None:
            return AVERAGE_LIMBS
        joints = self.rest_positions[[self.get_bone_joint(bone) for bone in humanoid.BONES]]
        upright_points = (quat.rotate(self.upright, points) for points in (self.mesh.vertices, joints))
        return measure_limbs(RestMesh(self.mesh, self.owners, *upright_points), self.body)

    @cached_property
    def owners(self) -> Array:
        """[J]: the bone index of each joint or of its nearest mapped ancestor; -1 above the hips."""
        bone_by_joint = {joint: humanoid.INDEX[bone] for bone, joint in self.bones.items()}
        owners = [-1] * (len(self) + 1)
        for joint, parent in enumerate(self.parents):
            owners[joint] = bone_by_joint.get(joint, owners[parent])
        return np.array(owners[:-1])

    @cached_property
    def drivers(self) -> Array:
        """[J]: as `owners`, but the parent of the shoulders is driven by the upper chest."""
        top_bone = next(
            (bone for bone in ("upperChest", "chest", "spine") if bone in self.bones), "upperChest"
        )
        chest_bones = humanoid.get_indices([top_bone, "neck"] if self._is_neck_parent_of_arms else [top_bone])
        return np.where(np.isin(self.owners, chest_bones), humanoid.INDEX["upperChest"], self.owners)

    @property
    def _is_neck_parent_of_arms(self) -> bool:
        return self.bones.get("neck") in self.tree.list_path_from_root(self.bones["leftUpperArm"])

    @cached_property
    def standing_root(self) -> Array:
        """[3]: the hips position, in the rig's space, when it stands on the floor at the origin."""
        return quat.rotate(quat.inverse(self.upright), quat.Y * self.body.hips_height)

    def world_points(self, rotations: Array, root: Array) -> dict[str, Array]:
        """Return world positions [..., 3] by bone and fingertip name, in the rig's units and axes.

        `rotations` [..., J, 4] are local, and `root` [..., 3] is the world position of the hips.
        """
        world = self.tree.compute_world_rotations(rotations)
        positions = self.tree.compute_positions(world, self.offsets)
        positions += (root - positions[..., self.bones["hips"], :])[..., None, :]
        return self.compute_points(world, positions)

    def precompute_geometry(self) -> Rig:
        """Compute and cache `surface` and `normalized`, so that no frame waits for them. Return this rig.

        This also matches the blend shapes, and releases their meshes.
        """
        _ = self.surface, self.limbs, self.normalized
        self.face_semantics.release_mesh()
        return self

    def copy_for_streaming(self) -> Rig:
        """Return a copy with its geometry precomputed, a decimated skin, and no mesh or `origin`."""
        rig = copy(self)
        vars(rig).pop("normalized", None)
        rig.surface, rig.limbs, rig.mesh, rig.origin = self.surface, self.limbs, None, None
        rig.touch_matrix = self.touch_matrix
        rig.skin = self.skin and self.skin.decimate(_MAX_STREAMING_VERTICES)
        return rig.precompute_geometry()

    def wearing(self, skin_source: Rig | None) -> Rig:
        """Return a copy with the skin of `skin_source` scaled to fit, or this rig if it has a skin.

        The copy also has the face map of `skin_source`, for the names that its own does not cover.
        """
        if self.skin or skin_source is None or not (skin_source.skin or skin_source.face_semantics):
            return self
        rig = copy(self)
        rig.face_semantics = self.face_semantics.with_fallback(skin_source.face_semantics)
        if skin_source.skin is None:
            return rig
        for name in ("normalized", "touch_matrix"):
            vars(rig).pop(name, None)
        rig.skin = skin_source.skin.transfer_to_spine(skin_source.body.spine, self.body.spine)
        rig.surface = skin_source.surface.transfer_to_spine(skin_source.body.spine, self.body.spine)
        rig.limbs = skin_source.limbs
        return rig

    def bind_skin(self, skin: Skin) -> Mesh:
        """Return `skin`, a head and torso, as a mesh bound to this rig's joints in the rest pose."""
        hips = self.rest_positions[self.bones["hips"]]
        joints = np.tile([self.get_bone_joint(bone) for bone in humanoid.SPINE], (len(skin.vertices), 1))
        vertices = quat.rotate(quat.inverse(self.upright), skin.vertices) + hips
        return Mesh(vertices, skin.triangles, joints, skin.weights, skin.height)

    @property
    def joint_ends(self) -> dict[int, Array]:
        """`ends`, updated with the fingertips in `tips`."""
        return self.ends | dict(self.tips.values())

    def get_bone_joint(self, bone: str) -> int:
        """Return the joint index of `bone` or, if the rig lacks it, of its nearest mapped ancestor."""
        if bone in self.bones:
            return self.bones[bone]
        return next(self.bones[b] for b in humanoid.list_ancestors(bone) if b in self.bones)

    def has_same_skeleton(self, other: Rig) -> bool:
        """Return whether `other` has the same joints, bone map and rest pose."""
        return self is other or (
            (self.names, self.parents, self.bones) == (other.names, other.parents, other.bones)
            and np.allclose(self.offsets, other.offsets)
            and np.allclose(self.rest_rotations, other.rest_rotations)
        )

    @cached_property
    def normalized(self) -> Rig:
        """This body as a VRM normalised rig: humanoid bones only, in canonical space, in a T-pose.

        It has no rest rotations. A rest pose that is already a T-pose is preserved.
        """
        points = self._upright_rest_points
        if not self.body.rests_in_t_pose:
            t_pose_points = self.body.compute_positions(T_POSE)
            points = {point: t_pose_points[humanoid.INDEX[point]] + points["hips"] for point in points}
        floor_offset = quat.Y * (self.body.hips_height - points["hips"][1])
        rig = build_rig_from_points({p: (points[p] + floor_offset) * self.metres_per_unit for p in points})
        rig.declare_unit(1.0)
        return rig.wearing(self)

    def compute_points(self, world: Array, positions: Array) -> dict[str, Array]:
        """Return `world_points` for the joints' `world` rotations [..., J, 4] and `positions` [..., J, 3]."""
        points = {bone: positions[..., joint, :] for bone, joint in self.bones.items()}
        for name, (joint, tip) in self.tips.items():
            points[name] = positions[..., joint, :] + quat.rotate(world[..., joint, :], tip)
        return points

    def _find_tips(self, mesh: Mesh | None) -> dict[str, tuple[int, Array]]:
        tips = {}
        for side in humanoid.SIDES:
            for finger in humanoid.FINGERS:
                *bones, tip = humanoid.list_finger_points(side, finger)
                chain = [self.bones[bone] for bone in (side + "Hand", *bones) if bone in self.bones]
                if len(chain) > 1:
                    tips[tip] = (chain[-1], self._find_tip(chain[-2], chain[-1], mesh))
        return tips

    def _find_tip(self, previous_joint: int, distal_joint: int, mesh: Mesh | None) -> Array:
        """Return the fingertip [3] in the frame of `distal_joint`."""
        origin = self.rest_positions[distal_joint]
        previous_bone = origin - self.rest_positions[previous_joint]
        candidates = [self.offsets[child] for child in self.tree.list_children(distal_joint)]
        if distal_joint in self.ends:
            candidates.append(self.ends[distal_joint])
        if (tip := select_fingertip(candidates, previous_bone)) is not None:
            return tip
        to_local = quat.inverse(self.rest_world_rotations[distal_joint])
        skin = mesh.select_joint_vertices(distal_joint) if mesh else np.zeros((0, 3))
        offset = self.offsets[distal_joint] if self.parents[distal_joint] == previous_joint else None
        return estimate_fingertip(
            quat.rotate(to_local, previous_bone), offset, quat.rotate(to_local, skin - origin)
        )


def validate_joints(
    names: Sequence[str],
    parents: Sequence[int],
    offsets: Array,
    rest_rotations: Array,
    ends: Mapping[int, Array],
) -> None:
    """Raise RigError unless the arguments, which are `Rig`'s, describe a valid joint tree."""
    joint_count = len(names)
    if not 0 < joint_count <= MAX_JOINTS:
        raise RigError(f"a rig has 1 to {MAX_JOINTS} joints, not {joint_count}")
    shapes = (len(parents), offsets.shape, rest_rotations.shape)
    if shapes != (joint_count, (joint_count, 3), (joint_count, 4)):
        raise RigError(f"{joint_count} joints need as many parents, offsets and rotations, not {shapes}")
    for joint, parent in enumerate(parents):
        if not (0 <= parent < joint if joint else parent == -1):
            raise RigError(
                f"joint {names[joint]!r} has parent {parent}: the first joint's must be -1, "
                "and every other's the index of an earlier joint"
            )
    is_valid = (np.abs(np.hstack([offsets, rest_rotations])) < MAX_LENGTH).all(axis=1)
    is_valid &= np.abs(rest_rotations).max(axis=1) > 1e-6
    for joint, end in ends.items():
        if not 0 <= joint < joint_count:
            raise RigError(f"a tip is given for joint {joint}, but there are only {joint_count} joints")
        is_valid[joint] &= (np.abs(end) < MAX_LENGTH).all()
    if not is_valid.all():
        raise RigError(
            f"joint {names[is_valid.argmin()]!r} has an unusable offset or rest rotation: "
            f"values must be finite and below {MAX_LENGTH:g}, and rotations non-zero"
        )


def build_rig_from_points(points: Mapping[str, Array]) -> Rig:
    """Return a rig with VRM's bone names and no rest rotations, from rest positions [3] by point name."""
    bones = {bone: joint for joint, bone in enumerate(bone for bone in humanoid.BONES if bone in points)}
    parent_bones = {
        point: next((b for b in humanoid.list_ancestors(point) if b in bones), "") for point in points
    }
    offsets = {point: points[point] - points.get(parent_bones[point], 0) for point in points}
    return Rig(
        list(bones),
        [bones.get(parent_bones[bone], -1) for bone in bones],
        [offsets[bone] for bone in bones],
        bones=bones,
        ends={bones[parent_bones[tip]]: offsets[tip] for tip in points if tip not in bones},
    )
