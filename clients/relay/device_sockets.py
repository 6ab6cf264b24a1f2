"""Non-blocking UDP and TCP sockets to a device."""

import math
import socket
from collections.abc import Sequence
from contextlib import suppress
from ipaddress import ip_network

from realtime.protocols.types import StreamError
from realtime.runtime.auth import Network, is_address_allowed

Address = tuple[str, int]
"""An IP address and a port."""
_RECEIVE_BUFFER_BYTES = 2**20
_MAX_READ_BYTES = 65535
_RETRY_SECONDS, _SILENCE_TIMEOUT_SECONDS = 0.5, 5.0


def _create_socket(host: str, socket_type: socket.SocketKind) -> socket.socket:
    result = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, socket_type)
    with suppress(OSError):  # macOS rejects a size that Linux would clamp.
        result.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _RECEIVE_BUFFER_BYTES)
    result.setblocking(False)
    return result


class UdpDeviceSocket:
    """Listens on `address` for datagrams from `senders`, or from any sender if that is empty.

    With a `peer`, it listens on the interface that reaches the peer instead, and accepts no other sender.
    """

    def __init__(self, address: Address, senders: Sequence[Network], peer: Address | None) -> None:
        self._peer, self._senders = peer, [ip_network(peer[0])] if peer else senders
        self.socket = _create_socket((peer or address)[0], socket.SOCK_DGRAM)
        try:
            if peer:
                with _create_socket(peer[0], socket.SOCK_DGRAM) as probe:
                    probe.connect(peer)  # This selects a route, and sends nothing.
                    address = probe.getsockname()[0], address[1]
            self.socket.bind(address)
        except OSError as error:
            self.socket.close()
            raise StreamError(f"cannot listen on UDP {address[0]}:{address[1]}: {error.strerror}") from None

    def receive(self, now: float) -> bytes | None:
        """Return the next datagram, or None. Raise StreamError if its sender is not allowed."""
        try:
            datagram, (host, *_) = self.socket.recvfrom(_MAX_READ_BYTES)
        except OSError:
            return None
        if self._senders and not is_address_allowed(host, self._senders):
            option = "host= names" if self._peer else "--allow lists"
            raise StreamError(f"{host} is not among the senders that {option}")
        return datagram

    def send(self, request: bytes) -> None:
        """Send `request` to the peer, if there is one. A failure is ignored, since requests are repeated."""
        if self._peer:
            with suppress(OSError):
                self.socket.sendto(request, self._peer)


class TcpDeviceSocket:
    """A connection to `peer`. `socket` is closed after a failure, until `reconnect` replaces it."""

    def __init__(self, peer: Address) -> None:
        self._peer, self._reconnect_time = peer, -math.inf
        self.socket = _create_socket(peer[0], socket.SOCK_STREAM)
        self.socket.close()

    def reconnect(self, now: float) -> bool:
        """Start a new connection if the last one has failed or is silent at `now`, and return whether so."""
        if now < self._reconnect_time:
            return False
        self.socket.close()
        self.socket = _create_socket(self._peer[0], socket.SOCK_STREAM)
        self.socket.connect_ex(self._peer)  # `receive` reports a failure.
        self._reconnect_time = now + _SILENCE_TIMEOUT_SECONDS
        return True

    def receive(self, now: float) -> bytes | None:
        """Return the bytes received by `now`, or None. Raise StreamError once if the connection fails."""
        if self.socket.fileno() < 0:
            return None
        try:
            if data := self.socket.recv(_MAX_READ_BYTES):
                self._reconnect_time = now + _SILENCE_TIMEOUT_SECONDS
                return data
            reason: str | None = "Closed by the server"
        except BlockingIOError:
            return None
        except OSError as error:
            reason = error.strerror
        self.socket.close()
        self._reconnect_time = now + _RETRY_SECONDS
        raise StreamError(f"TCP {self._peer[0]}:{self._peer[1]}: {reason}; retrying")

    def send(self, request: bytes) -> None:
        """Send the short `request`. A failure is left for `receive` to report."""
        with suppress(OSError):
            self.socket.sendall(request)
