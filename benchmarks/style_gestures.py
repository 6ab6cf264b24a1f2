"""Evaluates style transfer on labelled gestures. DIRECTORY holds SET_GESTURE_STYLE_TAKE.bvh files.

Odd takes train the classifiers. Takes 2, 4 and 6 are for tuning, and takes 8, 10 and 12 are the test set.
Each clip of a set is transferred to another style twice: with a reference of the same gesture, and with one
of another. The references are from the same set.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

import signcast
from benchmarks.style_classifiers import MotionClassifier, format_accuracies
from benchmarks.style_methods import Transfer, add_weights_argument, build_transfers
from engines.evaluation.metrics import JointTrajectories
from signcast import Clip

_REPEAT_COUNT = 20
_TUNING_TAKES, _TEST_TAKES = (2, 4, 6), (8, 10, 12)


class LabelledClip(NamedTuple):
    """A clip, with the indices of its gesture and style, and its take number."""

    clip: Clip
    gesture: int
    style: int
    take_number: int


def load_labelled_clips(directory: Path) -> list[LabelledClip]:
    """Load the BVH files in `directory`, with labels from their names."""
    paths = sorted(directory.glob("*.bvh"))
    gestures, styles, numbers = zip(*(path.stem.split("_")[1:] for path in paths), strict=True)
    labels = (np.unique(names, return_inverse=True)[1].tolist() for names in (gestures, styles))
    return list(map(LabelledClip, map(signcast.load, paths), *labels, map(int, numbers), strict=True))


def select_references(clips: Sequence[LabelledClip], same_gesture: bool, seed: int) -> list[LabelledClip]:
    """Return a reference in another style from `clips` for each of them. Each style is the target equally
    often, and from each other style."""
    rng, style_count = np.random.default_rng(seed), max(item.style for item in clips) + 1
    references = []
    for content in clips:
        step = content.take_number // 2 + 2 * content.gesture + 3 * same_gesture + seed
        target_style = (content.style + 1 + step % (style_count - 1)) % style_count
        matches = [
            item
            for item in clips
            if item.style == target_style and (item.gesture == content.gesture) == same_gesture
        ]
        references.append(matches[rng.integers(len(matches))])
    return references


def transfer_styles(
    transfer: Transfer, contents: Sequence[Clip], references: Sequence[LabelledClip]
) -> list[Clip]:
    """Return each of `contents` in the style of its entry in `references`."""
    return [transfer(clip, reference.clip) for clip, reference in zip(contents, references, strict=True)]


def measure_velocity_correlation(source: Clip, result: Clip) -> float:
    """Return the velocity r of the right wrist, over all frames."""
    expected, actual = (np.diff(JointTrajectories(clip).wrists[:, 1], axis=0) for clip in (source, result))
    return float(np.corrcoef(expected.ravel(), actual.ravel())[0, 1])


class GestureEvaluator:
    """Classifiers of style and of gesture, trained on the odd takes of `clips`."""

    def __init__(self, clips: Sequence[LabelledClip]) -> None:
        motions, gestures, styles, _ = zip(*(item for item in clips if item.take_number % 2), strict=True)
        self._styles, self._gestures = MotionClassifier(motions, styles), MotionClassifier(motions, gestures)

    def print_row(
        self,
        title: str,
        results: Sequence[Clip],
        contents: Sequence[LabelledClip],
        references: Sequence[LabelledClip],
    ) -> None:
        """Print how many `results` have the style of their reference and the gesture of their content."""
        style = self._styles.measure_accuracies(results, [item.style for item in references])
        gesture = self._gestures.measure_accuracies(results, [item.gesture for item in contents])
        sources = (item.clip for item in contents)
        velocity = np.mean([*map(measure_velocity_correlation, sources, results, strict=True)])
        print(
            f"| {title} | {format_accuracies(style)} | {format_accuracies(gesture)} | {velocity:.3f} |",
            flush=True,
        )


def main() -> None:
    """Print a Markdown table with a row for each method."""
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("directory", type=Path, metavar="DIRECTORY")
    add_weights_argument(parser)
    add("--tuning", action="store_true", help="use the tuning takes instead of the test takes")
    add("--repeated", action="store_true", help=f"make {_REPEAT_COUNT} consecutive transfers of one take")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    clips = load_labelled_clips(arguments.directory)
    takes = _TUNING_TAKES if arguments.tuning else _TEST_TAKES
    contents = [item for item in clips if item.take_number in takes[: 1 if arguments.repeated else None]]
    evaluator, motions = GestureEvaluator(clips), [item.clip for item in contents]
    print("| | Style, % | Gesture, % | Velocity r |")
    evaluator.print_row("Real clips", motions, contents, contents)
    for name, transfer in build_transfers(arguments.weights).items():
        if not arguments.repeated:
            for kind, same_gesture in (("same gesture", True), ("another gesture", False)):
                references = select_references(contents, same_gesture, seed=0)
                results = transfer_styles(transfer, motions, references)
                evaluator.print_row(f"{name}, {kind}", results, contents, references)
            continue
        for kind, seeds in (("one style", [0] * _REPEAT_COUNT), ("changing styles", range(_REPEAT_COUNT))):
            results = motions
            for seed in seeds:
                references = select_references(contents, True, seed)
                results = transfer_styles(transfer, results, references)
            evaluator.print_row(f"{name}, {kind}", results, contents, references)


if __name__ == "__main__":
    main()
