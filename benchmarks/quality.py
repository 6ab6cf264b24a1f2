"""Prints the tables of docs/quality.md. DATA is the directory of public clips and rigs listed there."""

import argparse
import logging
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

import signcast
from benchmarks import quality_matrix
from benchmarks.quality_data import (
    ORDINARY_RIGS,
    STYLISED_RIGS,
    convert_frame_rate,
    load_corpus,
    load_named_rig,
)
from engines.backends.interface import SHIPPED_WEIGHTS, Backend
from engines.common.types import Method
from engines.evaluation.definitions import METRICS
from engines.evaluation.metrics import JointTrajectories, compute_metrics, summarize_metrics
from engines.motion.humanoid import SIDES
from engines.retarget.backend_selection import load_backend
from signcast import Clip, Rig

METHODS: tuple[Method, ...] = ("copy", "solver", "network", "full")
ABLATED_COMPONENTS = ("nothing", "attention", "latent", "reconstruction", "adversarial", "end_speed")
ABLATION_STEPS = 1200

MeanMetrics = dict[str, float | None]


class EvaluationCorpus:
    """Source `clips`, whose trajectories are computed once and reused for every avatar."""

    def __init__(self, clips: Sequence[Clip]) -> None:
        self.clips = clips

    @cached_property
    def trajectories(self) -> list[JointTrajectories]:
        """The trajectories of each source clip."""
        return [JointTrajectories(clip) for clip in self.clips]

    def measure_retargeting(self, avatar: Rig, method: Method, backend: Backend) -> MeanMetrics:
        """Return the mean metrics of the clips retargeted to `avatar` with `method`, on `backend`."""
        results = (
            JointTrajectories(signcast.retarget(clip, avatar, method, backend=backend)) for clip in self.clips
        )
        return summarize_metrics(map(compute_metrics, self.trajectories, results, strict=True))


def resize_hands(rig: Rig, arm_lengths: float) -> Rig:
    """Return `rig`, which must have a skin, with hands that are `arm_lengths` long."""
    assert rig.skin is not None
    scale, offsets = arm_lengths * rig.body.arm_length / rig.body.hand_length, rig.offsets.copy()
    for side in SIDES:
        offsets[rig.tree.list_descendants(rig.bones[side + "Hand"])] *= scale
    ends = {joint: tip * scale for joint, tip in rig.tips.values()}
    return Rig(rig.names, rig.parents, offsets, rig.rest_rotations, rig.bones, ends, rig.bind_skin(rig.skin))


def average_metrics(rows: Iterable[MeanMetrics]) -> MeanMetrics:
    """Return each metric's average over `rows`. None counts as 0."""
    return summarize_metrics({key: np.array([value or 0]) for key, value in row.items()} for row in rows)


def print_row(label: str, means: MeanMetrics) -> None:
    """Print `label` and `means` as a Markdown table row, with one extra decimal."""
    cells = (
        metric._replace(decimals=metric.decimals + 1).format_value(means[key])
        for key, metric in METRICS.items()
    )
    print("|", " | ".join([label, *cells]), "|", flush=True)


def run_ablations(
    corpus: EvaluationCorpus,
    avatars: Sequence[Rig],
    cache_directory: Path,
    components: Sequence[str],
    seed: int,
) -> None:
    """Train without each of `components`, from `seed`, and print the metrics of `corpus` on `avatars`.

    The weights are cached in `cache_directory`.
    """
    from engines.training.retarget.trainer import RetargetTrainingConfig, train_retargeting

    for component in components:
        weights = cache_directory / f"without-{component}-{seed}.safetensors"
        if not weights.exists():
            train_retargeting(
                weights,
                RetargetTrainingConfig(ABLATION_STEPS, seed, ablated={component} - {"nothing"}),
                lambda *_: None,
            )
        for method in METHODS[2:]:
            backend = load_backend(weights)
            print_row(
                f"without {component}, {method}",
                average_metrics(corpus.measure_retargeting(rig, method, backend) for rig in avatars),
            )


def main() -> None:
    """Print the table that the command line selects."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("table", choices=("corpora", "methods", "limits", "ablations"))
    parser.add_argument("--weights", type=Path, default=SHIPPED_WEIGHTS)
    parser.add_argument("--every", type=int, default=1, metavar="N", help="use every Nth clip")
    parser.add_argument(
        "--without",
        nargs="+",
        choices=ABLATED_COMPONENTS,
        default=ABLATED_COMPONENTS,
        help="the ablations to run",
    )
    parser.add_argument("--seed", type=int, default=0, help="the training seed of the ablations")
    parser.add_argument("--cache-directory", type=Path, default=Path(), help="stores the ablations' weights")
    quality_matrix.add_arguments(parser)
    arguments = parser.parse_args()
    logging.getLogger("signcast").setLevel(
        logging.ERROR
    )  # The corpora have reference frames and extra joints.
    backend = load_backend(arguments.weights)
    if arguments.table == "corpora":
        quality_matrix.print_table(arguments, backend)
        return
    corpus = EvaluationCorpus([*load_corpus(arguments.data, "NGT", arguments.every)[0].values()])
    rigs = {name: load_named_rig(arguments.data, name) for name in ORDINARY_RIGS | STYLISED_RIGS}
    print("| |", " | ".join(metric.title for metric in METRICS.values()), "|")
    if arguments.table == "methods":
        for method in METHODS:
            rows = {name: corpus.measure_retargeting(rig, method, backend) for name, rig in rigs.items()}
            for name, row in (
                rows | {"ordinary": average_metrics(rows[name] for name in ORDINARY_RIGS)}
            ).items():
                print_row(f"{name}, {method}", row)
    elif arguments.table == "limits":
        for hand_length in (0.2, 0.7):
            print_row(
                f"female, hands of {hand_length}",
                corpus.measure_retargeting(resize_hands(rigs["female"], hand_length), "full", backend),
            )
        resampled_corpus = EvaluationCorpus([convert_frame_rate(clip, 60) for clip in corpus.clips])
        print_row(
            "ordinary, 60 fps",
            average_metrics(
                resampled_corpus.measure_retargeting(rigs[name], "full", backend) for name in ORDINARY_RIGS
            ),
        )
        for name in STYLISED_RIGS:
            print_row(f"{name}, 60 fps", resampled_corpus.measure_retargeting(rigs[name], "full", backend))
    else:
        run_ablations(
            corpus,
            [rigs[name] for name in ORDINARY_RIGS],
            arguments.cache_directory,
            arguments.without,
            arguments.seed,
        )


if __name__ == "__main__":
    main()
