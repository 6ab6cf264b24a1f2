"""Reads a clip's joint positions with an independent reader: ufbx for FBX, three.js for glTF and BVH."""

import json
import subprocess
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.ufbx_peer import compute_ufbx_positions
from engines.common.types import Array
from engines.evaluation.metrics import JointTrajectories
from engines.motion import quaternion as quat
from engines.motion.clip import Clip
from engines.motion.humanoid import INDEX, POINTS
from engines.motion.rig import Rig

_SCRIPT_PATH = Path(__file__).parents[1] / "tests" / "peers" / "trajectories.js"
_UFBX_BATCH_SIZE = 100
PEER_SUFFIXES = (".fbx", ".glb", ".gltf", ".bvh")
_AXIS_ROTATIONS = np.array(
    [
        np.stack([x, y, np.cross(x, y)])
        for x in (*np.eye(3), *-np.eye(3))
        for y in (*np.eye(3), *-np.eye(3))
        if not x @ y
    ]
)


class PeerComparison(NamedTuple):
    """An independent reader's positions for a clip, without its reference frames."""

    points: Array
    """[T, points, 3], as `JointTrajectories.points`, which fills in what the file has no node for."""
    errors_mm: dict[str, float]
    """By point name, the largest distance from the clip's position."""


def compare_with_peer(path: Path, clip: Clip, trajectories: JointTrajectories) -> PeerComparison:
    """Compare `clip`, loaded from `path`, and its `trajectories` with the independent reader.

    The reader's positions are first rotated by the multiple of 90 degrees that fits best, since the clip
    may have been stood up.
    """
    rig, names = clip.rig, _find_node_names(clip.rig)
    take = np.setdiff1d(np.arange(len(clip)), clip.reference_frames)
    positions = _read_positions(path, clip, np.arange(len(clip)).clip(take[0], take[-1]) / clip.fps, names)
    point_names = [point for point, name in names.items() if name in positions]
    indices = [INDEX[point] for point in point_names]
    actual = trajectories.points[:, indices]
    expected = np.stack([positions[names[point]] for point in point_names], axis=1)
    actual_from_hips = quat.rotate(quat.inverse(rig.upright), actual - actual[:, :1])
    covariance = np.einsum("tpi,tpj->ij", actual_from_hips, expected - expected[:, :1])
    expected = quat.rotate(
        rig.upright, expected @ _AXIS_ROTATIONS[(_AXIS_ROTATIONS * covariance).sum((1, 2)).argmax()].T
    )
    errors = quat.length(actual - expected)[..., 0].max(axis=0) * rig.metres_per_unit * 1000
    points = trajectories.points.copy()
    points[:, indices] = expected
    for tip, (joint, _) in rig.tips.items():
        if tip not in point_names:
            distal = rig.owners[joint]
            points[:, INDEX[tip]] += points[:, distal] - trajectories.points[:, distal]
    return PeerComparison(points, dict(zip(point_names, errors.tolist(), strict=True)))


def _find_node_names(rig: Rig) -> dict[str, str]:
    """Return node names by point name, hips first, for bones and fingertips with a uniquely named node."""
    joints = dict(rig.bones)
    for tip, (joint, offset) in rig.tips.items():
        for child in rig.tree.list_children(joint):
            if np.array_equal(rig.offsets[child], offset):
                joints[tip] = child
    names = {point: rig.names[joints[point]] for point in POINTS if point in joints}
    return {point: name for point, name in names.items() if rig.names.count(name) == 1}


def _read_positions(path: Path, clip: Clip, times: Array, names: dict[str, str]) -> dict[str, Array]:
    """Return world positions [T, 3] by node name, at `times` [T] in seconds from the first frame."""
    animations = [*clip.played_animation_names]
    if path.suffix.lower() == ".fbx":
        batches = [
            compute_ufbx_positions(
                path, times[start : start + _UFBX_BATCH_SIZE], next(iter(animations), None)
            )
            for start in range(0, len(times), _UFBX_BATCH_SIZE)
        ]
        return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
    if path.suffix.lower() == ".bvh":  # three.js uses the rounded frame time that the file declares.
        times = times * clip.fps * float(path.read_text("utf-8").split("Time:")[1].split()[0])
    request = {
        "path": str(path),
        "animations": animations,
        "times": times.tolist(),
        "names": [*names.values()],
    }
    output = subprocess.check_output(
        ["node", _SCRIPT_PATH], input=json.dumps(request), text=True, timeout=300
    )
    return {name: np.array(rows) for name, rows in json.loads(output.splitlines()[-1]).items()}
