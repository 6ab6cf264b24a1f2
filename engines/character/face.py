"""The meshes that blend shapes move: the head's skin, the eyes, the brows and the inside of the mouth."""

import numpy as np
from numpy.typing import ArrayLike

from engines.character import palette
from engines.character.expressions import (
    BROW_V,
    EYE_HALF_WIDTH,
    EYE_U,
    EYE_V,
    MOUTH_HALF_WIDTH,
    MOUTH_V,
    FacePoints,
    compute_opening_profile,
    pose_face_points,
)
from engines.character.head import BACK_U, POLE_V
from engines.character.meshing import MeshPart, build_ellipsoid, compute_ramp, mix_colours, triangulate_grid
from engines.common.types import Array
from engines.face.names import ARKIT

_SEAM = 1e-8  # The distance between an opening's edge and its inner rim, which sorts the rim first.
_EYE_DEPTH, _IRIS_RADIUS = 0.003, 0.013


def _build_part(points: FacePoints, triangles: Array, colours: Array, material: str) -> MeshPart:
    rest = pose_face_points(points)
    shapes = {name: pose_face_points(points, name) - rest for name in ARKIT}
    return MeshPart(rest, triangles, colours, material, {"head": 1}, shapes)


def _build_skin() -> MeshPart:
    """Return a grid over the whole head, cut along the eyes' row and the mouth's. Each cut edge has a rim."""
    half_columns = np.r_[np.arange(0, 0.0661, 0.002), 0.069, 0.074, 0.081, np.linspace(0.09, BACK_U, 13)]
    columns = np.r_[-half_columns[:0:-1], half_columns]
    near_cut = np.array([_SEAM, 2 * _SEAM, 0.0012, 0.0026, 0.004, 0.0054, 0.0068, 0.0085])
    rows = np.sort(
        np.r_[
            np.linspace(-POLE_V, -0.088, 9),
            np.linspace(-0.083, -0.065, 6),
            MOUTH_V + np.r_[near_cut, -near_cut],
            np.linspace(-0.0435, -0.013, 17),
            EYE_V + np.r_[near_cut, -near_cut],
            np.linspace(0.0095, 0.045, 10),
            np.linspace(0.052, POLE_V, 9),
        ]
    )
    u, v = (grid.ravel() for grid in np.meshgrid(columns, rows))
    eye = compute_opening_profile(np.abs(u) - EYE_U, EYE_HALF_WIDTH)
    mouth = compute_opening_profile(u, MOUTH_HALF_WIDTH)
    on_eye_rim, on_lip_rim = (np.abs(v - cut) < 1.5 * _SEAM for cut in (EYE_V, MOUTH_V))
    from_mouth = np.abs(v - MOUTH_V) / np.maximum(np.where(v > MOUTH_V, 0.005, 0.0068) * mouth, 1e-4)
    lips = compute_ramp(from_mouth, 1.2, 0.8) * (mouth > 0)
    height = 0.0024 * mouth * (np.exp(-((from_mouth - 0.55) ** 2) * 2.2) - 2.4 * on_lip_rim)
    height -= 1.3 * _EYE_DEPTH * on_eye_rim * (eye > 0)

    colours = mix_colours(
        palette.SKIN,
        palette.BLUSH,
        0.6 * np.exp(-(((np.abs(u) - 0.052) / 0.02) ** 2) - ((v + 0.03) / 0.014) ** 2),
    )
    colours = mix_colours(
        colours, palette.BLUSH, 0.5 * np.exp(-((u / 0.013) ** 2) - ((v + 0.03) / 0.008) ** 2)
    )
    colours = mix_colours(
        colours, colours * [0.8, 0.7, 0.68], eye * compute_ramp(np.abs(v - EYE_V - 0.003), 0.009, 0)
    )
    colours = mix_colours(colours, palette.LIPS, lips)
    colours = mix_colours(
        colours, palette.MOUTH_INTERIOR, 0.8 * mouth**0.3 * (np.abs(v - MOUTH_V) < 3 * _SEAM)
    )

    triangles = triangulate_grid(len(rows), len(columns))
    is_across_cut = (on_eye_rim | on_lip_rim)[triangles].all(axis=1)
    is_on_rim = (on_eye_rim | on_lip_rim)[triangles].any(axis=1)
    is_at_opening = (on_eye_rim * eye + on_lip_rim * mouth)[triangles].any(axis=1)
    triangles = triangles[~is_across_cut & (is_at_opening | ~is_on_rim)]
    return _build_part(FacePoints(u, v, height, "skin"), triangles, colours, "skin")


