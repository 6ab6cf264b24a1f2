"""Boundary tests for each of the server's limits."""

import json

import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from realtime.protocols import messages
from realtime.protocols import websocket as wire
from realtime.runtime.admission import (
    Limits,
)
from realtime.runtime.rate_limiter import MAX_BURST_MESSAGES, MESSAGES_PER_SECOND, RateLimiter
from realtime.streaming import marker_queue
from realtime.streaming.settings import VmcIn
from signcast import Receiver, Source, StreamError
from tests.support.servers import is_frame_returned, run_test_server, send_hello, wait_until


def test_stream_count_is_limited(short, avatar):
    with run_test_server({"a": avatar}, limits=Limits(streams=2)) as server:
        with Receiver(server.get_url("one")), Receiver(server.get_url("two")):
            with pytest.raises(StreamError, match=r"503: stream limit reached \(--max-streams=2\)"):
                Receiver(server.get_url("three"))
            assert is_frame_returned(server.get_url("two"), short)
        wait_until(lambda: server.fetch_metric("streams") < 2)
        assert is_frame_returned(server.get_url("three"), short)


def test_connection_count_is_limited(short, avatar):
    with run_test_server({"a": avatar}, limits=Limits(connections=2)) as server:
        with (
            Receiver(server.get_url()),
            Receiver(server.get_url()),
            pytest.raises(StreamError, match="--max-connections=2"),
        ):
            Receiver(server.get_url())
        wait_until(lambda: server.fetch_metric("connections") == 0)
        assert is_frame_returned(server.get_url(), short)


def test_message_size_is_limited(avatar):
    text = json.dumps({"type": "receiver", "version": 1}).ljust(wire.MAX_MESSAGE_BYTES)
    with run_test_server({"a": avatar}) as server:
        with connect(server.get_url()) as client:
            client.send(text)
            assert json.loads(client.recv(20))["type"] == "ready"
        with connect(server.get_url()) as client, pytest.raises(ConnectionClosed):
            client.send(text + " ")
            client.recv(20)


def test_rate_limiter_allows_the_steady_rate_and_one_burst():
    steady_limiter, burst_limiter = RateLimiter(), RateLimiter()
    assert all(
        steady_limiter.try_acquire(index / MESSAGES_PER_SECOND) for index in range(10 * MAX_BURST_MESSAGES)
    )
    assert sum(burst_limiter.try_acquire(0) for _ in range(2 * MAX_BURST_MESSAGES)) == pytest.approx(
        MAX_BURST_MESSAGES, abs=1
    )
    assert burst_limiter.try_acquire(0.01)


def test_rate_limit_allows_a_burst_and_closes_a_sustained_excess(short, avatar):
    with run_test_server({"a": avatar}) as server, connect(server.get_url(), max_queue=None) as client:
        send_hello(client, type="director")
        for _ in range(MAX_BURST_MESSAGES - 100):
            client.send('{"type":"ping"}')
        assert {client.recv(10) for _ in range(MAX_BURST_MESSAGES - 100)} == {'{"type":"ping"}'}
        with pytest.raises(ConnectionClosed):
            for _ in range(200_000):
                client.send('{"type":"ping"}')
        assert is_frame_returned(server.get_url(), short)


def test_pending_marker_count_is_limited(short, avatar, monkeypatch):
    monkeypatch.setattr(marker_queue, "MAX_PENDING_MARKERS", 3)
    with run_test_server({"a": avatar}) as server, connect(server.get_url()) as client:
        client.send(wire.encode_message(messages.SourceHello(1, messages.to_skeleton(short.rig))))
        client.recv(10)
        for timestamp in range(4):
            client.send(wire.encode_message(messages.MarkerMessage(timestamp, "gloss", "A")))
        assert "already waiting" in client.recv(10)
        assert server.fetch_metric("bad_messages_total") == 1


def test_hello_timeout_is_reported_and_closes_the_connection(avatar, monkeypatch):
    monkeypatch.setattr("realtime.transports.websocket_session._HELLO_TIMEOUT_SECONDS", 0.1)
    with run_test_server({"a": avatar}) as server, connect(server.get_url()) as client:
        assert "no hello arrived within 0.1 s" in client.recv(10)
        with pytest.raises(ConnectionClosed, match="1008"):
            client.recv(10)


def test_osc_sender_is_told_when_it_exceeds_the_rate_limit(short, avatar, monkeypatch):
    monkeypatch.setattr("realtime.runtime.rate_limiter._MESSAGE_SECONDS", 100)
    monkeypatch.setattr("realtime.runtime.rate_limiter._BURST_SECONDS", 350)
    with run_test_server({"a": avatar}, vmc_in=[VmcIn(0)]) as server:
        url = f"osc://127.0.0.1:{server.osc_ports[0]}/streams/a"
        with pytest.raises(StreamError, match="rate limit"), Source(short.rig, url) as source:
            source.play(*[short] * 10)
        wait_until(lambda: server.registry.metrics.frames_received == 3)
