"""Measure a server's latency under load."""

import argparse
import json
import math
import os
import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from clients.profiler import report
from clients.profiler.load_generator import LoadTarget
from clients.profiler.metrics_poller import MetricsPoller
from clients.profiler.profile import ON_TIME_MS, Profile, find_capacity, measure_profile
from clients.profiler.server_process import run_server_process
from clients.profiler.workload import FPS, Workload
from clients.python.transports import parse_url
from engines.common.errors import SigncastError
from engines.common.file_io import write_atomically
from engines.formats.registry import load_rig
from realtime.protocols.types import MAX_WINDOW_FRAMES
from signcast.commands import options

_MAX_FRAMES = 50_000_000
_MIN_FPS, _MAX_FPS = 10, 500


def configure_parser(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    add = parser.add_argument
    add("--url", metavar="ws://HOST:PORT", help="the server (default: start a local one)")
    add("--streams", type=int, default=8, metavar="N", help="default: %(default)s")
    add("--receivers", type=int, default=1, metavar="N", help="per stream (default: %(default)s)")
    add(
        "--seconds",
        type=float,
        default=10,
        metavar="S",
        help="the duration of each run (default: %(default)s)",
    )
    add("--clip", type=Path, metavar="CLIP", help="the motion to send (default: generated signing)")
    add("--avatar", metavar="RIG", help="a file, or with --url an avatar's name (default: generated rigs)")
    add("--avatar-map", type=Path, metavar="FILE", help="the avatar's bone map")
    options.add_clip_arguments(parser)
    add("--fps", type=float, help=f"the source's frame rate (default: the clip's, or {FPS})")
    add("--window", type=int, default=1, metavar="N", help="frames per message (default: 1)")
    add("--stride", type=int, metavar="N", help="new frames per message (default: --window)")
    add(
        "--osc",
        type=int,
        nargs="?",
        const=0,
        metavar="PORT",
        help="send frames over OSC; with --url, to that port",
    )
    add("--style", metavar="NAME", help="give every stream one of the server's styles")
    add(
        "--find-capacity",
        action="store_true",
        help="find the maximum stream count that meets the latency budget",
    )
    add(
        "--budget-ms",
        type=float,
        metavar="MS",
        help="exit with 1 unless 99%% of frames arrive within this latency "
        f"(default: judge against {ON_TIME_MS}, and exit with 0)",
    )
    add("--json", action="store_true", help="print JSON")
    add("--report", type=Path, metavar="FILE.html", help="write a page with plots")
    add("--trace", type=Path, metavar="FILE.json", help="write a trace for Perfetto")
    options.add_backend_arguments(parser)


def run_command(arguments: argparse.Namespace) -> None:
    """Measure, print the figures, and raise SigncastError if `--budget-ms` is exceeded."""
    _validate_sizes(arguments)
    outputs = [path for path in (arguments.report, arguments.trace) if path]
    options.check_no_overwrite(
        outputs, [arguments.clip, arguments.avatar and Path(arguments.avatar), arguments.signer]
    )
    workload = _load_workload(arguments)
    with ExitStack() as stack:
        # Opened before the run, so that an invalid path fails early.
        html_path, trace_path = (
            path and stack.enter_context(write_atomically(path))
            for path in (arguments.report, arguments.trace)
        )
        target = _open_target(arguments, workload, stack)
        profile = _run_measurement(arguments, target)
        figures = profile.compute_figures(arguments.budget_ms or ON_TIME_MS)
        figures |= {"capacity": profile.stream_count} if arguments.find_capacity else {}
        figures |= {"generator_warning": profile.generator_warning} | _describe_conditions(arguments, target)
        if html_path:
            html_path.write_text(report.format_html(profile, figures), "utf-8", "replace")
        if trace_path:
            trace_path.write_text(report.format_trace(profile), "utf-8")
    print(
        json.dumps(figures | {"advice": report.list_advice(figures)})
        if arguments.json
        else report.format_table(figures)
    )
    if warning := profile.generator_warning:
        print(f"warning: {warning}", file=sys.stderr)
    if arguments.budget_ms and not figures["passed"]:
        raise SigncastError(
            f"over budget: only {figures['on_time_fraction']:.2%} of frames "
            f"returned within {arguments.budget_ms} ms"
        )


def _load_workload(arguments: argparse.Namespace) -> Workload:
    """Return the workload that `arguments` select, or raise SigncastError if it is out of range."""
    clip = options.create_clip_reader(arguments)(arguments.clip) if arguments.clip else None
    avatar = arguments.avatar
    if avatar is not None and (arguments.url is None or Path(avatar).suffix):
        avatar = load_rig(avatar, bone_map=arguments.avatar_map)
    fps, stride = arguments.fps or (clip.fps if clip else FPS), arguments.stride or arguments.window
    if not _MIN_FPS <= fps <= _MAX_FPS:
        raise SigncastError(f"the source's rate (--fps) must be from {_MIN_FPS} to {_MAX_FPS}, not {fps:g}")
    if arguments.window > MAX_WINDOW_FRAMES:
        raise SigncastError(f"--window must be at most {MAX_WINDOW_FRAMES}, not {arguments.window}")
    if stride > arguments.window:
        raise SigncastError(f"--stride must be from 1 to --window ({arguments.window}), not {stride}")
    return Workload(clip, avatar, fps, arguments.window, stride)


def _describe_conditions(arguments: argparse.Namespace, target: LoadTarget) -> dict[str, Any]:
    """Return what was measured, where and when. The keys are public."""
    return report.describe_environment() | {
        "server": target.url if arguments.url else "local",
        "backend": MetricsPoller(target).fetch_backend_name(),
        "workload": {
            "clip": arguments.clip.name if arguments.clip else "generated signing",
            "avatar": Path(arguments.avatar).name if arguments.avatar else "generated rigs",
            "fps": target.workload.fps,
            "window": target.workload.window,
            "stride": target.workload.stride,
            "transport": "WebSocket" if target.osc_port is None else "OSC",
            "style": target.style,
        },
    }


def _validate_sizes(arguments: argparse.Namespace) -> None:
    for name in ("streams", "receivers", "seconds", "budget_ms", "fps", "window", "stride"):
        if (value := getattr(arguments, name)) is not None and not 0 < value < math.inf:
            raise SigncastError(f"--{name.replace('_', '-')} must be finite and above 0, not {value}")
    if (frame_count := arguments.streams * arguments.receivers * arguments.seconds * FPS) > _MAX_FRAMES:
        raise SigncastError(
            f"--streams, --receivers and --seconds produce {frame_count:,.0f} frames; "
            f"the limit is {_MAX_FRAMES:,}"
        )


def _run_measurement(arguments: argparse.Namespace, target: LoadTarget) -> Profile:
    measure = partial(measure_profile, target, seconds=arguments.seconds)
    if not arguments.find_capacity:
        return measure(arguments.streams)
    budget_ms, log = arguments.budget_ms or ON_TIME_MS, partial(print, file=sys.stderr, flush=True)
    if (profile := find_capacity(measure, arguments.streams, budget_ms, log)) is None:
        raise SigncastError(
            f"a single stream exceeds the latency budget of {budget_ms} ms: "
            "run without --find-capacity for the cause"
        )
    return profile


def _open_target(arguments: argparse.Namespace, workload: Workload, stack: ExitStack) -> LoadTarget:
    """Return the server at `--url`, or start one that `stack` stops."""
    if arguments.url is None:
        osc_arguments = [] if arguments.osc is None else ["--vmc-in", arguments.osc]
        server = stack.enter_context(
            run_server_process(*options.format_backend_arguments(arguments), *osc_arguments)
        )
        url, token, osc_port = f"ws://127.0.0.1:{server.port}", None, next(iter(server.osc_ports), None)
    elif parse_url(arguments.url)[0] not in ("ws", "wss") or arguments.osc == 0:
        raise SigncastError("--url is the server's ws:// address; for OSC, add --osc and its --vmc-in port")
    else:
        url = "/".join(arguments.url.split("/")[:3])
        token, osc_port = os.environ.get("SIGNCAST_TOKEN"), arguments.osc
    return LoadTarget(url, token, osc_port, arguments.receivers, arguments.style, workload)
