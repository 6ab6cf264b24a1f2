"""Detects the contacts in the reference pose, and computes the avatar's residual for each.

Let S and A [segments, 3] be the signer's and the avatar's posed segments, D = S - A, and P(x) the row of the
path matrix that gives point x. Each residual is the correction that the avatar needs.

Hand to hand or forearm, for the signer's left points l_i and right points r_j, core radius c and sharpness k:
    w_ij = (|l_i - r_j|² + c²)^-k, normalised to sum to 1
    residual = Σ w_ij (P(l_i) - P(r_j)) D

Hand to body, for hand points x with softmin weights u of their distances from the skin:
    residual = Σ u (P(x) D + h P(x) S) + (the avatar's surface point - the signer's)
    where h is `height_excess`, and the surface points are blended as in `surface_distance`.

Pinch, for a thumb tip t and a fingertip f:
    residual = (P(t) - P(f)) D

Each has a weight, a `SmoothstepFalloff` of the signer's distance. Lengths are in each body's hand lengths,
except distances from the skin, which are in surface units. An axis of size 2 is left, then right.
"""

import numpy as np
import torch
from torch import Tensor, nn

from engines.geometry import segments as layout
from engines.geometry.falloff import FalloffGroup, SmoothstepFalloff
from engines.geometry.segments import ARM_SEGMENTS, LEFT_HAND, PINCHES, RIGHT_HAND, ROTATED_SEGMENTS, SEGMENTS
from engines.geometry.surface_distance import NEAREST_SOFTNESS, PERCENT, PosedSurface, SkinDistance
from engines.geometry.tensor_ops import create_constant
from engines.motion import humanoid
from engines.motion.humanoid import SIDES
from engines.motion.surface import CONTACT_WEIGHTS, HEAD, LOCATION_WEIGHTS
from engines.retarget.contact_types import FORCES, Contacts, UnitConversions
from engines.retarget.segment_router import SegmentRouter

# c and k: in contact the nearest pair dominates, and at a distance many pairs have weight, so that the
# weights change smoothly.
_CORE_RADIUS = 0.1
_SHARPNESS, _NEAREST_SHARPNESS = 11.0, 45.0
_LOCATION_SOFTNESS = 1.5 * PERCENT
# Each contact has weight 1 up to the first distance, and 0 from the second.
_CONTACT_RANGE, _APPROACH_RANGE, _TOUCH_RANGE = (0.2, 0.9), (0.2, 1.8), (0.22, 0.4)
_PINCH_RANGE, _PINCH_APPROACH_RANGE = (0.14, 0.22), (0.15, 0.3)
_LOCATION_RANGE, _GAP_RANGE, _BODY_PROXIMITY_RANGE, _BODY_INFLUENCE_RANGE = (
    np.multiply(r, PERCENT) for r in ((0.7, 4.7), (2.2, 6.6), (1.6, 18.0), (12.0, 36.0))
)


