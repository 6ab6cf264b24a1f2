"""Orthographic depth maps of a mesh from all sides, which separate its outside from its inside.

Unlike a winding number, they do not depend on triangle orientation, on the number of layers, or on the mesh
being closed, and a single sheet such as a hair card encloses nothing.
"""

from itertools import product

import numpy as np

from engines.common.types import Array
from engines.motion import quaternion as quat

_RESOLUTION = 192
# The axes through the faces, edges and corners of a cube, tilted so that none lies in a plane of symmetry.
_AXES = quat.rotate(
    quat.from_axis_angle(quat.normalize(np.array([1.0, 2.0, 3.0])), 0.1),
    quat.normalize(np.array([axis for axis in product((-1.0, 0.0, 1.0), repeat=3) if axis > (0, 0, 0)])),
)
_VIEW_MATRICES = quat.to_matrix(quat.from_two_vectors(_AXES, quat.Z))
_MAX_OPEN_DIRECTIONS = 2  # An enclosed point may be visible through a hole, such as a cuff or an eye socket.
VIEW_DIRECTIONS = np.concatenate([_AXES, -_AXES])
"""[26, 3]: the unit vectors toward the viewers."""


class DepthMaps:
    """Depth maps of the triangles `corners` [F, 3, 3], over the bounding sphere of `region` [N, 3]."""

    def __init__(self, corners: Array, region: Array) -> None:
        self._centre = (region.min(axis=0) + region.max(axis=0)) / 2
        self.pixel_size = float(2.05 * quat.length(region - self._centre).max() / _RESOLUTION)
        """In the units of `corners`."""
        self._depths = np.full((2, len(_AXES), _RESOLUTION**2), -np.inf, np.float32)
        normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
        for view, matrix in enumerate(_VIEW_MATRICES):
            has_area = np.abs(normals @ matrix[2]) > 1e-6 * self.pixel_size**2
            projected = (corners[has_area] - self._centre) @ matrix.T / self.pixel_size
            pixel_indices, triangle_indices, barycentric = generate_fragments(
                projected[..., :2] + _RESOLUTION / 2, _RESOLUTION
            )
            depths = np.vecdot(barycentric, projected[triangle_indices, :, 2]).astype(np.float32)
            np.maximum.at(self._depths[0, view], pixel_indices, depths)
            np.maximum.at(self._depths[1, view], pixel_indices, -depths)

    def compute_visibility(self, points: Array) -> Array:
        """Return whether each of `points` [N, 3] is visible [N, 26] from each of `VIEW_DIRECTIONS`."""
        projected = ((points - self._centre) / self.pixel_size) @ _VIEW_MATRICES.reshape(-1, 3).T
        x, y, depths = np.moveaxis(projected.reshape(len(points), len(_AXES), 3), -1, 0)
        x, y = (np.rint(value + _RESOLUTION / 2).clip(0, _RESOLUTION - 1).astype(int) for value in (x, y))
        front, back = self._depths[:, np.arange(len(_AXES)), y * _RESOLUTION + x]
        return np.hstack([depths > front, -depths > back])

    def contains_points(self, points: Array) -> Array:
        """Return whether each of `points` [N, 3] is hidden [N] from nearly every direction."""
        return self.compute_visibility(points).sum(axis=1) <= _MAX_OPEN_DIRECTIONS


def generate_fragments(corners: Array, size: int) -> tuple[Array, Array, Array]:
    """Return the pixel index, triangle index and barycentric coordinates of each covered pixel.

    `corners` [F, 3, 2] is in pixels, in an image of `size` squared, and has no degenerate triangle.
    """
    box_min, box_max = (
        np.ceil(bound).clip(0, size).astype(int) for bound in (corners.min(axis=1), corners.max(axis=1))
    )
    widths, counts = (box_max - box_min)[:, 0], (box_max - box_min).prod(axis=1)
    triangle_indices = np.repeat(np.arange(len(corners)), counts)
    indices_in_box = np.arange(counts.sum()) - (np.cumsum(counts) - counts)[triangle_indices]
    y, x = np.divmod(indices_in_box, widths[triangle_indices])
    x, y = x + box_min[triangle_indices, 0], y + box_min[triangle_indices, 1]
    to_barycentric = np.concatenate([corners, np.ones((len(corners), 3, 1))], axis=-1)
    to_barycentric[counts > 0] = np.linalg.inv(to_barycentric[counts > 0])
    barycentric = (
        x[:, None] * to_barycentric[triangle_indices, 0]
        + y[:, None] * to_barycentric[triangle_indices, 1]
        + to_barycentric[triangle_indices, 2]
    )
    covered = np.flatnonzero(barycentric.min(axis=1) >= -1e-9)
    return (y * size + x)[covered], triangle_indices[covered], barycentric[covered]
