"""Finds the offsets that keep a transition's hands out of the body and out of each other."""

from itertools import product

import numpy as np

from engines.common.types import Array
from engines.motion import quaternion as quat
from engines.synthesis.pose_editor import ELBOWS, EditablePose, measure_min_distances

SAMPLE_FRACTIONS = np.concatenate([[0], np.linspace(0.12, 0.88, 15), [1]])
"""The fractions of a transition's duration at which its poses are tested."""

_BODY_CLEARANCE, _HAND_CLEARANCE = 0.17, 0.26  # In hand lengths, from the joints' centres.
_TOLERANCE = 0.012  # Other lengths are in arm lengths.
_CLEARANCE_PER_TRAVEL = 0.25  # A hand that starts or ends in contact must separate at this slope.
_PENETRATION_COST = 20.0  # Relative to an offset of the same length.
_FULL_IMPORTANCE_WEIGHT = 0.35
_FOREARM_FRACTIONS = np.array([0.15, 0.3, 0.45, 0.6])[:, None]  # From the wrist to the elbow.
_HAND_POINT_COUNT = 22
_POINT_GAINS = np.concatenate([np.ones((_HAND_POINT_COUNT, 1)), 1 - _FOREARM_FRACTIONS / 2])
_BODY_TEST_POINTS = [0, 2, 4, 5, 6, 8, 10, 12, 16, 17, 18, 20]
# For the left hand. No detour leads backward, toward the body.
_DIRECTIONS = quat.normalize(
    np.array([[0, 0, 1], [1, 0, 0], [0, 1, 0], [0, -1, 0], [1, 0, 1], [-1, 0, 1], [0, 1, 1], [0, -1, 1]])
)
_LENGTHS = (0.06, 0.14, 0.26, 0.42)
_MAX_OFFSET = 0.5
_SIDE_MIRRORS = np.array([[1, 1, 1], [-1, 1, 1]])


def compute_detour_weights(fractions: Array) -> Array:
    """Return the fraction of its offset that a hand has at `fractions` of a transition's duration."""
    return np.sin(np.pi * fractions) ** 2


def find_approaches(poses: EditablePose) -> Array:
    """Return for each consecutive pair [N] of `poses` whether a hand moves from the first into a contact."""
    hands, hand_length = poses.hands, poses.editor.hand_length
    body_gaps = poses.measure_body_distances(hands).min(axis=-1) - _BODY_CLEARANCE * hand_length
    hand_gaps = measure_min_distances(hands[:, 0], hands[:, 1]) - _HAND_CLEARANCE * hand_length
    gaps = np.column_stack([body_gaps, hand_gaps])
    return (gaps[1::2] < np.minimum(gaps[::2], 0) - _TOLERANCE / 4).any(axis=1)


def find_detour(poses: EditablePose) -> Array | None:
    """Return the hands' peak offsets [2, 3] for a transition's `poses` at `SAMPLE_FRACTIONS`.

    Return None if the direct path is clear, or if no offset improves it.
    """
    search = _DetourSearch(poses)
    offsets = np.zeros((2, 3))
    for _ in range(2):
        depths = [search.measure_depths(side, offsets, np.zeros((1, 3)))[0] for side in (0, 1)]
        min_cost, side, offset = 0.0, 0, np.zeros(3)
        for length, tested_side in product(_LENGTHS, (0, 1)):
            depth = depths[tested_side]
            if depth > _TOLERANCE and length - _PENETRATION_COST * depth < min_cost:  # Else none can be best.
                candidates = length * _DIRECTIONS * _SIDE_MIRRORS[tested_side]
                gains = depth - search.measure_depths(tested_side, offsets, candidates)
                if (cost := length - _PENETRATION_COST * gains.max()) < min_cost:
                    min_cost, side, offset = cost, tested_side, candidates[gains.argmax()]
        if not offset.any() or quat.length(offsets[side] + offset)[0] > _MAX_OFFSET:
            break
        offsets[side] += offset
    return offsets if offsets.any() else None


class _DetourSearch:
    """Tests offsets by translating the hands' points, which is what the arms' IK then does."""

    def __init__(self, poses: EditablePose) -> None:
        self._poses, hands, hand_length = poses, poses.hands, poses.editor.hand_length
        wrists = hands[:, :, :1]
        palms = (wrists + hands[:, :, 9:10]) / 2
        forearms = wrists + (poses.points[:, ELBOWS, None] - wrists) * _FOREARM_FRACTIONS
        self._arms = np.concatenate([hands, palms, forearms], axis=2)
        self._weights = compute_detour_weights(SAMPLE_FRACTIONS)[:, None, None, None] * _POINT_GAINS
        body_distances = poses.measure_body_distances(hands[:, :, _BODY_TEST_POINTS]).min(axis=-1)
        self._body_clearances = [
            _compute_clearances(body_distances[:, side], hands[:, side], _BODY_CLEARANCE * hand_length)
            for side in (0, 1)
        ]
        hand_distances = measure_min_distances(self._arms[:, 0], self._arms[:, 1])
        self._hand_clearances = _compute_clearances(
            hand_distances, hands[:, 0] - hands[:, 1], _HAND_CLEARANCE * hand_length
        )

    def measure_depths(self, side: int, offsets: Array, candidates: Array) -> Array:
        """Return the clearance [C] that hand `side` lacks with each of `candidates` [C, 3] added."""
        arms = self._arms[:, side, None] + self._weights * (offsets[side] + candidates)[:, None]
        other_arm = self._arms[:, 1 - side, None] + self._weights * offsets[1 - side]
        body_distances = self._poses.measure_body_distances(arms[:, :, _BODY_TEST_POINTS]).min(axis=-1)
        body_depths = self._body_clearances[side] - body_distances
        hand_depths = self._hand_clearances - measure_min_distances(arms, other_arm)
        # Near an end, a hand has little of its offset, and a large detour would be spent on a small gain.
        importances = np.minimum(self._weights[:, :, 0, 0] / _FULL_IMPORTANCE_WEIGHT, 1)
        return (np.array([body_depths, hand_depths]) * importances).max(axis=1).clip(0).sum(axis=0)


def _compute_clearances(distances: Array, points: Array, clearance: float) -> Array:
    """Return the distance [S, 1] required of a hand that has `distances` [S] and `points` [S, N, 3]."""
    from_start, from_end = (
        distances[index] + _CLEARANCE_PER_TRAVEL * quat.length(points - points[index]).mean(axis=(1, 2))
        for index in (0, -1)
    )
    return np.minimum(np.minimum(from_start, from_end), clearance)[:, None]
