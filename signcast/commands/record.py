"""Record a stream to a file."""

import argparse
import math
import signal
import sys
from pathlib import Path

from clients.python.connection import DEFAULT_URL
from clients.python.recorder import record_stream
from engines.common.errors import SigncastError
from engines.formats.registry import READABLE_SUFFIXES, load_rig


def configure_parser(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    add = parser.add_argument
    formats = "a .signcast, .bvh, .glb or .vrma file"
    add("-o", "--output", required=True, type=Path, metavar="OUT", help=formats)
    add("--url", default=DEFAULT_URL, help="the stream's URL (default: %(default)s)")
    duration = "the duration, from the first frame (default: until interrupted)"
    add("--seconds", type=float, default=math.inf, metavar="S", help=duration)
    avatar = "one of the server's avatars, or a local rig file (default: the source's rig)"
    add("--avatar", metavar="NAME|RIG", help=avatar)


def run_command(arguments: argparse.Namespace) -> None:
    """Record for `--seconds`, or until SIGINT or SIGTERM."""
    if not arguments.seconds > 0:
        raise SigncastError(f"--seconds must be above 0, not {arguments.seconds:g}")
    is_rig_file = Path(arguments.avatar or "").suffix.lower() in READABLE_SUFFIXES
    avatar = load_rig(arguments.avatar) if is_rig_file else arguments.avatar
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    record_stream(
        arguments.url,
        avatar,
        arguments.output,
        arguments.seconds,
        on_start=lambda path: print(f"Recording to {path}", file=sys.stderr, flush=True),
    )
