"""Run the server."""

import argparse
import asyncio
import gc
import logging
import signal
import ssl
from collections.abc import Callable, Iterable
from contextlib import AsyncExitStack, suppress
from functools import partial
from ipaddress import ip_network
from pathlib import Path
from typing import Any

from clients.web import PAGES
from clients.web.tracker_files import TRACKER_URL_PREFIX, get_tracker_directory
from engines.character import GENERATED_AVATAR_PATH
from engines.common.errors import SigncastError
from engines.common.file_io import normalize_name
from engines.formats.registry import ClipReader, load_rig
from engines.synthesis.sign import Sign
from realtime.playback.pacing import Pacing
from realtime.protocols.types import DEFAULT_HOST, DEFAULT_PORT, DEFAULT_STREAM
from realtime.runtime.admission import Limits
from realtime.runtime.auth import Tokens
from realtime.runtime.watchdog import run_watchdog
from realtime.server import RunningServer, run_server
from realtime.streaming.demo import DEMO_ALPHABET
from realtime.streaming.settings import Settings
from signcast.commands import options, vmc_options
from signcast.config import parse_settings

SECRETS = ("publish-token", "watch-token")
_RATES = {"50": 50.0, "59.94": 60000 / 1001, "60": 60.0}
_MAX_DELAY_MS = 10_000


def configure_parser(parser: argparse.ArgumentParser) -> None:
    """Add the options. Their destinations are also the TOML keys and environment variables."""
    add, limits = parser.add_argument, Limits()

    def add_list(flag: str, parse_value: Callable[[str], object], metavar: str, help_text: str) -> None:
        add(
            flag,
            action="append",
            default=[],
            type=parse_value,
            metavar=metavar,
            help=f"{help_text}; can repeat",
        )

    add("--config", type=Path, metavar="FILE.toml", help="a settings file, with these options as keys")
    add_list("--avatar", Path, "RIG", "an avatar, named after its file")
    add("--signer", type=Path, metavar="RIG", help="the skin of sources with none, and the default rig")
    add_list("--style", Path, "CLIP", "a style for receivers to choose, named after its file")
    options.add_lexicon_arguments(parser)
    add(
        "--idle",
        type=Path,
        metavar="CLIP",
        help="a clip to loop while nothing plays, instead of generated motion",
    )
    add("--demo", action="store_true", help="fingerspell a greeting while the default stream has no source")
    add("--viewer", type=Path, metavar="DIR", help="your own page, to serve at /viewer/")
    add("--host", default=DEFAULT_HOST, help="the address to listen on (default: %(default)s)")
    add("--port", type=vmc_options.parse_port, default=DEFAULT_PORT, help="default: %(default)s")
    add_list("--vmc-in", vmc_options.parse_input, "PORT[,stream=NAME][,rig=RIG]", "receive OSC")
    output_help = "send VMC, optionally with bones=raw, thumbs=vrm1, face=arkit, idle=0 or anchor=1"
    add_list("--vmc-out", vmc_options.parse_output, "HOST:PORT[,stream=NAME][,rig=RIG]", output_help)
    add_list("--allow-origin", str, "URL", "an allowed web origin")
    add_list("--osc-allow", ip_network, "ADDRESS[/BITS]", "an allowed OSC sender")
    add("--tls-cert", type=Path, metavar="FILE", help="a PEM certificate chain, to serve wss and https")
    add("--tls-key", type=Path, metavar="FILE", help="the private key, if it is in a separate file")
    add("--fps", choices=_RATES, default="60", help="the output frame rate (default: %(default)s)")
    add("--delay-ms", type=float, metavar="MS", help="a fixed delay, instead of the adaptive jitter buffer")
    add(
        "--max-streams",
        type=_parse_positive_int,
        default=limits.streams,
        metavar="N",
        help="default: %(default)s",
    )
    add(
        "--max-connections",
        type=_parse_positive_int,
        default=limits.connections,
        metavar="N",
        help="default: %(default)s",
    )
    add(
        "--exit-if-stuck",
        type=_parse_positive_int,
        metavar="SECONDS",
        help="exit after hanging this long, so that a service manager restarts it",
    )
    add("--log-level", choices=("info", "warning", "error"), default="info", help="default: %(default)s")
    options.add_backend_arguments(parser)


def run_command(arguments: argparse.Namespace) -> None:
    """Serve until SIGINT or SIGTERM."""
    arguments = parse_settings(configure_parser, arguments.argv, SECRETS)
    logging.getLogger("signcast").setLevel(arguments.log_level.upper())
    settings = _build_settings(arguments)
    try:
        from uvloop import run as run_loop
    except ImportError:
        from asyncio import run as run_loop
    with suppress(KeyboardInterrupt):
        run_loop(_serve_until_stopped(settings, arguments.exit_if_stuck))


