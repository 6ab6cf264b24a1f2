"""Fuzz cases for the WebSocket and OSC protocols."""

from collections.abc import Callable, Sequence
from itertools import count

import numpy as np

from engines.common.errors import SigncastError
from engines.motion.clip import Marker, Pose
from engines.motion.rig import Rig
from realtime.protocols import messages, osc, osc_windows, websocket
from realtime.protocols.osc_reader import OscFrameReader
from realtime.protocols.types import Face, Frame, Output, OutputFrame, State
from realtime.protocols.vmc import VALUE_TYPES
from realtime.protocols.vmc_layouts import VmcLayoutCache, VmcRun
from realtime.protocols.vmc_reader import VmcReader
from realtime.protocols.vmc_writer import VmcWriter
from tests.fuzzing.campaign import Case
from tests.fuzzing.invariants import check_clip, check_finite, check_frames, check_rig, check_rotations
from tests.fuzzing.samples import (
    EXTENDED_RIG,
    MINIMAL_RIG,
    add_minimal_skin,
    build_sample_clip,
    remove_joint_names,
)
from tests.fuzzing.stateful_feed import StatefulFeed

_FACE = Face(("jawOpen",), np.array([0.5]))
_CLIP = build_sample_clip(MINIMAL_RIG)
_FRAMES = [
    Frame.from_pose(index / 60, Pose(_CLIP.rotations[index].round(1), _CLIP.root[index].round(1)), _FACE)
    for index in (0, 1)
]


def _encode_text(message: messages.Message) -> bytes:
    return websocket.encode_message(message).encode()


def _wrap_text_feed(feed: Callable[[str], None]) -> Callable[[bytes], None]:
    """Adapt `feed` to bytes. The WebSocket library delivers only valid UTF-8 as text."""
    return lambda data: feed(data.decode(errors="replace"))


def build_websocket_hello_cases() -> list[Case]:
    """Return cases for the WebSocket hello message."""

    @_wrap_text_feed
    def feed(text: str) -> None:
        if (hello := websocket.decode_hello(text)).skeleton is not None:
            check_rig(rig := messages.to_rig(hello.skeleton, hello.skin).copy_for_streaming())
            check_rig(rig.normalized)

    def encode_source_hello(rig: Rig, has_bone_names: bool = True) -> bytes:
        skeleton = messages.to_skeleton(rig)
        for joint in skeleton:
            joint.offset, joint.bone = (
                tuple(np.round(joint.offset, 2).tolist()),
                joint.bone if has_bone_names else None,
            )
        return _encode_text(messages.SourceHello(1, skeleton, _FACE.names, messages.to_skin(rig)))

    receiver = messages.ReceiverHello(1, "a", None, True, "normalized", "json", "copy", None, "arkit", "t")
    minimal_hello = messages.DirectorHello(1, [messages.Joint("a", -1, (0.0, 1.5, 0.0), tip=(0.5, 0.0, 0.0))])
    return [
        Case("receiver", _encode_text(receiver), feed, 400),
        Case("one joint", _encode_text(minimal_hello), feed, 200),
        Case("eight joints", encode_source_hello(MINIMAL_RIG), feed, 20),
        Case(
            "no names",
            encode_source_hello(
                remove_joint_names(build_sample_clip(EXTENDED_RIG)).rig, has_bone_names=False
            ),
            feed,
            6,
        ),
        Case("skin", encode_source_hello(add_minimal_skin(MINIMAL_RIG)), feed, 1),
    ]


def _feed_source_message(data: str | bytes) -> None:
    decoded = websocket.SourceDecoder(MINIMAL_RIG, _FACE.names).decode(data)
    check_finite(decoded.time) if isinstance(decoded, Marker) else check_frames(decoded)


def build_websocket_binary_cases() -> list[Case]:
    """Return cases for a source's binary frames."""
    samples = {
        f"{frame_count} frames": websocket.encode_frames(_FRAMES[:frame_count]) for frame_count in (1, 2)
    }
    return [
        Case(name, data, _feed_source_message) for name, data in samples.items() if isinstance(data, bytes)
    ]


def build_websocket_json_cases() -> list[Case]:
    """Return cases for the JSON messages that the server reads."""

    @_wrap_text_feed
    def feed_request(text: str) -> None:
        if isinstance(play := websocket.decode_request(text), messages.Play) and play.frames:
            check_clip(websocket.to_clip(play, MINIMAL_RIG))

    marker = messages.MarkerMessage(0.5, "gloss", "A")
    play = messages.Play("a", (), websocket.to_json_frames(_CLIP), _FACE.names, [marker], "b", True)
    return [
        Case(
            "frames",
            str(websocket.encode_frames(_FRAMES, False)).encode(),
            _wrap_text_feed(_feed_source_message),
            10,
        ),
        Case("marker", _encode_text(marker), _wrap_text_feed(_feed_source_message), 4),
        Case("control", _encode_text(messages.Control("speed", 1.5)), feed_request, 4),
        Case("style", _encode_text(messages.SetStyle("a", 0.5, True)), feed_request, 2),
        Case("play", _encode_text(play), feed_request, 2),
    ]


