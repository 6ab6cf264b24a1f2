"""A face with numbered blend shapes, from a file to an avatar: by command, and live."""

import json
import pickle
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from websockets.sync.client import connect

from engines.common.errors import SigncastError
from engines.face.mesh import FaceMesh
from engines.retarget.face_coverage import FaceCoverage
from engines.synthesis.sign import Sign
from realtime.protocols import messages
from realtime.protocols import websocket as wire
from realtime.streaming.settings import VmcIn
from signcast import Clip, Receiver, Source, load, retarget, save
from signcast.cli import main
from tests.support.faces import build_face_mesh, number_shapes, write_face_glb
from tests.support.fbx_files import build_document, build_skinned_records, encode_binary_fbx
from tests.support.rigs import add_skin
from tests.support.servers import run_test_server

FACE = build_face_mesh(3.5)
_BROW = FACE.shapes["browInnerUp"]
_SHAPES = FACE.shapes | {"odd": _BROW._replace(deltas=_BROW.deltas[:, [1, 0, 2]])}
SIGNER_FACE, SIGNER_NUMBERS = number_shapes(FaceMesh(FACE.vertices, FACE.triangles, _SHAPES), seed=4)
AVATAR_FACE, AVATAR_NUMBERS = number_shapes(FACE.transform(lambda points: points * [1.1, 0.95, 1]), seed=2)
WEIGHTS = {name: (index + 1) / 32 for index, name in enumerate(FACE.shapes)}
SIGNER_WEIGHTS = {SIGNER_NUMBERS[name]: weight for name, weight in (WEIGHTS | {"odd": 0.9}).items()}
EXPECTED_WEIGHTS = pytest.approx({AVATAR_NUMBERS[name]: weight for name, weight in WEIGHTS.items()})


@pytest.fixture
def signer_path(avatar, tmp_path):
    """A clip in which each weight of `SIGNER_WEIGHTS` rises from 0."""
    rig = load(write_face_glb(tmp_path / "signer.glb", avatar, SIGNER_FACE)).rig
    face = {name: np.linspace(0, weight, 5) for name, weight in SIGNER_WEIGHTS.items()}
    pose = np.tile(rig.rest_rotations, (5, 1, 1)), np.tile(rig.standing_root, (5, 1))
    save(Clip(rig, 30, *pose, face), path := tmp_path / "clip.glb")
    return path


@pytest.fixture
def avatar_path(avatar, tmp_path):
    return write_face_glb(tmp_path / "avatar.glb", avatar, AVATAR_FACE)


def get_last_weights(clip):
    return {name: curve[-1] for name, curve in clip.face.items() if curve[-1]}


def receive_face(receiver, source, rig):
    """Send `SIGNER_WEIGHTS` until a frame with a face arrives, and return that face."""
    for index in range(200):
        source.send(index / 30, rig.rest_rotations, rig.standing_root, [*SIGNER_WEIGHTS.values()])
        frame = receiver.receive(0.1)
        if frame and frame.face.names:
            return frame.face
    raise TimeoutError("no frame with a face arrived")


def test_retarget_maps_numbered_shapes_and_reports_the_rest(signer_path, avatar_path, tmp_path, caplog):
    assert SIGNER_NUMBERS["odd"] in AVATAR_NUMBERS.values()
    main(["retarget", str(signer_path), "--avatar", str(avatar_path), "-o", str(tmp_path / "out.glb")])
    assert get_last_weights(load(tmp_path / "out.glb")) == EXPECTED_WEIGHTS
    assert f"no match for '{SIGNER_NUMBERS['odd']}'" in caplog.text
    main(["retarget", str(signer_path), "--avatar", str(avatar_path), "-o", str(tmp_path / "out.bvh")])
    assert "BVH stores no face curves" in caplog.text


def test_same_head_keeps_even_unmatched_shapes(signer_path):
    result = retarget(load(signer_path), load(signer_path).rig)
    assert get_last_weights(result) == pytest.approx(SIGNER_WEIGHTS)


