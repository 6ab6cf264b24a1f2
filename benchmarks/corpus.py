"""Plays every clip in a directory tree on several avatars, and flags what a viewer would see at once.

    python -m benchmarks.corpus DIRECTORY... --avatar FILE [--avatar FILE ...] [--sheets DIRECTORY]

It needs `npm install` in tests/peers, and ufbx as `benchmarks.ufbx_peer` describes. docs/quality.md defines
the flags and their origins. The exit status is 1 if a flag comes from reading a file.
"""

import argparse
import logging
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

import signcast
from benchmarks.corpus_checks import JUMP, NOT_UPRIGHT, compute_severities
from benchmarks.corpus_peers import PEER_SUFFIXES, compare_with_peer
from engines.common.types import Array
from engines.evaluation.metrics import JointTrajectories
from engines.formats.clip_search import find_clips
from engines.motion import quaternion as quat
from engines.motion.clip import Clip, Pose
from engines.motion.humanoid import INDEX
from engines.motion.rig import Rig
from engines.retarget.face_coverage import FaceCoverage, list_moving_curves
from engines.visualization.renderer import AvatarRenderer, tile_images

READING, CAPTURE, TRACKING, RETARGETING, FACES = "reading", "capture", "tracking", "retargeting", "faces"
_MIN_INHERITED_SEVERITY = 0.75  # A flag is inherited from an earlier stage that is this near the limit.
_MIN_ABRUPT_JUMP_RATIO = 3
_TOLERANCE_MM = 1.0
_INSIDE_SAMPLE_COUNT = 12
_MIN_MOTION_DEGREES = 5
_SHEET_FRACTIONS, _SHEET_PIXELS, _SHEET_COLUMN_COUNT, _SHEET_ROW_COUNT = (0, 0.35, 0.6, 1), 130, 3, 9


class CorpusFlag(NamedTuple):
    """A visible fault of type `kind`, and the stage that it comes from."""

    origin: str
    kind: str
    detail: str


def load_clips(path: Path) -> Iterator[tuple[str, Clip]]:
    """Yield a label and a clip for each animation of more than one frame in the file at `path`."""
    first = signcast.load(path)
    other_names = [name for name in first.animation_names if name not in first.played_animation_names]
    if len(first) > 1:
        yield path.stem, first
    for name in other_names:
        if len(clip := signcast.load(path, animation=name)) > 1:
            yield name, clip


def flag_source(source: Clip, file_points: Array | None, is_first: bool = True) -> Iterator[CorpusFlag]:
    """Yield the flags of `source` as it was read. `file_points` are the independent reader's, if any.

    The up axis is judged on a file's first animation, `is_first`; a later one may swim or lie down.
    """
    in_file = _compute_clip_severities(source, file_points)
    for kind, severities in _compute_clip_severities(source).items():
        if not len(frames := np.flatnonzero((severities > 1).any(axis=0))):
            continue
        is_misread = (in_file[kind][severities > 1] < _MIN_INHERITED_SEVERITY).any()
        # These are in the file too, but are the symptoms of another up axis and of a reference frame.
        is_misread |= kind == NOT_UPRIGHT and is_first and (severities > 1.25).mean() > 0.9
        if kind == JUMP and len(source) > 3:
            outer, inner = severities.max(axis=0)[[[1, -1], [2, -2]]]
            is_misread |= (outer > np.maximum(1, _MIN_ABRUPT_JUMP_RATIO * inner)).any()
        origin = TRACKING if file_points is None else READING if is_misread else CAPTURE
        yield CorpusFlag(origin, kind, _describe_frames(frames))
    for category, names in source.ignored_content.items():
        if not category.startswith(("reference frames", "other animations")):
            origin = READING if "reach" in category else FACES if "face" in category else RETARGETING
            yield CorpusFlag(origin, "dropped", f"{category}: {', '.join(names[:3])}")


def flag_result(source: Clip, result: Clip) -> Iterator[CorpusFlag]:
    """Yield the flags that retargeting `source` to `result` adds."""
    in_source = _compute_clip_severities(source)
    for kind, severities in _compute_clip_severities(result).items():
        is_new = (severities > 1) & (in_source[kind] < _MIN_INHERITED_SEVERITY)
        if len(frames := np.flatnonzero(is_new.any(axis=0))):
            yield CorpusFlag(RETARGETING, kind, _describe_frames(frames))
    samples = np.unique(np.linspace(0, len(source) - 1, _INSIDE_SAMPLE_COUNT).astype(int))
    if len(frames := _find_penetrating_frames(result, samples)):
        is_inherited = len(_find_penetrating_frames(source, frames)) == len(frames)
        yield CorpusFlag(CAPTURE if is_inherited else RETARGETING, "hand inside", _describe_frames(frames))
    degrees = quat.compute_angle_degrees(source.rotations, source.rotations[0]).max(axis=0)
    moving_bones = [bone for bone, joint in source.rig.bones.items() if degrees[joint] > _MIN_MOTION_DEGREES]
    if bones := [b for b in moving_bones if b not in result.rig.bones and INDEX[b] > INDEX["head"]]:
        yield CorpusFlag(RETARGETING, "dropped", f"the avatar has no {', '.join(bones[:3])}")
    if result.rig.face_names and (lost := FaceCoverage().add_clip(source, result.rig).list_lost_curves()):
        yield CorpusFlag(
            FACES, "dropped", f"{len(lost)} of {len(list_moving_curves(source))} moving face curves"
        )


def _compute_clip_severities(clip: Clip, points: Array | None = None) -> dict[str, Array]:
    points = JointTrajectories(clip).points if points is None else points
    return compute_severities(points, clip.rig.body.arm_length, clip.fps)


