"""Sliding windows over the frames of a clip."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from engines.common.types import Array


def list_windows(values: Array, radius: int) -> Array:
    """Return the frames [T, ..., 2 * radius + 1] around each of `values` [T, ...], repeating the ends."""
    padded = values[np.arange(-radius, len(values) + radius).clip(0, len(values) - 1)]
    return sliding_window_view(padded, 2 * radius + 1, axis=0)
