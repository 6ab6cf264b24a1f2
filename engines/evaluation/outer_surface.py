"""Signed distances to the outermost layer of a part of a skinned mesh, in any pose."""

from typing import NamedTuple

import numpy as np

from engines.common.types import Array
from engines.evaluation.depth_maps import VIEW_DIRECTIONS, DepthMaps
from engines.evaluation.skinning import SkinnedPoints
from engines.motion import quaternion as quat
from engines.motion.skin import Mesh

_MAX_INFLUENCES = 4
_DISC_RADIUS = 0.3  # In sample spacings. Wider discs protrude from curved skin.
_CANDIDATES_PER_SAMPLE = 4
_MIN_VISIBLE_DIRECTIONS = 3
_SAMPLES_PER_CLUSTER, _NEIGHBOURS_PER_CLUSTER = 14, 40


class OuterSurface:
    """At most `sample_count` evenly spaced samples of the visible surface of a part of `mesh`.

    The masks `is_part` and `is_occluder` [F] select the part's triangles, and those that can hide or enclose
    a point. Teeth, and skin under clothes, get no samples. A query finds the nearest cluster centre, and then
    the nearest sample around that centre.
    """

    def __init__(self, mesh: Mesh, is_part: Array, is_occluder: Array, sample_count: int) -> None:
        triangles = mesh.triangles[is_part]
        self.depth_maps = DepthMaps(
            mesh.vertices[mesh.triangles[is_part | is_occluder]], mesh.vertices[triangles.ravel()]
        )
        corners, fractions, normals = _sample_triangles(
            mesh.vertices, triangles, sample_count * _CANDIDATES_PER_SAMPLE
        )
        points = np.vecmat(fractions, mesh.vertices[corners])
        front_counts, back_counts = (
            (
                self.depth_maps.compute_visibility(points + side * self.depth_maps.pixel_size)
                & (side @ VIEW_DIRECTIONS.T > 0.2)
            ).sum(axis=1)
            for side in (normals, -normals)
        )
        normals[back_counts > front_counts] *= -1
        visible_counts = np.maximum(front_counts, back_counts)
        visible = np.flatnonzero(visible_counts >= min(_MIN_VISIBLE_DIRECTIONS, visible_counts.max()))
        selected, self.spacing = _select_spaced_points(points[visible], sample_count)
        selected = visible[selected]
        joints, weights = Mesh(
            points[selected],
            triangles[:0],
            mesh.joints[corners[selected]].reshape(len(selected), -1),
            (mesh.weights[corners[selected]] * fractions[selected, :, None]).reshape(len(selected), -1),
        ).find_dominant_joints(_MAX_INFLUENCES)
        order = joints[:, 0].argsort(kind="stable")
        self.samples = SkinnedPoints(points[selected[order]], joints[order], weights[order])
        self.normals = normals[selected[order]]
        """[N, 3]: outward, in the rest pose."""
        points = self.samples.points
        self.centres, self.cluster_spacing = _select_spaced_points(
            points, sample_count // _SAMPLES_PER_CLUSTER
        )
        points = (points - points.mean(axis=0)).astype(np.float32)
        distances = np.vecdot(points, points) - 2 * points[self.centres] @ points.T
        neighbour_count = min(_NEIGHBOURS_PER_CLUSTER, len(points))
        self.neighbours = distances.argpartition(neighbour_count - 1, axis=1)[:, :neighbour_count].copy()
        """[clusters, neighbours]: the sample indices around each centre."""
        self.clusters = (distances + np.vecdot(points, points)[self.centres, None]).argmin(axis=0)
        """[N]: each sample's cluster index."""

    def pose_samples(self, joint_matrices: Array) -> PosedSamples:
        """Return this surface in the poses of the float32 `joint_matrices` [T, J, 4, 3]."""
        positions = self.samples.compute_positions(joint_matrices)
        centres = np.ascontiguousarray(np.moveaxis(positions[:, :, self.centres], 0, -1))
        return PosedSamples(self, joint_matrices, positions, centres)


