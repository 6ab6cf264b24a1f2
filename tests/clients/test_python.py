"""The Python client's reconnection, authentication and reports of dropped data."""

import time
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
from websockets.sync.server import serve

import signcast
from clients.python import connection
from clients.python import director as director_module
from clients.python import source as source_module
from realtime.protocols.messages import Ready
from realtime.protocols.websocket import SourceDecoder, encode_message
from realtime.runtime.auth import Tokens
from signcast import Director, Marker, Receiver, Source, StreamError
from tests.support.rigs import slice_clip
from tests.support.servers import (
    list_markers,
    receive_until_marker,
    run_server_process,
    run_test_server,
    wait_until,
)

Received = namedtuple("Received", "markers times")


def test_clients_reconnect_after_a_server_restart(short, monkeypatch):
    monkeypatch.setattr(source_module, "RESUME_TIMEOUT_SECONDS", 0.3)
    with run_server_process() as server:
        receiver, source = Receiver(server.get_url()), Source(short.rig, server.get_url())
        director, receiver_without_reconnect = (
            Director(server.get_url("queue"), short.rig),
            Receiver(server.get_url(), reconnect=False),
        )
        director.play(short)
        assert director.event(5).kind == "started"
    with receiver, director, receiver_without_reconnect:
        with pytest.raises(StreamError, match="closed"):
            receiver_without_reconnect.receive(5)
        with pytest.raises(TimeoutError):
            receiver.receive(0.5)
        assert not receiver.connected
        with pytest.raises(StreamError, match="closed"):
            director.wait()
        assert director.event().kind == "lost"
        assert not source.play(short)
        assert source.dropped_frame_count == len(short)
        with run_server_process(port=server.port), source:
            with pytest.raises(TimeoutError):
                receiver.receive(1)
            source.play(short)
            assert receiver.receive(5).time > len(short) / 60 - 0.01
            director.play(short)
            director.wait(10)


def test_source_raises_on_exit_if_still_disconnected(short, monkeypatch):
    monkeypatch.setattr(source_module, "RESUME_TIMEOUT_SECONDS", 0.3)
    with run_server_process() as server:
        source = Source(short.rig, server.get_url())
    with pytest.raises(StreamError, match="closed"), source:
        source.play(signcast.Clip(short.rig, 60, short.rotations[:9], short.root[:9]))


def test_publishing_and_watching_require_their_tokens(short, avatar, monkeypatch):
    with run_test_server({"a": avatar}, tokens=Tokens("all", "look")) as server:
        for token in (None, "wrong", "look"):
            for connect in (Source, lambda rig, url, token: Director(url, token=token)):
                with pytest.raises(StreamError, match="right to publish"):
                    connect(short.rig, server.get_url(), token=token)
        with pytest.raises(StreamError, match="right to watch"):
            Receiver(server.get_url())
        monkeypatch.setenv("SIGNCAST_TOKEN", "all")
        with (
            Receiver(server.get_url(), token="look") as receiver,
            Source(short.rig, server.get_url()) as source,
        ):
            source.send(0, short.rotations[0], short.root[0])
            assert receiver.receive(5).time == 0


@contextmanager
def run_interrupting_server(rig, message_count):
    """Yield the URL of a mock that closes its first connection after `message_count` messages, and each
    connection's markers and frame times."""
    connections = []

    def serve_source(websocket):
        websocket.recv()
        websocket.send(encode_message(Ready(1, [], 60, ())))
        connections.append(Received([], []))
        for data in islice(websocket, message_count if len(connections) == 1 else None):
            if isinstance(decoded := SourceDecoder(rig, ()).decode(data), list):
                connections[-1].times.extend(frame.time for frame in decoded)
            else:
                connections[-1].markers.append(decoded[1:])

    with serve(serve_source, "127.0.0.1", 0) as server, ThreadPoolExecutor() as pool:
        pool.submit(server.serve_forever)
        try:
            yield f"ws://127.0.0.1:{server.socket.getsockname()[1]}", connections
        finally:
            server.shutdown()


@pytest.mark.parametrize(("window", "message_count"), [(1, 12), (10, 4), (10, 6)])
def test_play_resumes_after_a_disconnection(signing, window, message_count):
    markers = [Marker(0, "caption", "Hello"), Marker(0, "gloss", "A"), Marker(0.45, "gloss", "B")]
    clip = replace(slice_clip(signing, 0, 30), fps=60, markers=markers)
    with (
        run_interrupting_server(clip.rig, message_count) as (url, connections),
        Source(clip.rig, url) as source,
    ):
        assert source.play(clip, window=window)
    first, second = connections
    np.testing.assert_allclose(sorted({*first.times, *second.times}), np.arange(30) / 60, atol=1e-9)
    assert second.markers == [("caption", "Hello"), ("gloss", "B")]
    assert source.dropped_frame_count == 0


def test_send_reports_dropped_frames_and_restores_lasting_markers(short):
    with run_interrupting_server(short.rig, 3) as (url, connections), Source(short.rig, url) as source:
        source.mark(0, "leftHand", "lost")
        source.mark(0, "gloss", "A")
        results = []
        while not (results and results[-1] and False in results):
            results.append(source.send(len(results) / 60, short.rotations[0], short.root[0]))
            assert source.connected == results[-1]
            time.sleep(0.02)
    assert source.dropped_frame_count == results.count(False)
    assert connections[1].markers == [("leftHand", "lost")]


@pytest.mark.parametrize("binary", [True, False])
def test_receiver_reports_dropped_frames_and_keeps_those_with_markers(
    short, avatar, monkeypatch, caplog, binary
):
    monkeypatch.setattr(connection, "MAX_UNREAD_FRAMES", 10)
    with run_test_server({"a": avatar}) as server, Receiver(server.get_url(), binary=binary) as receiver:
        with Source(short.rig, server.get_url()) as source:
            for index in range(30):
                source.mark(index / 60, "timecode", f"00:00:00:{index:02}")
            source.mark(29 / 60, "gloss", "LAST")
            source.send(np.arange(30) / 60, short.rotations[:30], short.root[:30])
            wait_until(lambda: server.registry.metrics.frames_sent > 40)
        frames = receive_until_marker(receiver, "gloss", "LAST")
        assert frames[-1].time == pytest.approx(29 / 60)
        assert len(list_markers(frames)) == 31
        assert 0 < 30 - len(frames) <= receiver.dropped_frame_count
    assert "frames have been dropped" in caplog.text


def test_director_reports_discarded_events(short, avatar, monkeypatch):
    monkeypatch.setattr(director_module, "MAX_UNREAD_EVENTS", 2)
    with run_test_server({"a": avatar}) as server, Director(server.get_url(), short.rig) as director:
        director.pause()
        utterance_ids = [director.play(short) for _ in range(3)]
        director.cancel()
        director.wait(10)
        with pytest.raises(StreamError, match="1 events were discarded"):
            director.event()
        assert [director.event().id for _ in range(2)] == utterance_ids[1:]
