"""The `corpora` table of benchmarks.quality: each corpus on each rig, beside copied rotations.

Each result is compared with the signer's real skin, whether or not the retargeter was given it.
"""

import argparse
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import batched
from pathlib import Path

from PIL import ImageDraw, ImageOps

import signcast
from benchmarks.quality_data import (
    ALL_RIGS,
    CORPORA,
    STYLISED_RIGS,
    convert_frame_rate,
    load_corpus,
    load_named_rig,
)
from engines.backends.interface import Backend
from engines.common.types import METHODS, Method
from engines.evaluation.comparison import MeasuredClip, compare_clips
from engines.evaluation.definitions import ALL_METRICS
from engines.evaluation.metrics import MetricSamples, compute_percentiles, summarize_metrics
from engines.evaluation.worst_frames import WorstFrame, find_worst_frames, select_worst_frames
from engines.visualization.renderer import AvatarRenderer, tile_images
from engines.visualization.report import render_fault_views
from signcast import Clip, Rig

COLUMNS = [key for key in ALL_METRICS if key not in ("palm_deg", "body_gap_percent", "inside_percent")]
ORDINARY_TARGETS = {"contact_mm": 1.5, "pinch_mm": 1, "handshape_deg": 2, "place_percent": 7}
ORDINARY_TARGETS |= {"jerk_ratio": 1.15, "velocity_r": 0.98, "penetration_percent": 0.5}
STYLISED_TARGETS = {"contact_mm": 3, "jerk_ratio": 1.5}
_MAX_SKIN_GAP_ERROR_MM = 2
_CAPTION_HEIGHT, _FRAMES_PER_SHEET = 22, 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options of the `corpora` table to `parser`."""
    add = parser.add_argument_group("corpora").add_argument
    add("--corpus", nargs="+", choices=CORPORA, default=CORPORA)
    add("--rig", nargs="+", choices=ALL_RIGS, default=ALL_RIGS)
    add("--skin", nargs="+", choices=("with", "without"), default=("with", "without"), help="the signer's")
    add("--fps", nargs="+", type=float, default=(24, 60), help="the frame rates for the cartoons")
    add("--method", choices=METHODS, default="full")
    add("--no-copy", action="store_true", help="omit the rows of copied rotations")
    add("--p95", action="store_true", help="add the 95th percentile to each mean")
    add("--sheets", type=Path, metavar="DIRECTORY", help="render the 20 worst frames of each corpus")


def print_table(arguments: argparse.Namespace, backend: Backend) -> None:
    """Print the rows that `arguments` selects, retargeting on `backend`. A missed target is bold."""
    print("| |", " | ".join(ALL_METRICS[key].title for key in COLUMNS), "|")
    print("|---|" + "--:|" * len(COLUMNS))
    avatars = {name: load_named_rig(arguments.data, name) for name in arguments.rig}
    for corpus in arguments.corpus:
        worst_frames = _print_corpus_rows(arguments, corpus, avatars, backend)
        if arguments.sheets:
            save_sheets(worst_frames, arguments.sheets / corpus)


def _print_corpus_rows(
    arguments: argparse.Namespace, corpus: str, avatars: Mapping[str, Rig], backend: Backend
) -> list[WorstFrame]:
    """Print the rows of `corpus`, and return its worst frames: at most one for each time in a clip."""
    clips, signer = load_corpus(arguments.data, corpus, arguments.every)

    @cache
    def get_sources(fps: float | None) -> dict[str, MeasuredClip]:
        return {
            name: MeasuredClip(
                convert_frame_rate(clip, fps) if fps and round(clip.fps) != fps else clip, signer
            )
            for name, clip in clips.items()
        }

    worst_frames: dict[tuple[str, int], WorstFrame] = {}
    for rig_name, avatar in avatars.items():
        is_stylised = rig_name in STYLISED_RIGS
        for fps in arguments.fps if is_stylised else [None]:
            sources = get_sources(fps)
            label = f"{corpus}, {rig_name}" + (f", {fps:g} fps" if fps else "")
            targets = dict(STYLISED_TARGETS if is_stylised else ORDINARY_TARGETS)
            if not arguments.no_copy:
                samples, _ = measure_corpus(sources, avatar, "copy", True, backend)
                print(format_row(f"{label}, copy", samples, {}, arguments.p95), flush=True)
                if not is_stylised:
                    copy_percent = summarize_metrics(samples)["penetration_percent"] or 0
                    targets["penetration_percent"] = min(targets["penetration_percent"], copy_percent)
            for skin in arguments.skin:
                samples, frames = measure_corpus(sources, avatar, arguments.method, skin == "with", backend)
                print(format_row(f"{label}, {skin} skin", samples, targets, arguments.p95), flush=True)
                for entry in filter(lambda entry: entry.is_fault, frames):
                    key = entry.clip, int(entry.frame / sources[entry.clip].clip.fps)
                    entry = replace(entry, clip=f"{label}, {skin} skin: {entry.clip}")
                    worst_frames[key] = select_worst_frames([entry, worst_frames.get(key, entry)])[0]
    return select_worst_frames(worst_frames.values())


def measure_corpus(
    sources: Mapping[str, MeasuredClip], avatar: Rig, method: Method, with_skin: bool, backend: Backend
) -> tuple[list[MetricSamples], list[WorstFrame]]:
    """Return the samples of each of `sources` retargeted to `avatar`, and the worst frames."""
    samples, worst_frames = [], []
    for name, source in sources.items():
        clip = source.clip if with_skin else _remove_skin(source.clip)
        result = signcast.retarget(replace(clip, face={}), avatar, method, backend=backend)
        comparison = compare_clips(source, MeasuredClip(result), with_proximity=False)
        samples.append(comparison.samples)
        for entry in find_worst_frames(name, source, comparison.frame_errors):
            entry.add_pose("source", source.clip)
            entry.add_pose(method, result)
            worst_frames.append(entry)
    return samples, worst_frames


def format_row(label: str, samples: list[MetricSamples], targets: Mapping[str, float], with_p95: bool) -> str:
    """Return a Markdown row of the means of `samples`, bold where they miss `targets`."""
    means, percentiles = summarize_metrics(samples), compute_percentiles(samples)
    skin_gap_error = means["skin_gap_error_mm"]
    cells = []
    for key in COLUMNS:
        metric, mean = ALL_METRICS[key], means[key]
        cell = metric._replace(decimals=max(metric.decimals, 2)).format_value(mean)
        if mean is not None and key in targets:
            is_met = mean >= targets[key] if key == "velocity_r" else mean <= targets[key]
            is_met |= (
                key == "contact_mm"
                and skin_gap_error is not None
                and skin_gap_error <= _MAX_SKIN_GAP_ERROR_MM
            )
            cell = cell if is_met else f"**{cell}**"
        if with_p95 and percentiles.get(key) is not None:
            cell += f" ({metric.format_value(percentiles[key])})"
        cells.append(cell)
    return f"| {' | '.join([label, *cells])} |"


def save_sheets(worst_frames: Sequence[WorstFrame], stem: Path) -> None:
    """Render the source and the result of each of `worst_frames` to `stem`-1.png, `stem`-2.png and so on."""
    get_renderer, tiles = cache(AvatarRenderer), []
    for entry in worst_frames:
        views = [
            render_fault_views(get_renderer(clip.rig), clip, entry.side, 220) for clip in entry.poses.values()
        ]
        tiles.append(ImageOps.expand(tile_images([views]), (0, _CAPTION_HEIGHT, 0, 0), "white"))
        caption = f"{entry.clip}, frame {entry.frame}: {entry.message}"
        ImageDraw.Draw(tiles[-1]).text((4, 4), caption, "black", font_size=14)
    stem.parent.mkdir(parents=True, exist_ok=True)
    for number, sheet_tiles in enumerate(batched(tiles, _FRAMES_PER_SHEET, strict=False), 1):
        tile_images([[tile] for tile in sheet_tiles]).save(f"{stem}-{number}.png")


def _remove_skin(clip: Clip) -> Clip:
    """Return `clip` as a suit would send it: the same skeleton and fingertips, with no skin."""
    rig = clip.rig
    skeleton = Rig(rig.names, rig.parents, rig.offsets, rig.rest_rotations, rig.bones, rig.joint_ends)
    skeleton.declare_unit(rig.metres_per_unit)
    return replace(clip, rig=skeleton)
