"""A UDP port that routes OSC messages to their senders' readers."""

import asyncio
import logging
from functools import lru_cache, partial
from typing import Any

from engines.common.errors import SigncastError
from engines.motion.rig import Rig
from realtime.protocols import osc_windows
from realtime.protocols.osc import RawMessage
from realtime.protocols.osc_windows import WindowReader
from realtime.protocols.types import validate_marker, validate_stream_name
from realtime.protocols.vmc_layouts import VmcLayoutCache, VmcRun
from realtime.protocols.vmc_reader import VmcReader
from realtime.runtime import clock
from realtime.runtime.admission import OverloadError
from realtime.runtime.auth import is_address_allowed
from realtime.streaming.registry import StreamRegistry
from realtime.transports import osc_controls
from realtime.transports.osc_session import OscSession, PortContext
from realtime.transports.osc_throttle import DeclarationThrottle
from realtime.transports.udp_endpoint import UdpEndpoint

log = logging.getLogger("signcast")

SPARE_SENDER_COUNT = 256
"""A port tracks this many senders more than the server's stream limit."""
IDLE_TIMEOUT_SECONDS = 30
SOURCE_TIMEOUT_SECONDS = 5
"""A sender whose frames have stopped for this long loses its stream, whatever else it sends."""
_IDLE_CHECK_INTERVAL_SECONDS = 1
_DECLARATIONS = (osc_windows.JOINT, osc_windows.FACE)


class OscInput:
    """Listens on UDP `port` until `close`.

    VMC messages go to `stream_name`; `/signcast/` messages name their own stream. `signer` is the rig of
    senders that declare none, and the skin of those that do.
    """

    def __init__(self, registry: StreamRegistry, port: int, stream_name: str, signer: Rig | None) -> None:
        settings, self._stream_name = registry.settings, validate_stream_name(stream_name)
        self._signer = signer and signer.copy_for_streaming()  # It is pickled with each skeleton.
        self._max_sender_count = settings.limits.streams + SPARE_SENDER_COUNT
        self._is_allowed = lru_cache(self._max_sender_count)(
            partial(is_address_allowed, networks=settings.osc_senders)
        )
        self._senders: dict[tuple[Any, str | None], OscSession] = {}  # By address and stream; None for VMC.
        self._pending_senders: set[OscSession] = set()
        self._layouts = VmcLayoutCache()
        self._throttle = DeclarationThrottle(self._route_datagram, self._schedule_timeouts)
        self._endpoint = UdpEndpoint(
            settings.host, port, self._throttle.submit_datagram, self._throttle.end_batch
        )
        self.port = self._endpoint.port
        self._context = PortContext(registry, self._endpoint.send_datagram)
        self._controls = osc_controls.OscControls(self._context)
        self._silence_timer = clock.DeadlineTimer(self._close_silent_frames)
        self._idle_task = asyncio.create_task(self._release_idle_senders())

    def close(self) -> None:
        """Close the socket, and release every sender's stream."""
        self._endpoint.close()
        self._throttle.close()
        self._silence_timer.close()
        self._idle_task.cancel()
        self._controls.close()
        self._pending_senders.clear()
        for sender in self._senders.values():
            sender.release_resources()

    def _route_datagram(self, datagram: bytes, address: Any, now: float) -> None:
        if not self._is_allowed(address[0]):
            log.warning("OSC from %s was dropped, since --osc-allow does not list it", address[0])
            return
        try:
            messages = self._layouts.read(datagram)
        except SigncastError as error:
            self._get_sender(address, None).report_error(error)
            return
        for message in messages:
            sender = None
            try:
                if isinstance(message, VmcRun) or (path := message.header.address).startswith("/VMC/"):
                    sender, path = self._get_sender(address, None), ""
                elif path in osc_controls.ADDRESSES:
                    self._controls.submit_request(message, address)
                    continue
                elif path.startswith("/signcast/"):
                    sender = self._get_sender(address, message.get_name())
                else:
                    continue
                sender.received_at = now
                if now < sender.ignored_until and path not in _DECLARATIONS:
                    continue
                if path == osc_windows.MARKER:
                    assert isinstance(message, RawMessage)
                    sender.submit_marker(validate_marker(*message.parse_arguments("sdss", "sfss")[1:4]), now)
                    continue
                self._pending_senders.add(sender)
                if raw := sender.reader.feed(message, now):
                    sender.submit_frames(raw, now)
            except SigncastError as error:
                (sender or self._get_sender(address, None)).report_error(error)

    def _get_sender(self, address: Any, stream_name: str | None) -> OscSession:
        return self._senders.get((address, stream_name)) or self._add_sender(address, stream_name)

    def _add_sender(self, address: Any, stream_name: str | None) -> OscSession:
        if stream_name is None:
            sender = OscSession(self._context, address, self._stream_name, VmcReader(self._signer))
        else:
            reader = WindowReader(self._signer)
            sender = OscSession(self._context, address, validate_stream_name(stream_name), reader)
        if len(self._senders) >= self._max_sender_count:
            self._evict_senders()
        self._senders[address, stream_name] = sender
        return sender

    def _evict_senders(self) -> None:
        """Evict the least recent senders, inactive ones first. Evicting several amortizes the sort."""
        entries = sorted(self._senders.items(), key=lambda item: (item[1].is_active, item[1].received_at))
        for key, sender in entries[: 1 + SPARE_SENDER_COUNT // 8]:
            del self._senders[key]
            self._pending_senders.discard(sender)
            if sender.is_waiting_for_rig:
                reason = f"the port has {self._max_sender_count} senders, so waiting frames were discarded"
                sender.report_error(OverloadError(reason))
            sender.release_resources()

    async def _release_idle_senders(self) -> None:
        """UDP has no disconnection, so a timeout releases a sender's stream and rig."""
        while True:
            await asyncio.sleep(_IDLE_CHECK_INTERVAL_SECONDS)
            cutoff = clock.now() - IDLE_TIMEOUT_SECONDS
            for key, sender in [*self._senders.items()]:
                sender.release_silent_stream(clock.now() - SOURCE_TIMEOUT_SECONDS)
                if sender.received_at < cutoff and not sender.is_waiting_for_rig:
                    sender.release_resources()
                    if isinstance(sender.reader, VmcReader):  # It has nothing left to resume with.
                        del self._senders[key]

    def _schedule_timeouts(self) -> None:
        self._pending_senders = {sender for sender in self._pending_senders if sender.reader.pending}
        if self._pending_senders:
            self._silence_timer.set(min(map(_get_silence_deadline, self._pending_senders)))

    def _close_silent_frames(self) -> None:
        # If the server was the one that paused, the rest of a frame may be in the socket's buffer.
        if self._pending_senders and not (
            self._throttle.has_deferred_datagrams or self._endpoint.has_unread_data()
        ):
            now = clock.now()
            for sender in self._pending_senders:
                try:
                    if _get_silence_deadline(sender) <= now and (
                        raw := sender.reader.close(sender.received_at)
                    ):
                        sender.submit_frames(raw, now)
                except SigncastError as error:
                    sender.report_error(error)
        self._schedule_timeouts()


def _get_silence_deadline(sender: OscSession) -> float:
    return sender.received_at + sender.reader.silence_timeout_seconds
