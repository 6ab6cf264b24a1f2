"""Formats a profile as a table, an HTML page with plots, or a trace for Perfetto."""

import json
import os
import platform
from datetime import datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from clients.profiler.profile import MIN_ON_TIME_FRACTION, PERCENTILES, Profile
from engines.visualization.plot import LinePlot
from engines.visualization.templating import render_template

_TEMPLATE_PATH = Path(__file__).parent / "templates/profile.html.jinja"
_MAX_TRACED_FRAMES = 50_000
_MAX_PLOT_POINTS = 600


def describe_environment() -> dict[str, str]:
    """Return the current date, and the version and machine of this process."""
    from llvmlite.binding import get_host_cpu_name  # Imported here so that other commands do not load LLVM.

    system = f"{platform.system()} {platform.machine()}, Python {platform.python_version()}"
    return {
        "date": datetime.now().astimezone().isoformat(timespec="seconds"),
        "version": version("signcast"),
        "machine": f"{os.process_cpu_count()} cores ({get_host_cpu_name()}), {system}",
    }


def format_verdict(figures: dict[str, Any]) -> str:
    """Return the sentence that says whether `figures`, as `signcast profile --json` prints them, passed."""
    return (
        f"{'PASS' if figures['passed'] else 'FAIL'}: {figures['on_time_fraction']:.2%} of frames "
        f"arrived within the budget of {figures['budget_ms']:g} ms ({MIN_ON_TIME_FRACTION:.0%} must)"
    )


def list_advice(figures: dict[str, Any]) -> list[str]:
    """Return the likely causes of a failure in `figures`, each with its remedy; none for a pass."""
    if figures["passed"]:
        return []
    advice, workload = [], figures["workload"]
    if figures["generator_warning"]:
        advice.append(f"The result is unreliable: {figures['generator_warning']}.")
    if workload["window"] > 1:
        advice.append(
            "The server buffers windows. Send single frames, or allow for the buffer in --budget-ms."
        )
    elif (figures["lag_ms"]["p50"] or 0) > (figures["latency_ms"]["p50"] or 0):  # Frames are interpolated.
        advice.append(
            f"The server stays one source frame ({1000 / workload['fps']:.0f} ms) behind, to resample "
            f"{workload['fps']:g} fps. Send at the server's rate, or allow for it in --budget-ms."
        )
    if figures["dropped"] > (1 - MIN_ON_TIME_FRACTION) * figures["frames"] or not advice:
        advice.append(
            "If the server is overloaded, use fewer streams, an idle core or a GPU backend. "
            "--find-capacity finds how many streams it can serve."
        )
    return advice


def describe_run(figures: dict[str, Any]) -> dict[str, str]:
    """Return the conditions and totals in `figures` as text, by label."""
    workload = figures["workload"]
    messages = (
        "windows of {window} frames, {stride} of them new" if workload["window"] > 1 else "single frames"
    )
    owner = "" if figures["server"] == "local" else "Profiler's "
    return {
        "Load": "{streams} streams and {receivers} receivers for {seconds:g} s".format(**figures),
        "Source": ("{clip} at {fps:g} fps, " + messages + ", over {transport}").format(**workload),
        "Avatar": workload["avatar"] + (f", styled {workload['style']}" if workload["style"] else ""),
        "Output": "{fps} fps; {dropped} of {frames} frames dropped".format(**figures),
        "Server": "{server}, {backend} backend; {cpu_percent}% of a core and {memory_mb} MB".format(
            **figures
        ),
        f"{owner}version".capitalize(): f"Signcast {figures['version']}",
        f"{owner}machine".capitalize(): figures["machine"],
        "Date": figures["date"],
    }


