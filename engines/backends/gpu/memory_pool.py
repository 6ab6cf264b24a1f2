"""Suballocates the slots' tensors, since a driver allocation can stall the GPU for milliseconds."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

ELEMENT_BYTES = 4
CHUNK_BYTES = 16 << 20
_ALIGNMENT_BYTES = 256  # TensorRT requires this of its buffers.


class MemoryBlock:
    """`byte_count` bytes at `address`, which return to their pool when the last reference is dropped.

    For host memory, `numpy.asarray(block)` is a uint8 view that holds such a reference.
    """

    __slots__ = ("_free_addresses", "_pool", "address", "byte_count")

    def __init__(self, pool: MemoryPool, free_addresses: list[int], address: int, byte_count: int) -> None:
        self._pool, self._free_addresses = pool, free_addresses  # The pool keeps the device's memory alive.
        self.address, self.byte_count = address, byte_count

    def __del__(self) -> None:
        self._free_addresses.append(self.address)

    @property
    def size(self) -> int:
        """The number of float32 or int32 elements that the block holds."""
        return self.byte_count // ELEMENT_BYTES

    @property
    def __array_interface__(self) -> dict[str, Any]:
        return {"version": 3, "shape": (self.byte_count,), "typestr": "|u1", "data": (self.address, False)}


class MemoryPool:
    """Divides chunks into blocks, and reuses each freed block for the next request of its size.

    Args:
        allocate_chunk: returns the address of that many new bytes. The first chunk is allocated at once.
    """

    def __init__(self, allocate_chunk: Callable[[int], int]) -> None:
        self._allocate_chunk = allocate_chunk
        self._free_addresses: defaultdict[int, list[int]] = defaultdict(list)
        self._add_chunk(CHUNK_BYTES)

    def allocate_block(self, byte_count: int) -> MemoryBlock:
        """Return `byte_count` uninitialized bytes, aligned to 256."""
        padded_count = -(-max(byte_count, 1) // _ALIGNMENT_BYTES) * _ALIGNMENT_BYTES
        if free_addresses := self._free_addresses[padded_count]:
            address = free_addresses.pop()
        else:
            if self._next_address + padded_count > self._end_address:
                self._add_chunk(max(CHUNK_BYTES, padded_count))
            address = self._next_address
            self._next_address += padded_count
        return MemoryBlock(self, free_addresses, address, byte_count)

    def _add_chunk(self, byte_count: int) -> None:
        self._next_address = self._allocate_chunk(byte_count)
        self._end_address = self._next_address + byte_count
