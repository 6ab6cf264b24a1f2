"""Finds the unreadable, duplicate and doubtful clips of a lexicon."""

import hashlib
import logging
import multiprocessing
import os
import re
import signal
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from engines.common.errors import SigncastError
from engines.evaluation.metrics import JointTrajectories
from engines.formats.ignored_content import format_names
from engines.formats.registry import ClipReader
from engines.motion import humanoid
from engines.motion import quaternion as quat
from engines.motion.clip import Clip
from engines.motion.humanoid import INDEX, SIDES
from engines.synthesis.gloss_index import GlossIndex
from engines.synthesis.letter import extract_letter
from engines.synthesis.orthography import get_spelled_text
from engines.synthesis.sign import Sign
from engines.synthesis.surface_cache import reuse_fitted_surface

_MIN_CLIPS_PER_PROCESS, _MAX_PROCESSES = 32, 8
_MAX_SIGN_SECONDS = 15.0
_MIN_MOTION_DEGREES, _MAX_TILT_DEGREES, _MAX_HIPS_ROTATION_DEGREES = 2.0, 50.0, 60.0
_MIN_RAISED_HEIGHT = -0.7  # In arm lengths, from the shoulders.
_MIN_JUMP_DISTANCE, _MIN_JUMP_SPEED = 0.25, 12.0  # In arm lengths, and arm lengths per second.
_COPY_NAME = re.compile(r"^\s|\s$| \(\d+\)$| copy( \d+)?$", re.IGNORECASE)
_FINGER_BONES = [bone for side in SIDES for bone in humanoid.list_hand_bones(side)[1:]]


class LexiconFinding(NamedTuple):
    """A problem with the file at `path`. Only a doubtful clip can still be played."""

    kind: Literal["unreadable", "duplicate", "doubtful"]
    path: str
    message: str


type _ClipResult = tuple[list[LexiconFinding], bytes | None]
"""A clip's findings, and a digest of its motion if it is readable."""


def check_lexicon(
    index: GlossIndex, track_progress: Callable[[Iterable[_ClipResult]], Iterable[_ClipResult]] = iter
) -> list[LexiconFinding]:
    """Read every clip of `index`, on several cores if there are many, and return the findings by path.

    `track_progress` wraps an iterable that has an element for each of `index.glosses`.
    """
    findings = [LexiconFinding("unreadable", *error) for error in index.scan_errors.items()]
    findings += [
        LexiconFinding("duplicate", path, f"{other} is also the gloss {index.glosses[other]!r}")
        for path, other in index.duplicates
    ]
    paths_by_digest: dict[bytes, str] = {}
    results = track_progress(_check_clips(index.glosses))
    for path, (clip_findings, digest) in zip(index.glosses, results, strict=True):
        findings += clip_findings
        other = paths_by_digest.setdefault(digest, path) if digest else path
        if not Path(path).samefile(other):  # A link is a deliberate synonym.
            findings.append(LexiconFinding("doubtful", path, f"its motion duplicates that of {other}"))
    return sorted(findings, key=lambda finding: finding.path)


def _check_clips(glosses: dict[str, str]) -> Iterator[_ClipResult]:
    process_count = min(os.process_cpu_count() or 1, _MAX_PROCESSES, len(glosses) // _MIN_CLIPS_PER_PROCESS)
    if process_count < 2:
        yield from map(_check_clip, glosses, glosses.values(), strict=True)
        return
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # For the workers, which already use every core.
    context = multiprocessing.get_context("spawn")
    pool = ProcessPoolExecutor(process_count, context, signal.signal, (signal.SIGINT, signal.SIG_IGN))
    try:
        yield from pool.map(_check_clip, glosses, glosses.values())
    except BrokenProcessPool:
        raise SigncastError("a worker process exited, possibly out of memory") from None
    finally:
        pool.shutdown(cancel_futures=True)


def _check_clip(path: str, gloss: str) -> _ClipResult:
    logging.disable(logging.WARNING)  # The reader's warnings are reported as findings.
    try:
        clip = ClipReader()(path)
        reuse_fitted_surface(clip.rig)
        sign = Sign.from_clip(clip)
    except SigncastError as error:
        return [LexiconFinding("unreadable", path, str(error).removeprefix(f"{Path(path)}: "))], None
    finally:
        logging.disable(logging.NOTSET)
    messages = [*_list_file_warnings(clip, gloss), *_list_motion_warnings(clip)]
    if (get_spelled_text(gloss) or gloss).upper() in ("J", "Z") and len(extract_letter(sign.clip).clip) == 1:
        messages.append("no path was found in this letter, so it is spelled as a hold")
    digest = hashlib.sha256(clip.rotations.tobytes())
    for weights in clip.face.values():
        digest.update(weights.tobytes())
    return [LexiconFinding("doubtful", path, message) for message in messages], digest.digest()


def _list_file_warnings(clip: Clip, gloss: str) -> Iterator[str]:
    if _COPY_NAME.search(gloss):
        yield f"its gloss is {gloss!r}, which looks like an accidental file name"
    if (seconds := len(clip) / clip.fps) > _MAX_SIGN_SECONDS:
        yield f"it lasts {seconds:.1f} s, which is long for one sign"
    for category, names in clip.ignored_content.items():
        if category.startswith("other animations") or "face" in category:
            yield f"not played: {category}: {format_names(names)}"


def _list_motion_warnings(clip: Clip) -> Iterator[str]:
    rig, trajectories = clip.rig, JointTrajectories(clip)
    finger_joints = [rig.bones[bone] for bone in _FINGER_BONES if bone in rig.bones]
    if not finger_joints:
        yield "its rig has no fingers"
    elif (
        quat.compute_angle_degrees(clip.rotations, rig.rest_rotations)[:, finger_joints].max()
        < _MIN_MOTION_DEGREES
    ):
        yield "its fingers never leave the rest pose"
    if (
        len(clip) > 1
        and quat.compute_angle_degrees(clip.rotations, clip.rotations[0]).max() < _MIN_MOTION_DEGREES
    ):
        yield "nothing moves"
    elif trajectories.wrists[..., 1].max() < _MIN_RAISED_HEIGHT:
        yield "neither hand is raised"
    chest = trajectories.rotations[:, INDEX["upperChest"]]
    if (
        tilt := np.degrees(np.arccos(quat.rotate(chest, quat.Y)[:, 1].clip(-1, 1))).max()
    ) > _MAX_TILT_DEGREES:
        yield f"the trunk tilts {tilt:.0f} degrees from upright"
    hips = trajectories.rotations[:, INDEX["hips"]]
    if (degrees := quat.compute_angle_degrees(hips, hips[0]).max()) > _MAX_HIPS_ROTATION_DEGREES:
        yield f"the hips turn by {degrees:.0f} degrees"
    steps = quat.length(np.diff(trajectories.wrists, axis=0)).max(axis=(1, 2))
    if steps.max(initial=0) > max(_MIN_JUMP_DISTANCE, _MIN_JUMP_SPEED / clip.fps):
        centimetres = 100 * steps.max() * rig.body.arm_length * rig.metres_per_unit
        yield f"a wrist jumps {centimetres:.0f} cm at frame {steps.argmax() + 1}"
