"""Restores the sign after styling, on the avatar's body.

The style determines the stance, the trunk, the head's posture, the clavicles, the elbows' swivel, and each
wrist's offset in free space. The hands, fingers and feet retain their world rotations. Each wrist moves by

    s = its offset in free space + the displacement of the shoulders' midpoint
    s += b (the displacement of the nearest skin - s)

where b, from 0 to 1, is a raised hand's proximity to the body. It is then pushed out of the skin. Hands that
are close together move as one. Lengths are in hand lengths.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from engines.geometry import segments as layout
from engines.geometry import tensor_ops
from engines.geometry.falloff import SmoothstepFalloff
from engines.geometry.segments import LEFT_HAND, RIGHT_HAND, SEGMENT_PARENT_BONES, build_side_selector
from engines.geometry.surface_distance import PERCENT
from engines.geometry.tensor_ops import (
    Bilinear,
    RotationAlgebra,
    VectorNormalizer,
    compute_dot,
    compute_length,
    create_constant,
)
from engines.geometry.two_bone_ik import ArmPose, TwoBoneSolver, measure_reach
from engines.motion import humanoid
from engines.motion import quaternion as quat
from engines.motion.humanoid import SIDE_SIGN, SIDES, SPINE
from engines.style.layout import STYLED_BONES, build_ancestor_matrix
from engines.style.posture_limits import apply_soft_limit
from engines.style.skin_follower import AvatarSkin, SkinFollower

_MAX_ELBOW_OUTWARD, _MAX_ELBOW_INWARD = np.tan(np.radians([45, 25]) / 2)
_BODY_PROXIMITY_RANGE, _HAND_COUPLING_RANGE = np.multiply((2.5, 11.0), PERCENT), (1.15, 2.2)
_LEADER_SOFTNESS = 0.5 * PERCENT
_CHEST = SPINE.index("upperChest")


class WristTargets(NamedTuple):
    """How the style moves the wrists in free space."""

    offsets: Tensor
    """[B, 2, 3]: in arm lengths, in addition to the shoulders' displacement."""
    raised_weights: Tensor
    """[B, 2, 1]: from 0 for a hanging arm to 1 for a raised one."""


