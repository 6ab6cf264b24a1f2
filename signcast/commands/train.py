"""Train the retargeting network or the style flow, on generated motion or on your clips."""

import argparse
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from engines.backends.interface import SHIPPED_STYLE_WEIGHTS, SHIPPED_WEIGHTS
from engines.common.errors import SigncastError
from engines.formats.clip_search import find_clips
from engines.motion.clip import Clip
from signcast.commands import options

_ProgressCallback = Callable[[int, float, dict[str, float]], None]


def _train_retargeting(
    clips: Iterable[Clip], arguments: argparse.Namespace, report_progress: _ProgressCallback
) -> None:
    from engines.training.retarget.dataset import TrainingClip
    from engines.training.retarget.trainer import RetargetTrainingConfig, train_retargeting

    training_clips = [TrainingClip.from_clip(clip) for clip in clips]
    train_retargeting(
        arguments.output,
        RetargetTrainingConfig(arguments.steps, arguments.seed, training_clips, arguments.fine_tune),
        report_progress,
    )


def _train_style(
    clips: Iterable[Clip], arguments: argparse.Namespace, report_progress: _ProgressCallback
) -> None:
    from engines.style.encoding import resample_canonical_rotations
    from engines.training.style.trainer import StyleTrainingConfig, train_style

    training_clips = [resample_canonical_rotations(clip) for clip in clips]
    train_style(
        arguments.output,
        StyleTrainingConfig(arguments.steps, arguments.seed, training_clips, arguments.fine_tune),
        report_progress,
    )


class _NetworkSpec(NamedTuple):
    train: Callable[[Iterable[Clip], argparse.Namespace, _ProgressCallback], None]
    shipped_weights: Path
    steps: int
    fine_tuning_steps: int
    logged_losses: tuple[str, ...]
    weights_flag: str


_NETWORKS = {
    "retarget": _NetworkSpec(
        _train_retargeting,
        SHIPPED_WEIGHTS,
        4000,
        1000,
        ("loss", "contact", "pinch", "body_gap", "smoothness", "reconstruction"),
        "--weights",
    ),
    "style": _NetworkSpec(
        _train_style,
        SHIPPED_STYLE_WEIGHTS,
        3000,
        1000,
        ("loss", "style", "content", "recovery", "movement", "likelihood"),
        "--style-weights",
    ),
}


@contextmanager
def _show_progress(step_count: int, loss_names: tuple[str, ...]) -> Iterator[_ProgressCallback]:
    """Yield a callback that prints the losses `loss_names` and, on a terminal, updates a progress bar."""
    from tqdm import tqdm  # Imported here, so that the server does not load it.

    # tqdm's estimate of the remaining time would count the steps that a resumed run skips.
    with tqdm(total=step_count, bar_format="{l_bar}{bar}|", leave=False, disable=None) as bar:

        def report_progress(step: int, remaining_seconds: float, losses: dict[str, float]) -> None:
            loss_text = "  ".join(f"{name} {losses[name]:.4f}" for name in loss_names)
            with bar.external_write_mode():
                print(
                    f"step {step}/{step_count}  {remaining_seconds / 60:.1f} min left  {loss_text}",
                    flush=True,
                )
            bar.update(step - bar.n)

        yield report_progress


def configure_parser(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    add = parser.add_argument
    add("network", choices=_NETWORKS, help="the network to train")
    add("directories", nargs="*", type=Path, metavar="DIR", help="a directory of clips, on any skeletons")
    add(
        "-o",
        "--output",
        required=True,
        type=Path,
        metavar="WEIGHTS",
        help="the weights file; the graphs are written to the same directory",
    )
    add(
        "--fine-tune",
        nargs="?",
        type=Path,
        const=True,
        metavar="WEIGHTS",
        help="start from these weights, or from the shipped ones",
    )
    defaults = (
        f"{spec.steps} for {name} ({spec.fine_tuning_steps} to fine-tune)" for name, spec in _NETWORKS.items()
    )
    add("--steps", type=int, help=f"default: {', '.join(defaults)}")
    add("--seed", type=int, default=0, help="the random seed (default: %(default)s)")
    options.add_clip_arguments(parser)


def run_command(arguments: argparse.Namespace) -> None:
    """Train the network, resuming from a checkpoint of the same run if there is one."""
    network = _NETWORKS[arguments.network]
    if arguments.fine_tune is True:
        arguments.fine_tune = network.shipped_weights
    if arguments.steps is None:
        arguments.steps = network.fine_tuning_steps if arguments.fine_tune else network.steps
    if arguments.steps < (0 if arguments.fine_tune else 1) or arguments.seed < 0:
        raise SigncastError(
            "--steps must be at least 1 (or 0 with --fine-tune) and --seed at least 0, "
            f"not {arguments.steps} and {arguments.seed}"
        )
    if arguments.output.is_dir() or arguments.output.suffix in (".checkpoint", ".onnx"):
        raise SigncastError(f"{arguments.output}: --output must be a weights file, such as mine.safetensors")
    paths = [path for directory in arguments.directories for path in find_clips(directory)]
    options.check_no_overwrite([arguments.output], [*paths, arguments.fine_tune, arguments.signer])
    arguments.output.parent.mkdir(parents=True, exist_ok=True)
    print(f"Training on {f'{len(paths)} clips' if paths else 'generated signing'}", flush=True)
    try:
        with _show_progress(arguments.steps, network.logged_losses) as report_progress:
            network.train(map(options.create_clip_reader(arguments), paths), arguments, report_progress)
    except ModuleNotFoundError as error:
        raise SigncastError(
            f'training needs {error.name}: in the checkout, run pip install ".[train]"'
        ) from None
    print(f"Use it with {network.weights_flag} {arguments.output}")
