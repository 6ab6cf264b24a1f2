"""The WebSocket protocol, over real sockets."""

import json
import socket
import struct
import time
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from dataclasses import replace

import numpy as np
import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from engines.motion.surface import SurfaceProportions
from engines.procedural.signing import generate_clip
from engines.style.presets import BUILT_IN_STYLES
from signcast import Receiver, Source, StreamError, retarget
from tests.support.rigs import add_skin, compute_max_angle_degrees, slice_clip
from tests.support.servers import receive_live_frames, run_test_server, send_hello


@pytest.fixture(scope="module")
def server(avatar, signing):
    with run_test_server({"first": avatar, "second": signing.rig}) as server:
        yield server


@pytest.fixture
def url(server, request):
    return server.get_url(f"s{abs(hash(request.node.name))}")


def build_json_skeleton(rig):
    rows = zip(rig.names, rig.parents, rig.offsets.tolist(), strict=True)
    joints = [{"name": name, "parent": parent, "offset": offset} for name, parent, offset in rows]
    for joint, end in rig.ends.items():
        joints[joint]["tip"] = end.tolist()
    return joints


def stream_clip(url, clip, *, binary=True, window=1, stride=None, **receiver_options):
    with (
        Receiver(url, binary=binary, **receiver_options) as receiver,
        Source(clip.rig, url, binary=binary) as source,
        ThreadPoolExecutor() as pool,
    ):
        frames = pool.submit(
            receive_live_frames, receiver, (len(clip) - 1) / clip.fps - (clip.fps > 60) / clip.fps
        )
        source.play(clip, window=window, stride=stride)
        return receiver, frames.result()