def _find_penetrating_frames(clip: Clip, frames: Array) -> Array:
    """Return those of `frames` in which a hand is inside the skin; none if the rig has no skin."""
    if not clip.rig.skin:
        return frames[:0]
    subset = replace(clip, rotations=clip.rotations[frames], root=clip.root[frames])
    return frames[JointTrajectories(subset).skin_proximity[1].any(axis=1)]


def _describe_frames(frames: Array) -> str:
    return f"{len(frames)} frames from {frames[0]}"


def render_strip(renderer: AvatarRenderer, clip: Clip, label: str) -> Image.Image:
    """Return the first, two middle and the last frame of `clip` in a row, with `label`."""
    frames = [round(fraction * (len(clip) - 1)) for fraction in _SHEET_FRACTIONS]
    images = [
        renderer.render_views(Pose(clip.rotations[i], clip.root[i]), pixels=_SHEET_PIXELS) for i in frames
    ]
    ImageDraw.Draw(strip := tile_images([images])).text((2, 0), label[:60], "black")
    return strip


def save_sheets(strips: list[Image.Image], path_stem: Path) -> None:
    """Write `strips` as contact sheets called `path_stem`-N.png."""
    strips = strips + [Image.new("RGB", strips[0].size, "white")] * (-len(strips) % _SHEET_COLUMN_COUNT)
    rows = [
        strips[start : start + _SHEET_COLUMN_COUNT] for start in range(0, len(strips), _SHEET_COLUMN_COUNT)
    ]
    for page, start in enumerate(range(0, len(rows), _SHEET_ROW_COUNT), 1):
        tile_images(rows[start : start + _SHEET_ROW_COUNT]).save(f"{path_stem}-{page}.png")


def check_corpus(
    paths: list[Path], avatars: Mapping[str, Rig], sheet_stem: Path | None
) -> tuple[int, Counter[tuple[str, str]], dict[str, float]]:
    """Print the flags of the clips in `paths` on `avatars`, and draw them on the first one.

    Return the clip count, the number of flagged clips by (origin, kind), and the largest distance from the
    independent reader, in mm, by group of points.
    """
    clip_count, counts, max_errors = 0, Counter[tuple[str, str]](), defaultdict[str, float](float)
    strips, renderer = [], AvatarRenderer(next(iter(avatars.values())))
    for path in paths:
        try:
            clips = list(load_clips(path))
        except signcast.RigError as error:
            print(f"  rejected: {error}")
            continue
        for index, (label, source) in enumerate(clips):
            file_points, flags = None, []
            if path.suffix.lower() in PEER_SUFFIXES:
                file_points, errors = compare_with_peer(path, source, JointTrajectories(source))
                for point, error_mm in errors.items():
                    group = _classify_point(point)
                    max_errors[group] = max(max_errors[group], error_mm)
                point = max(
                    (p for p in errors if _classify_point(p) == "head, wrists"), key=errors.__getitem__
                )
                if errors[point] > _TOLERANCE_MM:
                    flags.append(
                        ("source", CorpusFlag(READING, "position", f"{point} {errors[point]:.1f} mm"))
                    )
            flags += [("source", flag) for flag in flag_source(source, file_points, not index)]
            results = {name: signcast.retarget(source, avatar) for name, avatar in avatars.items()}
            flags += [
                (name, flag) for name, result in results.items() for flag in flag_result(source, result)
            ]
            for name, flag in flags:
                print(f"  {flag.origin}: {flag.kind}: {label} on {name}: {flag.detail}")
            clip_count += 1
            counts.update({flag[:2] for _, flag in flags})
            if sheet_stem:
                strips.append(render_strip(renderer, next(iter(results.values())), label))
    if sheet_stem and strips:
        save_sheets(strips, sheet_stem)
    return clip_count, counts, max_errors


def _classify_point(point: str) -> str:
    if point in ("head", "leftHand", "rightHand"):
        return "head, wrists"
    return "fingertips" if point.endswith("Tip") else "other joints"


def main() -> int:
    """Check each directory that has clips, and print its summary and the totals."""
    parser = argparse.ArgumentParser(description="Flag visible faults in every clip of a directory tree.")
    parser.add_argument("directories", type=Path, nargs="+", metavar="DIRECTORY")
    parser.add_argument("--avatar", type=Path, action="append", required=True, help="repeat for several")
    parser.add_argument("--sheets", type=Path, metavar="DIRECTORY", help="write contact sheets here")
    arguments = parser.parse_args()
    logging.getLogger("signcast").setLevel(logging.ERROR)  # The warnings are printed as flags.
    avatars = {path.stem: signcast.load(path).rig for path in arguments.avatar}
    corpora = defaultdict(list)
    for path in (path for directory in arguments.directories for path in find_clips(directory)):
        corpora[path.parent].append(path)
    if arguments.sheets:
        arguments.sheets.mkdir(parents=True, exist_ok=True)
    total_clip_count, totals = 0, Counter[tuple[str, str]]()
    for directory, paths in corpora.items():
        print(directory)
        sheet_stem = arguments.sheets and arguments.sheets / "-".join(directory.resolve().parts[-2:])
        clip_count, counts, max_errors = check_corpus(paths, avatars, sheet_stem)
        distances = "".join(f"; {group} within {error:.2f} mm" for group, error in sorted(max_errors.items()))
        print(f"  {clip_count} clips{distances}", flush=True)
        total_clip_count, totals = total_clip_count + clip_count, totals + counts
    print(f"Flagged clips, of {total_clip_count}:")
    for (origin, kind), count in sorted(totals.items()):
        print(f"  {origin}: {kind}: {count}")
    return int(any(origin == READING for origin, _ in totals))


if __name__ == "__main__":
    sys.exit(main())
