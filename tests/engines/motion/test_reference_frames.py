"""A rest pose or T-pose at either end of a take is reported, replaced, and affects no decision."""

import json
from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from engines.evaluation.metrics import JointTrajectories
from signcast import load, save
from signcast.cli import main
from tests.support.gltf_files import write_animated_glb
from tests.support.rigs import slice_clip


@pytest.fixture
def take(signing):
    return slice_clip(signing, 0, 90)


def insert_rest_pose(clip, frame_indices):
    rotations, root = clip.rotations.copy(), clip.root.copy()
    rotations[frame_indices], root[frame_indices] = clip.rig.rest_rotations, clip.rig.standing_root
    return replace(clip, rotations=rotations, root=root)


@pytest.mark.parametrize("frame_indices", [[0], [89], [88, 89], [0, 1, 89], [*range(25)]])
@pytest.mark.parametrize("pitch_degrees", [0, 90, 180])
def test_reference_frames_repeat_the_nearest_frame(take, tmp_path, caplog, frame_indices, pitch_degrees):
    pitch, rotations = Rotation.from_euler("x", pitch_degrees, degrees=True), take.rotations.copy()
    rotations[:, 0] = (pitch * Rotation.from_quat(rotations[:, 0])).as_quat()
    source = insert_rest_pose(replace(take, rotations=rotations, root=pitch.apply(take.root)), frame_indices)
    clip = load(write_animated_glb(tmp_path / "a.glb", source))
    assert [*clip.reference_frames] == frame_indices
    regular_indices = np.setdiff1d(np.arange(90), frame_indices)
    expected = JointTrajectories(take).points[np.arange(90).clip(*regular_indices[[0, -1]])]
    np.testing.assert_allclose(JointTrajectories(clip).points, expected, atol=1e-5)
    [message] = caplog.messages
    assert f"a.glb: not played: reference frames: '{frame_indices[0]}'" in message


def test_frames_interpolated_from_the_t_pose_are_reference_frames(take, tmp_path):
    source = insert_rest_pose(take, [0])
    for index, fraction in ((1, 0.4), (2, 0.8)):
        start, end = (Rotation.from_quat(source.rotations[i]) for i in (0, 3))
        source.rotations[index] = (start * (start.inv() * end) ** fraction).as_quat()
    assert load(write_animated_glb(tmp_path / "a.glb", source)).reference_frames == (0, 1, 2)


@pytest.mark.parametrize("stride", [1, 3, 10])
def test_signing_has_no_reference_frames_at_any_frame_rate(signing, tmp_path, caplog, stride):
    for start in range(0, 60, 15):
        frames = slice(start, None, stride)
        clip = replace(
            signing, fps=60 / stride, rotations=signing.rotations[frames], root=signing.root[frames]
        )
        save(replace(clip, face={}), tmp_path / "a.bvh")
        assert not load(tmp_path / "a.bvh").reference_frames
    assert not caplog.messages


def test_fast_motion_that_slows_down_gradually_is_not_a_reference_frame(take, tmp_path):
    heights = np.cumsum(0.3 * 0.75 ** np.arange(90))
    leap = replace(take, fps=24, root=take.root + np.outer(heights, [0, 1, 0]))
    assert not load(write_animated_glb(tmp_path / "a.glb", leap)).reference_frames


def test_inspect_reports_reference_frames_and_retarget_keeps_the_frame_count(take, tmp_path, capsys):
    path, output_path = str(tmp_path / "a.bvh"), str(tmp_path / "out.bvh")
    save(insert_rest_pose(take, [0, 89]), path)
    assert main(["inspect", path, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["reference_frames"] == [0, 89]
    assert main(["inspect", path]) == 0
    assert "reference_frames         0, 89" in capsys.readouterr().out
    assert main(["retarget", path, "--avatar", path, "-o", output_path]) == 0
    assert len(load(output_path)) == 90
