"""Version 1 of the WebSocket protocol and the HTTP paths, through a client that shares no product code."""

import itertools
import json
import re
import struct
import time

import numpy as np
import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from tests.compatibility.support import (
    FIXTURE_DIRECTORY,
    ROTATION_TOLERANCE_DEGREES,
    TIMEOUT_SECONDS,
    build_json_frames,
    build_skeleton,
    compute_max_angle_degrees,
    find_missing,
    receive_until,
    send_json,
    start_server,
)

STATE_NUMBERS = {"live": 1, "stalled": 2, "resting": 3, "resuming": 4}
FRAME_HEADER = struct.Struct("<BBHHHdf")


@pytest.fixture(scope="module")
def body():
    """A hello's `skeleton` and `skin`, as the release's Python client sent them."""
    return json.loads((FIXTURE_DIRECTORY / "body.json").read_text())


def receive_binary_frame(websocket):
    while isinstance(data := websocket.recv(TIMEOUT_SECONDS), str):
        pass
    return data


def test_ready_and_error_fields(endpoint):
    with connect(endpoint.get_stream_url("hello"), proxy=None) as websocket:
        send_json(websocket, type="receiver", version=1, avatar="avatar", token="unused")
        ready = receive_until(websocket, type="ready", version=1, avatars=["avatar"], fps=60)
        assert not find_missing("calm emphatic proud shy elderly", ready["styles"])
    with connect(endpoint.get_stream_url("hello"), proxy=None) as websocket:
        send_json(websocket, type="receiver", version=1, avatar="unknown")
        assert "unknown" in receive_until(websocket, type="error")["message"]


def test_retry_field_and_close_code():
    """The late connection opens below the stream limit, and sends its hello once the limit is reached."""
    with (
        start_server("--port=0", "--max-streams=1") as server,
        connect(server.get_stream_url("late"), proxy=None) as late,
        server.open_session("early", "receiver"),
    ):
        send_json(late, type="receiver", version=1)
        assert json.loads(late.recv(TIMEOUT_SECONDS)).items() >= {"type": "error", "retry": True}.items()
        with pytest.raises(ConnectionClosed) as raised:
            late.recv(TIMEOUT_SECONDS)
    assert raised.value.rcvd.code == 1013


@pytest.mark.parametrize(
    ("role", "fields"),
    [
        ("source", {"face": ["jawOpen"]}),
        ("director", {}),
        ("receiver", {"face": "arkit", "rotations": "local", "encoding": "binary", "method": "full"}),
        (
            "receiver",
            {"face": ["jawOpen"], "rotations": "normalized", "encoding": "json", "method": "network"},
        ),
        ("receiver", {"method": "solver", "style": "calm", "style_strength": 0.5, "plain_style": True}),
        ("receiver", {"method": "copy", "original": False}),
    ],
)
def test_hello_fields(endpoint, body, role, fields):
    """The server refuses unknown fields, so `ready` shows that it knows all of these."""
    with connect(endpoint.get_stream_url("hello"), proxy=None) as websocket:
        send_json(websocket, type=role, version=1, token="unused", **body, **fields)
        message = json.loads(websocket.recv(TIMEOUT_SECONDS))
    assert message["type"] == "ready", message


def test_stored_body_has_every_joint_and_skin_field(body):
    assert not find_missing("name parent offset rotation bone tip", itertools.chain(*body["skeleton"]))
    assert not find_missing("vertices triangles joints weights height", body["skin"])


def test_receiver_message_fields(endpoint, release_clip, release_avatar):
    fields = {"skeleton": build_skeleton(release_avatar), "face": ["jawOpen"], "encoding": "json"}
    with endpoint.open_session("json", "receiver", **fields) as receiver:
        skeleton = receive_until(receiver, type="avatar")["skeleton"]
        assert not find_missing("name parent offset rotation bone tip", itertools.chain(*skeleton))
        receive_until(receiver, type="status", state="waiting", mode="direct", delay_ms=0)
        send_json(receiver, type="style", name="calm", strength=0.5, plain=False)
        send_json(receiver, type="ping")
        receive_until(receiver, type="ping")
        with endpoint.open_session("json", "source", face=["jawOpen", "cheekPuff"]) as source:
            send_json(source, type="frames", frames=build_json_frames(release_clip, [3.0], face=[0.5, 0.25]))
            receive_until(receiver, type="face", names=["jawOpen"], lost=["cheekPuff"])
            frame = receive_until(receiver, type="frame", time=3.0, state="live", face=[0.5])
    assert not find_missing("latency_ms root rotations", frame)


def test_source_marker_kinds(endpoint, release_clip):
    markers = {"gloss": "HELLO", "caption": "Hello", "timecode": "10:00:00:00"}
    markers |= {"body": "live", "leftHand": "stalled", "rightHand": "lost", "face": "lost"}
    with (
        endpoint.open_session("markers", "receiver") as receiver,
        endpoint.open_session("markers", "source") as source,
    ):
        for kind, text in markers.items():
            send_json(source, type="marker", time=1.5, kind=kind, text=text)
        send_json(source, type="frames", frames=build_json_frames(release_clip, [1.5]))
        received = [receive_until(receiver, type="marker", time=1.5) for _ in markers]
    assert {marker["kind"]: marker["text"] for marker in received} == markers


