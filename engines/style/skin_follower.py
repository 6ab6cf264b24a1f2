"""Keeps a hand at its location on the skin, and out of the skin, while a style moves the body.

The displacement of the skin that a hand is near is a mean over all pairs of a hand point x and a skin sample
p, with the weights (|x - p|² + c²)^-8. At a touch the nearest pair dominates, and at a distance the weights
change smoothly. Lengths are in hand lengths, except gaps, which are in surface units.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from engines.geometry.segments import LEFT_HAND
from engines.geometry.skin_shape import COLLISION_BONES
from engines.geometry.surface_distance import (
    NEAREST_SOFTNESS,
    PERCENT,
    PosedSurface,
    SkinDistance,
    SurfacePoser,
)
from engines.geometry.tensor_ops import compute_dot, create_constant
from engines.motion.humanoid import BONES, SPINE
from engines.style.layout import STYLED_BONES

_CORE_RADIUS, _CORE_GROWTH = 0.1, 1.5
# A style may reduce a hand's gap from the skin to this fraction of it, and any gap to the maximum.
_GAP_FRACTION, _MAX_PRESERVED_GAP, _PUSH_SOFTNESS = 0.6, 1.0 * PERCENT, 0.15 * PERCENT


class AvatarSkin(NamedTuple):
    """The graph's inputs that describe the avatar's skin."""

    surface: Tensor
    """`SkinShape.collision_surface`, stacked twice: for the unstyled pose and for the styled pose."""
    samples: Tensor
    """[B, 3 * spine bones, samples]: maps the spine's axes to the skin's samples, from the upper chest."""
    radii: Tensor
    """`SkinShape.point_radii`."""
    scale: Tensor
    """`BodyShape.scale`."""


class SkinContact(NamedTuple):
    """Each unstyled hand relative to the skin."""

    gaps: Tensor
    """[B, 2, 1]"""
    skin_shifts: Tensor
    """[B, 2, 3]: the style's displacement of the skin near the hand."""
    styled_surface: PosedSurface


class SkinFollower(nn.Module):
    """Measures hands [B, hand points, 3] against the avatar's skin."""

    def __init__(self) -> None:
        super().__init__()
        bones = [STYLED_BONES.index(BONES[bone]) for bone in COLLISION_BONES]
        self.collision_bones = create_constant(bones, torch.int64)
        self.to_homogeneous = create_constant(np.eye(3, 4))
        self.to_points = create_constant(np.repeat(np.eye(2), len(LEFT_HAND), axis=0))
        self.surface_poser, self.distance = SurfacePoser(), SkinDistance(NEAREST_SOFTNESS)

    def measure_contact(
        self, hands: Tensor, unstyled_axes: Tensor, styled_axes: Tensor, skin: AvatarSkin
    ) -> SkinContact:
        """Return the contact of the unstyled `hands`. Both axes are [B, styled, 9]."""
        trunks = [axes.index_select(1, self.collision_bones) for axes in (unstyled_axes, styled_axes)]
        trunk_axes = torch.cat(trunks, dim=1).reshape(-1, 2, 3 * len(COLLISION_BONES), 3)
        surface, styled_surface = self.surface_poser(trunk_axes, skin.surface)
        spine, styled_spine = (trunk_axes[:, index, : 3 * len(SPINE)] for index in range(2))

        gaps, _ = self._measure_gaps(hands, surface, skin)
        cores = self.to_points @ (_CORE_RADIUS + _CORE_GROWTH * gaps.relu() / skin.scale).square()
        samples, ones = spine.transpose(1, 2) @ skin.samples, hands[..., :1] * 0 + 1
        sample_squares = samples.square().sum(dim=1, keepdim=True)
        left = torch.cat([hands * -2, ones, compute_dot(hands, hands) + cores], dim=-1)
        squares = left @ torch.cat([samples, sample_squares, sample_squares * 0 + 1], dim=1)
        weights = self.to_points.T @ squares.reciprocal().square().square().square()
        levers = weights @ skin.samples.transpose(1, 2) / weights.sum(dim=-1, keepdim=True)
        return SkinContact(gaps, levers @ (styled_spine - spine), styled_surface)

    def compute_pushes(self, hands: Tensor, shifts: Tensor, contact: SkinContact, skin: AvatarSkin) -> Tensor:
        """Return the offsets [B, 2, 3] that keep `hands`, moved by `shifts`, out of the styled skin."""
        gaps, normals = self._measure_gaps(hands + self.to_points @ shifts, contact.styled_surface, skin)
        clearances = torch.minimum(contact.gaps, contact.gaps * _GAP_FRACTION).clamp(max=_MAX_PRESERVED_GAP)
        depths = (clearances - gaps).relu()
        return normals * (depths * depths / ((depths + _PUSH_SOFTNESS) * skin.scale))

    def _measure_gaps(self, hands: Tensor, surface: PosedSurface, skin: AvatarSkin) -> tuple[Tensor, Tensor]:
        """Return each hand's gap [B, 2, 1] from `surface`, and the normal [B, 2, 3] there."""
        proximity = self.distance.measure_skins(hands, skin.radii, self.to_homogeneous * skin.scale, surface)
        nearest_points = self.distance.weight_nearest_points(proximity.distances)
        return nearest_points @ proximity.distances, (nearest_points @ proximity.planes)[..., :3]
