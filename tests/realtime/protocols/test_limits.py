"""Boundary tests for each limit of the protocol parsers."""

import json

import lz4.frame
import numpy as np
import pytest

from clients.relay.devices.rokoko import MAX_LZ4_BYTES, RokokoDecoder
from engines.motion.rig import MAX_JOINTS
from realtime.protocols import messages, osc, osc_windows, websocket
from realtime.protocols.types import (
    MAX_FACE_NAMES,
    MAX_WINDOW_FRAMES,
    Frame,
    OutputFrame,
    StreamError,
)
from realtime.protocols.vmc_layouts import VmcLayoutCache
from realtime.protocols.vmc_reader import VmcReader
from signcast import Pose
from tests.fuzzing.samples import MINIMAL_RIG


def build_window(count):
    return [
        Frame.from_pose(frame / 60, Pose(MINIMAL_RIG.rest_rotations, np.zeros(3))) for frame in range(count)
    ]


def read_osc_windows(datagrams):
    reader = osc_windows.WindowReader(MINIMAL_RIG)
    windows = [reader.feed(message, 0) for datagram in datagrams for message in osc.read_messages(datagram)]
    return reader, [frame for raw in windows for frame in reader.decode_frames(raw)]


def round_trip_hello(**fields):
    return websocket.decode_hello(websocket.encode_message(messages.SourceHello(1, **fields)))


@pytest.mark.parametrize(
    "send",
    [
        lambda frames: websocket.SourceDecoder(MINIMAL_RIG, ()).decode(websocket.encode_frames(frames)),
        lambda frames: websocket.SourceDecoder(MINIMAL_RIG, ()).decode(
            websocket.encode_frames(frames, False)
        ),
        lambda frames: read_osc_windows(osc_windows.write_window("s", 1, frames))[1],
    ],
    ids=["binary", "JSON", "OSC"],
)
def test_window_frame_count_is_limited(send):
    assert len(send(build_window(MAX_WINDOW_FRAMES))) == MAX_WINDOW_FRAMES
    with pytest.raises(StreamError, match="4096"):
        send(build_window(MAX_WINDOW_FRAMES + 1))


def build_padded_skeleton(count):
    return messages.to_skeleton(MINIMAL_RIG) + [messages.Joint("x", 0, (0, 0, 0))] * (
        count - len(MINIMAL_RIG)
    )


def encode_osc_skeleton(count):
    for index, joint in enumerate(build_padded_skeleton(count)):
        values = index, count, joint.name, joint.parent, *map(float, (*joint.offset, *joint.rotation))
        yield osc.build_message(osc_windows.JOINT, "siisifffffff", "s", *values)


@pytest.mark.parametrize(
    "declare",
    [
        lambda count: messages.to_rig(round_trip_hello(skeleton=build_padded_skeleton(count)).skeleton),
        lambda count: read_osc_windows(encode_osc_skeleton(count))[0].get_skeleton().get_rig(),
    ],
    ids=["WebSocket", "OSC"],
)
def test_joint_count_is_limited(declare):
    assert len(declare(MAX_JOINTS)) == MAX_JOINTS
    with pytest.raises(StreamError, match="2048"):
        declare(MAX_JOINTS + 1)


def test_osc_window_value_count_is_limited():
    max_frame_count = osc_windows.MAX_WINDOW_VALUES // (3 + 4 * MAX_JOINTS)
    reader, _ = read_osc_windows(encode_osc_skeleton(MAX_JOINTS))

    def begin_window(count):
        reader.feed(
            *osc.read_messages(
                osc.build_message(osc_windows.FRAME, "siiifif", "s", 1, 0, count, 0.0, 0, 0.0)
            ),
            0,
        )

    begin_window(max_frame_count)
    assert reader.pending
    with pytest.raises(StreamError, match=f"at most {max_frame_count}"):
        begin_window(max_frame_count + 1)


def read_vmc_face_names(names):
    reader = VmcReader(None)
    for name in names:
        reader.feed(*osc.read_messages(osc.build_message("/VMC/Ext/Blend/Val", "sf", name, 0.0)), 0)


@pytest.mark.parametrize(
    "declare",
    [
        lambda names: round_trip_hello(face=names),
        lambda names: read_osc_windows(osc_windows.write_skeleton("s", MINIMAL_RIG, names)),
        read_vmc_face_names,
    ],
    ids=["WebSocket", "OSC", "VMC"],
)
def test_face_name_count_and_length_are_limited(declare):
    names = tuple(map(str, range(MAX_FACE_NAMES)))
    declare(("n" * messages.MAX_NAME_LENGTH, *names[1:]))
    for invalid_names in ((*names, "more"), ("n" * (messages.MAX_NAME_LENGTH + 1),)):
        with pytest.raises(StreamError, match="256"):
            declare(invalid_names)


def test_skin_vertex_count_is_limited():
    def declare(count):
        return round_trip_hello(skin=messages.SkinMessage([(0, 0, 0)] * count, [], [], [])).skin

    assert len(declare(messages.MAX_SKIN_VERTICES).vertices) == messages.MAX_SKIN_VERTICES
    with pytest.raises(StreamError, match="100000"):
        declare(messages.MAX_SKIN_VERTICES + 1)


@pytest.mark.parametrize("read", [osc.read_messages, VmcLayoutCache().read], ids=["plain", "by layout"])
def test_bundle_nesting_depth_is_limited(read):
    packet = osc.build_message("/VMC/Ext/Blend/Val", "sf", "A", 0.5)
    for _ in range(osc.MAX_NESTING):
        (packet,) = osc.pack_bundles([packet])
    assert [message.header.address for message in read(packet)] == ["/VMC/Ext/Blend/Val"]
    with pytest.raises(StreamError, match="nested more than 8 deep"):
        [*read(*osc.pack_bundles([packet]))]


def test_lz4_decompressed_size_is_limited():
    actor = {"name": "a", "meta": {"hasFace": True}, "face": {"jawOpen": 50}}
    text = json.dumps({"scene": {"timestamp": 1, "actors": [actor]}}).encode()
    assert len(RokokoDecoder().decode(lz4.frame.compress(text.ljust(MAX_LZ4_BYTES)), 0)) == 1
    with pytest.raises(StreamError, match="unpacks to over 1 MiB"):
        RokokoDecoder().decode(lz4.frame.compress(text.ljust(MAX_LZ4_BYTES + 1)), 0)


def test_deeply_nested_json_in_an_ignored_field_is_handled():
    def build_nested_json(depth):
        return '{"type": "ping", "more": ' + "[" * depth + "]" * depth + "}"

    assert websocket.decode_from_server(build_nested_json(64).replace("ping", "new")) is None
    with pytest.raises(StreamError, match="bad hello"):
        websocket.decode_hello(build_nested_json(websocket.MAX_MESSAGE_BYTES // 2 - 100))


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("invalid_scale", [0, 1e30])
def test_client_rejects_invalid_rotations(binary, invalid_scale):
    def round_trip_output(scale):
        output = OutputFrame.from_pose(1.0, Pose(MINIMAL_RIG.rest_rotations * scale, np.zeros(3)))
        return websocket.decode_from_server(websocket.encode_output(output, binary))

    np.testing.assert_array_equal(round_trip_output(1).rotations, MINIMAL_RIG.rest_rotations)
    with pytest.raises(StreamError, match="zero rotation"):
        round_trip_output(invalid_scale)