def test_binary_frame_layouts(endpoint, release_clip):
    rotations, root = release_clip.rotations[0], release_clip.root[0]
    values = np.concatenate([root, rotations, [0.5]], axis=None).astype("<f4")
    with (
        endpoint.open_session(
            "binary", "source", skeleton=build_skeleton(release_clip.rig), face=["jawOpen"]
        ) as source,
        endpoint.open_session("binary", "receiver", original=True) as receiver,
    ):
        receive_until(receiver, type="avatar")
        source.send(struct.pack("<BBHHHd", 1, 0, 1, len(rotations), 1, 7.25) + values.tobytes())
        data = receive_binary_frame(receiver)
    *header, latency_ms = FRAME_HEADER.unpack_from(data)
    assert header == [2, 1, len(rotations), 1, 0, 7.25]
    assert 0 <= latency_ms < 1000 * TIMEOUT_SECONDS
    received = np.frombuffer(data, "<f4", offset=FRAME_HEADER.size)
    assert compute_max_angle_degrees(received[3:-1].reshape(-1, 4), rotations) < ROTATION_TOLERANCE_DEGREES
    assert [*received[:3], received[-1]] == pytest.approx([*root, 0.5], abs=1e-4)


def test_state_names_and_numbers(endpoint, release_clip):
    with (
        endpoint.open_session("states", "receiver", encoding="json") as json_receiver,
        endpoint.open_session("states", "receiver", encoding="binary") as binary_receiver,
        endpoint.open_session("states", "source") as source,
    ):
        send_json(source, type="frames", frames=build_json_frames(release_clip, [0.0]))
        for state in ("live", "stalled", "resting"):
            receive_until(json_receiver, type="frame", state=state)
        send_json(source, type="frames", frames=build_json_frames(release_clip, [2.0]))
        receive_until(json_receiver, type="frame", state="resuming")
        numbers = {}
        while len(numbers) < len(STATE_NUMBERS):
            numbers[receive_binary_frame(binary_receiver)[1]] = None
    assert [*numbers] == [*STATE_NUMBERS.values()]


def test_windows_mode(endpoint, release_clip):
    with (
        endpoint.open_session("windows", "receiver") as receiver,
        endpoint.open_session("windows", "source") as source,
    ):
        send_json(
            source, type="frames", frames=build_json_frames(release_clip, [index / 60 for index in range(30)])
        )
        assert receive_until(receiver, type="status", state="live")["mode"] == "windows"


def test_interpolated_mode(endpoint, release_clip):
    """A 20 fps source is interpolated. Jitter on a busy machine can buffer it instead, so this retries."""
    modes = []
    while "interpolated" not in modes:
        assert len(modes) < 20, modes
        with (
            endpoint.open_session(f"slow-{len(modes)}", "receiver") as receiver,
            endpoint.open_session(f"slow-{len(modes)}", "source") as source,
        ):
            for frame in build_json_frames(release_clip, [index / 20 for index in range(8)]):
                send_json(source, type="frames", frames=[frame])
                time.sleep(1 / 20)
            modes.append(receive_until(receiver, type="status", state="stalled")["mode"])


def test_buffered_mode():
    with (
        start_server("--port=0", "--demo", "--delay-ms=100") as server,
        server.open_session("default", "receiver") as receiver,
    ):
        assert receive_until(receiver, type="status", state="live")["mode"] == "buffered"


def test_director_requests_and_events(endpoint, release_clip):
    with (
        endpoint.open_session("queue", "receiver") as receiver,
        endpoint.open_session("queue", "director", skeleton=build_skeleton(release_clip.rig)) as director,
    ):
        send_json(director, type="control", action="speed", speed=4)
        frames = build_json_frames(release_clip, [index / 15 for index in range(15)], face=[0.5])
        markers = [{"time": 0.5, "kind": "gloss", "text": "YOU"}]
        send_json(director, type="play", id="a", frames=frames, face=["jawOpen"], markers=markers)
        for kind in ("queued", "started", "finished"):
            receive_until(director, type="event", kind=kind, id="a")
        receive_until(receiver, type="status", mode="queue")
        send_json(director, type="play", id="b", glosses=["UNKNOWN"])
        assert "UNKNOWN" in receive_until(director, type="event", kind="refused", id="b")["message"]
        send_json(director, type="play", id="c", glosses=["HELLO"] * 30, caption="Hello", interrupt=False)
        receive_until(director, type="event", kind="started", id="c")
        send_json(director, type="control", action="pause")
        send_json(director, type="play", id="d", glosses=["HELLO"] * 50)
        receive_until(director, type="event", kind="full", id="d")
        send_json(director, type="control", action="resume")
        send_json(director, type="control", action="cancel")
        receive_until(director, type="event", kind="cancelled", id="c")
        for kind, text in (("finished", "a"), ("started", "c"), ("cancelled", "c")):
            receive_until(receiver, type="marker", kind=kind, text=text)


def test_http_paths(endpoint):
    assert json.loads(endpoint.fetch_text("/healthz")).items() >= {"status": "ok", "backend": "onnx"}.items()
    assert "<html" in endpoint.fetch_text("/?stream=default&avatar=avatar")
    assert endpoint.fetch_text("/timings")


def test_metric_names(endpoint):
    text = endpoint.fetch_text("/metrics")
    counters = """
        signcast_frames_received_total signcast_frames_retargeted_total signcast_frames_sent_total
        signcast_frames_dropped_total signcast_batches_total signcast_bad_messages_total
        signcast_streams_turned_away_total process_cpu_seconds_total
    """
    gauges = "signcast_streams signcast_receivers signcast_connections process_resident_memory_bytes"
    for names, metric_type in ((counters, "counter"), (gauges, "gauge")):
        assert not find_missing(names, re.findall(rf"^# TYPE (\w+) {metric_type}$", text, re.MULTILINE))
        assert not find_missing(names, re.findall(r"^(\w+) \S+$", text, re.MULTILINE))
    assert "# TYPE signcast_stage_seconds histogram" in text
    for series in ("bucket", "sum", "count"):
        stages = re.findall(rf'^signcast_stage_seconds_{series}{{.*?stage="(\w+)"', text, re.MULTILINE)
        assert not find_missing("decode wait inference encode send", stages)
