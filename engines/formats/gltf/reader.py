"""Reads glTF, GLB, VRM 0.x and 1.0, and VRMA files."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from engines.common.file_io import wrap_parse_errors
from engines.common.types import Array
from engines.face.mesh import FaceMesh, remove_noise
from engines.formats.gltf.animation import GltfAnimationReader
from engines.formats.gltf.bind_pose import find_bind_pose, read_inverse_bind_matrices
from engines.formats.gltf.document import Document
from engines.formats.gltf.face import find_morph_bindings
from engines.formats.gltf.schema import Contents, Node, Primitive
from engines.formats.ignored_content import add_ignored_content
from engines.formats.scene import Scene, SceneNode, compose_matrices
from engines.motion import humanoid
from engines.motion.clip import Clip
from engines.motion.skeleton import BoneNameMap
from engines.motion.skin import Mesh

_TRIANGLES, _STRIP, _FAN = 4, 5, 6
_ATTRIBUTES = ("POSITION", "JOINTS_0", "WEIGHTS_0")


class GltfOrigin(NamedTuple):
    """The glTF file that a rig was read from, so that motion can be written back into it."""

    document: Document
    scene: Scene
    nodes: list[int]
    """The node index of each joint."""


def read_gltf(data: bytes, path: Path, bone_map: BoneNameMap, animation: str | None) -> Clip:
    """Return the clip in `data`, the file at `path`, for the named `animation` and a `bone_map`."""
    document = Document(data, path.parent)
    contents = document.contents
    scene = _read_scene(document)
    with wrap_parse_errors("a mesh or an animation is invalid"):
        meshes, face_names = list(_read_skinned_meshes(document, scene)), tuple(find_morph_bindings(contents))
        reader = GltfAnimationReader(document, animation)
        motion = reader.sample_animation()
    clip, nodes = scene.build_clip(_read_vrm_bones(contents), bone_map, meshes, motion)
    clip.rig.declare_unit(1.0)
    clip.rig.face_names, clip.rig.origin = face_names, GltfOrigin(document, scene, nodes)
    if face_names:
        clip.rig.set_face_reader(partial(_read_face_meshes, document, scene))
    skeleton_nodes, ancestor = set(nodes), nodes[0]
    while (ancestor := scene.parents[ancestor]) >= 0:
        skeleton_nodes.add(ancestor)
    clip = add_ignored_content(clip, reader.list_ignored_content(skeleton_nodes))
    return replace(clip, animation_names=reader.names, played_animation_names=reader.played_names)


def _read_scene(document: Document) -> Scene:
    """Return the scene graph. It rests in the bind pose, except for VRM, whose nodes define the T-pose."""
    contents = document.contents
    joints = {joint for skin in contents.skins for joint in skin.joints}
    matrices = compute_local_matrices(contents.nodes)
    nodes = [
        SceneNode(
            node.name or f"node{index}",
            node.children,
            matrices[index],
            index in joints,
            node.mesh is not None,
        )
        for index, node in enumerate(contents.nodes)
    ]
    scene = Scene(nodes)
    if _read_vrm_bones(contents):
        return scene
    with wrap_parse_errors("a skin is invalid"):
        bind_pose = find_bind_pose(document, scene)
    if not bind_pose:
        return scene
    return Scene([replace(node, world=bind_pose.get(index)) for index, node in enumerate(nodes)])


def compute_local_matrices(nodes: Sequence[Node]) -> Array:
    """Return the local transforms [N, 4, 4] of `nodes`, in the node pose."""
    rows = np.array([node.translation + node.rotation + node.scale for node in nodes], float).reshape(-1, 10)
    matrices = compose_matrices(rows[:, :3], rows[:, 3:7], rows[:, 7:])
    for index, node in enumerate(nodes):
        if node.matrix:
            matrices[index] = np.reshape(node.matrix, (4, 4)).T
    return matrices


def _read_vrm_bones(contents: Contents) -> dict[str, int]:
    vrm = contents.extensions.VRMC_vrm or contents.extensions.VRM or contents.extensions.VRMC_vrm_animation
    table = vrm.humanoid.human_bones if vrm else {}
    if isinstance(table, dict):
        nodes = {bone: entry.node for bone, entry in table.items()}
    else:
        nodes = {humanoid.FROM_VRM0.get(entry.bone, ""): entry.node for entry in table}
    return {bone: node for bone, node in nodes.items() if bone in humanoid.BONES and node >= 0}


def _read_skinned_meshes(document: Document, scene: Scene) -> Iterator[Mesh]:
    contents = document.contents
    for node in contents.nodes:
        if node.mesh is None or node.skin is None:
            continue
        skin = contents.skins[node.skin]
        inverse_binds = read_inverse_bind_matrices(document, skin)
        for primitive in filter(_has_skinned_triangles, contents.meshes[node.mesh].primitives):
            _, triangles, (vertices, *influences) = _read_primitive(document, primitive)
            yield scene.skin_mesh(vertices, triangles, np.array(skin.joints), inverse_binds, *influences)


def _read_face_meshes(document: Document, scene: Scene) -> Iterator[FaceMesh]:
    """Yield each primitive that has morph targets, in the rest pose."""
    contents = document.contents
    for index, node in enumerate(contents.nodes):
        if node.mesh is None or not (names := contents.meshes[node.mesh].target_names):
            continue
        for primitive in contents.meshes[node.mesh].primitives:
            if primitive.mode not in (_TRIANGLES, _STRIP, _FAN):
                continue
            skin = (
                contents.skins[node.skin]
                if node.skin is not None and _has_skinned_triangles(primitive)
                else None
            )
            used_indices, triangles, attributes = _read_primitive(document, primitive, 3 if skin else 1)
            shapes = {
                name: remove_noise(
                    np.arange(len(used_indices)), document.read_accessor(target["POSITION"])[used_indices]
                )
                for name, target in zip(names, primitive.targets, strict=False)
                if "POSITION" in target
            }
            mesh = FaceMesh(attributes[0].astype(float), triangles, shapes)
            if skin:
                inverse_binds = read_inverse_bind_matrices(document, skin)
                yield scene.skin_face_mesh(mesh, np.array(skin.joints), inverse_binds, *attributes[1:])
            else:
                yield scene.attach_face_mesh(mesh, index)


def _read_primitive(
    document: Document, primitive: Primitive, attribute_count: int = 3
) -> tuple[Array, Array, list[Array]]:
    """Return the used vertices' indices [V], the triangles [F, 3], and the first of `_ATTRIBUTES`."""
    indices, attributes = document.read_geometry(primitive, _ATTRIBUTES[:attribute_count])
    # Exporters often give each material's primitive all vertices of the mesh.
    used_indices, triangles = np.unique(_triangulate(indices.ravel(), primitive.mode), return_inverse=True)
    return used_indices, triangles.reshape(-1, 3), [attribute[used_indices] for attribute in attributes]


def _has_skinned_triangles(primitive: Primitive) -> bool:
    return primitive.mode in (_TRIANGLES, _STRIP, _FAN) and "JOINTS_0" in primitive.attributes


def _triangulate(indices: Array, mode: int) -> Array:
    """Convert the vertex `indices` of a triangle list, strip or fan to those of a triangle list."""
    if mode == _TRIANGLES:
        return indices
    starts = np.arange(len(indices) - 2)
    first, is_flipped = starts * (mode == _STRIP), starts % 2 * (mode == _STRIP)
    return indices[np.column_stack([first, starts + 1 + is_flipped, starts + 2 - is_flipped])]
