"""Encodes and decodes the WebSocket protocol's messages, for the server and for the Python client."""

import struct
from itertools import chain
from typing import Annotated, Any, NamedTuple, get_args

import msgspec
import numpy as np

from engines.common.json_codec import decode_json
from engines.common.types import Array
from engines.motion.clip import Clip, Marker
from engines.motion.rig import Rig
from engines.synthesis.utterance import MAX_GLOSSES
from realtime.protocols import messages
from realtime.protocols.messages import VERSION, Frames, Hello, JsonFrame, JsonOutput, Message, Play
from realtime.protocols.types import (
    FLOAT32,
    Face,
    Frame,
    Output,
    OutputFrame,
    State,
    StreamError,
    flatten_frame,
    get_frame_width,
    validate_frame,
    validate_frames,
    validate_marker,
)

MAX_MESSAGE_BYTES = 8 * 2**20
_SOURCE_KIND, _OUTPUT_KIND = 1, 2
_SOURCE_HEADER = struct.Struct("<BxHHH")  # kind, frames, joints, face weights
_OUTPUT_HEADER = struct.Struct("<BBHHxxdf")  # kind, state, joints, face weights, time, latency
_SINGLE_FRAME_TIME = struct.Struct("<8sd")  # source header, time
_JSON_DECIMALS = 7
_SERVER_TYPES = {kind.__struct_config__.tag for kind in get_args(messages.ServerMessage)}
_MAX_NORM_ERROR, _MAX_MAGNITUDE = 0.25, 1e15
_STATES = list(State)
_STATE_NUMBERS = {state: number for number, state in enumerate(State)}


class _Versioned(msgspec.Struct):
    version: int = VERSION


class _Typed(msgspec.Struct):
    type: str


class _UncheckedPlay(Play, tag="play"):
    """A `Play` whose gloss objects and spans are not validated."""

    glosses: Annotated[
        tuple[messages.Name | dict[str, msgspec.Raw], ...], msgspec.Meta(max_length=MAX_GLOSSES)
    ] = ()  # type: ignore[assignment]
    spans: msgspec.Raw = msgspec.Raw()  # type: ignore[assignment]


class InvalidUtteranceError(StreamError):
    """A well-formed `play` request, with the id `utterance_id`, has an invalid gloss object or span."""

    def __init__(self, message: str, utterance_id: str = "") -> None:
        super().__init__(message)
        self.utterance_id = utterance_id


def encode_message(message: Message) -> str:
    """Return `message` as JSON text."""
    return msgspec.json.encode(message).decode()


def decode_hello(data: str | bytes) -> Hello:
    """Decode a connection's first message, or raise StreamError."""
    if not isinstance(data, str):
        raise StreamError('the first message must be JSON text of type "source", "receiver" or "director"')
    error_prefix = 'bad hello (of type "source", "receiver" or "director")'
    # Checked first, since another version's hello may differ in every other field.
    if (version := decode_json(data, _Versioned, StreamError, error_prefix).version) != VERSION:
        raise StreamError(f"protocol version {version} is not supported; this server supports {VERSION}")
    return decode_json(data, Hello, StreamError, error_prefix)


def encode_frames(frames: list[Frame], binary: bool = True) -> str | bytes:
    """Return a source's message that holds `frames`."""
    if not binary:
        return encode_message(Frames([_to_json_frame(frame) for frame in frames]))
    header = _SOURCE_HEADER.pack(
        _SOURCE_KIND, len(frames), len(frames[0].values) // 4, len(frames[0].face.names)
    )
    times = np.array([frame.time for frame in frames], "<f8")
    return b"".join([header, times.tobytes(), *(flatten_frame(frame).tobytes() for frame in frames)])


def _to_json_frame(frame: Frame) -> JsonFrame:
    root, rotations, weights = _to_lists(frame)
    return JsonFrame(frame.time, rotations, root, weights)


def _to_lists(frame: Frame) -> tuple[Any, Any, Any]:
    """Return the root, rotations and face weights, rounded so that their JSON is short."""
    values, face_start = flatten_frame(frame).astype(float).round(_JSON_DECIMALS), len(frame.values)
    return values[:3].tolist(), values[3:face_start].reshape(-1, 4).tolist(), values[face_start:].tolist()


