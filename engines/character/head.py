"""The shape of the character's head, and its hair and ears.

Face coordinates locate a point by `u` (to the character's left) and `v` (up), which are arc lengths from
between the eyes on a sphere of `FACE_RADIUS`, and by its `height` above the skin.
"""

import numpy as np
from numpy.typing import ArrayLike

from engines.character import palette
from engines.character.meshing import (
    MeshPart,
    blend_union,
    build_ellipsoid,
    build_ring,
    compute_ramp,
    measure_capsule,
    measure_ellipsoid,
    mix_colours,
    smooth_values,
    triangulate_grid,
)
from engines.character.skeleton import mirror_part
from engines.common.types import Array
from engines.motion import quaternion as quat

HEAD_CENTRE = np.array([0, 1.522, 0.018])
FACE_RADIUS = 0.1
POLE_V, BACK_U = FACE_RADIUS * np.pi / 2, FACE_RADIUS * np.pi
_PARTING_U = 0.028
_HAIRLINE = (  # (u, v)
    *((-BACK_U, -0.09), (-0.225, -0.08), (-0.185, -0.03), (-0.165, 0.016), (-0.145, 0.006), (-0.128, -0.014)),
    *((-0.105, 0.008), (-0.075, 0.036), (-0.03, 0.054), (0.008, 0.067), (_PARTING_U, 0.083)),
    *((0.044, 0.064), (0.078, 0.04), (0.105, 0.01), (0.128, -0.014), (0.145, 0.006), (0.165, 0.016)),
    *((0.185, -0.03), (0.225, -0.08), (BACK_U, -0.09)),
)


def _measure_head(points: Array) -> Array:
    cranium = measure_ellipsoid(points, [0, 0.018, -0.006], [0.088, 0.097, 0.099])
    jaw = measure_ellipsoid(points, [0, -0.034, 0.018], [0.074, 0.06, 0.074])
    chin = measure_ellipsoid(points, [0, -0.075, 0.052], [0.03, 0.021, 0.026])
    bridge = measure_capsule(points, [0, -0.002, 0.085], [0, -0.026, 0.097], (0.005, 0.0085))
    nostrils = measure_ellipsoid(points, [0, -0.031, 0.092], [0.016, 0.007, 0.009])
    return blend_union(0.008, blend_union(0.022, cranium, jaw, chin), blend_union(0.004, bridge, nostrils))


def convert_face_coordinates(u: Array, v: Array, height: ArrayLike) -> Array:
    """Return the positions [V, 3] of the face coordinates `u`, `v` and `height`, each [V]."""
    azimuth, elevation = u / FACE_RADIUS, v / FACE_RADIUS
    directions = np.column_stack(
        [np.sin(azimuth) * np.cos(elevation), np.sin(elevation), np.cos(azimuth) * np.cos(elevation)]
    )
    radii = np.full(len(u), 0.13)
    for _ in range(14):  # Sphere tracing, toward the centre.
        radii -= _measure_head(directions * radii[:, None])
    return HEAD_CENTRE + directions * (radii + height)[:, None]


def _build_hair() -> MeshPart:
    """Return a shell from the hairline to the crown, with ridges that sweep away from the parting."""
    columns = BACK_U * np.sinh(np.linspace(-1.8, 1.8, 91)) / np.sinh(1.8)
    hairline = np.interp(columns, *np.transpose(_HAIRLINE))
    hairline[1:-1] = np.convolve(hairline, [0.25, 0.5, 0.25], "valid")
    fractions = np.linspace(0, 1, 40)[:, None] ** 1.5
    u, v = np.broadcast_arrays(columns, hairline + fractions * (POLE_V - hairline))
    from_edge, below_crown = v - hairline, compute_ramp(v, POLE_V, 0.11)
    ridges = np.abs(np.sin(from_edge * np.pi / 0.021)) * below_crown
    parting = np.exp(-(((u - _PARTING_U) / 0.011) ** 2)) * below_crown
    thickness = 0.008 + 0.009 * compute_ramp(v, -0.02, 0.07) + 0.0022 * ridges - 0.007 * parting
    height = thickness * np.sqrt(1 - (1 - np.minimum(from_edge / 0.016, 1)) ** 2) - 0.001
    triangles = triangulate_grid(*u.shape)
    shades = smooth_values((0.75 + 0.4 * ridges - 0.4 * parting).reshape(-1, 1), triangles, 1)
    vertices = convert_face_coordinates(u.ravel(), v.ravel(), height.ravel())
    return MeshPart(vertices, triangles, palette.HAIR * shades, "hair", {"head": 1})


def _build_bun() -> list[MeshPart]:
    vertices, triangles = build_ellipsoid([0.046, 0.038, 0.046], 25)
    ridges = np.abs(np.sin(3.5 * np.arctan2(vertices[:, 0], vertices[:, 2]) + 35 * vertices[:, 1]))[:, None]
    band, band_triangles = build_ring(0.033, 0.012, 0.012)
    tilt = quat.from_axis_angle(quat.X, -0.6)
    bun, band = (
        HEAD_CENTRE + quat.rotate(tilt, points + quat.Y * offset)
        for points, offset in ((vertices * (1 + ridges * [0.07, 0, 0.07]), 0.158), (band, 0.129))
    )
    return [
        MeshPart(bun, triangles, palette.HAIR * (0.75 + 0.4 * ridges), "hair", {"head": 1}),
        MeshPart(band, band_triangles, palette.TRIM, "cloth", {"head": 1}),
    ]


def _build_left_ear() -> MeshPart:
    vertices, triangles = build_ellipsoid([0.013, 0.006, 0.019], 13)
    hollow = compute_ramp(vertices[:, 1], 0.003, 0.0058)
    vertices[:, 1] -= 0.006 * hollow
    rotation = quat.multiply(quat.from_axis_angle(quat.Y, 0.75), quat.from_axis_angle(quat.X, np.pi / 2))
    vertices = HEAD_CENTRE + np.array([0.09, -0.012, 0]) + quat.rotate(rotation, vertices)
    return MeshPart(
        vertices, triangles, mix_colours(palette.SKIN, palette.BLUSH * 0.8, hollow), "skin", {"head": 1}
    )


def build_hair_and_ears() -> list[MeshPart]:
    """Return the parts of the head that no blend shape moves."""
    ear = _build_left_ear()
    return [_build_hair(), *_build_bun(), ear, mirror_part(ear)]
