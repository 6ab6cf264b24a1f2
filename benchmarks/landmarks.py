"""Measures the landmark solver: on real motion projected to noisy landmarks, and on real recordings.

The argument is the data directory. The solver's constants were chosen on the clips whose name has an even
checksum, which `--tuning` selects; by default, the others are measured.
"""

import argparse
import json
import time
import zlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from io import BytesIO
from itertools import groupby
from pathlib import Path

import numpy as np

import signcast
from benchmarks.landmark_noise import IMAGE_SIZE, compute_noise_statistics, project_landmarks
from engines.common.types import Array
from engines.evaluation.metrics import JointTrajectories, MetricSamples, compute_metrics, summarize_metrics
from engines.formats.pose import parse_components, solve_landmark_clip
from engines.motion import humanoid
from engines.motion import quaternion as quat
from engines.motion.adapter import HumanoidAdapter
from engines.motion.clip import Clip, Pose
from engines.motion.surface import HEAD
from engines.tracking.face_points import FACE_POINT_NAMES
from engines.tracking.hand_dropout import HandDropoutFilter
from engines.tracking.hand_model import FINGERTIPS
from engines.tracking.landmarks import FROM_MEDIAPIPE, Landmarks
from realtime.protocols.landmarks import LandmarkReader

_CORPORA = {
    "NGT": "signing/ngt/*.bvh",
    "Galt": "signing/galt/*.fbx",
    "Galt alphabet": "signing/galt-alphabet/*.bvh",
}
_METRIC_NAMES = ("handshape_deg", "pinch_mm", "contact_mm", "face_gap_mm", "place_percent")
_FACE_CONTACT_RANGE, _MM_PER_HAND_LENGTH = 0.15, 185


def is_tuning_clip(path: Path) -> bool:
    """Return whether `path` is in the tuning half. Retakes differ only after the date, and stay together."""
    return zlib.crc32(path.stem.split("_2505")[0].encode()) % 2 == 0


def select_frames(clip: Clip, frames: slice) -> Clip:
    """Return the `frames` of `clip`, without its face."""
    fps = clip.fps / (frames.step or 1)
    return replace(clip, fps=fps, rotations=clip.rotations[frames], root=clip.root[frames], face={})


def encode_frames(landmarks: Landmarks, fps: float) -> Iterator[bytes]:
    """Yield the JSON frames of `landmarks`, which are in pixels from the image's centre."""
    body, hands = (
        (points * FROM_MEDIAPIPE / (*IMAGE_SIZE, IMAGE_SIZE[0]) + (0.5, 0.5, 0)).round(5)
        for points in landmarks
    )
    for index, pose in enumerate(body):
        left, right = (None if np.isnan(hand).any() else hand.tolist() for hand in hands[index])
        frame = {"time": index / fps, "size": IMAGE_SIZE, "pose": pose.tolist()}
        yield json.dumps(frame | {"left_hand": left, "right_hand": right}).encode()


def track_live(frames: list[bytes], fps: float, frame_seconds: list[float]) -> Iterator[Clip]:
    """Yield a clip for each rig that a new reader gives for `frames`. Append CPU times to `frame_seconds`."""
    reader, tracked_frames = LandmarkReader(), []
    dropout_filters = [HandDropoutFilter(side) for side in humanoid.SIDES]
    for data in frames:
        start = time.process_time()
        frame = reader.read_frame(data)
        assert frame is not None
        for dropout_filter, is_detected in zip(dropout_filters, frame.hands, strict=True):
            dropout_filter.filter_own_hand(frame.time, frame.rotations, is_detected)
        frame_seconds.append(time.process_time() - start)
        tracked_frames.append(frame)
    for rig, group in groupby(tracked_frames, lambda frame: frame.rig):
        rotations = np.array([frame.rotations for frame in group])
        pose = Pose(rotations, np.tile(quat.Y, (len(rotations), 1)))
        yield Clip(rig, fps, *HumanoidAdapter(rig).from_humanoid(pose))


def compute_face_gaps(trajectories: JointTrajectories) -> Array:
    """Return each hand's distance [T, 2] from the head's surface, in hand lengths."""
    rig, head = trajectories.rig, humanoid.INDEX["head"]
    from_head = trajectories.hands * rig.body.hand_length - trajectories.points[:, head, None, None]
    points = rig.body.spine[-1] + quat.rotate(
        quat.inverse(trajectories.rotations[:, head, None, None]), from_head
    )
    is_at_head = rig.surface.compute_blend_weights(points)[..., HEAD].sum(axis=-1) > 0.5
    return np.where(is_at_head, rig.surface.compute_distances(points) / rig.body.hand_length, 1).min(axis=-1)


