"""Moves a sign in signing space, and keeps its contacts."""

from dataclasses import replace

import numpy as np

from engines.common.types import Array
from engines.motion import quaternion as quat
from engines.synthesis.pose_editor import (
    MAX_REACH,
    MIN_REACH,
    SHOULDERS,
    WRISTS,
    EditablePose,
    compute_ramp,
    get_pose_editor,
    measure_min_distances,
)
from engines.synthesis.sign import Sign
from engines.synthesis.windows import list_windows

# Lengths are in arm lengths.
_BODY_CONTACT_RANGE, _BODY_FREE_RANGE = 0.06, 0.12
_HAND_CONTACT_RANGE, _HAND_FREE_RANGE = 0.1, 0.2
_MAX_REST_HEIGHT, _MAX_REST_TRAVEL = -0.62, 0.2  # Of a wrist, relative to its shoulder.
_STEP_COUNT = 6
_SMOOTHING_SECONDS = 0.2


def offset_sign(sign: Sign, offset: Array) -> Sign:
    """Return `sign` with its active hands translated by `offset` [3], in arm lengths and canonical axes.

    Handshapes and palm orientations are unchanged. The offset shrinks wherever it would be out of reach or
    inside the body, and is zero while a hand touches the head or torso. Hands that touch move together.
    """
    clip, frames = sign.clip, slice(sign.start, sign.end + 2)
    poses = EditablePose(get_pose_editor(clip.rig), clip.rotations[frames])
    reaches = poses.points[:, WRISTS] - poses.points[:, SHOULDERS]
    hand_distances = measure_min_distances(poses.hands[:, 0], poses.hands[:, 1])
    is_active = (reaches[..., 1].max(axis=0) > _MAX_REST_HEIGHT) | (
        np.ptp(reaches, axis=0).max(axis=1) > _MAX_REST_TRAVEL
    )
    scales = _find_max_scales(poses, reaches, offset)
    if is_active.all():  # Two active hands keep their relation, which is part of the sign.
        scales = scales.min(axis=1, keepdims=True).repeat(2, axis=1)
    else:
        coupling = compute_ramp(hand_distances, _HAND_FREE_RANGE, _HAND_CONTACT_RANGE).max()
        scales = scales * is_active * (1 - coupling) + scales.min(axis=1, keepdims=True) * coupling
    offsets = _smooth_below(scales, round(_SMOOTHING_SECONDS * clip.fps))[..., None] * offset
    rotations = clip.rotations.copy()
    rotations[frames] = poses.rotate_bones(poses.solve_wrist_offsets(offsets))
    return replace(sign, clip=replace(clip, rotations=rotations))


def _find_max_scales(poses: EditablePose, reaches: Array, offset: Array) -> Array:
    """Return the fraction [T, 2] of `offset` that each hand can take, with its wrist at `reaches`."""
    body_distances = poses.measure_body_distances(poses.hands).min(axis=-1)
    min_distances = np.minimum(body_distances, _BODY_CONTACT_RANGE)[..., None]
    reach = quat.length(reaches)
    scales = np.zeros_like(reach)
    for step in (1 / _STEP_COUNT, 1 / _STEP_COUNT**2):  # A coarse search, and then a fine one.
        moves = (scales + step * np.arange(1, _STEP_COUNT + 1))[..., None] * offset
        distances = poses.measure_body_distances(poses.hands[:, :, None] + moves[..., None, :]).min(axis=-1)
        lengths = quat.length(reaches[:, :, None] + moves)[..., 0]
        is_valid = (lengths <= np.maximum(reach, MAX_REACH)) & (lengths >= np.minimum(reach, MIN_REACH))
        scales += step * (is_valid & (distances >= min_distances)).cumprod(axis=-1).sum(
            axis=-1, keepdims=True
        )
    return scales[..., 0].clip(0, 1) * compute_ramp(body_distances, _BODY_CONTACT_RANGE, _BODY_FREE_RANGE)


def _smooth_below(values: Array, radius: int) -> Array:
    """Return a smooth curve [T, 2] that nowhere exceeds `values` [T, 2], with a window of `radius` frames."""
    kernel = np.hanning(2 * radius + 3)[1:-1]
    return list_windows(list_windows(values, radius).min(axis=-1), radius) @ kernel / kernel.sum()
