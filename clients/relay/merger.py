"""Merges a body, hands and a face, which may come from separate devices."""

import math
from typing import NamedTuple

import numpy as np

from clients.relay.device_reader import CaptureInterval, DeviceReader
from clients.relay.devices.capture import Capture
from engines.motion import quaternion as quat
from engines.motion.clip import Pose
from engines.motion.humanoid import SIDES
from engines.motion.resting import ARMS_DOWN
from engines.motion.rig import Rig
from engines.procedural.bodies import SIGNER, build_rig
from engines.tracking.hand_dropout import (
    HandDropoutFilter,
    compute_face_gain,
    get_tracking_state,
)
from engines.tracking.low_pass_filter import AdaptiveLowPassFilter
from realtime.protocols.types import MAX_FACE_NAMES

_MAX_CAPTURE_AGE_SECONDS = 0.1


class MergedCapture(NamedTuple):
    """One frame of all devices. `body` and `hands` are the rigs of the devices that supplied them."""

    body: Rig
    hands: Rig
    pose: Pose
    """On the canonical humanoid."""
    face: dict[str, float]
    states: dict[str, str]
    """The tracking state of the body, each hand and the face."""
    timecode: str


class CaptureMerger:
    """Adds the `hands` and `face` devices' data to body captures. `smooth` low-pass filters the rotations."""

    def __init__(self, hands: DeviceReader | None, face: DeviceReader | None, smooth: bool) -> None:
        self._hands, self._face = hands, face
        self._dropout_filters = [HandDropoutFilter(side) for side in SIDES]
        self._low_pass_filter = AdaptiveLowPassFilter() if smooth else None
        self._filtered_rotations = ARMS_DOWN
        self._fallback_rig = build_rig(SIGNER)
        self._hands_rig: Rig | None = None
        self._face_weights: dict[str, float] = {}
        self._face_timestamp = -math.inf

    def merge_capture(self, timestamp: float, body: Capture) -> MergedCapture:
        """Merge `body` with the other devices at the local `timestamp`. Without a pose, the body rests."""
        pose = body.pose or Pose(ARMS_DOWN, quat.Y)
        rotations, states = pose.rotations.copy(), {"body": "live" if body.has_body else "lost"}
        interval = self._hands.find_interval(timestamp) if self._hands else CaptureInterval(body, body)
        for side_index, (side, dropout_filter) in enumerate(zip(SIDES, self._dropout_filters, strict=True)):
            hand_rotations = None
            if interval and interval.age_seconds < _MAX_CAPTURE_AGE_SECONDS:
                before, after, fraction, _ = interval
                if before.pose and before.hands[side_index]:
                    self._hands_rig = before.rig
                    hand_rotations = dropout_filter.extract_hand_pose(before.pose.rotations)
                    if fraction and after.pose and after.hands[side_index]:
                        next_rotations = dropout_filter.extract_hand_pose(after.pose.rotations)
                        hand_rotations = quat.slerp(hand_rotations, next_rotations, fraction)
            # A hand device's forearm differs from the body's, so only its finger rotations are used.
            dropout_filter.apply_filter(
                timestamp,
                rotations,
                hand_rotations,
                has_measured_palm=body.knows_palms or self._hands is not None,
            )
            states[side + "Hand"] = dropout_filter.state
        if self._low_pass_filter:
            aligned_rotations = (
                rotations * np.sign(np.vecdot(rotations, self._filtered_rotations) + 1e-12)[:, None]
            )
            self._filtered_rotations = rotations = quat.normalize(self._low_pass_filter(aligned_rotations))
        face, states["face"], timecode = self._merge_face(timestamp, body)
        rig = body.rig or self._fallback_rig
        hands = self._hands_rig if self._hands and self._hands_rig else rig
        return MergedCapture(rig, hands, Pose(rotations, pose.root), face, states, body.timecode or timecode)

    def _merge_face(self, timestamp: float, body: Capture) -> tuple[dict[str, float], str, str]:
        """Return the blend shape weights, the face's tracking state and the timecode at `timestamp`."""
        interval = self._face.find_interval(timestamp) if self._face else None
        before, after, fraction, age_seconds = interval or CaptureInterval(body, body)
        if before.face and age_seconds < _MAX_CAPTURE_AGE_SECONDS:
            self._face_timestamp = timestamp
            for name, weight in before.face.items():
                if name in self._face_weights or len(self._face_weights) < MAX_FACE_NAMES:
                    self._face_weights[name] = weight + (after.face.get(name, weight) - weight) * fraction
        dropout_seconds = abs(timestamp - self._face_timestamp)
        gain = compute_face_gain(dropout_seconds)
        return (
            {name: weight * gain for name, weight in self._face_weights.items()},
            get_tracking_state(dropout_seconds),
            before.timecode,
        )
