"""Projects a clip to image landmarks with errors like MediaPipe Holistic's.

Real recordings have no ground truth, so the magnitudes are set to reproduce the inconsistencies that they do
show; `compute_noise_statistics` measures those on real and projected landmarks alike.
"""

import numpy as np

from engines.common.types import Array
from engines.evaluation.metrics import JointTrajectories
from engines.motion import humanoid
from engines.motion import quaternion as quat
from engines.motion.humanoid import INDEX, SIDES
from engines.motion.surface import NAMED_SURFACE_POINTS
from engines.tracking.landmarks import (
    EARS,
    ELBOWS,
    HIPS,
    NOSE,
    SHOULDERS,
    WRISTS,
    Landmarks,
    compute_hand_bone_vectors,
    estimate_depth_scale,
)

IMAGE_SIZE = (640, 480)
_VIEW_HEIGHT_IN_ARMS = 2.3
_DISTANCE_RANGE_IN_ARMS = (2.7, 4.5)  # 1.5 to 2.5 m
_MAX_YAW_DEGREES = 10
# Standard deviations in hand lengths. Jitter is independent in each frame, and drift is correlated in time.
_HAND_JITTER, _HAND_DRIFT = (0.006, 0.006, 0.015), 0.012
_BONE_DEPTH_DRIFT = 0.03  # Accumulates from the wrist along each finger.
_BODY_JITTER, _BODY_DRIFT = 0.015, (0.06, 0.06, 0.1)
_DEPTH_GAIN_RANGE, _DEPTH_GAIN_DRIFT = (0.55, 1.0), 0.1
_DRIFT_SECONDS = 0.3
_DROPOUTS_PER_SECOND, _DROPOUT_SECONDS = 0.2, 0.12


def project_landmarks(
    trajectories: JointTrajectories, fps: float, rng: np.random.Generator, noise_scale: float = 1.0
) -> Landmarks:
    """Return `trajectories` in pixels from the image's centre, as a perspective camera in front sees them.

    Each hand has the body's x and y, and a z that is relative to its wrist. `noise_scale` multiplies
    the jitter and the drift.
    """
    rig, points, frame_count = trajectories.rig, trajectories.points, len(trajectories.points)
    body = np.zeros((frame_count, 33, 3))
    for indices, part in (
        (SHOULDERS, "UpperArm"),
        (ELBOWS, "LowerArm"),
        (WRISTS, "Hand"),
        (HIPS, "UpperLeg"),
    ):
        body[:, indices] = points[:, humanoid.get_indices([side + part for side in SIDES])]
    nose, ear = (
        rig.surface.points[NAMED_SURFACE_POINTS[name]] - rig.body.spine[-1] for name in ("nose", "ear")
    )
    ear = ear + quat.Y * np.tan(np.radians(12)) * (nose[2] - ear[2])
    head_offsets = np.array([nose, ear * [-1, 1, 1], ear])
    body[:, [NOSE, *EARS]] = points[:, [INDEX["head"]]] + quat.rotate(
        trajectories.rotations[:, [INDEX["head"]]], head_offsets
    )
    hands = trajectories.hands * rig.body.hand_length

    lateral_axis = np.median(body[:, SHOULDERS[0]] - body[:, SHOULDERS[1]], axis=0)
    yaw = np.arctan2(lateral_axis[2], lateral_axis[0]) + np.radians(rng.uniform(-1, 1) * _MAX_YAW_DEGREES)
    centre = np.median(body[:, SHOULDERS].mean(axis=1), axis=0) - quat.Y * 0.3 * rig.body.arm_length
    distance = rng.uniform(*_DISTANCE_RANGE_IN_ARMS) * rig.body.arm_length
    pixels_per_unit = IMAGE_SIZE[1] / (_VIEW_HEIGHT_IN_ARMS * rig.body.arm_length)

    def project_points(world_points: Array) -> Array:
        view_points = quat.rotate(quat.from_axis_angle(quat.Y, yaw), world_points - centre)
        return view_points * pixels_per_unit * distance / (distance - view_points[..., 2:])

    def sample_drift(*shape: int) -> Array:
        drift, correlation = rng.normal(size=(frame_count, *shape)), np.exp(-1 / (fps * _DRIFT_SECONDS))
        for frame in range(1, frame_count):
            drift[frame] = correlation * drift[frame - 1] + np.sqrt(1 - correlation**2) * drift[frame]
        return drift * noise_scale

    body, hands, hand_pixels = (
        project_points(body),
        project_points(hands),
        rig.body.hand_length * pixels_per_unit,
    )
    body += hand_pixels * (
        sample_drift(33, 3) * _BODY_DRIFT + rng.normal(0, _BODY_JITTER * noise_scale, body.shape)
    )
    hands[..., 2] -= hands[..., :1, 2]
    hands[..., 2] *= rng.uniform(*_DEPTH_GAIN_RANGE) * np.exp(_DEPTH_GAIN_DRIFT * sample_drift(2, 1))
    errors = rng.normal(0, noise_scale, hands.shape) * _HAND_JITTER
    errors[..., :2] += _HAND_DRIFT * sample_drift(2, 21, 2)
    errors[..., 1:, 2] += _BONE_DEPTH_DRIFT * sample_drift(2, 5, 4).cumsum(axis=-1).reshape(-1, 2, 20)
    hands += errors * hand_pixels
    for frame, side in np.argwhere(rng.random((frame_count, 2)) < _DROPOUTS_PER_SECOND / fps):
        hands[frame : frame + round(_DROPOUT_SECONDS * fps), side] = np.nan
    return Landmarks(body, hands)


def compute_noise_statistics(hands: Array) -> Array:
    """Return [4] for one hand's consecutive landmarks `hands` [T, 21, 3], which may include NaN frames.

    The values are the jitter in the image and in depth, in hand lengths; the finger bones' coefficient of
    variation in length; and the factor that restores the depth.
    """
    hands = hands - hands[:, :1]
    depth_scale = estimate_depth_scale(hands)
    lengths = quat.length(compute_hand_bone_vectors(hands * [1, 1, depth_scale]))[..., 0]
    accelerations = np.abs(np.diff(hands[:, 1:], 2, axis=0)) / np.nanmedian(lengths[:, 2].sum(axis=-1))
    jitter = np.nanmedian(accelerations, axis=(0, 1)) * 1.4826 / np.sqrt(6)
    variation = (np.nanstd(lengths, axis=0) / np.nanmean(lengths, axis=0))[:, 1:].mean()
    return np.array([jitter[:2].mean(), jitter[2], variation, depth_scale])
