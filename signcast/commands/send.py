"""Play clips into a stream, in real time."""

import argparse

from clients.python.connection import DEFAULT_URL
from clients.python.source import Source
from realtime.protocols.types import StreamError
from signcast.commands import options


def configure_parser(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    add = parser.add_argument
    add("clips", nargs="+", metavar="CLIP", help="a clip file")
    add(
        "--url",
        default=DEFAULT_URL,
        help="ws:// or osc://HOST:PORT/streams/NAME, or vmc://HOST:PORT (%(default)s)",
    )
    add("--loop", action="store_true", help="repeat until interrupted")
    add("--window", type=int, default=1, metavar="N", help="frames per message (default: 1)")
    add("--stride", type=int, metavar="N", help="new frames per message (default: --window)")
    options.add_clip_arguments(parser)


def run_command(arguments: argparse.Namespace) -> None:
    """Send the clips in order, on the first clip's rig."""
    clips = list(map(options.create_clip_reader(arguments), arguments.clips))
    face_names = [*dict.fromkeys(name for clip in clips for name in clip.face)]
    with Source(clips[0].rig, arguments.url, face=face_names) as source:
        is_complete = source.play(
            *clips, window=arguments.window, stride=arguments.stride, loop=arguments.loop
        )
    if not is_complete:
        raise StreamError(f"{arguments.url}: the clips did not play completely")
