"""Times `signcast retarget` on a corpus as large as the patent's, and on clips of increasing length."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

import signcast
from engines.procedural.bodies import generate_random_rig
from engines.procedural.signing import generate_clip

CLIP_FRAME_COUNT, DISTINCT_CLIP_COUNT = 240, 60


def measure_conversion(input_path: Path, avatar_path: Path, output_path: Path) -> tuple[float, float]:
    """Retarget `input_path`, and return the elapsed seconds and the peak total RSS of its processes in MB."""
    command = [sys.executable, "-m", "signcast", "retarget", str(input_path)]
    command += ["--avatar", str(avatar_path), "-o", str(output_path)]
    start_time, peak_bytes = time.perf_counter(), 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        parent = psutil.Process(process.pid)
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                total_bytes = sum(member.memory_info().rss for member in (parent, *parent.children()))
                peak_bytes = max(peak_bytes, total_bytes)
            time.sleep(0.05)
    if process.returncode:
        raise SystemExit(f"{command} exited with status {process.returncode}")
    return time.perf_counter() - start_time, peak_bytes / 1e6


def main() -> None:
    """Generate the clips in a temporary directory, and print each conversion's time and memory."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clips", type=int, default=6707)
    parser.add_argument("--avatar", type=Path, help="default: a generated rig")
    arguments, rng = parser.parse_args(), np.random.default_rng(6707)
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        signcast.save(signcast.Clip.empty(generate_random_rig(rng)), directory / "avatar.bvh")
        avatar_path = arguments.avatar or directory / "avatar.bvh"
        (directory / "in").mkdir()
        for index in range(arguments.clips):
            path = directory / "in" / f"{index}.bvh"
            if index < DISTINCT_CLIP_COUNT:
                clip = generate_clip(generate_random_rig(rng), index, sign_count=6)
                rotations, root = clip.rotations[:CLIP_FRAME_COUNT], clip.root[:CLIP_FRAME_COUNT]
                signcast.save(signcast.Clip(clip.rig, 60, rotations, root), path)
            else:
                os.link(path.with_stem(str(index % DISTINCT_CLIP_COUNT)), path)
        seconds, megabytes = measure_conversion(directory / "in", avatar_path, directory / "out")
        print(f"{arguments.clips} clips of {CLIP_FRAME_COUNT} frames: {seconds:.0f} s, {megabytes:.0f} MB")
        for frame_count in (3600, 14_400, 57_600):
            indices, path = np.arange(frame_count) % len(clip), directory / "long.bvh"
            signcast.save(signcast.Clip(clip.rig, 60, clip.rotations[indices], clip.root[indices]), path)
            seconds, megabytes = measure_conversion(path, avatar_path, directory / "long out.bvh")
            print(f"one clip of {frame_count} frames: {seconds:.1f} s, {megabytes:.0f} MB")


if __name__ == "__main__":
    main()
