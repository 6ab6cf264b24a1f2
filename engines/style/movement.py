"""Measures a clip's movement: the size of its signing space, its sharpness, and the trunk's sway.

A wrist's position is in arm lengths from the middle of the shoulders, on a standard body that faces +Z.
"""

from typing import NamedTuple

import numpy as np

from engines.common.easing import smoothstep
from engines.common.types import Array
from engines.motion import humanoid
from engines.motion import quaternion as quat
from engines.style.layout import ARM_SEGMENT_LENGTHS, FPS, RAISED_HEIGHT, RESTING_HEIGHT

SPACE_ORIGIN = np.array([0.0, -1.0, 0.0])
"""On the midline, as low as a hanging wrist. Extents are measured from it."""
SWAY_SECONDS = 2.0
"""The time constant of the trunk's recent mean pose."""
INPUT_SIZES = [3, 3, 1, 1, 1]
"""The parts of `build_movement_input`."""
_TYPICAL_EXTENTS, _REACHABLE_EXTENTS = np.array([0.62, 1.15, 0.7]), np.array([1.3, 2.2, 1.1])
_MIN_EXTENT, _MIN_REHEARSED_FRACTION = 0.1, 0.8
_SPEED_SECONDS, _RESTING_SPEED = 0.1, 0.3  # The second is in arm lengths per second.
_TYPICAL_SHARPNESS, _TYPICAL_SWAY_RADIANS = 0.16, 0.015
# A single sign shows mostly its own location and speed, so a clip's figures count as its wrists travel.
_HALF_CONFIDENCE_DISTANCE = 2.0
_HALF_WEIGHT_RADIANS, _REHEARSED_HALF_WEIGHT_RADIANS = 0.3, 0.15
_ARM_BONES = [humanoid.get_indices(humanoid.list_arm_bones(side)[:3]) for side in humanoid.SIDES]
_ARM_SEGMENTS = np.array([quat.X, -quat.X])[:, None] * np.array(ARM_SEGMENT_LENGTHS)[:, None]


class MovementStatistics(NamedTuple):
    """A clip's movement. The defaults are those of typical signing."""

    extents: tuple[float, ...] = tuple(_TYPICAL_EXTENTS)
    """A raised wrist's greatest distance from `SPACE_ORIGIN` along each axis."""
    confidence: float = 0.0
    """In `extents`: from 0, for wrists that never travel, to 1."""
    sharpness: float = 1.0
    """How much a moving wrist's speed differs from its recent mean, as a ratio to typical signing."""
    sway: float = 1.0
    """How much the chest's direction differs from its recent mean, as a ratio to typical signing."""


def compute_wrist_positions(rotations: Array) -> Array:
    """Return the positions [T, 2, 3] for canonical `rotations` [T, bones, 4]."""
    heading = quat.normalize(rotations[:, None, :1] * [0, 1, 0, 1] + 1e-3 * quat.IDENTITY)
    arms = quat.multiply(quat.inverse(heading), rotations[:, _ARM_BONES])
    return quat.rotate(arms, _ARM_SEGMENTS).sum(axis=2)


def _compute_recent_means(values: Array, seconds: float) -> Array:
    """Return the causal exponential means of `values` [T, n] at `FPS`, which start at the first row."""
    kernel = np.exp(-np.arange(5 * FPS * seconds) / (FPS * seconds))
    columns = [np.convolve(column, kernel / kernel.sum())[: len(values)] for column in (values - values[0]).T]
    return values[0] + np.transpose(columns)


def measure_movement(rotations: Array, wrists: Array) -> MovementStatistics:
    """Return the statistics of canonical `rotations` [T, bones, 4] at `FPS`, whose wrists are at `wrists`."""
    raised = smoothstep(np.clip((wrists[..., 1] - RESTING_HEIGHT) / (RAISED_HEIGHT - RESTING_HEIGHT), 0, 1))
    speeds = quat.length(np.diff(wrists, axis=0))[..., 0] * FPS
    distance = (speeds * raised[1:]).max(axis=1).sum() / FPS
    confidence = distance**2 / (distance**2 + _HALF_CONFIDENCE_DISTANCE**2)

    mean_speeds = _compute_recent_means(speeds, _SPEED_SECONDS)
    differences = abs(speeds - mean_speeds) / (speeds + mean_speeds + _RESTING_SPEED)
    weights = raised[1:] * speeds / (speeds + _RESTING_SPEED)
    sharpness = (differences * weights).sum() / (weights.sum() + 1e-6) / _TYPICAL_SHARPNESS

    chest = quat.multiply(quat.inverse(rotations[:, 0]), rotations[:, humanoid.INDEX["upperChest"]])
    directions = quat.rotate(chest, quat.Y)
    sway = quat.length(directions - _compute_recent_means(directions, SWAY_SECONDS)).mean()
    return MovementStatistics(
        tuple((abs(wrists - SPACE_ORIGIN) * raised[..., None]).max(axis=(0, 1)).tolist()),
        float(confidence),
        *(float(max(ratio, 0.1) ** confidence) for ratio in (sharpness, sway / _TYPICAL_SWAY_RADIANS)),
    )


def build_movement_input(style: MovementStatistics, signer: MovementStatistics | None) -> Array:
    """Return the frame graph's `movement` input, for a rehearsed `signer` or an unknown one.

    It holds the log growth of the signing space along each axis, the space's bounds, the log ratios of
    sharpness and of sway, and the change of posture at which the growth and the ratios have half their
    weight.
    """
    extents, confidence, sharpness, sway = signer or MovementStatistics()
    floor = _TYPICAL_EXTENTS * (1 - confidence * (1 - _MIN_REHEARSED_FRACTION))
    growth = np.log(np.maximum(style.extents / np.maximum(extents, floor), 1)) * style.confidence
    fractions = np.maximum(style.extents, _MIN_EXTENT) / _REACHABLE_EXTENTS
    ratios = np.log([style.sharpness / sharpness, style.sway / sway])
    half_weight = _REHEARSED_HALF_WEIGHT_RADIANS if signer else _HALF_WEIGHT_RADIANS
    return np.r_[growth, _REACHABLE_EXTENTS * fractions**style.confidence, ratios, half_weight]
