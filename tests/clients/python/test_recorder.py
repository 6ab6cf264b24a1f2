"""`record --avatar` writes the avatar's file, with its mesh, whether it is local or on the server."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import signcast
from realtime.transports import http_avatars
from signcast.cli import main
from tests.support.gltf_files import write_glb_file
from tests.support.rigs import add_skin, build_skinned_gltf, compute_max_angle_degrees
from tests.support.servers import run_test_server


@pytest.fixture
def record_avatar(avatar, short, tmp_path, monkeypatch):
    """A function that records take.glb with a given `--avatar`, from a server whose avatar is anna.glb."""
    monkeypatch.chdir(tmp_path)
    path = write_glb_file(tmp_path / "anna.glb", *build_skinned_gltf(add_skin(avatar), ["jawOpen"]))
    indices = np.r_[30:45, 45:30:-1]  # A jump near the end of a take would be read as reference frames.
    face = {"jawOpen": np.full(30, 0.5)}
    clip = replace(short, rotations=short.rotations[indices], root=short.root[indices], face=face)
    stop_event = threading.Event()

    def play_until_stopped(source):
        while not stop_event.is_set():
            source.play(clip)

    def record_take(avatar_argument):
        arguments = ["-o", "take.glb", "--url", url, "--seconds", "0.2", "--avatar", avatar_argument]
        with signcast.Source(clip.rig, url, face=["jawOpen"]) as source, ThreadPoolExecutor() as pool:
            pool.submit(play_until_stopped, source)
            try:
                assert main(["record", *arguments]) == 0
            finally:
                stop_event.set()
        return signcast.load("take.glb")

    with run_test_server({"anna": signcast.load(path).rig}) as server:
        url = server.get_url()
        yield record_take


@pytest.mark.parametrize("avatar_argument", ["anna.glb", "anna"])
def test_glb_has_the_mesh_and_morph_targets_of_the_avatar(record_avatar, peer, avatar_argument):
    clip, recording = record_avatar(avatar_argument), signcast.load("take.signcast")
    np.testing.assert_array_equal(clip.rig.mesh.vertices, signcast.load("anna.glb").rig.mesh.vertices)
    assert compute_max_angle_degrees(clip.rotations, recording.rotations) < 0.01
    assert recording.face["jawOpen"].max() > 0
    np.testing.assert_allclose(clip.face["jawOpen"], recording.face["jawOpen"], atol=1e-5)
    assert peer("validate.js", Path("take.glb").absolute()) == []


def test_avatar_is_downloaded_and_a_local_file_of_its_name_is_not_used(record_avatar, short):
    expected_vertices = signcast.load("anna.glb").rig.mesh.vertices
    write_glb_file(Path("anna.glb"), *build_skinned_gltf(add_skin(short.rig)))
    np.testing.assert_array_equal(record_avatar("anna").rig.mesh.vertices, expected_vertices)


def test_invalid_download_leaves_the_motion(record_avatar, caplog, monkeypatch):
    monkeypatch.setattr(http_avatars, "encode_model_file", lambda _rig: b"glTF")
    clip = record_avatar("anna")
    assert (clip.rig.mesh, len(clip)) == (None, 12)
    assert "the GLB will have no mesh" in caplog.text