def _build_patch(
    u: ArrayLike, v: ArrayLike, height: ArrayLike, layer: str, colours: Array, material: str, sign: int = 1
) -> MeshPart:
    """Return the grid of face coordinates that broadcast to [rows, columns]; a `sign` of -1 mirrors it."""
    u, v, height = np.broadcast_arrays(u, v, height)
    triangles = triangulate_grid(*u.shape)[:, ::sign]
    return _build_part(
        FacePoints(sign * u.ravel(), v.ravel(), height.ravel(), layer), triangles, colours, material
    )


def _build_disc(centre: ArrayLike, radii: ArrayLike, colours: ArrayLike, sign: int) -> MeshPart:
    """Return concentric rings of `radii` and `colours` on the eye `sign`, around (u, v, height) `centre`."""
    (u, v, height), angles, ring_radii = np.asarray(centre), np.linspace(0, -2 * np.pi, 25), np.c_[radii]
    u, v = sign * EYE_U + u + ring_radii * np.cos(angles), EYE_V + v + ring_radii * np.sin(angles)
    return _build_patch(u, v, height - _EYE_DEPTH, "iris", np.repeat(colours, len(angles), axis=0), "eye")


def _build_eye(sign: int) -> list[MeshPart]:
    """Return the white, iris, highlight, lashes and brow of the left eye (`sign` 1) or the right (-1)."""
    u, v = np.meshgrid(EYE_U + np.linspace(-0.025, 0.025, 13), EYE_V + np.linspace(-0.016, 0.02, 10))
    white = mix_colours(palette.WHITE, palette.WHITE * 0.62, compute_ramp(v.ravel(), EYE_V, EYE_V + 0.016))
    iris_colours = [palette.PUPIL, palette.PUPIL, palette.IRIS * 0.6, palette.IRIS * 1.2, palette.IRIS * 0.2]
    along, around = np.linspace(-1, 1, 21), np.linspace(0, np.pi, 5)[:, None]
    across, bulge = (1 - np.cos(around)) / 2, np.sin(around)
    lash_width = np.sqrt(1 - along**2) * (0.0036 + 0.0016 * along)
    brow_width = (1 - along**4) ** 0.5 * (0.0052 - 0.0016 * along)
    brow_v = BROW_V + 0.0045 * (1 - (along - 0.1) ** 2) + brow_width * (across - 0.5)
    lash_u, lash_v = EYE_U + along * EYE_HALF_WIDTH, EYE_V + 2 * _SEAM + lash_width * across
    return [
        _build_patch(u, v, -_EYE_DEPTH, "skull", white, "eye", sign),
        _build_disc(
            [-0.0012 * sign, 0.0018, 0.0007],
            _IRIS_RADIUS * np.array([0, 0.5, 0.56, 0.84, 1]),
            iris_colours,
            sign,
        ),
        _build_disc([0.0035 - 0.0012 * sign, 0.006, 0.0012], [0, 0.0023], [palette.WHITE] * 2, sign),
        _build_patch(lash_u, lash_v, 0.0004 + 0.001 * bulge, "skin", palette.PUPIL, "cloth", sign),
        _build_patch(
            EYE_U + 0.021 * along, brow_v, 0.0003 + 0.0016 * bulge, "skin", palette.HAIR, "cloth", sign
        ),
    ]


def _build_mouth_interior() -> list[MeshPart]:
    along, rows = np.linspace(-1, 1, 15), np.linspace(-1, 1, 10)[:, None]
    cavity_depth = 0.005 + 0.022 * (1 - along**4) * (1 - rows**4)
    teeth_u, teeth_depth = 0.031 * along, 0.0045 + 0.004 * along**2
    upper_teeth_v = MOUTH_V + np.c_[[-0.0055, 0.004, 0.013]] + 0.006 * along**2
    lower_teeth_v = MOUTH_V + np.c_[[-0.016, -0.01, -0.004]]
    tongue, tongue_triangles = build_ellipsoid([0.015, 0.005, 0.013])
    u, v, height = (tongue + np.array([0, MOUTH_V - 0.003, -0.023])).T
    return [
        _build_patch(
            0.045 * along, MOUTH_V + 0.022 * rows, -cavity_depth, "skin", palette.MOUTH_INTERIOR, "cloth"
        ),
        _build_patch(teeth_u, upper_teeth_v, -teeth_depth, "skull", palette.WHITE, "eye"),
        _build_patch(0.8 * teeth_u, lower_teeth_v, -teeth_depth - 0.003, "jaw", palette.WHITE * 0.7, "eye"),
        _build_part(FacePoints(u, v, height, "tongue"), tongue_triangles, palette.TONGUE, "skin"),
    ]


def build_face() -> list[MeshPart]:
    """Return the parts that have ARKit's blend shapes."""
    return [_build_skin(), *_build_eye(1), *_build_eye(-1), *_build_mouth_interior()]
