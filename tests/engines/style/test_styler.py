from dataclasses import replace
from itertools import combinations, pairwise

import numpy as np
import pytest

import signcast
from engines.backends.interface import SHIPPED_STYLE_WEIGHTS
from engines.backends.onnx import OnnxBackend
from engines.evaluation.metrics import JointTrajectories, compute_metrics, summarize_metrics
from engines.motion import humanoid
from engines.motion import quaternion as quat
from engines.motion.humanoid import INDEX
from engines.procedural.bodies import AVATAR, SIGNER, build_rig
from engines.procedural.signing import generate_clip
from engines.style.encoding import encode_style
from engines.style.presets import BUILT_IN_STYLES
from engines.style.styler import FADE_SECONDS
from signcast import Clip, MotionError, Pose, Retargeter, SigncastError
from signcast.cli import main
from tests.support.batches import step_batch
from tests.support.rigs import (
    A_POSE,
    add_skin,
    compute_max_angle_degrees,
    convert_rig_convention,
    get_mixamo_name,
    slice_clip,
)

ELBOWS = humanoid.get_indices(["leftLowerArm", "rightLowerArm"])


@pytest.fixture(scope="module")
def signs():
    """A clip with hand-to-hand, hand-to-face and hand-to-chest contacts."""
    return generate_clip(add_skin(build_rig(SIGNER)), seed=3, sign_count=5, fps=30)


def assert_same_sign(before, after):
    metrics = summarize_metrics([compute_metrics(before, after)])
    assert max(metrics["handshape_deg"], metrics["palm_deg"]) < 2
    assert metrics["contact_mm"] < 5 and metrics["body_gap_percent"] < 0.4
    assert metrics["place_percent"] < 12 and metrics["velocity_r"] > 0.9
    # The head's posture changes, and its movement does not.
    head_changes = quat.multiply(after.rotations, quat.inverse(before.rotations))[:, INDEX["head"]]
    assert compute_max_angle_degrees(head_changes[1:], head_changes[:-1]) < 0.25


def test_zero_strength_is_unstyled_and_loads_no_graph(short, avatar, tmp_path):
    style, backend = encode_style(short, SHIPPED_STYLE_WEIGHTS), OnnxBackend(style_weights=tmp_path / "none")
    result = signcast.retarget(short, avatar, backend=backend, style=style, style_strength=0)
    np.testing.assert_array_equal(result.rotations, signcast.retarget(short, avatar).rotations)


def test_style_rotation_is_proportional_to_strength(short):
    clips = [signcast.retarget(short, short.rig, style="elderly", style_strength=s) for s in (1e-3, 0.5, 1)]
    chests = [JointTrajectories(clip).rotations[:, INDEX["upperChest"]] for clip in (short, *clips)]
    weak_angle, half_angle, full_angle = (compute_max_angle_degrees(chests[0], chest) for chest in chests[1:])
    assert weak_angle < 0.1 and full_angle > 10 and half_angle == pytest.approx(full_angle / 2, rel=0.05)


@pytest.mark.parametrize("rehearsed", [False, True])
def test_built_in_styles_differ_and_preserve_the_sign(signs, rehearsed):
    avatar = add_skin(build_rig(AVATAR))
    unstyled, *styled = (
        JointTrajectories(signcast.retarget(signs, avatar, style=name, rehearse_style=rehearsed))
        for name in (None, *BUILT_IN_STYLES)
    )
    for trajectories in styled:
        assert_same_sign(unstyled, trajectories)
    for a, b in combinations(styled, 2):
        assert quat.length(a.points[:, ELBOWS] - b.points[:, ELBOWS]).mean() > 0.04 * avatar.body.arm_length


def test_repeated_transfer_converges_and_preserves_the_hands(signs):
    clips = [slice_clip(signs, 0, 100)]
    for _ in range(20):
        clips.append(signcast.retarget(clips[-1], signs.rig, "copy", style="elderly"))  # Style only.
    total_drift, drift, late_drift = (
        summarize_metrics([compute_metrics(JointTrajectories(clips[n]), JointTrajectories(clips[20]))])
        for n in (0, 1, 10)
    )
    assert max(total_drift[name] for name in ("handshape_deg", "palm_deg", "contact_mm")) < 2
    assert drift["velocity_r"] > 0.95 and late_drift["place_percent"] < 2


