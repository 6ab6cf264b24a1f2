"""Decides each wrist's offset from the copied pose, smoothly over time.

1. Targets, from this frame alone: the network's offset, moved to the hand's location on the body, to the
   other hand, and out of the skin. Where a location on the head is out of reach, the head leans toward the
   hand.
2. A first smoother filters each hand's target, the offset that the hands need relative to each other, and the
   lean. It also decides how strictly the hands are coupled, and which one gives way.
3. A second smoother filters the offsets to and from the skin that the result still needs.

Offsets are [B, 2, 3], in the avatar's hand lengths.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from engines.common.easing import smoothstep
from engines.geometry import joint_limits
from engines.geometry import segments as layout
from engines.geometry.joint_limits import limit_length
from engines.geometry.surface_distance import PERCENT, PosedSurface
from engines.geometry.tensor_ops import RotationAlgebra, compute_dot, compute_length, create_constant
from engines.geometry.two_bone_ik import ArmReach, bend_elbows, compute_overreach, compute_shortfall
from engines.motion.humanoid import SIDE_SIGN
from engines.retarget.contact_types import Contacts
from engines.retarget.frame_analysis import FrameAnalysis
from engines.retarget.pair_features import RigPairFeatures
from engines.retarget.skin_contact import BodyClearance, BodyOffsets, HandSeparator
from engines.retarget.smoother import AdaptiveSmoother

_STRAIGHT_ARM_RANGE = (0.97, 0.995)  # The wrist's distance from the shoulder, as a fraction of full reach.
_MAX_OFFSET, _COUPLING_RANGE = 6.0, 3.5  # In hand lengths.
_CUE_COUNT = 15


class NetworkProposal(NamedTuple):
    """What the network and the pinch solver have decided."""

    segments: Tensor
    """[B, segments, 3]: the avatar's, with corrected fingers and copied arms."""
    offsets: Tensor
    hold: Tensor
    """[B, 2, 1]: from 0 for a hand in transit to 1 for one at an intended location on the body."""


class WristSolution(NamedTuple):
    """The result of `WristSolver`."""

    offsets: Tensor
    coupling: Tensor
    """[B, 1, 1]: from 0 for independent hands to 1 for touching ones."""
    lean: Tensor
    """[B, 1, 4]: the unit rotation of the neck and the head."""
    separation: Tensor
    """[B, 1, 3]: what the thickness of the skins adds to the vector between the hands' nearest points."""
    surface: PosedSurface
    """The avatar's collision surface, after `lean`."""
    state: Tensor


