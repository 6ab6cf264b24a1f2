"""Sends motion to a stream."""

import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, count, islice
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from clients.python.connection import DEFAULT_URL
from clients.python.reconnection import RETRY_SECONDS, DisconnectedError, get_deadline, log, sleep_until
from clients.python.transports import open_transport
from engines.common.errors import MotionError
from engines.motion.clip import Clip, Marker, Pose, validate_pose
from engines.motion.rig import Rig
from engines.retarget.retargeter import retarget
from realtime.playback.timeline import TIME_TOLERANCE
from realtime.protocols.types import (
    LASTING_MARKERS,
    SOURCE_MARKERS,
    Face,
    Frame,
    StreamError,
    validate_frames,
    validate_marker,
)
from realtime.streaming.marker_queue import MAX_PENDING_MARKERS

RESUME_TIMEOUT_SECONDS = 5.0
"""For this long after the connection is lost, `play` waits instead of dropping frames."""
_FINAL_ERROR_TIMEOUT_SECONDS = 0.05
_EARLIEST_TIME = -1e9  # A marker with this time is due at the next frame.


class Source:
    """Sends motion on `rig` to a stream. An error from the server is raised by the next call.

    Args:
        url: `ws://HOST:PORT/streams/NAME`, `osc://HOST:PORT/streams/NAME` or `vmc://HOST:PORT`.
        face: the names of each frame's blend shape weights.
        binary: False sends JSON over WebSocket.
        token: the publish token; by default, the environment variable SIGNCAST_TOKEN.
        reconnect: False raises StreamError when the connection is lost.
    """

    def __init__(
        self,
        rig: Rig,
        url: str = DEFAULT_URL,
        *,
        face: Sequence[str] = (),
        binary: bool = True,
        token: str | None = None,
        reconnect: bool = True,
    ) -> None:
        self._rig, self._face_names = rig, tuple(face)
        self._transport = open_transport(url, rig, self._face_names, binary, token)
        self._url, self._should_reconnect, self._is_connected = url, reconnect, True
        self._next_time = self._resume_deadline = 0.0
        # A new connection needs the markers of the frames that it will carry, and those still in effect.
        self._recent_markers: deque[Marker] = deque(maxlen=MAX_PENDING_MARKERS)
        self._lasting_markers: dict[str, Marker] = {}
        self.dropped_frame_count = 0
        """The number of frames dropped while disconnected."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        try:
            if error_type is None:
                self._transport.check_errors(_FINAL_ERROR_TIMEOUT_SECONDS)
        finally:
            self.close()

    @property
    def connected(self) -> bool:
        """Whether the connection was open at the last call. It is always true over UDP."""
        return self._is_connected

    def close(self) -> None:
        """Close the connection."""
        self._transport.close()

    def send(
        self, time: ArrayLike, rotations: ArrayLike, root: ArrayLike, face: ArrayLike | None = None
    ) -> bool:
        """Send one frame or, if every argument has a leading frame axis, a window of frames.

        Return False if they were dropped because the source is disconnected.

        Args:
            time: in seconds.
            rotations: local quaternions [J, 4], xyzw.
            root: the hips' world position [3], in the rig's units.
            face: a weight for each of the source's face names; by default, zeros.
        """
        times = np.asarray(time, float)
        pose = validate_pose(self._rig, rotations, root, times.shape)
        shape = (*times.shape, len(self._face_names))
        weights = np.zeros(shape) if face is None else np.asarray(face, float)
        if weights.shape != shape:
            raise MotionError(f"expected face weights of shape {shape}, got {weights.shape}")
        values = np.concatenate(
            [pose.root, pose.rotations.reshape(*times.shape, 4 * len(self._rig)), weights], -1
        )
        frames = validate_frames(self._rig, self._face_names, times.ravel(), np.atleast_2d(values))
        if not self._send_frames(frames):
            self._drop_frames(frames)
        return self._is_connected

    def mark(self, time: float, kind: str, text: str) -> None:
        """Send a marker of `kind` with `text`, at `time` in seconds. Call it before sending that frame."""
        with self._handle_disconnection():
            self._recent_markers.append(marker := validate_marker(time, kind, text))
            self._transport.send_marker(marker)

    def play(self, *clips: Clip, window: int = 1, stride: int | None = None, loop: bool = False) -> bool:
        """Send `clips` in order, in real time, and return when they have played. `loop` repeats them.

        Every `stride` frames, it sends the last `window` frames. `stride` defaults to `window`.
        It suspends the clips for a disconnection of up to RESUME_TIMEOUT_SECONDS. After that it drops
        frames until reconnected, and returns False.
        """
        stride = window if stride is None else stride
        if not 0 < stride <= window:
            raise StreamError(f"the stride must be from 1 to the window ({window}), not {stride}")
        playlist = [
            clip if clip.rig.has_same_skeleton(self._rig) else retarget(clip, self._rig)
            for clip in clips
            if len(clip)
        ]
        frames = self._generate_frames(
            chain.from_iterable(playlist for _ in count()) if loop and playlist else playlist
        )
        window_frames: list[Frame] = []
        clock_offset, initial_dropped_count = time.perf_counter() - self._next_time, self.dropped_frame_count
        while True:
            # A first message with a single frame would be played as live input, with no jitter buffer.
            new_frames = list(islice(frames, stride if window_frames else max(stride, min(window, 2))))
            previous_frames = window_frames
            window_frames = (window_frames + new_frames)[-window:] if new_frames else []
            send_time = new_frames[0].time if new_frames else self._next_time
            sleep_until(send_time + clock_offset)
            # The previous message is repeated, since it may not have played before the connection was lost.
            while not self._send_frames(window_frames) and (repeated_frames := previous_frames or new_frames):
                if time.perf_counter() > self._resume_deadline:
                    self._drop_frames(new_frames)
                    break
                is_resumed = self._resend_frames(repeated_frames)
                clock_offset = time.perf_counter() - (repeated_frames[0].time if is_resumed else send_time)
                sleep_until(send_time + clock_offset)
            if not new_frames:
                break
        if dropped_count := self.dropped_frame_count - initial_dropped_count:
            log.warning(
                "%s: %d frames of the clips were dropped while disconnected", self._url, dropped_count
            )
        return not dropped_count and (self._is_connected or not playlist)

    def _resend_frames(self, frames: list[Frame]) -> bool:
        """Retry sending `frames` until the resume deadline, and return whether they were sent."""
        while not self._send_frames(frames) and time.perf_counter() < self._resume_deadline:
            time.sleep(RETRY_SECONDS)
        return self._is_connected

    def _drop_frames(self, frames: list[Frame]) -> None:
        self.dropped_frame_count += len(frames)
        if frames:
            self._expire_markers(frames[0].time)

    def _generate_frames(self, clips: Iterable[Clip]) -> Iterator[Frame]:
        """Yield the frames of `clips` with consecutive timestamps, and send each marker before its frame."""
        for clip in clips:
            start_time, weights = self._next_time, np.zeros((len(clip), len(self._face_names)))
            for column, name in enumerate(self._face_names):
                weights[:, column] = clip.face.get(name, 0)
            markers = deque(sorted(marker for marker in clip.markers if marker.kind in SOURCE_MARKERS))
            for index, pose in enumerate(map(Pose, clip.rotations, clip.root, strict=True)):
                self._next_time = start_time + (index + 1) / clip.fps
                while markers and markers[0].time < (index + 0.5) / clip.fps:
                    self.mark(start_time + index / clip.fps, *markers.popleft()[1:])
                yield Frame.from_pose(
                    start_time + index / clip.fps, pose, Face(self._face_names, weights[index])
                )

    def _send_frames(self, frames: list[Frame]) -> bool:
        """Reconnect if necessary, send `frames` if there are any, and return `connected`."""
        with self._handle_disconnection():
            self._transport.check_errors(0)
            if frames:
                self._expire_markers(frames[0].time)
                if not self._is_connected:
                    for marker in (*self._lasting_markers.values(), *self._recent_markers):
                        self._transport.send_marker(marker)
                self._transport.send_frames(frames)
                self._is_connected = True
        return self._is_connected

    def _expire_markers(self, frame_time: float) -> None:
        """Forget the markers before `frame_time` seconds, except the last of each lasting kind."""
        while self._recent_markers and self._recent_markers[0].time < frame_time - TIME_TOLERANCE:
            if (marker := self._recent_markers.popleft()).kind in LASTING_MARKERS:
                self._lasting_markers[marker.kind] = marker._replace(time=_EARLIEST_TIME)

    @contextmanager
    def _handle_disconnection(self) -> Iterator[None]:
        try:
            yield
        except DisconnectedError as error:
            was_connected, self._is_connected = self._is_connected, False
            if not self._should_reconnect:
                raise
            if was_connected:
                self._resume_deadline = get_deadline(RESUME_TIMEOUT_SECONDS)
                log.warning("%s; frames cannot be sent until reconnected", error)