def test_reference_timing_follows_its_speed(signs):
    slow, fast = (
        encode_style(replace(signs, fps=signs.fps * factor), SHIPPED_STYLE_WEIGHTS).timing
        for factor in (0.6, 1.5)
    )
    assert slow.tempo < 0.9 * fast.tempo and slow.hold_factor > fast.hold_factor
    still = Clip(signs.rig, signs.fps, signs.rotations[[0] * 30], signs.root[[0] * 30])
    assert encode_style(still, SHIPPED_STYLE_WEIGHTS).timing == (1, 1)


def test_wrists_are_stationary_during_a_hold(signs):
    frame = int(JointTrajectories(signs).wrists[:, 1, 1].argmax())
    frames = np.minimum(np.arange(frame + 120), frame)
    clip = Clip(signs.rig, signs.fps, signs.rotations[frames], signs.root[frames])
    wrists = JointTrajectories(
        signcast.retarget(clip, clip.rig, style="emphatic", rehearse_style=True)
    ).wrists[frame:]
    assert np.ptp(wrists, axis=0).max() < 0.01


def test_style_does_not_change_face_weights(short):
    clip = replace(short, face={"jawOpen": np.linspace(0, 1, len(short))})
    styled, unstyled = (signcast.retarget(clip, clip.rig, style=name).face for name in ("shy", None))
    assert styled["jawOpen"].any()
    np.testing.assert_equal(styled, unstyled)


@pytest.mark.parametrize("plain", [False, True])
def test_style_bends_the_legs_and_preserves_foot_height(short, plain):
    source, styled = (
        JointTrajectories(signcast.retarget(short, short.rig, style=style, plain_style=plain))
        for style in (None, "elderly")
    )
    thigh, feet = (
        INDEX["leftUpperLeg"],
        humanoid.get_indices(["leftFoot", "rightFoot", "leftToes", "rightToes"]),
    )
    assert compute_max_angle_degrees(source.rotations[:, thigh], styled.rotations[:, thigh]) > 8
    np.testing.assert_allclose(*(t.points[:, feet, 1].min(axis=1) for t in (source, styled)), atol=1e-3)
    if not plain:
        np.testing.assert_allclose(source.points[:, feet, 1], styled.points[:, feet, 1], atol=5e-3)


def test_rehearsed_self_transfer_is_the_identity(signs):
    copied, full = (
        signcast.retarget(signs, signs.rig, method, style=signs, plain_style=True, rehearse_style=True)
        for method in ("copy", "full")
    )
    assert compute_max_angle_degrees(copied.rotations, signs.rotations) < 0.5
    # "full" also moves a styled hand out of the thigh, which this signer's grazes.
    assert quat.length(JointTrajectories(full).wrists - JointTrajectories(signs).wrists).mean() < 0.002


def test_style_is_independent_of_the_reference_skeleton(signs, short):
    reference = signcast.retarget(signs, signs.rig, style="elderly", plain_style=True)
    other = convert_rig_convention(reference, get_mixamo_name, scale=100, axes_seed=3, rest=A_POSE)
    a, b = (signcast.retarget(short, short.rig, style=clip).rotations for clip in (reference, other))
    assert compute_max_angle_degrees(a, b) < 0.5 and compute_max_angle_degrees(a, short.rotations) > 5


def test_style_changes_are_continuous(signs, avatar):
    pose, frames = (signs.rotations[60], signs.root[60]), round(FADE_SECONDS * 60) + 8
    retargeter = Retargeter(signs.rig, avatar)
    poses = [retargeter.step(*pose) for _ in range(90)][-1:]
    for setting in (("elderly",), ("proud",), ("proud", 1, True), ("shy", 0.5), (None,)):
        retargeter.set_style(*setting)
        fade = [poses[-1], *(retargeter.step(*pose, dt=bool(frame) / 60) for frame in range(frames))]
        step_angles = [compute_max_angle_degrees(a.rotations, b.rotations) for a, b in pairwise(fade)]
        total_angle = compute_max_angle_degrees(fade[0].rotations, fade[-1].rotations)
        assert (
            total_angle > 3
            and max(step_angles) < 0.1 * total_angle
            and max(step_angles[:2]) < 0.02 * total_angle
        ), setting
        poses += fade
    poses += [retargeter.step(*pose) for _ in range(90)]  # The smoothers settle.
    assert compute_max_angle_degrees(poses[0].rotations, poses[-1].rotations) < 0.01


