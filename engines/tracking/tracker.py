"""Converts a sequence of landmark frames to poses, each from that frame and earlier ones."""

import math

import numpy as np

from engines.common.types import Array
from engines.motion import quaternion as quat
from engines.motion.rig import Rig
from engines.tracking.contact_depth import FaceContactSolver, HandContactFilter
from engines.tracking.hand_dropout import HOLD_SECONDS
from engines.tracking.hand_fit import FittedHands, HandFitter
from engines.tracking.idle_arms import IdleArmFilter
from engines.tracking.landmarks import ELBOW_ROWS, NOSE, POINT_MIRRORS, WRIST_ROWS, compute_falloff
from engines.tracking.low_pass_filter import AdaptiveLowPassFilter
from engines.tracking.measurement import MeasuredSigner
from engines.tracking.normalizer import NormalizedFrame
from engines.tracking.solver import PoseSolver, Torso, read_hand_rotations

_ARM_ROWS = slice(ELBOW_ROWS.start, WRIST_ROWS.stop)
_MAX_HAND_NOISE = 0.015  # In hand lengths.
_FACE_CONTACT_SECONDS = 0.1
_RETREAT_RANGE, _TWO_HANDED_RETREAT = (1.0, 1.4), 1.4  # In hand lengths.
_MAX_CONTACT_DISTANCE = 2.5  # Between wrists, or a wrist and the nose, in hand lengths.
_SHIFT_FRACTIONS = np.array([0.5, 1])[:, None, None]  # Of a wrist's displacement, for its elbow and itself.


class LandmarkTracker:
    """Solves one signer's poses from normalised frames. `is_image` says that their depth is an estimate."""

    rig: Rig
    """The signer, from the last call of `set_signer`."""

    def __init__(self, is_image: bool) -> None:
        self._is_image, self._hand_contacts = is_image, HandContactFilter()
        self._fitter: HandFitter | None = None
        self._hands = FittedHands(
            np.tile(quat.IDENTITY, (2, 16, 1)), np.zeros((2, 21, 3)), np.zeros((2, 3)), np.ones(2)
        )
        self._timestamp, self._detection_times = -math.inf, [-math.inf, -math.inf]
        self._face_shifts = np.zeros((2, 3))

    def set_signer(self, signer: MeasuredSigner) -> None:
        """Solve the next frames for `signer`. This must precede the first frame."""
        self.rig, body = signer.rig, signer.rig.body
        self._fitter = signer.hand_shape and HandFitter(signer.hand_shape)
        self._face_contacts, self._idle_arms = FaceContactSolver(self.rig), IdleArmFilter(body)
        self._pose_solver, self._hand_length = PoseSolver(body), body.hand_length
        self._hand_filter = AdaptiveLowPassFilter(_MAX_HAND_NOISE * self._hand_length)

    def solve_frame(self, timestamp: float, frame: NormalizedFrame) -> Array:
        """Return the canonical rotations [bones, 4] for `frame` at `timestamp`, in seconds."""
        elapsed_seconds, self._timestamp = abs(timestamp - self._timestamp), timestamp
        self._solve_hands(frame)
        # A hand keeps its pose and its contacts through a brief dropout.
        has_hands = [abs(timestamp - time) < HOLD_SECONDS for time in self._detection_times]
        torso, arms = self._pose_solver.solve_torso(frame.body), frame.body[_ARM_ROWS].reshape(2, 2, 3)
        if self._is_image:
            arms = arms + _SHIFT_FRACTIONS * self._compute_contact_shifts(
                torso, frame, has_hands, elapsed_seconds
            )
        # Lowered hands that touch, or whose depth is known, stay where they are seen.
        tracked_weight = self._is_image * (1 - self._hand_contacts.weight)
        arms = self._idle_arms.filter_arms(torso, arms, has_hands, tracked_weight, elapsed_seconds)
        if self._hand_contacts.weight:
            arms[1] += (
                self._pose_solver.compute_reach_shifts(torso, arms[1])[::-1] * self._hand_contacts.weight
            )
        return self._pose_solver.solve_pose(torso, arms, self._hands.rotations, has_hands)

    def _solve_hands(self, frame: NormalizedFrame) -> None:
        """Update the pose of each hand that `frame` has."""
        has_left, has_right = frame.is_detected
        sides = slice(0 if has_left else 1, 2 if has_right else 1)
        if not len(hands := self._hand_filter(frame.hands)[sides]):
            return
        self._detection_times[sides] = [self._timestamp] * len(hands)
        if self._fitter:
            solved = self._fitter.fit_frame(hands, sides, 1 - np.array(self._idle_arms.weights[sides]))
        else:
            solved = FittedHands(read_hand_rotations(hands), hands, np.zeros(3), np.ones(1))
        for stored, values in zip(self._hands, solved, strict=True):
            stored[sides] = values

    def _compute_contact_shifts(
        self, torso: Torso, frame: NormalizedFrame, has_hands: list[bool], elapsed_seconds: float
    ) -> Array:
        """Return the displacements [2, 3] of the wrists in `frame` that close their contacts."""
        _, points, offsets, scales = self._hands
        shifts, hands, length = offsets * POINT_MIRRORS, points * POINT_MIRRORS[:, None], self._hand_length
        wrists, contacts = frame.body[WRIST_ROWS] + shifts, self._hand_contacts
        contact_shifts, face_shifts = np.zeros((2, 2, 3))
        if all(has_hands) and math.dist(*wrists[:, :2].tolist()) < _MAX_CONTACT_DISTANCE * length:
            contact_shifts = (
                contacts.compute_shifts(wrists / length, hands / length, scales, frame.wrist_depth_ratio)
                * length
            )
        else:
            contacts.reset()
        nose = frame.body[NOSE]
        for side in (0, 1):
            if has_hands[side] and math.dist(nose[:2], wrists[side, :2]) < _MAX_CONTACT_DISTANCE * length:
                shift, weight = self._face_contacts.compute_shift(
                    torso, nose, wrists[side], hands[side], scales[side]
                )
                # The further back a contact would need the hand, the more likely it only passes in front.
                # Hands that meet each other are usually in front, so they are only pushed out of the face.
                retreat = -shift[2] / length + contacts.weight * _TWO_HANDED_RETREAT
                weight *= compute_falloff(retreat, _RETREAT_RANGE)
                face_shifts[side] = (shift - contact_shifts[side]) * weight
        if contacts.weight:
            # Hands that touch move together, as far as the one that the face moves most.
            face_shifts += (face_shifts[np.abs(face_shifts[:, 2]).argmax()] - face_shifts) * contacts.weight
        self._face_shifts += (face_shifts - self._face_shifts) * min(
            elapsed_seconds / _FACE_CONTACT_SECONDS, 1
        )
        return shifts + contact_shifts + self._face_shifts
