"""Arguments and validation that several commands use."""

import argparse
from collections.abc import Iterable
from pathlib import Path

from engines.backends.interface import Backend
from engines.common.errors import MotionError, SigncastError
from engines.common.file_io import prefix_errors, read_file
from engines.common.json_codec import decode_settings
from engines.formats import limits
from engines.formats.registry import ClipReader, load, load_rig
from engines.motion.rig import Rig
from engines.retarget.backend_selection import NAMES, PRECISIONS, load_backend
from engines.style.encoding import Style, encode_style
from engines.style.presets import BUILT_IN_STYLES, get_built_in_style
from engines.synthesis.lexicon import ALPHABETS, Lexicon
from engines.synthesis.utterance import UtteranceSpec


def add_avatar_arguments(parser: argparse.ArgumentParser, default: Path | None = None) -> None:
    """Add `--avatar`, which is required unless it has a `default`, and `--avatar-map` to `parser`."""
    help_text = "the target avatar" + (f" (default: {default.stem})" if default else "")
    parser.add_argument(
        "--avatar", required=not default, default=default, type=Path, metavar="RIG", help=help_text
    )
    parser.add_argument("--avatar-map", type=Path, metavar="FILE", help="the avatar's bone map")


def load_avatar(arguments: argparse.Namespace) -> Rig:
    """Load the rig that `--avatar` and `--avatar-map` specify."""
    return load_rig(arguments.avatar, bone_map=arguments.avatar_map)


def add_file_arguments(parser: argparse.ArgumentParser) -> None:
    """Add `--animation`, `--map` and `--smplx-model` to `parser`."""
    parser.add_argument("--animation", metavar="NAME", help="the animation to read (default: the first)")
    parser.add_argument("--map", type=Path, metavar="FILE", help="a bone map, as `inspect --save-map` writes")
    parser.add_argument(
        "--smplx-model",
        type=Path,
        metavar="PATH",
        help="your SMPL-X model, or its directory, for exact lengths",
    )


def add_clip_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `add_file_arguments`, and `--signer`, to `parser`."""
    add_file_arguments(parser)
    add_signer_argument(parser)


def add_signer_argument(parser: argparse.ArgumentParser) -> None:
    """Add `--signer` to `parser`."""
    parser.add_argument(
        "--signer", type=Path, metavar="RIG", help="supplies the skin for clips that have none"
    )


def create_clip_reader(arguments: argparse.Namespace) -> ClipReader:
    """Return a reader that applies the arguments of `add_clip_arguments`."""
    return ClipReader(load_signer(arguments), arguments.animation, arguments.map, arguments.smplx_model)


def load_signer(arguments: argparse.Namespace) -> Rig | None:
    """Load the rig of `--signer`, or return None without that option."""
    return load_rig(arguments.signer) if arguments.signer else None


def add_lexicon_arguments(parser: argparse.ArgumentParser) -> None:
    """Add `--lexicon`, `--alphabet` and `--spell-unknown` to `parser`."""
    add = parser.add_argument
    add("--lexicon", type=Path, metavar="DIR", help="clips named after their glosses")
    add("--alphabet", choices=ALPHABETS, help="generate the letters that the lexicon lacks")
    add("--spell-unknown", action="store_true", help="fingerspell glosses that the lexicon lacks")


def create_lexicon(arguments: argparse.Namespace, signer: Rig | None) -> Lexicon | None:
    """Return the lexicon of `add_lexicon_arguments`, with the skin of `signer`; None if there is none."""
    if not (arguments.lexicon or arguments.alphabet):
        if arguments.spell_unknown:
            raise SigncastError("--spell-unknown requires --lexicon or --alphabet")
        return None
    return Lexicon(
        arguments.lexicon, signer, alphabet=arguments.alphabet, spell_unknown=arguments.spell_unknown
    )


def add_utterance_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the glosses, `--utterance` and `--caption` to `parser`."""
    add = parser.add_argument
    add("glosses", nargs="*", metavar="GLOSS", help="a gloss in the lexicon, or fs-WORD to fingerspell")
    add("--utterance", type=Path, metavar="FILE", help='JSON with "glosses", "spans" and "caption"')
    add("--caption", metavar="TEXT", help="the sentence's caption")


