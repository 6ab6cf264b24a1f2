"""Limits how far a style changes a signer's posture. Angles are in radians, about X, Y and Z."""

import numpy as np
from torch import Tensor, nn

from engines.geometry.tensor_ops import compute_dot, create_constant
from engines.motion.humanoid import SIDES, SPINE
from engines.style.adain import build_mirror_matrix
from engines.style.layout import CHANNELS, STYLED_BONES, build_channel_values

_UNLIMITED, _FIXED = 100.0, 1e-4
# The spine barely turns about Y, since the direction in which a signer faces is grammar.
_JOINT_LIMITS = {
    "hips": (0.25, _FIXED, _FIXED),
    "spine": (0.3, 0.04, 0.2),
    "hest": (0.35, 0.04, 0.2),
    "neck": (0.7, 0.04, 0.4),
    "head": (0.9, 0.04, 0.4),
    "Shoulder": (0.3, 0.5, 0.5),
    "UpperLeg": (0.45, 0.2, 0.12),
    "LowerLeg": (0.5, _FIXED, 0.05),
}
# A palm keeps its orientation, so it lies less flat on the chest or the face as they rotate.
_MAX_CHEST_ROTATION, _MAX_HEAD_ROTATION = 0.4, 0.5
_MAX_STANCE_DIFFERENCE = 1.4  # Legs that differ by more are sitting or kneeling, which is not a style.


def apply_soft_limit(values: Tensor, limit: Tensor | float) -> Tensor:
    """Return `values`, limited smoothly to ±`limit`. Up to half of `limit`, they change by under 2%."""
    ratios = (values / limit).clamp(-8.0, 8.0)  # The fourth power of a larger one overflows fp16.
    return ratios / (1 + ratios.square().square()).sqrt().sqrt() * limit


def build_axis_matrix(bones: list[str]) -> np.ndarray:
    """Return [channels, 3], which sums the channels of `bones` for each axis."""
    return np.kron(np.isin(STYLED_BONES, bones)[:, None], np.eye(3))


class PostureLimiter(nn.Module):
    """Limits each joint's change, then their sums at the chest and at the head.

    Both legs get the same change, mirrored, so that both feet stay on the floor.
    """

    def __init__(self) -> None:
        super().__init__()
        trunk = [*SPINE[: SPINE.index("neck")]]
        self.joint_limits = create_constant(build_channel_values(_JOINT_LIMITS, default=_UNLIMITED))
        self.to_chest, self.to_head = (
            create_constant(build_axis_matrix(bones)) for bones in (trunk, [*SPINE])
        )
        # The neck takes what the chest gives up, so that the head's orientation stays.
        self.from_chest = create_constant(
            (build_axis_matrix(trunk[1:]) / len(trunk[1:]) - build_axis_matrix(["neck"])).T
        )
        on_leg = build_channel_values({"Leg": 1}, default=0)
        self.leg_mask = create_constant(on_leg)
        self.to_symmetric_legs = create_constant((np.eye(CHANNELS) + build_mirror_matrix()) * on_leg / 2)
        thighs = build_axis_matrix([side + "UpperLeg" for side in SIDES])
        self.to_unchanged_legs = create_constant(-build_axis_matrix(["hips"]) @ thighs.T)
        self.from_head = create_constant(build_axis_matrix(["head"]).T)

    def forward(self, changes: Tensor) -> Tensor:
        """Return the limited `changes` [B, 1, channels] of the local channels."""
        legs = changes @ self.to_symmetric_legs
        ratios = (compute_dot(legs, legs) * _MAX_STANCE_DIFFERENCE**-2).clamp(max=8.0)
        unchanged_legs = apply_soft_limit(changes, self.joint_limits) @ self.to_unchanged_legs
        legs = unchanged_legs + (legs - unchanged_legs) / (1 + ratios.square().square())
        changes = changes * (1 - self.leg_mask) + legs
        changes = apply_soft_limit(changes, self.joint_limits)
        chest, head = changes @ self.to_chest, changes @ self.to_head
        return (
            changes
            + (apply_soft_limit(chest, _MAX_CHEST_ROTATION) - chest) @ self.from_chest
            + (apply_soft_limit(head, _MAX_HEAD_ROTATION) - head) @ self.from_head
        )
