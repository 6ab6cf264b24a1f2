"""Extracts a rig and its motion from a scene graph; shared by the glTF and FBX readers."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from engines.common.errors import FormatError, RigError
from engines.common.types import Array
from engines.face.mesh import FaceMesh
from engines.formats.limits import MAX_NODES, check_frame_count
from engines.motion import quaternion as quat
from engines.motion.clip import Clip
from engines.motion.kinematics import Tree
from engines.motion.skeleton import BoneNameMap, Skeleton, map_bones_in_standing_pose, resolve_joint_names
from engines.motion.skin import Mesh

_MATRICES_PER_BLOCK = 2**17
_OFFSET_TOLERANCE = 2e-4  # In arm lengths. Smaller differences from the rest pose are rounding.


@dataclass(frozen=True)
class SceneNode:
    """A node of a scene graph. `children` holds node indices."""

    name: str
    children: Sequence[int]
    matrix: Array
    """Local transform [4, 4], used where the node is not animated."""
    is_joint: bool = False
    is_mesh: bool = False
    world: Array | None = None
    """World transform [4, 4] in the skin's bind pose. If given, it overrides `matrix` in the rest pose."""


@dataclass(frozen=True)
class Animation:
    """The motion of a scene, with the frame `times` [T] in seconds at which it is sampled."""

    fps: float
    times: Array
    node_samplers: Mapping[int, Callable[[Array], Array]]
    """By node index: a function from times [T] to local matrices [T, 4, 4]."""
    face: Mapping[str, Array]
    """Blend shape weights [T] by name."""


NO_ANIMATION = Animation(60.0, np.zeros(0), {}, {})


def extract_rotation(matrices: Array) -> Array:
    """Return the rotations [..., 4] of `matrices` [..., 4, 4], with the scale of each axis removed."""
    return quat.from_matrix(quat.normalize(matrices[..., :3, :3].mT).mT)


def compose_matrices(translations: Array, rotations: Array, scales: Array) -> Array:
    """Return matrices T R S [..., 4, 4] from `translations` [..., 3], `rotations` [..., 4] and `scales`."""
    linear = quat.to_matrix(quat.normalize(rotations)) * scales[..., None, :]
    matrices = np.zeros((*np.broadcast_shapes(linear.shape[:-2], translations.shape[:-1]), 4, 4))
    matrices[..., :3, :3], matrices[..., :3, 3], matrices[..., 3, 3] = linear, translations, 1
    return matrices


