"""The cases of `benchmarks.interfaces` that need no server: each in Python and on the command line."""

import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import signcast
from benchmarks.interface_inputs import LANDMARK_FPS, Inputs, InterfaceCase, Operation, list_glosses
from benchmarks.landmarks import track_live
from clients.web.video import VideoFile
from engines.character import GENERATED_AVATAR_PATH
from engines.evaluation.evaluator import evaluate_clips
from engines.synthesis.gloss_index import GlossIndex
from engines.synthesis.lexicon_check import check_lexicon

SIGNCAST_COMMAND = (sys.executable, "-m", "signcast")
_VIDEO_WIDTH, _VIDEO_HEIGHT, _VIDEO_FPS = 320, 180, 10


def run_command(*arguments: object) -> None:
    """Run `signcast` with `arguments`, and raise RuntimeError with its stderr unless it exits with 0."""
    result = subprocess.run([*SIGNCAST_COMMAND, *map(str, arguments)], capture_output=True, text=True)
    if result.returncode:
        raise RuntimeError(f"signcast {arguments[0]} exited with {result.returncode}: {result.stderr}")


def _pair_cases(feature: str, size: str, operation: Operation, *arguments: object) -> list[InterfaceCase]:
    """Return `operation` and the command with `arguments`, which do the same job."""
    return [
        InterfaceCase(feature, "Python", size, operation),
        InterfaceCase(feature, "Command line", size, partial(run_command, *arguments)),
    ]


def _load_avatar() -> signcast.Rig:
    return signcast.load(GENERATED_AVATAR_PATH).rig


def _retarget_file(input_path: Path, output_path: Path, style: str | None) -> None:
    signcast.save(signcast.retarget(signcast.load(input_path), _load_avatar(), style=style), output_path)


def _evaluate_file(path: Path) -> None:
    evaluate_clips([(path.name, signcast.load(path))], _load_avatar(), ["copy", "full"])


def _compose_file(glosses: list[str], lexicon_directory: Path, output_path: Path) -> None:
    signcast.save(signcast.compose(glosses, lexicon_directory, _load_avatar(), alphabet="asl"), output_path)


def _compose_video(glosses: list[str], lexicon_directory: Path, output_path: Path) -> None:
    clip = signcast.compose(glosses, lexicon_directory, _load_avatar(), fps=_VIDEO_FPS)
    VideoFile(output_path, _VIDEO_WIDTH, _VIDEO_HEIGHT).write_clip(clip)


def generate_file_cases(inputs: Inputs) -> Iterator[InterfaceCase]:
    """Yield the cases on `inputs`. Like the commands, the Python cases read and write every file."""
    directory, size, signs = inputs.directory, inputs.size, inputs.lexicon_directory
    body_path, seconds = directory / "body.bvh", f"{size.file_seconds} s"
    avatar_option = f"--avatar={GENERATED_AVATAR_PATH}"
    yield from _pair_cases("Load, inspect", seconds, partial(signcast.load, body_path), "inspect", body_path)
    for feature, input_path, suffix, style in (
        ("Retarget to BVH", body_path, ".bvh", None),
        ("Retarget to GLB", body_path, ".glb", None),
        ("Retarget to VRMA, with a face", directory / "face.signcast", ".vrma", None),
        ("Retarget to BVH, with a style", body_path, ".bvh", "calm"),
    ):
        output_path = directory / f"output{suffix}"
        options = [avatar_option, "-o", output_path, *(["--style", style] if style else [])]
        operation = partial(_retarget_file, input_path, output_path, style)
        yield from _pair_cases(feature, seconds, operation, "retarget", input_path, *options)
    operation = partial(_evaluate_file, body_path)
    yield from _pair_cases("Evaluate", seconds, operation, "evaluate", body_path, avatar_option)
    yield from _pair_cases(
        "Check a lexicon",
        f"{size.lexicon_count} clips",
        lambda: check_lexicon(GlossIndex(signs)),
        *("lexicon", "check", signs),
    )
    for feature, label, glosses in (
        ("Compose", f"{size.gloss_count} signs", list_glosses(size.gloss_count)),
        ("Compose fingerspelling", f"{size.letter_count} letters", inputs.spelled_glosses),
    ):
        operation = partial(_compose_file, glosses, signs, output_path := directory / "sentence.glb")
        options = ["--lexicon", signs, "--alphabet=asl", "-o", output_path]
        yield from _pair_cases(feature, label, operation, "compose", *glosses, *options)
    glosses, output_path = list_glosses(size.live_seconds + 1), directory / "sentence.mp4"
    yield from _pair_cases(
        f"Video, {_VIDEO_WIDTH}x{_VIDEO_HEIGHT} at {_VIDEO_FPS} fps",
        f"{len(glosses)} signs",
        partial(_compose_video, glosses, signs, output_path),
        *("compose", *glosses, "--lexicon", signs, "-o", output_path),
        *(f"--size={_VIDEO_WIDTH}x{_VIDEO_HEIGHT}", f"--fps={_VIDEO_FPS}"),
    )
    frames = inputs.encode_landmarks()
    yield InterfaceCase(
        "Track landmarks",
        "Python",
        f"{size.live_seconds} s",
        lambda: [signcast.retarget(clip, _load_avatar()) for clip in track_live(frames, LANDMARK_FPS, [])],
    )