def format_table(figures: dict[str, Any]) -> str:
    """Return `figures`, as `signcast profile --json` prints them, as plain text."""
    lines = [f"{'ms':18}" + "".join(f"{name:>9}" for name in PERCENTILES)]
    lines += [f"{name:18}" + "".join(f"{ms:>9}" for ms in row) for name, row in _format_rows(figures).items()]
    lines += ["", *(f"{label:20}{text}" for label, text in describe_run(figures).items())]
    return "\n".join([*lines, "", format_verdict(figures), *list_advice(figures)])


def format_html(profile: Profile, figures: dict[str, Any]) -> str:
    """Return a self-contained page with the plots of `profile`, and its `figures` as in `format_table`."""
    latencies = profile.latencies_ms
    buckets = np.array_split(latencies, min(_MAX_PLOT_POINTS, latencies.shape[1]), axis=1)
    received = [bucket[~np.isnan(bucket)] for bucket in buckets]
    latency_series = {
        name: np.array([summarize(bucket) if len(bucket) else np.nan for bucket in received])
        for name, summarize in (("median", np.median), ("worst", np.max))
    }
    nines = np.linspace(0, 4, 200)
    # NaN sorts last, so the end-to-end curve ends at the fraction of frames that arrived.
    samples = {"end to end": latencies.ravel()} | profile.stage_durations_ms
    tail_series = {
        name: np.sort(ms)[((1 - 10**-nines) * len(ms)).astype(int)] for name, ms in samples.items() if len(ms)
    }
    return render_template(
        _TEMPLATE_PATH,
        figures=figures,
        verdict=format_verdict(figures),
        advice=list_advice(figures),
        conditions=describe_run(figures),
        percentiles=PERCENTILES,
        rows=_format_rows(figures),
        latency_plot=LinePlot(
            np.linspace(0, figures["seconds"], len(buckets)),
            latency_series | {"budget": np.full(len(buckets), figures["budget_ms"])},
            "seconds",
            "ms",
            ("dropped", np.array([np.isnan(bucket).any() for bucket in buckets])),
        ),
        tail_plot=LinePlot(nines, tail_series, "nines: 1 is p90, 2 is p99, 3 is p99.9", "ms"),
    )


def _format_rows(figures: dict[str, Any]) -> dict[str, list[str]]:
    rows = {
        **figures["stages_ms"],
        "end to end": figures["latency_ms"],
        "behind the signer": figures["lag_ms"],
        "interval jitter": figures["jitter_ms"],
    }
    return {name: ["-" if ms is None else f"{ms:.2f}" for ms in row.values()] for name, row in rows.items()}


def format_trace(profile: Profile) -> str:
    """Return the first frames of `profile` in Chrome's trace format, with a track for each stream."""
    rows = profile.usage.timings[:_MAX_TRACED_FRAMES]
    origin, events = rows[:, 1].min(initial=np.inf), []
    end_times: dict[float, float] = {}
    for stream, arrival, inference_start, decode, wait, inference, encode, send in rows.tolist():
        encode_start = arrival + decode + wait + inference
        starts = [arrival, arrival + decode, inference_start, inference_start + inference, encode_start]
        timestamps = [*starts, encode_start + encode, encode_start + encode + send]
        names = ("decode", "wait", "inference", "wait", "encode", "send")
        for name, start, end in zip(names, timestamps, timestamps[1:], strict=False):
            # A frame can arrive while the previous one is being processed, and slices must not overlap.
            if end > (start := max(start, end_times.get(stream, -np.inf))):
                end_times[stream] = end
                start_us, end_us = (round((timestamp - origin) * 1e6) for timestamp in (start, end))
                events.append(
                    {"name": name, "ph": "X", "pid": 1, "tid": int(stream)}
                    | {"ts": start_us, "dur": end_us - start_us}
                )
    for stream in map(int, end_times):
        events.append(
            {"name": "thread_name", "ph": "M", "pid": 1, "tid": stream, "args": {"name": f"stream {stream}"}}
        )
    return json.dumps({"traceEvents": events, "displayTimeUnit": "ms"})