def test_fbx_shapes_match_in_the_bind_pose(avatar, tmp_path):
    objects, connections = build_skinned_records(rig := add_skin(avatar))
    polygons = np.column_stack([FACE.triangles[:, :2], ~FACE.triangles[:, 2]])
    to_z_up = np.array([[1.0, 0, 0], [0, 0, 1], [0, -1, 0]])  # The cluster's matrix rotates it back.
    inverse_bind, bind = np.eye(4), np.eye(4)
    inverse_bind[:3, :3], bind[:3, 3] = to_z_up, rig.rest_positions[head := rig.bones["head"]]
    cluster = {"Indexes": np.arange(len(FACE.vertices)), "Weights": np.ones(len(FACE.vertices))}
    cluster |= {"Transform": inverse_bind.T, "TransformLink": bind.T}
    geometry = ("Vertices", [FACE.vertices @ to_z_up]), ("PolygonVertexIndex", [polygons])
    objects += [("Geometry", [5000, "", "Mesh"], *geometry), ("Deformer", [5001, "", "BlendShape"])]
    objects += [("Deformer", [5002, "", "Skin"])]
    objects += [("Deformer", [5003, "", "Cluster"], *((key, [rows]) for key, rows in cluster.items()))]
    links = [(5001, 5000), (5002, 5000), (5003, 5002), (head + 1, 5003)]
    for index, (indices, deltas) in enumerate(FACE.shapes.values()):
        shape = ("Indexes", [indices]), ("Vertices", [deltas @ to_z_up])
        objects += [("Deformer", [6000 + index, str(index), "BlendShapeChannel"])]
        objects += [("Geometry", [7000 + index, "", "Shape"], *shape)]
        links += [(6000 + index, 5001), (7000 + index, 6000 + index)]
    connections += [("C", ["OO", *link]) for link in links]
    (path := tmp_path / "face.fbx").write_bytes(encode_binary_fbx(build_document(objects, connections)))
    semantics = pickle.loads(pickle.dumps(load(path).rig)).face_semantics
    assert semantics.export_table() == {str(index): {name: 1} for index, name in enumerate(FACE.shapes)}


def test_evaluate_reports_carried_motion_by_region(signer_path, avatar_path, capsys):
    main(["evaluate", str(signer_path), "--avatar", str(avatar_path), "--method", "copy", "--json"])
    summary, total = json.loads(capsys.readouterr().out), sum(SIGNER_WEIGHTS.values())
    assert summary["face_lost"] == [SIGNER_NUMBERS["odd"]]
    assert summary["face_carried"]["all"] == pytest.approx(1 - 0.9 / total)
    assert (summary["face_carried"]["lids"], summary["face_carried"]["gaze"]) == (pytest.approx(1), None)


def test_inspect_shows_meanings_and_saves_an_editable_map(signer_path, avatar_path, tmp_path, capsys):
    map_path, picture_path = tmp_path / "map.json", tmp_path / "face.png"
    main(["inspect", str(signer_path), "--save-map", str(map_path), "--face-picture", str(picture_path)])
    lines = {line.split()[0]: line for line in capsys.readouterr().out.splitlines() if line}
    assert lines[f'"{SIGNER_NUMBERS["jawOpen"]}"'].endswith("%  jawOpen")
    assert "unmapped" in lines[f'"{SIGNER_NUMBERS["odd"]}"']
    assert Image.open(picture_path).size == (8 * 220, 3 * 254)
    contents = json.loads(map_path.read_text())
    assert (contents["signcast_map"], contents["face"][SIGNER_NUMBERS["odd"]]) == (2, {})
    contents["face"] |= {SIGNER_NUMBERS["odd"]: {"jawOpen": 0.5}, SIGNER_NUMBERS["jawOpen"]: {}}
    map_path.write_text(json.dumps(contents))
    weights = get_last_weights(retarget(load(signer_path, bone_map=map_path), load(avatar_path).rig))
    assert weights[AVATAR_NUMBERS["jawOpen"]] == pytest.approx(0.45)


@pytest.mark.parametrize(
    ("version", "face", "message"),
    [
        (1, {"0": {}}, "needs a signcast_map of 2"),
        (2, {"0": {"jawOpn": 1}}, "expected an ARKit name"),
        (2, {"0": {"jawOpen": -1}}, "expected 0 to 10"),
        (2, {"0": "1", "1": "0"}, "expected the name of a main shape"),
    ],
)
def test_invalid_face_map_raises_an_error(avatar_path, tmp_path, version, face, message):
    (path := tmp_path / "map.json").write_text(json.dumps({"signcast_map": version, "face": face}))
    with pytest.raises(SigncastError, match=message):
        load(avatar_path, bone_map=path)


