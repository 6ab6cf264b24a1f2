"""Hand-to-skin distances on the skinned mesh. Only evaluation uses them; retargeting does not."""

import numpy as np

from engines.common.types import Array
from engines.motion import quaternion as quat
from engines.motion.skin import Skin, build_skinning_matrix, compute_spine_axes
from engines.motion.surface_fit import find_nearest_samples

_SAMPLE_COUNT = 14_000  # Less than 1 cm apart on an adult.
_SAMPLES_PER_CLUSTER = 28  # Divides `_SAMPLE_COUNT`.
_MAX_CANDIDATES_PER_HAND = 3
_HULL_SAMPLE_STRIDE, _HULL_MARGIN = 3, 0.005  # The margin, in body heights, covers the gaps between samples.


class SkinDistanceQuery:
    """Distance and penetration queries against `skin`, whose rest-pose spine joints are at `spine`."""

    def __init__(self, skin: Skin, spine: Array) -> None:
        self._skin = skin
        samples = skin.sample(_SAMPLE_COUNT)
        order = _cluster_points(samples.points, np.arange(_SAMPLE_COUNT)).T.ravel()
        points, normals, weights = samples.points[order], samples.normals[order], samples.weights[order]
        self._sample_matrix = build_skinning_matrix(points, weights, spine).T.astype(np.float32, order="C")
        self._normal_matrix = (weights[..., None] * normals[:, None]).reshape(_SAMPLE_COUNT, -1)
        self._hull_indices = order.argsort()[::_HULL_SAMPLE_STRIDE]
        self._vertex_matrix = build_skinning_matrix(skin.vertices, skin.weights, spine)

    def measure_hands(self, rotations: Array, hands: Array) -> tuple[Array, Array]:
        """Return each hand's distance [T, 2] to the skin, in body heights, and whether it penetrates [T, 2].

        The canonical `rotations` [T, bones, 4] pose the skin. `hands` [T, 2, 21, 3] is relative to the hips.
        """
        gaps, is_inside = np.empty((len(hands), 2)), np.zeros((len(hands), 2), bool)
        for frame, spine_axes in enumerate(compute_spine_axes(rotations)):
            points = hands[frame].reshape(-1, 3)
            samples = spine_axes.T.astype(np.float32) @ self._sample_matrix
            indices, distances = _find_nearest_in_clusters(points, samples)
            gaps[frame] = distances.reshape(2, -1).min(axis=1)
            # A point behind its nearest face is only a candidate: hair and clothes have inward-facing faces.
            depths = np.vecdot(samples.T[indices] - points, self._normal_matrix[indices] @ spine_axes)
            for side, hand_depths in enumerate(depths.reshape(2, -1)):
                candidate_count = min(_MAX_CANDIDATES_PER_HAND, (hand_depths > 0).sum())
                candidates = hands[frame, side, np.argsort(-hand_depths)[:candidate_count]]
                is_inside[frame, side] = any(
                    not self._is_outside_hull(samples, point) and self._contains_point(spine_axes, point)
                    for point in candidates
                )
        return gaps / self._skin.height, is_inside

    def _is_outside_hull(self, samples: Array, point: Array) -> bool:
        """Return whether a plane separates `point` from `samples` [3, S]: a cheap, sufficient test."""
        offsets = samples.take(self._hull_indices, axis=1) - point.astype(np.float32)[:, None]
        nearest = offsets[:, np.einsum("cs,cs->s", offsets, offsets).argmin()]
        return bool((nearest @ offsets).min() > _HULL_MARGIN * self._skin.height * np.linalg.norm(nearest))

    def _contains_point(self, spine_axes: Array, point: Array) -> bool:
        """Test `point` by its winding number, which the holes at the limbs affect only locally."""
        a, b, c = quat.normalize(self._vertex_matrix @ spine_axes - point)[self._skin.triangles.T]
        half_solid_angles = np.arctan2(
            np.vecdot(a, np.cross(b, c)), 1 + np.vecdot(a, b) + np.vecdot(b, c) + np.vecdot(c, a)
        )
        return bool(half_solid_angles.sum() / (2 * np.pi) > 0.5)


def _cluster_points(points: Array, indices: Array) -> Array:
    """Return `indices` of `points` [N, 3] as k-d tree leaves [clusters, `_SAMPLES_PER_CLUSTER`]."""
    if len(indices) == _SAMPLES_PER_CLUSTER:
        return indices[None]
    indices = indices[points[indices, np.ptp(points[indices], axis=0).argmax()].argsort()]
    middle = len(indices) // _SAMPLES_PER_CLUSTER // 2 * _SAMPLES_PER_CLUSTER
    return np.vstack([_cluster_points(points, indices[:middle]), _cluster_points(points, indices[middle:])])


def _find_nearest_in_clusters(points: Array, samples: Array) -> tuple[Array, Array]:
    """Return what `find_nearest_samples` does, from only the clusters that can hold a nearest sample.

    `samples` [3, S] lists each cluster's first member, then each one's second, and so on.
    """
    clusters = samples.reshape(3, _SAMPLES_PER_CLUSTER, -1)
    centres = clusters[:, _SAMPLES_PER_CLUSTER // 2]
    radii = np.sqrt(np.square(clusters - centres[:, None]).sum(axis=0).max(axis=0))
    distances = np.sqrt(np.square(centres[:, None] - points.T[..., None].astype(np.float32)).sum(axis=0))
    is_reachable = (distances - radii <= distances.min(axis=1, keepdims=True)).any(axis=0)
    candidates = np.flatnonzero(np.tile(is_reachable, _SAMPLES_PER_CLUSTER))
    indices, nearest_distances = find_nearest_samples(points, samples.take(candidates, axis=1).T)
    return candidates[indices], nearest_distances
