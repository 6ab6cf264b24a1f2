import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from engines.evaluation.metrics import JointTrajectories, compute_metrics, summarize_metrics
from engines.procedural.bodies import generate_random_rig
from engines.procedural.signing import generate_clip
from signcast import Clip, MotionError, Pose, Retargeter, Rig, load, retarget
from tests.support.batches import step_batch
from tests.support.rigs import compute_max_angle_degrees, slice_clip


def measure_retargeting(clip, avatar, method="full"):
    return summarize_metrics(
        [compute_metrics(JointTrajectories(clip), JointTrajectories(retarget(clip, avatar, method)))]
    )


def retarget_frame_by_frame(clip, avatar):
    retargeter = Retargeter(clip.rig, avatar)
    return [retargeter.step(*frame, dt=1 / clip.fps) for frame in zip(clip.rotations, clip.root, strict=True)]


def test_contact_error_is_lower_than_with_copied_rotations(signing, avatar):
    copy, network, solver, full = (
        measure_retargeting(signing, avatar, method) for method in ("copy", "network", "solver", "full")
    )
    assert copy["contact_mm"] > 40
    assert network["contact_mm"] < 12
    assert max(solver["contact_mm"], full["contact_mm"]) < 3
    assert full["handshape_deg"] < 4
    assert full["palm_deg"] < 0.01


def test_pinch_error_is_lower_than_with_copied_rotations():
    rng = np.random.default_rng(901)
    clip, avatar = generate_clip(generate_random_rig(rng), seed=901, sign_count=20), generate_random_rig(rng)
    assert (
        measure_retargeting(clip, avatar)["pinch_mm"]
        < 0.5 * measure_retargeting(clip, avatar, "copy")["pinch_mm"]
    )


@pytest.mark.parametrize("frame_count", [1, 2, 6, 7, 83, 300])
def test_clip_output_matches_frame_by_frame_output(signing, avatar, frame_count):
    clip = slice_clip(signing, 60, 60 + frame_count)
    clip_result, frame_results = retarget(clip, avatar), retarget_frame_by_frame(clip, avatar)
    assert (
        compute_max_angle_degrees(clip_result.rotations, [pose.rotations for pose in frame_results]) < 0.002
    )
    np.testing.assert_allclose(clip_result.root, [pose.root for pose in frame_results], atol=1e-6)


def test_long_clip_matches_frame_by_frame_output(signing, avatar):
    clip = Clip(signing.rig, 60, np.tile(signing.rotations, (5, 1, 1)), np.tile(signing.root, (5, 1)))
    frame_results = [pose.rotations for pose in retarget_frame_by_frame(slice_clip(clip, 0, 2100), avatar)]
    assert compute_max_angle_degrees(retarget(clip, avatar).rotations[:2100], frame_results) < 0.002


def test_output_depends_on_past_frames_and_not_on_future_frames(signing, avatar):
    clip_result = retarget(signing, avatar).rotations
    assert (
        compute_max_angle_degrees(retarget(slice_clip(signing, 0, 200), avatar).rotations, clip_result[:200])
        < 0.002
    )
    isolated_result = [
        retarget(slice_clip(signing, frame, frame + 1), avatar).rotations[0] for frame in range(40, 200, 5)
    ]
    assert compute_max_angle_degrees(isolated_result, clip_result[40:200:5]) > 0.05


def test_batched_output_matches_unbatched_output(short, avatar):
    arm = avatar.bones["leftLowerArm"]
    twisting = Rig(
        [*avatar.names, "lowerarm_twist_01_l"],
        [*avatar.parents, arm],
        [*avatar.offsets, avatar.offsets[avatar.bones["leftHand"]] * 0.6],
        [*avatar.rest_rotations, (0, 0, 0, 1)],
        ends=avatar.ends,
    )
    avatars = [avatar, twisting, generate_random_rig(np.random.default_rng(1)), short.rig, avatar.normalized]
    retargeters = [Retargeter(short.rig, rig) for rig in avatars] + [Retargeter(short.rig, avatar, "copy")]
    for pose in map(Pose, short.rotations, short.root, strict=True):
        poses = step_batch(retargeters, pose, 1 / 60)
    for retargeter, pose in zip(retargeters, poses, strict=True):
        isolated_result = retargeter.run(short)
        assert compute_max_angle_degrees(pose.rotations, isolated_result.rotations[-1]) < 0.002
        np.testing.assert_allclose(pose.root, isolated_result.root[-1], atol=1e-9)


