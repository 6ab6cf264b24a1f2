"""The frames and states that pass through a stream, and their validation, for every protocol."""

import os
import re
from collections.abc import Iterator
from enum import StrEnum
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from engines.common.errors import SigncastError
from engines.common.types import Array
from engines.motion import quaternion as quat
from engines.motion.clip import Marker, Pose, check_motion
from engines.motion.rig import Rig
from engines.synthesis.utterance import MAX_SPEED, MIN_SPEED

OUTPUT_FPS = 60
DEFAULT_HOST, DEFAULT_PORT, DEFAULT_STREAM = "127.0.0.1", 8765, "default"
MAX_WINDOW_FRAMES = 4096
MAX_FACE_NAMES = 256
FLOAT32 = np.dtype("<f4")
PARTS = ("body", "leftHand", "rightHand", "face")
LASTING_MARKERS = (*PARTS, "timecode", "caption")
"""Marker kinds that stay in effect until the next marker of the same kind."""
SOURCE_MARKERS = (*LASTING_MARKERS, "gloss")
_MAX_TIME = 1e10
_MAX_MARKER_LENGTH = 1000
_MAX_FACE_NORM = 1e6
_CHUNK_VALUES = 2**15
_STREAM_NAME = re.compile(r"[A-Za-z0-9_.-]{1,64}")
# Classifies a float32 by its most significant byte, which holds the sign and 7 bits of the exponent:
# 0 for a magnitude below 2**-7, 1 below 2**15, and 2 for anything larger, infinite or NaN.
_MAGNITUDE_CLASSES = bytes((byte % 128 >= 60) + (byte % 128 >= 71) for byte in range(256))
_OUT_OF_RANGE, _NEAR_ZERO_ROTATION = 2, bytes(4)


class StreamError(SigncastError):
    """A message or a request that a stream cannot accept."""


class TokenError(StreamError):
    """A token that is missing, or lacks the required permission."""


class UnknownAvatarError(StreamError):
    """An avatar name that the server was not started with."""


class StreamBusyError(StreamError):
    """A stream's queue or live source is playing, and cannot be preempted."""


class State(StrEnum):
    """What a stream is outputting. The order is the binary protocol's numbering."""

    WAITING = "waiting"
    """No frame has played yet."""
    LIVE = "live"
    STALLED = "stalled"
    """Frames have stopped: the avatar holds, and then eases to rest."""
    RESTING = "resting"
    RESUMING = "resuming"
    """Frames have resumed, and the avatar is blending to them."""


class Mode(StrEnum):
    """How a stream's frames are paced."""

    DIRECT = "direct"
    """Single frames at the output rate, or a multiple of it, are sent on arrival."""
    INTERPOLATED = "interpolated"
    """Single frames at any other rate are resampled, at most one source frame behind."""
    BUFFERED = "buffered"
    """Single frames with jitter or loss pass through a jitter buffer, or a fixed delay."""
    WINDOWS = "windows"
    """Windows play evenly at their timestamps."""
    QUEUE = "queue"
    """Queued utterances are playing."""


class Face(NamedTuple):
    """Blend shape `weights` [len(names)]."""

    names: tuple[str, ...] = ()
    weights: Array = np.zeros(0)
    lost: tuple[str, ...] = ()
    """The source's names for which the avatar has no shape or bone."""

    def interpolate(self, end: Face, fraction: float) -> Face:
        """Interpolate linearly to `end` (`fraction` 1). Return `end` if the names differ."""
        if not self.names or self.names != end.names:
            return end
        return Face(self.names, self.weights + (end.weights - self.weights) * fraction, self.lost)


NO_FACE = Face()


class Frame(Struct, gc=False):
    """A pose in wire order, which is also the layout that `FramePipeline` reads and writes."""

    time: float
    """Seconds on the source's clock."""
    values: Array
    """float32 [3 + 4 * joints]: the root, then the local rotations, not necessarily of unit length."""
    face: Face = NO_FACE

    @classmethod
    def from_pose(cls, time: float, pose: Pose, face: Face = NO_FACE) -> Frame:
        """Flatten `pose`, without validating it."""
        return cls(time, np.concatenate((pose.root, pose.rotations), axis=None, dtype=FLOAT32), face)

    @property
    def pose(self) -> Pose:
        """A float64 copy of `values`, with unit rotations."""
        values = self.values.astype(float)
        return Pose(quat.normalize(values[3:].reshape(-1, 4)), values[:3])


class OutputFrame(Frame, gc=False):
    """A frame as the server sends it, with unit rotations."""

    state: State = State.LIVE
    latency_ms: float = 0.0


class Output(NamedTuple):
    """A frame as the Python client returns it, with float64 `rotations` [joints, 4] and `root` [3]."""

    time: float
    rotations: Array
    root: Array
    face: Face
    state: State
    latency_ms: float
    """From the arrival of the newest source frame that it depends on, to its leaving the server."""
    markers: tuple[Marker, ...] = ()
    timecode: str | None = None


