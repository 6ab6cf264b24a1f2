"""Writes a clip as a GLB: the rig's source file with the motion added, or else a generated file."""

from collections import defaultdict

import numpy as np

from engines.common.types import Array
from engines.face.names import normalize_face_name
from engines.formats.gltf.builder import ARRAY_BUFFER, ELEMENT_ARRAY_BUFFER, GlbBuilder
from engines.formats.gltf.document import Document
from engines.formats.gltf.face import find_morph_bindings
from engines.formats.gltf.reader import GltfOrigin, compute_local_matrices
from engines.formats.scene import compose_matrices, extract_rotation
from engines.motion import quaternion as quat
from engines.motion.clip import Clip
from engines.motion.rig import Rig


def write_glb(clip: Clip, name: str) -> bytes:
    """Return `clip` as a GLB with an animation called `name`.

    A rig that is not from a glTF file is written in metres, Y up and facing +Z, with its mesh if it has one.
    """
    rig, origin = clip.rig, clip.rig.origin
    if isinstance(origin, GltfOrigin):
        builder, nodes = GlbBuilder.from_document(origin.document), origin.nodes
        parent_world = origin.scene.get_parent_world_matrix(nodes[rig.bones["hips"]])
        offsets = _compute_hips_under_rest_ancestors(clip) - parent_world[:3, 3]
        rotations, translations = clip.rotations, offsets @ np.linalg.inv(parent_world[:3, :3]).T
    else:
        builder, nodes, hips = GlbBuilder(), list(range(len(rig))), rig.bones["hips"]
        add_skeleton(builder, rig)
        parent = rig.parents[hips]
        offsets = (
            _compute_hips_under_rest_ancestors(clip)
            - quat.append_row(rig.rest_positions, np.zeros(3))[parent]
        )
        world_to_parent = quat.inverse(rig.rest_world_rotations[parent]) if hips else rig.upright
        rotations = clip.rotations.copy()
        translations = quat.rotate(world_to_parent, offsets) * rig.metres_per_unit
        rotations[:, 0] = quat.multiply(rig.upright, rotations[:, 0])
    if len(clip):
        builder.start_animation(clip, name)
        is_rotated = quat.compute_angle_degrees(clip.rotations, rig.rest_rotations).max(axis=0) > 1e-4
        is_rotated[[*rig.bones.values()]] = True
        if isinstance(origin, GltfOrigin):
            is_rotated |= _add_bind_pose_channels(builder, origin, clip)
        for joint in np.flatnonzero(is_rotated | rig.rest_is_recovered):
            builder.add_channel(nodes[joint], "rotation", rotations[:, joint])
        builder.add_channel(nodes[rig.bones["hips"]], "translation", translations)
        if isinstance(origin, GltfOrigin):
            _add_morph_channels(builder, origin.document, clip)
    return builder.to_bytes()


def _add_bind_pose_channels(builder: GlbBuilder, origin: GltfOrigin, clip: Clip) -> Array:
    """Add constant channels for the translations and scales in which the nodes differ from the rest pose.

    Return a mask [J] of the joints whose rotations differ, and which therefore need a rotation channel.
    """
    scene, nodes, rig = origin.scene, origin.nodes, clip.rig
    parent_world = np.array([scene.get_parent_world_matrix(node) for node in nodes])
    stored = compute_local_matrices(origin.document.contents.nodes)[nodes]
    rest = stored + np.linalg.pinv(parent_world) @ (scene.world[nodes] - parent_world @ stored)
    displacements = quat.length((parent_world @ (rest - stored))[:, :3, 3])[:, 0]
    is_translated = displacements > 1e-5 * rig.body.arm_length
    is_translated[rig.bones["hips"]] = False
    rest_scales, stored_scales = quat.length(np.stack([rest, stored])[..., :3, :3].mT)[..., 0]
    is_scaled = ~np.isclose(rest_scales, stored_scales, rtol=1e-4).all(axis=1)
    for path, values, mask in (
        ("translation", rest[:, :3, 3], is_translated),
        ("scale", rest_scales, is_scaled),
    ):
        for joint in np.flatnonzero(mask):
            builder.add_channel(nodes[joint], path, np.tile(values[joint], (len(clip), 1)))
    return quat.compute_angle_degrees(extract_rotation(rest), extract_rotation(stored)) > 1e-3


