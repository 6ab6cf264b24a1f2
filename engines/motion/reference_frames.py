"""Finds reference frames: a rest pose or T-pose that an exporter wrote at the start or end of a take."""

import numpy as np

from engines.common.types import Array
from engines.motion import quaternion as quat
from engines.motion.clip import Clip
from engines.motion.humanoid import SIDES

_MIN_CLIP_FRAME_COUNT = 8
# A run of any pose may have this many frames, or last this long; resampling blends it into the take.
_MAX_RUN_FRAME_COUNT, _MAX_RUN_SECONDS = 3, 1 / 12
_MIN_JUMP_DISTANCE, _MIN_JUMP_SPEED = 0.2, 10.0  # In arm lengths, and arm lengths per second.
_MIN_JUMP_TO_TYPICAL_RATIO = 4.0
_MIN_T_POSE_HAND_DISTANCE = 1.6  # In arm lengths. An A-pose at 45 degrees has about 2.
_MAX_STATIC_DIFFERENCE = 1e-4
_DISTANCE_PER_DEGREE = 0.005  # Of a fingertip, in arm lengths, as its hand rotates.
_SAMPLE_COUNT = 16
_BONES = ("hips", "head", *(side + part for part in ("Hand", "LowerArm") for side in SIDES))


def find_take_range(clip: Clip) -> range:
    """Return the frame indices of `clip` without the reference frames at its start and end.

    Those are a few frames, or a static T-pose or A-pose of up to a third of the clip, that are separated
    from the take by a jump faster than human motion.
    """
    if len(clip) < _MIN_CLIP_FRAME_COUNT:
        return range(len(clip))
    indices = np.arange(len(clip))
    return range(_count_leading_frames(clip, indices), len(clip) - _count_leading_frames(clip, indices[::-1]))


def _count_leading_frames(clip: Clip, indices: Array) -> int:
    """Return the number of reference frames at the start of `indices`, all frame indices in either order."""
    max_count = len(clip) // 3
    run_length = max(_MAX_RUN_FRAME_COUNT, round(_MAX_RUN_SECONDS * clip.fps))
    positions = _compute_positions(clip, indices[: min(run_length, max_count) + 2])
    start = 0
    if quat.length(positions[0, 2] - positions[0, 3])[0] > _MIN_T_POSE_HAND_DISTANCE:
        differences = np.abs(clip.rotations[indices[:max_count]] - clip.rotations[indices[0]])
        start = int(np.cumprod(differences.max(axis=(1, 2)) < _MAX_STATIC_DIFFERENCE).sum()) - 1
        positions = _compute_positions(clip, indices[start : min(start + run_length, max_count) + 2])
    distances = _measure_distances(positions[:-1], positions[1:])
    threshold = max(_MIN_JUMP_DISTANCE, _MIN_JUMP_SPEED / clip.fps)
    if not distances[:-1].max() > threshold:
        return 0
    samples = np.linspace(0, len(clip) - 2, _SAMPLE_COUNT).astype(int)
    typical = np.median(_measure_distances(*(_compute_positions(clip, samples + i) for i in (0, 1))))
    noise_threshold = _MIN_JUMP_TO_TYPICAL_RATIO * typical
    jumps = np.flatnonzero(distances[:-1] > max(threshold, noise_threshold))
    if not len(jumps):
        return 0
    # The next frames may still be partly interpolated, if only in the hands' orientations.
    count = start + int(jumps[-1]) + 1
    window = indices[count : count + _MAX_RUN_FRAME_COUNT + 1]
    positions, rig = _compute_positions(clip, window), clip.rig
    hands = rig.tree.compute_world_rotations(clip.rotations[window])[
        :, [rig.bones[side + "Hand"] for side in SIDES]
    ]
    hand_degrees = quat.compute_angle_degrees(hands[:-1], hands[1:]).max(axis=1)
    steps = _measure_distances(positions[:-1], positions[1:])
    changes = np.maximum(steps, hand_degrees * _DISTANCE_PER_DEGREE)
    tail_threshold = max(threshold / 4, noise_threshold, _MIN_JUMP_TO_TYPICAL_RATIO * changes[-1])
    tail_count = int(np.cumprod(changes > tail_threshold).sum())
    # Fast motion, such as a leap, slows down gradually.
    is_abrupt = distances[jumps].max() > _MIN_JUMP_TO_TYPICAL_RATIO * steps[tail_count:].max()
    return count + tail_count if is_abrupt else 0


def _compute_positions(clip: Clip, indices: Array) -> Array:
    """Return the world positions [len(indices), bones, 3] of `_BONES`, in arm lengths."""
    rig = clip.rig
    positions = rig.tree.compute_positions(
        rig.tree.compute_world_rotations(clip.rotations[indices]), rig.offsets
    )
    positions = positions[:, [rig.bones[bone] for bone in _BONES]]
    return (positions - positions[:, :1] + clip.root[indices, None]) / rig.body.arm_length


def _measure_distances(first: Array, second: Array) -> Array:
    """Return the largest distance [...] that a bone moves between positions [..., bones, 3]."""
    return quat.length(second - first).max(axis=(-2, -1))