def assert_matches_offline_clip(frames, expected_clip):
    aligned_frames = [
        frame
        for frame in frames
        if abs(frame.time * expected_clip.fps - round(frame.time * expected_clip.fps)) < 1e-3
    ]
    indices = [round(frame.time * expected_clip.fps) for frame in aligned_frames]
    assert len(aligned_frames) >= min(len(expected_clip) // 2, len(frames))
    assert (
        compute_max_angle_degrees(
            [frame.rotations for frame in aligned_frames], expected_clip.rotations[indices]
        )
        < 0.01
    )
    np.testing.assert_allclose(
        [frame.root for frame in aligned_frames], expected_clip.root[indices], atol=1e-5
    )


@pytest.mark.parametrize(
    ("window", "stride", "binary"),
    [(1, 1, True), (1, 1, False), (32, 1, True), (32, 8, False), (32, 32, True)],
)
def test_streamed_output_matches_offline_retargeting(url, short, avatar, window, stride, binary):
    _, frames = stream_clip(url, short, window=window, stride=stride, binary=binary)
    np.testing.assert_allclose([frame.time for frame in frames], np.arange(len(short)) / 60)
    assert_matches_offline_clip(frames, retarget(short, avatar))


@pytest.mark.parametrize(("fps", "mode"), [(24, "interpolated"), (30, "interpolated"), (120, "direct")])
def test_other_source_rates_are_output_at_60_fps(url, signing, avatar, fps, mode):
    clip = slice_clip(generate_clip(signing.rig, 2, 2, fps), fps // 2, fps // 2 + fps + 1)
    receiver, frames = stream_clip(url, clip)
    assert receiver.status.mode == mode
    assert np.median(np.diff([frame.time for frame in frames])) == pytest.approx(1 / 60)
    assert_matches_offline_clip(frames, retarget(clip, avatar))


def test_receiver_can_declare_a_skeleton_and_request_normalized_rotations(url, short, avatar):
    receiver, frames = stream_clip(url, slice_clip(short, 0, 20), avatar=avatar, normalized=True)
    assert receiver.rig.names[:2] == ("hips", "spine")
    local_clip = retarget(short, avatar)
    expected = avatar.world_points(local_clip.rotations[19], local_clip.root[19])
    actual = receiver.rig.world_points(frames[-1].rotations, frames[-1].root)
    np.testing.assert_allclose([*actual.values()], [*expected.values()], atol=1e-4)


def test_binary_messages_match_the_documented_layout(url, short, avatar):
    with connect(url) as source, connect(url) as receiver:
        assert send_hello(receiver, type="receiver") == {
            "type": "ready",
            "version": 1,
            "avatars": ["first", "second"],
            "fps": 60,
            "styles": [*BUILT_IN_STYLES],
        }
        assert (
            send_hello(source, type="source", skeleton=build_json_skeleton(short.rig), face=["jawOpen"])[
                "type"
            ]
            == "ready"
        )
        values = [*short.root[0], *short.rotations[0].ravel(), 0.25]
        source.send(struct.pack(f"<BBHHHd{len(values)}f", 1, 0, 1, len(short.rig), 1, 1.8e9 + 0.001, *values))
        messages_by_type = {}
        while isinstance(data := receiver.recv(10), str):
            messages_by_type[json.loads(data)["type"]] = json.loads(data)
    assert messages_by_type["face"]["names"] == ["jawOpen"]
    assert messages_by_type["status"] == {"type": "status", "state": "live", "mode": "direct", "delay_ms": 0}
    assert [joint["name"] for joint in messages_by_type["avatar"]["skeleton"]] == list(avatar.names)
    assert struct.unpack_from("<BBHHHd", data) == (2, 1, len(avatar), 1, 0, 1.8e9 + 0.001)
    values = np.frombuffer(data, "<f4", offset=20)
    assert compute_max_angle_degrees(values[3:-1], retarget(short, avatar).rotations[0]) < 0.01
    assert values[-1] == 0.25


def test_face_weights_are_interpolated_with_the_body(url, short):
    with Receiver(url) as receiver, Source(short.rig, url, face=["a", "b"]) as source:
        source.send([0, 1 / 30], short.rotations[:2], short.root[:2], [[0, 1], [1, 1]])
        frames = receive_live_frames(receiver, 1 / 30)
    assert frames[0].face.names == ("a", "b")
    np.testing.assert_allclose([frame.face.weights for frame in frames], [[0, 1], [0.5, 1], [1, 1]])


def test_stalled_stream_holds_then_rests_and_blends_on_resuming(url, short):
    with Receiver(url, "second") as receiver, Source(short.rig, url) as source:
        source.send(0, short.rotations[40], short.root[40])
        frames = [receiver.receive(10)]
        while frames[-1].state != "resting":
            frames.append(receiver.receive(10))
        assert receiver.status.state == "resting"
        source.send(5, short.rotations[40], short.root[40])
        resumed_frame = receiver.receive(10)
    assert {frame.state for frame in frames[1:-1]} == {"stalled"}
    held_rotations = [frame.rotations for frame in frames if frame.time < 0.5]
    assert compute_max_angle_degrees(held_rotations, [frames[0].rotations] * len(held_rotations)) < 0.01
    positions = receiver.rig.world_points(frames[-1].rotations, frames[-1].root)
    assert max(positions["leftHand"][1], positions["rightHand"][1]) < positions["hips"][1]
    assert resumed_frame.state == "resuming"
    assert compute_max_angle_degrees(resumed_frame.rotations, frames[-1].rotations) < 1


def test_only_an_idle_source_can_be_replaced(url, short):
    with Source(short.rig, url) as live_source:
        live_source.send(np.arange(60) * 0.4, short.rotations[:60], short.root[:60])
        with pytest.raises(StreamError, match="already has a live source"):
            Source(short.rig, url)
    with connect(url + "2") as idle_source:
        send_hello(idle_source, type="source", skeleton=build_json_skeleton(short.rig))
        time.sleep(0.6)
        with Source(short.rig, url + "2"):
            assert "took over" in json.loads(idle_source.recv(10))["message"]


@pytest.mark.parametrize(
    ("message", "expected_error"),
    [
        ("{", "bad hello"),
        (b"\1", "must be JSON text"),
        ('{"type": "source", "version": 2, "new": 1}', "version 2 is not supported"),
        ('{"type": "source", "version": 1}', "--signer"),
        ('{"type": "receiver", "version": 1, "avatar": "../rig.glb"}', "expected one of ['first', 'second']"),
        ('{"type": "receiver", "version": 1, "avatr": "first"}', "unknown field `avatr`"),
        (
            '{"type": "source", "version": 1, "skeleton": [{"name": "a", "parent": 0, "offset": [0, 0, 0]}]}',
            "parent",
        ),
        ('{"a":' + "[" * 100_000, "bad hello"),
    ],
    ids=range(8),
)
def test_invalid_hello_returns_an_error_and_closes(url, message, expected_error):
    with connect(url) as client:
        client.send(message)
        assert expected_error in json.loads(client.recv(10))["message"]
        with pytest.raises(ConnectionClosed, match="1008"):
            client.recv(10)


def test_invalid_frames_return_errors_and_the_stream_continues(url, short, avatar):
    def encode_message(*changes):
        frame = {"time": 0, "rotations": short.rotations[0].tolist(), "root": short.root[0].tolist()}
        return json.dumps({"type": "frames", "frames": [frame | change for change in changes]})

    header = struct.pack("<BBHHHd", 1, 0, 1, 52, 0, 0)
    invalid_cases = [
        (encode_message({"rotations": [[0, 0, 0, 1]]}), "1 rotations"),
        (encode_message({"rotations": [[0, 0, 0, 0]] * 52}), "'hips' is zero"),
        (encode_message({}, {}), "must increase"),
        (encode_message({"time": 1.8e12}), "in seconds"),
        (encode_message(), "1 to 4096 frames"),
        (header + bytes(5), "860 bytes, not 21"),
        (header + np.full(211, np.nan, "<f4").tobytes(), "NaN"),
        (b"", "header"),
    ]
    with Receiver(url) as receiver, connect(url) as source:
        send_hello(source, type="source", skeleton=build_json_skeleton(short.rig))
        for data, expected_error in invalid_cases:
            source.send(data)
            assert expected_error in json.loads(source.recv(10))["message"]
        source.send(encode_message({}))
        assert (
            compute_max_angle_degrees(receiver.receive(10).rotations, retarget(short, avatar).rotations[0])
            < 0.01
        )


def test_slow_receiver_delays_no_other_and_skips_to_the_newest_frame(server, url, short):
    small_buffer_socket = socket.socket()
    small_buffer_socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    small_buffer_socket.connect(("127.0.0.1", server.port))
    with (
        connect(url, sock=small_buffer_socket, max_queue=1) as slow_receiver,
        Receiver(url) as fast_receiver,
        Source(short.rig, url) as source,
    ):
        send_hello(slow_receiver, type="receiver", encoding="json")
        for index in range(400):
            source.mark(index / 60, "caption" if index % 8 == 0 else "gloss", str(index))
            source.send(index / 60, short.rotations[0], short.root[0])
            assert receive_live_frames(fast_receiver, index / 60)[-1].time == index / 60
        times, marker_texts = [], []
        while not times or times[-1] < 399 / 60:
            if (message := json.loads(slow_receiver.recv(10)))["type"] == "frame":
                times.append(message["time"])
            elif message["type"] == "marker":
                marker_texts.append(message["text"])
    assert len(times) < 200
    assert marker_texts == [str(index) for index in range(400)]


def test_receivers_of_the_same_avatar_use_a_single_pipeline(short, avatar):
    with run_test_server({"a": avatar}) as server, Source(short.rig, server.get_url()) as source:
        with (
            Receiver(server.get_url()) as receiver,
            Receiver(server.get_url()),
            Receiver(server.get_url(), short.rig),
        ):
            source.send(0, short.rotations[0], short.root[0])
            receiver.receive(10)
        assert (server.fetch_metric("frames_retargeted_total"), server.fetch_metric("batches_total")) == (
            2,
            1,
        )


def test_source_and_receiver_skins_are_used(url, short, avatar):
    clip = replace(short, rig=add_skin(short.rig, SurfaceProportions(depths=(0.7, 0.7, 0.7))))
    wide_avatar = add_skin(avatar, SurfaceProportions(head=(2, 2, 2), depths=(2, 2, 2)))
    _, frames = stream_clip(url, clip, avatar=wide_avatar)
    expected_clip = retarget(clip, wide_avatar)
    assert compute_max_angle_degrees([frame.rotations for frame in frames], expected_clip.rotations) < 0.01
    assert compute_max_angle_degrees(retarget(short, avatar).rotations, expected_clip.rotations) > 2


@pytest.mark.parametrize(
    ("change", "expected_error"),
    [
        ({"triangles": [[0, 1, 7]]}, "vertex that does not exist"),
        ({"joints": [[0], [0], [999]]}, "joint that does not exist"),
        ({"weights": [[1], [1]]}, "a weight for each"),
        ({}, "both the head and the torso"),
    ],
)
def test_invalid_skin_returns_an_error(url, short, change, expected_error):
    skin = {
        "vertices": np.eye(3).tolist(),
        "triangles": [[0, 1, 2]],
        "joints": [[0]] * 3,
        "weights": [[1]] * 3,
    }
    with connect(url, proxy=None) as client:
        assert (
            expected_error
            in send_hello(
                client, type="receiver", skeleton=build_json_skeleton(short.rig), skin=skin | change
            )["message"]
        )


def test_face_is_mapped_and_unmapped_names_are_listed(url, short, avatar):
    custom_avatar = copy(avatar)
    custom_avatar.face_names = ("A", "Blink")
    with (
        Receiver(url, custom_avatar) as receiver,
        Source(short.rig, url, face=["jawOpen", "cheekPuff"]) as source,
    ):
        source.send(0, short.rotations[0], short.root[0], [0.5, 1])
        names, weights, lost = receiver.receive(5).face
    assert (names, weights.tolist(), lost) == (("A",), [0.5], ("cheekPuff",))


def test_late_receiver_gets_the_current_caption_and_an_invalid_marker_is_rejected(url, short):
    with Receiver(url) as early_receiver, Source(short.rig, url) as source:
        source.mark(0, "caption", "<b>hello</b>")
        source.send(0, short.rotations[0], short.root[0])
        early_receiver.receive(5)
        with Receiver(url) as late_receiver:
            assert [marker.text for marker in late_receiver.receive(5).markers] == ["<b>hello</b>"]
        with pytest.raises(StreamError, match="a kind among"):
            source.mark(0, "finished", "x")