class FrameLayout(NamedTuple):
    """What parsing needs to know of a source's hello. Unlike a rig, it is cheap to send to a worker."""

    joint_count: int
    face_count: int
    default_root: Array

    @classmethod
    def from_rig(cls, rig: Rig, face_names: tuple[str, ...]) -> FrameLayout:
        """Return the layout of frames on `rig` with `face_names`."""
        return cls(len(rig), len(face_names), rig.standing_root)

    def check_counts(self, joint_count: int, face_count: int) -> None:
        """Raise StreamError unless a frame's counts are the declared ones."""
        if (joint_count, face_count) != (self.joint_count, self.face_count):
            raise StreamError(
                f"a frame has {joint_count} rotations and {face_count} face weights, "
                f"but the source declared {self.joint_count} joints and {self.face_count} face names"
            )


class SourceDecoder:
    """Decodes and validates the messages of a source that declared `rig` and `face_names`."""

    def __init__(self, rig: Rig, face_names: tuple[str, ...]) -> None:
        self._rig, self._face_names, self._layout = rig, face_names, FrameLayout.from_rig(rig, face_names)
        self._single_header = _SOURCE_HEADER.pack(_SOURCE_KIND, 1, len(rig), len(face_names))
        self._single_size = _SINGLE_FRAME_TIME.size + 4 * get_frame_width(rig, face_names)

    def decode(self, data: str | bytes) -> list[Frame] | Marker:
        """Return the frames or the marker in `data`, or raise a SigncastError."""
        if len(data) == self._single_size and isinstance(data, bytes):
            header, time = _SINGLE_FRAME_TIME.unpack_from(data)
            if header == self._single_header:
                values = np.frombuffer(data, FLOAT32, -1, _SINGLE_FRAME_TIME.size)
                return [validate_frame(self._rig, self._face_names, time, values)]
        parsed = parse_source_message(data, self._layout)
        if isinstance(parsed, Marker):
            return parsed
        times, values = parsed
        if len(times) == 1:
            return [validate_frame(self._rig, self._face_names, float(times[0]), values.ravel())]
        return validate_frames(self._rig, self._face_names, times, values)


def parse_source_message(data: str | bytes, layout: FrameLayout) -> tuple[Array, Array] | Marker:
    """Return a valid marker, or the unvalidated times [n] and values [n, frame_width] of frames."""
    if isinstance(data, str):
        message = _decode_message(data, Frames | messages.MarkerMessage, '"frames" or "marker"')
        if isinstance(message, Frames):
            return _to_arrays(message.frames, layout)
        return validate_marker(message.time, message.kind, message.text)
    if len(data) < _SOURCE_HEADER.size or data[0] != _SOURCE_KIND:
        raise StreamError(f"a binary message starts with an 8-byte header whose first byte is {_SOURCE_KIND}")
    _, frame_count, joint_count, face_count = _SOURCE_HEADER.unpack_from(data)
    layout.check_counts(joint_count, face_count)
    values_start, width = _SOURCE_HEADER.size + 8 * frame_count, 3 + 4 * joint_count + face_count
    if len(data) != (expected_size := values_start + 4 * frame_count * width):
        raise StreamError(f"{frame_count} frames require {expected_size} bytes, not {len(data)}")
    times = np.frombuffer(data, "<f8", frame_count, _SOURCE_HEADER.size)
    return times, np.frombuffer(data, FLOAT32, -1, values_start).reshape(frame_count, width)


def decode_request(data: str | bytes, is_play: bool = False) -> messages.Request:
    """Decode a director's or a receiver's message, or raise StreamError or InvalidUtteranceError.

    With `is_play`, it must be a `Play`, and its "type" is optional.
    """
    if is_play:
        return _decode_message(data, Play, '"play"')
    try:
        return _decode_message(data, messages.Request, '"play", "control", "style" or "ping"')
    except StreamError as error:
        try:
            request = _decode_message(data, _UncheckedPlay | messages.Ping, "play")
        except StreamError:
            raise error from None
        raise InvalidUtteranceError(str(error), request.id) from None


def to_json_frames(clip: Clip) -> list[JsonFrame]:
    """Return the frames of `clip`, for a `play` request."""
    face = np.reshape([*clip.face.values()], (len(clip.face), len(clip))).T
    columns = (
        array.round(6).tolist()
        for array in (np.arange(len(clip)) / clip.fps, clip.rotations, clip.root, face)
    )
    return [JsonFrame(*row) for row in zip(*columns, strict=True)]


