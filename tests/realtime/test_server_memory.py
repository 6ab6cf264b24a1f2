"""Closed connections and dropped streams are freed by reference counting alone."""

import gc
import socket
import struct
import sys
import weakref
from contextlib import suppress

import numpy as np
import pytest
from websockets.exceptions import ConnectionClosed
from websockets.server import ServerProtocol
from websockets.sync.client import connect

from benchmarks.misbehaving import encode_websocket_frame, open_raw_websocket
from engines.motion.rig import Rig
from engines.retarget.pipeline import FramePipeline
from engines.synthesis.lexicon import Lexicon
from realtime.playback.player import Player
from realtime.protocols import messages
from realtime.streaming.avatar_pipeline import AvatarPipeline
from realtime.streaming.stream import Stream
from realtime.transports.websocket_connection import WebSocketServerConnection
from realtime.transports.websocket_session import WebSocketSession
from signcast import Director, Receiver, Source
from tests.support.servers import (
    receive_live_frames,
    receive_until_marker,
    run_test_server,
    send_hello,
    wait_until,
)
from tests.support.wire_messages import build_source_hello, encode_clip_frame

TRACKED_CLASSES = (
    ServerProtocol,
    WebSocketServerConnection,
    WebSocketSession,
    Stream,
    Player,
    AvatarPipeline,
    FramePipeline,
)


def play_frames(server, clip):
    with (
        Receiver(server.get_url(), clip.rig, style="calm") as receiver,
        Receiver(server.get_url(), clip.rig, style="calm") as restyled_receiver,
        Source(clip.rig, server.get_url()) as source,
    ):
        source.send(np.arange(len(clip)) / 60, clip.rotations, clip.root)
        receive_live_frames(receiver, 0.1)
        restyled_receiver.set_style(None)
        receive_live_frames(restyled_receiver, 0.3)


def play_utterance(server, clip):
    with Receiver(server.get_url()) as receiver, Director(server.get_url(), clip.rig) as director:
        director.play(clip)
        receive_live_frames(receiver, 0.1)


def send_bad_messages(server, clip):
    with connect(server.get_url()) as client:
        assert send_hello(client, type="receiver", avatar="unknown")["type"] == "error"
    with connect(server.get_url()) as client, suppress(ConnectionClosed):
        client.send(b"\xff", text=True)
        client.recv(10)
    with open_raw_websocket(server.get_url(), build_source_hello(clip)) as raw_socket:
        raw_socket.recv(4096)
        raw_socket.sendall(encode_websocket_frame(bytes(200)) + b"\xff" * 20)
        raw_socket.recv(4096)


def reset_connections(server, clip):
    for client_hello in (build_source_hello(clip), messages.ReceiverHello(1)):
        with open_raw_websocket(server.get_url(), client_hello) as raw_socket:
            raw_socket.recv(4096)
            raw_socket.sendall(encode_websocket_frame(encode_clip_frame(clip, 0))[:200])
            raw_socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


def send_http_requests(server, clip):
    server.fetch_text("/healthz")
    for request in (b"", b"not HTTP\r\n\r\n", b"GET /streams/a HTTP/1.1\r\n\r\n"):
        with socket.create_connection(("127.0.0.1", server.port), 10) as raw_socket:
            raw_socket.sendall(request)
            raw_socket.shutdown(socket.SHUT_WR)
            raw_socket.recv(4096)


@pytest.mark.parametrize("loop_name", ["asyncio"] + ["uvloop"] * (sys.platform != "win32"))
@pytest.mark.parametrize(
    "run_clients", [play_frames, play_utterance, send_bad_messages, reset_connections, send_http_requests]
)
def test_objects_are_freed_after_clients_disconnect(
    short, avatar, monkeypatch, request, loop_name, run_clients
):
    references = []

    def track_instances(tracked_class):
        initialize = tracked_class.__init__

        def initialize_and_track(self, *args, **kwargs):
            references.append(weakref.ref(self))
            initialize(self, *args, **kwargs)

        monkeypatch.setattr(tracked_class, "__init__", initialize_and_track)

    # Captured log records would hold their exceptions, and through those the connections.
    monkeypatch.setattr("logging.Logger.handle", lambda *_: None)
    request.addfinalizer(gc.enable)
    gc.disable()
    with run_test_server({"a": avatar}, pytest.importorskip(loop_name).new_event_loop) as server:
        for tracked_class in TRACKED_CLASSES:
            track_instances(tracked_class)
        run_clients(server, short)
        with suppress(AssertionError):
            wait_until(lambda: not any(reference() for reference in references), 5)
        assert references
        assert [type(reference()).__name__ for reference in references if reference()] == []


def test_spelled_words_leave_no_copies_of_rigs(avatar):
    def count_rigs():
        return sum(type(instance) is Rig for instance in gc.get_objects())

    rig_counts = []
    with (
        run_test_server({"a": avatar}, lexicon=Lexicon(None, alphabet="asl")) as server,
        Receiver(server.get_url()) as receiver,
        Director(server.get_url()) as director,
    ):
        for glosses in (["fs-A"], ["fs-BA", "fs-CA", "fs-DA", "fs-EA"]):
            director.play(glosses, interrupt=True)
            receive_until_marker(receiver, "gloss", glosses[0])
            gc.collect()
            rig_counts.append(count_rigs())
    assert rig_counts[1] <= rig_counts[0]
