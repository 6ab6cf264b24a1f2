"""Write a sentence of glosses from a lexicon as one file."""

import argparse
import logging
import re
from pathlib import Path

from clients.web.video import DEFAULT_SIZE, VIDEO_SUFFIXES, VideoFile
from engines.backends.factory import get_default_backend
from engines.character import GENERATED_AVATAR_PATH
from engines.common.errors import SigncastError
from engines.formats.clip_search import scan_directory
from engines.formats.registry import WRITABLE_SUFFIXES, save
from engines.synthesis.composition import compose_utterance
from signcast.commands import options

log = logging.getLogger("signcast")


def configure_parser(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    add = parser.add_argument
    options.add_utterance_arguments(parser)
    options.add_lexicon_arguments(parser)
    options.add_signer_argument(parser)
    options.add_avatar_arguments(parser, GENERATED_AVATAR_PATH)
    options.add_style_arguments(parser)
    add("-o", "--output", required=True, type=Path, metavar="OUT", help="the motion file or video to write")
    add("--fps", type=float, default=60.0, metavar="N", help="frames per second (default: 60)")
    add("--size", type=_parse_size, metavar="WxH", help="a video's size in pixels (default: 1280x720)")
    add("--background", metavar="COLOUR", help="a video's background (default: blue; transparent in .webm)")


def run_command(arguments: argparse.Namespace) -> None:
    """Compose the sentence and write it."""
    utterance = options.read_utterance(arguments)
    video = _select_video(arguments)
    if not (lexicon := options.create_lexicon(arguments, options.load_signer(arguments))):
        raise SigncastError("compose requires --lexicon or --alphabet")
    clip_paths = scan_directory(arguments.lexicon).clip_paths if arguments.lexicon else []
    style_path = Path(arguments.style) if arguments.style else None
    options.check_no_overwrite(
        [arguments.output], [arguments.avatar, arguments.signer, style_path, *map(Path, clip_paths)]
    )
    if arguments.output.suffix.lower() == ".bvh" and utterance.has_face_controls:
        log.warning("BVH stores no face curves; write .glb or .vrma to keep the brows, gaze and visemes")
    style = options.load_style(arguments.style, get_default_backend()) if arguments.style else None
    clip = compose_utterance(
        utterance, lexicon, options.load_avatar(arguments), arguments.fps, style, arguments.style_strength
    )
    if video:
        video.write_clip(clip)
    else:
        save(clip, arguments.output)


def _select_video(arguments: argparse.Namespace) -> VideoFile | None:
    """Return the video to write, or None for a motion file. Raise SigncastError if neither is possible."""
    path, suffixes = arguments.output, (*WRITABLE_SUFFIXES, *VIDEO_SUFFIXES)
    if path.suffix.lower() not in suffixes:
        raise SigncastError(f"{path}: can write only {', '.join(suffixes)} files, not {path.suffix!r}")
    if path.suffix.lower() in VIDEO_SUFFIXES:
        width, height = arguments.size or DEFAULT_SIZE
        return VideoFile(path, width, height, arguments.background)
    if arguments.size or arguments.background:
        raise SigncastError(f"--size and --background apply only to {' and '.join(VIDEO_SUFFIXES)} files")
    return None


def _parse_size(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"(\d{1,9})x(\d{1,9})", text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not WIDTHxHEIGHT, such as 1280x720")
    return int(match[1]), int(match[2])
