"""Finds the hold, or the path, in the clip of one letter."""

from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

import numpy as np

from engines.common.types import Array
from engines.evaluation.metrics import JointTrajectories
from engines.motion import humanoid
from engines.motion import quaternion as quat
from engines.motion.clip import Clip
from engines.motion.humanoid import SIDES
from engines.synthesis.sign import MAX_REST_HEIGHT, MIN_RISE, resample_clip
from engines.synthesis.windows import list_windows

# Wrist heights are in arm lengths from the shoulders; distances and speeds are in hand lengths.
_RAISED_FRACTION = 0.65
_SPEED_WINDOW_SECONDS, _PAUSE_WINDOW_SECONDS = 0.1, 0.16
_MAX_PAUSE_SPEED, _MAX_PAUSE_COUNT = 3.0, 64
# The movement between two pauses is a path if it is long for the change in handshape between them.
_MIN_PATH_LENGTH, _PATH_LENGTH_PER_DEGREE, _MAX_HANDSHAPE_CHANGE_DEGREES = 0.5, 0.055, 28.0
_PATH_SPEED, _MIN_PATH_SECONDS, _MAX_PATH_SECONDS = 5.0, 0.3, 0.9
_UNIFORM_TIME_FRACTION = 0.25
_MIN_HANDSHAPE_HOLD_SECONDS, _MIN_RELAXATION_DEGREES, _MIN_REMAINING_FRACTION = 0.2, 15.0, 1 / 3
FPS = 60


class Letter(NamedTuple):
    """One letter of a manual alphabet, without the movements from and to rest."""

    clip: Clip
    """At `FPS`: a single frame for a hold, or the frames of a path."""
    sides: tuple[str, ...]
    """The hands that form it, the dominant one first."""


def extract_letter(clip: Clip) -> Letter:
    """Return the letter in `clip`: the path between two pauses of the raised hand, or its hold."""
    trajectories = JointTrajectories(clip)
    peak_heights = trajectories.wrists[..., 1].max(axis=0)
    dominant = int(peak_heights[1] >= peak_heights[0])
    rises = np.ptp(trajectories.wrists[..., 1], axis=0)
    is_two_handed = peak_heights[1 - dominant] > MAX_REST_HEIGHT
    if is_two_handed and rises[1 - dominant] > 2 * rises[dominant]:  # The higher hand is stationary.
        dominant = 1 - dominant
    sides = [dominant, 1 - dominant] if is_two_handed else [dominant]
    speeds = _compute_speeds(trajectories.hands[:, sides].reshape(len(clip), -1, 3), clip.fps)
    heights = trajectories.wrists[:, dominant, 1]
    is_raised = heights >= heights.min() + _RAISED_FRACTION * rises[dominant]
    if rises[dominant] < MIN_RISE or heights.min() > MAX_REST_HEIGHT:
        is_raised[:] = True
    distances = np.concatenate([[0], np.cumsum(speeds[1:] + speeds[:-1])]) / (2 * clip.fps)
    pauses = _find_pauses(speeds, is_raised, clip.fps)
    if path := _find_path(pauses, distances, trajectories.finger_directions[:, dominant]):
        letter = _sample_frames(clip, _retime_path(distances[path[0] : path[1] + 1], clip.fps) + path[0])
    else:
        hold_index = int(np.where(is_raised, speeds, np.inf).argmin())
        letter = _sample_frames(clip, np.array([hold_index]))
        for side in () if is_raised[0] else sides:
            directions = trajectories.finger_directions[: hold_index + 1, side]
            index = _find_handshape_hold(directions, is_raised[: hold_index + 1], clip.fps)
            bones = humanoid.get_indices(humanoid.list_hand_bones(SIDES[side])[1:])
            is_finger = np.isin(clip.rig.owners, bones)
            letter.rotations[0, is_finger] = clip.rotations[index, is_finger]
    return Letter(letter, tuple(SIDES[side] for side in sides))