class ContactDetector(nn.Module):
    """Computes `Contacts` by the formulas in the module's docstring."""

    def __init__(self) -> None:
        super().__init__()
        left, right = (layout.build_hand_and_forearm_matrix(side) for side in SIDES)
        point_count, rotated_count, pinches = (
            len(left),
            len(ROTATED_SEGMENTS),
            layout.build_difference_matrix(PINCHES),
        )
        reaches = layout.build_difference_matrix([layout.get_limb_ends(side + "Hand") for side in SIDES])
        hands = layout.build_path_matrix(LEFT_HAND + RIGHT_HAND)
        self.sizes = [point_count, point_count, len(hands), len(pinches), 2]
        self.readout = create_constant(np.vstack([left, right, hands, pinches, reaches]))
        self.residual_readout = create_constant(np.vstack([hands, pinches, reaches]))
        self.component_sum = create_constant(np.ones((3, 1)))
        # A large core radius, because two forearms that cross are not a contact.
        on_forearm = np.arange(point_count) >= len(LEFT_HAND)
        self.squared_core_radii = create_constant(_CORE_RADIUS**2 + np.outer(on_forearm, on_forearm) * 4.0)
        self.left_paths, self.right_paths = create_constant(left), create_constant(right)
        self.all_points = create_constant(np.ones((1, point_count)))
        self.sharpnesses = create_constant([[-_SHARPNESS], [-_NEAREST_SHARPNESS]])
        self.distance = SkinDistance(NEAREST_SOFTNESS, _LOCATION_SOFTNESS)
        is_on_head = np.arange(len(LOCATION_WEIGHTS)) < HEAD.stop
        self.point_attributes = create_constant(np.c_[LOCATION_WEIGHTS, CONTACT_WEIGHTS, is_on_head])
        self.normal_only = create_constant(np.eye(4, 3))
        tips, body = [*range(1, 9)], [9, 10]
        ranges: list[FalloffGroup] = [
            ([0], _CONTACT_RANGE),
            ([0], _APPROACH_RANGE),
            (tips, _PINCH_APPROACH_RANGE),
            (tips, _PINCH_RANGE),
            (body, _LOCATION_RANGE),
            (body, _GAP_RANGE),
            (body, _BODY_PROXIMITY_RANGE),
            (body, _BODY_INFLUENCE_RANGE),
            ([0], _TOUCH_RANGE),
        ]
        self.falloff = SmoothstepFalloff(*ranges)
        self.leader_sharpness = create_constant(3 * np.eye(2))
        self.identity = create_constant(np.eye(2))
        self.to_follower_weights = create_constant([[0, 1], [-1, 0]])
        self.side_signs = create_constant(
            [
                [segment.startswith(side) * sign for segment in SEGMENTS]
                for side, sign in humanoid.SIDE_SIGN.items()
            ]
        )

        sides = np.array(
            [[segment.startswith(side) for side in SIDES] for segment in ROTATED_SEGMENTS], float
        )
        is_arm = np.isin(ROTATED_SEGMENTS, ARM_SEGMENTS)[:, None]
        arms, fingers, signs = sides * is_arm, sides * ~is_arm, pinches.T[:rotated_count]
        tip_paths = (
            layout.build_path_matrix([layout.get_limb_ends(segment)[0] for segment in ROTATED_SEGMENTS])
            * ~is_arm
        )
        from_other_tips = tip_paths - fingers @ (fingers.T @ tip_paths) / fingers.sum(axis=0)[0]
        self.to_forces = SegmentRouter(
            3,
            *((channel, arms) for channel in range(FORCES)),
            *((0, tip_paths), (3, from_other_tips), (0, -fingers), (1, signs), (2, signs)),
        )
        all_segments, no_segments = np.ones((rotated_count, 1)), np.zeros((rotated_count, len(PINCHES) + 2))
        self.to_cues = SegmentRouter(
            1,
            # In the order of the falloff's rows, then the location weights and the segment weights.
            *(
                (0, all_segments),
                (1, all_segments),
                (2, np.abs(signs)),
                (2, no_segments),
                (2, arms),
                (3, sides),
                (3, np.zeros((rotated_count, 3))),
            ),
            *((4, sides), (5, np.eye(rotated_count, len(SEGMENTS)) * (sides @ [[1], [-1]]))),
        )

    def forward(
        self,
        signer: Tensor,
        avatar: Tensor,
        surfaces: tuple[PosedSurface, PosedSurface],
        conversions: UnitConversions,
    ) -> Contacts:
        """Return the contacts of the posed segments `signer` and `avatar`, both [B, segments, 3], and their
        `surfaces`."""
        difference = signer - avatar
        left, right, hands, pinch, reach = (self.readout @ signer).split(self.sizes, dim=1)
        hand_residuals, pinch_residual, reach_residual = (self.residual_readout @ difference).split(
            self.sizes[2:], dim=1
        )
        segment_weights, nearest_segment_weights, squared_hands_gap = self._find_nearest_pair(left, right)
        gap, location_residual, point_weights = self._measure_body_contact(
            hands, hand_residuals, surfaces, conversions
        )
        normal = point_weights @ surfaces[1].planes.transpose(1, 2) @ self.normal_only
        location = point_weights @ surfaces[1].points.transpose(1, 2) @ conversions.surface_to_avatar
        location_weight, touch_weight, head_weight = (point_weights @ self.point_attributes).split(1, dim=-1)
        avatar_pinch = pinch - pinch_residual
        squares = torch.cat([pinch, avatar_pinch], dim=1).square() @ self.component_sum
        lengths = (torch.cat([squared_hands_gap, squares], dim=1) + 1e-4).sqrt()
        hands_gap, pinch_gaps, avatar_pinch_gaps = lengths.split([1, len(PINCHES), len(PINCHES)], dim=1)
        falloff = self.falloff(torch.cat([hands_gap, pinch_gaps, gap], dim=1))
        (
            contact_weight,
            approach,
            pinch_approach,
            pinch_weights,
            location_strength,
            gap_weight,
            body_proximity,
            body_influence,
            hands_touch,
        ) = falloff.split(self.falloff.sizes, dim=1)

        hands_residual = segment_weights @ difference
        gap_weight = gap_weight * touch_weight
        leader_weights = (gap_weight.transpose(1, 2) @ self.leader_sharpness).softmax(dim=-1)
        follower_weights, to_leader = (
            self.to_follower_weights @ leader_weights.transpose(1, 2),
            leader_weights - self.identity,
        )
        # As the hands approach each other, both take the leader's offset.
        offset_mixing = self.identity + approach * to_leader
        # A resting hand needs only to stay out of the skin, and not to keep its distance from it.
        outward = (normal * location_residual) @ self.component_sum
        needed = (outward - gap.relu() * conversions.surface_to_avatar[:, :1, :1]).relu()
        outward = needed + (outward - needed) * touch_weight
        forces = self.to_forces(
            follower_weights @ (hands_residual * approach),
            offset_mixing @ (location_residual * (body_proximity * location_weight)),
            offset_mixing @ (normal * (outward * body_influence)),
            offset_mixing @ (reach_residual + reach * conversions.arm_excess),
            difference,
            difference,
            (segment_weights * self.side_signs) @ difference,
            pinch_residual * pinch_approach,
            avatar_pinch * ((pinch_gaps / avatar_pinch_gaps - 1) * pinch_approach),
        )
        cues = self.to_cues(falloff, location_weight, segment_weights.transpose(1, 2))
        body_terms = (location_strength * location_weight, location, head_weight, gap, gap_weight)
        return Contacts(
            hands_residual,
            segment_weights,
            nearest_segment_weights * hands_touch,
            contact_weight,
            hands_gap,
            self.identity + contact_weight * to_leader,
            follower_weights,
            location_residual,
            *body_terms,
            touch_weight,
            pinch_gaps,
            pinch_weights,
            forces,
            cues,
        )

    def _find_nearest_pair(self, left: Tensor, right: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the segment weights [B, 1, segments] of the nearest pair of points, at each sharpness, and
        its squared distance."""
        right = right.transpose(1, 2)
        squares = (
            (left * left) @ self.component_sum
            + self.component_sum.T @ (right * right)
            + (self.squared_core_radii - 2 * (left @ right))
        )
        flat = squares.reshape(-1, 1, self.squared_core_radii.numel())
        weights = (flat.log() * self.sharpnesses).softmax(dim=-1)
        grid = weights.reshape(-1, 2, *self.squared_core_radii.shape)
        left_weights, right_weights = self.all_points @ grid.transpose(2, 3), self.all_points @ grid
        segment_weights = left_weights[:, :, 0] @ self.left_paths - right_weights[:, :, 0] @ self.right_paths
        squared_gap = weights[:, :1] @ flat.transpose(1, 2) - 0.99 * _CORE_RADIUS**2
        return segment_weights[:, :1], segment_weights[:, 1:], squared_gap

    def _measure_body_contact(
        self,
        hands: Tensor,
        hand_residuals: Tensor,
        surfaces: tuple[PosedSurface, PosedSurface],
        conversions: UnitConversions,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return for each hand the signer's gap, the location residual, and the weight of each surface
        point."""
        signer, avatar = surfaces
        proximity = self.distance.measure_skins(
            hands, conversions.signer_radii, conversions.signer_to_surface, signer
        )
        nearest_points, location_points = self.distance.weight_nearest_points(proximity.distances).split(
            2, dim=1
        )
        point_weights = location_points @ proximity.point_weights
        shift = (
            point_weights @ (avatar.points - signer.points).transpose(1, 2) @ conversions.surface_to_avatar
        )
        location_residual = location_points @ (hand_residuals + hands * conversions.height_excess) + shift
        return nearest_points @ proximity.distances, location_residual, point_weights