class WristSolver(nn.Module):
    """Computes a `WristSolution`."""

    def __init__(self) -> None:
        super().__init__()
        self.algebra, self.separator, self.clearance = RotationAlgebra(), HandSeparator(), BodyClearance()
        self.target_smoother = AdaptiveSmoother((30, 150, 20, 60), _CUE_COUNT, (-1, 0))
        self.skin_smoother = AdaptiveSmoother((50, 90, 40), _CUE_COUNT, (1, -1))
        self.state_widths = [self.target_smoother.state_width, self.skin_smoother.state_width]
        """The state is [B, 2, sum(state_widths)]."""
        self.upper_arms, self.forearms = (
            create_constant(layout.build_side_selector(end).T) for end in ("LowerArm", "Hand")
        )
        self.left_minus_right, self.both_hands = create_constant([[1, -1]]), create_constant(np.ones((1, 2)))
        self.side_signs = create_constant(np.c_[[*SIDE_SIGN.values()]])
        self.mirror = create_constant([[1, 1, 1], [-1, 1, 1]])
        self.to_quaternion = create_constant(np.eye(3, 4) / 2)

    def forward(
        self,
        proposal: NetworkProposal,
        analysis: FrameAnalysis,
        reach: ArmReach,
        pair: RigPairFeatures,
        pose_surface: Callable[[Tensor | None], PosedSurface],
        timing: tuple[Tensor, Tensor],
    ) -> WristSolution:
        """Solve a frame. `pose_surface` returns the collision surface for a lean, and `timing` is the
        smoothers' rate and state."""
        contacts, strength, (rate, state) = analysis.contacts, pair.solver_strength, timing
        rate = rate * strength  # Without the contact IK, the network's offsets are not filtered.
        target_state, skin_state = state.split(self.state_widths, dim=-1)
        face_touch = contacts.location_strength * contacts.head_weight * strength
        lean, lean_offsets = self._compute_lean(analysis, reach, pair, face_touch)
        contacts = _weight_contacts(contacts, proposal.hold, face_touch, strength)
        analysis = analysis._replace(contacts=contacts)
        cues = self._list_cues(proposal, analysis, reach, pair)

        targets, relative, separation = self._compute_targets(proposal, analysis, reach, pair)
        body = self.clearance(proposal.segments, targets, pose_surface(None), contacts, pair.conversions)
        targets = targets + self._share_offsets((body.pull + body.push) * strength, contacts.contact_weight)
        signals = limit_length(targets + lean_offsets, _MAX_OFFSET), relative, lean
        offsets, coupling, lean, target_state = self._filter_targets(
            signals, _join_cues(cues, body.gap), analysis, strength, (rate, target_state)
        )

        surface, shortfall = pose_surface(lean), compute_shortfall(analysis.arms, reach, offsets, coupling)
        body = self.clearance(proposal.segments, offsets - shortfall, surface, contacts, pair.conversions)
        skin_offsets, skin_state = self._filter_skin_offsets(
            body, shortfall, _join_cues(cues, body.gap), (rate, skin_state)
        )
        offsets = offsets + self._share_offsets(skin_offsets * strength, coupling)
        return WristSolution(
            offsets, coupling, lean, separation, surface, torch.cat([target_state, skin_state], -1)
        )

    def _filter_targets(
        self,
        signals: tuple[Tensor, Tensor, Tensor],
        cues: Tensor,
        analysis: FrameAnalysis,
        strength: Tensor,
        timing: tuple[Tensor, Tensor],
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Run the first smoother on `signals`: the targets, the relative offset and the lean's rotation
        vectors. Return the offsets, the coupling, the lean's quaternion and the smoother's state."""
        (targets, relative, lean), contacts, base = signals, analysis.contacts, analysis.proportional_offsets
        no_floor = contacts.gap * 0
        filtered, state = self.target_smoother(
            torch.cat(
                [targets - base, self.side_signs * (relative - self.left_minus_right @ base), lean], -1
            ),
            cues,
            torch.cat([no_floor + contacts.contact_weight, no_floor], dim=-1),
            *timing,
        )
        offsets, relative, lean, coupling, compliance = filtered.split([3, 3, 3, 1, 1], dim=-1)
        coupling = self.both_hands @ coupling * (0.5 * strength)
        coupling = coupling / (1 + (contacts.hands_gap * (1 / _COUPLING_RANGE)).square().square())
        fractions = (compliance + 1e-3) / (self.both_hands @ compliance + 2e-3)
        residuals = relative - self.side_signs * (self.left_minus_right @ offsets)
        lean = self.algebra.normalize(self.both_hands @ lean @ self.to_quaternion + self.algebra.identity)
        return base + offsets + residuals * (fractions * coupling), coupling, lean, state

    def _filter_skin_offsets(
        self, body: BodyOffsets, shortfall: Tensor, cues: Tensor, timing: tuple[Tensor, Tensor]
    ) -> tuple[Tensor, Tensor]:
        """Run the second smoother. Return the sum of the pull and the push, and the smoother's state."""
        no_floor = body.gap * 0
        filtered, state = self.skin_smoother(
            torch.cat([body.pull, _deflect_push(body.push, shortfall)], dim=-1),
            cues,
            torch.cat([no_floor, no_floor], dim=-1),
            *timing,
        )
        pull, push, pull_weight, push_gain = filtered.split([3, 3, 1, 1], dim=-1)
        return pull * pull_weight + push * (1 + push_gain), state

    def _compute_targets(
        self, proposal: NetworkProposal, analysis: FrameAnalysis, reach: ArmReach, pair: RigPairFeatures
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return each hand's offset, the left hand's relative to the right's [B, 1, 3] that their contact
        needs, and `WristSolution.separation`."""
        contacts, arms = analysis.contacts, analysis.arms
        offsets = proposal.offsets - _compute_straight_arm_part(proposal.offsets, reach)
        offsets = offsets + contacts.offset_mixing @ (
            (contacts.location_residual - offsets) * contacts.location_strength
        )

        # A point on a forearm does not move as its wrist does, so the contact is measured on bent arms.
        upper_arms, forearms, _ = bend_elbows(arms, reach, offsets)
        upper_changes, forearm_changes = upper_arms - arms.upper_arms, forearms - arms.forearms
        segments = proposal.segments + self.upper_arms @ upper_changes + self.forearms @ forearm_changes
        residual = contacts.hands_residual - contacts.segment_weights @ (segments - analysis.avatar)
        signer_gap, direction = self.separator.measure_gap(
            analysis.signer, analysis.segment_axes[0], pair.signer_spheres
        )
        avatar_gap, _ = self.separator.measure_gap(
            segments + self.upper_arms[:, :1] @ residual, analysis.segment_axes[1], pair.avatar_spheres
        )
        separation = self.separator(signer_gap, direction, avatar_gap, pair.has_estimated_skin).detach()
        relative = residual + separation + self.left_minus_right @ (upper_changes + forearm_changes)
        residual = (relative - self.left_minus_right @ offsets) * contacts.contact_weight
        return offsets + contacts.follower_weights @ residual, relative, separation

    def _share_offsets(self, offsets: Tensor, coupling: Tensor) -> Tensor:
        """Return `offsets`, of which both hands take the longer as `coupling` [B, 1, 1] approaches 1."""
        weights = compute_dot(offsets, offsets) + 1e-3
        shared = self.both_hands @ (offsets * weights) / (self.both_hands @ weights)
        return offsets + (shared - offsets) * coupling

    def _compute_lean(
        self, analysis: FrameAnalysis, reach: ArmReach, pair: RigPairFeatures, weights: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return each hand's part [B, 2, 3] of the rotation vector that brings its location on the head
        within reach, and the offsets by which the rotation moves the locations. `weights` [B, 2, 1] are 1 for
        a touch on the head."""
        contacts = analysis.contacts
        levers = contacts.location - pair.neck @ analysis.arms.chest_axes
        overreach = compute_overreach(reach, contacts.location_residual)
        torques = self.algebra.cross(overreach, levers)
        squares = compute_dot(overreach, overreach)
        # Damped least squares for the distance along `overreach`. The clavicle covers a small one.
        damping = (0.1 * squares + 0.02) * compute_dot(levers, levers) + 1e-3
        rotations = torques * (weights * squares / (compute_dot(torques, torques) + damping))
        total = self.both_hands @ rotations
        limited = limit_length(total, math.radians(joint_limits.LEAN_DEGREES))
        offsets = self.algebra.cross(limited.expand(-1, 2, -1), levers) * weights
        return (limited * 0.5).expand(-1, 2, -1), contacts.offset_mixing @ offsets

    def _list_cues(
        self, proposal: NetworkProposal, analysis: FrameAnalysis, reach: ArmReach, pair: RigPairFeatures
    ) -> list[Tensor]:
        """Return the smoothers' cues that both share, each [B, 2, n]."""
        contacts = analysis.contacts
        positions = (
            reach.chords @ analysis.arms.chest_axes.transpose(1, 2) * self.mirror * (2 / reach.lengths)
        )
        of_pair = [
            (contacts.hands_gap + 0.1).log(),
            contacts.contact_weight,
            pair.arm_excess * 2,
            pair.signer_is_measured,
        ]
        return [
            positions,
            torch.cat(of_pair, dim=-1).expand(-1, 2, -1),
            *_describe_gap(contacts.gap),
            contacts.gap_weight,
            contacts.location_strength,
            contacts.head_weight,
            compute_length(analysis.proportional_offsets),
        ]


def _weight_contacts(contacts: Contacts, hold: Tensor, face_touch: Tensor, strength: Tensor) -> Contacts:
    """Return `contacts`, weighted by the network's `hold` and by the contact IK's `strength`."""
    hold = hold + (1 - hold) * face_touch.square()  # A touch on the face always counts.
    return contacts._replace(
        contact_weight=contacts.contact_weight * strength,
        location_strength=contacts.location_strength * hold * strength,
        gap_weight=contacts.gap_weight * hold,
    )


def _join_cues(shared_cues: list[Tensor], gap: Tensor) -> Tensor:
    """Return a smoother's cues [B, 2, _CUE_COUNT], given the avatar's `gap` from its skin."""
    return torch.cat([*shared_cues, *_describe_gap(gap)], dim=-1)


def _compute_straight_arm_part(offsets: Tensor, reach: ArmReach) -> Tensor:
    """Return the part of `offsets` that lies along an arm that is stretched out, and would bend its elbow."""
    start, end = _STRAIGHT_ARM_RANGE
    ramp = ((reach.distances / reach.lengths - start) * (1 / (end - start))).clamp(0.0, 1.0)
    radial = reach.chords * (compute_dot(reach.chords, offsets) / reach.distances.square())
    return radial * smoothstep(ramp)


def _deflect_push(push: Tensor, shortfall: Tensor) -> Tensor:
    """Return `push` [B, 2, 3], turned sideways where it would stretch an arm that is already `shortfall`
    short.

    The hand then slides along the skin, to where it can reach.
    """
    blocked = shortfall * (compute_dot(push, shortfall).relu() / (compute_dot(shortfall, shortfall) + 0.002))
    free, square = push - blocked, compute_dot(push, push) + 1e-5
    return free * (square * 1.15 / (compute_dot(free, free) + 0.15 * square))


def _describe_gap(gap: Tensor) -> list[Tensor]:
    """Return two cues [B, 2, 1] for a distance from the skin: a fine one and a coarse one."""
    return [(gap * (1 / (scale * PERCENT))).tanh() for scale in (3, 14)]
