"""Measures a signer's body and hands from frames of landmarks."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from engines.common.types import Array
from engines.motion import quaternion as quat
from engines.motion.rig import Rig
from engines.tracking.hand_fit import HandShape, fit_hand_shape
from engines.tracking.landmarks import POINT_FROM_BONES, compute_hand_bone_vectors
from engines.tracking.normalizer import NormalizedFrame
from engines.tracking.solver import measure_rest_hand, measure_rig

# A live signer is measured when the number of frames, or of frames with a hand, reaches each of these.
_BODY_COUNTS, _HAND_COUNTS = (1, 60), (1, 2, 20, 60, 240)
_MAX_RIGID_LENGTH_ERROR = 2e-4  # Of the sum of a hand's bone lengths.
# In metres above the head joint. Contacts inferred from an image need the estimated surface's own height.
_SKELETON_EAR_HEIGHT, _SURFACE_EAR_HEIGHT = 0.04, 0.08


class MeasuredSigner(NamedTuple):
    """The proportions that a tracker solves for."""

    rig: Rig
    hand_shape: HandShape | None
    """The shape to fit to the landmarks, or None if angles can be read from them."""


def measure_signer(frames: Sequence[NormalizedFrame], has_true_depth: bool = False) -> MeasuredSigner:
    """Return the signer in `frames`, or raise MotionError as `measure_rig` does.

    The hands need fitting, unless `has_true_depth` is set or their rigidity shows it.
    """
    bodies, hands = np.array([frame.body for frame in frames]), np.array([frame.hands for frame in frames])
    detected_hands = hands[np.array([frame.is_detected for frame in frames])]
    if has_true_depth or not len(detected_hands) or _are_hands_rigid(hands):
        rest_hands = [*map(measure_rest_hand, hands.swapaxes(0, 1))]
        return MeasuredSigner(measure_rig(bodies, rest_hands, _SKELETON_EAR_HEIGHT), None)
    shape = fit_hand_shape(detected_hands)
    rest_hand = POINT_FROM_BONES[1:] @ shape.bone_vectors * shape.length
    return MeasuredSigner(measure_rig(bodies, [rest_hand, rest_hand], _SURFACE_EAR_HEIGHT), shape)


class SignerSampler:
    """Collects live frames, and says when enough new ones have arrived to measure the signer again."""

    def __init__(self) -> None:
        self._frames: list[NormalizedFrame] = []
        self._body_count = self._hand_count = 0

    def add_frame(self, frame: NormalizedFrame) -> Sequence[NormalizedFrame]:
        """Return the frames to measure before `frame` is solved, or none if no measurement is due."""
        has_hand = any(frame.is_detected)
        self._body_count += 1
        self._hand_count += has_hand
        if self._body_count <= _BODY_COUNTS[-1] or (has_hand and self._hand_count <= _HAND_COUNTS[-1]):
            self._frames.append(frame)
        is_due = self._body_count in _BODY_COUNTS or (has_hand and self._hand_count in _HAND_COUNTS)
        return tuple(self._frames) if is_due else ()


def _are_hands_rigid(hands: Array) -> bool:
    """Return whether the bones of `hands` [T, 2, 21, 3] keep their lengths, which needs true depth."""
    lengths = quat.length(compute_hand_bone_vectors(hands)).reshape(len(hands), 2, -1)
    fractions = lengths / lengths.sum(axis=2, keepdims=True)
    ranges = np.fmax.reduce(fractions) - np.fmin.reduce(fractions)
    return (
        np.isfinite(fractions[..., 0]).sum(axis=0).max() > 1 and not (ranges > _MAX_RIGID_LENGTH_ERROR).any()
    )
