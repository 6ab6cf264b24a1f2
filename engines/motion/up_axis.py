"""Corrects motion that was written with a different up axis than its rest pose."""

from dataclasses import replace

import numpy as np

from engines.common.types import Array
from engines.motion import quaternion as quat
from engines.motion.clip import Clip
from engines.motion.humanoid import SIDES

_AXES = np.vstack([np.eye(3), -np.eye(3)])
_SAMPLE_COUNT = 24
_MIN_UPRIGHT_COSINE = 0.8
_MAX_OUTLIER_FRACTION = 0.15
# Heights above the floor, in standing hips heights.
_STANDING_HIPS_RANGE = 0.6, 1.5
_LYING_HIPS_RANGE = -0.05, 1.5
_FLOOR_HIPS_RANGE, _MIN_JOINT_HEIGHT = (0.06, 0.3), -0.03


def align_motion_up_axis(clip: Clip) -> Clip:
    """Return `clip` with its motion on the up axis of its rest pose.

    The motion is rotated if it is upright along one of the five other axes in most frames, unless the
    performer really lies down or stands on their hands.
    """
    if not len(clip):
        return clip
    rig, hips = clip.rig, clip.rig.bones["hips"]
    indices = np.linspace(0, len(clip) - 1, min(len(clip), _SAMPLE_COUNT)).astype(int)
    left, up, front = quat.rotate(quat.inverse(rig.upright), np.eye(3))
    world = rig.tree.compute_world_rotations(clip.rotations[indices])
    hips_rotations = quat.multiply(world[:, hips], quat.inverse(rig.rest_world_rotations[hips]))
    if _is_majority(quat.rotate(hips_rotations, up) @ up > _MIN_UPRIGHT_COSINE):
        return clip
    points = rig.world_points(clip.rotations[indices], clip.root[indices])
    points = {name: positions / rig.body.hips_height for name, positions in points.items()}
    # The legs tell bending over from another up axis. A seated performer is upright by the trunk alone.
    trunk = quat.normalize(points["head"] - points["hips"])
    feet = [points[side + "Foot"] for side in SIDES if side + "Foot" in points]
    legs = quat.normalize(points["hips"] - np.mean(feet, axis=0)) if feet else quat.rotate(hips_rotations, up)
    fractions = ((trunk @ _AXES.T > _MIN_UPRIGHT_COSINE) & (legs @ _AXES.T > 0.5)).mean(axis=0)
    axis = _AXES[fractions.argmax()]
    is_upright_in_file = fractions[(_AXES @ up).argmax()] > _MAX_OUTLIER_FRACTION
    facing = quat.rotate(hips_rotations, front)
    if fractions.max() <= 0.5 or is_upright_in_file or _is_intended_posture(points, axis, up, facing):
        return clip
    correction = quat.from_two_vectors(axis, up)
    if axis @ up < -0.5:  # Either half rotation stands it up: choose the one that leaves it facing forward.
        is_facing_forward = np.median(facing @ front) > 0
        correction = quat.from_axis_angle(front if is_facing_forward else left, np.pi)
    rotations, root = clip.rotations.copy(), quat.rotate(correction, clip.root)
    rotations[:, 0] = quat.multiply(correction, rotations[:, 0])
    if not _is_in_range(heights := points["hips"] @ axis, _STANDING_HIPS_RANGE):  # Camera space has no floor.
        root += up * (1 - np.median(heights)) * rig.body.hips_height
    return replace(clip, rotations=rotations, root=root)


def _is_intended_posture(points: dict[str, Array], axis: Array, up: Array, facing: Array) -> bool:
    """Return whether a body along `axis` lies down or does a handstand, in a space whose up axis is `up`.

    `points` are world positions [T, 3] by name, in hips heights. `facing` [T, 3] is the hips' forward axis.
    """
    if axis @ up < -0.5:
        return all(_is_majority((points[side + "Hand"] - points["head"]) @ axis > 0.2) for side in SIDES)
    hips_heights = points["hips"] @ up
    if not _is_in_range(points["hips"] @ axis, _STANDING_HIPS_RANGE):
        return _is_in_range(hips_heights, _LYING_HIPS_RANGE)
    # Both readings are possible. +Y is the usual up axis, and signers do not lie face down.
    if axis[1] > 0 or _is_majority(facing @ up < -0.5):
        return False
    min_heights = (np.array([*points.values()]) @ up).min(axis=0)
    is_above_floor = (min_heights < _MIN_JOINT_HEIGHT).mean() <= _MAX_OUTLIER_FRACTION
    return bool(is_above_floor) and _is_in_range(hips_heights, _FLOOR_HIPS_RANGE)


def _is_majority(mask: Array) -> bool:
    return bool(mask.mean() > 0.5)


def _is_in_range(values: Array, bounds: tuple[float, float]) -> bool:
    """Return whether the median of `values` is within `bounds`."""
    return bool(bounds[0] <= np.median(values) <= bounds[1])