def _find_handshape_hold(directions: Array, is_raised: Array, fps: float) -> int:
    """Return the frame, among those that are `is_raised` [T], that is nearest to the letter's handshape.

    `directions` [T, 5, 3, 3] runs from the rest pose to the arm's hold. That last frame is the answer, unless
    the fingers lead the arm: a finger was held farther from rest, and part of that handshape remains.
    """
    degrees = _compute_finger_degrees(directions, directions[0])
    radius = round(_MIN_HANDSHAPE_HOLD_SECONDS * fps / 2)
    held_degrees = list_windows(degrees, radius).min(axis=-1)
    peak_degrees = held_degrees.max(axis=0)
    has_relaxed = peak_degrees - degrees[-1] > _MIN_RELAXATION_DEGREES
    has_relaxed &= degrees[-1].sum() > _MIN_REMAINING_FRACTION * peak_degrees.sum()
    finger_holds = np.where(has_relaxed, held_degrees.argmax(axis=0), len(directions) - 1)
    errors = _compute_finger_degrees(directions, directions[finger_holds, np.arange(len(finger_holds))])
    return int(np.where(is_raised, errors.sum(axis=-1), np.inf).argmin())


def _compute_finger_degrees(first: Array, second: Array) -> Array:
    """Return each finger's mean angle [..., 5] between the bone directions `first` and `second`."""
    return np.degrees(np.arccos(np.vecdot(first, second).clip(-1, 1))).mean(axis=-1)


def _compute_speeds(points: Array, fps: float) -> Array:
    """Return the speed [T] of the fastest of `points` [T, N, 3], over a window that suppresses jitter."""
    radius, indices = max(round(_SPEED_WINDOW_SECONDS * fps / 2), 1), np.arange(len(points))
    before, after = np.maximum(indices - radius, 0), np.minimum(indices + radius, len(points) - 1)
    return quat.length(points[after] - points[before]).max(axis=(1, 2)) * fps / np.maximum(after - before, 1)


def _find_pauses(speeds: Array, is_raised: Array, fps: float) -> Array:
    """Return the indices of the raised frames at which `speeds` [T] has a low local minimum."""
    radius = max(round(_PAUSE_WINDOW_SECONDS * fps / 2), 1)
    is_pause = (speeds <= list_windows(speeds, radius).min(axis=-1)) & (speeds < _MAX_PAUSE_SPEED)
    if is_raised.all():  # A clip that is already trimmed may start and end in motion.
        is_pause[[0, -1]] = True
    indices = np.flatnonzero(is_pause & is_raised)
    return indices[np.linspace(0, len(indices) - 1, min(len(indices), _MAX_PAUSE_COUNT)).astype(int)]


def _find_path(pauses: Array, distances: Array, finger_directions: Array) -> tuple[int, int] | None:
    """Return the two of `pauses` that enclose the longest path, if there is a path.

    `distances` [T] is the cumulative movement, and `finger_directions` [T, 5, 3, 3] the handshape.
    """
    lengths = {}
    for start, end in combinations(pauses.tolist(), 2):
        degrees = _compute_finger_degrees(finger_directions[start], finger_directions[end]).mean()
        length = distances[end] - distances[start]
        if degrees < _MAX_HANDSHAPE_CHANGE_DEGREES and (
            length > _MIN_PATH_LENGTH + _PATH_LENGTH_PER_DEGREE * degrees
        ):
            lengths[start, end] = length
    return max(lengths, key=lengths.__getitem__, default=None)


def _retime_path(distances: Array, fps: float) -> Array:
    """Return fractional indices into the cumulative `distances` [T] that play the path at spelling pace."""
    length = distances[-1] - distances[0]
    seconds = min(np.clip(length / _PATH_SPEED, _MIN_PATH_SECONDS, _MAX_PATH_SECONDS), len(distances) / fps)
    progress = (1 - _UNIFORM_TIME_FRACTION) * (distances - distances[0]) / length
    progress += np.linspace(0, _UNIFORM_TIME_FRACTION, len(distances))
    return np.interp(np.linspace(0, 1, round(seconds * FPS) + 1), progress, np.arange(len(distances)))


def _sample_frames(clip: Clip, indices: Array) -> Clip:
    """Return the poses of `clip` at the fractional `indices`. A held face would freeze, so it is omitted."""
    return replace(resample_clip(clip, indices), fps=FPS, face={}, markers=[])
