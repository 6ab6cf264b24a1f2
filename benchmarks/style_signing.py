"""Measures how well each style preserves real signing, against the unstyled result.

Each corpus's clips alternate between a tuning set and a test set.
"""

import argparse
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

import signcast
from benchmarks.quality_data import ALL_RIGS, CORPORA, load_corpus, load_named_rig
from engines.backends.onnx import OnnxBackend
from engines.common.types import Array
from engines.evaluation.metrics import (
    MM_PER_BODY_HEIGHT,
    JointTrajectories,
    MetricSamples,
    compute_metrics,
)
from engines.motion import humanoid
from engines.motion import quaternion as quat
from engines.motion.humanoid import INDEX, SIDES
from engines.motion.skin import build_skinning_matrix, compute_spine_axes
from engines.motion.surface_fit import find_nearest_samples
from engines.style.presets import BUILT_IN_STYLES
from signcast import Clip
from signcast.commands import options

# Speeds are in arm lengths per second, and heights in arm lengths above the shoulders.
_MAX_HOLD_SPEED, _MIN_HOLD_SECONDS, _MIN_SIGNING_HEIGHT = 0.2, 0.12, -0.7
_MAX_TOUCH_MM, _SKIN_SAMPLE_COUNT = 25.0, 6000  # The distance is from a joint, which is inside the hand.
_REPEAT_COUNT = 20
_ELBOWS = humanoid.get_indices([side + "LowerArm" for side in SIDES])
_TITLES = {
    "handshape_deg": "Handshape, °",
    "palm_deg": "Palm, °",
    "contact_mm": "Contact, mm",
    "body_place_mm": "Place on the body, mm",
    "inside_percent": "Inside, %",
    "holds_present": "Holds present, %",
    "velocity_r": "Velocity r",
    "head_velocity_r": "Head velocity r",
    "place_percent": "Wrists moved, % of arm",
    "elbow_percent": "Elbows moved, % of arm",
}
_PERCENTILE_METRICS = ("contact_mm", "body_place_mm")


def find_present_holds(before: JointTrajectories, after: JointTrajectories, fps: float) -> Array:
    """Return, for each hold of a raised wrist in `before`, whether `after` is stationary during it too."""
    is_present = []
    for side in range(2):
        was_stationary, is_stationary = (
            quat.length(np.diff(trajectories.wrists[:, side], axis=0))[:, 0] * fps < _MAX_HOLD_SPEED
            for trajectories in (before, after)
        )
        for start, end in np.flatnonzero(np.diff(was_stationary, prepend=False, append=False)).reshape(-1, 2):
            if end - start >= _MIN_HOLD_SECONDS * fps and before.wrists[start, side, 1] > _MIN_SIGNING_HEIGHT:
                is_present.append(is_stationary[start:end].any())
    return np.array(is_present, float)


def compute_body_place_errors(before: JointTrajectories, after: JointTrajectories) -> Array:
    """Return, for each frame in which a raised hand touches the skin in `before`, how far the touching joint
    has moved in `after` relative to the point of skin that it touched, in millimetres."""
    skin = before.rig.skin
    assert skin is not None
    samples, to_mm = skin.sample(_SKIN_SAMPLE_COUNT), MM_PER_BODY_HEIGHT / skin.height
    matrix = build_skinning_matrix(samples.points, samples.weights, before.rig.body.spine)
    axes, styled_axes = compute_spine_axes(before.rotations), compute_spine_axes(after.rotations)
    hands, styled_hands = (
        each.hands * each.rig.body.hand_length - each.points[:, None, :1] for each in (before, after)
    )
    errors = []
    for frame, side in np.argwhere(before.wrists[..., 1] > _MIN_SIGNING_HEIGHT):
        indices, distances = find_nearest_samples(hands[frame, side], matrix @ axes[frame])
        if distances[joint := distances.argmin()] * to_mm < _MAX_TOUCH_MM:
            skin_shift = matrix[indices[joint]] @ (styled_axes[frame] - axes[frame])
            hand_shift = styled_hands[frame, side, joint] - hands[frame, side, joint]
            errors.append(np.linalg.norm(hand_shift - skin_shift) * to_mm)
    return np.array(errors)


