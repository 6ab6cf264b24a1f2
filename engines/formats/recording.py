"""The recording format. It is append-only, so a truncated file is readable up to its last complete record.

After the first line, each record is a type byte, a little-endian u32 length, and a payload. The types are H
(the header, JSON), N (face names, JSON), M (a marker for the next frame, JSON) and F (a frame: root,
rotations and face weights, as little-endian f32).
"""

import struct
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, BinaryIO

import msgspec
import numpy as np

from engines.common.errors import FormatError
from engines.common.json_codec import decode_json
from engines.common.types import Array
from engines.formats.limits import MemoryBudget, check_frame_count
from engines.motion.clip import Clip, Marker, Pose, validate_pose
from engines.motion.humanoid import BONES
from engines.motion.rig import Rig

SUFFIX = ".signcast"
_MAGIC = b"signcast recording "
_FIRST_LINE = _MAGIC + b"1\n"
_RECORD_HEADER = struct.Struct("<cI")


class _Header(msgspec.Struct):
    fps: float
    names: list[str]
    parents: list[int]
    offsets: list[tuple[float, float, float]]
    rotations: list[tuple[float, float, float, float]]
    bones: dict[str, int]
    tips: dict[int, tuple[float, float, float]]


class RecordingWriter:
    """Appends frames of `rig`, at `fps` frames per second, to the binary `file`."""

    def __init__(self, file: BinaryIO, rig: Rig, fps: float) -> None:
        self._file, self._face_names = file, tuple[str, ...]()
        tips = {joint: tip.tolist() for joint, tip in rig.tips.values()}
        joints = [*rig.names], [*rig.parents], rig.offsets.tolist(), rig.rest_rotations.tolist()
        file.write(_FIRST_LINE)
        self._write_record(b"H", msgspec.json.encode(_Header(fps, *joints, rig.bones, tips)))

    def add(self, pose: Pose, face_names: tuple[str, ...], weights: Array, markers: Sequence[Marker]) -> None:
        """Append `pose`, with the face `weights` [F] of `face_names` and the frame's `markers`."""
        if face_names != self._face_names:
            self._face_names = face_names
            self._write_record(b"N", msgspec.json.encode(face_names))
        for marker in markers:
            self._write_record(b"M", msgspec.json.encode(marker[1:]))
        self._write_record(
            b"F", np.concatenate([pose.root, pose.rotations, weights], axis=None).astype("<f4").tobytes()
        )

    def flush(self) -> None:
        """Pass buffered records to the operating system."""
        self._file.flush()

    def _write_record(self, record_type: bytes, payload: bytes) -> None:
        self._file.write(_RECORD_HEADER.pack(record_type, len(payload)) + payload)


def write_recording(clip: Clip, file: BinaryIO) -> None:
    """Write all of `clip` to the binary `file`. Each marker is attached to its nearest frame."""
    writer = RecordingWriter(file, clip.rig, clip.fps)
    weights = np.reshape([*clip.face.values()], (len(clip.face), len(clip)))
    markers = defaultdict(list)
    for marker in clip.markers:
        markers[min(max(round(marker.time * clip.fps), 0), len(clip) - 1)].append(marker)
    for frame, pose in enumerate(map(Pose, clip.rotations, clip.root, strict=True)):
        writer.add(pose, tuple(clip.face), weights[:, frame], markers[frame])


def read_recording(data: bytes) -> Clip:
    """Return the clip in the recording `data`. An incomplete last record is ignored."""
    _check_version(data)
    records, offset = [], len(_FIRST_LINE)
    while offset + _RECORD_HEADER.size <= len(data):
        record_type, length = _RECORD_HEADER.unpack_from(data, offset)
        if (offset := offset + _RECORD_HEADER.size + length) <= len(data):
            records.append((record_type, data[offset - length : offset]))
    if not records:
        raise FormatError("the recording ends before its header")
    return _build_clip(records)


def _check_version(data: bytes) -> None:
    if data.startswith(_FIRST_LINE):
        return
    if not data.startswith(_MAGIC):
        raise FormatError(
            f"not a version 1 recording: it starts with {data[:20]!r}; expected {_FIRST_LINE!r}"
        )
    version = data[len(_MAGIC) : len(_MAGIC) + 20].partition(b"\n")[0].decode("latin-1")
    raise FormatError(f"not a version 1 recording: its version is {version!a}; expected '1'")


def _decode_record(payload: bytes, schema: Any) -> Any:
    return decode_json(payload, schema, FormatError, "the recording has an invalid record")


def _build_clip(records: list[tuple[bytes, bytes]]) -> Clip:
    header: _Header = _decode_record(records[0][1], _Header)
    if not 1 <= header.fps <= 1000:
        raise FormatError(f"the recording's frame rate is {header.fps}; expected 1 to 1000 fps")
    bones = dict.fromkeys(BONES) | header.bones
    rig = Rig(header.names, header.parents, header.offsets, header.rotations, bones, header.tips)
    frame_count, pose_size = sum(record_type == b"F" for record_type, _ in records), 3 + 4 * len(rig)
    check_frame_count(frame_count, len(rig))
    budget = MemoryBudget()
    values, frame, markers = np.empty((frame_count, pose_size)), 0, []
    face: dict[str, Array] = {}
    names: list[str] = []
    for record_type, payload in records:
        if record_type == b"N":
            names = _decode_record(payload, list[str])
            budget.charge_numbers(frame_count * sum(name not in face for name in names))
            face |= {name: np.zeros(frame_count) for name in names if name not in face}
        elif record_type == b"M":
            markers.append(Marker(frame / header.fps, *_decode_record(payload, tuple[str, str])))
        elif record_type == b"F":
            if len(payload) != (expected_size := 4 * (pose_size + len(names))):
                raise FormatError(f"frame {frame} has {len(payload)} bytes; expected {expected_size}")
            row = np.frombuffer(payload, "<f4")
            for name, weight in zip(names, row[pose_size:], strict=True):
                face[name][frame] = weight
            values[frame], frame = row[:pose_size], frame + 1
    pose = validate_pose(rig, values[:, 3:].reshape(frame_count, len(rig), 4), values[:, :3], (frame_count,))
    return Clip(rig, header.fps, *pose, face, markers)