def read_utterance(arguments: argparse.Namespace) -> UtteranceSpec:
    """Return the utterance of `add_utterance_arguments`."""
    if bool(arguments.glosses) == bool(arguments.utterance):
        raise SigncastError(
            f"{arguments.command} requires either GLOSS arguments or --utterance, and not both"
        )
    if arguments.glosses:
        return UtteranceSpec.from_values(arguments.glosses, caption=arguments.caption)
    with prefix_errors(arguments.utterance):
        data = read_file(arguments.utterance, limits.MAX_SETTINGS_BYTES)
        utterance = decode_settings(data, UtteranceSpec, "invalid utterance")
    return UtteranceSpec(utterance.glosses, utterance.spans, arguments.caption or utterance.caption)


def add_weights_argument(parser: argparse.ArgumentParser) -> None:
    """Add `--weights` to `parser`."""
    parser.add_argument(
        "--weights", type=Path, metavar="FILE", help="from `signcast train` (default: the shipped weights)"
    )


def add_style_arguments(parser: argparse.ArgumentParser) -> None:
    """Add `--style` and `--style-strength` to `parser`."""
    add = parser.add_argument
    add("--style", metavar="CLIP", help=f"a reference clip, or one of {', '.join(BUILT_IN_STYLES)}")
    add("--style-strength", type=float, default=1.0, metavar="X", help="from 0 to 1 (default: 1)")


def add_style_weights_argument(parser: argparse.ArgumentParser) -> None:
    """Add `--style-weights` to `parser`."""
    parser.add_argument("--style-weights", type=Path, metavar="FILE", help="from `signcast train style`")


def load_style(clip_or_name: str, backend: Backend) -> Style:
    """Return a built-in style by name, or encode a clip file's, with `backend`'s style weights."""
    if clip_or_name in BUILT_IN_STYLES or not Path(clip_or_name).suffix:
        return get_built_in_style(clip_or_name, backend.style_weights)
    try:
        return encode_style(load(clip_or_name), backend.style_weights)
    except MotionError as error:
        raise MotionError(f"{clip_or_name}: {error}") from None


def add_backend_arguments(parser: argparse.ArgumentParser) -> None:
    """Add `--backend` and the engine arguments to `parser`."""
    parser.add_argument("--backend", choices=NAMES, default="auto", help="default: %(default)s")
    add_engine_arguments(parser)


def add_engine_arguments(parser: argparse.ArgumentParser) -> None:
    """Add `--precision`, `--engine-cache`, `--weights` and `--style-weights` to `parser`."""
    add = parser.add_argument
    add("--precision", choices=PRECISIONS, default="fp32", help="on a GPU (default: %(default)s)")
    add("--engine-cache", type=Path, metavar="DIR", help="for compiled graphs (default: the user's cache)")
    add_weights_argument(parser)
    add_style_weights_argument(parser)


def create_backend(arguments: argparse.Namespace) -> Backend:
    """Return the backend that `arguments` select.

    Commands without `--backend` use the CPU: for files, a GPU's start-up costs more time than it saves.
    """
    get_option = vars(arguments).get
    return load_backend(
        arguments.weights,
        get_option("backend", "onnx"),
        precision=get_option("precision", "fp32"),
        style_weights=get_option("style_weights"),
        engine_cache=get_option("engine_cache"),
    )


def format_backend_arguments(arguments: argparse.Namespace) -> list[str]:
    """Return the flags that give a server subprocess the backend that `arguments` select."""
    names = ("backend", "precision", "weights", "style_weights", "engine_cache")
    return [f"--{name.replace('_', '-')}={value}" for name in names if (value := getattr(arguments, name))]


def check_no_overwrite(outputs: Iterable[Path], inputs: Iterable[Path | None]) -> None:
    """Raise SigncastError if a path in `outputs` is the same file as a path in `inputs`."""

    def get_file_id(path: Path) -> tuple[int, int]:
        return (status := path.stat()).st_dev, status.st_ino

    input_ids = {get_file_id(path) for path in inputs if path and path.exists()}
    for output in outputs:
        if output.exists() and get_file_id(output) in input_ids:
            raise SigncastError(f"{output}: the output would overwrite an input")