def compare_trajectories(before: JointTrajectories, after: JointTrajectories, fps: float) -> MetricSamples:
    """Return the samples of the metrics in `_TITLES`, for `after` against `before`."""
    elbows = quat.length(after.points[:, _ELBOWS] - before.points[:, _ELBOWS]) / before.rig.body.arm_length
    gazes = [quat.rotate(each.rotations[:, INDEX["head"]], quat.Z) for each in (before, after)]
    expected, actual = (np.diff(gaze, axis=0).ravel() for gaze in gazes)
    is_head_moving = np.ptp(gazes[0], axis=0).max() > np.radians(5)
    return compute_metrics(before, after) | {
        "body_place_mm": compute_body_place_errors(before, after),
        "holds_present": find_present_holds(before, after, fps) * 100,
        "head_velocity_r": np.array([np.corrcoef(expected, actual)[0, 1]] if is_head_moving else []),
        "elbow_percent": elbows.ravel() * 100,
    }


def print_row(title: str, expected: Sequence[JointTrajectories], results: Iterable[Clip]) -> None:
    """Print the means of the metrics of `results`, some with their 95th percentiles."""
    clips = [
        compare_trajectories(before, JointTrajectories(clip), clip.fps)
        for before, clip in zip(expected, results, strict=True)
    ]
    cells = []
    for name in _TITLES:
        values = np.concatenate([samples[name] for samples in clips])
        percentile = f" ({np.percentile(values, 95):.1f})" if name in _PERCENTILE_METRICS else ""
        cells.append(f"{values.mean():.3g}{percentile}")
    hold_count = sum(len(samples["holds_present"]) for samples in clips)
    print(f"| {title} |", " | ".join(cells), f"| {hold_count} |", flush=True)


def main() -> None:
    """Print a Markdown table with a row for each style."""
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("data", type=Path, metavar="DATA")
    add("--avatar", choices=ALL_RIGS, help="default: the signer's rig")
    add("--styles", nargs="*", default=BUILT_IN_STYLES, help="names or reference clips")
    add("--rehearsed", action="store_true", help="as --rehearse-style")
    add("--tuning", action="store_true", help="use the tuning clips instead of the test clips")
    add("--every", type=int, default=1, metavar="N", help="use every Nth clip")
    add("--repeated", action="store_true", help=f"compare {_REPEAT_COUNT} transfers with the last one alone")
    options.add_style_weights_argument(parser)
    arguments = parser.parse_args()
    backend, clips = OnnxBackend(style_weights=arguments.style_weights), list[Clip]()
    for corpus in CORPORA:
        corpus_clips = [*load_corpus(arguments.data, corpus, 1)[0].values()]
        clips += corpus_clips[0 if arguments.tuning else 1 :: 2 * arguments.every]
    avatar = arguments.avatar and load_named_rig(arguments.data, arguments.avatar)
    styles = {Path(name).stem: options.load_style(name, backend) for name in arguments.styles}

    def apply_styles(clip: Clip, names: Sequence[str]) -> Clip:
        for name in names:
            clip = signcast.retarget(
                clip,
                avatar or clip.rig,
                backend=backend,
                style=styles[name],
                rehearse_style=arguments.rehearsed,
            )
        return clip

    print("| |", " | ".join(_TITLES.values()), "| Holds |")
    names = [*styles]
    if arguments.repeated:
        changing = [names[index % len(names)] for index in range(_REPEAT_COUNT)]
        expected = [JointTrajectories(apply_styles(clip, changing[-1:])) for clip in clips]
        for title, order in (("One style", changing[-1:] * _REPEAT_COUNT), ("Changing styles", changing)):
            print_row(title, expected, (apply_styles(clip, order) for clip in clips))
        return
    expected = [JointTrajectories(signcast.retarget(clip, avatar or clip.rig)) for clip in clips]
    for name in names:
        print_row(name, expected, (apply_styles(clip, [name]) for clip in clips))


if __name__ == "__main__":
    main()
