"""MediaPipe Holistic landmarks, as one JSON object per frame; see docs/camera.md."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Annotated, NamedTuple

import msgspec
import numpy as np

from engines.common.errors import SigncastError
from engines.common.json_codec import decode_json
from engines.common.types import Array
from engines.motion.rig import Rig
from engines.tracking.face_points import FACE_POINT_NAMES, LiveExpressionReader, locate_head_landmarks
from engines.tracking.landmarks import EARS, FROM_MEDIAPIPE, NOSE, WRISTS, Landmarks
from engines.tracking.measurement import MeasuredSigner, SignerSampler, measure_signer
from engines.tracking.normalizer import LandmarkNormalizer, NormalizedFrame
from engines.tracking.tracker import LandmarkTracker
from realtime.protocols.types import StreamError

_Number = Annotated[float, msgspec.Meta(gt=-1e6, lt=1e6)]
_Point = tuple[_Number, _Number, _Number]
_Hand = Annotated[list[_Point], msgspec.Meta(min_length=21, max_length=21)] | None
_MISSING_POINT = (np.nan, np.nan, np.nan)
_MISSING_HAND = [_MISSING_POINT] * 21
_REORDER_WINDOW_SECONDS = 1.0


class _LandmarkFrame(msgspec.Struct, forbid_unknown_fields=True):
    time: float
    pose: Annotated[list[_Point], msgspec.Meta(min_length=33, max_length=33)] | None = None
    left_hand: _Hand = None
    right_hand: _Hand = None
    face: dict[str, _Number] = {}
    size: tuple[_Number, _Number] | None = None
    face_points: dict[str, _Point] | None = None


class ParsedLandmarks(NamedTuple):
    """One valid frame that has a person."""

    time: float
    """Seconds on the sender's clock."""
    landmarks: NormalizedFrame
    face: Mapping[str, float]
    samples: Sequence[NormalizedFrame]
    """If not empty, the frames from which the signer must be measured before this one is solved."""


class TrackedFrame(NamedTuple):
    """The pose in one frame of landmarks."""

    time: float
    """Seconds on the sender's clock."""
    rig: Rig
    rotations: Array
    """[bones, 4], canonical."""
    face: Mapping[str, float]
    hands: tuple[bool, bool]
    """Whether the left hand is detected, and the right."""


class LandmarkReader:
    """Solves the poses in one sender's frames."""

    def __init__(self) -> None:
        self._expression, self._latest_time, self._is_image = LiveExpressionReader(), -np.inf, True
        self.restart()

    def restart(self) -> None:
        """Forget the signer. Call this if a measurement fails, since its samples would fail again."""
        self._normalizer, self._tracker = LandmarkNormalizer(self._is_image), LandmarkTracker(self._is_image)
        self._sampler = SignerSampler()

    def read_frame(self, data: str | bytes) -> TrackedFrame | None:
        """Parse and solve `data`, measuring the signer in this thread when that is due."""
        if (frame := self.parse_frame(data)) is None:
            return None
        try:
            signer = measure_signer(frame.samples) if frame.samples else None
        except SigncastError:
            self.restart()
            raise
        return self.solve_frame(frame, signer)

    def solve_frame(self, frame: ParsedLandmarks, signer: MeasuredSigner | None) -> TrackedFrame:
        """Return the pose in `frame`. `signer` is the measurement of its samples, if it has any."""
        if signer:
            self._tracker.set_signer(signer)
        rotations = self._tracker.solve_frame(frame.time, frame.landmarks)
        return TrackedFrame(frame.time, self._tracker.rig, rotations, frame.face, frame.landmarks.is_detected)

    def parse_frame(self, data: str | bytes) -> ParsedLandmarks | None:
        """Return the frame in `data`, or None if it has no person or is out of order.

        Raises SigncastError if it is invalid.
        """
        frame: _LandmarkFrame = decode_json(data, _LandmarkFrame, StreamError, "not a frame of landmarks")
        if frame.pose is None or 0 <= self._latest_time - frame.time < _REORDER_WINDOW_SECONDS:
            return None
        self._latest_time, hands = frame.time, (frame.left_hand, frame.right_hand)
        if self._is_image != (frame.size is not None):
            self._is_image = not self._is_image
            self.restart()
        face_points = _select_face_points(frame.face_points or {})
        rows = chain(frame.pose, *(hand or _MISSING_HAND for hand in hands), face_points)
        points = np.fromiter(chain.from_iterable(rows), float).reshape(-1, 3)
        points *= FROM_MEDIAPIPE * ((*frame.size, frame.size[0]) if frame.size else 1)
        face: Mapping[str, float] = frame.face
        if frame.size:
            for hand, index in zip(hands, WRISTS, strict=True):
                if hand is None and frame.pose[index][1] > 1:  # MediaPipe guesses what is below the image.
                    points[index] = np.nan
            if face_points:
                points[[NOSE, *EARS]] = locate_head_landmarks(points[75:])
                face = {**self._expression.read_weights(points[75:]), **face}
        landmarks = self._normalizer.normalize_frame(Landmarks(points[:33], points[33:75].reshape(2, 21, 3)))
        return ParsedLandmarks(frame.time, landmarks, face, self._sampler.add_frame(landmarks))


def _select_face_points(points: Mapping[str, _Point]) -> list[_Point]:
    """Return those of `points` that are read, in order, or none if `points` is empty."""
    try:
        return [points[name] for name in FACE_POINT_NAMES] if points else []
    except KeyError as error:
        expected = ", ".join(sorted({*FACE_POINT_NAMES}, key=int))
        raise StreamError(f'"face_points" lacks the index {error}; expected {expected}') from None


def measure_streaming_signer(samples: Sequence[NormalizedFrame]) -> MeasuredSigner:
    """Return `measure_signer(samples)`, with the rig's geometry precomputed. For a worker process."""
    signer = measure_signer(samples)
    return signer._replace(rig=signer.rig.copy_for_streaming())
