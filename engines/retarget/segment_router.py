"""Distributes per-contact values to the segments that can act on them."""

import numpy as np
import torch
from torch import Tensor, nn

from engines.geometry.tensor_ops import create_constant


class SegmentRouter(nn.Module):
    """Distributes rows of `width` values to segments: out[s, channel] = Σ table[s, row] input[row].

    Each of `tables` is (channel, table [rotated segments, rows]), and consumes the next input rows.
    """

    def __init__(self, width: int, *tables: tuple[int, np.ndarray]) -> None:
        super().__init__()
        channels = np.concatenate([[channel] * table.shape[1] for channel, table in tables])
        self.routes = create_constant(np.hstack([table for _, table in tables]))
        self.copies = create_constant(np.tile(np.eye(width), channels.max() + 1))
        self.channels = create_constant(np.eye(channels.max() + 1)[channels].repeat(width, axis=1))

    def forward(self, *rows: Tensor) -> Tensor:
        """Return [B, rotated segments, channels * width] from `rows`, each [B, rows, width]."""
        stacked = torch.cat(rows, dim=1)
        return self.routes @ ((stacked @ self.copies if len(self.copies) > 1 else stacked) * self.channels)
