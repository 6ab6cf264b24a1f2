"""OptiTrack Motive's NatNet 3 and 4 over unicast UDP. The `natnet` package parses the records."""

import math
import struct
from collections.abc import Callable
from typing import Any

import natnet
import numpy as np
from natnet.packet_buffer import PacketBuffer

from clients.relay.devices.capture import MAX_ACTORS, Capture, DeviceClient
from clients.relay.devices.described_skeleton import DescribedJoint, DescribedSkeleton, collect_captures
from engines.common.errors import SigncastError
from engines.common.file_io import wrap_parse_errors
from engines.common.types import Array
from engines.motion import quaternion as quat
from realtime.protocols.types import StreamError

_HEADER = struct.Struct("<HH")
_CONNECT, _SERVER_INFO, _REQUEST_DESCRIPTIONS, _DESCRIPTIONS, _FRAME, _KEEPALIVE = 0, 1, 4, 5, 7, 10
_MIN_VERSION, _SIZED_SECTIONS_VERSION = natnet.Version(3, 0), natnet.Version(4, 1)
_MULTICAST_FLAG_OFFSET = 278
_SKELETON_TYPE = 2
_SUFFIX_BYTES, _PRECISION_TIMESTAMP_BYTES = 46, 8
_FLAGS_OFFSET, _ASSETS_CHANGED_FLAG = -6, 2
_REQUEST_INTERVAL_SECONDS, _SILENCE_TIMEOUT_SECONDS = 0.5, 2.0
# The only names in Motive's own convention that the bone mapper cannot split into words.
_JOINT_NAMES = {"LUArm": "LeftArm", "LFArm": "LeftForeArm", "RUArm": "RightArm", "RFArm": "RightForeArm"}


class _BoundedPacketBuffer(PacketBuffer):  # type: ignore[misc]
    """Raises at the end of `datagram`, where the base class returns empty strings indefinitely."""

    def __init__(self, datagram: bytes) -> None:
        super().__init__(datagram)
        self._datagram, self.pointer = datagram, _HEADER.size

    def read_string(self, max_length: int | None = None, static_length: bool = False) -> str:
        """Return the next null-terminated string, and skip `max_length` bytes if `static_length`."""
        start, end = self.pointer, self._datagram.index(0, self.pointer)
        self.pointer = start + max_length if static_length and max_length else end + 1
        return self._datagram[start:end].decode(errors="replace")


