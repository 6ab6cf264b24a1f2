"""Easing curves, for numbers, NumPy arrays and PyTorch tensors alike."""

from typing import Any


def smoothstep(fraction: Any) -> Any:
    """Return 3x² - 2x³ for `fraction` x, which must be from 0 to 1. Its slope is 0 at both ends."""
    return fraction * fraction * (3 - 2 * fraction)
