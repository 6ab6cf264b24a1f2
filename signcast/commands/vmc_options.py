"""Parses `--vmc-in` and `--vmc-out`."""

from argparse import ArgumentTypeError
from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_args, get_type_hints

from engines.common.file_io import normalize_name
from engines.formats.registry import load_rig
from engines.motion.rig import Rig
from realtime.protocols.types import DEFAULT_STREAM
from realtime.protocols.vmc_writer import Dialect
from realtime.streaming.settings import VmcIn, VmcOut

_SWITCH_DEFAULTS = {"idle": "1", "anchor": "0"}


def parse_port(text: str) -> int:
    """Parse `text` as a port number, for argparse."""
    if not (text.isdecimal() and len(text) < 6 and int(text) < 2**16):
        raise ArgumentTypeError(f"{text!r} is not a port number from 0 to 65535")
    return int(text)


def parse_input(text: str) -> dict[str, Any]:
    """Parse `PORT[,stream=NAME][,rig=RIG]` into the fields that `build_input` takes."""
    host, fields = _parse_endpoint(text, {})
    if host:
        raise ArgumentTypeError(f"{text}: expected a port without a host; --host sets the address")
    return fields


def parse_output(text: str) -> dict[str, Any]:
    """Parse `HOST:PORT[,stream=NAME][,rig=RIG]` and the other options into the fields of `build_output`."""
    choices = {name: get_args(literal) for name, literal in get_type_hints(Dialect).items()}
    host, fields = _parse_endpoint(text, choices | dict.fromkeys(_SWITCH_DEFAULTS, ("0", "1")))
    if not host:
        raise ArgumentTypeError(f"{text}: expected HOST:PORT, such as 127.0.0.1:39539")
    return fields | {"host": host}


def build_input(fields: dict[str, Any], avatars: Mapping[str, Rig]) -> VmcIn:
    """Return the input that `fields` describe. Its rig is a name in `avatars`, or a file."""
    return VmcIn(fields["port"], fields["stream"], _resolve_rig(fields, avatars))


def build_output(fields: dict[str, Any], avatars: Mapping[str, Rig]) -> VmcOut:
    """Return the output that `fields` describe. Its rig is a name in `avatars`, or a file."""
    dialect = Dialect(**{name: fields[name] for name in get_type_hints(Dialect) if name in fields})
    switches = {name: fields.get(name, default) == "1" for name, default in _SWITCH_DEFAULTS.items()}
    return VmcOut(
        fields["host"], fields["port"], fields["stream"], _resolve_rig(fields, avatars), dialect, **switches
    )


def _parse_endpoint(text: str, choices: Mapping[str, tuple[str, ...]]) -> tuple[str, dict[str, Any]]:
    address, *pairs = text.split(",")
    host, _, port_text = address.rpartition(":")
    fields: dict[str, Any] = {"port": parse_port(port_text), "stream": DEFAULT_STREAM}
    for name, _, value in (pair.partition("=") for pair in pairs):
        if name not in ("stream", "rig", *choices):
            raise ArgumentTypeError(f"{text}: expected stream=NAME or rig=RIG, not {name!r}")
        if name in choices and value not in choices[name]:
            raise ArgumentTypeError(f"{text}: {name} must be {' or '.join(choices[name])}, not {value!r}")
        fields[name] = value
    return host.strip("[]"), fields | ({"file": Path(fields["rig"])} if fields.get("rig") else {})


def _resolve_rig(fields: dict[str, Any], avatars: Mapping[str, Rig]) -> Rig | None:
    """Look up the `rig` field in `avatars`, or else load it as a file."""
    return (
        (avatars.get(normalize_name(fields["rig"])) or load_rig(fields["file"])) if "file" in fields else None
    )
