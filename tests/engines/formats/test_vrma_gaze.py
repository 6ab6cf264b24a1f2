from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from engines.motion.rig import build_rig_from_points
from signcast import Clip, load, retarget, save
from tests.support.rigs import compute_max_angle_degrees, convert_rig_convention, slice_clip

RAMP = np.linspace(0, 1, 5)
# Half of the range in each direction: 15 degrees to the left, and 11 degrees up.
EXPECTED_GAZE = Rotation.from_euler("YX", [15, -11], degrees=True).as_quat()


@pytest.fixture(scope="module")
def rig_with_eyes(short):
    points = short.rig.world_points(short.rig.rest_rotations, short.rig.standing_root)
    eye_offsets = {"leftEye": [0.03, 0.08, 0.08], "rightEye": [-0.03, 0.08, 0.08]}
    return build_rig_from_points(
        points | {eye: points["head"] + offset for eye, offset in eye_offsets.items()}
    )


@pytest.mark.parametrize(
    "names",
    [
        ["lookLeft", "LookUp"],
        ["eyeLookOutLeft", "eyeLookInRight", "eyeLookUpLeft", "eyeLookUpRight"],
        ["Eye_L_Look_L", "Eye_R_Look_L", "Eye_L_Look_Up", "Eye_R_Look_Up"],
    ],
    ids=["VRM", "ARKit", "Character Creator"],
)
def test_gaze_weights_are_written_as_look_at(short, tmp_path, peer, caplog, names):
    save(replace(slice_clip(short, 0, 5), face=dict.fromkeys(names, RAMP)), path := tmp_path / "a.vrma")
    assert peer("validate.js", path) == []
    tracks = peer("pose.js", path, 2 / 60)["tracks"]
    assert not [name for name in tracks["expressions"] if name.lower().startswith("look")]
    assert compute_max_angle_degrees(tracks["lookAt"], EXPECTED_GAZE) < 0.01
    curves = {name.lower(): weights for name, weights in load(path).face.items() if weights.max() > 1e-5}
    assert (curves.keys(), caplog.messages) == ({name.lower() for name in names}, [])
    np.testing.assert_allclose([*curves.values()], [RAMP] * len(names), atol=1e-5)


def test_eye_bones_are_written_relative_to_the_head_and_read_back(rig_with_eyes, tmp_path, peer):
    rig, rotations = rig_with_eyes, np.tile(rig_with_eyes.rest_rotations, (2, 1, 1))
    eyes = [rig.bones["leftEye"], rig.bones["rightEye"]]
    rotations[:, rig.bones["head"]] = Rotation.from_rotvec([0.3, -0.6, 0.2]).as_quat()
    rotations[:, eyes] = EXPECTED_GAZE
    clip = convert_rig_convention(Clip(rig, 60, rotations, np.tile(rig.standing_root, (2, 1))), axes_seed=4)
    save(clip, path := tmp_path / "a.vrma")
    tracks = peer("pose.js", path, 0)["tracks"]
    assert not {"leftEye", "rightEye"} & {*tracks["bones"]}
    assert compute_max_angle_degrees(tracks["lookAt"], EXPECTED_GAZE) < 0.01
    result = retarget(load(path), rig, "copy")
    directions = Rotation.from_quat(result.rotations[0, eyes]).apply([0, 0, 1])
    np.testing.assert_allclose(
        directions, [Rotation.from_quat(EXPECTED_GAZE).apply([0, 0, 1])] * 2, atol=0.01
    )


def test_clip_without_gaze_has_no_look_at(short, rig_with_eyes, tmp_path, peer):
    save(retarget(slice_clip(short, 20, 25), rig_with_eyes), path := tmp_path / "a.vrma")
    assert peer("pose.js", path, 0)["tracks"]["lookAt"] is None
