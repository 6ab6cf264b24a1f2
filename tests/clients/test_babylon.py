"""The Babylon.js adapter, on an exported GLB in Babylon's headless engine, against a live server."""

import json

import numpy as np
import pytest
from scipy.spatial import KDTree

import signcast
from engines.synthesis.anchoring import anchor_clip
from realtime.runtime.auth import Tokens
from realtime.transports.hello_parser import parse_hello
from signcast import Receiver, Source
from tests.clients.cores import (
    HARNESS_DIRECTORY,
    build_harness,
    receive_final_frame,
    run_harness,
    send_static_pose,
)
from tests.support.faces import build_face_mesh, number_shapes, write_face_glb
from tests.support.rigs import compute_max_angle_degrees, slice_clip
from tests.support.servers import run_test_server

FACE_MESH, SHAPE_NUMBERS = number_shapes(build_face_mesh(5), seed=3)


@pytest.fixture(scope="module")
def babylon(tmp_path_factory):
    node, _ = build_harness("web", tmp_path_factory.mktemp("babylon"))
    with run_harness("web", [node, HARNESS_DIRECTORY / "babylon.js"]) as harness:
        yield harness


@pytest.fixture(scope="module")
def exported(avatar, short, tmp_path_factory):
    """The path of an exported GLB whose face shapes are named by number, and its clip."""
    directory = tmp_path_factory.mktemp("exported")
    rig = signcast.load(write_face_glb(directory / "avatar.glb", avatar, FACE_MESH)).rig
    clip = anchor_clip(signcast.retarget(slice_clip(short, 0, 41), rig))
    signcast.save(clip, directory / "clip.glb")
    return directory / "clip.glb", clip


def connect_model(babylon, server, path, is_right_handed=False):
    """Load `path`, wait until the server accepts it, and return its declaration."""
    babylon.send_command("connect", url=server.get_url(), path=str(path), is_right_handed=is_right_handed)
    declaration = json.loads(babylon.wait_for_message("declared")["json"])
    babylon.wait_for_message("state", kind="waiting")
    return declaration


@pytest.mark.parametrize("is_right_handed", [False, True])
def test_skeleton_and_face_follow_the_server(babylon, exported, short, is_right_handed):
    path, clip = exported
    with run_test_server({"a": clip.rig}) as server:
        declaration = connect_model(babylon, server, path, is_right_handed)
        with (
            Receiver(server.get_url()) as receiver,
            Source(short.rig, server.get_url(), face=["jawOpen"]) as source,
        ):
            pose = send_static_pose(
                babylon, source, short.rotations[40], short.root[40] + [0.3, 0, 0.1], [0.75]
            )
            reference = [receiver.receive(5) for _ in range(12)][-1]
    expected = clip.rig.world_points(reference.rotations, reference.root)
    for bone, joint in clip.rig.bones.items():
        assert np.linalg.norm(pose["positions"][clip.rig.names[joint]] - expected[bone]) < 0.001, bone
    assert pose["face"][SHAPE_NUMBERS["jawOpen"]] == pytest.approx(0.75, abs=0.01)
    distances, _ = KDTree(declaration["skin"]["vertices"]).query(clip.rig.mesh.vertices)
    assert distances.max() < 1e-4
    declared_rig = parse_hello(json.dumps(declaration | {"type": "receiver", "version": 1}), Tokens()).rig
    surface_offsets = declared_rig.surface.points - clip.rig.surface.points
    assert np.median(np.linalg.norm(surface_offsets, axis=1)) < 0.01  # Sample spacing.


def test_animation_group_plays_as_an_utterance(babylon, exported):
    path, clip = exported
    with run_test_server({"a": clip.rig}) as server, Receiver(server.get_url()) as receiver:
        connect_model(babylon, server, path)
        babylon.send_command("clip")
        final_frame = receive_final_frame(receiver, "1")
    fingertip_joints = [clip.rig.bones[bone] for bone in ("leftIndexDistal", "rightIndexDistal")]
    first, last, played = (
        clip.rig.tree.compute_world_rotations(rotations)[fingertip_joints]
        for rotations in (clip.rotations[0], clip.rotations[-1], final_frame.rotations)
    )
    assert compute_max_angle_degrees(first, last) > 20
    assert compute_max_angle_degrees(played, last) < 1
    babylon.send_command("connect_to_mesh")
    assert "__root__" in babylon.wait_for_message("error")["text"]
