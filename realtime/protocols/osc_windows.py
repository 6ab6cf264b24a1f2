"""The `/signcast/1/*` addresses that carry a named stream's skeleton and windows; see docs/osc.md."""

import re
import struct
import zlib
from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np
from msgspec import Struct, msgpack

from engines.motion.rig import MAX_JOINTS, Rig
from realtime.protocols import osc
from realtime.protocols.messages import MAX_NAME_LENGTH, Joint, check_face_names, to_rig, to_skeleton
from realtime.protocols.osc import RawMessage
from realtime.protocols.osc_reader import OscFrameReader, RawFrames, SenderSkeleton
from realtime.protocols.types import (
    FLOAT32,
    MAX_FACE_NAMES,
    MAX_WINDOW_FRAMES,
    Frame,
    StreamError,
    flatten_frame,
    validate_frame,
    validate_frames,
)

JOINT, FACE, FRAME = "/signcast/1/joint", "/signcast/1/face", "/signcast/1/frame"
STATUS, ERROR, MARKER = "/signcast/1/status", "/signcast/1/error", "/signcast/1/marker"
MAX_WINDOW_VALUES = 2**21
_JOINT_TYPES = "siisifffffff"
_FRAME_TYPES = re.compile(r"siii([df])i(?:(b)|f+)")
_BLOB_FRAME_TYPES = "siiidib"
_MAX_UNPARSED_JOINT_BYTES = 256
_INDEX_AND_COUNT = struct.Struct(">ii")
_BIG_ENDIAN_FLOAT32 = np.dtype(">f4")


def write_skeleton(stream: str, rig: Rig, face_names: tuple[str, ...]) -> list[bytes]:
    """Return the datagrams that declare `rig` and `face_names` for `stream`."""
    messages = [
        osc.build_message(FACE, "siis", stream, index, len(face_names), name)
        for index, name in enumerate(face_names)
    ]
    for index, joint in enumerate(to_skeleton(rig)):
        required = (stream, index, len(rig), joint.name, joint.parent, *joint.offset, *joint.rotation)
        optional = (joint.bone or "", *(joint.tip or ()))
        messages.append(
            osc.build_message(JOINT, _JOINT_TYPES + "sfff"[: len(optional)], *required, *optional)
        )
    return osc.pack_bundles(messages)


def write_window(stream: str, window: int, frames: list[Frame]) -> list[bytes]:
    """Return the datagrams that carry `frames` as window number `window` of `stream`."""

    def generate_messages() -> Iterator[bytes]:
        capacity = _count_values_per_datagram(stream)
        for index, frame in enumerate(frames):
            values = flatten_frame(frame).astype(_BIG_ENDIAN_FLOAT32)
            for first in range(0, len(values), capacity):
                part = values[first : first + capacity].tobytes()
                yield osc.build_message(
                    FRAME, _BLOB_FRAME_TYPES, stream, window, index, len(frames), frame.time, first, part
                )

    return osc.pack_bundles(generate_messages())


@lru_cache(256)
def _count_values_per_datagram(stream: str) -> int:
    """Return how many values of `stream` fit in one datagram. Each further datagram costs the server time."""
    message = osc.build_message(FRAME, _BLOB_FRAME_TYPES, stream, 0, 0, 0, 0.0, 0, bytes(4))
    return 1 + (osc.MAX_DATAGRAM_BYTES - len(osc.pack_bundles([message])[0])) // 4


class _DeclaredSkeleton(SenderSkeleton):
    def __init__(self, joints: Sequence[RawMessage], signer: Rig | None) -> None:
        self._joints, self._signer, self.joint_count = joints, signer, len(joints)
        if signer and not joints:
            self.result, self.joint_count = signer, len(signer)

    def build_rig(self) -> Rig:
        return to_rig([*map(_parse_joint, self._joints)]).wearing(self._signer)


class _PartialFrame(Struct, gc=False):
    time: float
    data: bytearray
    missing_mask: int
    """Bit `i` is set until value `i` has arrived."""


