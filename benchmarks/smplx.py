"""Compares the CPU time to load and to convert the same motion as a BVH and as SMPL-X parameters."""

import argparse
import json
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import signcast
from engines.formats.smplx.skeleton import BONE_JOINTS, build_average_body
from engines.motion import quaternion as quat
from engines.procedural.bodies import AVATAR, build_rig
from engines.procedural.signing import generate_clip

_REPEAT_COUNT = 5


def measure_cpu_ms(function: Callable[[], object]) -> float:
    """Return the least CPU time of a few calls of `function`, in milliseconds."""
    durations = []
    for _ in range(_REPEAT_COUNT):
        start_time = time.process_time()
        function()
        durations.append(time.process_time() - start_time)
    return min(durations) * 1000


def convert_file(path: Path, avatar: signcast.Rig) -> None:
    """Retarget the clip at `path` to `avatar`, and save it in the same directory."""
    signcast.save(signcast.retarget(signcast.load(path), avatar), path.with_name("output.glb"))


def main() -> None:
    """Write a generated clip in each format, and print the times."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, nargs="+", default=[120, 3600])
    rig = build_average_body().skeleton.build_rig(BONE_JOINTS, np.zeros((0, len(BONE_JOINTS), 4)))
    avatar, signing = build_rig(AVATAR), generate_clip(rig, seed=0, sign_count=8)
    for frame_count in parser.parse_args().frames:
        indices = np.arange(frame_count) % len(signing)
        clip = signcast.Clip(rig, 60, signing.rotations[indices], signing.root[indices])
        poses = quat.to_rotation_vector(clip.rotations).reshape(frame_count, -1)
        with tempfile.TemporaryDirectory() as directory:
            paths = [Path(directory, name) for name in ("clip.bvh", "clip.npz", "clip.json")]
            signcast.save(clip, paths[0])
            np.savez_compressed(paths[1], poses=poses, fps=60)
            paths[2].write_text(json.dumps({"poses": poses.round(6).tolist(), "fps": 60}))
            for path in paths:
                load_ms = measure_cpu_ms(partial(signcast.load, path))
                total_ms = measure_cpu_ms(partial(convert_file, path, avatar))
                print(f"{frame_count} frames, {path.name}: load {load_ms:.1f} ms, convert {total_ms:.1f} ms")


if __name__ == "__main__":
    main()
