"""Recovers the pose in which a glTF skin was bound, for files whose nodes hold a frame of animation.

A joint's inverse bind matrix is inverse(W) S, where W is its world transform in the bind pose. S maps the
mesh's vertices to world space: it is usually the identity, but exporters also use it for the armature's
transform and for dequantization, and each skin has its own. glTF does not store S, so it is estimated.
"""

import numpy as np

from engines.common.types import Array
from engines.formats.gltf.document import Document
from engines.formats.gltf.schema import GltfSkin
from engines.formats.scene import Scene, compose_matrices, extract_rotation
from engines.motion import quaternion as quat

_MAX_UNPOSED_DEGREES = 0.1
_MIN_ANCHOR_JOINT_FRACTION = 0.9
_MAX_LENGTH_ERROR, _MIN_MATCHING_BONE_FRACTION = 0.25, 0.75
_MIN_UPRIGHT_COSINE = np.cos(np.radians(45))


def read_inverse_bind_matrices(document: Document, skin: GltfSkin) -> Array:
    """Return the inverse bind matrices [J, 4, 4] of the joints of `skin`; the identity if it has none."""
    if skin.inverse_bind_matrices is None:
        return np.tile(np.eye(4), (len(skin.joints), 1, 1))
    matrices = document.read_accessor(skin.inverse_bind_matrices).reshape(-1, 4, 4)
    return matrices.mT[: len(skin.joints)].astype(float)


def find_bind_pose(document: Document, scene: Scene) -> dict[int, Array]:
    """Return world transforms [4, 4] in the bind pose, by node index, for the joints of the skins.

    `scene` holds the node pose. A skin is omitted if no joint is rotated away from its bind pose, or if its
    matrices do not describe the same skeleton as the nodes. Of several skins, the largest has priority.
    """
    bind_pose: dict[int, Array] = {}
    covered_nodes: set[int] = set()
    for skin in sorted(document.contents.skins, key=lambda skin: -len(skin.joints)):
        if covered_nodes.issuperset(skin.joints):
            continue
        inverse_binds = read_inverse_bind_matrices(document, skin)
        is_valid = _find_valid_matrices(document, skin, inverse_binds)
        nodes, inverse_binds = np.array(skin.joints)[is_valid].tolist(), inverse_binds[is_valid]
        if not nodes:
            continue
        if common_nodes := [node for node in nodes if node in bind_pose]:
            mesh_to_world = bind_pose[common_nodes[0]] @ inverse_binds[nodes.index(common_nodes[0])]
        else:
            mesh_to_world = _estimate_mesh_to_world(scene, nodes, inverse_binds)
        if mesh_to_world is not None:
            matrices = zip(nodes, mesh_to_world @ np.linalg.inv(inverse_binds), strict=True)
            bind_pose |= {node: matrix for node, matrix in matrices if node not in covered_nodes}
        covered_nodes.update(nodes)
    return bind_pose


def _find_valid_matrices(document: Document, skin: GltfSkin, inverse_binds: Array) -> Array:
    """Return a mask [J] that excludes placeholders: the identity or zeros, for a joint with no vertices.

    The identity is valid for a joint that was bound at the origin, as the offset of a child shows.
    """
    is_valid = np.isfinite(inverse_binds).all(axis=(1, 2)) & (np.linalg.det(inverse_binds) > 0)
    is_identity = np.abs(inverse_binds - np.eye(4)).max(axis=(1, 2)) < 1e-6
    nodes, joint_indices = document.contents.nodes, {node: joint for joint, node in enumerate(skin.joints)}
    for joint in np.flatnonzero(is_identity):
        is_valid[joint] = any(
            quat.length((inverse_binds[joint_indices[child]] @ [*nodes[child].translation, 1])[:3])[0]
            < 1e-3 * np.linalg.norm(nodes[child].translation)
            for child in nodes[skin.joints[joint]].children
            if child in joint_indices
        )
    return is_valid


def _estimate_mesh_to_world(scene: Scene, nodes: list[int], inverse_binds: Array) -> Array | None:
    """Return S [4, 4] for the skin of `nodes`, or None if the node pose is to be kept."""
    skinning_matrices = scene.world[nodes] @ inverse_binds  # Each equals S in the bind pose.
    rotations = extract_rotation(skinning_matrices)
    if not quat.compute_angle_degrees(rotations, rotations[0]).max() > _MAX_UNPOSED_DEGREES:
        return None
    joint_indices = {node: joint for joint, node in enumerate(nodes)}
    parents = np.array([joint_indices.get(scene.parents[node], -1) for node in nodes])
    anchor = _find_anchor_joint(scene, nodes)
    scale = np.cbrt(np.linalg.det(skinning_matrices[anchor]))
    positions = np.stack([scene.world[nodes], scale * np.linalg.inv(inverse_binds)])[..., :3, 3]
    node_lengths, bind_lengths = quat.length(positions - positions[:, parents])[:, parents >= 0, 0]
    tolerances = _MAX_LENGTH_ERROR * node_lengths + 1e-3 * node_lengths.max(initial=0)
    if not (np.abs(bind_lengths - node_lengths) <= tolerances).sum() > _MIN_MATCHING_BONE_FRACTION * len(
        tolerances
    ):
        return None
    armature = nodes[anchor]
    while armature in joint_indices:
        armature = scene.parents[armature]
    rotation = _select_mesh_rotation(rotations[anchor], extract_rotation(scene.world[armature]))
    if abs(scale - 1) < 1e-3 and quat.compute_angle_degrees(rotation, quat.IDENTITY) < _MAX_UNPOSED_DEGREES:
        return np.eye(4)
    translation = positions[0, anchor] - quat.rotate(rotation, positions[1, anchor])
    return compose_matrices(translation, rotation, np.full(3, scale))


def _find_anchor_joint(scene: Scene, nodes: list[int]) -> int:
    """Return the index in `nodes` of the deepest joint that is above nearly all others: usually the hips."""
    subtree_sizes = np.zeros(len(scene.world))
    subtree_sizes[nodes] = 1
    for node in reversed(scene.preorder):
        subtree_sizes[scene.parents[node]] += subtree_sizes[node]
    sizes = subtree_sizes[nodes]
    return int(np.where(sizes >= _MIN_ANCHOR_JOINT_FRACTION * sizes.max(), sizes, np.inf).argmin())


def _select_mesh_rotation(anchor_rotation: Array, armature_rotation: Array) -> Array:
    """Return the rotation of S, given `anchor_rotation`, which is that rotation plus the anchor's pose.

    It is the identity or `armature_rotation` if the posed anchor is then upright, at any heading.
    Otherwise it is the nearest rotation that maps axes to axes.
    """
    candidates = [quat.IDENTITY, armature_rotation]
    for candidate in sorted(candidates, key=lambda q: float(quat.compute_angle_degrees(q, anchor_rotation))):
        if (
            quat.rotate(quat.multiply(anchor_rotation, quat.inverse(candidate)), quat.Y)[1]
            > _MIN_UPRIGHT_COSINE
        ):
            return candidate
    remaining, permutation = quat.to_matrix(anchor_rotation), np.zeros((3, 3))
    for _ in range(3):
        row, column = divmod(int(np.abs(remaining).argmax()), 3)
        permutation[row, column] = np.sign(remaining[row, column])
        remaining[row] = remaining[:, column] = 0
    return quat.from_matrix(permutation)
