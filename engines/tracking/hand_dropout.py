"""Fills the intervals in which a tracker does not detect a hand."""

import math

import numpy as np

from engines.common.types import Array
from engines.motion import humanoid
from engines.motion import quaternion as quat
from engines.motion.resting import ARMS_DOWN

HOLD_SECONDS = 0.4
_RELAX_SECONDS, _RECOVERY_SECONDS = 0.3, 0.08


def get_tracking_state(idle_seconds: float, frame_seconds: float = 0.0) -> str:
    """Return "live", "stalled" or "lost" for a tracker whose last sample is `idle_seconds` old.

    It is live for up to `frame_seconds`, and lost from `HOLD_SECONDS`.
    """
    return "live" if idle_seconds <= frame_seconds else "stalled" if idle_seconds < HOLD_SECONDS else "lost"


def compute_face_gain(idle_seconds: float) -> float:
    """Return the factor on a face's last weights, `idle_seconds` later: it holds, and then relaxes."""
    return 1 - min(max((idle_seconds - HOLD_SECONDS) / _RELAX_SECONDS, 0), 1)


class HandDropoutFilter:
    """Holds and then relaxes the hand on `side` during a dropout, and blends back when it is detected."""

    def __init__(self, side: str) -> None:
        self.bones = np.array(humanoid.get_indices(humanoid.list_hand_bones(side)))
        reference_names = [side + "LowerArm", *[side + "Hand"] * (len(self.bones) - 1)]
        self._reference_bones = np.array(humanoid.get_indices(reference_names))
        self._relaxed_pose = self.extract_hand_pose(ARMS_DOWN)
        self._last_detection_time = self._last_dropout_time = -math.inf
        self._last_tracked_pose = self._last_dropout_pose = self._relaxed_pose
        self.state = "lost"

    def extract_hand_pose(self, rotations: Array) -> Array:
        """Return the hand pose [16, 4] in canonical `rotations` [bones, 4].

        Row 0 is the palm relative to the forearm. The other rows are the finger bones relative to the palm.
        """
        return quat.multiply(quat.inverse(rotations[self._reference_bones]), rotations[self.bones])

    def filter_own_hand(self, timestamp: float, rotations: Array, is_detected: bool) -> None:
        """Do as `apply_filter`, for a hand that the body's tracker has already solved in `rotations`."""
        hand_pose = self.extract_hand_pose(rotations) if is_detected else None
        if hand_pose is None or abs(timestamp - self._last_dropout_time) < _RECOVERY_SECONDS:
            self.apply_filter(timestamp, rotations, hand_pose, has_measured_palm=False)
        else:
            self._last_tracked_pose, self._last_detection_time, self.state = hand_pose, timestamp, "live"

    def apply_filter(
        self, timestamp: float, rotations: Array, detected_pose: Array | None, has_measured_palm: bool
    ) -> None:
        """Write the filtered hand into the canonical `rotations` [bones, 4], and update `state`.

        Args:
            timestamp: the frame's time, in seconds.
            rotations: the body's pose, which is modified.
            detected_pose: the hand pose [16, 4] that the tracker reports, or None during a dropout.
            has_measured_palm: whether `rotations` has a measured palm rotation, which is then preserved.
        """
        input_pose = self.extract_hand_pose(rotations)
        if detected_pose is not None:
            was_detected = self._last_detection_time > -math.inf
            weight = (timestamp - self._last_dropout_time) / _RECOVERY_SECONDS if was_detected else 1
            if 0 <= weight < 1:
                hand_pose = quat.slerp(self._last_dropout_pose, detected_pose, weight)
            else:
                hand_pose = detected_pose.copy()
            self._last_tracked_pose, self._last_detection_time = hand_pose, timestamp
        else:
            dropout_seconds = abs(timestamp - self._last_detection_time)
            weight = np.clip((dropout_seconds - HOLD_SECONDS) / _RELAX_SECONDS, 0, 1)
            target_pose = np.vstack([input_pose[:1], self._relaxed_pose[1:]])
            hand_pose = quat.slerp(self._last_tracked_pose, target_pose, weight)
            self._last_dropout_pose, self._last_dropout_time = hand_pose, timestamp
        self.state = get_tracking_state(abs(timestamp - self._last_detection_time))
        forearm = rotations[self._reference_bones[0]]
        palm = quat.multiply(forearm, input_pose[0] if has_measured_palm else hand_pose[0])
        rotations[self.bones] = np.vstack([palm, quat.multiply(palm, hand_pose[1:])])
