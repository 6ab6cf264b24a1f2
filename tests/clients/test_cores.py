"""One set of tests for the C#, C++ and web clients."""

import json
import re
from pathlib import Path

import msgspec
import numpy as np
import pytest

import signcast
from engines.evaluation.metrics import JointTrajectories, compute_metrics, summarize_metrics
from engines.motion.skin import Mesh
from realtime.protocols import messages
from realtime.protocols import websocket as wire
from realtime.protocols.types import Face, OutputFrame, State
from realtime.runtime.auth import Tokens
from realtime.transports.hello_parser import parse_hello
from signcast import Clip, Receiver, Rig, Source, StreamError
from tests.clients.cores import (
    WIRE_CONVERSIONS,
    receive_final_frame,
    restrict_to_language,
    run_harness,
    send_static_pose,
)
from tests.support.faces import build_face_mesh, number_shapes
from tests.support.rigs import add_skin, compute_max_angle_degrees, slice_clip
from tests.support.servers import run_server_process, run_test_server, wait_until
from tests.support.toolchains import ROOT

VECTORS = json.loads((Path(__file__).parent / "vectors.json").read_text())


def assert_pose_matches(core, pose, expected):
    axes = WIRE_CONVERSIONS[core.language]
    assert pose["root"] == pytest.approx(axes.convert_positions(expected["root"]), abs=1e-5)
    assert compute_max_angle_degrees(pose["rotations"], axes.convert_rotations(expected["rotations"])) < 0.01
    assert pose["face"] == pytest.approx(expected["face"], abs=1e-5)


def test_client_decodes_and_interpolates_test_vectors(core):
    for vector in VECTORS["frames"]:
        pose, expected = core.request_pose("decode", bytes=[*bytes.fromhex(vector["hex"])]), vector["frame"]
        assert_pose_matches(core, pose, expected)
        assert (pose["state"], pose["latency_ms"]) == (expected["state"], expected["latency_ms"])
        assert pose["time"] == pytest.approx(expected["time"], abs=2e-6)
    for vector in VECTORS["not_frames"]:
        assert core.request_pose("decode", bytes=[*bytes.fromhex(vector["hex"])]) == {"type": "pose"}
    for step in VECTORS["playout"]:
        if "hex" in step:
            core.request_pose("decode", bytes=[*bytes.fromhex(step["hex"])], now=step["now"])
        else:
            assert_pose_matches(core, core.request_pose("sample", timestamp=step["timestamp"]), step["frame"])


def test_python_codec_matches_test_vectors():
    for vector in VECTORS["frames"]:
        state, timestamp, latency, root, rotations, face = vector["frame"].values()
        names, data = ("a",) * len(face), bytes.fromhex(vector["hex"])
        output = OutputFrame(
            timestamp, np.float32([*root, *np.ravel(rotations)]), Face(names, face), State(state), latency
        )
        assert wire.encode_output(output) == data
        decoded = wire.decode_from_server(data, names)
        assert (decoded.time, decoded.state, decoded.latency_ms) == (timestamp, state, latency)
        assert [*decoded.root, *decoded.rotations.flat, *decoded.face.weights] == pytest.approx(
            [*root, *np.ravel(rotations), *face]
        )
    for vector in VECTORS["not_frames"]:
        with pytest.raises(StreamError, match="not a frame"):
            wire.decode_from_server(bytes.fromhex(vector["hex"]))


def test_fingertip_positions_match_server_output(core, character, short):
    rotations, root = short.rotations[40], short.root[40] + [0.3, 0, 0.1]
    with (
        run_test_server({"a": character}) as server,
        Receiver(server.get_url()) as receiver,
        Source(short.rig, server.get_url(), face=["jawOpen"]) as source,
    ):
        core.connect(server.get_url(), character, face=["Mouth", "Jaw_Open"])
        core.wait_for_message("state", kind="waiting")
        pose = send_static_pose(core, source, rotations, root, [0.75])
        reference = [receiver.receive(5) for _ in range(12)][-1]
    points = character.world_points(reference.rotations, reference.root)
    assert (
        np.linalg.norm(points["leftIndexTip"] - root - (points["rightIndexTip"] - root) * [-1, 1, 1]) > 0.05
    )
    expected = core.axes.convert_positions([points[tip] for tip in character.tips])
    millimetre = np.linalg.norm(core.axes.convert_positions([0.001, 0, 0]))
    max_error = np.linalg.norm(core.compute_fingertip_positions(character, pose) - expected, axis=1).max()
    assert max_error < millimetre
    assert (pose["hips"], pose["names"], pose["face"]) == (character.bones["hips"], ["Jaw_Open"], [0.75])
    assert pose["latency_ms"] > 1000 / 60


def get_declared_rig(core, rig):
    with run_test_server({"a": rig}) as server:
        text = core.connect(server.get_url(), rig)
        core.wait_for_message("state", kind="waiting")
    hello = msgspec.convert(json.loads(text) | {"version": 1}, messages.ReceiverHello)
    return messages.to_rig(hello.skeleton, hello.skin), hello


