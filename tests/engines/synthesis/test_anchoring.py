"""A steady signer, whatever the capture's heading, position, legs and reference frames."""

from dataclasses import replace

import numpy as np
import pytest

from engines.evaluation.metrics import JointTrajectories
from engines.motion import quaternion as quat
from engines.motion.humanoid import INDEX
from engines.procedural.bodies import Proportions, build_rig
from engines.synthesis.anchoring import LiveAnchor, anchor_clip
from engines.synthesis.sign import Sign
from signcast import Clip, Marker, Pose, Rig, retarget
from tests.support.rigs import convert_rig_convention, get_mixamo_name
from tests.support.sentences import RIG, build_sentence_cues, get_clip, get_sign, move_clip, play_cues

CLIP = get_clip("HANDS-TOUCH")
FEET = [INDEX["leftFoot"], INDEX["rightFoot"]]


def get_metres(clip):
    return JointTrajectories(clip).points * clip.rig.metres_per_unit


def replace_frames(clip, frames, rotations):
    all_rotations = clip.rotations.copy()
    all_rotations[frames] = rotations
    return replace(clip, rotations=all_rotations)


@pytest.mark.parametrize("heading", [40, 180, -100])
def test_heading_position_and_legs_are_removed_and_all_else_is_kept(heading):
    seated = replace_frames(CLIP, np.s_[:, RIG.bones["leftUpperLeg"]], quat.from_axis_angle(quat.X, -1.4))
    moved = move_clip(seated, heading, (1.3, 0.4, -2))
    capture = convert_rig_convention(moved, get_mixamo_name, 100, space=(np.pi / 2, 0, 0), axes_seed=3)
    assert np.ptp(get_metres(CLIP)[:, INDEX["head"]], axis=0).max() > 0.005
    np.testing.assert_allclose(get_metres(anchor_clip(capture)), get_metres(CLIP), atol=1e-6)


def test_signer_who_turns_around_stays_forward():
    trajectories = JointTrajectories(anchor_clip(move_clip(CLIP, np.linspace(90, 450, len(CLIP)))))
    twists = quat.compute_angle_degrees(trajectories.rotations, JointTrajectories(CLIP).rotations)
    assert twists[:, INDEX["hips"]].max() < 1e-4
    assert 15 < twists[:, INDEX["upperChest"]].max() < 25.1


def test_feet_are_still_when_the_thighs_are_children_of_the_spine():
    parents, offsets, spine = [*RIG.parents], RIG.offsets.copy(), RIG.bones["spine"]
    for thigh in (RIG.bones["leftUpperLeg"], RIG.bones["rightUpperLeg"]):
        parents[thigh], offsets[thigh] = spine, offsets[thigh] - offsets[spine]
    biped = Rig(RIG.names, parents, offsets, bones=RIG.bones, ends=RIG.ends)
    spans = [{"start": 0, "end": 0, "trunk": "forward"}]
    cues = build_sentence_cues(["A"], spans, [get_sign("ONE-HAND").retarget_to(biped)])
    points = play_cues(cues, biped).trajectories.points
    assert np.ptp(points[:, FEET], axis=0).max() < 1e-6 < 0.04 < np.ptp(points[:, INDEX["head"], 2])


def test_live_anchor_keeps_a_quick_turn_and_absorbs_a_lasting_one():
    headings = np.concatenate([np.full(10, 175), np.full(900, 190)])
    still = Clip(RIG, 60, CLIP.rotations[[50] * len(headings)], CLIP.root[[50] * len(headings)])
    clip, anchor = move_clip(still, headings, (2, 0.3, 1)), LiveAnchor(RIG)
    poses = [anchor.anchor_pose(Pose(*pose), 1 / 60) for pose in zip(clip.rotations, clip.root, strict=True)]
    poses.append(anchor.anchor_pose(Pose(still.rotations[0], still.root[0]), None))
    result, expected = (
        JointTrajectories(Clip(RIG, 60, *map(np.array, zip(*poses, strict=True)))),
        JointTrajectories(still),
    )
    twists = quat.compute_angle_degrees(result.rotations, expected.rotations[0])[:, INDEX["head"]]
    np.testing.assert_allclose(twists[[0, 10, -2, -1]], [0, 14, 0, 0], atol=1)
    np.testing.assert_allclose(result.points[:, [0, *FEET]] - expected.points[0, [0, *FEET]], 0, atol=1e-9)