def validate_speed(speed: float) -> float:
    """Return the queue's `speed` as a float, or raise StreamError if it is out of range."""
    if not MIN_SPEED <= speed <= MAX_SPEED:
        raise StreamError(f"the speed must be from {MIN_SPEED} to {MAX_SPEED}, not {speed}")
    return float(speed)


def validate_stream_name(name: str) -> str:
    """Return `name`, or raise StreamError."""
    if not _STREAM_NAME.fullmatch(name):
        raise StreamError(f"invalid stream name {name[:80]!r}: use 1 to 64 letters, digits, '_', '.' or '-'")
    return name


def generate_utterance_id() -> str:
    """Return a random id, for an utterance whose sender has no sequence of its own."""
    return os.urandom(8).hex()


def validate_marker(time: float, kind: str, text: str) -> Marker:
    """Return a source's marker at `time` seconds, or raise StreamError."""
    if kind not in SOURCE_MARKERS or len(text) > _MAX_MARKER_LENGTH or not abs(time) < _MAX_TIME:
        raise StreamError(
            f"a marker needs a time, a kind among {SOURCE_MARKERS}, and up to {_MAX_MARKER_LENGTH} "
            f"characters; got time {time}, kind {kind[:80]!r} and {len(text)} characters"
        )
    if kind in PARTS and text not in ("live", "stalled", "lost"):
        raise StreamError(
            f'the text of a {kind} marker must be "live", "stalled" or "lost", not {text[:80]!r}'
        )
    return Marker(time, kind, text)


def get_frame_width(rig: Rig, face_names: tuple[str, ...]) -> int:
    """Return the number of values in a frame on the wire: root, rotations and face weights."""
    return 3 + 4 * len(rig) + len(face_names)


def flatten_frame(frame: Frame) -> Array:
    """Return the float32 values [frame width] of `frame` in wire order."""
    if not frame.face.names:
        return frame.values
    return np.concatenate((frame.values, frame.face.weights), dtype=FLOAT32)


def validate_frames(rig: Rig, face_names: tuple[str, ...], times: Array, values: Array) -> list[Frame]:
    """Return frames from `times` [n] in seconds and `values` [n, frame width], with unit rotations.

    Raises a SigncastError if any frame is invalid. Each frame owns its memory, so that one queued frame
    does not keep a whole window alive.
    """
    return [frame for chunk in validate_frames_in_chunks(rig, face_names, times, values) for frame in chunk]


def validate_frames_in_chunks(
    rig: Rig, face_names: tuple[str, ...], times: Array, values: Array
) -> Iterator[list[Frame]]:
    """Yield the result of `validate_frames` in parts that each take under a millisecond."""
    if not 0 < len(times) <= MAX_WINDOW_FRAMES:
        raise StreamError(f"a message must contain 1 to {MAX_WINDOW_FRAMES} frames, not {len(times)}")
    if not np.abs(times).max() < _MAX_TIME:
        raise StreamError(f"a timestamp is NaN or beyond {_MAX_TIME:g}; timestamps are in seconds")
    if not (times[1:] > times[:-1]).all():
        raise StreamError("the timestamps in a window must increase")
    chunk_frames = _CHUNK_VALUES // values.shape[1]
    for start in range(0, len(times), chunk_frames):
        rows = slice(start, start + chunk_frames)
        yield _validate_values(rig, face_names, times[rows], values[rows])


def _validate_values(rig: Rig, face_names: tuple[str, ...], times: Array, values: Array) -> list[Frame]:
    face_start = values.shape[1] - len(face_names)
    with np.errstate(all="ignore"):  # NaN and overflow fail the checks.
        values = values.astype(FLOAT32)
        rotations, weights = values[:, 3:face_start].reshape(len(times), -1, 4), values[:, face_start:]
        lengths = np.sqrt(np.square(rotations) @ np.ones((4, 1), FLOAT32))
        check_motion(rig, lengths, values[:, :3])
        if face_names and not np.vecdot(weights, weights).max() < _MAX_FACE_NORM**2:
            raise StreamError(f"a face weight is NaN or far out of range (beyond {_MAX_FACE_NORM:g})")
    rotations /= lengths
    faces = [Face(face_names, row.copy()) for row in weights] if face_names else [NO_FACE] * len(times)
    return [*map(Frame, times.tolist(), map(np.ndarray.copy, values[:, :face_start]), faces, strict=True)]


def validate_frame(rig: Rig, face_names: tuple[str, ...], time: float, values: Array) -> Frame:
    """Return one frame from `values` [frame width], or raise as `validate_frames` does.

    Little-endian float32 `values` are the fast case: the frame is then a view of them.
    """
    if values.dtype is FLOAT32 and -_MAX_TIME < time < _MAX_TIME:
        # Byte operations cost less than NumPy's. They accept only valid frames, and nearly all of those.
        classes = values.tobytes()[3::4].translate(_MAGNITUDE_CLASSES)
        face_start = len(classes) - len(face_names)
        if _OUT_OF_RANGE not in classes and classes.find(_NEAR_ZERO_ROTATION, 3, face_start) < 0:
            if face_names:
                return Frame(time, values[:face_start], Face(face_names, values[face_start:]))
            return Frame(time, values)
    return validate_frames(rig, face_names, np.array([time]), values[None])[0]
