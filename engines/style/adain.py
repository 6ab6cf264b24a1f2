"""Adaptive instance normalisation (AdaIN), with slow running statistics.

Each arm has two sets of statistics: raised and resting. With a single set, a reference that signs with both
hands would raise the idle arm of a one-handed sign.
"""

import numpy as np
import torch
from torch import Tensor, nn

from engines.common.easing import smoothstep
from engines.geometry.tensor_ops import create_constant
from engines.motion import humanoid
from engines.motion.humanoid import SIDES
from engines.motion.mirror import MIRROR_ROTATION, mirror_bone_name
from engines.style.layout import (
    CHANNELS,
    RAISED_HEIGHT,
    RESTING_HEIGHT,
    STYLED_BONES,
    WEIGHT_EPSILON,
    build_channel_values,
)

MEMORY_SECONDS = 20.0
_VARIANCE_FLOOR = 0.15**2  # Prevents noise in a hold, which has no variance, from being amplified.
_MAX_GAIN = 2.0
_VARIANCE_PRIOR_SECONDS = 1.0
_FIRST_FRAME_SECONDS = 6.0
_OPPOSITE_ARM_WEIGHT = 0.25

Moments = tuple[Tensor, ...]
"""The moments of order 0, 1 and 2, each [B, T, 2 * channels]: the raised set, then the resting set."""


def build_mirror_matrix() -> np.ndarray:
    """Return the matrix [channels, channels] that swaps left and right."""
    swap = np.eye(len(STYLED_BONES))[[STYLED_BONES.index(mirror_bone_name(bone)) for bone in STYLED_BONES]]
    return np.kron(swap, np.diag(MIRROR_ROTATION[:3]))


class AdaptiveNormalisation(nn.Module):
    """Gives the content's latent z the style's mean and deviation: (z - mean) * gain + style mean.

    The content's statistics start from a prior: a learned mean, and the style's variance. Each channel learns
    the weight in seconds of its prior mean, since posture is evident at once and arm habits are not.
    """

    def __init__(self) -> None:
        super().__init__()
        # The prior's mean and log duration. These attribute names are keys in users' weights files.
        self.usual_mean = nn.Parameter(torch.zeros(2 * CHANNELS))
        self.log_doubt_seconds = nn.Parameter(torch.full((2 * CHANNELS,), -2.0))
        arms = np.array(
            [np.isin(STYLED_BONES, humanoid.list_arm_bones(side)).repeat(3) for side in SIDES], float
        )
        on_arm = arms.sum(axis=0)
        self.to_heights = create_constant(
            np.kron(np.eye(2), [[0], [1], [0]]) / (RAISED_HEIGHT - RESTING_HEIGHT)
        )
        self.to_gates = create_constant(np.hstack([arms, -arms]))
        self.resting_gates = create_constant(np.hstack([1 - on_arm, on_arm]))
        # A raised arm's first frame is part of a sign, and so says little about the signer's mean pose.
        self.first_frame_seconds = create_constant(np.hstack([1 - on_arm, on_arm]) * _FIRST_FRAME_SECONDS)
        # Nods and head shakes are grammar, so their amplitude is not scaled.
        max_gains = np.tile(build_channel_values({"neck": 1, "head": 1}, default=_MAX_GAIN), 2)
        self.min_gains, self.max_gains = create_constant(1 / max_gains), create_constant(max_gains)
        self.from_opposite_arm = create_constant(
            np.kron(np.eye(2), build_mirror_matrix() * on_arm) * _OPPOSITE_ARM_WEIGHT
        )

    def compute_raised_weights(self, positions: Tensor) -> Tensor:
        """Return [B, T, 2], from 0 for a hanging arm to 1 for a raised one, from wrist `positions` [B, T,
        6]."""
        ramp = positions @ self.to_heights - RESTING_HEIGHT / (RAISED_HEIGHT - RESTING_HEIGHT)
        return smoothstep(ramp.clamp(0.0, 1.0))

    def compute_moments(self, latent: Tensor, positions: Tensor) -> Moments:
        """Return each frame's (g, g z, g z²), for z = `latent` [B, T, channels] and the gates g that
        `positions` [B, T, 6] give."""
        gates = self.compute_raised_weights(positions) @ self.to_gates + self.resting_gates
        duplicated = torch.cat([latent, latent], dim=-1)
        return gates, gates * duplicated, gates * duplicated * duplicated

    def compute_reference_moments(self, latent: Tensor, positions: Tensor) -> Moments:
        """Return `compute_moments` plus a fraction of the mirrored opposite arm's, so that a one-handed
        reference styles both arms."""
        gates, first_moments, second_moments = self.compute_moments(latent, positions)
        unsigned = self.from_opposite_arm.abs()
        return (
            gates + gates @ unsigned,
            first_moments + first_moments @ self.from_opposite_arm,
            second_moments + second_moments @ unsigned,
        )

    def compute_initial_sums(self, first_moments: Moments, style_variance: Tensor) -> Moments:
        """Return the sums with which a stream starts, from the moments of its first frame.

        That frame's posture counts for `_FIRST_FRAME_SECONDS`, with `style_variance`. Otherwise the mean
        would follow the stream's first movements, and subtracting it would remove them.
        """
        gates, values, squares = (moment * self.first_frame_seconds for moment in first_moments)
        return gates, values, squares + gates * style_variance

    def transfer_windows(
        self, latent: Tensor, moments: Moments, dt: Tensor | float, style: Moments
    ) -> Tensor:
        """Return the styled windows `latent` [B, T, channels], each as the start of a stream whose frames are
        `dt` seconds apart."""
        initial_sums = self.compute_initial_sums(tuple(moment[:, :1] for moment in moments), style[1])
        sums = tuple(
            initial + (moment * dt).cumsum(dim=1)
            for initial, moment in zip(initial_sums, moments, strict=True)
        )
        return self.forward(latent, moments[0], sums, style)

    def forward(self, latent: Tensor, gates: Tensor, sums: Moments, style: Moments) -> Tensor:
        """Return the styled `latent` [B, T, channels].

        Args:
            gates: the frames' moments of order 0.
            sums: the content's moments, integrated over seconds.
            style: from `layout.compute_style_statistics`.
        """
        (seconds, total, second_moments), (style_mean, style_variance, confidence) = sums, style
        prior_seconds = self.log_doubt_seconds.exp()
        mean = (total + prior_seconds * self.usual_mean) / (seconds + prior_seconds)
        scatter = (
            second_moments - total * (total / (seconds + WEIGHT_EPSILON))
        ).relu()  # total² overflows fp16
        variance = (scatter + _VARIANCE_PRIOR_SECONDS * style_variance) / (seconds + _VARIANCE_PRIOR_SECONDS)
        gain = ((style_variance + _VARIANCE_FLOOR) / (variance + _VARIANCE_FLOOR)).sqrt()
        duplicated = torch.cat([latent, latent], dim=-1)
        gain = torch.minimum(torch.maximum(gain, self.min_gains), self.max_gains)
        changes = (duplicated - mean) * gain + style_mean - duplicated
        raised, resting = (changes * gates * confidence).split(CHANNELS, dim=-1)
        return latent + raised + resting
