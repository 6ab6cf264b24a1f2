"""Reads one device's socket, and timestamps the selected actor's captures on the relay's clock."""

import logging
import math
import socket
from bisect import bisect_right, insort
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import NamedTuple

from clients.relay.device_sockets import Address, TcpDeviceSocket, UdpDeviceSocket
from clients.relay.devices.capture import Capture, CaptureDecoder, DeviceClient, read_captures
from clients.relay.kinds import KINDS
from engines.common.errors import SigncastError
from realtime.runtime.auth import Network

log = logging.getLogger("signcast")

_MAX_BUFFERED_CAPTURES = 512
_TRANSIT_WINDOW_SIZE = 240
_CLOCK_JUMP_SECONDS = 0.25
_MIN_JUMP_DURATION_SECONDS = 0.15
_ERROR_LOG_INTERVAL_SECONDS = 5.0
_MAX_DATAGRAMS_PER_READ = 64
_MAX_IGNORED_ACTORS = 32


class CaptureInterval(NamedTuple):
    """The two captures on either side of a timestamp."""

    before: Capture
    after: Capture
    fraction: float = 0.0
    """The timestamp's position from `before` (0) to `after` (1)."""
    age_seconds: float = 0.0
    """The time from `before` to the timestamp."""


@dataclass
class DeviceActivity:
    """What a device has sent during one interval."""

    packet_count: int = 0
    frame_count: int = 0
    error_count: int = 0
    latest_capture: Capture | None = None
    actor_mismatch: str = ""
    """Names the selected actor and another one, if that one's frames were ignored."""


class DeviceClock:
    """Estimates the clock offset as the minimum recent transit time, which follows drift, not jitter."""

    def __init__(self) -> None:
        self._transit_times: deque[float] = deque(maxlen=_TRANSIT_WINDOW_SIZE)
        self._late_since, self._newest_time = math.inf, -math.inf

    def to_local_time(self, time: float, now: float) -> float:
        """Convert the device's `time`, received at `now`, to its earliest possible local arrival time."""
        is_late = bool(self._transit_times) and now - time > min(self._transit_times) + _CLOCK_JUMP_SECONDS
        # One frame from the past may be a stray datagram. A second means a jump, as when a take loops.
        has_jumped = self._late_since < math.inf and time < self._newest_time - _CLOCK_JUMP_SECONDS
        self._late_since = min(self._late_since, now) if is_late else math.inf
        # A burst of delayed frames ends quickly, but a clock that was paused stays late.
        if is_late and (
            has_jumped
            or now - self._late_since > _MIN_JUMP_DURATION_SECONDS
            or now - time > min(self._transit_times) + 8 * _CLOCK_JUMP_SECONDS
        ):
            self._transit_times.clear()
            self._late_since, self._newest_time = math.inf, time
        self._newest_time = max(self._newest_time, time)
        self._transit_times.append(now - time)
        return time + min(self._transit_times)


class DeviceReader:
    """Receives from a device of `kind`, and buffers the captures from `decoder`.

    Args:
        address: the local UDP address to listen on.
        actor: the actor to follow; by default, the first one received.
        offset: the device's latency relative to the other devices, in seconds.
        senders: an allowlist of source addresses. If it is empty, every sender is accepted.
        peer: the address of a device that takes requests. It replaces `senders` and the host of `address`.
    """

    def __init__(
        self,
        kind: str,
        decoder: CaptureDecoder,
        address: Address,
        actor: str | None = None,
        offset: float = 0,
        senders: Sequence[Network] = (),
        peer: Address | None = None,
    ) -> None:
        self.kind, self.offset, self._decoder = kind, offset, decoder
        self._client = decoder if isinstance(decoder, DeviceClient) else None
        self._actor = actor
        self._ignored_actors: set[str] = set()
        self._clock, self._error_log_time = DeviceClock(), -math.inf
        self._captures: list[tuple[float, Capture]] = []
        self._activity = DeviceActivity()
        try:
            self._connection = (
                TcpDeviceSocket(peer)
                if peer and KINDS[kind].protocol == "TCP"
                else UdpDeviceSocket(address, senders, peer)
            )
        except SigncastError as error:
            raise type(error)(f"{kind}: {error}") from None

    @property
    def socket(self) -> socket.socket:
        """The current socket. A TCP socket is closed between connection attempts."""
        return self._connection.socket

    def send_requests(self, now: float) -> None:
        """Reconnect, and send the requests that are due at `now`, if the device takes any."""
        if self._client:
            if isinstance(self._connection, TcpDeviceSocket) and self._connection.reconnect(now):
                self._client.reset()
            for request in self._client.take_requests(now):
                self._connection.send(request)

    def receive_captures(self, now: float) -> Iterator[tuple[float, Capture]]:
        """Yield the captures that have arrived by `now`, each after its local timestamp in seconds."""
        activity = self._activity
        for _ in range(_MAX_DATAGRAMS_PER_READ):
            try:
                if (datagram := self._connection.receive(now)) is None:
                    return
                activity.packet_count += 1
                captures = read_captures(self._decoder, datagram, now)
            except SigncastError as error:
                activity.error_count += 1
                self.log_error(error, now)
                continue
            for capture in (capture for capture in captures if self._accept_actor(capture.actor)):
                activity.frame_count, activity.latest_capture = activity.frame_count + 1, capture
                timed_capture = self._clock.to_local_time(capture.time, now) - self.offset, capture
                insort(self._captures, timed_capture, key=itemgetter(0))
                del self._captures[:-_MAX_BUFFERED_CAPTURES]
                yield timed_capture

    def take_activity(self) -> DeviceActivity:
        """Return the activity since the previous call."""
        activity, self._activity = self._activity, DeviceActivity()
        return activity

    def log_error(self, error: SigncastError | str, now: float) -> None:
        """Log `error`, unless an error was logged shortly before `now`."""
        if now - self._error_log_time > _ERROR_LOG_INTERVAL_SECONDS:
            self._error_log_time = now
            log.warning("%s: %s", self.kind, error)

    def find_interval(self, timestamp: float) -> CaptureInterval | None:
        """Return the buffered captures on either side of the local `timestamp`, or None if there are none."""
        if not self._captures:
            return None
        next_index = bisect_right(self._captures, timestamp, key=itemgetter(0))
        (start, before), (end, after) = (
            self._captures[min(max(index, 0), len(self._captures) - 1)]
            for index in (next_index - 1, next_index)
        )
        fraction = (timestamp - start) / (end - start) if end > start else 0
        return CaptureInterval(before, after, fraction, timestamp - start)

    def _accept_actor(self, actor: str) -> bool:
        """Return whether `actor` is the selected one. It never changes, so no other replaces the signer."""
        if self._actor is None:
            self._actor = actor
        if actor == self._actor:
            return True
        mismatch = f"the relay follows the actor {self._actor[:80]!r}, not {actor[:80]!r}"
        self._activity.actor_mismatch = f"{mismatch}; choose with actor=NAME"
        if actor not in self._ignored_actors and len(self._ignored_actors) < _MAX_IGNORED_ACTORS:
            self._ignored_actors.add(actor)
            log.warning("%s: %s", self.kind, self._activity.actor_mismatch)
        return False
