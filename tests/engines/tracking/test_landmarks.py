import numpy as np
import pytest

from engines.evaluation.metrics import JointTrajectories, compute_metrics
from engines.motion import humanoid
from signcast import FormatError, load
from tests.support import mock_devices as devices
from tests.support.rigs import slice_clip


def round_trip_pose_file(tmp_path, *arguments):
    (tmp_path / "a.pose").write_bytes(devices.encode_pose_file(*arguments))
    return load(tmp_path / "a.pose")


@pytest.mark.parametrize("version", [0.1, 0.2])
def test_pose_file_with_true_depth_round_trips(short, tmp_path, version):
    clip = round_trip_pose_file(tmp_path, *devices.compute_landmarks(short), 60, version)
    metrics = compute_metrics(JointTrajectories(short), JointTrajectories(clip))
    assert (clip.fps, len(clip)) == (60, len(short))
    assert metrics["handshape_deg"].mean() < 1
    assert metrics["place_percent"].max() < 1


def test_image_space_hand_depth_is_rescaled(signing, tmp_path):
    clip = slice_clip(signing, 40, 300)
    body, hands = (points * [500, 500, 0.7] for points in devices.compute_landmarks(clip))
    metrics = compute_metrics(
        JointTrajectories(clip), JointTrajectories(round_trip_pose_file(tmp_path, body, hands, 60))
    )
    assert metrics["handshape_deg"].mean() < 5
    assert metrics["palm_deg"].mean() < 5


def test_three_frame_dropout_does_not_displace_hand(short, tmp_path):
    body, hands = devices.compute_landmarks(short)
    expected = JointTrajectories(round_trip_pose_file(tmp_path, body, hands, 60))
    hands[30:33, 1] = np.nan
    assert (
        np.abs(
            JointTrajectories(round_trip_pose_file(tmp_path, body, hands, 60)).hands - expected.hands
        ).max()
        < 0.1
    )


def test_finger_extension_is_clamped_to_joint_limit(short, tmp_path):
    body, hands = devices.compute_landmarks(short)
    proximal_bone = hands[:, 0, 6] - hands[:, 0, 5]
    dorsal_offset = np.cross(hands[:, 0, 9] - hands[:, 0, 0], hands[:, 0, 17] - hands[:, 0, 5]) * 8
    hands[:, 0, 7] = hands[:, 0, 6] + 0.3 * proximal_bone + dorsal_offset
    hands[:, 0, 8] = hands[:, 0, 6] + 0.6 * proximal_bone + 2 * dorsal_offset
    clip = round_trip_pose_file(tmp_path, body, hands, 60)
    rotations = clip.rotations[:, clip.rig.bones["leftIndexIntermediate"]]
    assert 10 < np.degrees(2 * np.arcsin(rotations[:, 2] * np.sign(rotations[:, 3]))).max() <= 20.01


def test_truncated_pose_file_raises_format_error(short, tmp_path):
    (tmp_path / "a.pose").write_bytes(devices.encode_pose_file(*devices.compute_landmarks(short), 60)[:-40])
    with pytest.raises(FormatError, match=r"a\.pose: .*truncated"):
        load(tmp_path / "a.pose")


def test_real_pose_files_have_human_proportions_and_a_raised_hand(data):
    for path in (data / "landmarks").glob("*.pose"):
        trajectories = JointTrajectories(load(path))
        assert 0.2 < trajectories.rig.body.hand_length / trajectories.rig.body.arm_length < 0.6
        assert trajectories.wrists[..., 1].max() > -0.5
        assert (trajectories.points[:, humanoid.INDEX["rightHand"], 2] > trajectories.points[:, 0, 2]).all()
