"""Fuzz cases for face meshes, face maps and Live Link Face takes."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from engines.face.mesh import FaceMesh
from engines.face.names import ARKIT
from engines.formats.bone_map_file import read_map_file
from engines.formats.livelink_csv import read_face_take
from engines.formats.registry import read_clip
from engines.motion.clip import Pose
from engines.motion.rig import Rig
from engines.retarget.face_map import FaceMap
from realtime.protocols import messages
from realtime.protocols import websocket as wire
from realtime.runtime.auth import Tokens
from realtime.transports.hello_parser import parse_hello
from tests.fuzzing.campaign import Case
from tests.fuzzing.invariants import check_finite
from tests.fuzzing.samples import MINIMAL_RIG, SIGNING_CLIP
from tests.support.faces import build_face_mesh, number_shapes, write_face_glb


def _check_face_map(rig: Rig, names: list[str]) -> None:
    """Map `names` to ARKit's and back, and assert that the weights are finite."""
    pose = Pose(rig.rest_rotations.copy(), rig.standing_root)
    for curves, shapes in ((names, ARKIT), (ARKIT, names)):
        check_finite(FaceMap(curves, rig, rig, shapes).apply(np.ones(len(curves)), pose, pose))


def build_face_cases() -> list[Case]:
    """Return cases for a hello's and a glTF file's face mesh, a face map, and a CSV take."""
    face = build_face_mesh(7)
    shapes = {name: face.shapes[name] for name in ("eyeBlinkLeft", "eyeBlinkRight", "jawOpen", "browInnerUp")}
    face = number_shapes(FaceMesh(face.vertices, face.triangles, shapes), seed=0)[0]
    hello = messages.SourceHello(1, messages.to_skeleton(MINIMAL_RIG), face_map={"a": "0"})
    hello.face_mesh = messages.FaceMeshMessage(
        face.vertices.round(3).tolist(),
        {n: messages.BlendShapeMessage(i.tolist(), d.round(4).tolist()) for n, (i, d) in face.shapes.items()},
    )
    with TemporaryDirectory() as directory:
        glb = write_face_glb(Path(directory, "face.glb"), SIGNING_CLIP.rig, face).read_bytes()

    def feed_hello(data: bytes) -> None:
        if rig := parse_hello(data.decode(errors="replace"), Tokens()).rig:
            _check_face_map(rig, ["a", *face.shapes])

    def feed_glb(data: bytes) -> None:
        rig = read_clip(data, Path(__file__).with_name("sample.glb"), {}).rig
        _check_face_map(rig, [*rig.face_names])

    def feed_map(data: bytes) -> None:
        rig, table = MINIMAL_RIG.copy_for_streaming(), read_map_file(data).face
        rig.face_semantics = rig.face_semantics.with_overrides(table)
        _check_face_map(rig, [*table])

    def feed_take(data: bytes) -> None:
        times, curves = read_face_take(data)
        check_finite(times, *curves.values())

    face_map = {"signcast_map": 2, "face": {"a": {"jawOpen": 1, "cheekPuff": 0.5}, "b": "a", "c": {}}}
    take = b"Timecode,BlendShapeCount,JawOpen\n10:00:00:59.000,61,0.5\n10:00:01:00.000,61,0.25\n"
    return [
        Case("hello", wire.encode_message(hello).encode(), feed_hello, 10),
        Case("gltf", glb, feed_glb, 2),
        Case("map", json.dumps(face_map).encode(), feed_map, 20),
        Case("take", take, feed_take, 40),
    ]
