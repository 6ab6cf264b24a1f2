"""Axis Neuron's and Axis Studio's BVH stream, binary or text, with displacement."""

import re
import struct
from collections import Counter

import numpy as np

from clients.relay.devices.capture import (
    MAX_ACTORS,
    Capture,
    JointSpec,
    SkeletonCache,
    build_finger_joints,
    build_joint_chain,
)
from engines.common.file_io import wrap_parse_errors
from engines.common.types import Array
from engines.motion import humanoid
from engines.motion import quaternion as quat
from realtime.protocols.types import StreamError

_HEADER = struct.Struct("<H4xHBBI32sI12xH")
_START_TOKEN, _END_TOKEN = 0xDDFF, 0xEEFF
_START_BYTES = struct.pack("<H", _START_TOKEN)
_JOINT_COUNT = 59
_VALUE_COUNT, _REFERENCE_VALUE_COUNT = 6 * _JOINT_COUNT, 6
_TEXT = re.compile(rb"[^\x00-\x08]*")
_TEXT_FRAME_START = re.compile(rb"\s*\d+ [^\s\d|-]")  # The actor's index and name.
_TEXT_FRAME_END = b"||"
_MAX_TEXT_FRAME_BYTES, _MAX_TEXT_HEADER_FIELDS = 2**14, 6


def _build_joints(is_studio: bool) -> list[JointSpec]:
    """Return the joints. Studio has three spine joints and two neck joints; Neuron has four and one."""
    spine = (
        ["spine", "chest", "upperChest", "neck", "", "head"]
        if is_studio
        else ["spine", "", "chest", "upperChest", "neck", "head"]
    )
    joints = [("hips", "", "hips")]
    for side in ("right", "left"):
        joints += build_joint_chain(
            "hips", humanoid.list_leg_bones(side)[:3], humanoid.list_leg_bones(side)[:3]
        )
    joints += build_joint_chain("hips", [bone or "between" for bone in spine], spine)
    for side in ("right", "left"):
        joints += build_joint_chain(
            "upperChest", humanoid.list_arm_bones(side), humanoid.list_arm_bones(side)
        )
        joints += build_finger_joints(side, side + "Hand")
    return joints


_JOINTS = _build_joints(False), _build_joints(True)


class AxisDecoder:
    """Decodes Axis frames, which specify neither the Euler rotation `order` nor the frame rate `fps`.

    Without `fps`, frames are timestamped on arrival.
    """

    def __init__(self, order: str = "YXZ", fps: float | None = None) -> None:
        if sorted(order.upper()) != [*"XYZ"] or not 1 <= (fps or 1) <= 1000:
            raise StreamError(
                f"Axis needs an order such as YXZ and an fps from 1 to 1,000, not {order!r} and {fps}"
            )
        self._axes, self._fps = np.eye(3)[["XYZ".index(axis) for axis in order.upper()]], fps
        self._skeletons = SkeletonCache()
        self._latest_frame_indices: dict[int, int] = {}
        self._text_frame_counts = Counter[str]()
        self._incomplete_frame = b""

    def decode(self, datagram: bytes, now: float) -> list[Capture]:
        """Return a capture for each frame that `datagram`, which arrived at `now`, completes.

        A datagram may hold several actors' frames, and a frame may continue in the next datagram.
        """
        starts_frame = _has_binary_header(datagram) or (
            not self._incomplete_frame.startswith(_START_BYTES) and _TEXT_FRAME_START.match(datagram)
        )
        data, self._incomplete_frame = datagram if starts_frame else self._incomplete_frame + datagram, b""
        if not data.startswith(_START_BYTES) and _TEXT.fullmatch(data):
            return self._decode_text(data, now)
        return self._decode_binary(data, now)

    def _decode_binary(self, data: bytes, now: float) -> list[Capture]:
        captures = []
        while len(data) >= _HEADER.size or not _START_BYTES.startswith(data[:2]):
            if not _has_binary_header(data):
                raise StreamError(
                    "a datagram neither starts nor continues an Axis frame: if this repeats, choose the BVH "
                    "format, as text or as binary with the new header"
                )
            _, value_count, has_displacement, has_reference, actor_index, name, frame_index, _ = (
                _HEADER.unpack_from(data)
            )
            if not has_displacement or value_count != 6 * (_JOINT_COUNT + bool(has_reference)):
                raise StreamError(f"an Axis frame has {value_count} values: enable displacement")
            if len(data) < (end := _HEADER.size + 4 * value_count):
                break
            values, data = np.frombuffer(data[_HEADER.size : end], "<f4").astype(float), data[end:]
            is_late = 0 <= self._latest_frame_indices.get(actor_index % 256, -1) - frame_index < 60
            if not is_late:
                self._latest_frame_indices[actor_index % 256] = frame_index
            if self._fps or not is_late:
                actor = name.split(b"\0")[0].decode(errors="replace") or str(actor_index)
                captures.append(self._build_capture(actor, frame_index, now, values))
        self._incomplete_frame = data
        return captures

    def _decode_text(self, data: bytes, now: float) -> list[Capture]:
        """Decode frames of the form `INDEX NAME VALUES ||`."""
        *frames, remainder = data.split(_TEXT_FRAME_END)
        if len(remainder) > _MAX_TEXT_FRAME_BYTES:
            raise StreamError(f"not an Axis frame: no || in {_MAX_TEXT_FRAME_BYTES:,} bytes of text")
        self._incomplete_frame, captures = remainder.lstrip(), []
        for fields in (frame.split() for frame in frames):
            has_reference = len(fields) > _VALUE_COUNT + _MAX_TEXT_HEADER_FIELDS
            header_size = len(fields) - _VALUE_COUNT - _REFERENCE_VALUE_COUNT * has_reference
            if not (0 < header_size <= _MAX_TEXT_HEADER_FIELDS and fields[0].isdigit()):
                raise StreamError(
                    f"an Axis text frame has {len(fields)} fields; expected an index, a name and "
                    f"{_VALUE_COUNT} values: if this repeats, enable displacement"
                )
            with wrap_parse_errors("invalid Axis text frame"):
                values = np.array(fields[header_size:], float)
            actor = (b" ".join(fields[1:header_size]) or fields[0]).decode(errors="replace")
            if actor not in self._text_frame_counts and len(self._text_frame_counts) == MAX_ACTORS:
                self._text_frame_counts.clear()
            captures.append(self._build_capture(actor, self._text_frame_counts[actor], now, values))
            self._text_frame_counts[actor] += 1  # Text has no frame index.
        return captures

    def _build_capture(self, actor: str, frame_index: int, now: float, values: Array) -> Capture:
        offsets, degrees = np.hsplit(values[-_VALUE_COUNT:].reshape(-1, 6), 2)
        first, second, third = quat.from_axis_angle(self._axes, np.radians(degrees)).swapaxes(0, 1)
        rotations = quat.multiply(quat.multiply(first, second), third)
        lengths = quat.length(offsets[7:13])[:, 0]
        skeleton = self._skeletons.get_skeleton(actor, _JOINTS[bool(lengths[4] < 0.5 * lengths[3])])
        rig, pose = skeleton.convert_local_pose(offsets, rotations)
        return Capture(actor, frame_index / self._fps if self._fps else now, rig, pose)


def _has_binary_header(data: bytes) -> bool:
    return len(data) >= _HEADER.size and _HEADER.unpack_from(data)[::7] == (_START_TOKEN, _END_TOKEN)
