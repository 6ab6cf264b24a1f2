"""Matches real heads by geometry alone, and counts the shapes that get the meaning that their names give.

The argument is the data directory. It also times the matching of a head of 50,000 vertices.
"""

import sys
import time
from collections.abc import Callable
from pathlib import Path

import signcast
from engines.face.geometry_match import match_shapes
from engines.face.mesh import FaceMesh
from engines.face.name_match import match_name
from engines.face.names import ARKIT
from engines.retarget.face_coverage import FaceCoverage

_AVATAR = "rigs/rocketbox/ananya.glb"
_NGT, _GALT = "signing/ngt-skin/medicijn_250507_6.fbx", "signing/galt-skin/galtis_hello.fbx"
_UNREAL = "signing/unreal-export/M20260302_5733_260529_0.fbx"
_TIMED_VERTEX_COUNT = 50_000
# The NGT head is a Ready Player Me avatar, whose shapes are numbered in this order. "*" is both sides.
_READY_PLAYER_ME = [
    name.removesuffix("*") + side
    for name in (
        *("browDown*", "browInnerUp", "browOuterUp*", "eyeSquint*", "eyeWide*", "jawForward", "jaw*"),
        *("mouthFrown*", "mouthPucker", "mouthShrugLower", "mouthShrugUpper", "noseSneer*"),
        *("mouthLowerDown*", "mouth*", "eyeLookDown*", "eyeLookUp*", "eyeLookIn*", "eyeLookOut*"),
        *("cheekPuff", "cheekSquint*", "jawOpen", "mouthClose", "mouthFunnel", "mouthDimple*"),
        *("mouthStretch*", "mouthRollLower", "mouthRollUpper", "mouthPress*", "mouthUpperUp*"),
        *("mouthSmile*", "tongueOut", "eyeBlink*"),
    )
    for side in (("Left", "Right") if name.endswith("*") else ("",))
]


def score_head(path: Path, get_true_name: Callable[[str], str]) -> None:
    """Print how the shapes in `path` are matched. `get_true_name` returns a shape's known name, or ""."""
    mesh = signcast.load(path).rig.face_semantics.read_mesh()
    assert mesh is not None
    outcomes: dict[str, list[str]] = {"correct": [], "unmapped": [], "wrong": []}
    for name, meaning in match_shapes(mesh).items():
        if expected := match_name(true_name := get_true_name(name)):
            is_correct = meaning.weights.keys() == expected.weights.keys()
            outcome = "correct" if is_correct else "wrong" if meaning.weights else "unmapped"
            outcomes[outcome].append(f"{true_name}: {'+'.join(meaning.weights)}")
    print(path.name, {outcome: len(names) for outcome, names in outcomes.items()}, outcomes["wrong"])


def time_dense_head(path: Path) -> None:
    """Print the CPU time to match the head in `path`, with its vertices repeated to a dense mesh."""
    mesh = signcast.load(path).rig.face_semantics.read_mesh()
    assert mesh is not None
    dense_mesh = FaceMesh.join([mesh] * -(-_TIMED_VERTEX_COUNT // len(mesh.vertices)))
    start = time.process_time()
    match_shapes(dense_mesh)
    seconds = time.process_time() - start
    print(f"{len(dense_mesh.vertices):,} vertices, {len(mesh.shapes)} shapes: {seconds:.2f} s")


def main(directory: Path) -> None:
    """Print the figures of docs/face.md for the data in `directory`."""
    avatar = signcast.load(directory / _AVATAR).rig
    for name in (_NGT, _UNREAL, _GALT):
        print(name, FaceCoverage().add_clip(signcast.load(directory / name), avatar).compute_fractions())
    score_head(directory / _NGT, lambda name: _READY_PLAYER_ME[int(name.split("_")[3])])
    score_head(directory / _AVATAR, lambda name: name if name in ARKIT else "")
    score_head(directory / _GALT, str)
    time_dense_head(directory / _AVATAR)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
