"""Compares the world position of every FBX node with ufbx, an independent reader.

    python -m benchmarks.ufbx_peer PATH...

ufbx runs in a subprocess, since its Python package can crash the interpreter. Install it with
`pip install ufbx`, here or in another environment whose interpreter `UFBX_PYTHON` names.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from engines.common.types import Array
from engines.formats.fbx.reader import FbxScene

_TOLERANCE_MM = 1.0
_MAX_SAMPLE_COUNT = 120


def _get_interpreter() -> str:
    return os.environ.get("UFBX_PYTHON", sys.executable)


def is_ufbx_installed() -> bool:
    """Return whether the subprocess can import ufbx."""
    return subprocess.run([_get_interpreter(), "-c", "import ufbx"], capture_output=True).returncode == 0


def _run_worker(path: Path, times: ArrayLike, animation: str | None) -> dict[str, Any]:
    request = {"path": str(path), "times": np.asarray(times, float).tolist(), "animation": animation}
    command = [_get_interpreter(), "-P", str(Path(__file__).with_name("ufbx_worker.py"))]
    return json.loads(subprocess.check_output(command, input=json.dumps(request).encode(), timeout=300))


def compute_ufbx_positions(path: Path, times: ArrayLike, animation: str | None = None) -> dict[str, Array]:
    """Return ufbx's world positions [T, 3] by node name, in the units and axes of the file at `path`.

    `times` [T] are seconds from the clip's first frame. `animation` names a stack; the default is the first
    that has keys. Each time holds a copy of the scene in memory, so pass at most a few hundred.
    """
    return {name: np.array(rows) for name, rows in _run_worker(path, times, animation)["positions"].items()}


def measure_max_error_mm(path: Path) -> tuple[float, str]:
    """Return the largest distance between a node's position and ufbx's, and that node's name.

    It covers up to `_MAX_SAMPLE_COUNT` frames, and as many times between frames.
    """
    file = FbxScene(path.read_bytes())
    frames = file.animation.times if len(file.animation.times) else np.zeros(1)
    times = frames[:: -(-len(frames) // _MAX_SAMPLE_COUNT)]
    times = np.concatenate([times, times + 0.37 / file.animation.fps])
    response = _run_worker(path, times - frames[0], None)
    names = [node.name for node in file.nodes]
    indices = [index for index, name in enumerate(names) if names.count(name) == 1]
    actual = file.scene.compute_world_matrices(indices, file.animation, times)[..., :3, 3]
    expected = np.stack([response["positions"][names[index]] for index in indices], axis=1)
    errors = np.linalg.norm(actual - expected, axis=-1).max(axis=0) * response["metres_per_unit"] * 1000
    return float(errors.max()), names[indices[errors.argmax()]]


def main() -> int:
    """Print each file's largest error, and return 1 if any exceeds the tolerance."""
    parser = argparse.ArgumentParser(description="Compare FBX node positions with ufbx.")
    parser.add_argument("paths", nargs="+", type=Path, metavar="PATH", help="an FBX file or a directory")
    errors = []
    for root in parser.parse_args().paths:
        for path in sorted(root.rglob("*.fbx", case_sensitive=False)) if root.is_dir() else [root]:
            error_mm, node_name = measure_max_error_mm(path)
            errors.append(error_mm)
            print(f"{error_mm:10.4f} mm  {path.name}: {node_name}", flush=True)
    return int(not all(error <= _TOLERANCE_MM for error in errors))


if __name__ == "__main__":
    sys.exit(main())
