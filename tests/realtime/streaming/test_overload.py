"""Admission and shedding on a running server."""

import hashlib
import json
import math
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from urllib.error import HTTPError

import numpy as np
import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from benchmarks.misbehaving import encode_websocket_frame, open_raw_websocket
from clients.profiler.load_generator import LoadTarget
from clients.profiler.profile import measure_profile
from engines.retarget.pipeline import FrameCosts
from engines.synthesis.lexicon import Lexicon
from realtime.protocols.websocket import encode_message
from realtime.streaming import scheduler, stream_playback
from signcast import Receiver, Source, StreamError
from tests.support.servers import (
    is_frame_returned,
    receive_live_frames,
    run_test_server,
    send_hello,
    wait_until,
)
from tests.support.wire_messages import build_source_hello, encode_clip_frame

UNSTYLED_LOAD, STYLED_LOAD = 0.06, 0.12


@pytest.fixture
def fixed_capacity(monkeypatch):
    """Fix the capacity at 16 unstyled avatars or 8 styled ones, whatever this machine measures."""
    costs = FrameCosts(0, UNSTYLED_LOAD / 60, (STYLED_LOAD - UNSTYLED_LOAD) / 60)
    monkeypatch.setattr("realtime.server.warm_up_backend", lambda backend: costs)
    monkeypatch.setattr("realtime.runtime.admission.AdmissionController._update_capacity", lambda *_: 0)


def send_one_minute(source, clip):
    source.send(np.arange(3600) / 60, *(np.repeat(part[:1], 3600, 0) for part in (clip.rotations, clip.root)))


def start_stream(stack, url, clip):
    receiver = stack.enter_context(Receiver(url))
    send_one_minute(stack.enter_context(Source(clip.rig, url)), clip)
    receive_live_frames(receiver, 0.1)
    return receiver


def receive_outcome(client):
    """Return "served" at the first frame, or "retry" if the client is closed with a retryable error."""
    while isinstance(data := client.recv(10), str):
        if json.loads(data).get("retry"):
            with pytest.raises(ConnectionClosed, match="1013"):
                client.recv(10)
            return "retry"
    return "served"


@pytest.mark.usefixtures("fixed_capacity")
@pytest.mark.parametrize(
    ("other_count", "viewer_count", "served_count"), [(1, 5, 5), (1, 12, 6), (10, 12, 3)]
)
def test_viewers_of_a_resting_stream_are_counted_when_it_plays(
    short, avatar, other_count, viewer_count, served_count
):
    with run_test_server({"a": avatar}) as server, ExitStack() as stack:
        for index in range(other_count):
            start_stream(stack, server.get_url(f"other{index}"), short)
        viewers = []
        for index in range(viewer_count):
            viewers.append(stack.enter_context(connect(server.get_url(), max_queue=None)))
            reply = send_hello(viewers[-1], type="receiver", style="calm", style_strength=1 - index / 100)
            assert reply["type"] == "ready"
        send_one_minute(stack.enter_context(Source(short.rig, server.get_url())), short)
        outcomes = [receive_outcome(viewer) for viewer in viewers]
        assert outcomes == ["served"] * served_count + ["retry"] * (viewer_count - served_count)
        assert server.fetch_metric("receivers_turned_away_total") == viewer_count - served_count
        assert server.fetch_metric("streams_turned_away_total") == 0


@pytest.mark.usefixtures("fixed_capacity")
def test_full_server_rejects_a_new_avatar_and_accepts_a_shared_one(short, avatar):
    with run_test_server({"a": avatar}) as server, ExitStack() as stack:
        idle_receiver = stack.enter_context(Receiver(server.get_url("idle")))
        server.admission.capacity = 3.5 * UNSTYLED_LOAD
        server.admission._rejected_at = math.inf
        for index in range(3):
            start_stream(stack, server.get_url(f"s{index}"), short)
        with pytest.raises(StreamError, match="503"):
            Receiver(server.get_url("new"))
        with connect(server.get_url("idle")) as client:
            assert send_hello(client, **json.loads(encode_message(build_source_hello(short))))["retry"]
        with connect(server.get_url("s0")) as client:
            assert send_hello(client, type="receiver", method="solver")["retry"]
        with connect(server.get_url("s0"), max_queue=None) as client:
            assert send_hello(client, type="receiver")["type"] == "ready"
            client.send(json.dumps({"type": "style", "name": "calm"}))
            wait_until(lambda: "try again later" in str(client.recv(10)))
            assert receive_outcome(client) == "served"
        assert idle_receiver.status.state == "waiting"