def build_websocket_server_cases() -> list[Case]:
    """Return cases for the messages that the Python client reads."""

    def feed(data: str | bytes) -> None:
        if isinstance(message := websocket.decode_from_server(data, _FACE.names), Output):
            check_rotations(message.rotations, tolerance=0.5)  # The client does not normalise them.
            check_finite(message.time, message.root, message.face.weights)

    output = OutputFrame(1.5, _FRAMES[0].values[: 3 + 4 * 2], _FACE, State.LIVE, 2.5)
    binary, text = (websocket.encode_output(output, binary) for binary in (True, False))
    assert isinstance(binary, bytes) and isinstance(text, str)
    return [
        Case("binary frame", binary, feed, 2),
        Case("JSON frame", text.encode(), _wrap_text_feed(feed), 2),
        Case("face", _encode_text(messages.FaceNames(("a",), ("b",))), _wrap_text_feed(feed)),
    ]


def build_osc_packets_cases() -> list[Case]:
    """Return cases for OSC messages and bundles."""

    def feed(data: bytes) -> None:
        for message in osc.read_messages(data):
            message.get_name()
            assert len(message.parse_arguments("s")) == len(message.header.types)

    common_types = osc.build_message("/a", "sihfdbTN", "s", 1, 2, 0.5, 1.5, b"blob", True, None)
    rare_types = b"/b\0\0,strm\0\0\0s\0\0\0" + bytes(range(1, 17))
    return [
        Case("message", common_types, feed),
        Case("bundles", osc.pack_bundles([rare_types, *osc.pack_bundles([common_types])])[0], feed),
    ]


def build_osc_window_cases() -> list[Case]:
    """Return cases for Signcast's OSC frame windows."""

    def feed(reader: osc_windows.WindowReader, data: bytes) -> int:
        frames = _read_frames(reader, osc.read_messages(data), 0)
        check_frames(frames)
        return len(frames)

    (skeleton,) = osc_windows.write_skeleton("s", MINIMAL_RIG, _FACE.names)
    (window,) = osc_windows.write_window("s", 1, _FRAMES)
    floats = osc.build_message(osc_windows.FRAME, "siiififff", "s", 1, 0, 2, 0.5, 0, 0.0, 1.0, 0.0)
    stateful_feed = StatefulFeed(
        lambda: osc_windows.WindowReader(None), feed, lambda _: [skeleton, window], 500
    )

    def feed_skeleton(data: bytes) -> None:
        feed(reader := osc_windows.WindowReader(None), data)
        check_rig(reader.get_skeleton().get_rig())

    return [
        Case("window", window, stateful_feed, 20),
        Case("floats", floats, stateful_feed, 60),
        Case("joint", [*osc.read_messages(skeleton)][-1].data, stateful_feed, 2),
        Case("skeleton", skeleton, feed_skeleton),
    ]


def _expand_runs(parts: Sequence[osc.RawMessage | VmcRun]) -> list[tuple[str, str, str | None, bytes]]:
    """Return each message's address, types, name and remaining bytes, whichever parser produced it."""
    rows: list[tuple[str, str, str | None, bytes]] = []
    for part in parts:
        if isinstance(part, VmcRun):
            types = VALUE_TYPES[part.address]
            rows += [(part.address, types, *row) for row in zip(part.names, part.values, strict=True)]
        else:
            header = part.header
            rows.append((header.address, header.types, header.name, part.data[header.values_offset :]))
    return rows


def _read_frames(reader: OscFrameReader, parts: Sequence[osc.RawMessage | VmcRun], now: float) -> list[Frame]:
    """Read every message, as the server does, and then raise the last error, if any."""
    frames, last_error = [], None
    for part in parts:
        try:
            frames += reader.decode_frames(reader.feed(part, now))
        except SigncastError as error:
            last_error = error
    if last_error:
        raise last_error
    return frames


def build_vmc_cases() -> list[Case]:
    """Return cases for the VMC reader."""
    layouts, clock = VmcLayoutCache(), count(0, 1 / 60)

    def feed(reader: VmcReader, data: bytes) -> int:
        now = next(clock)
        frames = _read_frames(reader, layouts.read(data), now)
        check_frames(frames := frames + reader.decode_frames(reader.close(now)))
        return len(frames)

    def compare_parsers(data: bytes) -> None:
        """Assert that the layout cache gives the same messages as the generic OSC parser."""
        actual = layouts.read(data)
        try:
            expected = osc.read_messages(data)
        except SigncastError as error:
            raise AssertionError("only the layout cache accepts the datagram") from error
        assert _expand_runs(actual) == _expand_runs(expected), f"{actual} is not {expected}"

    def feed_first_frame(data: bytes) -> None:
        if feed(reader := VmcReader(None), data):
            check_rig(reader.get_skeleton().get_rig())

    (valid_frame,) = VmcWriter(MINIMAL_RIG).write(1.5, _FRAMES[0].pose, _FACE)
    parts = [message.data for message in osc.read_messages(valid_frame)]
    stateful_feed = StatefulFeed(lambda: VmcReader(None), feed, lambda _: [valid_frame], 500)
    return [
        Case("blend", parts[-4], stateful_feed, 40),
        Case("bone", parts[2], stateful_feed, 20),
        Case("layout", osc.pack_bundles([parts[2], parts[-4], parts[-1]])[0], compare_parsers, 20),
        Case("frame", valid_frame, stateful_feed, 4),
        Case("first frame", valid_frame, feed_first_frame),
    ]