class WindowReader(OscFrameReader):
    """Reads `JOINT`, `FACE` and `FRAME` messages. `signer` is the rig if no joints are declared."""

    silence_timeout_seconds = 0.05

    def __init__(self, signer: Rig | None) -> None:
        self._signer = signer
        self._joints: list[RawMessage | None] = []
        self._compressed_joints = b""  # Replaces `_joints` while the sender is idle.
        self._declared_face_names: list[str | None] = []
        self._skeleton: _DeclaredSkeleton | None = None
        self._face_names: tuple[str, ...] = ()
        self._frame_width = self._max_frame_count = 0  # 0 until the first frame after a declaration.
        self._window_number = self._frame_count = self._complete_count = 0
        self._frames: dict[int, _PartialFrame] = {}

    @property
    def pending(self) -> bool:
        return bool(self._frames)

    def feed(self, message: RawMessage, now: float) -> RawFrames | None:
        address = message.header.address
        if address == FRAME:
            return self._add_values(message, now)
        if address == JOINT:
            self._add_joint(message)
        elif address == FACE:
            self._add_face_name(message)
        else:
            raise StreamError(f"unknown address {address[:80]!r}; expected {JOINT}, {FACE} or {FRAME}")
        return None

    def close(self, now: float) -> RawFrames | None:
        """End the window, and return those of its frames that are complete."""
        frames, complete_count = self._frames, self._complete_count
        self._frames, self._complete_count = {}, 0
        if not complete_count:
            if frames:
                raise StreamError(
                    f"no frame of the window is complete: each needs {self._frame_width} values"
                )
            return None
        complete = [frame for _, frame in sorted(frames.items()) if not frame.missing_mask]
        data = b"".join([frame.data for frame in complete])
        return RawFrames(self.get_skeleton(), self._face_names, [frame.time for frame in complete], data)

    def decode_frames(self, raw: RawFrames | None) -> list[Frame]:
        if raw is None:
            return []
        rig, values = raw.skeleton.get_rig(), np.frombuffer(raw.data, _BIG_ENDIAN_FLOAT32)
        if len(raw.times) == 1:
            return [validate_frame(rig, raw.face_names, raw.times[0], values.astype(FLOAT32))]
        return validate_frames(rig, raw.face_names, np.array(raw.times), values.reshape(len(raw.times), -1))

    def get_skeleton(self) -> SenderSkeleton:
        if self._skeleton is None:
            self._decompress_joints()
            joints = [joint for joint in self._joints if joint]
            if len(joints) < len(self._joints) or not (joints or self._signer):
                raise StreamError(
                    f"frames arrived before the complete skeleton ({len(joints)} joints received): "
                    f"send every {JOINT}, or use --signer"
                )
            self._skeleton = _DeclaredSkeleton(joints, self._signer)
        return self._skeleton

    def release_memory(self) -> None:
        """Free the rig, and compress the joints' declarations, which the sender need not repeat."""
        self._skeleton = None
        if self._joints:
            encoded = msgpack.encode([joint and joint.data for joint in self._joints])
            self._compressed_joints, self._joints = zlib.compress(encoded, 1), []

    def _decompress_joints(self) -> None:
        if self._compressed_joints:
            messages = msgpack.decode(zlib.decompress(self._compressed_joints))
            self._joints = [data and osc.parse_message(data) for data in messages]
            self._compressed_joints = b""

    def _discard_window(self) -> None:
        self._frames, self._complete_count, self._frame_width = {}, 0, 0

    def _add_joint(self, message: RawMessage) -> None:
        index, count = _parse_index_and_count(message, _JOINT_TYPES, MAX_JOINTS, "joint")
        self._decompress_joints()
        previous = self._joints[index] if count == len(self._joints) else None
        if previous and previous.data == message.data:
            return
        # Parsing is left to `build_rig`, unless the message could invalidate a skeleton or has long names.
        if self._skeleton or len(message.data) > _MAX_UNPARSED_JOINT_BYTES:
            _parse_joint(message)
        if count != len(self._joints):
            self._joints = [None] * count
        self._joints[index], self._skeleton = message, None
        self._discard_window()

    def _add_face_name(self, message: RawMessage) -> None:
        index, count = _parse_index_and_count(message, "siis", MAX_FACE_NAMES, "face name")
        text, terminator, _ = message.data[message.header.values_offset + 8 :].partition(b"\0")
        if not terminator:
            raise message.build_truncation_error()
        name = text.decode(errors="replace")
        if count == len(self._declared_face_names) and self._declared_face_names[index] == name:
            return
        check_face_names(count, [name])
        if count != len(self._declared_face_names):
            self._declared_face_names = [None] * count
        self._declared_face_names[index] = name
        self._discard_window()

    def _update_frame_layout(self) -> None:
        joint_count = self.get_skeleton().joint_count
        self._face_names = tuple(name for name in self._declared_face_names if name is not None)
        if len(self._face_names) < len(self._declared_face_names):
            raise StreamError(f"frames arrived before every {FACE} ({len(self._face_names)} names received)")
        self._frame_width = 3 + 4 * joint_count + len(self._face_names)
        self._max_frame_count = min(MAX_WINDOW_FRAMES, MAX_WINDOW_VALUES // self._frame_width)

    def _add_values(self, message: RawMessage, now: float) -> RawFrames | None:
        header, data = message.header, message.data
        fields, size = _get_frame_fields(header.types)
        start = header.values_offset + fields.size
        if not header.values_offset or start > len(data):
            raise message.build_truncation_error()
        if size:
            window_number, index, count, time, first = fields.unpack_from(data, header.values_offset)
        else:
            window_number, index, count, time, first, size = fields.unpack_from(data, header.values_offset)
            if size % 4:
                raise StreamError(f"{FRAME} has a blob of {size} bytes, which is not a multiple of 4")
        if start + size > len(data):
            raise message.build_truncation_error()
        if not self._frame_width:
            self._update_frame_layout()
        width, end = self._frame_width, first + size // 4
        if not 0 <= index < count <= self._max_frame_count:
            raise _build_index_error(index, count, self._max_frame_count, "frame")
        if first < 0 or end > width:
            raise StreamError(f"values {first} to {end} do not fit a frame of {width} values")

        previous_window = None
        if window_number != self._window_number or count != self._frame_count:
            self._window_number, self._frame_count = window_number, count
            previous_window = self.close(now) if self._complete_count else None
            self._frames.clear()
        if (frame := self._frames.get(index)) is None:
            frame = self._frames[index] = _PartialFrame(time, bytearray(4 * width), (1 << width) - 1)
        frame.data[4 * first : 4 * end] = data[start : start + size]
        if frame.missing_mask:
            frame.missing_mask &= ~((1 << end) - (1 << first))
            self._complete_count += not frame.missing_mask
        if previous_window or self._complete_count < count:
            return previous_window
        if count > 1:
            return self.close(now)
        self._frames.clear()  # The same result as `close`, for the common case of one frame.
        self._complete_count = 0
        return RawFrames(self.get_skeleton(), self._face_names, [frame.time], frame.data)


@lru_cache(256)
def _get_frame_fields(types: str) -> tuple[struct.Struct, int]:
    """Return the format of the fields before the values, and the values' size in bytes (0 for a blob)."""
    if not (match := _FRAME_TYPES.fullmatch(types)):
        raise StreamError(
            f"{FRAME} expects arguments siiidi or siiifi, and then floats or one blob of big-endian floats, "
            f"not {types[:40]!r}"
        )
    time_format, is_blob = match.groups()
    return struct.Struct(f">iii{time_format}i{'I' if is_blob else ''}"), 0 if is_blob else 4 * len(types[6:])


def _parse_index_and_count(message: RawMessage, types: str, max_count: int, label: str) -> tuple[int, int]:
    offset = message.header.values_offset
    if not message.header.types.startswith(types):
        message.check_types(types)
    if not 0 < offset <= len(message.data) - _INDEX_AND_COUNT.size:
        raise message.build_truncation_error()
    index, count = _INDEX_AND_COUNT.unpack_from(message.data, offset)
    if not 0 <= index < count <= max_count:
        raise _build_index_error(index, count, max_count, label)
    return index, count


def _parse_joint(message: RawMessage) -> Joint:
    _, index, _, name, parent, *values = message.parse_arguments(_JOINT_TYPES)
    optional_types = message.header.types[len(_JOINT_TYPES) :]
    bone = values[7] or None if optional_types.startswith("s") else None
    tip = tuple(values[8:11]) if optional_types.startswith("sfff") else None
    if max(len(name), len(bone or "")) > MAX_NAME_LENGTH:
        raise StreamError(f"joint {index} has a name of over {MAX_NAME_LENGTH} characters")
    return Joint(name, parent, tuple(values[:3]), tuple(values[3:7]), bone, tip)


def _build_index_error(index: int, count: int, max_count: int, label: str) -> StreamError:
    return StreamError(
        f"{label} {index} of {count}: the index counts from 0, and the count is at most {max_count}"
    )