@pytest.mark.parametrize("frames", [[0], [-1], [0, 1, -1], [6, 7]])
def test_t_pose_frames_near_an_end_neither_play_nor_prevent_trimming(frames):
    indices = np.arange(-15, len(CLIP) + 15).clip(0, len(CLIP) - 1)
    padded = Clip(RIG, 60, CLIP.rotations[indices], CLIP.root[indices])
    sign, expected = Sign.from_clip(replace_frames(padded, frames, quat.IDENTITY)), get_sign("HANDS-TOUCH")
    assert (sign.start, sign.end) == (expected.start + 15, expected.end + 15)


def test_repeated_frame_in_the_lead_in_is_not_a_hold():
    index = get_sign("HANDS-TOUCH").start * 2 // 3
    sign = Sign.from_clip(replace_frames(CLIP, index, CLIP.rotations[index - 1]))
    assert sign.start == get_sign("HANDS-TOUCH").start
    assert quat.compute_angle_degrees(sign.clip.rotations[index], CLIP.rotations[index]).max() < 1


def test_movement_near_the_rest_pose_is_part_of_the_sign():
    indices, joint = np.arange(-60, len(CLIP)).clip(0), RIG.bones["rightUpperArm"]
    clip = Clip(RIG, 60, CLIP.rotations[indices], CLIP.root[indices])
    pats = quat.from_axis_angle(-quat.Z, 0.25 * np.sin(np.linspace(0, 3 * np.pi, 50)) ** 2)
    clip = replace_frames(clip, np.s_[10:60, joint], quat.multiply(pats, CLIP.rotations[0, joint]))
    assert 10 < Sign.from_clip(clip).start < 19


def test_fast_sign_is_slowed_on_a_large_avatar():
    sign = Sign.from_clip(replace(get_clip("HEAD-TOUCH"), fps=200))
    sign = Sign.from_range(sign.clip, 0, len(sign.clip) - 1)
    large_rig = build_rig(Proportions(leg=1.5, torso=0.9, shoulder_width=0.7, arm=1.1, hand=0.36))
    steps = [
        quat.length(np.diff(get_metres(clip)[:, INDEX["rightHand"]], axis=0)).max() * clip.fps / 60
        for clip in (sign.retarget_to(large_rig).clip, retarget(sign.clip, large_rig))
    ]
    assert steps[0] < 0.08 < steps[1]


def test_tracking_error_within_a_sign_is_slowed_and_later_markers_follow():
    indices = np.arange(-70, len(CLIP) + 70).clip(0, len(CLIP) - 1)
    index = 70 + get_sign("HANDS-TOUCH").start + 20
    clip = Clip(
        RIG, 60, CLIP.rotations[indices], CLIP.root[indices], markers=[Marker((index + 9) / 60, "gloss", "X")]
    )
    clip = replace_frames(clip, np.s_[index, RIG.bones["rightUpperArm"]], quat.from_axis_angle(quat.Z, 0.6))
    played = play_cues(build_sentence_cues(["A"], signs=[Sign.from_clip(clip)]))
    source_step, step = (
        quat.length(np.diff(points[:, INDEX["rightHand"]], axis=0)).max()
        for points in (get_metres(clip), played.trajectories.points)
    )
    assert step < 0.08 < 0.15 < source_step
    marked_points = played.trajectories.points[played.marker_frames["gloss"][1]]
    np.testing.assert_allclose(marked_points, get_metres(clip)[index + 9], atol=1e-6)
