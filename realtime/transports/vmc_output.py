"""Sends an avatar's frames as VMC."""

import math
import socket
from typing import Any

from engines.motion.clip import Marker
from engines.motion.rig import Rig
from realtime.protocols import osc, osc_windows
from realtime.protocols.types import Mode, OutputFrame, State, StreamError
from realtime.protocols.vmc_writer import Dialect, VmcWriter
from realtime.runtime.metrics import Metrics
from realtime.streaming.frame_sink import SinkCost

_MAX_MARKER_BYTES = 1100
_TIME_WRAP_SECONDS = 4096  # T is a float32, whose rounding error below this is at most 0.125 ms.


class VmcOutput:
    """A `FrameSink` that sends VMC to one UDP address."""

    cost = SinkCost(encode_per_joint=1e-6, send=40e-6)

    def __init__(self, host: str, port: int, avatar: Rig, dialect: Dialect, metrics: Metrics) -> None:
        self._writer = VmcWriter(avatar, dialect)
        self._socket, self._address = osc_socket(host, port)
        self._socket.setblocking(False)
        self._metrics = metrics

    def close(self) -> None:
        """Close the socket."""
        self._socket.close()

    def send_avatar(self, avatar: Rig) -> None:
        """Do nothing: VMC has no message for a skeleton."""

    def send_status(self, state: State, mode: Mode, delay_ms: int) -> None:
        """Send `/signcast/1/status`."""
        self._send_datagrams(
            [osc.build_message(osc_windows.STATUS, "ssi", state.value, mode.value, delay_ms)]
        )

    def send_marker(self, marker: Marker) -> None:
        """Send `/signcast/1/marker`, with its text truncated to fit a datagram."""
        text = marker.text.encode()[:_MAX_MARKER_BYTES].decode(errors="ignore")
        self._send_datagrams([osc.build_message(osc_windows.MARKER, "ss", marker.kind, text)])

    def encode(self, frame: OutputFrame) -> list[bytes]:
        """Return the datagrams of `frame`."""
        return self._writer.write_values(math.fmod(frame.time, _TIME_WRAP_SECONDS), frame.values, frame.face)

    def send_frame(self, frame: OutputFrame, encoded: list[bytes]) -> None:
        """Send the datagrams in `encoded`, or count the frame as dropped."""
        if self._send_datagrams(encoded):
            self._metrics.frames_sent += 1
        else:
            self._metrics.frames_dropped += 1

    def _send_datagrams(self, datagrams: list[bytes]) -> bool:
        try:
            for datagram in datagrams:
                self._socket.sendto(datagram, self._address)
        except OSError:  # No listener, no network, or a full buffer.
            return False
        return True


def osc_socket(host: str, port: int) -> tuple[socket.socket, Any]:
    """A UDP socket and the address to send to. IPv4 comes first: most VMC programs listen on nothing else."""
    try:
        choices = socket.getaddrinfo(host, port, type=socket.SOCK_DGRAM)
    except (OSError, UnicodeError) as error:
        raise StreamError(f"cannot send to {host}: {error}") from None
    family, kind, _, _, address = min(choices, key=lambda choice: choice[0] != socket.AF_INET)
    return socket.socket(family, kind), address