def _build_settings(arguments: argparse.Namespace) -> Settings:
    if arguments.demo and not arguments.lexicon:  # The demo spells whatever a visitor types.
        arguments.alphabet, arguments.spell_unknown = DEMO_ALPHABET, True
    delay_ms = arguments.delay_ms
    if delay_ms is not None and not 0 <= delay_ms <= _MAX_DELAY_MS:
        raise SigncastError(f"--delay-ms must be from 0 to {_MAX_DELAY_MS}, not {delay_ms:g}")
    avatars = _load_by_stem(arguments.avatar or [GENERATED_AVATAR_PATH], load_rig)
    signer, backend = options.load_signer(arguments), options.create_backend(arguments)
    return Settings(
        avatars,
        signer=signer,
        host=arguments.host,
        port=arguments.port,
        vmc_in=[vmc_options.build_input(fields, avatars) for fields in arguments.vmc_in],
        vmc_out=[vmc_options.build_output(fields, avatars) for fields in arguments.vmc_out],
        origins=[origin.rstrip("/") for origin in arguments.allow_origin],
        pages=PAGES
        | {TRACKER_URL_PREFIX: get_tracker_directory()}
        | ({"/viewer/": arguments.viewer} if arguments.viewer else {}),
        tokens=Tokens(arguments.publish_token, arguments.watch_token),
        tls=_create_tls_context(arguments.tls_cert, arguments.tls_key),
        osc_senders=arguments.osc_allow,
        demo=arguments.demo,
        backend=backend,
        pacing=Pacing(_RATES[arguments.fps], None if delay_ms is None else delay_ms / 1000),
        lexicon=options.create_lexicon(arguments, signer),
        idle=Sign.from_clip(ClipReader(signer)(arguments.idle)) if arguments.idle else None,
        styles=_load_by_stem(map(str, arguments.style), partial(options.load_style, backend=backend)),
        limits=Limits(arguments.max_connections, arguments.max_streams),
    )


async def _serve_until_stopped(settings: Settings, watchdog_timeout_seconds: int | None) -> None:
    stop, loop = asyncio.Event(), asyncio.get_running_loop()
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(signal_number, lambda *_: loop.call_soon_threadsafe(stop.set))
    async with run_server(settings) as server, AsyncExitStack() as stack:
        print(_format_banner(settings, server), end="\n\n", flush=True)
        gc.freeze()  # A full collection would otherwise traverse every module, and delay frames.
        if watchdog_timeout_seconds:
            stack.callback(asyncio.create_task(run_watchdog(server.health, watchdog_timeout_seconds)).cancel)
        await stop.wait()


def _format_banner(settings: Settings, server: RunningServer) -> str:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(settings.host, settings.host)
    url_suffix = f"{'s' if settings.tls else ''}://{f'[{host}]' if ':' in host else host}:{server.port}"
    lines = [
        f"Page:    http{url_suffix}/",
        f"Stage:   http{url_suffix}/stage/",
        f"Stream:  ws{url_suffix}/streams/{DEFAULT_STREAM}",
        f"Avatars: {', '.join(settings.avatars)}",
        f"Styles:  {', '.join(server.style_names)}",
    ]
    lines += [f"Backend: {settings.backend}"]
    lines += [f"Lexicon: {sign_count} signs"] if (sign_count := len(settings.lexicon or ())) else []
    for vmc_in, port in zip(settings.vmc_in, server.osc_ports, strict=True):
        lines.append(f"VMC in:  UDP port {port}, to stream {vmc_in.stream}")
    lines += [
        f"VMC out: {vmc_out.host}:{vmc_out.port}, from stream {vmc_out.stream}"
        for vmc_out in settings.vmc_out
    ]
    return "\n".join(lines)


def _load_by_stem[Loaded](paths: Iterable[Any], load_file: Callable[[Any], Loaded]) -> dict[str, Loaded]:
    results = {}
    for path in paths:
        if (stem := normalize_name(Path(path).stem)) in results:
            raise SigncastError(f"{path}: duplicate name {stem!r}; rename one of the files")
        results[stem] = load_file(path)
    return results


def _create_tls_context(certificate: Path | None, key: Path | None) -> ssl.SSLContext | None:
    if certificate is None:
        if key:
            raise SigncastError("--tls-key requires --tls-cert")
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(certificate, key, password="")  # None would prompt for one.
    except OSError as error:
        raise SigncastError(
            f"{certificate}: not a PEM certificate with an unencrypted key: {error}"
        ) from None
    return context


def _parse_positive_int(text: str) -> int:
    if not (text.isdecimal() and 0 < int(text) < 2**20):
        raise argparse.ArgumentTypeError(f"{text!r} is not an integer from 1 to {2**20 - 1:,}")
    return int(text)
