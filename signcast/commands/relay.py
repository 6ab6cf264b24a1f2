"""Relay a motion capture suit or optical system, gloves, a phone or a camera to a stream."""

import argparse
import signal
import socket
import sys
import threading
from functools import partial
from ipaddress import ip_address, ip_network
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from clients.python.connection import DEFAULT_URL
from clients.python.source import Source
from clients.python.transports import parse_url
from clients.relay.device_reader import DeviceReader
from clients.relay.device_sockets import Address
from clients.relay.kinds import KINDS
from clients.relay.relay import Relay
from engines.common.errors import SigncastError
from engines.formats.registry import ClipReader
from engines.motion.rig import Rig
from realtime.protocols.types import DEFAULT_HOST
from signcast.commands import options

_DEVICE_SYNTAX = "KIND[,port=N][,host=HOST[:PORT]][,actor=NAME][,offset-ms=MS]"
_DECODER_OPTIONS: dict[str, dict[str, Any]] = {"axis": {"order": str, "fps": float}}
_MAX_OFFSET_MS = 2000
_print_line = partial(print, flush=True)


def configure_parser(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    add = parser.add_argument
    add("body", metavar=_DEVICE_SYNTAX, help=f"one of {', '.join(KINDS)}")
    add(
        "file",
        nargs="?",
        type=Path,
        metavar="FILE.pose",
        help="for landmarks: play this file instead of listening",
    )
    add("--url", default=DEFAULT_URL, help="default: %(default)s")
    add(
        "--host",
        default=DEFAULT_HOST,
        help="the listen address; a phone needs 0.0.0.0 (default: %(default)s)",
    )
    add(
        "--allow",
        action="append",
        default=[],
        type=ip_network,
        metavar="ADDRESS[/BITS]",
        help="an allowed sender; required unless --host is loopback; can repeat",
    )
    add("--port", help="the first device's UDP port; same as port=")
    add("--actor", help="the first device's actor; same as actor=")
    add("--hands", metavar="KIND[,...]", help="read the fingers from another device")
    add("--face", metavar="KIND[,...]", help="read the face from another device")
    add("--signer", metavar="RIG", help="a model of the signer, for its skin and fingertips")
    add("--mirror", action="store_true", help="swap left and right")
    add("--smooth", action="store_true", help="low-pass filter the pose; always on for landmarks")
    add(
        "--calibration",
        type=Path,
        metavar="FILE.json",
        help="the signer's calibration; press Enter to calibrate",
    )


def run_command(arguments: argparse.Namespace) -> None:
    """Relay the devices until SIGINT or SIGTERM, or play a landmarks file."""
    parse_url(arguments.url)
    if arguments.file:
        _play_file(arguments)
        return
    addresses = socket.getaddrinfo(arguments.host or None, 0, flags=socket.AI_PASSIVE)
    if not arguments.allow and not all(ip_address(address[0]).is_loopback for *_, address in addresses):
        raise SigncastError(f"other machines can reach {arguments.host!r}: list the devices with --allow")
    overrides = {name: value for name in ("port", "actor") if (value := getattr(arguments, name)) is not None}
    signer = options.load_signer(arguments)
    body = _open_device(arguments.body, arguments, signer, overrides)
    # `--hands vmc --face vmc` share one port.
    specifications = dict.fromkeys(filter(None, (arguments.hands, arguments.face)))
    devices = {
        specification: _open_device(specification, arguments, signer, {}) for specification in specifications
    }
    settings = arguments.url, arguments.mirror, arguments.smooth, arguments.calibration, signer
    relay = Relay(
        body,
        devices.get(arguments.hands),
        devices.get(arguments.face),
        *settings,
        _print_line,
        partial(_print_line, file=sys.stderr),
    )
    if arguments.calibration:
        state = "Using" if arguments.calibration.exists() else "There is no"
        relay.show_message(f"{state} {arguments.calibration}. Press Enter to calibrate.")
        threading.Thread(target=_calibrate_on_enter, args=(relay,), daemon=True).start()
    signal.signal(signal.SIGTERM, lambda *_: relay.stop_event.set())
    relay.run()


def _calibrate_on_enter(relay: Relay) -> None:
    # Unbuffered, since the interpreter aborts at exit if a daemon thread holds the buffer's lock.
    with open(sys.stdin.fileno(), "rb", buffering=0, closefd=False) as stdin:
        for _ in stdin:
            relay.calibrate_event.set()


def _play_file(arguments: argparse.Namespace) -> None:
    live_options = [
        name
        for name in ("hands", "face", "mirror", "calibration", "port", "signer")
        if getattr(arguments, name)
    ]
    if arguments.body != "landmarks" or live_options:
        raise SigncastError(
            f"{arguments.file}: a file plays only as `relay landmarks FILE`, with no option but --url"
        )
    clip = ClipReader()(arguments.file)
    with Source(clip.rig, arguments.url, face=[*clip.face]) as source:
        source.play(clip)


def _open_device(
    specification: str, arguments: argparse.Namespace, signer: Rig | None, overrides: dict[str, str]
) -> DeviceReader:
    kind, *pairs = specification.split(",")
    if kind not in KINDS:
        raise SigncastError(f"the device kind must be one of {', '.join(KINDS)}, not {kind!r}")
    device_kind, decoder_options = KINDS[kind], _DECODER_OPTIONS.get(kind, {})
    is_server = device_kind.listen_port is None
    option_names = ["port"] * (not is_server) + ["host"] * bool(device_kind.host_port)
    option_names += ["actor", "offset-ms", *decoder_options]
    settings = {"host": DEFAULT_HOST} if is_server else {}
    settings |= dict(pair.partition("=")[::2] for pair in pairs) | overrides
    if unknown_names := settings.keys() - option_names:
        raise SigncastError(
            f"{specification}: {kind} accepts {', '.join(option_names)}, not {min(unknown_names)!r}"
        )
    try:
        port = int(settings.get("port", device_kind.listen_port or 0))
        offset_ms = float(settings.get("offset-ms", 0))
        peer = _resolve_host(settings["host"], device_kind.host_port or 0) if "host" in settings else None
        decoder = device_kind.create_decoder(
            *[signer] * (kind == "vmc"),
            **{name: parse(settings[name]) for name, parse in decoder_options.items() if name in settings},
        )
    except (ValueError, OSError) as error:
        raise SigncastError(f"{specification}: {error}") from None
    if not (0 <= port < 2**16 and abs(offset_ms) <= _MAX_OFFSET_MS):
        raise SigncastError(
            f"{specification}: expected a port up to 65535, and an offset up to {_MAX_OFFSET_MS} ms"
        )
    device = DeviceReader(
        kind, decoder, (arguments.host, port), settings.get("actor"), offset_ms / 1000, arguments.allow, peer
    )
    if peer:
        _print_line(f"Requesting {kind} from {peer[0]}, {device_kind.protocol} port {peer[1]}")
    if not is_server:
        _print_line(f"Listening for {kind} on UDP port {device.socket.getsockname()[1]}")
    return device


def _resolve_host(text: str, default_port: int) -> Address:
    """Return the IPv4 address and the port of `text`, which is HOST or HOST:PORT."""
    parts = urlsplit(f"//{text}")
    if not parts.hostname:
        raise SigncastError(f"host must be HOST or HOST:PORT, not {text!r}")
    return socket.gethostbyname(parts.hostname), parts.port or default_port