class SignConstraintSolver(nn.Module):
    """Constrains a style's rotations by the formulas in the module's docstring."""

    def __init__(self) -> None:
        super().__init__()
        arms = np.array(
            [[bone in (s + "UpperArm", s + "LowerArm") for s in SIDES] for bone in STYLED_BONES], float
        )
        styled = np.array([[bone in SPINE or bone.endswith(("Shoulder", "Leg"))] for bone in STYLED_BONES])
        self.styled_mask, self.arms_to_bones = create_constant(styled), create_constant(arms)
        self.unstyled_identity = create_constant(~styled * quat.IDENTITY)
        self.bones = create_constant(humanoid.get_indices(STYLED_BONES), torch.int64)
        self.unstyled_parents = create_constant(SEGMENT_PARENT_BONES, torch.int64)
        self.parent_bones = create_constant(
            build_ancestor_matrix().argmax(axis=1)[SEGMENT_PARENT_BONES], torch.int64
        )
        self.upper_arm_bones = create_constant(
            [STYLED_BONES.index(side + "UpperArm") for side in SIDES], torch.int64
        )
        # `TwoBoneSolver` also limits each wrist's angle, which would change the palm's orientation.
        arm_bones = [bone for side in SIDES for bone in humanoid.list_arm_bones(side)]
        solved = np.array([[a == b and "Hand" not in b for a in arm_bones] for b in STYLED_BONES], float)
        self.solution_to_bones = create_constant(solved)
        self.unsolved_identity = create_constant(np.outer(1 - solved.sum(axis=1), quat.IDENTITY))
        self.clavicles, self.upper_arms, self.forearms = (
            create_constant(build_side_selector(end)) for end in ("UpperArm", "LowerArm", "Hand")
        )

        hands = layout.build_path_matrix(LEFT_HAND + RIGHT_HAND)
        wrists, shoulders = (
            layout.build_path_matrix([side + part for side in SIDES]) for part in ("Hand", "UpperArm")
        )
        self.hands, self.wrists, self.reaches = map(create_constant, (hands, wrists, wrists - shoulders))
        self.shoulder_midpoint = create_constant(shoulders.mean(axis=0, keepdims=True))
        self.between_hands = create_constant(
            [np.subtract(*hands.reshape(2, len(LEFT_HAND), -1).mean(axis=1))]
        )
        self.outward = create_constant([[SIDE_SIGN[side]] for side in SIDES])
        self.to_homogeneous = create_constant(np.eye(3, 4))
        self.falloff = SmoothstepFalloff(([0, 1], _BODY_PROXIMITY_RANGE), ([2], _HAND_COUPLING_RANGE))
        self.skin_follower, self.arm_solver = SkinFollower(), TwoBoneSolver()
        self.algebra, self.normalize = RotationAlgebra(), VectorNormalizer()
        self.to_axes = Bilinear(tensor_ops.build_axes_table())
        self.axis_sum = create_constant(np.tile(np.eye(3), (3, 1)))

    def forward(
        self, pose: Tensor, proposed: Tensor, targets: WristTargets, t_pose: Tensor, skin: AvatarSkin
    ) -> Tensor:
        """Return the constrained form of `proposed`, the delta rotations [B, styled, 4] of the unstyled
        canonical `pose` [B, bones, 4].

        `t_pose` [B, segments, 9] holds the avatar's segments, with each component repeated 3 times.
        """
        multiply, normalize = self.algebra.multiply, self.algebra.normalize
        unstyled, parents = (pose.index_select(1, bones) for bones in (self.bones, self.unstyled_parents))
        unstyled_axes = self.to_axes(unstyled, unstyled)
        unstyled_segments = (self.to_axes(parents, parents) * t_pose) @ self.axis_sum
        swivels = self.arms_to_bones @ self._compute_swivels(proposed, unstyled_segments)
        delta_rotations = normalize(proposed * self.styled_mask + self.unstyled_identity + swivels)
        styled = multiply(delta_rotations, unstyled)
        axes = self.to_axes(styled, styled)
        # Of these, only the arms' are used, since the fingers are not among the styled bones.
        segments = (axes.index_select(1, self.parent_bones) * t_pose) @ self.axis_sum
        arms, displacements = self._build_arm_pose(axes, segments, t_pose), segments - unstyled_segments
        reach, hands = measure_reach(arms), self.hands @ unstyled_segments

        contact = self.skin_follower.measure_contact(hands, unstyled_axes, axes, skin)
        distances = torch.cat([contact.gaps, compute_length(self.between_hands @ unstyled_segments)], dim=1)
        proximity, coupling = self.falloff(distances).split([2, 1], dim=1)
        shifts = targets.offsets * reach.lengths + self.shoulder_midpoint @ displacements
        shifts = shifts + proximity * (1 - (1 - targets.raised_weights).square().square()) * (
            contact.skin_shifts - shifts
        )
        # Coupled hands both take the shift of the one nearer the body, and both pushes.
        leader_weights = (contact.gaps.transpose(1, 2) * (-1 / _LEADER_SOFTNESS)).softmax(dim=-1)
        shifts = shifts + coupling * (leader_weights @ shifts - shifts)
        pushes = self.skin_follower.compute_pushes(hands, shifts, contact, skin)
        shifts = shifts + pushes + coupling * (pushes.sum(dim=1, keepdim=True) - pushes)

        solution = self.arm_solver(arms, reach, shifts - self.wrists @ displacements, coupling)
        arm_rotations = self.solution_to_bones @ solution.rotations + self.unsolved_identity
        return normalize(multiply(arm_rotations, delta_rotations))

    def _build_arm_pose(self, axes: Tensor, segments: Tensor, t_pose: Tensor) -> ArmPose:
        chest_axes, forearms = axes[:, _CHEST, None], self.forearms @ segments
        return ArmPose(
            clavicles=self.clavicles @ segments,
            upper_arms=self.upper_arms @ segments,
            forearms=forearms,
            elbow_backs=-axes.index_select(1, self.upper_arm_bones)[..., 6:],
            palms=self.normalize(forearms),
            clavicle_rests=self.normalize((self.clavicles @ t_pose * chest_axes) @ self.axis_sum),
            chest_axes=chest_axes.reshape(-1, 3, 3),
        )

    def _compute_swivels(self, delta_rotations: Tensor, segments: Tensor) -> Tensor:
        """Return the vector part [B, 2, 4] of each arm's rotation about its shoulder-to-wrist axis."""
        axes = (self.normalize(self.reaches @ segments) * self.outward) @ self.to_homogeneous
        outward = compute_dot(delta_rotations.index_select(1, self.upper_arm_bones), axes)
        # The limit is lower toward the body than away from it.
        return axes * (
            apply_soft_limit(outward.relu(), _MAX_ELBOW_OUTWARD)
            - apply_soft_limit((-outward).relu(), _MAX_ELBOW_INWARD)
        )