def compare_clips(source: Clip, result: Clip) -> MetricSamples:
    """Return the metrics of `result`, after rotating it from the camera's heading to that of `source`."""
    expected, actual = JointTrajectories(source), JointTrajectories(result)
    expected_axis, actual_axis = (
        np.mean(
            t.points[:, humanoid.INDEX["leftUpperArm"]] - t.points[:, humanoid.INDEX["rightUpperArm"]], axis=0
        )
        for t in (expected, actual)
    )
    heading = quat.from_two_vectors(actual_axis * (1, 0, 1), expected_axis * (1, 0, 1))
    pose = Pose(quat.multiply(heading, actual.rotations), result.root / result.rig.body.hips_height)
    actual = JointTrajectories(Clip(result.rig, result.fps, *HumanoidAdapter(result.rig).from_humanoid(pose)))
    gaps = compute_face_gaps(expected)
    face_errors = np.abs(compute_face_gaps(actual) - gaps.clip(0))[gaps < _FACE_CONTACT_RANGE]
    return compute_metrics(expected, actual) | {"face_gap_mm": face_errors * _MM_PER_HAND_LENGTH}


def measure_corpus(name: str, clips: list[Clip], noise_scale: float) -> None:
    """Print the errors on `clips` as files and as live streams, and the CPU time of a live frame."""
    samples: dict[str, list[MetricSamples]] = defaultdict(list)
    frame_seconds: list[float] = []
    statistics = []
    for seed, clip in enumerate(clips):
        clip = select_frames(clip, slice(None, None, max(round(clip.fps / 30), 1)))
        landmarks = project_landmarks(
            JointTrajectories(clip), clip.fps, np.random.default_rng(seed), noise_scale
        )
        statistics.append(compute_noise_statistics(landmarks.hands[:, 1]))
        start = 0
        for part in track_live([*encode_frames(landmarks, clip.fps)], clip.fps, frame_seconds):
            samples["live"].append(compare_clips(select_frames(clip, slice(start, start + len(part))), part))
            start += len(part)
        face = landmarks.body[:, [7, 8, 0] + [0] * (len(FACE_POINT_NAMES) - 3)]
        face[:, 2, 1:2] -= 0.14 * quat.length(face[:, 0] - face[:, 1])
        samples["file"].append(compare_clips(clip, solve_landmark_clip(landmarks, face, clip.fps)))
    for path, clip_samples in samples.items():
        means = summarize_metrics(clip_samples)
        print(
            f"{name}, {len(clips)} clips, {path}:",
            *(f"{key} {means[key] or np.nan:.1f}" for key in _METRIC_NAMES),
        )
    median, percentile, maximum = np.percentile(frame_seconds, (50, 95, 100)) * 1000
    print(
        f"  live frame: median {median:.2f} ms, 95th percentile {percentile:.2f} ms, maximum {maximum:.0f} ms"
    )
    print("  noise statistics:", np.median(statistics, axis=0).round(3))


def measure_recording(path: Path) -> None:
    """Print how far the right hand's fingertips in `path` reproject from their landmarks, in hand lengths."""
    data = path.read_bytes()
    observed = np.stack([*parse_components(BytesIO(data))[1]["RIGHT_HAND_LANDMARKS"].values()], axis=1)
    observed[..., 2] *= int.from_bytes(data[4:6], "little")  # z is in image widths.
    statistics, is_detected = compute_noise_statistics(observed), np.isfinite(observed[:, 0, 0])
    solved = JointTrajectories(signcast.load(path)).hands[is_detected, 1]
    gaps = quat.length(solved[:, FINGERTIPS[1:]] - solved[:, FINGERTIPS[:1]]).min(axis=(1, 2))
    # Align each frame's position and scale, which depend on the unknown distance from the camera.
    expected, actual = (
        hand[..., :2] - hand[..., :2].mean(axis=1, keepdims=True) for hand in (observed[is_detected], solved)
    )
    scales = np.linalg.norm(actual, axis=(1, 2)) / np.linalg.norm(expected, axis=(1, 2))
    errors = quat.length(expected * scales[:, None, None] - actual)[:, FINGERTIPS, 0] * 100
    hold = errors[len(errors) // 4 : -len(errors) // 4]
    print(
        f"{path.stem[:16]}: fingertips {errors.mean():.1f}% on average, {errors.max():.0f}% at worst, and",
        f"{hold.max():.1f}% at worst in the middle half;",
        f"thumb to nearest tip {np.median(gaps) * _MM_PER_HAND_LENGTH:.0f} mm;",
        f"noise statistics {statistics.round(3)}",
    )


def main() -> None:
    """Print the figures of docs/camera.md."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--tuning", action="store_true")
    parser.add_argument("--noise-scale", type=float, default=1.0)
    arguments = parser.parse_args()
    for name, pattern in _CORPORA.items():
        paths = [
            path
            for path in sorted(arguments.directory.glob(pattern))
            if is_tuning_clip(path) == arguments.tuning
        ]
        measure_corpus(name, [signcast.load(path) for path in paths], arguments.noise_scale)
    for path in sorted(arguments.directory.glob("landmarks/*.pose")):
        measure_recording(path)


if __name__ == "__main__":
    main()