def test_fade_tracks_a_strength_that_changes_every_frame(short):
    retargeter, pose = Retargeter(short.rig, short.rig), (short.rotations[0], short.root[0])
    retargeter.step(*pose)
    for frame in range(240):
        retargeter.set_style("elderly", min(frame / 60, 1))
        latest_pose = retargeter.step(*pose)
        if frame == 90:
            early_pose = latest_pose
    assert compute_max_angle_degrees(
        early_pose.rotations, latest_pose.rotations
    ) < 0.2 * compute_max_angle_degrees(pose[0], latest_pose.rotations)


def test_batched_output_matches_unbatched_output(short, avatar):
    settings = [("shy", 1, False), (None, 1, False), ("proud", 0.5, True), ("calm", 1, False)]
    retargeters = [Retargeter(short.rig, rig) for rig in (avatar, avatar, short.rig, short.rig)]
    for retargeter, setting in zip(retargeters, settings, strict=True):
        retargeter.set_style(*setting)
    for pose in map(Pose, short.rotations, short.root, strict=True):
        batch_poses = step_batch(retargeters, pose, 1 / short.fps)
    for retargeter, pose in zip(retargeters, batch_poses, strict=True):
        unbatched = retargeter.run(short)
        assert compute_max_angle_degrees(pose.rotations, unbatched.rotations[-1]) < 0.05
        np.testing.assert_allclose(pose.root, unbatched.root[-1], atol=1e-4)


def test_style_is_independent_of_frame_rate(signs):
    halved = Clip(signs.rig, signs.fps / 2, signs.rotations[::2], signs.root[::2])
    fast, slow = (
        JointTrajectories(signcast.retarget(c, c.rig, style="emphatic")).points for c in (signs, halved)
    )
    assert quat.length(fast[::2] - slow).mean() < 0.005 * signs.rig.body.arm_length


@pytest.mark.parametrize(
    ("style", "strength", "error", "message"),
    [
        (lambda clip: slice_clip(clip, 0, 5), 1, MotionError, "at least 0.5 seconds.*5 frames"),
        (lambda clip: Clip.empty(clip.rig), 1, MotionError, "at least 0.5 seconds"),
        (lambda clip: replace(clip, rotations=clip.rotations * np.nan), 1, MotionError, "finite"),
        (lambda _: "grumpy", 1, SigncastError, "'grumpy'.*calm"),
        (lambda _: "calm", 1.5, SigncastError, "from 0 to 1"),
        (lambda _: "calm", np.nan, SigncastError, "from 0 to 1"),
    ],
)
def test_invalid_style_raises_a_descriptive_error(short, style, strength, error, message):
    with pytest.raises(error, match=message):
        Retargeter(short.rig, short.rig, style=style(short), style_strength=strength)


def test_cli_output_matches_the_python_api(short, signs, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, clip in {"sign": short, "reference": signs, "too_short": slice_clip(short, 0, 3)}.items():
        signcast.save(clip, f"{name}.bvh")
    command = ["retarget", "sign.bvh", "--avatar", "sign.bvh", "-o", "out.bvh"]
    for extra_arguments, message in (
        (["--style", "too_short.bvh"], "too_short.bvh: a style needs"),
        (["--style", "missing.bvh"], "missing.bvh"),
        (["--style", "calm", "--style-weights", "sign.bvh"], "signcast train"),
        (["--plain-style"], "need --style"),
    ):
        assert main(command + extra_arguments) == 1 and not (tmp_path / "out.bvh").exists()
        assert message in capsys.readouterr().err
    assert (
        main([*command, "--style=reference.bvh", "--style-strength=.7", "--plain-style", "--rehearse-style"])
        == 0
    )
    clip, reference = signcast.load("sign.bvh"), signcast.load("reference.bvh")
    expected = signcast.retarget(
        clip, clip.rig, style=reference, style_strength=0.7, plain_style=True, rehearse_style=True
    )
    np.testing.assert_allclose(
        JointTrajectories(signcast.load("out.bvh")).points, JointTrajectories(expected).points, atol=1e-4
    )
