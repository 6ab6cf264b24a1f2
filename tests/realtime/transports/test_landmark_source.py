"""A WebSocket source that sends landmarks."""

import json
from contextlib import contextmanager

import numpy as np
import pytest
from websockets.sync.client import connect

from engines.evaluation.metrics import JointTrajectories, compute_metrics
from realtime.runtime.auth import Tokens
from signcast import Clip, Receiver, Source
from tests.support.mock_devices import encode_landmark_frames
from tests.support.rigs import slice_clip
from tests.support.servers import run_test_server

TIMEOUT_SECONDS = 30


@pytest.fixture(scope="module")
def server(avatar):
    with run_test_server({"avatar": avatar}, tokens=Tokens("publish", "watch")) as server:
        yield server


@pytest.fixture
def frame(short):
    return json.loads(next(encode_landmark_frames(short))[0])


@contextmanager
def open_source(server, stream, **fields):
    """Yield a socket, and the server's response to its hello."""
    with connect(server.get_url(stream), proxy=None) as socket:
        hello = {"type": "source", "version": 1, "landmarks": True, "token": "publish"}
        yield socket, exchange_message(socket, hello | fields)


def exchange_message(socket, message):
    socket.send(json.dumps(message))
    return json.loads(socket.recv(TIMEOUT_SECONDS))


def test_landmarks_drive_the_avatar_and_report_a_missing_hand(server, short, frame):
    with (
        Receiver(server.get_url("pose"), token="watch") as receiver,
        open_source(server, "pose", face=["cheekPuff"]) as (socket, _),
    ):
        for index in range(2):
            socket.send(json.dumps(frame | {"time": index / 60, "left_hand": None, "face": {"cheekPuff": 1}}))
        assert exchange_message(socket, {"type": "ping"}) == {"type": "ping"}
        while (output := receiver.receive(timeout=TIMEOUT_SECONDS)).time < 1 / 60:
            pass
        assert receiver.tracking["leftHand"] == "lost" != receiver.tracking["rightHand"]
        result = Clip(receiver.rig, 60, output.rotations[None], output.root[None])
    metrics = compute_metrics(JointTrajectories(slice_clip(short, 0, 1)), JointTrajectories(result))
    assert np.reshape(metrics["handshape_deg"], (2, -1))[1].mean() < 10
    assert "cheekPuff" in (*output.face.names, *output.face.lost)


def test_watch_token_cannot_publish_landmarks(server):
    with open_source(server, "token", token="watch") as (_, response):
        assert response["code"] == "token"


def test_live_source_is_not_replaced(server, short):
    with Source(short.rig, server.get_url("busy"), token="publish") as source:
        source.send(np.arange(len(short)), short.rotations, short.root)
        while not server.registry.metrics.frames_received >= len(short):
            server.fetch_text("/healthz")
        with open_source(server, "busy") as (_, response):
            assert "already has a live source" in response["message"]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"pose": [[0, 0, 0]] * 33}, "shoulder landmarks are 0 apart"),
        ({"left_hand": [[0, 0, 0]]}, "left_hand"),
        ({"face": {"undeclared": 1}}, "does not list the blend shape 'undeclared'"),
        ({"face": {"x" * 2**16: 1}}, "the limit is 65,536"),
    ],
)
def test_invalid_frame_is_reported_and_the_connection_stays(server, frame, fields, expected):
    with open_source(server, f"invalid{len(expected)}") as (socket, _):
        assert expected in exchange_message(socket, frame | fields)["message"]
        assert exchange_message(socket, {"type": "ping"}) == {"type": "ping"}


def test_frames_beyond_the_rate_limit_are_dropped(server):
    with open_source(server, "rate") as (socket, _):
        dropped_count = server.registry.metrics.frames_dropped
        for index in range(1000):
            socket.send(json.dumps({"time": index}))
        exchange_message(socket, {"type": "ping"})
        assert server.registry.metrics.frames_dropped - dropped_count > 100
