"""Measure how well retargeting preserves the signs in clips, compared with copied rotations."""

import argparse
import json
from pathlib import Path
from typing import Any

from engines.common.file_io import write_atomically
from engines.common.types import METHODS, Method
from engines.evaluation.evaluator import Evaluation, evaluate_clips
from engines.evaluation.verdict import format_verdict, list_advice
from engines.formats.clip_search import find_clips
from signcast.commands import options

_MAX_PRINTED_FAULTS = 5


def configure_parser(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    add = parser.add_argument
    add("clips", nargs="+", type=Path, metavar="CLIP", help="a clip file, or a directory of clips")
    options.add_avatar_arguments(parser)
    add(
        "--method",
        choices=METHODS,
        default="full",
        help="the method to compare with copy (default: %(default)s)",
    )
    add("--json", action="store_true", help="print JSON")
    add("--report", type=Path, metavar="FILE.html", help="write the verdict, with images of the faults")
    options.add_clip_arguments(parser)
    options.add_weights_argument(parser)


def run_command(arguments: argparse.Namespace) -> None:
    """Print the metrics and the verdict as a table or as JSON, and write `--report`."""
    paths = [path for input_path in arguments.clips for path in find_clips(input_path)]
    if arguments.report:
        options.check_no_overwrite([arguments.report], [*paths, arguments.avatar, arguments.signer])
    avatar = options.load_avatar(arguments)
    methods: list[Method] = ["copy"] if arguments.method == "copy" else ["copy", arguments.method]
    read_clip = options.create_clip_reader(arguments)
    named_clips = ((path.name, read_clip(path)) for path in paths)
    evaluation = evaluate_clips(
        named_clips, avatar, methods, options.create_backend(arguments), read_clip.signer
    )
    if arguments.report:
        from engines.visualization.report import render_report_page  # Pillow is slow to import.

        with write_atomically(arguments.report) as temporary_path:
            temporary_path.write_text(
                render_report_page(evaluation, arguments.avatar.name), "utf-8", "replace"
            )
    print(json.dumps(_build_summary(evaluation), indent=2) if arguments.json else _format_table(evaluation))


def _build_summary(evaluation: Evaluation) -> dict[str, Any]:
    """Return what `--json` prints. Its keys are public."""
    worst_frames = [
        {"clip": entry.clip, "frame": entry.frame, "fault": entry.error_type.cause, "mm": entry.error_mm}
        | {"part": entry.error_type.part, "estimated": entry.is_estimated, "message": entry.message}
        for entry in evaluation.worst_frames
    ]
    checks = {
        key: {"status": check.status, "estimated": check.is_estimated, "advice": check.advice}
        | {"min": check.acceptable_range.minimum, "max": check.acceptable_range.maximum}
        for key, check in evaluation.checks.items()
    }
    return {
        "clips": evaluation.clip_count,
        "frames": evaluation.frame_count,
        "passed": evaluation.has_passed,
        "notes": evaluation.notes,
        "face_carried": evaluation.face.compute_fractions(),
        "face_lost": evaluation.face.list_lost_curves(),
        **evaluation.metrics_by_method,
        "p95": evaluation.percentiles_by_method,
        "checks": checks,
        "faults": worst_frames[: len(evaluation.faults)],
        "worst": worst_frames,
    }


def _format_table(evaluation: Evaluation) -> str:
    methods, means = list(evaluation.metrics_by_method), evaluation.metrics_by_method
    lines = [
        f"{evaluation.clip_count} clips, {evaluation.frame_count} frames",
        f"{'':27}" + "".join(f"{title:>9}" for title in (*methods, "p95")) + f"  {'acceptable':14}verdict",
    ]
    for key, check in evaluation.checks.items():
        values = [
            *(means[method][key] for method in methods),
            evaluation.percentiles_by_method[methods[-1]].get(key),
        ]
        cells = "".join(f"{check.format_value(value):>9}" for value in values)
        lines.append(f"{check.metric.title:27}{cells}  {check.acceptable_range!s:14}{check.format_status()}")
    for region, fraction in evaluation.face.compute_fractions().items():
        if fraction is not None and region != "all":
            lines.append(f"{'  ' + region:27}" + f"{100 * fraction:>9.1f}" * len(methods))
    lines += [*evaluation.notes, "", format_verdict(evaluation.checks), *list_advice(evaluation.checks)]
    if faults := evaluation.faults[:_MAX_PRINTED_FAULTS]:
        lines += ["", "Worst frames (--report shows them):"]
        lines += [f"  {entry.clip}, frame {entry.frame}: {entry.message}" for entry in faults]
    return "\n".join(lines)
