"""Encodes a reference clip as a style: the statistics of its latent and its movement, and its timing."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from engines.backends.interface import get_graph_path
from engines.backends.onnx_runtime import open_session
from engines.common.errors import MotionError
from engines.common.types import Array
from engines.motion.adapter import HumanoidAdapter
from engines.motion.clip import Clip, validate_pose
from engines.style.layout import (
    CHANNELS,
    FPS,
    compute_style_statistics,
    resample_to_window_rate,
    split_into_windows,
)
from engines.style.movement import MovementStatistics, compute_wrist_positions, measure_movement
from engines.style.timing import StyleTiming, measure_timing

MIN_REFERENCE_SECONDS = 0.5
_WINDOWS_PER_BATCH = 64


@dataclass(frozen=True, eq=False)
class Style:
    """An encoded reference. It is valid only with the style weights that encoded it."""

    statistics: Array
    """[3, 2 * channels]: the mean, variance and confidence, from `layout.compute_style_statistics`."""
    timing: StyleTiming = field(default_factory=StyleTiming)
    movement: MovementStatistics = field(default_factory=MovementStatistics)

    def __post_init__(self) -> None:
        self.statistics.flags.writeable = False


def encode_style(clip: Clip, style_weights: Path) -> Style:
    """Return the style of `clip`, which may be on any skeleton, for the weights file `style_weights`."""
    rotations = resample_canonical_rotations(clip)
    if len(rotations) < MIN_REFERENCE_SECONDS * FPS:
        raise MotionError(
            f"a style needs at least {MIN_REFERENCE_SECONDS} seconds of motion, "
            f"and the clip has {len(clip)} frames at {clip.fps:g} fps"
        )
    return encode_rotations(rotations, style_weights)


def resample_canonical_rotations(clip: Clip) -> Array:
    """Return the canonical rotations [T, bones, 4] of `clip`, resampled to `FPS`."""
    if not 0 < clip.fps < np.inf:
        raise MotionError(f"a clip's fps must be positive, not {clip.fps}")
    pose = validate_pose(clip.rig, clip.rotations, clip.root, (len(clip),))
    return resample_to_window_rate(HumanoidAdapter(clip.rig).to_humanoid(pose).rotations, clip.fps)


def encode_rotations(rotations: Array, style_weights: Path) -> Style:
    """Return the style of canonical `rotations` [T, bones, 4] at `FPS`, for the file `style_weights`."""
    session, windows = open_session(get_graph_path(style_weights, "encode")), split_into_windows(rotations)
    batches = np.split(windows, range(_WINDOWS_PER_BATCH, len(windows), _WINDOWS_PER_BATCH))
    moments = np.concatenate([[*session.run({"windows": batch}).values()] for batch in batches], axis=1)
    means = moments.reshape(3, -1, 2 * CHANNELS)[:, : len(rotations)].mean(axis=1, dtype=float)
    statistics = np.array(compute_style_statistics(*means), np.float32)
    wrists = compute_wrist_positions(rotations)
    return Style(statistics, measure_timing(wrists), measure_movement(rotations, wrists))
