"""Lowers to the side an arm that is idle or not detected."""

import math

import numpy as np

from engines.common.types import Array
from engines.motion.body import Body
from engines.motion.humanoid import INDEX
from engines.tracking.landmarks import POINT_MIRRORS, compute_falloff
from engines.tracking.solver import Torso

# The directions of a hanging upper arm and forearm, in the hips' frame.
_HANGING_DIRECTIONS = np.array([[0.2, -0.98, -0.03], [0.2, -0.97, 0.14]])[:, None] * POINT_MIRRORS
# A wrist's height above its shoulder, in arm lengths, at which the arm hangs fully and not at all.
_UNTRACKED_RANGE, _TRACKED_RANGE = (-0.65, -0.5), (-0.85, -0.72)
_LOWERING_SECONDS, _RAISING_SECONDS = 0.25, 0.1


class IdleArmFilter:
    """Blends the arms of `body` between their landmarks and a hanging pose."""

    def __init__(self, body: Body) -> None:
        bone_lengths = body.offsets[[INDEX["leftLowerArm"], INDEX["leftHand"]], :1, None]
        self._hanging_offsets = np.cumsum(_HANGING_DIRECTIONS * bone_lengths, axis=0)
        self._arm_length = body.arm_length
        self._arms = np.full((2, 2, 3), np.nan)
        self.weights = [0.0, 0.0]
        """For each side, from 0 for an arm that follows its landmarks to 1 for one that hangs."""

    def filter_arms(
        self, torso: Torso, arms: Array, has_hands: list[bool], tracked_weight: float, elapsed_seconds: float
    ) -> Array:
        """Return the elbows and wrists `arms` [2, 2 sides, 3], which are NaN where undetected, as solved.

        A lowered arm hangs with weight 1 if `has_hands` is false for it, and otherwise `tracked_weight`.
        """
        heights = ((arms[1, :, 1] - torso.shoulders[:, 1]) / self._arm_length).tolist()
        for side, height in enumerate(heights):
            if math.isnan(height):
                target = 1.0
            elif has_hands[side]:
                target = tracked_weight * compute_falloff(height, _TRACKED_RANGE)
            else:
                target = compute_falloff(height, _UNTRACKED_RANGE)
            weight = self.weights[side]
            target = max(target, weight - elapsed_seconds / _RAISING_SECONDS)
            self.weights[side] = min(target, weight + elapsed_seconds / _LOWERING_SECONDS)
        is_missing = np.isnan(arms)
        if not (any(self.weights) or is_missing.any()):
            self._arms = arms
            return arms
        hanging = torso.shoulders + self._hanging_offsets @ torso.matrices[0].T
        self._arms = np.where(is_missing, np.where(np.isnan(self._arms), hanging, self._arms), arms)
        return self._arms + (hanging - self._arms) * np.array(self.weights)[:, None]
