"""Weights that fall smoothly from 1 to 0 as a distance grows."""

import numpy as np
from torch import Tensor, nn

from engines.geometry.tensor_ops import create_constant

FalloffGroup = tuple[list[int], tuple[float, float] | np.ndarray]
"""The indices of some input rows, and the distances (start, end) between which their weights fall."""
_RAMP_SCALE = 2 ** (1 / 3)


class SmoothstepFalloff(nn.Module):
    """Computes smoothstep(x) for x = clamp((end - distance) / (end - start), 0, 1).

    With c = 2^(1/3) and r = c x, smoothstep(x) = 3x² - 2x³ = r² (1.5 c - r). The exported graphs have this
    form, in which c is part of the slope and the intercept.
    """

    def __init__(self, *groups: FalloffGroup) -> None:
        super().__init__()
        self.sizes = [len(rows) for rows, _ in groups]
        """The output row count of each group."""
        rows = [row for rows, _ in groups for row in rows]
        start, end = np.repeat([limits for _, limits in groups], self.sizes, axis=0).T[..., None]
        self.slope = create_constant(np.eye(max(rows) + 1)[rows] / (start - end) * _RAMP_SCALE)
        self.intercept = create_constant(end / (end - start) * _RAMP_SCALE)

    def forward(self, distances: Tensor) -> Tensor:
        """Return the weights [B, sum(sizes), 1] of `distances` [B, rows, 1], in the order of the groups."""
        ramp = (self.slope @ distances + self.intercept).clamp(0.0, _RAMP_SCALE)
        return ramp * ramp * (1.5 * _RAMP_SCALE - ramp)
