"""Queue a sentence of glosses on a server."""

import argparse

from clients.python.connection import DEFAULT_URL
from clients.python.director import Director
from engines.common.errors import SigncastError
from realtime.protocols.types import generate_utterance_id
from signcast.commands import options


def configure_parser(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    add = parser.add_argument
    options.add_utterance_arguments(parser)
    add("--url", default=DEFAULT_URL, help="the stream's URL (default: %(default)s)")
    add("--interrupt", action="store_true", help="cancel the stream's other utterances first")
    add("--wait", action="store_true", help="exit when the utterance ends, with 1 if it was cancelled")


def run_command(arguments: argparse.Namespace) -> None:
    """Queue the utterance and print its id."""
    utterance = options.read_utterance(arguments)
    with Director(arguments.url) as director:
        utterance_id = director.play(
            utterance.glosses,
            spans=utterance.spans,
            caption=utterance.caption,
            interrupt=arguments.interrupt,
            id=generate_utterance_id(),
        )
        print(utterance_id, flush=True)
        while arguments.wait and (kind := director.event().kind) != "finished":
            if kind != "started":
                raise SigncastError(f"the utterance {utterance_id} was {kind}")