class PosedSamples(NamedTuple):
    """`surface` in T poses: its sample `positions` [3, T, N], and its cluster `centres` [T, clusters, 3].

    A query is a list of `points` [P, 3] with their `frames` [P], which are ascending indices of poses.
    """

    surface: OuterSurface
    joint_matrices: Array
    positions: Array
    centres: Array

    def find_nearest_clusters(self, points: Array, frames: Array) -> tuple[Array, Array]:
        """Return the index [P] of the cluster centre nearest to each point, and the distance [P] to it."""
        squared_norms = np.square(self.centres).sum(axis=-1, keepdims=True)
        targets = np.concatenate([self.centres, -squared_norms / 2], axis=-1).mT.copy()
        homogeneous = np.column_stack([points, np.ones(len(points), np.float32)])
        clusters, bounds = np.empty(len(points), int), np.searchsorted(frames, np.arange(len(targets) + 1))
        for frame in np.flatnonzero(np.diff(bounds)):
            rows = slice(bounds[frame], bounds[frame + 1])
            clusters[rows] = (homogeneous[rows] @ targets[frame]).argmax(axis=1)
        return clusters, quat.length(points - self.centres[frames, clusters])[:, 0]

    def find_nearest_samples(self, points: Array, frames: Array, clusters: Array) -> Array:
        """Return the index [P] of the sample nearest to each point, around its entry of `clusters` [P]."""
        neighbours = self.surface.neighbours[clusters]
        flat_indices = neighbours + frames[:, None] * self.positions.shape[2]
        squared_distances = np.zeros(neighbours.shape, np.float32)
        for coordinates, targets in zip(self.positions, points.T, strict=True):
            squared_distances += np.square(coordinates.take(flat_indices) - targets[:, None])
        return neighbours[np.arange(len(points)), squared_distances.argmin(axis=1)]

    def compute_rest_offsets(self, points: Array, frames: Array, samples: Array) -> Array:
        """Return each point's offset [P, 3] from its entry of `samples` [P], rotated to the rest pose."""
        skinned, offsets = self.surface.samples, points - self.positions[:, frames, samples].T
        linear = self.joint_matrices[:, :, :3].reshape(-1, 9)
        joint_rows = skinned.joints[samples] + frames[:, None] * self.joint_matrices.shape[1]
        blended = np.einsum("pi,pic->pc", skinned.weights[samples], linear.take(joint_rows, axis=0))
        directions = np.einsum("prc,pc->pr", blended.reshape(-1, 3, 3), offsets)
        return quat.normalize(directions) * quat.length(offsets)

    def compute_signed_distances(self, points: Array, frames: Array, samples: Array) -> Array:
        """Return each point's distance [P] from the disc around its entry of `samples` [P]; negative inside.

        A point is inside if it is behind that disc and, taken to the rest pose, enclosed by the mesh.
        """
        surface, offsets = self.surface, self.compute_rest_offsets(points, frames, samples)
        heights = np.einsum("pc,pc->p", offsets, surface.normals[samples])
        lateral_distances = np.sqrt(np.maximum(np.einsum("pc,pc->p", offsets, offsets) - heights**2, 0))
        distances = np.hypot(heights, np.maximum(lateral_distances - _DISC_RADIUS * surface.spacing, 0))
        is_inside = (heights < 0) & (lateral_distances < surface.spacing - heights / 2)
        # The depth maps cannot classify a point within a pixel of the surface.
        deep = np.flatnonzero(is_inside & (-heights > surface.depth_maps.pixel_size))
        is_inside[deep] = surface.depth_maps.contains_points(
            surface.samples.points[samples[deep]] + offsets[deep]
        )
        return np.where(is_inside, heights, distances)


def _sample_triangles(vertices: Array, triangles: Array, count: int) -> tuple[Array, Array, Array]:
    """Return the vertex indices, barycentric coordinates and normals, each [count, 3], of uniform samples."""
    a, b, c = vertices[triangles.T]
    area_vectors, generator = np.cross(b - a, c - a), np.random.default_rng(0)
    cumulative_area = np.cumsum(quat.length(area_vectors))
    indices = np.searchsorted(cumulative_area, (np.arange(count) + 0.5) / count * cumulative_area[-1])
    return triangles[indices], generator.dirichlet(np.ones(3), count), quat.normalize(area_vectors[indices])


def _select_spaced_points(points: Array, max_count: int) -> tuple[Array, float]:
    """Return the indices of at most `max_count` of `points` [N, 3], one per grid cell, and the cell size."""
    points = points - points.min(axis=0)
    cell_size = float(points.max()) / max_count**0.5 / 2
    while True:
        cells, fractions = np.divmod(points / cell_size, 1)
        order = np.square(fractions - 0.5).sum(axis=1).argsort()
        _, first_indices = np.unique((cells @ [1, 2**16, 2**32])[order], return_index=True)
        if len(first_indices) <= max_count:
            return order[first_indices], cell_size
        cell_size *= max((len(first_indices) / max_count) ** 0.5, 1.03)
