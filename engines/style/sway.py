"""Scales the trunk's sway about its recent mean pose. A lean keeps its direction and its timing."""

import numpy as np
from torch import Tensor, nn

from engines.geometry.tensor_ops import create_constant
from engines.style.layout import CHANNELS, STYLED_BONES, build_channel_values
from engines.style.movement import SWAY_SECONDS
from engines.style.posture_limits import apply_soft_limit, build_axis_matrix

_MAX_LOG_GAIN, _MAX_ADDED_RADIANS = 0.6, 0.04


class SwayScaler(nn.Module):
    """Scales the pitch and the roll of each joint of the trunk above the hips.

    The neck rotates back, so that the head's movement stays the source's.
    """

    def __init__(self) -> None:
        super().__init__()
        trunk = build_channel_values({"spine": (1, 0, 1), "hest": (1, 0, 1)}, default=0)
        to_neck = build_axis_matrix(STYLED_BONES) @ build_axis_matrix(["neck"]).T
        self.to_changes = create_constant(trunk[:, None] * (np.eye(CHANNELS) - to_neck))

    def forward(
        self, channels: Tensor, log_gain: Tensor, controls: Tensor, means: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the changes of `channels` [B, 1, channels], and their next `means`. `log_gain` is [B, 1,
        1]."""
        dt, is_first = controls[..., :1], controls[..., 1:2]
        means = channels + (means - channels) * (dt * (-1 / SWAY_SECONDS)).exp() * (1 - is_first)
        gain = log_gain.clamp(-_MAX_LOG_GAIN, _MAX_LOG_GAIN).exp()
        return apply_soft_limit((channels - means) * (gain - 1), _MAX_ADDED_RADIANS) @ self.to_changes, means
