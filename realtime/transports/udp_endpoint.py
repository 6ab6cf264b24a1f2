"""A UDP socket that is drained in batches, since asyncio's transports read one datagram a loop iteration."""

import asyncio
import select
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from realtime.runtime import clock

_MAX_DATAGRAM_BYTES = 65536
_RECEIVE_BUFFER_BYTES = 4 * 2**20
# Reading must outpace the scheduler's time slice: admission control cannot see a backlog in the kernel.
_MAX_TIME_SLICE_SECONDS = 0.005


class UdpEndpoint:
    """Listens on `host` and `port` on the running loop, until `close`.

    Args:
        on_datagram: receives a datagram, its source address, and its arrival time on `clock.now`.
        on_batch_end: is called before control returns to the event loop.
    """

    def __init__(
        self,
        host: str,
        port: int,
        on_datagram: Callable[[bytes, Any, float], None],
        on_batch_end: Callable[[], None],
    ) -> None:
        self._on_datagram, self._on_batch_end = on_datagram, on_batch_end
        self._socket, self._loop = _bind_socket(host, port), asyncio.get_running_loop()
        self.port: int = self._socket.getsockname()[1]
        self._receive_task: asyncio.Task[None] | None = None
        try:
            self._loop.add_reader(self._socket, self._drain_socket)
        except NotImplementedError:  # Windows' proactor loop reports completion, not readiness.
            self._receive_task = self._loop.create_task(self._receive_datagrams())

    def close(self) -> None:
        """Stop listening, and close the socket."""
        if self._receive_task:
            self._receive_task.cancel()
        else:
            self._loop.remove_reader(self._socket)
        self._socket.close()

    def send_datagram(self, datagram: bytes, address: Any) -> None:
        """Send `datagram` to `address`, or drop it if that would block or fail."""
        with suppress(OSError):
            self._socket.sendto(datagram, address)

    def has_unread_data(self) -> bool:
        """Return whether a datagram is waiting in the socket's buffer."""
        return bool(select.select([self._socket], [], [], 0)[0])

    def _drain_socket(self) -> None:
        now = clock.now()
        deadline = now + _MAX_TIME_SLICE_SECONDS
        while now < deadline:
            try:
                datagram, address = self._socket.recvfrom(_MAX_DATAGRAM_BYTES)
            except OSError:  # It would block, or Windows reports that an earlier reply was undeliverable.
                break
            self._on_datagram(datagram, address, now)
            now = clock.now()
        self._on_batch_end()

    async def _receive_datagrams(self) -> None:
        """No read is outstanding while the socket is drained, so datagrams stay in order."""
        while True:
            try:
                with suppress(OSError):
                    datagram, address = await self._loop.sock_recvfrom(self._socket, _MAX_DATAGRAM_BYTES)
                    self._on_datagram(datagram, address, clock.now())
                self._drain_socket()
            except Exception as error:  # As in a reader callback, a bug must not stop the port.
                self._loop.call_exception_handler({"message": "UDP handler failed", "exception": error})
            await asyncio.sleep(0)


def _bind_socket(host: str, port: int) -> socket.socket:
    """Return a non-blocking socket, bound to the first address of `host` that is available."""
    addresses = socket.getaddrinfo(host or None, port, type=socket.SOCK_DGRAM, flags=socket.AI_PASSIVE)
    errors = []
    for family, kind, _, _, address in addresses:
        udp_socket = None
        try:
            udp_socket = socket.socket(family, kind)
            udp_socket.bind(address)
        except OSError as error:
            errors.append(error)
            if udp_socket:
                udp_socket.close()
            continue
        udp_socket.setblocking(False)
        # macOS rejects a size that Linux would clamp.
        for size in (_RECEIVE_BUFFER_BYTES // 4, _RECEIVE_BUFFER_BYTES):
            with suppress(OSError):
                udp_socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, size)
        return udp_socket
    raise errors[0]
