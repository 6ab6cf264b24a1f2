"""Recordings, bone maps and training checkpoints that the release wrote."""

import json
import shutil

import numpy as np
import pytest

import signcast
from tests.compatibility.support import (
    FIXTURE_DIRECTORY,
    POSITION_TOLERANCE_METRES,
    ROTATION_TOLERANCE_DEGREES,
    compute_max_angle_degrees,
    find_missing,
    read_until,
    run_command,
    start_process,
)


def test_recording_opens(release_clip):
    rig = release_clip.rig
    with np.load(FIXTURE_DIRECTORY / "signing.expected.npz") as arrays:
        expected = dict(arrays)
    assert (release_clip.fps, len(release_clip.rotations)) == (15, 48)
    assert ([*rig.names], [*rig.parents]) == (expected["names"].tolist(), expected["parents"].tolist())
    assert rig.bones == dict(zip(expected["bone_names"], expected["bone_indices"], strict=True))
    points = rig.world_points(release_clip.rotations[20], release_clip.root[20])
    for name, positions in (
        ("offsets", rig.offsets),
        ("root", release_clip.root[::3]),
        ("points", np.array([points[name] for name in expected["point_names"]])),
    ):
        assert positions == pytest.approx(expected[name], abs=POSITION_TOLERANCE_METRES), name
    for name, rotations in (
        ("rest_rotations", rig.rest_rotations),
        ("rotations", release_clip.rotations[::3]),
    ):
        assert compute_max_angle_degrees(rotations, expected[name]) < ROTATION_TOLERANCE_DEGREES, name


def test_recording_keeps_its_face_and_markers(release_clip):
    assert release_clip.face["jawOpen"] == pytest.approx(np.linspace(0, 1, 48), abs=1e-6)
    assert release_clip.face["browInnerUp"] == pytest.approx(np.linspace(0.5, 0, 48), abs=1e-6)
    assert [*release_clip.markers] == [
        signcast.Marker(0, "caption", "Hello, and goodbye"),
        signcast.Marker(0, "timecode", "10:00:00:00"),
        signcast.Marker(0.4, "gloss", "HELLO"),
        signcast.Marker(2, "gloss", "BYE"),
    ]


def test_new_recording_has_the_version_1_header(release_clip, tmp_path):
    signcast.save(release_clip, tmp_path / "take.signcast")
    first_line, _, records = (tmp_path / "take.signcast").read_bytes().partition(b"\n")
    assert (first_line, records[:1]) == (b"signcast recording 1", b"H")
    header = json.loads(records[5 : 5 + int.from_bytes(records[1:5], "little")])
    assert not find_missing("fps names parents offsets rotations bones tips", header)


@pytest.mark.parametrize("is_beside_the_rig", [True, False])
def test_bone_map_opens(is_beside_the_rig, release_directory, release_avatar, tmp_path):
    """The map has no left little finger, which would be found without it."""
    rig_path, map_path = (
        shutil.copy(release_directory / "avatar.glb", tmp_path),
        FIXTURE_DIRECTORY / "map.json",
    )
    if is_beside_the_rig:
        shutil.copy(map_path, tmp_path / "avatar.glb.map.json")
    rig = signcast.load(rig_path, bone_map=None if is_beside_the_rig else map_path).rig
    expected = {bone: joint for bone, joint in json.loads(map_path.read_text())["bones"].items() if joint}
    assert {bone: rig.names[index] for bone, index in rig.bones.items()} == expected
    assert "leftLittleProximal" in release_avatar.bones.keys() - rig.bones.keys()


def test_new_bone_map_has_the_version_1_keys(release_directory, tmp_path):
    run_command("inspect", release_directory / "avatar.glb", "--save-map", tmp_path / "map.json")
    saved = json.loads((tmp_path / "map.json").read_text())
    assert saved["signcast_map"] == 1
    assert saved["bones"].keys() >= json.loads((FIXTURE_DIRECTORY / "map.json").read_text())["bones"].keys()


def get_first_reported_step(network, output_directory, *arguments):
    """Run `signcast train` up to its first progress line, which precedes the slow export."""
    with start_process("train", network, "-o", output_directory / "mine.safetensors", *arguments) as process:
        return int(read_until(process, r"step (\d+)/")[1])


def test_retarget_checkpoint_resumes(release_directory, tmp_path):
    """The checkpoint is of step 100. A run that ignored it would report step 100 first."""
    shutil.copy(release_directory / "resumed.checkpoint", tmp_path / "mine.checkpoint")
    assert get_first_reported_step("retarget", tmp_path, "--steps=101") == 101


def test_style_checkpoint_resumes(release_directory, tmp_path):
    """The stored checkpoint has no tensors, so the style weights serve as its `network`."""
    import torch
    from safetensors.torch import load_file

    checkpoint = json.loads((FIXTURE_DIRECTORY / "style.checkpoint.json").read_text())
    checkpoint["network"] = load_file(release_directory / "style.safetensors")
    torch.save(checkpoint, tmp_path / "mine.checkpoint")
    assert get_first_reported_step("style", tmp_path, "--steps=101") == 101


@pytest.mark.parametrize("network", ["retarget", "style"])
def test_release_weights_can_be_fine_tuned(network, release_directory, tmp_path):
    weights_path = release_directory / f"{network}.safetensors"
    assert get_first_reported_step(network, tmp_path, "--steps=1", f"--fine-tune={weights_path}") == 1
