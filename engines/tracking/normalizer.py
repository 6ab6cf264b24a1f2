"""Brings landmark frames from any camera to one space."""

import math
from typing import NamedTuple

import numpy as np

from engines.common.errors import MotionError
from engines.common.types import Array
from engines.tracking.landmarks import (
    ELBOWS,
    POINT_MIRRORS,
    SHOULDER_WIDTH_METRES,
    SHOULDERS,
    UPPER_ARM_LENGTH,
    WRISTS,
    Landmarks,
    estimate_body_depth,
)
from engines.tracking.low_pass_filter import AdaptiveLowPassFilter

_MIN_SHOULDER_WIDTH = 1e-9
_MAX_NOISE_METRES = 0.01
_MIN_HAND_EXTENT, _MAX_HAND_EXTENT = 0.02, 5  # In shoulder widths.
_WIDTH_GAIN, _CORRECTION_DECAY = 0.02, 0.9  # Per frame.
_PEAK_GAINS = (0.002, 0.03)  # Falling and rising.
_MAX_UPPER_ARM_LENGTH = 1.4  # In shoulder widths.


class NormalizedFrame(NamedTuple):
    """A frame of landmarks in canonical axes. Undetected points are NaN."""

    body: Array
    """[33, 3], filtered."""
    hands: Array
    """[2, 21, 3], as left hands that are relative to their wrists."""
    is_detected: tuple[bool, bool]
    """For each hand."""
    wrist_depth_ratio: float
    """From the tracker's own depths: how far the left wrist is in front of the right, over their reach."""


class LandmarkNormalizer:
    """Normalises consecutive frames. With `is_image`, they are in pixels, and are converted to metres."""

    def __init__(self, is_image: bool) -> None:
        self._is_image, self._shoulder_width, self._upper_arm_length = is_image, 0.0, 0.0
        self._wrist_corrections = [np.zeros(2), np.zeros(2)]
        self._filter = AdaptiveLowPassFilter(_MAX_NOISE_METRES if is_image else np.inf)

    def normalize_frame(self, frame: Landmarks) -> NormalizedFrame:
        """Return the next `frame`, normalised. A hand that is incomplete or of impossible size is undetected.

        Raises MotionError if the shoulders coincide.
        """
        unit = self._measure_unit(frame.body)
        body, hands = frame.body, (frame.hands - frame.hands[:, :1]) * POINT_MIRRORS[:, None]
        extents = np.abs(hands).max(axis=(1, 2)).tolist()
        has_left, has_right = (_MIN_HAND_EXTENT < extent / unit < _MAX_HAND_EXTENT for extent in extents)
        depth_ratio, body = 0.0, body.copy()
        for side, is_detected in enumerate((has_left, has_right)):
            wrist = body[WRISTS[side], :2]
            if not is_detected:
                hands[side] = np.nan
                self._wrist_corrections[side] *= _CORRECTION_DECAY
                wrist += self._wrist_corrections[side]
            elif self._is_image:
                # The hand model's wrist is more accurate than the body model's.
                correction = frame.hands[side, 0, :2] - wrist
                self._wrist_corrections[side] = np.zeros(2) if math.isnan(correction[0]) else correction
                wrist[:] = frame.hands[side, 0, :2]
        if self._is_image:
            left_shoulder, right_shoulder, _, _, left, right = body[SHOULDERS[0] : WRISTS[1] + 1, 2].tolist()
            if (reach := (left + right - left_shoulder - right_shoulder) / 2) > 0:
                depth_ratio = (left - right) / max(reach, abs(left - right))
            body, hands = estimate_body_depth(body, unit), hands * (SHOULDER_WIDTH_METRES / unit)
        return NormalizedFrame(self._filter(body), hands, (has_left, has_right), depth_ratio)

    def _measure_unit(self, body: Array) -> float:
        """Return the shoulder width of `body` [33, 3], or the average for its arms' length if larger."""
        left, right, *elbows = body[SHOULDERS[0] : ELBOWS[1] + 1, : 2 if self._is_image else 3].tolist()
        if not (width := math.dist(left, right)) > _MIN_SHOULDER_WIDTH:
            raise MotionError(
                f"the shoulder landmarks are {width:.3g} apart; expected over {_MIN_SHOULDER_WIDTH:g}"
            )
        # Filter the width slowly, since a torso rotation briefly foreshortens the shoulders.
        self._shoulder_width += (width - self._shoulder_width) * (_WIDTH_GAIN if self._shoulder_width else 1)
        # A bone is at least as long as its projection, so this follows the peaks. `max` skips a later NaN.
        length = max(0.0, math.dist(left, elbows[0]), math.dist(right, elbows[1])) / self._shoulder_width
        error = min(length, _MAX_UPPER_ARM_LENGTH) - self._upper_arm_length
        self._upper_arm_length += error * (_PEAK_GAINS[error > 0] if self._upper_arm_length else 1)
        return self._shoulder_width * max(self._upper_arm_length / UPPER_ARM_LENGTH, 1)