class Scene:
    """A validated forest of `nodes`, in the file's units and axes."""

    def __init__(self, nodes: Sequence[SceneNode]) -> None:
        if not 0 < len(nodes) <= MAX_NODES:
            raise FormatError(f"a scene must have 1 to {MAX_NODES} nodes, not {len(nodes)}")
        self._nodes = nodes
        self._parents = [-1] * len(nodes)
        for parent, node in enumerate(nodes):
            for child in node.children:
                if child >= len(nodes) or self._parents[child] >= 0:
                    raise FormatError(f"child {child} of node {node.name!r} is missing or has two parents")
                self._parents[child] = parent
        self._preorder = list(self._traverse_preorder())
        if len(self._preorder) < len(nodes):
            raise FormatError("the node hierarchy contains a cycle; it must be a tree")
        self.world = np.tile(np.eye(4), (len(nodes) + 1, 1, 1))
        """Rest world transforms [N + 1, 4, 4]. The last is the identity, for the parent index -1."""
        for index in self._preorder:
            node = nodes[index]
            self.world[index] = (
                self.world[self._parents[index]] @ node.matrix if node.world is None else node.world
            )
            if not np.isfinite(self.world[index]).all():
                raise FormatError(f"the transform of node {node.name!r} has an infinite or NaN value")

    @property
    def parents(self) -> Sequence[int]:
        """The parent index of each node; -1 for a root."""
        return self._parents

    @property
    def preorder(self) -> Sequence[int]:
        """The node indices, parents before children."""
        return self._preorder

    def get_parent_world_matrix(self, node: int) -> Array:
        """Return the rest world transform [4, 4] of the parent of `node`."""
        return self.world[self._parents[node]]

    def skin_mesh(
        self,
        vertices: Array,
        triangles: Array,
        joint_nodes: Array,
        inverse_binds: Array,
        influences: Array,
        weights: Array,
    ) -> Mesh:
        """Deform `vertices` [V, 3] to the rest pose by linear blend skinning.

        `influences` [V, K], with their `weights` [V, K], index `joint_nodes` [J] and `inverse_binds`
        [J, 4, 4]. The joints of the returned mesh are node indices.
        """
        matrices = (self.world[joint_nodes] @ inverse_binds)[:, :3]
        weights = weights / np.maximum(weights.sum(axis=1, keepdims=True), 1e-30)
        homogeneous = np.column_stack([vertices, np.ones(len(vertices))])[:, :, None]
        skinned = sum(
            weight[:, None] * (matrices[joint] @ homogeneous)[..., 0]
            for joint, weight in zip(influences.T, weights.T, strict=True)
        )
        return Mesh(np.asarray(skinned), triangles.astype(int), joint_nodes[influences], weights)

    def skin_face_mesh(self, mesh: FaceMesh, *skin: Array) -> FaceMesh:
        """Deform `mesh` to the rest pose. `skin` is the arguments of `skin_mesh` from `joint_nodes` on."""
        return mesh.transform(lambda vertices: self.skin_mesh(vertices, mesh.triangles, *skin).vertices)

    def attach_face_mesh(self, mesh: FaceMesh, node: int) -> FaceMesh:
        """Transform the unskinned `mesh` by the rest world transform of `node`."""
        return mesh.transform(
            lambda vertices: vertices @ self.world[node, :3, :3].T + self.world[node, :3, 3]
        )

    def build_clip(
        self,
        embedded_bones: Mapping[str, int],
        bone_map: BoneNameMap,
        meshes: list[Mesh],
        animation: Animation,
    ) -> tuple[Clip, list[int]]:
        """Return the clip of `animation` and the node index of each of its joints.

        `embedded_bones` is the file's humanoid table, which the user's `bone_map` overrides. Its values
        and the joints of `meshes` are node indices.
        """
        nodes, bones = self._find_skeleton(embedded_bones, bone_map, animation)
        if (np.linalg.det(self.world[[*bones.values()], :3, :3]) <= 0).any():
            raise RigError("the skeleton has a zero or mirroring scale: apply the scale before exporting")
        node_to_joint = np.full(len(self._nodes) + 1, -1)
        node_to_joint[nodes] = np.arange(len(nodes))
        parents = node_to_joint[[self._parents[node] for node in nodes]]

        def convert_to_local(world: Array) -> tuple[Array, Array]:
            """Return offsets, with any scale baked in, and local rotations from `world` [..., J, 4, 4]."""
            world_rotations, positions = (
                extract_rotation(world),
                quat.append_row(world[..., :3, 3], np.zeros(3)),
            )
            world_to_parent = quat.inverse(quat.append_row(world_rotations, quat.IDENTITY)[..., parents, :])
            offsets = quat.rotate(world_to_parent, positions[..., :-1, :] - positions[..., parents, :])
            return offsets, quat.multiply(world_to_parent, world_rotations)

        frame_count, node_count = len(animation.times), len(nodes) + len(self.list_ancestors(nodes[0]))
        check_frame_count(frame_count, node_count)
        rotations, root = np.empty((frame_count, len(nodes), 4)), np.empty((frame_count, 3))
        offsets, volumes = np.empty((frame_count, len(nodes), 3), np.float32), np.empty(frame_count)
        joints = {bone: int(node_to_joint[node]) for bone, node in bones.items()}
        for start in range(0, frame_count, block_size := _MATRICES_PER_BLOCK // node_count):
            block = slice(start, start + block_size)
            world = self.compute_world_matrices(nodes, animation, animation.times[block])
            offsets[block], rotations[block] = convert_to_local(world)
            root[block] = world[:, joints["hips"], :3, 3]
            volumes[block] = np.linalg.det(world[:, joints["hips"], :3, :3])
        mesh = _remap_mesh_joints(Mesh.join(meshes), node_to_joint) if meshes else None
        names = [self._nodes[node].name for node in nodes]
        skeleton = Skeleton(names, parents.tolist(), *convert_to_local(self.world[nodes]), mesh=mesh)
        if frame_count:
            scale = float(np.cbrt(np.median(volumes) / np.linalg.det(self.world[bones["hips"], :3, :3])))
            if not scale > 0:
                raise RigError(
                    "the animation has a zero or mirroring scale: apply the scale before exporting"
                )
            rest_offsets = skeleton.offsets
            translations = dict(enumerate(offsets.swapaxes(0, 1)))
            skeleton, rotations = skeleton.fit_to_motion(
                joints, rotations, translations, scale, _OFFSET_TOLERANCE
            )
            if not np.array_equal(skeleton.offsets, rest_offsets):  # The GLB writer needs the same rest pose.
                self.world[nodes, :3, :3] *= scale
                self.world[nodes, :3, 3] = skeleton.compute_rest_positions()
        return replace(skeleton.to_clip(joints, animation.fps, rotations, root), face=animation.face), nodes

    def compute_world_matrices(self, nodes: Sequence[int], animation: Animation, times: Array) -> Array:
        """Return the world matrices [T, len(nodes), 4, 4] of `nodes` at `times` [T], in seconds."""
        world = {-1: np.tile(np.eye(4), (len(times), 1, 1))}
        for node in nodes:
            chain = [node]
            while self._parents[chain[-1]] not in world:
                chain.append(self._parents[chain[-1]])
            for index in reversed(chain):
                sampler = animation.node_samplers.get(index)
                local = sampler(times) if sampler else self._nodes[index].matrix
                world[index] = world[self._parents[index]] @ local
                if not np.isfinite(world[index]).all():
                    raise FormatError(
                        f"the animation of {self._nodes[index].name!r} has an infinite or NaN value"
                    )
        return np.stack([world[node] for node in nodes], axis=1)

    def _find_skeleton(
        self, embedded_bones: Mapping[str, int], bone_map: BoneNameMap, animation: Animation
    ) -> tuple[list[int], dict[str, int]]:
        """Return the skeleton's nodes, parents first, and the node of each humanoid bone."""
        joints = {index for index, node in enumerate(self._nodes) if node.is_joint}
        joints |= set(embedded_bones.values())
        # Leaf meshes are excluded: a mesh named "Head" is not the head bone.
        candidates = [
            i for i in self._preorder if i in joints or not self._nodes[i].is_mesh or self._nodes[i].children
        ]
        candidate_indices = {node: index for index, node in enumerate(candidates)}
        if missing := [bone for bone, node in embedded_bones.items() if node not in candidate_indices]:
            raise FormatError(f"the VRM humanoid table maps {', '.join(missing)} to nodes that do not exist")
        if not candidates:
            raise RigError("not a humanoid: the file has meshes but no joints")
        tree = Tree([candidate_indices.get(self._parents[node], -1) for node in candidates])
        names = [self._nodes[node].name for node in candidates]
        explicit_bones = {bone: candidate_indices[node] for bone, node in embedded_bones.items()}
        overrides = resolve_joint_names(bone_map, names)
        middle_time = animation.times[len(animation.times) // 2 :][:1]
        middle_pose = self.compute_world_matrices(candidates, animation, middle_time)
        positions = np.concatenate([[self.world[candidates]], middle_pose])[..., :3, 3]
        bones = map_bones_in_standing_pose(names, tree, positions, explicit_bones | overrides)

        def is_skeleton_node(node: int) -> bool:
            """Exclude the group nodes above the skeleton, unless they rotate it."""
            degrees = quat.compute_angle_degrees(extract_rotation(self.world[node]), quat.IDENTITY)
            return node in joints or float(degrees) > 1e-4

        hips_path = tree.list_path_from_root(bones["hips"])
        # The legs may be siblings of the hips, so the root is at or above the ancestor of all bones.
        thigh_path = tree.list_path_from_root(bones.get("leftUpperLeg", bones["hips"]))
        common_path = [index for index in hips_path if index in thigh_path] or hips_path
        root = next((index for index in common_path if is_skeleton_node(candidates[index])), common_path[-1])
        nodes = [candidates[index] for index in (root, *tree.list_descendants(root))]
        return nodes, {bone: candidates[index] for bone, index in bones.items()}

    def list_ancestors(self, node: int) -> list[int]:
        """Return the indices of the ancestors of `node`, nearest first."""
        ancestors = []
        while (node := self._parents[node]) >= 0:
            ancestors.append(node)
        return ancestors

    def _traverse_preorder(self) -> Iterator[int]:
        stack = [index for index, parent in enumerate(self._parents) if parent < 0][::-1]
        while stack:
            yield (index := stack.pop())
            stack += self._nodes[index].children[::-1]


def _remap_mesh_joints(mesh: Mesh, node_to_joint: Array) -> Mesh | None:
    """Replace node indices by joint indices, and remove vertices that no joint deforms, such as a prop's."""
    joints = node_to_joint[mesh.joints]
    weights = mesh.weights * (joints >= 0)
    is_skinned = weights.sum(axis=1) > 0
    if not is_skinned.any():
        return None
    triangles = (np.cumsum(is_skinned) - 1)[mesh.triangles[is_skinned[mesh.triangles].all(axis=1)]]
    mesh = replace(mesh, vertices=mesh.vertices[is_skinned], triangles=triangles)
    return replace(mesh, joints=np.maximum(joints[is_skinned], 0), weights=weights[is_skinned])
