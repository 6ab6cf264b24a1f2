"""Reads the skinned meshes of an FBX file, their blend shapes, and the bind pose of their joints."""

from collections.abc import Container, Iterator, Mapping

import numpy as np

from engines.common.errors import FormatError
from engines.common.types import Array
from engines.face.mesh import FaceMesh, remove_noise
from engines.formats.fbx.animation import index_blend_shapes
from engines.formats.fbx.document import FbxRecord
from engines.formats.fbx.objects import FbxObjectGraph
from engines.formats.scene import Scene
from engines.motion.skin import Mesh

_MAX_INFLUENCES = 4


def read_bind_matrices(graph: FbxObjectGraph) -> dict[int, Array]:
    """Return the world matrix [4, 4] in the bind pose of each model that deforms a skin, by object ID."""
    return {
        model: _read_matrix(graph.records[cluster], "TransformLink")
        for cluster, model in _index_cluster_models(graph).items()
    }


def read_skinned_meshes(
    graph: FbxObjectGraph, scene: Scene, node_indices: Mapping[int, int]
) -> Iterator[Mesh]:
    """Yield each skinned mesh in the rest pose. `node_indices` maps model IDs to the nodes of `scene`."""
    cluster_models = _index_cluster_models(graph)
    cluster_nodes = {cluster: node_indices[model] for cluster, model in cluster_models.items()}
    for geometry_id in graph.list_objects("Geometry", "Mesh"):
        if cluster_ids := _list_subdeformers(graph, geometry_id, cluster_nodes):
            vertices, triangles = _read_geometry(graph.records[geometry_id])
            skin = _read_skin(graph, cluster_ids, cluster_nodes, len(vertices))
            yield scene.skin_mesh(vertices, triangles, *skin)


def read_face_meshes(
    graph: FbxObjectGraph, scene: Scene, node_indices: Mapping[int, int]
) -> Iterator[FaceMesh]:
    """Yield each mesh that has blend shapes, in the rest pose. See `read_skinned_meshes`."""
    channel_names, cluster_models = index_blend_shapes(graph), _index_cluster_models(graph)
    cluster_nodes = {cluster: node_indices[model] for cluster, model in cluster_models.items()}
    geometry_nodes = {
        geometry_id: node
        for model, node in node_indices.items()
        for geometry_id in graph.list_children(model, "Geometry")
    }
    for geometry_id in graph.list_objects("Geometry", "Mesh"):
        shapes = {}
        for channel in _list_subdeformers(graph, geometry_id, channel_names):
            # In-between shapes come first, so the last is the shape at full weight.
            for shape in (graph.records[i] for i in graph.list_children(channel, "Geometry")[-1:]):
                deltas = shape.read_array("Vertices").reshape(-1, 3)
                shapes[channel_names[channel]] = remove_noise(shape.read_array("Indexes"), deltas)
        if not shapes:
            continue
        mesh = FaceMesh(*_read_geometry(graph.records[geometry_id]), shapes)
        if cluster_ids := _list_subdeformers(graph, geometry_id, cluster_nodes):
            skin = _read_skin(graph, cluster_ids, cluster_nodes, len(mesh.vertices))
            yield scene.skin_face_mesh(mesh, *skin)
        else:
            yield scene.attach_face_mesh(mesh, geometry_nodes.get(geometry_id, -1))


def _list_subdeformers(graph: FbxObjectGraph, geometry_id: int, candidates: Container[int]) -> list[int]:
    """Return those of `candidates`, clusters or blend shape channels, that deform `geometry_id`."""
    return [
        subdeformer
        for deformer in graph.list_children(geometry_id, "Deformer")
        for subdeformer in graph.list_children(deformer, "Deformer")
        if subdeformer in candidates
    ]


def _read_geometry(geometry: FbxRecord) -> tuple[Array, Array]:
    """Return the vertices [V, 3] and the triangles [F, 3]."""
    vertices = geometry.read_array("Vertices").astype(float).reshape(-1, 3)
    return vertices, _triangulate_polygons(geometry.read_array("PolygonVertexIndex"), len(vertices))


def _read_skin(
    graph: FbxObjectGraph, cluster_ids: list[int], cluster_nodes: Mapping[int, int], vertex_count: int
) -> tuple[Array, Array, Array, Array]:
    """Return the arguments of `Scene.skin_mesh` from `joint_nodes` on."""
    clusters = [graph.records[cluster] for cluster in cluster_ids]
    joint_nodes = np.array([cluster_nodes[cluster] for cluster in cluster_ids])
    # As stored, Transform maps the mesh into the joint's space: it is the inverse bind matrix.
    inverse_binds = np.array([_read_matrix(cluster, "Transform") for cluster in clusters])
    return joint_nodes, inverse_binds, *_select_influences(clusters, vertex_count)


def _index_cluster_models(graph: FbxObjectGraph) -> dict[int, int]:
    """Return the model that deforms each vertex cluster, by cluster ID."""
    return {
        cluster: model
        for cluster in graph.list_objects("Deformer", "Cluster")
        for model in graph.list_children(cluster, "Model")
    }


def _read_matrix(record: FbxRecord, name: str) -> Array:
    return record.read_array(name).reshape(4, 4).T


def _select_influences(clusters: list[FbxRecord], vertex_count: int) -> tuple[Array, Array]:
    """Return the indices into `clusters` [V, 4] of each vertex's largest weights, and those weights."""
    influences = np.zeros((vertex_count, _MAX_INFLUENCES), int)
    weights = np.zeros((vertex_count, _MAX_INFLUENCES))
    for index, cluster in enumerate(clusters):
        vertices, cluster_weights = cluster.read_array("Indexes"), cluster.read_array("Weights")
        min_column = weights[vertices].argmin(axis=1)
        is_larger = cluster_weights > weights[vertices, min_column]
        entries = vertices[is_larger], min_column[is_larger]
        influences[entries], weights[entries] = index, cluster_weights[is_larger]
    return influences, weights


def _triangulate_polygons(polygons: Array, vertex_count: int) -> Array:
    """Return triangle fans [F, 3]. In `polygons`, each polygon's last vertex index has its bits inverted."""
    is_last = polygons < 0
    corners, indices = np.where(is_last, ~polygons, polygons), np.arange(len(polygons))
    if (max_index := corners.max(initial=0)) >= vertex_count:
        raise FormatError(f"a polygon refers to vertex {max_index}, but its mesh has {vertex_count} vertices")
    starts = np.maximum.accumulate(np.where(np.roll(is_last, 1), indices, 0))
    ends = indices[indices >= starts + 2]
    return corners[np.column_stack([starts[ends], ends - 1, ends])]
