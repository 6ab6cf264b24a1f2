"""Reads `.pose` files of MediaPipe Holistic landmarks, versions 0.1 and 0.2, as rotations."""

import struct
from io import BytesIO
from typing import Any

import numpy as np

from engines.common.errors import FormatError
from engines.common.file_io import wrap_parse_errors
from engines.common.types import Array
from engines.formats.limits import check_frame_count
from engines.motion import quaternion as quat
from engines.motion.adapter import HumanoidAdapter
from engines.motion.clip import Clip, Pose
from engines.motion.humanoid import BONES, SIDES
from engines.motion.rig import Rig
from engines.tracking import landmarks
from engines.tracking.face_points import (
    FACE_POINT_NAMES,
    FACE_WEIGHT_NAMES,
    compute_face_weights,
    locate_head_landmarks,
    measure_expression,
)
from engines.tracking.hand_dropout import HandDropoutFilter
from engines.tracking.landmarks import EARS, NOSE, SHOULDERS, WRISTS, Landmarks
from engines.tracking.measurement import measure_signer
from engines.tracking.normalizer import LandmarkNormalizer
from engines.tracking.tracker import LandmarkTracker

_PAIRED_LANDMARKS = {
    "EAR": EARS,
    "SHOULDER": SHOULDERS,
    "ELBOW": landmarks.ELBOWS,
    "WRIST": WRISTS,
    "HIP": landmarks.HIPS,
}
_BODY_LANDMARKS = {"NOSE": NOSE} | {
    f"{side.upper()}_{joint}": indices[side_index]
    for joint, indices in _PAIRED_LANDMARKS.items()
    for side_index, side in enumerate(SIDES)
}
_MAX_GAP_SECONDS = 0.6  # A hand or an arm that is undetected for longer is lowered.

Component = dict[str, Array]
"""Points [T, 3] by name."""


def read_pose(data: bytes) -> Clip:
    """Fit a rig to the landmarks in the `.pose` file `data`, and return its motion and face weights."""
    with wrap_parse_errors("the .pose file is truncated or corrupt"):
        fps, components = parse_components(BytesIO(data))
    if "LEFT_SHOULDER" not in (body_points := components.get("POSE_LANDMARKS", {})):
        raise FormatError(f"the components are {[*components]}; expected MediaPipe Holistic's POSE_LANDMARKS")
    frame_count = len(body_points["LEFT_SHOULDER"])
    check_frame_count(frame_count, len(BONES))
    body, hands = np.full((frame_count, 33, 3), np.nan), np.full((frame_count, 2, 21, 3), np.nan)
    for name in _BODY_LANDMARKS.keys() & body_points:
        body[:, _BODY_LANDMARKS[name]] = body_points[name]
    for side_index, side in enumerate(SIDES):
        if len(points := components.get(f"{side.upper()}_HAND_LANDMARKS", {})) == 21:
            hands[:, side_index] = np.stack([*points.values()], axis=1)
    mesh, missing_points = components.get("FACE_LANDMARKS", {}), np.full((frame_count, 3), np.nan)
    face = np.stack([mesh.get(name, missing_points) for name in FACE_POINT_NAMES], axis=1)
    return solve_landmark_clip(Landmarks(body, hands), face, fps)


def solve_landmark_clip(clip: Landmarks, face: Array, fps: float) -> Clip:
    """Return the motion in the landmarks `clip` and `face` [T, N, 3], ordered as `FACE_POINT_NAMES`."""
    frame_count, hands = len(face), clip.hands
    body, face = _fill_gaps(clip.body, frame_count), _fill_gaps(face, frame_count)
    body[:, WRISTS] = _fill_gaps(clip.body[:, WRISTS], fps * _MAX_GAP_SECONDS)
    if not np.median(np.abs(np.diff(body[:, SHOULDERS, 0]))) > 0:
        raise FormatError("no person is detected: both shoulder landmarks must be visible, at different x")
    if is_image := not landmarks.has_true_depth(body):
        # Writers scale z in different ways.
        depth_scale = np.array([1, 1, landmarks.estimate_depth_scale(hands)])
        hands, body[:, [NOSE, *EARS]] = hands * depth_scale, locate_head_landmarks(face * depth_scale)
    # Across a gap, a hand's position follows the body's wrist, which is still tracked.
    wrists = hands[:, :, :1]
    offsets = _fill_gaps(wrists - body[:, WRISTS, None], fps * _MAX_GAP_SECONDS)
    wrists = np.where(np.isnan(wrists), body[:, WRISTS, None] + offsets, wrists)
    hands = wrists + _fill_gaps(hands - hands[:, :, :1], fps * _MAX_GAP_SECONDS)
    rig, rotations = _track_frames(Landmarks(body, hands), is_image, fps)
    pose = Pose(rotations, np.tile(quat.Y, (frame_count, 1)))
    return Clip(rig, fps, *HumanoidAdapter(rig).from_humanoid(pose), _compute_face_weights(face))


