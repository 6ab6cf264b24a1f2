"""Vicon's DataStream protocol over TCP, as the source of its DataStream SDK 1.11 defines it.

A packet is a block of blocks. A block is a type, a byte count and little-endian fields, in which a string,
a list or a set starts with its length.
"""

import struct
from collections.abc import Iterator
from enum import IntEnum

import numpy as np

from clients.relay.devices.capture import MAX_ACTORS, Capture, DeviceClient
from clients.relay.devices.described_skeleton import (
    MIN_JOINT_COUNT,
    DescribedJoint,
    DescribedSkeleton,
    collect_captures,
)
from engines.common.file_io import wrap_parse_errors
from engines.common.types import Array
from engines.motion import quaternion as quat
from realtime.protocols.types import StreamError

MAX_PACKET_BYTES = 2**22
_BLOCK_HEADER = _ID_AND_COUNT = struct.Struct("<II")
_SEGMENT_INFO = struct.Struct("<II24xI")  # The parent's id, the id, the bounds, and the name's length.
_TIMECODE, _NO_TIMECODE_STANDARD = struct.Struct("<4B4xi"), -1
_SEGMENT = np.dtype([("id", "<u4"), ("millimetres", "<f8", 3), ("matrix", "<f8", (3, 3))])
_TICKS_PER_SECOND = 135e6


class _BlockType(IntEnum):
    PACKET = 0x1A2B0001
    OBJECT_TYPES = 100001
    REQUEST_FRAME = 100002
    CONTENTS = 100004
    STREAM_INFO = 1
    SUBJECT_INFO = 2
    FRAME_INFO = 5
    GLOBAL_SEGMENTS = 9
    TIMECODE = 23
    SUBJECT_TOPOLOGY = 28


_PACKET_PREFIX = struct.pack("<I", _BlockType.PACKET)
_SUBSCRIBED_TYPES = {*_BlockType} - {_BlockType.PACKET, _BlockType.OBJECT_TYPES, _BlockType.REQUEST_FRAME}


class ViconClient(DeviceClient):
    """Subscribes to the subjects' segments, and decodes each subject that has a skeleton."""

    def reset(self) -> None:
        self._buffer, self._frame_seconds = bytearray(), 0.0
        self._requests: list[bytes] = []
        self._descriptions: dict[int, dict[int, bytes]] = {}  # By subject id, and then by block type.
        self._skeletons: dict[int, DescribedSkeleton] = {}

    def take_requests(self, now: float) -> list[bytes]:
        """Return the subscription, once the server has listed its object types."""
        requests, self._requests = self._requests, []
        return requests

    def decode(self, datagram: bytes, now: float) -> list[Capture]:
        """Return the captures that `datagram`, the next bytes of the stream, completes at `now`."""
        self._buffer += datagram
        packets = []
        while len(self._buffer) >= _BLOCK_HEADER.size:
            block_type, byte_count = _BLOCK_HEADER.unpack_from(self._buffer)
            if block_type != _BlockType.PACKET or byte_count > MAX_PACKET_BYTES:
                next_start = self._buffer.find(_PACKET_PREFIX, 1)
                del self._buffer[: next_start if next_start > 0 else None]
                raise StreamError(f"not a Vicon DataStream packet of up to {MAX_PACKET_BYTES >> 20} MiB")
            if len(self._buffer) < (end := _BLOCK_HEADER.size + byte_count):
                break
            packets.append(bytes(self._buffer[_BLOCK_HEADER.size : end]))
            del self._buffer[:end]
        with wrap_parse_errors("invalid Vicon DataStream packet"):
            frames = [self._read_packet(packet, now) for packet in packets]
        return [capture for frame in frames for capture in collect_captures(*frame)]

    def _read_packet(
        self, packet: bytes, now: float
    ) -> tuple[float, str, list[tuple[DescribedSkeleton, Array, bool]]]:
        """Store the descriptions in `packet`, and return the arguments of `collect_captures`."""
        frame_index, timecode, segment_blocks = None, "", {}
        for block_type, block in _split_blocks(packet):
            match block_type:
                case _BlockType.OBJECT_TYPES:
                    offered_types = np.frombuffer(block, "<u4", offset=4).tolist()
                    self._requests = [_build_subscription(sorted(_SUBSCRIBED_TYPES & {*offered_types}))]
                case _BlockType.STREAM_INFO:
                    self._frame_seconds = struct.unpack_from("<q", block)[0] / _TICKS_PER_SECOND
                case _BlockType.FRAME_INFO:
                    (frame_index,) = struct.unpack_from("<I", block)
                case _BlockType.TIMECODE:
                    *fields, standard = _TIMECODE.unpack_from(block)
                    if standard != _NO_TIMECODE_STANDARD:
                        timecode = ":".join(f"{field:02}" for field in fields)
                case _BlockType.SUBJECT_INFO | _BlockType.SUBJECT_TOPOLOGY:
                    self._store_description(block_type, block)
                case _BlockType.GLOBAL_SEGMENTS:
                    segment_blocks[_ID_AND_COUNT.unpack_from(block)[0]] = block
        frames = [
            (skeleton, skeleton.sort_transforms(*_read_segments(segment_blocks[subject_id])), False)
            for subject_id, skeleton in self._skeletons.items()
            if subject_id in segment_blocks
        ]
        has_clock = frame_index is not None and self._frame_seconds > 0
        return (frame_index or 0) * self._frame_seconds if has_clock else now, timecode, frames

    def _store_description(self, block_type: int, block: bytes) -> None:
        subject_id, count = _ID_AND_COUNT.unpack_from(block)
        if block_type == _BlockType.SUBJECT_INFO:  # `count` is the length of the name.
            (count,) = struct.unpack_from("<I", block, _ID_AND_COUNT.size + count)
        if count < MIN_JOINT_COUNT:
            self._skeletons.pop(subject_id, None)
            self._descriptions.pop(subject_id, None)
            return
        blocks = self._descriptions.setdefault(subject_id, {})
        if len(self._descriptions) > MAX_ACTORS:
            del self._descriptions[oldest_id := next(iter(self._descriptions))]
            self._skeletons.pop(oldest_id, None)
        if blocks.get(block_type) != block:
            blocks[block_type] = block
            if len(blocks) == 2:
                info, topology = blocks[_BlockType.SUBJECT_INFO], blocks[_BlockType.SUBJECT_TOPOLOGY]
                self._skeletons[subject_id] = _read_skeleton(info, topology)


