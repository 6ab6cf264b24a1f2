"""Assembles one VMC sender's messages into frames. The protocol does not define where a frame ends."""

import math
import struct
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from engines.common.errors import SigncastError
from engines.common.types import Array
from engines.face.names import MAX_WEIGHT
from engines.motion import humanoid
from engines.motion.rig import Rig
from realtime.protocols import vmc
from realtime.protocols.messages import check_face_names
from realtime.protocols.osc import RawMessage
from realtime.protocols.osc_reader import OscFrameReader, RawFrames, SenderSkeleton
from realtime.protocols.types import Frame, StreamError, validate_frame
from realtime.protocols.vmc_layouts import VmcRun
from realtime.protocols.vmc_skeleton import VmcSkeleton

_VRM1_BONES = {bone.lower(): bone for bone in humanoid.BONES}
_VRM0_BONES = {name.lower(): bone for name, bone in humanoid.FROM_VRM0.items()}
_REQUIRED_KEYS = {bone.lower() for bone in humanoid.REQUIRED}
_MIN_ROOT_HEIGHT_METRES = -100  # XR Animator lowers the root when it loses tracking.
_MAX_ROOT_METRES = 1e4
_MAX_CLOCK_SECONDS = 8192  # Above this, a float32 has a resolution of a millisecond.
_MAX_CLOCK_STEP_SECONDS = 1.0
_SILENCE_TIMEOUT_SECONDS, _FIRST_SILENCE_TIMEOUT_SECONDS = 0.006, 0.25
_MODEL_CHANGE_METRES = 0.005
_MODEL_CHANGE_FRAME_COUNT = 30
_FLOAT, _TRANSFORM, _BIG_ENDIAN_FLOAT32 = struct.Struct(">f"), struct.Struct(">7f"), np.dtype(">f4")
_IDENTITY_TRANSFORM = _TRANSFORM.pack(0, 0, 0, 0, 0, 0, 1)


class _BoneTable(NamedTuple):
    keys: tuple[str, ...]
    rows: dict[str, int]
    """By bone, its row among a frame's transforms. Row 0 is the root."""
    offset_indices: Array
    """The indices in the flat transforms of every bone's position, except the hips'."""