def test_part_follows_its_main_shape_and_is_not_counted_twice(signer_path, avatar_path, tmp_path):
    (path := tmp_path / "map.json").write_text('{"signcast_map": 2, "face": {"a": {"jawOpen": 1}, "b": "a"}}')
    clip, avatar = load(signer_path, bone_map=path), load(avatar_path, bone_map=path).rig
    named_avatar = load(avatar_path).rig
    avatar.face_names, ramp = ("a", "b"), np.linspace(0, 0.5, 5)
    assert get_last_weights(retarget(replace(clip, face={"jawOpen": ramp}), avatar)) == {"a": 0.5, "b": 0.5}
    result = retarget(replace(clip, face={"a": ramp, "b": ramp}), named_avatar)
    assert get_last_weights(result) == {AVATAR_NUMBERS["jawOpen"]: 0.5}


def test_signer_lends_its_face_map_to_a_clip_without_a_mesh(signer_path, avatar, avatar_path):
    clip = load(signer_path)
    bare_clip = replace(retarget(replace(clip, face={}), avatar, "copy"), face=clip.face)
    assert get_last_weights(retarget(bare_clip.wearing(clip.rig), load(avatar_path).rig)) == EXPECTED_WEIGHTS


def test_queued_sign_needs_no_face_map(signer_path):
    expected = WEIGHTS | {f"{SIGNER_NUMBERS['odd']} (unmatched)": 0.9}
    assert get_last_weights(Sign.from_clip(load(signer_path)).clip) == pytest.approx(expected)


@pytest.mark.parametrize("scheme", ["ws", "vmc", "osc"])
def test_numbered_shapes_map_live(signer_path, avatar_path, scheme, caplog):
    rig = load(signer_path).rig
    with run_test_server({"a": load(avatar_path).rig}, vmc_in=[VmcIn(0)]) as server:
        url = server.get_url() if scheme == "ws" else f"{scheme}://127.0.0.1:{server.osc_ports[0]}"
        with Receiver(server.get_url()) as receiver, Source(rig, url, face=[*SIGNER_WEIGHTS]) as source:
            face = receive_face(receiver, source, rig)
    assert dict(zip(face.names, face.weights, strict=True)) == EXPECTED_WEIGHTS
    assert [name.split()[0] for name in face.lost] == [SIGNER_NUMBERS["odd"]]
    assert f"no match for the face curves '{SIGNER_NUMBERS['odd']}" in caplog.text


def test_server_signer_explains_a_vmc_senders_numbers(signer_path, avatar, avatar_path):
    vmc_in = [VmcIn(0, signer=load(signer_path).rig)]
    with (
        run_test_server({"a": avatar}, vmc_in=vmc_in) as server,
        Receiver(server.get_url(), load(avatar_path).rig) as receiver,
        Source(avatar, f"vmc://127.0.0.1:{server.osc_ports[0]}", face=[*SIGNER_WEIGHTS]) as source,
    ):
        face = receive_face(receiver, source, avatar)
    assert dict(zip(face.names, face.weights, strict=True)) == EXPECTED_WEIGHTS


@pytest.mark.parametrize("index_offset", [0, 10_000])
def test_declared_face_mesh_is_matched_or_rejected(avatar, index_offset):
    shapes = {
        name: messages.BlendShapeMessage((indices + index_offset).tolist(), deltas.tolist())
        for name, (indices, deltas) in AVATAR_FACE.shapes.items()
    }
    hello = messages.ReceiverHello(1, skeleton=messages.to_skeleton(avatar), face=tuple(shapes))
    hello.face_mesh = messages.FaceMeshMessage(AVATAR_FACE.vertices.tolist(), shapes)
    with run_test_server({"a": avatar}) as server, connect(server.get_url(), proxy=None) as client:
        client.send(wire.encode_message(hello))
        if index_offset:
            assert "indices below" in json.loads(client.recv(20))["message"]
            return
        assert json.loads(client.recv(20))["type"] == "ready"
        with Source(avatar, server.get_url(), face=["browDownLeft"]) as source:
            source.send(0, avatar.rest_rotations, avatar.standing_root, [1])
            while '"face"' not in str(message := client.recv(20)):
                pass
    assert json.loads(message)["names"] == [AVATAR_NUMBERS["browDownLeft"]]


@pytest.mark.parametrize(
    "name",
    ["ngt-skin/medicijn_250507_6", "unreal-export/M20260302_5733_260529_0", "galt-skin/galtis_hello"],
)
def test_real_clip_drives_an_arkit_avatar(data, name):
    avatar = load(data / "rigs/rocketbox/ananya.glb").rig
    coverage = FaceCoverage().add_clip(load(data / "signing" / f"{name}.fbx"), avatar)
    assert coverage.compute_fractions()["all"] >= 0.9