def _build_subscription(object_types: list[int]) -> bytes:
    """Return a packet that requests `object_types`, and every frame as it is captured."""

    def build_block(block_type: int, payload: bytes) -> bytes:
        return _BLOCK_HEADER.pack(block_type, len(payload)) + payload

    types = build_block(
        _BlockType.OBJECT_TYPES, np.array([len(object_types), *object_types], "<u4").tobytes()
    )
    return build_block(_BlockType.PACKET, types) + build_block(
        _BlockType.PACKET, build_block(_BlockType.REQUEST_FRAME, b"\1")
    )


def _split_blocks(packet: bytes) -> Iterator[tuple[int, bytes]]:
    offset = 0
    while offset < len(packet):
        block_type, byte_count = _BLOCK_HEADER.unpack_from(packet, offset)
        offset += _BLOCK_HEADER.size + byte_count
        yield block_type, packet[offset - byte_count : offset]


def _read_segments(block: bytes) -> tuple[list[int], Array]:
    """Return the segment ids in `block`, and their positions in metres and rotations [N, 7]."""
    segments = np.frombuffer(block, _SEGMENT, _ID_AND_COUNT.unpack_from(block)[1], _ID_AND_COUNT.size)
    rotations = quat.from_matrix(segments["matrix"])
    rotations[~segments["matrix"].any(axis=(1, 2))] = np.nan
    return segments["id"].tolist(), np.hstack([segments["millimetres"] / 1000, rotations])


def _read_skeleton(info: bytes, topology: bytes) -> DescribedSkeleton:
    """Return the skeleton with the names and parents in `info`, and the rest pose in `topology`."""
    rest_transforms = dict(zip(*_read_segments(topology), strict=True))
    offset = _ID_AND_COUNT.size + _ID_AND_COUNT.unpack_from(info)[1]
    actor = info[_ID_AND_COUNT.size : offset].decode(errors="replace")
    (segment_count,) = struct.unpack_from("<I", info, offset)
    offset += 4
    joints = {}
    for _ in range(segment_count):
        parent_id, segment_id, name_length = _SEGMENT_INFO.unpack_from(info, offset)
        offset += _SEGMENT_INFO.size + name_length
        if (rest := rest_transforms.get(segment_id)) is not None:
            name = info[offset - name_length : offset].decode(errors="replace")
            joints[segment_id] = DescribedJoint(name, parent_id or -1, rest[:3], rest[3:])
    return DescribedSkeleton(actor, joints)
