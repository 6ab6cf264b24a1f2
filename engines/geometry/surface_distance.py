"""Signed distances from the hands to a posed surface, in surface units.

For a hand point x, and surface points c_i with unit normals n_i:

    w_i = softmax over i of -|x - c_i|² / 2
    distance(x) = Σ w_i n_i·(x - c_i)

The term -|x|² / 2 cancels in the softmax, so the logit x·c_i - |c_i|² / 2 and the plane distance x·n_i -
n_i·c_i are both linear in (x, 1).
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from engines.geometry.body_shape import SURFACE_UNIT
from engines.geometry.segments import LEFT_HAND
from engines.geometry.tensor_ops import compute_dot, create_constant

PERCENT = 0.01 / SURFACE_UNIT
"""One percent of the body's height."""
NEAREST_SOFTNESS = 0.3 * PERCENT
_PLANE_RADIUS = 10 * PERCENT


class PosedSurface(NamedTuple):
    """A surface in one pose, as matrices that multiply a homogeneous point (x, 1)."""

    points: Tensor
    """[B, 4, surface points]: columns (c, -|c|² / 2), which give the logits of w."""
    planes: Tensor
    """[B, 4, surface points]: columns (n, -n·c), which give the distance from each tangent plane."""


class SurfacePoser(nn.Module):
    """Applies linear blend skinning to surfaces."""

    def __init__(self) -> None:
        super().__init__()
        self.negative_sum = create_constant(-np.ones((1, 3)))

    def forward(self, axes: Tensor, matrices: Tensor) -> tuple[PosedSurface, ...]:
        """Return each surface, from its bones' `axes` [B, surfaces, 3 * bones, 3] and its matrix in
        `matrices` [B, surfaces, 3 * bones, 2 * surface points], which is laid out as `BodyShape.surface`."""
        posed, point_count = axes.transpose(2, 3) @ matrices, matrices.shape[-1] // 2
        points = posed[..., :point_count]
        offsets = self.negative_sum @ (posed * torch.cat([points * 0.5, points], dim=-1))
        surfaces = torch.cat([posed, offsets], dim=2).flatten(1, 2).split(4, dim=1)
        return tuple(PosedSurface(*surface.split(point_count, dim=-1)) for surface in surfaces)


class SurfaceProximity(NamedTuple):
    """The position of each hand point relative to a surface."""

    point_weights: Tensor
    """[B, hand points, surface points]: w."""
    planes: Tensor
    """[B, hand points, 4]: the tangent planes, blended by w."""
    distances: Tensor
    """[B, hand points, 1]"""


class SurfaceDistance(nn.Module):
    """Measures the points of both hands against a posed surface."""

    def __init__(self, *softnesses: float) -> None:
        """Each of `softnesses`, a softmin temperature, gives `weight_nearest_points` two rows: left, then
        right."""
        super().__init__()
        point_count = len(LEFT_HAND)
        self.homogeneous_one = create_constant(np.tile([0, 0, 0, 1], (2 * point_count, 1)))
        self.component_sum = create_constant(np.ones((4, 1)))
        self.sharpness = create_constant(-1 / np.repeat(softnesses, 2)[:, None])
        self.other_hand_mask = create_constant(
            np.tile(np.kron(1 - np.eye(2), np.full(point_count, -1e4)), (len(softnesses), 1))
        )

    def forward(self, points: Tensor, to_surface: Tensor, surface: PosedSurface) -> SurfaceProximity:
        """Measure `points` [B, hand points, 3], in hand lengths. `to_surface` [B, 3, 4] scales them to
        surface units."""
        homogeneous = points @ to_surface + self.homogeneous_one
        point_weights = (homogeneous @ surface.points).softmax(dim=-1)
        planes = point_weights @ surface.planes.transpose(1, 2)
        return SurfaceProximity(point_weights, planes, (planes * homogeneous) @ self.component_sum)

    def weight_nearest_points(self, distances: Tensor) -> Tensor:
        """Return softmax(-`distances` / softness) over each hand's points, as [B, rows, hand points]."""
        return (self.sharpness @ distances.transpose(1, 2) + self.other_hand_mask).softmax(dim=-1)


class SkinDistance(SurfaceDistance):
    """Measures from the skin of each hand point, and treats each tangent plane as a disc.

    An infinite plane would put an outstretched hand inside the shoulder.
    """

    def measure_skins(
        self, points: Tensor, radii: Tensor, to_surface: Tensor, surface: PosedSurface
    ) -> SurfaceProximity:
        """As `forward`, for spheres with `radii` [B, hand points, 1], in surface units."""
        point_weights, planes, distances = self(points, to_surface, surface)
        offsets = (points @ to_surface - point_weights @ surface.points.transpose(1, 2))[..., :3]
        tangential = ((compute_dot(offsets, offsets) - distances * distances).relu() + 1e-2).sqrt()
        return SurfaceProximity(
            point_weights, planes, distances + (tangential - _PLANE_RADIUS).relu() - radii
        )