class VmcReader(OscFrameReader):
    """A frame ends on T, on OK, when a bone repeats, or after a short silence.

    `signer` is the model that the sender may have loaded.
    """

    def __init__(self, signer: Rig | None) -> None:
        self._signer = signer
        self.release_memory()

    def release_memory(self) -> None:
        """Reset all state, since every VMC frame describes the skeleton."""
        self._bones: dict[str, bytes] = {}  # The latest transforms, by lower-case name.
        self._face: dict[str, bytes] = {}
        self._root = _IDENTITY_TRANSFORM
        self._frame_keys: set[str] = set()
        self._previous_frame_keys: set[str] = set()
        self._is_time_expected, self._is_closed_by_ok = True, False
        self._previous_clock: float | None = None
        self._previous_time: float | None = None
        self._previous_arrival = 0.0
        self._skeleton: VmcSkeleton | None = None
        self._table = _build_bone_table(())
        self._skeleton_offsets = self._previous_offsets = b""
        self._steady_frame_count = 0

    @property
    def silence_timeout_seconds(self) -> float:
        """Longer until a whole body has arrived, since a pause within a first frame would lose its limbs."""
        has_body = self._bones.keys() >= _REQUIRED_KEYS
        return _SILENCE_TIMEOUT_SECONDS if has_body else _FIRST_SILENCE_TIMEOUT_SECONDS

    @property
    def pending(self) -> bool:
        return bool(self._frame_keys)

    def feed(self, message: RawMessage | VmcRun, now: float) -> RawFrames | None:
        if isinstance(message, VmcRun):
            return self._add_run(message, now)
        header = message.header
        if types := vmc.VALUE_TYPES.get(header.address):
            values = _slice_floats(message, types, header.values_offset)
            return self._add_run(VmcRun(header.address, (message.get_name(),), (values,)), now)
        if header.address == vmc.TIME:
            (clock,) = _FLOAT.unpack(_slice_floats(message, "f", header.arguments_offset))
            # If T directly follows OK, later frames wait for it, since it is their timestamp.
            self._is_time_expected = self.pending or self._is_closed_by_ok
            return self._end_frame(clock, now) if self._frame_keys else None
        if header.address == vmc.OK and not self._is_time_expected:
            raw, self._is_closed_by_ok = self.close(now), True
            return raw
        return None

    def close(self, now: float) -> RawFrames | None:
        """End a frame that had no T."""
        if not self._frame_keys:
            return None
        self._is_time_expected = False
        return self._end_frame(None, now)

    def decode_frames(self, raw: RawFrames | None) -> list[Frame]:
        if raw is None:
            return []
        assert isinstance(raw.skeleton, VmcSkeleton)
        try:
            values = raw.skeleton.map_values(np.frombuffer(raw.data, _BIG_ENDIAN_FLOAT32))
            return [validate_frame(raw.skeleton.get_rig(), raw.face_names, raw.times[0], values)]
        except SigncastError:
            self._discard_stale_values()
            raise

    def get_skeleton(self) -> SenderSkeleton:
        if self._skeleton is None:
            raise StreamError("the VMC sender has not completed a frame")
        return self._skeleton

    def get_face_weights(self) -> dict[str, float]:
        """Return the latest weight of each expression, by name."""
        face = {name: _FLOAT.unpack(weight)[0] for name, weight in self._face.items()}
        self._discard_invalid_face()
        return face

    def _discard_invalid_face(self) -> None:
        if not math.hypot(*(_FLOAT.unpack(weight)[0] for weight in self._face.values())) < MAX_WEIGHT:
            self._face.clear()

    def _add_run(self, run: VmcRun, now: float) -> RawFrames | None:
        if run.address == vmc.ROOT:
            self._root = run.values[-1]
        elif run.address == vmc.BLEND:
            known_count = len(self._face)
            self._face.update(zip(run.names, run.values, strict=True))
            try:
                if len(self._face) > known_count:
                    check_face_names(len(self._face), run.names)
            except StreamError:
                self._face.clear()  # Otherwise, names that were sent once would block the sender's own.
                raise
        elif self._frame_keys.isdisjoint(keys := _get_bone_keys(run.names)):
            self._add_bones(keys, run.values)
        else:
            repeat_index = next(index for index, key in enumerate(keys) if key in self._frame_keys)
            self._add_bones(keys[:repeat_index], run.values[:repeat_index])
            try:
                return self.close(now)
            finally:
                self._add_bones(keys[repeat_index:], run.values[repeat_index:])
        return None

    def _add_bones(self, keys: tuple[str, ...], transforms: tuple[bytes, ...]) -> None:
        if any(keys):
            self._bones.update(zip(keys, transforms, strict=True))
            self._frame_keys.update(keys)
            self._frame_keys.discard("")
            self._is_closed_by_ok = False

    def _end_frame(self, clock: float | None, now: float) -> RawFrames | None:
        time, root = self._compute_timestamp(clock, now), _TRANSFORM.unpack(self._root)
        self._previous_frame_keys, self._frame_keys = self._frame_keys, set()
        if root[1] < _MIN_ROOT_HEIGHT_METRES:
            return None
        data = b"".join((self._root, *self._bones.values(), *self._face.values()))
        sent = np.frombuffer(data, _BIG_ENDIAN_FLOAT32, 7 + 7 * len(self._bones))
        # The hips' position is part of the rig, and a later frame would not replace a rig that it broke.
        if not np.abs(sent).max() < _MAX_ROOT_METRES:
            self._discard_stale_values()
            raise StreamError(
                f"a VMC position or rotation is infinite or NaN, or beyond {_MAX_ROOT_METRES:g}"
            )
        return RawFrames(self._update_skeleton(sent), tuple(self._face), [time], data)

    def _discard_stale_values(self) -> None:
        """After an invalid frame, drop values that may never be overwritten and would fail every frame."""
        kept_keys = self._previous_frame_keys | self._frame_keys | _REQUIRED_KEYS
        self._bones = {key: transform for key, transform in self._bones.items() if key in kept_keys}
        self._discard_invalid_face()
        root = _TRANSFORM.unpack(self._root)
        if not (math.hypot(*root) < _MAX_ROOT_METRES and math.hypot(*root[3:]) > 1e-6):
            self._root = _IDENTITY_TRANSFORM

    def _update_skeleton(self, sent: Array) -> VmcSkeleton:
        """Replace the skeleton if the set of bones has changed, or their offsets have."""
        if (keys := tuple(self._bones)) != self._table.keys:
            self._table, self._skeleton = _build_bone_table(keys), None
        offsets = sent.take(self._table.offset_indices).tobytes()
        self._steady_frame_count = self._steady_frame_count + 1 if offsets == self._previous_offsets else 0
        self._previous_offsets = offsets
        if self._skeleton and offsets != self._skeleton_offsets and self._is_model_changed(self._skeleton):
            self._skeleton = None
        if self._skeleton is None:
            self._skeleton = VmcSkeleton(self._table.rows, sent.reshape(-1, 7), self._signer)
            self._skeleton_offsets = offsets
        return self._skeleton

    def _is_model_changed(self, skeleton: VmcSkeleton) -> bool:
        """Offsets must be steady before they replace a usable skeleton, since some senders animate them."""
        is_unusable = isinstance(skeleton.result, SigncastError)
        if not is_unusable and self._steady_frame_count != _MODEL_CHANGE_FRAME_COUNT:
            return False
        latest, original = (
            np.frombuffer(offsets, _BIG_ENDIAN_FLOAT32).astype(float)
            for offsets in (self._previous_offsets, self._skeleton_offsets)
        )
        return np.abs(latest - original).max() > _MODEL_CHANGE_METRES

    def _compute_timestamp(self, clock: float | None, now: float) -> float:
        """Follow T (`clock`) while it advances like a frame clock, and the arrival times otherwise."""
        if clock is not None and not abs(clock) < _MAX_CLOCK_SECONDS:
            clock = None
        if self._previous_time is None:
            time = clock or 0.0
        elif (
            clock is not None
            and self._previous_clock is not None
            and 0 < abs(clock - self._previous_clock) < _MAX_CLOCK_STEP_SECONDS
        ):
            time = self._previous_time + (clock - self._previous_clock)  # A negative step is a late frame.
        else:
            time = self._previous_time + max(now - self._previous_arrival, 0.002)
        self._previous_clock, self._previous_time, self._previous_arrival = clock, time, now
        return time


def _slice_floats(message: RawMessage, types: str, offset: int | None) -> bytes:
    """Return the floats in `types`, which start at byte `offset`. Surplus arguments are ignored."""
    if message.header.types != types:
        message.check_types(types)
    size = 4 * types.count("f")
    if not offset or offset + size > len(message.data):
        raise message.build_truncation_error()
    return message.data[offset : offset + size]


@lru_cache(1024)
def _get_bone_keys(names: tuple[str, ...]) -> tuple[str, ...]:
    """Return `names` in lower case, with "" for each that is not a humanoid bone."""
    return tuple(key if key in _VRM0_BONES or key in _VRM1_BONES else "" for key in map(str.lower, names))


def _build_bone_table(keys: tuple[str, ...]) -> _BoneTable:
    # ThumbProximal is the first joint in one naming scheme and the second in the other.
    bones = _VRM1_BONES if "leftthumbmetacarpal" in keys or "rightthumbmetacarpal" in keys else _VRM0_BONES
    rows = {bones[key]: row for row, key in enumerate(keys, 1) if key in bones}
    indices = [7 * row + axis for bone, row in rows.items() if bone != "hips" for axis in range(3)]
    return _BoneTable(keys, rows, np.array(indices, int))
