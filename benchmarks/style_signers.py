"""Transfers real signing between three signers, and asks a classifier of identity whose it is.

Alternate signs of each corpus train the classifier, with all retakes of a sign on one side. Each other clip
is transferred to both other signers, with a reference that the classifier has not seen.
"""

import argparse
import re
from itertools import permutations
from pathlib import Path

import numpy as np
import torch

from benchmarks.quality_data import CORPORA, load_corpus
from benchmarks.style_classifiers import MotionClassifier, format_accuracies
from benchmarks.style_methods import add_weights_argument, build_transfers
from signcast import Clip


def split_by_sign(clips: dict[str, Clip]) -> tuple[list[Clip], list[Clip]]:
    """Return the training clips and the test clips. A sign's name is its file's, up to any date."""
    signs = [re.split(r"[_-]?\d{6}", Path(name).stem)[0] for name in clips]
    parities = np.unique(signs, return_inverse=True)[1] % 2
    motions = [*clips.values()]
    training, test = ([motions[index] for index in np.flatnonzero(parities == parity)] for parity in (0, 1))
    return training, test


def main() -> None:
    """Print a Markdown table with a row for each method. Each pair of signers has equal weight."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    add_weights_argument(parser)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    training, test = zip(
        *(split_by_sign(load_corpus(arguments.data, name, 1)[0]) for name in CORPORA), strict=True
    )
    classifier = MotionClassifier(
        [clip for clips in training for clip in clips],
        [signer for signer, clips in enumerate(training) for _ in clips],
    )
    pairs, names = [*permutations(range(len(CORPORA)), 2)], [*CORPORA]
    print("| | Reference signer, % |", " | ".join(f"{names[a]} to {names[b]}" for a, b in pairs), "|")
    real = [classifier.measure_accuracies(clips, [signer] * len(clips)) for signer, clips in enumerate(test)]
    print(
        f"| Real clips, {' + '.join(str(len(clips)) for clips in test)} | {
            format_accuracies(np.mean(real, axis=0))
        } |"
    )
    for name, transfer in build_transfers(arguments.weights).items():
        accuracies = []
        for source, target in pairs:
            references = test[target]
            results = [
                transfer(clip, references[index % len(references)]) for index, clip in enumerate(test[source])
            ]
            accuracies.append(classifier.measure_accuracies(results, [target] * len(results)))
        cells = " | ".join(map(format_accuracies, (np.mean(accuracies, axis=0), *accuracies)))
        print(f"| {name} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