def _compute_hips_under_rest_ancestors(clip: Clip) -> Array:
    """Return world positions [T, 3] of the hips, with their local translation but their ancestors at rest."""
    rig = clip.rig
    ancestors = rig.tree.list_path_from_root(rig.bones["hips"])[:-1]
    positions = clip.root
    for joint in ancestors:
        positions = quat.rotate(quat.inverse(clip.rotations[:, joint]), positions - rig.offsets[joint])
    for joint in reversed(ancestors):
        positions = rig.offsets[joint] + quat.rotate(rig.rest_rotations[joint], positions)
    return positions


def add_skeleton(builder: GlbBuilder, rig: Rig) -> None:
    """Add the joints of `rig` as nodes 0 to J - 1, with its mesh, in metres, Y up and facing +Z."""
    offsets, rotations = rig.offsets * rig.metres_per_unit, rig.rest_rotations.copy()
    offsets[0], rotations[0] = quat.rotate(rig.upright, offsets[0]), quat.multiply(rig.upright, rotations[0])
    rows = [*zip(rig.names, rig.parents, offsets, rotations, strict=True)]
    for joint, end in rig.joint_ends.items():
        if not rig.tree.list_children(joint):
            rows.append((f"{rig.names[joint]}_end", joint, end * rig.metres_per_unit, quat.IDENTITY))
    for name, parent, offset, rotation in rows:
        node = builder.add_object(
            "nodes", {"name": name, "translation": offset.tolist(), "rotation": rotation.tolist()}
        )
        if parent >= 0:
            builder.contents["nodes"][parent].setdefault("children", []).append(node)
    builder.contents |= {"scene": 0, "scenes": [{"nodes": [0]}]}
    if (mesh := rig.mesh) and len(mesh.triangles):  # glTF forbids an empty accessor.
        world = rig.tree.compute_world_rotations(rotations)
        inverse_binds = np.linalg.inv(
            compose_matrices(rig.tree.compute_positions(world, offsets), world, np.ones(3))
        )
        inverse_binds[:, 3] = 0, 0, 0, 1
        joints, weights = mesh.find_dominant_joints(4)
        vertices = quat.rotate(rig.upright, mesh.vertices) * rig.metres_per_unit
        attributes = {"POSITION": builder.add_accessor(vertices, has_bounds=True, target=ARRAY_BUFFER)}
        attributes |= {
            "JOINTS_0": builder.add_accessor(joints, "<u2", target=ARRAY_BUFFER),
            "WEIGHTS_0": builder.add_accessor(weights, target=ARRAY_BUFFER),
        }
        primitive = {
            "attributes": attributes,
            "indices": builder.add_accessor(mesh.triangles.ravel(), "<u4", target=ELEMENT_ARRAY_BUFFER),
        }
        skin = builder.add_object(
            "skins",
            {"joints": [*range(len(rig))], "inverseBindMatrices": builder.add_accessor(inverse_binds.mT)},
        )
        node = builder.add_object(
            "nodes", {"mesh": builder.add_object("meshes", {"primitives": [primitive]}), "skin": skin}
        )
        builder.contents["scenes"][0]["nodes"].append(node)


def _add_morph_channels(builder: GlbBuilder, document: Document, clip: Clip) -> None:
    contents = document.contents
    curves = {normalize_face_name(name): weights for name, weights in clip.face.items()}
    node_contributions: dict[int, dict[tuple[int, str], Array]] = defaultdict(dict)
    for name, morphs in find_morph_bindings(contents).items():
        for node, target, gain in morphs if normalize_face_name(name) in curves else []:
            node_contributions[node][target, normalize_face_name(name)] = (
                curves[normalize_face_name(name)] * gain
            )
    for node, contributions in node_contributions.items():
        mesh = contents.meshes[contents.nodes[node].mesh or 0]
        weights = np.tile(mesh.weights or np.zeros(len(mesh.target_names)), (len(clip), 1))
        weights[:, [target for target, _ in contributions]] = 0
        for (target, _), contribution in contributions.items():
            weights[:, target] += contribution
        builder.add_channel(node, "weights", weights.ravel())
