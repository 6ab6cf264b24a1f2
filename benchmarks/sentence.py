"""Composes sentences with a sign from every corpus, and measures how steady the signer is.

    python -m benchmarks.sentence SIGNING_DIRECTORY AVATAR... [--orders N] [--sheet FILE.png]

Each subdirectory of SIGNING_DIRECTORY is a corpus. Each order draws its own clip from every corpus.
"""

import argparse
import logging
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from engines.evaluation.metrics import JointTrajectories, MetricSamples, compute_metrics, summarize_metrics
from engines.evaluation.skin_contacts import measure_skin_contacts
from engines.formats.clip_search import find_clips
from engines.formats.registry import load, load_rig
from engines.motion import quaternion as quat
from engines.motion.humanoid import INDEX
from engines.synthesis.sign import Sign, resample_clip
from engines.visualization.renderer import AvatarRenderer, tile_images
from signcast import Clip, Pose, Rig, compose, retarget

_FPS = 60


def measure_sentence(sentence: Clip, sources: list[Clip]) -> dict[str, float]:
    """Return the figures of `sentence`, which was composed from `sources` in order."""
    avatar, trajectories = sentence.rig, JointTrajectories(sentence)
    points = trajectories.points * avatar.metres_per_unit * 100
    forward = quat.rotate(trajectories.rotations[:, INDEX["hips"]], quat.Z)
    wrists, feet = (points[:, [INDEX["left" + part], INDEX["right" + part]]] for part in ("Hand", "Foot"))
    figures = {
        "heading, deg": np.degrees(np.abs(np.arctan2(forward[:, 0], forward[:, 2]))).max(),
        "hips from mark, cm": quat.length(points[:, INDEX["hips"], ::2]).max(),
        "foot travel, cm": quat.length(feet - feet[0]).max(),
        "wrist step, cm": quat.length(np.diff(wrists, axis=0)).max(),
    }
    starts = [round(marker.time * _FPS) for marker in sentence.markers if marker.kind == "gloss"]
    samples: dict[str, list[MetricSamples]] = {"alone": [], "in sentence": []}
    ends = []
    for source, start in zip(sources, starts, strict=True):
        sign = Sign.from_clip(source).retarget_to(avatar)
        end = sign.find_hold_index() if start == starts[-1] else sign.end
        positions = np.arange(sign.start, end, source.fps / _FPS)
        ends.append(start + len(positions))
        if len(sign.clip) > len(source):  # It was slowed at a jump, so its frames do not align.
            continue
        expected = JointTrajectories(resample_clip(source, positions))
        results = (
            resample_clip(retarget(source, avatar), positions),
            resample_clip(sentence, start + np.arange(len(positions))),
        )
        for rows, result in zip(samples.values(), results, strict=True):
            rows.append(compute_metrics(expected, JointTrajectories(align_heading(result, expected))))
    for name, rows in samples.items():
        summary = summarize_metrics(rows)
        figures |= {f"{key}, {name}": summary[key] or 0 for key in ("contact_mm", "handshape_deg")}
    added_depths = []
    for first, last in zip([0, *ends], [*starts, len(sentence) - 1], strict=True):
        contacts = measure_skin_contacts(resample_clip(sentence, np.arange(first, last + 1)))
        depths = np.column_stack([contacts.body_depths.max(axis=(1, 2)), -contacts.estimated_hand_gaps]).clip(
            0
        )
        added_depths.append(np.nanmax(depths.max(axis=0) - depths[[0, -1]].max(axis=0)))
    return figures | {"penetration added by a transition, mm": max(added_depths)}


def align_heading(clip: Clip, expected: JointTrajectories) -> Clip:
    """Return `clip` rotated so that its chest faces as that of `expected` does, in each frame."""
    chests = (
        trajectories.rotations[:, INDEX["upperChest"]] for trajectories in (expected, JointTrajectories(clip))
    )
    twist = quat.normalize(quat.multiply(next(chests), quat.inverse(next(chests))) * [0, 1, 0, 1])
    upright, rotations = clip.rig.upright, clip.rotations.copy()
    twist = quat.multiply(quat.inverse(upright), quat.multiply(twist, upright))
    rotations[:, 0] = quat.multiply(twist, rotations[:, 0])
    return replace(clip, rotations=rotations)


def compose_paths(paths: list[Path], avatar: Rig) -> Clip:
    """Return the sentence whose signs are the clips at `paths`."""
    with tempfile.TemporaryDirectory() as directory:
        for index, path in enumerate(paths):
            Path(directory, f"sign{index}{path.suffix}").symlink_to(path.resolve())
        return compose([f"sign{index}" for index in range(len(paths))], directory, avatar, fps=_FPS)


def main() -> None:
    """Print each figure for every order, on every avatar."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("signing", type=Path)
    parser.add_argument("avatars", nargs="+", type=Path)
    parser.add_argument("--orders", type=int, default=4)
    parser.add_argument("--sheet", type=Path, help="write a contact sheet of the last sentence")
    arguments = parser.parse_args()
    logging.getLogger("signcast").setLevel(logging.ERROR)
    corpora = [
        find_clips(directory) for directory in sorted(arguments.signing.iterdir()) if directory.is_dir()
    ]
    for avatar_path in arguments.avatars:
        avatar, rng, rows = load_rig(avatar_path), np.random.default_rng(0), []
        for _ in range(arguments.orders):
            paths = [
                corpora[index][rng.integers(len(corpora[index]))] for index in rng.permutation(len(corpora))
            ]
            started = time.process_time()
            sentence = compose_paths(paths, avatar)
            speed = len(sentence) / _FPS / (time.process_time() - started)
            rows.append(measure_sentence(sentence, [*map(load, paths)]) | {"times real time, CPU": speed})
        print(avatar_path.name)
        for name in rows[0]:
            print(f"  {name:40}", *(f"{row[name]:7.2f}" for row in rows))
    if arguments.sheet:
        renderer = AvatarRenderer(avatar)
        frames = np.linspace(0, len(sentence) - 1, 48).astype(int).reshape(6, 8)
        poses = [[Pose(sentence.rotations[index], sentence.root[index]) for index in row] for row in frames]
        tile_images([[renderer.render_views(pose, pixels=200) for pose in row] for row in poses]).save(
            arguments.sheet
        )


if __name__ == "__main__":
    main()