def compute_contact_metrics(clip, rig):
    summary = summarize_metrics(
        [compute_metrics(JointTrajectories(clip), JointTrajectories(signcast.retarget(clip, rig)))]
    )
    return [summary["contact_mm"], summary["body_gap_percent"]]


def test_declared_rig_matches_original_contact_metrics(core, character, signing):
    clip, (declared, _) = signing.wearing(add_skin(signing.rig)), get_declared_rig(core, character)
    assert compute_contact_metrics(clip, declared) == pytest.approx(
        compute_contact_metrics(clip, character), abs=0.03
    )


def test_declared_face_mesh_identifies_numbered_shapes(core, character):
    face, numbers = number_shapes(build_face_mesh(2), seed=3)  # Dense enough to be subsampled.
    head, vertex_count = character.bones["head"], len(face.vertices)
    joints, weights = (
        np.zeros((vertex_count, character.mesh.joints.shape[1]), kind) for kind in (int, float)
    )
    joints[:, 0], weights[:, 0] = head, 1
    face_skin = Mesh(
        face.vertices + character.rest_positions[head] + [0, 0.08, 0.1], face.triangles, joints, weights
    )
    mesh = Mesh.join([face_skin, character.mesh])
    rig = Rig(character.names, character.parents, character.offsets, character.rest_rotations, mesh=mesh)
    deltas = [
        {"name": name, "vertex": int(vertex), "delta": delta}
        for name, shape in face.shapes.items()
        for vertex, delta in zip(shape.indices, core.axes.convert_positions(shape.deltas), strict=True)
    ]
    with run_test_server({"a": rig}) as server:
        text = core.connect(server.get_url(), rig, face=[*face.shapes], deltas=deltas)
        core.wait_for_message("state", kind="waiting")
    hello = json.loads(text) | {"type": "receiver", "version": 1}
    assert 3000 < len(hello["face_mesh"]["vertices"]) < 4010
    table = parse_hello(json.dumps(hello), Tokens()).rig.face_semantics.export_table()
    assert table == {number: {name: 1} for name, number in numbers.items()}


def test_dense_mesh_is_decimated_to_vertex_limit(core, character):
    mesh = character.mesh
    while len(mesh.vertices) < 60_000:
        a, b, c = mesh.triangles.T
        centroid_indices = len(mesh.vertices) + np.arange(len(a))
        extended_tables = [np.vstack([table, table[a]]) for table in (mesh.joints, mesh.weights)]
        fans = np.vstack([np.column_stack([*edge, centroid_indices]) for edge in ((a, b), (b, c), (c, a))])
        mesh = Mesh(
            np.vstack([mesh.vertices, mesh.vertices[mesh.triangles].mean(axis=1)]), fans, *extended_tables
        )
    dense = Rig(character.names, character.parents, character.offsets, character.rest_rotations, mesh=mesh)
    declared, hello = get_declared_rig(core, dense)
    assert 25_000 < len(hello.skin.vertices) <= 50_000
    surface_points = declared.surface.points * declared.metres_per_unit
    assert (
        np.median(np.linalg.norm(surface_points - character.surface.points, axis=1)) < 0.01
    )  # Sample spacing.


def test_client_plays_and_cancels_utterances(core, character, lexicon, short):
    caption = '2027-01-05T10:00:00Z "é" 手'
    with run_test_server({"a": character}, lexicon=lexicon) as server, Receiver(server.get_url()) as receiver:
        core.connect(server.get_url(), character)
        core.send_command("speed", speed=2)
        core.send_command("play", glosses=["HELLO", "BYE"], caption=caption)
        core.wait_for_message("marker", kind="finished")
        assert [message["text"] for message in core.received_messages if message["type"] == "marker"] == [
            "1",
            caption,
            "HELLO",
            "BYE",
            "1",
        ]
        assert [message["kind"] for message in core.received_messages if message["type"] == "utterance"] == [
            "queued",
            "started",
            "finished",
        ]
        core.send_command("play", glosses=["NOPE"])
        assert "NOPE" in core.wait_for_message("utterance", kind="refused", id="2")["text"]
        core.send_command("play", glosses=["HELLO"] * 20)
        core.wait_for_message("utterance", kind="started", id="3")
        core.send_command("cancel")
        core.wait_for_message("utterance", kind="cancelled", id="3")

        core.wait_for_message("state", kind="resting")
        reference = signcast.retarget(slice_clip(short, 40, 41), character)
        frame = {
            "rotations": core.axes.convert_rotations(reference.rotations[0]),
            "root": core.axes.convert_positions(reference.root[0]),
        }
        core.send_command("clip", frames=[frame] * 40)
        final_frame = receive_final_frame(receiver, "4")
    fingertip_joints = [character.bones[bone] for bone in ("leftIndexDistal", "rightIndexDistal")]
    world_rotations = [
        character.tree.compute_world_rotations(rotations)[fingertip_joints]
        for rotations in (final_frame.rotations, reference.rotations[0])
    ]
    assert compute_max_angle_degrees(*world_rotations) < 1