class NatNetClient(DeviceClient):
    """Connects to Motive, keeps the connection alive, and decodes its skeletons."""

    def reset(self) -> None:
        self._version: natnet.Version | None = None
        self._request_time = self._arrival_time = -math.inf
        self._needs_descriptions = True
        self._skeletons: dict[int, tuple[object, DescribedSkeleton]] = {}  # With the description, by id.

    def take_requests(self, now: float) -> list[bytes]:
        """Return the requests that are due at `now`. A silent server is connected to again."""
        if now < self._request_time:
            return []
        self._request_time = now + _REQUEST_INTERVAL_SECONDS
        if self._version is None or now - self._arrival_time > _SILENCE_TIMEOUT_SECONDS:
            return [_HEADER.pack(_CONNECT, 5) + b"Ping\0"]
        message_types = [_KEEPALIVE, *[_REQUEST_DESCRIPTIONS] * self._needs_descriptions]
        return [_HEADER.pack(message_type, 0) for message_type in message_types]

    def decode(self, datagram: bytes, now: float) -> list[Capture]:
        """Return a capture for each skeleton in `datagram`, which arrived at `now`."""
        with wrap_parse_errors("invalid NatNet packet"):
            message_type, buffer = _HEADER.unpack_from(datagram)[0], _BoundedPacketBuffer(datagram)
            self._arrival_time = now
            if message_type == _SERVER_INFO:
                self._read_server_info(buffer)
            elif message_type == _DESCRIPTIONS and self._version:
                self._read_descriptions(buffer, self._version)
            elif message_type == _FRAME and self._version:
                return self._read_frame(buffer, self._version)
        return []

    def _read_server_info(self, buffer: PacketBuffer) -> None:
        version = natnet.ServerInfo.read_from_buffer(buffer, None).nat_net_protocol_version
        if version < _MIN_VERSION:
            raise StreamError(f"Motive streams NatNet {version}; version {_MIN_VERSION} or later is needed")
        if any(buffer.data[_MULTICAST_FLAG_OFFSET : _MULTICAST_FLAG_OFFSET + 1]):
            raise StreamError("Motive streams by multicast: set its Transmission Type to Unicast")
        self._version, self._needs_descriptions, self._request_time = version, True, -math.inf

    def _read_descriptions(self, buffer: PacketBuffer, version: natnet.Version) -> None:
        descriptions = []
        if version >= _SIZED_SECTIONS_VERSION:  # Skip the other types, which newer versions add to.
            for _ in range(buffer.read_uint32()):
                description_type, byte_count = buffer.read("<II")
                end = buffer.pointer + byte_count
                if description_type == _SKELETON_TYPE:
                    descriptions.append(natnet.SkeletonDescription.read_from_buffer(buffer, version))
                buffer.pointer = max(end, buffer.pointer)
        else:
            try:
                descriptions = natnet.DataDescriptions.read_from_buffer(buffer, version).skeletons
            except natnet.NatNetError as error:
                raise SigncastError(f"invalid NatNet descriptions: {error}") from None
        previous_skeletons, self._skeletons = self._skeletons, {}
        for description in descriptions[:MAX_ACTORS]:
            entry = previous_skeletons.get(description.id_num)
            if entry is None or entry[0] != description:
                entry = description, _build_skeleton(description)
            self._skeletons[description.id_num] = entry
        self._needs_descriptions = False

    def _read_frame(self, buffer: PacketBuffer, version: natnet.Version) -> list[Capture]:
        has_sizes = version >= _SIZED_SECTIONS_VERSION

        def skip_sized_section() -> None:
            byte_count = buffer.read("<II")[1]
            buffer.pointer += byte_count

        def skip_section(read_record: Callable[[PacketBuffer, natnet.Version], object]) -> None:
            if has_sizes:
                skip_sized_section()
            else:
                for _ in range(buffer.read_uint32()):
                    read_record(buffer, version)

        natnet.FramePrefix.read_from_buffer(buffer, version)
        skip_section(natnet.MarkerSet.read_from_buffer)
        skip_section(lambda *_: buffer.read_float32_array(3))  # Unlabelled markers.
        skip_section(natnet.RigidBody.read_from_buffer)
        skeleton_count = buffer.read("<II" if has_sizes else "<I")[0]
        records = [natnet.Skeleton.read_from_buffer(buffer, version) for _ in range(skeleton_count)]
        # The number of further sections depends on the version, but the suffix is always last.
        if has_sizes:
            while len(buffer.data) - buffer.pointer > _SUFFIX_BYTES + _PRECISION_TIMESTAMP_BYTES:
                skip_sized_section()
        else:
            buffer.pointer = max(len(buffer.data) - _SUFFIX_BYTES, buffer.pointer)
        *timecode_fields, time = buffer.read("<4B4xd")
        timecode = ":".join(f"{field:02}" for field in timecode_fields[::-1]) * any(timecode_fields)
        frames = {
            record.id_num: _sort_bones(self._skeletons[record.id_num][1], record)
            for record in records
            if record.id_num in self._skeletons
        }
        if len(frames) < len(records) or buffer.data[_FLAGS_OFFSET] & _ASSETS_CHANGED_FLAG:
            self._needs_descriptions = True
        return collect_captures(time, timecode, [*frames.values()])


def _build_skeleton(description: Any) -> DescribedSkeleton:
    """Return the skeleton of a `natnet.SkeletonDescription`. Identity rotations are its T-pose."""
    joints = {}
    for bone in description.rigid_body_descriptions:
        name = bone.name.removeprefix(description.name + "_")
        joints[bone.id_num & 0xFFFF] = DescribedJoint(
            _JOINT_NAMES.get(name, name), bone.parent_id & 0xFFFF or -1, np.array(bone.pos)
        )
    return DescribedSkeleton(description.name, joints)


def _sort_bones(skeleton: DescribedSkeleton, record: Any) -> tuple[DescribedSkeleton, Array, bool]:
    """Return `skeleton`, the transforms [J, 7] in the `natnet.Skeleton` `record`, and whether they are local.

    No field tells Motive's local coordinates from its global ones, so the bone lengths decide.
    """
    bones = record.rigid_bodies
    transforms = skeleton.sort_transforms(
        [bone.id_num & 0xFFFF for bone in bones],  # The high bits are the skeleton's id.
        np.array([bone.pos + bone.rot for bone in bones]).reshape(-1, 7),
    )
    positions, lengths = transforms[:, :3], quat.length(skeleton.offsets[1:])
    local_error, global_error = (
        np.nansum(np.abs(quat.length(offsets[1:]) - lengths))
        for offsets in (positions, positions - positions[skeleton.parents])
    )
    return skeleton, transforms, bool(local_error < global_error)
