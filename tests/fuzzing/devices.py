"""Fuzz cases for the relay's device decoders."""

import json
import re
from functools import partial
from itertools import count

import lz4.frame

from clients.relay.devices.capture import CaptureDecoder, read_captures
from clients.relay.kinds import KINDS
from engines.motion.rig import Rig
from engines.tracking.face_points import FACE_POINT_NAMES
from realtime.protocols import osc
from tests.fuzzing.campaign import Case
from tests.fuzzing.invariants import check_finite, check_pose, check_rig
from tests.fuzzing.samples import MINIMAL_RIG, SIGNING_CLIP, build_sample_clip
from tests.fuzzing.stateful_feed import StatefulFeed
from tests.support import mock_devices as devices
from tests.support import mock_partial_senders, mock_servers
from tests.support.rigs import slice_clip

_FRAME = slice_clip(SIGNING_CLIP, 50, 51)
_clock = count(0, 1 / 60)
_validated_rigs: list[Rig] = []


def _feed_decoder(decoder: CaptureDecoder, datagram: bytes) -> int:
    captures = read_captures(decoder, datagram, next(_clock))
    for capture in captures:
        check_finite(capture.time, sum(capture.face.values()))
        if capture.pose:
            check_pose(capture.pose)
        if capture.rig and capture.rig not in _validated_rigs:
            check_rig(capture.rig)
            _validated_rigs[:] = [capture.rig]
    return len(captures)


def _create_stateful_feed(
    device_type: str, valid_datagrams: list[bytes], inputs_per_reader: int, **settings: object
) -> StatefulFeed[CaptureDecoder]:
    return StatefulFeed(
        lambda: KINDS[device_type][0](**settings), _feed_decoder, lambda _: valid_datagrams, inputs_per_reader
    )


def _truncate_decimals(text: bytes) -> bytes:
    return re.sub(rb"(?<=\.\d{3})\d+| ", b"", text)


_FACE_ONLY = b"""{"scene":{"timestamp":1.5,"actors":[{"name":"a","meta":{"hasFace":true,"hasBody":false},\
"face":{"jawOpen":40.5},"body":{"hip":{"position":{"x":0,"y":1,"z":0},"rotation":{"x":0,"y":0,"z":0,"w":1}}}}]}}"""


def build_rokoko_cases() -> list[Case]:
    """Return cases for Rokoko's JSON frames."""
    valid_frame = _truncate_decimals(next(devices.encode_rokoko_frames(_FRAME))[0])
    feed = _create_stateful_feed("rokoko", [valid_frame], 20)
    return [
        Case("face", _FACE_ONLY, _create_stateful_feed("rokoko", [_FACE_ONLY], 500), 20),
        Case("body", valid_frame, feed),
        Case(
            "v4", _truncate_decimals(next(mock_partial_senders.encode_rokoko_v4_frames(_FRAME))[0]), feed, 0.5
        ),
        Case(
            "gloves",
            _truncate_decimals(next(mock_partial_senders.encode_rokoko_glove_frames(_FRAME, False))[0]),
            feed,
            0.5,
        ),
    ]


def build_rokoko_lz4_cases() -> list[Case]:
    """Return cases for Rokoko's LZ4-compressed frames."""
    compressed, padded = (lz4.frame.compress(text) for text in (_FACE_ONLY, _FACE_ONLY + b" " * 2**17))
    with_checksums = lz4.frame.compress(
        _FACE_ONLY, content_checksum=True, block_checksum=True, store_size=False
    )
    feed = _create_stateful_feed("rokoko", [compressed], 500)
    return [
        Case("frame", compressed, feed, 10),
        Case("checksums", with_checksums, feed, 4),
        Case("long runs", padded, feed),
    ]


def build_xsens_cases() -> list[Case]:
    """Return cases for Xsens MVN datagrams."""
    last_datagram, first_datagram = next(devices.encode_xsens_frames(_FRAME, props=1))
    body = (
        first_datagram[:10]
        + bytes([0x80, 23])
        + first_datagram[12:18]
        + bytes(2)
        + first_datagram[20 : 24 + 23 * 32]
    )
    single_segment = body[:11] + b"\1" + body[12 : 24 + 32]

    def build_valid_datagrams(sample_index: int) -> list[bytes]:
        return [body[:6] + sample_index.to_bytes(4) + body[10:]]

    feed, long_feed = (
        StatefulFeed(KINDS["xsens"][0], _feed_decoder, build_valid_datagrams, inputs_per_reader)
        for inputs_per_reader in (40, 2000)
    )

    def feed_datagram_pair(data: bytes) -> int:
        return feed(last_datagram) + feed(data)

    return [
        Case("one segment", single_segment, long_feed, 30),
        Case("time code", b"MXTP25" + single_segment[6:24] + b"10:00:00.500", long_feed, 5),
        Case("body", body, feed),
        Case("fingers", first_datagram, feed_datagram_pair, 0.3),
    ]


