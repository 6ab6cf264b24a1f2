"""Scales the signing space, which preserves a path's shape. Lengths are in arm lengths.

For a wrist at p, whose arm is raised by the weight r, the offset is

    r ((exp(s) - 1) (p - c) + (exp(g) - 1) (p - o))

where c is the centre of typical signing, o is `SPACE_ORIGIN`, and s and g are log sizes for each axis.

A stream's first frames do not show the size of the signer's space, but they do show the posture. So s is
linear in the style's change of posture: an open posture signs large, and a closed one small. Consecutive
transfers do not compound it, since their posture changes sum to the last one's.

g comes from the reference's own extents. It is positive for a reference that exceeds typical signing, and
falls once the signer has exceeded the reference. It changes only as a wrist travels, so a hold stays still.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from engines.geometry.tensor_ops import compute_length, create_constant
from engines.style.layout import build_channel_values
from engines.style.movement import SPACE_ORIGIN

_CENTRE = (0.0, -0.3, 0.45)
_AXIS_WEIGHTS = (1.0, 0.7, 0.5)  # The body and the arm's reach leave less room in height and depth.
# The log size for each radian of stoop, and of each shoulder's protraction.
_STOOP_GAIN, _PROTRACTION_GAIN = -0.2, -0.42
_MAX_POSTURE_LOG_SIZE, _REFERENCE_LOG_SIZE_RANGE = 0.7, (-0.5, 0.3)
_BOUND_STRENGTH = 0.8  # Under 1, so that a wrist beyond the bound still moves outward.
_EXTENT_MEMORY_DISTANCE = 200.0


class WristMotion(NamedTuple):
    """The source's wrists in one frame, as in `movement.py`."""

    positions: Tensor
    """[B, 2, 3]"""
    raised_weights: Tensor
    """[B, 2, 1]: r."""
    steps: Tensor
    """[B, 2, 3]: from the previous frame's positions."""


class SpaceSize(NamedTuple):
    """What a style's size is computed from."""

    posture: Tensor
    """[B, 1, channels]: the style's change of posture."""
    growth: Tensor
    """[B, 1, 3], as is `bounds`; see `build_movement_input`."""
    bounds: Tensor


class SigningSpace(nn.Module):
    """Computes wrist offsets by the formula in the module's docstring."""

    def __init__(self) -> None:
        super().__init__()
        gains = {
            "hips": (_STOOP_GAIN, 0, 0),
            "spine": (_STOOP_GAIN, 0, 0),
            "hest": (_STOOP_GAIN, 0, 0),
            "leftShoulder": (0, -_PROTRACTION_GAIN, 0),
            "rightShoulder": (0, _PROTRACTION_GAIN, 0),
        }
        self.to_log_size = create_constant(build_channel_values(gains, default=0)[:, None])
        self.centre, self.axis_weights = create_constant(_CENTRE), create_constant(_AXIS_WEIGHTS)
        self.origin = create_constant(SPACE_ORIGIN)

    def forward(self, wrists: WristMotion, size: SpaceSize, extents: Tensor) -> tuple[Tensor, Tensor]:
        """Return the offsets [B, 2, 3], and the next `extents` [B, 1, 3], which are the signer's so far."""
        posture, growth, bounds = size
        positions, raised, steps = wrists
        from_origin = positions - self.origin
        reached = from_origin.abs() * raised
        decay = (compute_length(steps).sum(dim=1, keepdim=True) * (-1 / _EXTENT_MEMORY_DISTANCE)).exp()
        extents = torch.maximum(extents * decay, torch.maximum(reached[:, :1], reached[:, 1:]))

        log_size = (posture @ self.to_log_size).clamp(-_MAX_POSTURE_LOG_SIZE, _MAX_POSTURE_LOG_SIZE)
        gains = (log_size * self.axis_weights).exp() - 1
        scaled_extents = extents + gains * (extents + self.origin - self.centre)
        excess = (growth + (scaled_extents.clamp(min=0.01) / bounds).log()).relu()
        reference_gains = (growth - _BOUND_STRENGTH * excess).clamp(*_REFERENCE_LOG_SIZE_RANGE).exp() - 1
        offsets = gains * (positions - self.centre)
        return (offsets + reference_gains * (from_origin + offsets)) * raised, extents
