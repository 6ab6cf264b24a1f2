"""The transfers that the style benchmarks compare."""

import argparse
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from engines.backends.interface import Backend
from engines.backends.onnx import OnnxBackend
from engines.retarget.retargeter import retarget
from signcast import Clip

Transfer = Callable[[Clip, Clip], Clip]
"""Returns a content clip in the style of a reference."""
_MODES = {"sign kept": (False, False), "sign kept, rehearsed": (False, True), "plain": (True, False)}
_MODES["plain, rehearsed"] = (True, True)


def add_weights_argument(parser: argparse.ArgumentParser) -> None:
    """Add `--weights` to `parser`."""
    parser.add_argument(
        "--weights", type=Path, nargs="*", default=[], help="to evaluate in addition to the shipped ones"
    )


def _transfer_style(backend: Backend, plain: bool, rehearsed: bool, clip: Clip, reference: Clip) -> Clip:
    return retarget(
        clip, clip.rig, "copy", backend=backend, style=reference, plain_style=plain, rehearse_style=rehearsed
    )


def build_transfers(weights: Sequence[Path]) -> dict[str, Transfer]:
    """Return by title no transfer, and each mode with the shipped weights and with each of `weights`."""
    transfers: dict[str, Transfer] = {"No transfer": lambda clip, _: clip}
    for name, path in {"Flow": None, **{path.stem: path for path in weights}}.items():
        backend = OnnxBackend(style_weights=path)
        for mode, options in _MODES.items():
            transfers[f"{name}, {mode}"] = partial(_transfer_style, backend, *options)
    return transfers