def test_a_stream_at_rest_has_no_load(short, avatar):
    with run_test_server({"a": avatar}) as server, Receiver(server.get_url()):
        assert is_frame_returned(server.get_url(), short)
        assert server.admission.loads
        wait_until(lambda: not server.admission.loads)


@pytest.mark.parametrize("is_overloaded", [False, True])
def test_a_backlog_of_stale_frames_is_skipped_only_under_overload(short, avatar, monkeypatch, is_overloaded):
    monkeypatch.setattr("realtime.runtime.admission.AdmissionController.record_batch", lambda *_: 0)
    with (
        run_test_server({"a": avatar}) as server,
        Receiver(server.get_url()) as receiver,
        open_raw_websocket(server.get_url(), build_source_hello(short)) as raw_socket,
    ):
        server.admission.late_until = math.inf if is_overloaded else 0
        raw_socket.recv(4096)
        raw_socket.sendall(
            b"".join(encode_websocket_frame(encode_clip_frame(short, index)) for index in range(16))
        )
        receive_live_frames(receiver, 15 / 60)
        dropped_count = server.fetch_metric("frames_dropped_total")
        assert server.fetch_metric("frames_retargeted_total") + dropped_count == 16
        assert (dropped_count > 0) == is_overloaded


def slow_down_batches(monkeypatch, wait_for_batch):
    retarget_batch = scheduler.retarget_batch

    def retarget_slowly(pipelines):
        wait_for_batch(len(pipelines))
        retarget_batch(pipelines)

    monkeypatch.setattr(scheduler, "retarget_batch", retarget_slowly)


def test_an_overloaded_server_evicts_its_newest_streams(short, avatar, monkeypatch):
    def consume_cpu(frame_count):
        end = time.thread_time() + 0.003 * frame_count * (len(server.admission.loads) > 1)
        while time.thread_time() < end:
            hashlib.sha256(bytes(2**16))  # Releases the GIL, which the load generator needs.

    slow_down_batches(monkeypatch, consume_cpu)
    # On a busy machine the server gets too little of a core to shed load, which the next test covers.
    monkeypatch.setattr("realtime.runtime.admission._MIN_CPU_FRACTION", 0)
    monkeypatch.setattr(stream_playback, "ESTABLISHED_SECONDS", 1e6)
    with run_test_server({"a": avatar}) as server, ExitStack() as stack:
        start_stream(stack, server.get_url(), short)
        profile = measure_profile(LoadTarget(f"ws://127.0.0.1:{server.port}"), 12, 2)
        is_served = ~np.isnan(profile.latencies_ms[:, -20:]).all(axis=1)
        assert server.fetch_metric("streams_turned_away_total") == (~is_served).sum() > 6
        assert list(is_served) == sorted(is_served, reverse=True)
        assert server.registry.streams["default"].source is not None


def test_cpu_starved_server_reports_lateness_and_evicts_nothing(short, avatar, monkeypatch):
    monkeypatch.setattr(stream_playback, "ESTABLISHED_SECONDS", 1e6)
    with run_test_server({"a": avatar}) as server, ExitStack() as stack:
        for index in range(6):
            start_stream(stack, server.get_url(f"s{index}"), short)
        slow_down_batches(monkeypatch, lambda frame_count: time.sleep(0.03))
        wait_until(server.health.get_health_error)
        with pytest.raises(HTTPError, match="503") as response:
            server.fetch_text("/healthz")
        assert "late" in json.load(response.value)["status"]
        assert json.loads(server.fetch_text("/livez"))["status"] == "ok"
        assert server.fetch_metric("streams_turned_away_total") == 0


@pytest.mark.usefixtures("fixed_capacity")
@pytest.mark.parametrize(("spans", "accepted_count"), [([], 3), ([{"start": 0, "end": 0, "head": "nod"}], 2)])
def test_simultaneous_utterances_are_admitted_with_the_cost_of_their_queues(avatar, spans, accepted_count):
    def post_utterance(index):
        body = {"glosses": ["fs-A", {"pause": 10}], "spans": spans}
        return server.send_request("POST", f"/streams/s{index}/utterances", body).status

    with (
        run_test_server({"a": avatar}, lexicon=Lexicon(None, alphabet="asl")) as server,
        ExitStack() as stack,
    ):
        for index in range(6):
            stack.enter_context(Receiver(server.get_url(f"s{index}")))
        server.admission.capacity = 4.2 * UNSTYLED_LOAD  # Four live streams would fit.
        server.admission._rejected_at = math.inf
        with ThreadPoolExecutor(6) as pool:
            statuses = [*pool.map(post_utterance, range(6))]
        assert 1 <= statuses.count(202) <= accepted_count
        assert set(statuses) == {202, 503}
        assert sum(server.admission.loads.values()) <= server.admission.capacity