def test_retargeting_to_the_same_rig_preserves_all_joints(signing):
    rig, rng = signing.rig, np.random.default_rng(0)
    helper = Rig([*rig.names, "twist"], [*rig.parents, 8], [*rig.offsets, (0.1, 0, 0)], ends=rig.ends)
    twists = Rotation.random(len(signing), rng=rng).as_quat()[:, None]
    clip = Clip(helper, 60, np.concatenate([signing.rotations, twists], axis=1), signing.root)
    result = retarget(clip, helper)
    assert compute_max_angle_degrees(result.rotations, clip.rotations) < 0.01
    np.testing.assert_allclose(result.root, clip.root, atol=1e-9)


def test_output_is_invariant_to_heading_and_quaternion_sign(short, avatar):
    heading, rotations = Rotation.from_rotvec([0, 2.0, 0]), short.rotations.copy()
    rotations[:, 0] = (heading * Rotation.from_quat(rotations[:, 0])).as_quat()
    rotations *= np.random.default_rng(0).choice([-1, 1], (*rotations.shape[:2], 1))
    rotated, original = retarget(Clip(short.rig, 60, rotations, short.root), avatar), retarget(short, avatar)
    assert compute_max_angle_degrees(rotated.rotations[:, 1:], original.rotations[:, 1:]) < 0.05


def test_random_poses_give_unit_quaternions(signing):
    rng = np.random.default_rng(5)
    rotations = Rotation.random(200 * len(signing.rig), rng=rng).as_quat().reshape(200, -1, 4)
    result = retarget(
        Clip(signing.rig, 9000, rotations, np.zeros((200, 3))), generate_random_rig(rng, stylised=True)
    )
    np.testing.assert_allclose(np.linalg.norm(result.rotations, axis=-1), 1, atol=1e-5)


@pytest.mark.parametrize("value", [0, np.nan, np.inf])
def test_invalid_frame_is_rejected_without_changing_state(short, avatar, value):
    retargeter, invalid_rotations = Retargeter(short.rig, avatar), short.rotations[1].copy()
    invalid_rotations[short.rig.bones["leftHand"]] = value
    retargeter.step(short.rotations[0], short.root[0])
    with pytest.raises(MotionError, match="'leftHand'"):
        retargeter.step(invalid_rotations, short.root[1])
    pose = retargeter.step(short.rotations[1], short.root[1])
    assert compute_max_angle_degrees(pose.rotations, retarget(short, avatar).rotations[1]) < 0.002


def test_shape_error_names_expected_and_actual_shapes(short, avatar):
    with pytest.raises(MotionError, match=r"shape \(52, 4\).*got \(51, 4\)"):
        Retargeter(short.rig, avatar).step(short.rotations[0, 1:], short.root[0])


@pytest.mark.parametrize("name", ["mesh2motion/human-female.glb", "valid/Asian_F_1_Casual.glb"])
def test_real_signing_on_real_rigs_is_within_error_limits(data, name):
    rig, clips = load(data / "rigs" / name).rig, map(load, sorted((data / "signing/ngt").glob("*.bvh"))[::8])
    result = summarize_metrics(
        compute_metrics(JointTrajectories(clip), JointTrajectories(retarget(clip, rig))) for clip in clips
    )
    assert result["contact_mm"] < 8
    assert result["handshape_deg"] < 4
    assert result["palm_deg"] < 2