def _track_frames(clip: Landmarks, is_image: bool, fps: float) -> tuple[Rig, Array]:
    """Return the rig that all frames of `clip` give, and its canonical rotations [T, bones, 4]."""
    normalizer, tracker = LandmarkNormalizer(is_image), LandmarkTracker(is_image)
    frames = [normalizer.normalize_frame(Landmarks(*frame)) for frame in zip(*clip, strict=True)]
    tracker.set_signer(measure_signer(frames, has_true_depth=not is_image))
    dropout_filters, poses = [HandDropoutFilter(side) for side in SIDES], []
    for index, frame in enumerate(frames):
        poses.append(rotations := tracker.solve_frame(index / fps, frame))
        for dropout_filter, is_detected in zip(dropout_filters, frame.is_detected, strict=True):
            dropout_filter.filter_own_hand(index / fps, rotations, is_detected)
    return tracker.rig, np.array(poses)


def _fill_gaps(points: Array, max_gap_frames: float) -> Array:
    """Return `points` [T, ...] with NaN runs of up to `max_gap_frames` interpolated, or held at the ends."""
    columns, frame_indices = points.reshape(len(points), -1).T.copy(), np.arange(len(points))
    for column in columns:
        if len(valid_indices := np.flatnonzero(~np.isnan(column))):
            bounds = np.concatenate([[-1], valid_indices, [len(points)]])
            is_filled = np.diff(bounds)[np.searchsorted(valid_indices, frame_indices)] <= max_gap_frames + 1
            column[is_filled] = np.interp(frame_indices[is_filled], valid_indices, column[valid_indices])
    return columns.T.reshape(points.shape)


def _compute_face_weights(face: Array) -> dict[str, Array]:
    """Return weights [T] for the `face` points [T, N, 3], relative to their median (the jaw's minimum)."""
    distances = measure_expression(face)
    neutral_distances = np.array([distances[:, 0].min(), *np.median(distances[:, 1:], axis=0)])
    columns = zip(FACE_WEIGHT_NAMES, compute_face_weights(distances, neutral_distances).T, strict=True)
    return {name: weights for name, weights in columns if np.isfinite(weights).all()}


def parse_components(file: BytesIO) -> tuple[float, dict[str, Component]]:
    """Return the frame rate and the first person's components. Undetected points are NaN."""

    def read_fields(layout: str) -> tuple[Any, ...]:
        return struct.unpack(f"<{layout}", file.read(struct.calcsize(f"<{layout}")))

    def read_string() -> str:
        return file.read(read_fields("H")[0]).decode()

    version, _, _, _, component_count = read_fields("fHHHH")
    if (version := round(version, 3)) not in (0.1, 0.2):
        raise ValueError(f"its version is {version}, not 0.1 or 0.2")
    names, dimensions = {}, 2
    for _ in range(component_count):
        component, layout = read_string(), read_string()
        point_count, limb_count, colour_count = read_fields("HHH")
        names[component] = [read_string() for _ in range(point_count)]
        dimensions = max(dimensions, len(layout) - 1)
        file.read(4 * limb_count + 6 * colour_count)
    fps, frame_count, person_count = read_fields("HHH" if version == 0.1 else "fIH")
    values, point_count = np.frombuffer(file.read(), "<f4").astype(float), sum(map(len, names.values()))
    frame_size = person_count * point_count * (dimensions + 1)
    if version == 0.1:  # Its 16-bit frame count overflows in long clips.
        frame_count += (len(values) // max(frame_size, 1) - frame_count) // 2**16 * 2**16
    if not (frame_count > 0 and person_count and 1 <= fps <= 1000) or len(values) != frame_count * frame_size:
        raise ValueError(
            f"{len(values)} values do not match {frame_count} frames of {person_count} persons at {fps:g} fps"
        )
    positions, confidences = (
        section.reshape(frame_count, person_count, point_count, -1)[:, 0]
        for section in np.split(values, [frame_count * person_count * point_count * dimensions])
    )
    positions = np.pad(positions, ((0, 0), (0, 0), (0, 1)))[..., :3]
    is_valid = (confidences > 0) & (np.abs(positions) < 1e9).all(axis=-1, keepdims=True)
    columns = iter(np.where(is_valid, positions * landmarks.FROM_MEDIAPIPE, np.nan).swapaxes(0, 1))
    components = {component: {name: next(columns) for name in names[component]} for component in names}
    return float(fps), components
