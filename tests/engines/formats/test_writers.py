"""Checks written files with the Khronos validator, three.js and Blender."""

import json
import os
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation

from engines.evaluation.metrics import JointTrajectories
from engines.motion.humanoid import INDEX
from engines.motion.rig import build_rig_from_points
from engines.procedural.bodies import AVATAR, build_rig
from signcast import Clip, load, retarget, save
from tests.support.rigs import (
    A_POSE,
    add_skin,
    build_skinned_gltf,
    convert_rig_convention,
    get_unreal_name,
    slice_clip,
)
from tests.support.toolchains import ROOT, require_tool

FRAME_INDEX = 12


@pytest.fixture(scope="module")
def source_clip(short):
    ramp = np.linspace(0, 1, 25)
    return replace(slice_clip(short, 20, 45), face={"JawOpen": ramp, "Joy": ramp / 2, "unknown shape": ramp})


@pytest.fixture
def gltf_rig(tmp_path):
    """A rig from a .gltf in centimetres under a scaled armature, with an external buffer and image."""
    rig = add_skin(
        convert_rig_convention(
            Clip.empty(build_rig(AVATAR)), get_unreal_name, 100, axes_seed=1, rest=A_POSE
        ).rig
    )
    contents, binary = build_skinned_gltf(rig, morphs=["shapes.jawOpen", "smile", "blink"])
    nodes, hips = contents["nodes"], np.eye(4)
    hips[:3, :3], hips[:3, 3] = (
        Rotation.from_quat(nodes[0].pop("rotation")).as_matrix(),
        nodes[0].pop("translation"),
    )
    nodes[0]["matrix"] = hips.T.ravel().tolist()
    smile = {"happy": {"morphTargetBinds": [{"node": len(nodes) - 1, "index": 1, "weight": 0.6}]}}
    contents |= {
        "extensionsUsed": ["VRMC_vrm"],
        "extensions": {"VRMC_vrm": {"expressions": {"preset": smile}}},
    }
    nodes.append({"name": "Armature", "children": [0], "scale": [0.01] * 3, "translation": [0.3, 0, 0]})
    contents["scenes"][0]["nodes"][0] = len(nodes) - 1
    contents["buffers"][0]["uri"], contents["images"] = "body.bin", [{"uri": "skin.png"}]
    (directory := tmp_path / "avatar").mkdir()
    (directory / "body.bin").write_bytes(binary)
    Image.new("RGB", (2, 2)).save(directory / "skin.png")
    (directory / "avatar.gltf").write_text(json.dumps(contents))
    return load(directory / "avatar.gltf").rig


@pytest.fixture
def z_up_rig():
    return add_skin(
        convert_rig_convention(
            Clip.empty(build_rig(AVATAR)), get_unreal_name, 100, (np.pi / 2, 0, 0), 3, A_POSE
        ).rig
    )


def assert_positions_match(positions, clip, suffix):
    """Assert that `positions`, by node name in a file with `suffix`, are within 0.01 mm of `clip`'s."""
    rig, expected = clip.rig, JointTrajectories(clip).points[FRAME_INDEX]
    scale = 1 if suffix == "bvh" else rig.metres_per_unit
    for bone, joint in rig.bones.items():
        actual = positions[bone if suffix == "vrma" else rig.names[joint]]
        np.testing.assert_allclose(
            actual, expected[INDEX[bone]] * scale, atol=1e-5 * scale / rig.metres_per_unit
        )


@pytest.mark.parametrize("suffix", ["bvh", "glb", "vrma"])
@pytest.mark.parametrize("rig_fixture", ["gltf_rig", "z_up_rig"])
def test_joint_positions_match_three_js(source_clip, tmp_path, peer, request, rig_fixture, suffix):
    rig = request.getfixturevalue(rig_fixture)
    result, path = retarget(source_clip, rig), tmp_path / f"out.{suffix}"
    save(result, path)
    if suffix != "bvh":
        assert peer("validate.js", path) == []
    assert_positions_match(peer("pose.js", path, FRAME_INDEX / 60)["positions"], result, suffix)
    reloaded = load(path)
    assert (reloaded.fps, len(reloaded)) == (60, 25)
    np.testing.assert_allclose(JointTrajectories(reloaded).hands, JointTrajectories(result).hands, atol=1e-4)


def test_joint_positions_and_shape_keys_match_blender(source_clip, gltf_rig, z_up_rig, tmp_path):
    require_tool("Debian's blender", "blender")
    clips_by_path = {
        tmp_path / f"{name}.{suffix}": clip
        for name, clip in (
            ("gltf", retarget(source_clip, gltf_rig)),
            ("z_up", retarget(source_clip, z_up_rig)),
        )
        for suffix in ("bvh", "glb", "vrma")
    }
    for path, clip in clips_by_path.items():
        save(clip, path)
    options = ["--background", "--factory-startup", "--python-exit-code", "1"]
    script = ["--python", ROOT / "tests/peers/blender.py", "--", str(FRAME_INDEX), *clips_by_path]
    # Blender takes its Python from PATH, which may start with another installation.
    environment = {"PATH": os.defpath, "HOME": str(tmp_path)}
    output = subprocess.check_output([shutil.which("blender"), *options, *script], env=environment, text=True)
    results = json.loads(output.partition("RESULTS")[2].splitlines()[0])
    for path, clip in clips_by_path.items():
        assert results[str(path)]["frame_count"] == len(clip)
        assert_positions_match(results[str(path)]["positions"], clip, path.suffix[1:])
    expected_morphs = {"shapes.jawOpen": 0.5, "smile": 0.15, "blink": 0}
    assert results[str(tmp_path / "gltf.glb")]["morphs"] == pytest.approx(expected_morphs, abs=1e-5)


def test_face_curves_drive_morph_targets_by_name_and_through_expressions(
    source_clip, gltf_rig, tmp_path, peer
):
    save(retarget(source_clip, gltf_rig), tmp_path / "out.glb")
    morphs = peer("pose.js", tmp_path / "out.glb", FRAME_INDEX / 60)["morphs"]
    assert morphs == pytest.approx({"shapes.jawOpen": 0.5, "smile": 0.15, "blink": 0}, abs=1e-5)
    np.testing.assert_allclose(
        load(tmp_path / "out.glb").face["smile"], source_clip.face["Joy"] * 0.6, atol=1e-5
    )


def test_vrma_has_expressions_and_all_required_bones(source_clip, tmp_path, peer):
    positions = source_clip.rig.world_points(source_clip.rig.rest_rotations, source_clip.rig.standing_root)
    legless_rig = build_rig_from_points(
        {point: positions[point] for point in positions if not point.endswith(("Leg", "Foot", "Toes"))}
    )
    save(retarget(source_clip, legless_rig), tmp_path / "out.vrma")
    tracks = peer("pose.js", tmp_path / "out.vrma", 0)["tracks"]
    assert {"leftFoot", "rightThumbMetacarpal"} < {*tracks["bones"]}
    assert tracks["expressions"] == ["happy", "JawOpen", "unknown shape"]
    np.testing.assert_allclose(load(tmp_path / "out.vrma").face["happy"], source_clip.face["Joy"], atol=1e-5)
