"""A closed mesh through a body surface's points, for a rig that has no skin."""

import numpy as np

from engines.common.types import Array
from engines.motion import quaternion as quat
from engines.motion.skin import Skin
from engines.motion.surface import HEAD, Surface

_RING_COUNT, _BLEND_SHARPNESS = 24, 45.0


def build_unit_sphere(ring_count: int) -> tuple[Array, Array]:
    """Return the vertices [V, 3] and outward triangles [F, 3] of a sphere with `ring_count` rings along Y."""
    polar_angle, azimuth = np.meshgrid(
        np.linspace(0, np.pi, ring_count), np.linspace(0, 2 * np.pi, 2 * ring_count, endpoint=False)
    )
    directions = np.stack(
        [np.sin(polar_angle) * np.sin(azimuth), np.cos(polar_angle), np.sin(polar_angle) * np.cos(azimuth)],
        axis=-1,
    )
    grid = np.arange(polar_angle.size).reshape(polar_angle.shape)
    a, b, c, d = grid[:, :-1], grid[:, 1:], np.roll(grid, -1, 0)[:, 1:], np.roll(grid, -1, 0)[:, :-1]
    return directions.reshape(-1, 3), np.stack([a, b, c, a, c, d], axis=-1).reshape(-1, 3)


def _build_part_mesh(surface: Surface, part: slice) -> Skin:
    """Return a closed skin through `surface.points[part]`."""
    points, (directions, triangles) = surface.points[part], build_unit_sphere(_RING_COUNT)
    centre, extents = (points.min(axis=0) + points.max(axis=0)) / 2, np.ptp(points, axis=0)
    radial_vectors = (points - centre) / extents
    weights = np.exp(_BLEND_SHARPNESS * directions @ quat.normalize(radial_vectors).T)
    weights /= weights.sum(axis=1, keepdims=True)
    vertices = centre + directions * (weights @ quat.length(radial_vectors)) * extents
    return Skin(vertices, triangles, weights @ surface.weights[part], surface.height)


def build_body_meshes(surface: Surface) -> list[Skin]:
    """Return closed skins through the head and through the torso of `surface`."""
    return [_build_part_mesh(surface, part) for part in (HEAD, slice(HEAD.stop, None))]
