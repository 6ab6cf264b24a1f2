"""Tensors at compile time: where each element will be in memory."""

from collections.abc import Callable
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

import numpy as np

from engines.common.types import Array

Shape = tuple[int, ...]
Strides = tuple[int, ...]
"""In elements. Every element is a float32 or an int32."""


@dataclass(eq=False)
class Buffer:
    """`size` contiguous elements, at `offset` from one of the compiled function's base addresses."""

    size: int
    base_index: int | None = None
    """An index into the function's address table, or None for its scratch memory."""
    offset: int = 0


@dataclass(frozen=True, eq=False)
class StridedTensor:
    """A view of a buffer. NumPy does the stride arithmetic, on an array of the elements' indices."""

    buffer: Buffer
    indices: Array

    @classmethod
    def allocate(cls, shape: Shape, base_index: int | None = None, offset: int = 0) -> StridedTensor:
        """Return a contiguous tensor in a new `Buffer`."""
        size = prod(shape)
        return cls(Buffer(size, base_index, offset), np.arange(size, dtype=np.int32).reshape(shape))

    @property
    def shape(self) -> Shape:
        return self.indices.shape

    @property
    def strides(self) -> Strides:
        """0 for an axis of length 1."""
        axes = zip(self.indices.strides, self.shape, strict=True)
        return tuple(stride // self.indices.itemsize * (length > 1) for stride, length in axes)

    @property
    def offset(self) -> int:
        """Of the first element, from the buffer's base address."""
        return self.buffer.offset + int(self.indices.flat[0])

    def make_view(self, transform: Callable[[Array], Array]) -> StridedTensor:
        """Apply `transform`, which must return a view and not a copy."""
        return StridedTensor(self.buffer, np.asarray(transform(self.indices)))


class Expression(NamedTuple):
    """An elementwise operation that has not been stored yet, so that its consumer can fuse it."""

    operator: str
    operands: tuple[Value, ...]
    shape: Shape


Value = StridedTensor | Expression | Array
"""An array is a constant."""


def merge_axes(shape: Shape, strides: list[Strides]) -> tuple[Shape, tuple[Strides, ...]]:
    """Return an equivalent loop nest over `shape`, with as few axes as all of `strides` allow."""
    axes: list[tuple[int, Strides]] = []
    for length, steps in zip(shape, zip(*strides, strict=True), strict=True):
        if axes and axes[-1][1] == tuple(step * length for step in steps):
            axes[-1] = (axes[-1][0] * length, steps)
        elif length > 1:
            axes.append((length, steps))
    lengths, all_steps = zip(*axes or [(1, (0,) * len(strides))], strict=True)
    return lengths, tuple(zip(*all_steps, strict=True))
