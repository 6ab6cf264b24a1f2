"""What a style does to the signing space, sharpness, sway and stance, and what it leaves."""

from dataclasses import replace

import numpy as np
import pytest

import signcast
from benchmarks.style_signing import compute_body_place_errors
from engines.backends.interface import SHIPPED_STYLE_WEIGHTS
from engines.evaluation.metrics import JointTrajectories, compute_metrics, summarize_metrics
from engines.motion import quaternion as quat
from engines.motion.humanoid import INDEX
from engines.procedural.bodies import AVATAR, SIGNER, build_rig
from engines.procedural.signing import generate_clip
from engines.style.encoding import encode_style
from engines.style.presets import BUILT_IN_STYLES
from signcast import Clip
from tests.support.rigs import add_skin, compute_max_angle_degrees, slice_clip

FPS = 60
PHASES = np.arange(6 * FPS) / FPS * np.pi  # A cycle takes 2 s.


def build_clip(**rotation_vectors):
    """Return a clip with the right arm forward, and then each named joint rotated by its vectors [T, 3]."""
    rig = build_rig(SIGNER)
    base = {"leftUpperArm": [0, 0, -1.4], "rightUpperArm": [0, 1.0, 0.4], "rightLowerArm": [0, 0.3, 0]}
    rotations = np.tile(quat.IDENTITY, (len(PHASES), len(rig), 1))
    for bone in base | rotation_vectors:
        vectors = np.add(base.get(bone, 0), rotation_vectors.get(bone, 0))
        rotations[:, rig.bones[bone]] = quat.from_rotation_vector(vectors)
    return Clip(rig, FPS, rotations, np.tile(rig.standing_root, (len(PHASES), 1)))


def build_waving_clip(amplitude, waveform=np.sin):
    return build_clip(rightUpperArm=np.outer(amplitude * waveform(PHASES), quat.Y))


def tilt_head(clip):
    """Return `clip` with another posture. A reference with the signer's own posture is taken as their
    style."""
    rotations, head = clip.rotations.copy(), clip.rig.bones["head"]
    rotations[:, head] = quat.from_axis_angle(quat.X, 0.45)
    return replace(clip, rotations=rotations)


def apply_style(clip, reference, rehearsed=True):
    styled = signcast.retarget(clip, clip.rig, "copy", style=reference, rehearse_style=rehearsed)
    return JointTrajectories(styled)


def test_sharpness_follows_the_reference_and_keeps_the_path():
    clip = build_waving_clip(0.4, lambda phases: np.tanh(2 * np.sin(phases)))
    style = encode_style(tilt_head(clip), SHIPPED_STYLE_WEIGHTS)
    soft, unchanged, sharp = (
        apply_style(clip, replace(style, movement=style.movement._replace(sharpness=sharpness))).wrists[:, 1]
        for sharpness in style.movement.sharpness * np.array([0.7, 1, 1.4])
    )
    soft_peak, peak, sharp_peak = (quat.length(np.diff(w, axis=0)).max() for w in (soft, unchanged, sharp))
    assert soft_peak < 0.95 * peak and sharp_peak > 1.05 * peak
    distances = quat.length(sharp[:, None] - unchanged)[..., 0]
    assert distances.min(axis=1).max() < 0.02 < distances.diagonal().max()


def test_abrupt_reference_measures_sharper_than_a_steady_one():
    abrupt, steady = (
        encode_style(build_waving_clip(0.5, waveform), SHIPPED_STYLE_WEIGHTS).movement.sharpness
        for waveform in (lambda phases: np.tanh(5 * np.sin(phases)), np.sin)
    )
    assert abrupt > 1.5 * steady


def test_sway_follows_the_reference_and_keeps_the_head_movement():
    def build_swaying_clip(amplitude):
        sway = np.outer(np.sin(PHASES), quat.Z)
        return build_clip(spine=amplitude * sway, rightUpperArm=np.outer(0.5 * np.sin(PHASES), quat.Y))

    clip = build_swaying_clip(0.03)
    results = [
        apply_style(clip, tilt_head(build_swaying_clip(amplitude))) for amplitude in (0.015, 0.03, 0.06)
    ]
    chests, heads = (
        [np.ptp(quat.to_rotation_vector(result.rotations[FPS:, INDEX[bone]])[:, 2]) for result in results]
        for bone in ("upperChest", "head")
    )
    assert chests[0] < 0.75 * chests[1] and chests[2] > 1.4 * chests[1]
    np.testing.assert_allclose(heads, heads[1], rtol=0.15)


