"""Defers a burst of skeleton declarations, so that other senders' frames do not wait behind it."""

import asyncio
from collections import Counter, deque
from collections.abc import Callable
from typing import Any

from realtime.protocols import osc_windows

MAX_DECLARATIONS_PER_BATCH = 32
"""In datagrams, which take about a millisecond to process."""
MAX_DEFERRED_BYTES = 4 * 2**20
_ENTRY_OVERHEAD_BYTES = 256
_DECLARATION_PREFIXES = (osc_windows.JOINT.encode(), osc_windows.FACE.encode())
_FIRST_ELEMENT_OFFSET = 20


class DeclarationThrottle:
    """Forwards `UdpEndpoint`'s callbacks to `on_datagram` and `on_batch_end`, in order for each address."""

    def __init__(
        self, on_datagram: Callable[[bytes, Any, float], None], on_batch_end: Callable[[], None]
    ) -> None:
        self._on_datagram, self._on_batch_end = on_datagram, on_batch_end
        self._deferred: deque[tuple[bytes, Any, float]] = deque()
        self._deferred_counts: Counter[Any] = Counter()
        self._deferred_bytes = self._declaration_count = 0
        self._flush_handle: asyncio.Handle | None = None

    @property
    def has_deferred_datagrams(self) -> bool:
        """Whether any datagram is waiting to be forwarded."""
        return bool(self._deferred)

    def submit_datagram(self, datagram: bytes, address: Any, now: float) -> None:
        """Forward `datagram`, unless it is an excess declaration or follows one from `address`."""
        is_deferred = bool(self._deferred) and address in self._deferred_counts
        offset = _FIRST_ELEMENT_OFFSET if datagram.startswith(b"#") else 0
        if not is_deferred and datagram.startswith(_DECLARATION_PREFIXES, offset):
            self._declaration_count += 1
            is_deferred = self._declaration_count > MAX_DECLARATIONS_PER_BATCH
        if not is_deferred:
            self._on_datagram(datagram, address, now)
            return
        self._deferred.append((datagram, address, now))
        self._deferred_counts[address] += 1
        self._deferred_bytes += len(datagram) + _ENTRY_OVERHEAD_BYTES
        while self._deferred_bytes > MAX_DEFERRED_BYTES:
            self._forward_oldest()

    def end_batch(self) -> None:
        """Reset the count of declarations, and schedule the deferred datagrams."""
        self._declaration_count = 0
        if self._deferred and not self._flush_handle:
            self._flush_handle = asyncio.get_running_loop().call_soon(self._flush_batch)
        self._on_batch_end()

    def close(self) -> None:
        """Stop forwarding deferred datagrams."""
        if self._flush_handle:
            self._flush_handle.cancel()

    def _flush_batch(self) -> None:
        self._flush_handle = None
        try:
            for _ in range(min(len(self._deferred), MAX_DECLARATIONS_PER_BATCH)):
                self._forward_oldest()
        finally:
            self.end_batch()

    def _forward_oldest(self) -> None:
        datagram, address, arrived_at = self._deferred.popleft()
        self._deferred_bytes -= len(datagram) + _ENTRY_OVERHEAD_BYTES
        self._deferred_counts[address] -= 1
        if not self._deferred_counts[address]:
            del self._deferred_counts[address]
        self._on_datagram(datagram, address, arrived_at)
