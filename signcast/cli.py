"""The `signcast` command."""

import argparse
import io
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.metadata import version
from types import ModuleType

from engines.common.errors import SigncastError
from signcast.logging_setup import start_logging

_COMMANDS = (
    "serve",
    "send",
    "play",
    "relay",
    "record",
    "retarget",
    "compose",
    "evaluate",
    "inspect",
    "lexicon",
    "profile",
    "train",
    "build-engine",
    "install-camera",
)


class _VersionAction(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        print("signcast", version("signcast"))
        parser.exit()


def _import_command(name: str) -> ModuleType:
    return import_module(f"signcast.commands.{name.replace('-', '_')}")


def build_parser(command_names: Sequence[str] = _COMMANDS) -> argparse.ArgumentParser:
    """Return the argument parser, with a subparser for each of `command_names`, whose modules it imports."""
    parser = argparse.ArgumentParser(
        prog="signcast", description="Drives sign-language avatars in real time."
    )
    parser.add_argument("--version", action=_VersionAction, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name in command_names:
        command = _import_command(name)
        command.configure_parser(commands.add_parser(name, help=command.__doc__, description=command.__doc__))
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv` (default: the process's arguments), and return its exit status."""
    argv = sys.argv[1:] if argv is None else [*argv]
    # Importing every command would double the start-up time of most.
    parser = build_parser(argv[:1] if argv and argv[0] in _COMMANDS else _COMMANDS)
    arguments = parser.parse_args(argv, argparse.Namespace(argv=argv[1:]))
    start_logging()
    if isinstance(sys.stdout, io.TextIOWrapper):  # A Windows code page cannot encode every name.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        _import_command(arguments.command).run_command(arguments)
    except SigncastError as error:
        print(f"signcast: {error}", file=sys.stderr)
        return 1
    except OSError as error:
        print(f"signcast: {error.filename or 'error'}: {error.strerror or error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
