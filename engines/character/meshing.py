"""Triangle meshes from parametric grids and from signed distance fields."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import reduce
from itertools import product

import numpy as np
from numpy.typing import ArrayLike

from engines.common.easing import smoothstep
from engines.common.types import Array
from engines.motion import quaternion as quat

DistanceField = Callable[[Array], Array]
"""Maps points [..., 3] to signed distances [...], which are negative inside."""


@dataclass
class MeshPart:
    """A mesh with one material."""

    vertices: Array
    """[V, 3]"""
    triangles: Array
    """[F, 3], anticlockwise from outside."""
    colours: Array
    """[V, 3], or [3] for every vertex."""
    material: str
    weights: Mapping[str, ArrayLike]
    """Skin weights [V] or scalars, by joint name."""
    shapes: dict[str, Array] = field(default_factory=dict)
    """Displacements [V, 3] by blend shape name."""


def parse_colour(code: str) -> Array:
    """Return the linear RGB [3] of the sRGB hexadecimal `code`, such as "#ff8000"."""
    return (np.array([*bytes.fromhex(code[1:])]) / 255) ** 2.2


def mix_colours(start: Array, end: Array, fraction: Array) -> Array:
    """Return colours [V, 3] from `start` (`fraction` [V] of 0) to `end` (1)."""
    return start + (end - start) * fraction[:, None]


def compute_ramp(values: Array, start: float, end: float) -> Array:
    """Return a smooth step over `values`, from 0 at `start` to 1 at `end`, which may be the lower bound."""
    return smoothstep(np.clip((values - start) / (end - start), 0, 1))


def triangulate_grid(row_count: int, column_count: int) -> Array:
    """Return the triangles [F, 3] of a row-major grid. They face +Z if rows ascend in Y and columns in X."""
    grid = np.arange(row_count * column_count).reshape(row_count, column_count)
    return _split_quads(np.stack([grid[:-1, :-1], grid[:-1, 1:], grid[1:, 1:], grid[1:, :-1]], axis=-1))


def _split_quads(quads: Array) -> Array:
    return quads[..., [0, 1, 2, 0, 2, 3]].reshape(-1, 3)


def compute_normals(vertices: Array, triangles: Array) -> Array:
    """Return smooth unit normals [V, 3]. Coincident vertices get the same normal, which hides seams."""
    _, groups = np.unique(np.round(vertices * 1e5).astype(int), axis=0, return_inverse=True)
    a, b, c = vertices[triangles.T]
    sums = np.full((groups.max() + 1, 3), 1e-14)
    np.add.at(sums, groups[triangles], np.cross(b - a, c - a)[:, None])
    return (sums / np.linalg.norm(sums, axis=1, keepdims=True))[groups]


def smooth_values(values: Array, triangles: Array, iteration_count: int) -> Array:
    """Return `values` [V, K], replaced `iteration_count` times by their mean over the adjacent triangles."""
    valences = np.bincount(triangles.ravel())[:, None]
    for _ in range(iteration_count):
        sums = np.zeros_like(values)
        np.add.at(sums, triangles, values[triangles].mean(axis=1, keepdims=True))
        values = sums / valences
    return values


def measure_ellipsoid(points: Array, centre: ArrayLike, radii: ArrayLike) -> Array:
    """Return the approximate signed distances from `points` [..., 3] to an axis-aligned ellipsoid."""
    scaled = (points - centre) / radii + 1e-9
    scaled_length = np.linalg.norm(scaled, axis=-1)
    return scaled_length * (scaled_length - 1) / np.linalg.norm(scaled / radii, axis=-1)


def measure_capsule(points: Array, start: ArrayLike, end: ArrayLike, radii: tuple[float, float]) -> Array:
    """Return the signed distances from `points` [..., 3] to a capsule with `radii` at `start` and `end`."""
    axis, relative = np.asarray(end, float) - np.asarray(start, float), points - start
    fractions = np.clip(relative @ axis / (axis @ axis), 0, 1)
    return np.linalg.norm(relative - fractions[..., None] * axis, axis=-1) - np.interp(
        fractions, [0, 1], radii
    )


def blend_union(blend_radius: float, *distances: Array) -> Array:
    """Return the union of signed `distances`, with fillets of about `blend_radius`."""

    def blend_pair(a: Array, b: Array) -> Array:
        return np.minimum(a, b) - np.maximum(blend_radius - np.abs(a - b), 0) ** 2 / (4 * blend_radius)

    return reduce(blend_pair, distances)


def extract_surface(
    measure: DistanceField, lower: ArrayLike, upper: ArrayLike, cell_size: float
) -> tuple[Array, Array]:
    """Return the vertices and triangles of the zero set of `measure`, by surface nets.

    The box from `lower` [3] to `upper` [3] must contain the surface.
    """
    origin = np.asarray(lower, float)
    shape = np.ceil((upper - origin) / cell_size).astype(int) + 1
    is_inside = measure(origin + cell_size * np.moveaxis(np.indices(shape), 0, -1)) < 0
    quads = []
    for axis, is_outward in product(range(3), (True, False)):
        crossings = np.diff(is_inside.astype(int), axis=axis) == (-1 if is_outward else 1)
        first, second = np.roll(np.eye(3, dtype=int), -axis - 1, axis=0)[:2]
        around_edge = np.array([-first - second, -second, 0 * first, -first])
        quads.append(np.argwhere(crossings)[:, None] + around_edge[:: 1 if is_outward else -1])
    cells, corners = np.unique(np.vstack(quads).reshape(-1, 3), axis=0, return_inverse=True)
    vertices, triangles = origin + cell_size * (cells + 0.5), _split_quads(corners.reshape(-1, 4))
    steps = np.eye(3) * cell_size / 8
    for _ in range(4):  # Relax the vertices, and project them onto the surface.
        vertices = smooth_values(vertices, triangles, 1)
        gradients = measure(vertices[:, None] + steps) - measure(vertices[:, None] - steps)
        vertices -= quat.normalize(gradients) * measure(vertices)[:, None]
    return vertices, triangles


def build_lathe(profile: ArrayLike, segment_count: int = 24) -> tuple[Array, Array]:
    """Return the vertices and triangles of `profile`, rows of (radius, y), revolved about the Y axis."""
    radii, heights = np.asarray(profile).T[:, :, None]
    angles = np.linspace(0, 2 * np.pi, segment_count + 1)
    grid = np.stack(np.broadcast_arrays(radii * np.sin(angles), heights, radii * np.cos(angles)), axis=-1)
    return grid.reshape(-1, 3), triangulate_grid(*grid.shape[:2])


def build_ellipsoid(radii: ArrayLike, ring_count: int = 9) -> tuple[Array, Array]:
    """Return the vertices and triangles of an axis-aligned ellipsoid at the origin."""
    angles = np.linspace(0, np.pi, ring_count)
    vertices, triangles = build_lathe(np.column_stack([np.sin(angles), -np.cos(angles)]), 2 * ring_count)
    return vertices * radii, triangles


def build_ring(radius: float, thickness: float, height: float) -> tuple[Array, Array]:
    """Return the vertices and triangles of a torus about the Y axis, with an elliptical cross-section."""
    angles = np.linspace(0, 2 * np.pi, 11)
    return build_lathe(
        np.column_stack([radius + thickness / 2 * np.cos(angles), height / 2 * np.sin(angles)])
    )
