"""The offsets that keep skins apart, and in touch: of one hand with the other, and of a hand with the
body."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from engines.geometry import segments as layout
from engines.geometry.joint_limits import limit_length
from engines.geometry.segments import LEFT_HAND, RIGHT_HAND
from engines.geometry.skin_shape import build_sphere_matrices
from engines.geometry.surface_distance import NEAREST_SOFTNESS, PERCENT, PosedSurface, SkinDistance
from engines.geometry.tensor_ops import compute_dot, create_constant
from engines.motion.limbs import FOREARM_SITES, SPHERE_SITES
from engines.retarget.contact_types import Contacts, UnitConversions

_SPHERE_COUNT = len(SPHERE_SITES)
# In hand lengths.
_SPHERE_SOFTNESS = 0.02
# Where a thickness is only estimated, smaller differences leave the hands at the signer's joint positions.
_OVERLAP_TOLERANCE, _GAP_TOLERANCE = 0.022, 0.05
_MAX_SEPARATION = 0.25
_DIRECTION_FLOOR = 0.025

MIN_CLEARANCE = 0.15 * PERCENT
"""The least distance between the skins of a hand and the body."""
# A hand near a skin but not touching it retains a fraction of that gap, since a touch would be another sign.
_GAP_FRACTION, _MAX_PRESERVED_GAP = 0.4, 2.0 * PERCENT
_CLEARANCE_SOFTNESS = 0.25 * PERCENT
# A hand this deep in the signer's own body is a tracking error, and has no stable way out.
_BURIED_RANGE = (-3 * PERCENT, -6 * PERCENT)


class HandSeparator(nn.Module):
    """Computes the offset between the hands that keeps the avatar's skins from merging, or from losing a
    touch.

    Each arm is a set of spheres. The gap is a softmin over all pairs, and the offset is along the signer's
    nearest pairs. Interlocked fingers give no such direction, and so no offset.
    """

    def __init__(self) -> None:
        super().__init__()
        paths, bones = build_sphere_matrices()
        self.paths, self.bones = create_constant(paths), create_constant(bones)
        self.axis_sum = create_constant(np.tile(np.eye(3), (3, 1)))
        on_forearm = [site in FOREARM_SITES[1:] for site in SPHERE_SITES]
        self.excluded_pairs = create_constant(np.outer(on_forearm, on_forearm) * 2.0)
        self.all_spheres = create_constant(np.ones((1, _SPHERE_COUNT)))

    def measure_gap(self, segments: Tensor, axes: Tensor, spheres: Tensor) -> tuple[Tensor, Tensor]:
        """Return the gap [B, 1, 1] between the skins, and the vector [B, 1, 3] from the right's nearest
        sphere to the left's.

        `segments` [B, segments, 3] are posed, `axes` [B, segments, 9] are those of their bones, and `spheres`
        is `SkinShape.spheres`.
        """
        radii, offsets = spheres.split([1, 9], dim=-1)
        centres = self.paths @ segments + (self.bones @ axes * offsets) @ self.axis_sum
        left, right = (centres - centres[:, :1]).split(_SPHERE_COUNT, dim=1)
        squares = (
            compute_dot(left, left)
            + compute_dot(right, right).transpose(1, 2)
            - (left * 2) @ right.transpose(1, 2)
        )
        left_radii, right_radii = radii.split(_SPHERE_COUNT, dim=1)
        gaps = (squares.relu() + 1e-4).sqrt() - left_radii - right_radii.transpose(1, 2) + self.excluded_pairs
        gaps = gaps.reshape(-1, 1, _SPHERE_COUNT**2)
        weights = (gaps * (-1 / _SPHERE_SOFTNESS)).softmax(dim=-1)
        grid = weights.reshape(-1, _SPHERE_COUNT, _SPHERE_COUNT)
        vector = self.all_spheres @ grid.transpose(1, 2) @ left - self.all_spheres @ grid @ right
        return weights @ gaps.transpose(1, 2) - _SPHERE_SOFTNESS, vector  # A softmin is high by about that.

    def forward(
        self, signer_gap: Tensor, signer_vector: Tensor, avatar_gap: Tensor, is_estimated: Tensor
    ) -> Tensor:
        """Return the offset [B, 1, 3] of the left hand from the right, given the results of `measure_gap`.

        `is_estimated` [B, 1, 1] is 1 unless both skins were measured.
        """
        overlap = (torch.minimum(signer_gap, signer_gap * _GAP_FRACTION) - avatar_gap).relu()
        excess = (avatar_gap - signer_gap.relu()).relu()
        error = _suppress_below(overlap, _OVERLAP_TOLERANCE * is_estimated) - _suppress_below(
            excess, _GAP_TOLERANCE * is_estimated
        )
        direction = signer_vector / (compute_dot(signer_vector, signer_vector) + _DIRECTION_FLOOR**2).sqrt()
        return limit_length(direction * error, _MAX_SEPARATION)


def _suppress_below(values: Tensor, tolerance: Tensor) -> Tensor:
    """Return `values`, faded smoothly to 0 where they are under about `tolerance`."""
    return values * (values * values / (values * values + tolerance * tolerance + 1e-5)).square()


class BodyOffsets(NamedTuple):
    """Offsets [B, 2, 3] along the normal of the avatar's skin, in hand lengths."""

    pull: Tensor
    """Restores the signer's gap, where the signer touches the body."""
    push: Tensor
    """Removes the penetration that remains after `pull`."""
    gap: Tensor
    """[B, 2, 1]: the distance between the skins before either, in surface units."""


class BodyClearance(nn.Module):
    """Computes `BodyOffsets`: pull = gap weight * (signer's gap - gap), and push = e sigmoid(e / softness),
    where e = clearance - gap - pull."""

    def __init__(self) -> None:
        super().__init__()
        self.points = create_constant(layout.build_path_matrix(LEFT_HAND + RIGHT_HAND))
        self.to_points = create_constant(np.repeat(np.eye(2), len(LEFT_HAND), axis=0))
        self.distance = SkinDistance(NEAREST_SOFTNESS)

    def forward(
        self,
        segments: Tensor,
        offsets: Tensor,
        surface: PosedSurface,
        contacts: Contacts,
        conversions: UnitConversions,
    ) -> BodyOffsets:
        """Measure the avatar's `segments` [B, segments, 3], with the wrists moved by `offsets` [B, 2, 3],
        against its `surface`."""
        points = self.points @ segments + self.to_points @ offsets
        proximity = self.distance.measure_skins(
            points, conversions.avatar_radii, conversions.avatar_to_surface, surface
        )
        nearest_points = self.distance.weight_nearest_points(proximity.distances)
        gap = nearest_points @ proximity.distances
        pull = (torch.clamp(contacts.gap, min=MIN_CLEARANCE) - gap) * contacts.gap_weight
        clearance = (
            MIN_CLEARANCE
            + _GAP_FRACTION * contacts.gap.clamp(0.0, _MAX_PRESERVED_GAP) * contacts.touch_weight
        )
        penetration = clearance - gap - pull
        push = penetration * (penetration * (1 / _CLEARANCE_SOFTNESS)).sigmoid()
        # Between equal bodies, even a hand inside the skin is not moved.
        normal = nearest_points @ proximity.planes @ conversions.surface_to_avatar * conversions.dissimilarity
        start, end = _BURIED_RANGE
        normal = normal * ((contacts.gap - end) * (1 / (start - end))).clamp(0.0, 1.0)
        return BodyOffsets(normal * pull, normal * push, gap)
