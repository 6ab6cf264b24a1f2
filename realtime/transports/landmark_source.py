"""Publishes the poses in one WebSocket client's landmarks to a stream."""

import math
from collections.abc import Callable

import numpy as np

from engines.common.errors import SigncastError
from engines.motion import quaternion as quat
from engines.motion.adapter import HumanoidAdapter
from engines.motion.clip import Marker, Pose
from engines.motion.humanoid import SIDES
from engines.motion.rig import Rig
from engines.tracking.face_points import FACE_WEIGHT_NAMES
from engines.tracking.hand_dropout import HandDropoutFilter, compute_face_gain, get_tracking_state
from realtime.protocols.landmarks import LandmarkReader, TrackedFrame, measure_streaming_signer
from realtime.protocols.messages import check_face_names
from realtime.protocols.types import StreamError, validate_frame
from realtime.runtime import clock
from realtime.runtime.workers import JobQueue, run_in_worker
from realtime.streaming.registry import StreamRegistry
from realtime.streaming.source_handle import SourceHandle
from realtime.streaming.stream import Stream

MAX_MESSAGE_BYTES = 2**16
MAX_FRAMES_PER_SECOND, _MAX_BURST_SECONDS = 120, 0.5


class LandmarkSource:
    """The source of `stream`, from construction to `close`. Construction raises StreamError if it is busy.

    Args:
        face_names: the blend shapes that frames may name, besides those that their face points give.
        on_evicted: called with the reason why it is no longer the source.
    """

    def __init__(
        self,
        registry: StreamRegistry,
        stream: Stream,
        face_names: tuple[str, ...],
        on_evicted: Callable[[SigncastError], None],
    ) -> None:
        self._registry, self._stream, self._on_evicted = registry, stream, on_evicted
        self._face = dict.fromkeys((*FACE_WEIGHT_NAMES, *face_names), 0.0)
        self._face_names, self._face_time = tuple(self._face), -math.inf
        check_face_names(len(self._face_names), self._face_names)
        self._reader, self._dropout_filters = LandmarkReader(), [*map(HandDropoutFilter, SIDES)]
        self._next_frame_at = -math.inf
        self._claim_stream(
            registry.settings.get_avatar(None)
        )  # Any rig holds the stream until a measurement.

    def close(self) -> None:
        """Release the stream."""
        self._stream.release(self._handle)

    async def publish_message(self, data: str | bytes) -> None:
        """Publish the pose in the JSON frame `data`, or raise SigncastError. Excess frames are dropped."""
        if len(data) > MAX_MESSAGE_BYTES:
            raise StreamError(
                f"a frame of landmarks has {len(data):,} bytes; the limit is {MAX_MESSAGE_BYTES:,}"
            )
        if self._stream.source is not self._handle:
            return
        # Solving costs far more than the message rate limit allows for.
        if (arrived := clock.now()) < self._next_frame_at:
            self._registry.metrics.frames_dropped += 1
            return
        self._next_frame_at = (
            max(self._next_frame_at, arrived - _MAX_BURST_SECONDS) + 1 / MAX_FRAMES_PER_SECOND
        )
        if (frame := self._reader.parse_frame(data)) is None:
            return
        signer = None
        if frame.samples:
            try:
                signer = await run_in_worker(JobQueue.SMALL_SETUP, measure_streaming_signer, frame.samples)
            except SigncastError:
                self._reader.restart()
                raise
            if self._stream.source is not self._handle:
                return
            self.close()
            try:
                self._claim_stream(signer.rig)
            except SigncastError as error:
                self._on_evicted(error)
                return
            arrived = clock.now()
        self._publish_frame(self._reader.solve_frame(frame, signer), arrived)

    def _claim_stream(self, rig: Rig) -> None:
        self._handle, self._adapter = SourceHandle(rig, self._on_evicted), HumanoidAdapter(rig)
        self._states: dict[str, str] = {}
        self._stream.claim(self._handle, clock.now())

    def _publish_frame(self, frame: TrackedFrame, arrived: float) -> None:
        if unknown_names := frame.face.keys() - self._face.keys():
            raise StreamError(
                f'the hello\'s "face" does not list the blend shape {min(unknown_names)[:80]!r}'
            )
        if frame.face:
            self._face, self._face_time = self._face | dict(frame.face), frame.time
        face_age = abs(frame.time - self._face_time)
        states = {"face": get_tracking_state(face_age)}
        for side, dropout_filter, is_detected in zip(SIDES, self._dropout_filters, frame.hands, strict=True):
            dropout_filter.filter_own_hand(frame.time, frame.rotations, is_detected)
            states[side + "Hand"] = dropout_filter.state
        rotations, root = self._adapter.from_humanoid(Pose(frame.rotations, quat.Y))
        weights = np.multiply([*self._face.values()], compute_face_gain(face_age))
        values = np.concatenate((root, rotations, weights), axis=None, dtype=np.float32)
        validated = validate_frame(frame.rig, self._face_names, frame.time, values)
        for part, state in states.items():
            if self._states.get(part) != state:
                self._stream.add_marker(Marker(frame.time, part, state))
        self._states = states
        self._registry.scheduler.publish(self._stream, [validated], arrived)
