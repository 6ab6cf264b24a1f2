"""Short-lived and misbehaving clients, for a server that the caller started on loopback."""

import socket
import struct
import time
from collections import deque
from contextlib import suppress
from itertools import count, cycle

import numpy as np
from websockets.client import ClientProtocol
from websockets.frames import Frame as WireFrame
from websockets.frames import Opcode
from websockets.uri import parse_uri

import signcast
from benchmarks.pinned_server import LOOPBACK
from engines.procedural.bodies import generate_random_rig
from engines.procedural.signing import generate_clip
from realtime.protocols import messages
from realtime.protocols import websocket as wire
from realtime.protocols.types import Frame

_MAX_HALF_OPEN_SOCKETS = 16


def encode_websocket_frame(data: str | bytes, opcode: Opcode = Opcode.BINARY, fin: bool = True) -> bytes:
    """Return `data` as one masked WebSocket frame: text for a string, and otherwise with `opcode`."""
    if isinstance(data, str):
        return WireFrame(Opcode.TEXT, data.encode()).serialize(mask=True)
    return WireFrame(opcode, data, fin).serialize(mask=True)


def open_raw_websocket(url: str, hello: messages.Hello) -> socket.socket:
    """Return a socket with a small receive buffer that has sent `hello` to `url`, and answers no pings."""
    connection, protocol = socket.socket(), ClientProtocol(uri := parse_uri(url))
    connection.settimeout(10)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2048)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    connection.connect((uri.host, uri.port))
    connection.sendall(protocol.connect().serialize())
    if b" 101 " not in connection.recv(4096):
        connection.close()
        raise ConnectionRefusedError(url)
    connection.sendall(encode_websocket_frame(wire.encode_message(hello)))
    return connection


class MisbehavingClients:
    """Connects to the WebSocket `port` and the `osc_port` of a server on loopback."""

    def __init__(self, port: int, osc_port: int) -> None:
        self._port, self._osc_port, self._rng = port, osc_port, np.random.default_rng(30)
        clip = generate_clip(generate_random_rig(self._rng), seed=30, sign_count=2)
        self._clip = signcast.Clip(clip.rig, 60, clip.rotations[:60], clip.root[:60])
        self._hello = messages.SourceHello(1, messages.to_skeleton(clip.rig))
        self._half_open_sockets: deque[socket.socket] = deque()
        self._url = ""

    def run(self, seconds: float) -> None:
        """Run each behaviour in rotation for `seconds`, and print how many were rejected."""
        behaviours = [
            self._play_clip,
            self._stop_reading,
            self._reset_mid_message,
            self._send_nans,
            self._play_over_osc,
            self._send_random_bytes,
            self._exceed_rate_limit,
        ]
        deadline, rejected_count = time.monotonic() + seconds, 0
        for index, run_behaviour in zip(count(), cycle(behaviours)):
            if time.monotonic() > deadline:
                print(f"{index} clients, of which {rejected_count} were rejected", flush=True)
                return
            self._url = f"ws://{LOOPBACK}:{self._port}/streams/client{index}"
            try:
                run_behaviour()
            except OSError, signcast.StreamError:
                rejected_count += 1
            time.sleep(0.5)

    def _play_clip(self, source_url: str | None = None) -> None:
        with (
            signcast.Receiver(self._url, generate_random_rig(self._rng)),
            signcast.Source(self._clip.rig, source_url or self._url) as source,
        ):
            source.play(self._clip)

    def _play_over_osc(self) -> None:
        self._play_clip(self._url.replace("ws", "osc", 1).replace(str(self._port), str(self._osc_port), 1))

    def _stop_reading(self) -> None:
        """Leave a receiver half open for minutes, so that the server's timeout has to close it."""
        self._half_open_sockets.append(
            open_raw_websocket(self._url, messages.ReceiverHello(1, encoding="json"))
        )
        if len(self._half_open_sockets) > _MAX_HALF_OPEN_SOCKETS:
            self._half_open_sockets.popleft().close()
        with signcast.Source(self._clip.rig, self._url) as source:
            source.play(self._clip, window=8)

    def _reset_mid_message(self) -> None:
        with open_raw_websocket(self._url, self._hello) as connection:
            connection.recv(4096)
            connection.sendall(encode_websocket_frame(bytes(100_000))[:50_000])
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

    def _send_nans(self) -> None:
        with open_raw_websocket(self._url, self._hello) as connection:
            connection.recv(4096)
            for index, value in enumerate([np.nan, np.inf, 0.0] * 5):
                pose = signcast.Pose(np.full_like(self._clip.rotations[0], value), self._clip.root[0])
                connection.sendall(
                    encode_websocket_frame(wire.encode_frames([Frame.from_pose(index / 60, pose)]))
                )
                time.sleep(1 / 60)

    def _send_random_bytes(self) -> None:
        for socket_type, port in ((socket.SOCK_STREAM, self._port), (socket.SOCK_DGRAM, self._osc_port)):
            with socket.socket(type=socket_type) as connection:
                connection.connect((LOOPBACK, port))
                connection.send(self._rng.bytes(1000))

    def _exceed_rate_limit(self) -> None:
        with open_raw_websocket(self._url, messages.DirectorHello(1)) as connection, suppress(OSError):
            connection.sendall(encode_websocket_frame('{"type":"ping"}') * 20_000)
            time.sleep(1)