def build_axis_cases() -> list[Case]:
    """Return cases for Axis Studio's binary and text frames."""
    (valid_frame,) = next(devices.encode_axis_frames(_FRAME))
    feed = _create_stateful_feed("axis", [valid_frame], 40, fps=60)
    return [
        Case("header", valid_frame[:64], _create_stateful_feed("axis", [valid_frame], 5000, fps=60), 30),
        Case("frame", valid_frame, feed),
        Case("two actors", valid_frame * 2, feed, 0.2),
        Case("text", next(mock_partial_senders.encode_axis_text_frames(_FRAME))[0], feed),
    ]


def _create_session_cases(kind: str, packets: dict[str, bytes]) -> list[Case]:
    """Return a case for each of `packets`, by name, which replaces it in a session with a new decoder."""

    def feed_session(mutated_name: str, data: bytes) -> int:
        decoder = KINDS[kind].create_decoder()
        return sum(
            _feed_decoder(decoder, data if name == mutated_name else packet)
            for name, packet in packets.items()
        )

    return [Case(name, packet, partial(feed_session, name)) for name, packet in packets.items()]


def build_vicon_cases() -> list[Case]:
    """Return cases for Vicon DataStream packets."""
    first, second, *_ = mock_servers.encode_vicon_frames(build_sample_clip(MINIMAL_RIG))
    return _create_session_cases(
        "vicon", {"greeting": mock_servers.VICON_GREETING, "subject": first, "frame": second}
    )


def build_natnet_cases() -> list[Case]:
    """Return cases for NatNet datagrams, with and without section sizes."""
    clip = build_sample_clip(MINIMAL_RIG)
    return [
        case
        for version in ((3, 0), (4, 2))
        for case in _create_session_cases(
            "natnet",
            {
                f"server {version}": mock_servers.encode_natnet_server_info(version),
                f"descriptions {version}": mock_servers.encode_natnet_descriptions(clip.rig, version),
                f"frame {version}": next(mock_servers.encode_natnet_frames(clip, version)),
            },
        )
    ]


def build_ifacialmocap_cases() -> list[Case]:
    """Return cases for iFacialMocap's text frames."""
    frame = mock_servers.encode_ifacialmocap_frame({"jawOpen": 50})
    return [Case("frame", frame, _create_stateful_feed("ifacialmocap", [frame], 500))]


def build_livelink_face_cases() -> list[Case]:
    """Return cases for Live Link Face packets."""
    packet = devices.encode_live_link_face(1, {"jawOpen": 0.5})
    return [Case("packet", packet, _create_stateful_feed("livelink-face", [packet], 500))]


def build_landmarks_cases() -> list[Case]:
    """Return cases for MediaPipe landmark datagrams."""
    valid_frame = _truncate_decimals(next(devices.encode_landmark_frames(_FRAME))[0]).replace(
        b'"time":0.0,', b""
    )
    timestamps = count()

    def feed_with_timestamp(decoder: CaptureDecoder, datagram: bytes) -> int:
        """Add an increasing timestamp, since the decoder drops frames that are not newer than the last."""
        return _feed_decoder(decoder, datagram.replace(b"{", b'{"time":%d,' % next(timestamps), 1))

    feed = StatefulFeed(KINDS["landmarks"][0], feed_with_timestamp, lambda _: [valid_frame], 400)
    face_points = {name: [int(name) % 7 / 10, int(name) % 5 / 10, 0.0] for name in FACE_POINT_NAMES}
    pixel_frame = valid_frame[:-1] + b',"size":[640.0,480.0],"face":{"a":0.5}}'
    return [
        Case("in metres", valid_frame, feed),
        Case("in pixels", pixel_frame, feed),
        Case(
            "face points",
            json.dumps(face_points).encode(),
            lambda data: feed(pixel_frame[:-1] + b',"face_points":%s}' % data),
        ),
    ]


def build_vmc_device_cases() -> list[Case]:
    """Return cases for VMC as a relay input."""
    (valid_frame,) = next(devices.encode_vmc_frames(build_sample_clip(MINIMAL_RIG)))
    (fingers,) = osc.pack_bundles(next(mock_partial_senders.encode_vmc_finger_frames(_FRAME, ["Left"]))[-7:])
    (face,) = osc.pack_bundles(mock_partial_senders.encode_vmc_face_frame({"Joy": 0.5, "A": 1}))
    return [
        Case("fingers", fingers, _create_stateful_feed("vmc", [fingers, valid_frame], 40)),
        Case("face", face, _create_stateful_feed("vmc", [face, valid_frame], 500), 5),
        Case(
            "time",
            [*osc.read_messages(valid_frame)][-1].data,
            _create_stateful_feed("vmc", [valid_frame], 5000),
            40,
        ),
        Case("frame", valid_frame, _create_stateful_feed("vmc", [valid_frame], 40)),
    ]
