"""Spells a word from a captured alphabet, and compares the generated ASL letters with that capture.

python -m benchmarks.fingerspelling ALPHABET_DIRECTORY [WORD]
"""

import argparse
import logging
from pathlib import Path
from string import ascii_uppercase

import numpy as np

from engines.common.types import Array
from engines.evaluation.metrics import JointTrajectories
from engines.formats.registry import load
from engines.motion import quaternion as quat
from engines.motion.clip import Clip
from engines.procedural.asl_alphabet import generate_letter_clip
from engines.synthesis.gloss_index import GlossIndex
from engines.synthesis.letter import FPS, extract_letter
from engines.synthesis.lexicon import Lexicon
from engines.synthesis.utterance import GlossSpec

_PALM_WEIGHT = 0.25


def compute_handshape_degrees(first: JointTrajectories, second: JointTrajectories, index: int) -> Array:
    """Return the angles [T, 5, 3] between the right finger bones of `first` and frame `index` of `second`."""
    cosines = np.vecdot(first.finger_directions[:, 1], second.finger_directions[index, 1])
    return np.degrees(np.arccos(cosines.clip(-1, 1)))


def measure_letter_distance(first: JointTrajectories, second: JointTrajectories) -> float:
    """Return the mean finger bone angle plus a quarter of the palm angle, over the first and last frames."""
    distances = [
        compute_handshape_degrees(first, second, index)[index].mean()
        + _PALM_WEIGHT * quat.compute_angle_degrees(first.palms[index, 1], second.palms[index, 1])
        for index in (0, -1)
    ]
    return float(np.mean(distances))


def print_word_figures(directory: Path, word: str, holds: dict[str, JointTrajectories]) -> None:
    """Print the duration of the spelled `word`, and its worst finger bone angle from `holds`."""
    lexicon = Lexicon(directory)
    sign = lexicon.load_sign(*lexicon.resolve_items([GlossSpec("fs-" + word)]))
    spelled = JointTrajectories(sign.clip)
    errors = [
        compute_handshape_degrees(spelled, holds[marker.text], 0)[round(marker.time * FPS)].max()
        for marker in sign.clip.markers
    ]
    print(f"fs-{word}: {sign.duration_seconds:.2f} s from the first letter; worst bone {max(errors):.2f}°")


def print_nearest_letters(takes: dict[str, Clip], holds: dict[str, JointTrajectories]) -> None:
    """Print the generated letters that are nearest to another captured letter, and the count of the rest."""
    match_count = 0
    for name, take in takes.items():
        generated = JointTrajectories(generate_letter_clip(name, FPS))
        distances = {other: measure_letter_distance(generated, hold) for other, hold in holds.items()}
        if (nearest := min(distances, key=distances.__getitem__)) == name:
            match_count += 1
            continue
        trajectories = JointTrajectories(take)
        errors = compute_handshape_degrees(trajectories, generated, 0).mean(axis=(1, 2))
        print(
            f"{name}: {distances[name]:.0f}° from its capture, {distances[nearest]:.0f}° from {nearest}. Its "
            f"take's closest handshape is {errors.min():.0f}° away, with the wrist "
            f"{-trajectories.wrists[errors.argmin(), 1, 1]:.2f} arm lengths below the shoulder"
        )
    print(f"{match_count} of {len(takes)} generated letters are nearest to the same captured letter")


def main() -> None:
    """Print both sets of figures."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="right-handed clips of the letters A to Z")
    parser.add_argument("word", nargs="?", default="AMSTERDAM", type=str.upper)
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    index = GlossIndex(arguments.directory)
    takes = {name: load(path) for name in ascii_uppercase if (path := index.find_path(name))}
    holds = {name: JointTrajectories(extract_letter(take).clip) for name, take in takes.items()}
    print_word_figures(arguments.directory, arguments.word, holds)
    print_nearest_letters(takes, holds)


if __name__ == "__main__":
    main()