def to_clip(request: Play, rig: Rig | None) -> Clip:
    """Return the frames and markers of `request`, which are on `rig`, or raise a SigncastError."""
    if rig is None:
        raise StreamError(
            "a director that sends frames must declare its skeleton, unless the server has a --signer"
        )
    frames = validate_frames(
        rig, request.face, *_to_arrays(request.frames, FrameLayout.from_rig(rig, request.face))
    )
    times = np.array([frame.time for frame in frames]) - frames[0].time
    fps = (len(times) - 1) / times[-1] if len(times) > 1 else 60
    if not 1 <= fps <= 1000 or np.abs(times * fps - np.arange(len(times))).max() > 0.1:
        raise StreamError("the frames of an utterance must be evenly spaced, at 1 to 1,000 a second")
    fps = round(fps) if abs(round(fps) / fps - 1) < 1e-4 else fps
    rotations, root, weights = map(
        np.array, zip(*((*frame.pose, frame.face.weights.astype(float)) for frame in frames), strict=True)
    )
    # Markers snap to frames, since a rounded timestamp could move one to the next frame.
    markers = [
        validate_marker(marker.time - frames[0].time, marker.kind, marker.text) for marker in request.markers
    ]
    markers = [marker._replace(time=round(marker.time * fps) / fps) for marker in markers]
    return Clip(rig, fps, rotations, root, dict(zip(request.face, weights.T, strict=True)), markers)


def _decode_message(data: str | bytes, kind: Any, expected: str) -> Any:
    return decode_json(data, kind, StreamError, f"bad {expected} message")


def _to_arrays(frames: list[JsonFrame], layout: FrameLayout) -> tuple[Array, Array]:
    rows = []
    for frame in frames:
        face = [0.0] * layout.face_count if frame.face is None else frame.face
        layout.check_counts(len(frame.rotations), len(face))
        rows.append(np.fromiter(chain(frame.root or layout.default_root, *frame.rotations, face), float))
    with np.errstate(over="ignore"):  # Validation rejects the infinities.
        return np.array([frame.time for frame in frames]), np.array(rows, FLOAT32)


def encode_output(frame: OutputFrame, binary: bool = True) -> str | bytes:
    """Return the server's message that holds `frame`."""
    if not binary:
        return encode_message(
            JsonOutput(frame.time, frame.state, round(frame.latency_ms, 3), *_to_lists(frame))
        )
    header = _OUTPUT_HEADER.pack(
        _OUTPUT_KIND,
        _STATE_NUMBERS[frame.state],
        len(frame.values) // 4,
        len(frame.face.names),
        frame.time,
        frame.latency_ms,
    )
    return header + flatten_frame(frame).tobytes()


def decode_output_header(data: bytes) -> tuple[State, float]:
    """Return the state and the timestamp of a binary output frame, without decoding or validating it."""
    _, state, _, _, time, _ = _OUTPUT_HEADER.unpack_from(data)
    return _STATES[state], time


def decode_from_server(data: str | bytes, face_names: tuple[str, ...] = ()) -> Output | Message | None:
    """Decode a frame with `face_names`, or another message. Return None for an unknown message type."""
    if isinstance(data, str):
        if _decode_message(data, _Typed, "server").type not in _SERVER_TYPES:
            return None
        message = _decode_message(data, messages.ServerMessage, "server")
        if not isinstance(message, JsonOutput):
            return message
        values = np.fromiter(chain(message.root, *message.rotations, message.face), float)
        return _to_output(
            message.time, values, len(message.rotations), face_names, message.state, message.latency_ms
        )
    kind, state, joint_count, face_count, time, latency_ms = _OUTPUT_HEADER.unpack_from(
        data.ljust(_OUTPUT_HEADER.size)
    )
    size = _OUTPUT_HEADER.size + 4 * (3 + 4 * joint_count + face_count)
    if kind != _OUTPUT_KIND or state >= len(_STATES) or len(data) != size:
        raise StreamError("the server sent a binary message that is not a frame")
    values = np.frombuffer(data, "<f4", offset=_OUTPUT_HEADER.size).astype(float)
    return _to_output(time, values, joint_count, face_names, _STATES[state], latency_ms)


def _to_output(
    time: float, values: Array, joint_count: int, face_names: tuple[str, ...], state: State, latency_ms: float
) -> Output:
    rotations, weights = values[3 : 3 + 4 * joint_count].reshape(-1, 4), values[3 + 4 * joint_count :]
    errors = np.vecdot(rotations, rotations) - 1
    if not (errors.dot(errors) < _MAX_NORM_ERROR and values.dot(values) + time * time < _MAX_MAGNITUDE**2):
        raise StreamError("the server sent a frame with a zero rotation, or a value that is NaN or infinite")
    return Output(time, rotations, values[:3], Face(face_names, weights), state, latency_ms)