def test_signing_space_follows_the_extents_of_the_reference():
    narrow, wide = (build_waving_clip(0.3), build_waving_clip(0.9))
    lateral_extent = np.abs(JointTrajectories(wide).wrists[:, 1, 0]).max()
    shrunk = apply_style(
        wide, build_clip(rightUpperArm=np.outer(0.3 * np.sin(3 * PHASES) + 0.3, quat.Y)), False
    )
    assert np.abs(shrunk.wrists[2 * FPS :, 1, 0]).max() < 0.8 * lateral_extent
    grown, source = (
        apply_style(narrow, tilt_head(wide)).wrists[:, 1, 0],
        JointTrajectories(narrow).wrists[:, 1, 0],
    )
    assert np.ptp(grown) > 1.1 * np.ptp(source)


def test_signing_space_is_resized_from_the_first_frame():
    clip = slice_clip(build_clip(rightUpperArm=np.outer(np.ones(len(PHASES)), -0.4 * quat.Y)), 0, 1)
    shy, unstyled, emphatic = (
        apply_style(clip, name, False).wrists[0, 1, 0] for name in ("shy", None, "emphatic")
    )
    assert abs(shy) + 0.1 < abs(unstyled) < abs(emphatic) - 0.02


def test_seated_signer_keeps_the_legs():
    clip = build_clip(
        **{side + "UpperLeg": [-1.5, 0, 0] for side in ("left", "right")},
        **{side + "LowerLeg": [1.5, 0, 0] for side in ("left", "right")},
    )
    thighs = (
        each.rotations[:, INDEX["leftUpperLeg"]]
        for each in (JointTrajectories(clip), apply_style(clip, "elderly"))
    )
    assert compute_max_angle_degrees(*thighs) < 2


@pytest.fixture(scope="module")
def signs():
    return generate_clip(add_skin(build_rig(SIGNER)), seed=3, sign_count=5, fps=30)


@pytest.mark.parametrize(("name", "strength"), [*((name, 1) for name in BUILT_IN_STYLES), ("emphatic", 0.5)])
def test_touching_joint_follows_the_skin_of_the_avatar(signs, name, strength):
    avatar = add_skin(build_rig(AVATAR))
    unstyled, styled = (
        JointTrajectories(signcast.retarget(signs, avatar, style=s, style_strength=strength))
        for s in (None, name)
    )
    errors_mm = compute_body_place_errors(unstyled, styled)
    assert len(errors_mm) > 20 and errors_mm.mean() < 5
    assert summarize_metrics([compute_metrics(unstyled, styled)])["contact_mm"] < 0.5


def test_changing_styles_do_not_accumulate(signs):
    clip = source = slice_clip(signs, 0, 100)
    for name in BUILT_IN_STYLES * 4:
        clip = signcast.retarget(clip, clip.rig, "copy", style=name)
    expected = apply_style(source, BUILT_IN_STYLES[-1], rehearsed=False)
    drift = summarize_metrics([compute_metrics(expected, JointTrajectories(clip))])
    assert drift["place_percent"] < 10 and drift["contact_mm"] < 2


@pytest.mark.parametrize(("plain", "rehearsed"), [(True, False), (False, True)])
def test_repeated_transfer_does_not_erode_velocity(signs, plain, rehearsed):
    clips = [slice_clip(signs, 0, 100)]
    reference = encode_style(tilt_head(replace(signs, fps=50)), SHIPPED_STYLE_WEIGHTS)
    for _ in range(10):
        options = {"style": reference, "plain_style": plain, "rehearse_style": rehearsed}
        clips.append(signcast.retarget(clips[-1], signs.rig, "copy", **options))
    first, last = JointTrajectories(clips[1]), JointTrajectories(clips[-1])
    assert summarize_metrics([compute_metrics(first, last)])["velocity_r"] > 0.9