def test_token_is_required_and_limits_permissions(harness, character, lexicon):
    with run_test_server({"a": character}, lexicon=lexicon, tokens=Tokens("publish", "watch")) as server:
        with run_harness(*harness) as core:
            core.connect(server.get_url(), character, token="wrong")
            assert "token" in core.wait_for_message("error")["text"]
            core.wait_for_message("state", kind="refused")
        for token, expected_kind in (("watch", "refused"), ("publish", "finished")):
            with run_harness(*harness) as core:
                core.connect(server.get_url(), character, token=token)
                core.send_command("play", glosses=["HELLO"])
                core.wait_for_message("utterance", kind=expected_kind)
                assert {"type": "state", "kind": "waiting"}.items() <= core.received_messages[1].items()


def test_client_reconnects_after_server_restart(core, character, lexicon, tmp_path):
    with run_server_process("--lexicon", tmp_path) as server:
        core.connect(server.get_url(), character)
        core.send_command("play", glosses=["HELLO"] * 20, caption="Hello")
        core.wait_for_message("marker", kind="caption", text="Hello")
    core.wait_for_message("utterance", kind="lost", id="1")
    core.wait_for_message("state", kind="connecting")
    core.wait_for_message("marker", kind="caption", text="")
    core.send_command("style", name="calm")
    with run_test_server({"a": character}, demo=True, port=server.port) as restarted_server:
        core.wait_for_message("state", kind="live")
        group = restarted_server.registry.streams["default"].group
        wait_until(lambda: [pipeline.config.style.strength for pipeline in group.avatars] == [0.5])


@restrict_to_language("csharp")
def test_unity_client_does_not_allocate_per_frame(core, character, short):
    timecodes = [signcast.Marker(frame / 60, "timecode", f"10:00:00:{frame}") for frame in range(len(short))]
    timecoded_clip = Clip(
        short.rig, 60, short.rotations, short.root, {"jawOpen": np.ones(len(short))}, timecodes
    )
    with (
        run_test_server({"a": character}) as server,
        Source(short.rig, server.get_url(), face=["jawOpen"]) as source,
    ):
        core.connect(server.get_url(), character)
        core.wait_for_message("state", kind="waiting")
        source.play(timecoded_clip, window=2)
        core.send_command("allocate")
        source.play(*[timecoded_clip] * 3, window=2)
        allocation = core.wait_for_message("allocated")
    assert allocation["seconds"] > 2
    assert allocation["bytes"] < 24 * 60 * allocation["seconds"]  # One minimal object per frame.


@restrict_to_language("cpp")
def test_unreal_client_parses_timecodes(core):
    for text, parts in {"10:02:03:59": [10, 2, 3, 59, 0], "01:00:09;08": [1, 0, 9, 8, 1], "1:2": []}.items():
        core.send_command("timecode", text=text)
        assert core.wait_for_message("timecode")["parts"] == parts


@restrict_to_language("csharp")
def test_unity_client_removes_only_a_deformer_prefix(core):
    cases = [
        (
            ["blendShape1.jawOpen", "blendShape1.aa", "blendShape1.brow.L"],
            ["jawOpen", "aa", "brow.L"],
            [0, -1, 1],
        ),
        (["brow.L", "brow.R"], None, [1, -1]),
        (["brow.Left", "brow.Right"], None, [-1, -1]),
        (["eye.L", "brow.inner.L", "first.jawOpen"], None, [-1, -1, 0]),
        ([], None, []),
    ]
    for names, expected_names, expected_indices in cases:
        core.send_command("face_names", names=names, driven=["jawOpen", "brow.L", "L"])
        result = core.wait_for_message("face_names")
        assert (result["names"], result["indices"]) == (expected_names or names, expected_indices)


def test_duplicate_face_names_do_not_count_toward_the_limit(core, character):
    names = [f"shape{index}" for index in range(200)]
    with run_test_server({"a": character}) as server:
        text = core.connect(server.get_url(), character, face=[*names, *names, "jawOpen"])
    assert sorted(json.loads(text)["face"]) == sorted([*names, "jawOpen"])


def test_unity_assets_have_unique_guids():
    package = ROOT / "clients/unity"
    assets = [path for path in package.rglob("*") if path.suffix != ".meta" and "~" not in str(path)]
    guids = {re.search("guid: (.{32})", Path(f"{asset}.meta").read_text())[1] for asset in assets}
    assert len(guids) == len(assets)


def test_unreal_plugin_has_one_runtime_module():
    plugin = json.loads((ROOT / "clients/unreal/Signcast.uplugin").read_text())
    assert [module["Type"] for module in plugin["Modules"]] == ["Runtime"]
