from dataclasses import replace

import numpy as np
import pytest

from engines.evaluation.metrics import JointTrajectories
from engines.motion import humanoid
from engines.motion import quaternion as quat
from engines.motion.adapter import HumanoidAdapter
from engines.motion.clip import Clip, Pose
from engines.motion.mirror import mirror_pose
from engines.procedural.asl_alphabet import generate_letter_clip
from engines.synthesis.fingerspelling import spell_word
from engines.synthesis.letter import extract_letter
from engines.synthesis.lexicon import Lexicon
from signcast import load, retarget
from tests.support.letters import (
    build_letter_take,
    compute_handshape_errors,
    list_letter_frames,
    load_gloss,
)


def spell_takes(word, convert_take=lambda _name, take: take):
    takes = {name: convert_take(name, build_letter_take(name)) for name in word.replace(" ", "")}
    return spell_word(word, {name: extract_letter(take) for name, take in takes.items()})


def compute_wrist_path(sign, side=1):
    return JointTrajectories(sign.clip).wrists[sign.start : sign.end + 1, side]


def test_each_handshape_is_reached_and_held_at_three_letters_a_second():
    sign = spell_takes("BACK")
    frames = list_letter_frames(sign)
    assert [marker.text for marker in sign.clip.markers] == [*"BACK"]
    assert np.diff(frames).tolist() == [20] * 3 and sign.clip.fps == 60
    for name, frame in zip("BACK", frames, strict=True):
        assert (
            compute_handshape_errors(sign.clip, generate_letter_clip(name, 60))[frame : frame + 11].max() < 1
        )
    assert sign.start == frames[0] and sign.end == frames[-1] + 10
    assert compute_wrist_path(sign)[:, 1].min() > -0.25


def test_doubled_letter_is_released_and_formed_again():
    sign = spell_takes("NN")
    first, second = list_letter_frames(sign)
    errors = compute_handshape_errors(sign.clip, generate_letter_clip("N", 60))
    assert errors[[first, second]].max() < 1 and errors[first:second].max() > 15
    assert 0.05 < np.ptp(compute_wrist_path(sign)[:, 0]) < 0.2


def test_word_break_is_a_pause_with_the_hand_up():
    joined, separate = spell_takes("AB"), spell_takes("A B")
    assert np.diff(list_letter_frames(separate)) > np.diff(list_letter_frames(joined)) + 12
    assert compute_wrist_path(separate)[:, 1].min() > -0.25


@pytest.mark.parametrize("fps", [24, 60])
@pytest.mark.parametrize("name", "JZ")
def test_path_is_found_from_the_motion_and_kept(name, fps):
    sign = spell_word("Ä", {"Ä": extract_letter(build_letter_take(name, fps))})
    actual, expected = (
        JointTrajectories(clip).fingers[:, 1, :, -1] for clip in (sign.clip, generate_letter_clip(name, 60))
    )
    distances = quat.length(actual[sign.start : sign.end + 1, None] - expected).max(axis=(2, 3))
    assert distances.min(axis=0).max() < 0.12 and distances.min(axis=1).max() < 0.12


@pytest.mark.parametrize("name", "JA")
def test_clip_without_a_rest_pose_is_used_whole(name):
    clip = generate_letter_clip(name, 60)
    letter = extract_letter(clip).clip
    assert quat.compute_angle_degrees(letter.rotations[[0, -1]], clip.rotations[[0, -1]]).max() < 0.1


def replace_fingers(take, other):
    """Return `take` with the finger rotations of `other` [T, J, 4]."""
    fingers = np.isin(take.rig.owners, humanoid.get_indices(humanoid.list_hand_bones("right")[1:]))
    return replace(take, rotations=np.where(fingers[:, None], other, take.rotations))


@pytest.mark.parametrize("name", "ATY")
def test_handshape_that_leads_the_arm_is_taken_before_it_relaxes(name):
    take, expected = build_letter_take(name), generate_letter_clip(name, 60)
    weights = np.interp(np.arange(len(take)), [0, 8, 38, 45, 90, 120], [0, 1, 1, 0.6, 0.6, 0])
    take = replace_fingers(take, quat.slerp(take.rotations[0], expected.rotations[0], weights[:, None]))
    letter = extract_letter(take).clip
    assert compute_handshape_errors(take, expected)[len(take) // 2] > 45
    actual, reference = JointTrajectories(letter), JointTrajectories(expected)
    assert np.vecdot(actual.finger_directions, reference.finger_directions)[0, 1, 1:].min() > 0.999
    assert quat.length(actual.wrists - reference.wrists).max() < 0.01


@pytest.mark.parametrize(("name", "fist_frame_count"), [("B", 20), ("L", 4)])
def test_fist_before_an_open_letter_is_not_its_handshape(name, fist_frame_count):
    take = build_letter_take(name)
    rotations = take.rotations.copy()
    rotations[5 : 5 + fist_frame_count] = generate_letter_clip("S", 60).rotations
    letter = extract_letter(replace_fingers(take, rotations)).clip
    assert compute_handshape_errors(letter, generate_letter_clip(name, 60)).max() < 1


def test_left_handed_alphabet_spells_with_the_left_hand():
    def mirror_clip(_name, clip):
        adapter = HumanoidAdapter(clip.rig)
        pose = mirror_pose(adapter.to_humanoid(Pose(clip.rotations, clip.root)))
        return Clip(clip.rig, clip.fps, *adapter.from_humanoid(pose))

    sign = spell_takes("AB", mirror_clip)
    errors = compute_handshape_errors(sign.clip, mirror_clip("B", generate_letter_clip("B", 60)), side=0)
    assert errors[sign.end] < 1 and compute_wrist_path(sign, side=1)[:, 1].max() < -0.8


def test_letter_on_another_rig_is_retargeted(avatar):
    sign = spell_takes("AB", lambda name, take: retarget(take, avatar) if name == "B" else take)
    assert compute_handshape_errors(sign.clip, generate_letter_clip("B", 60))[sign.end] < 10


def test_wrist_is_steadier_than_the_separate_takes():
    def lower_arm(name, take):
        rotations, joint = take.rotations.copy(), take.rig.bones["rightUpperArm"]
        swing = quat.from_axis_angle(quat.X, 0.4 * (name == "B"))
        rotations[:, joint] = quat.multiply(swing, rotations[:, joint])
        return replace(take, rotations=rotations)

    holds = [extract_letter(lower_arm(name, build_letter_take(name))).clip for name in "AB"]
    take_heights = [JointTrajectories(hold).wrists[0, 1, 1] for hold in holds]
    spelled = spell_takes("AB", lower_arm)
    assert np.ptp(compute_wrist_path(spelled)[:, 1]) < 0.4 * np.ptp(take_heights)
    palms = JointTrajectories(spelled.clip).palms[spelled.end, 1], JointTrajectories(holds[1]).palms[0, 1]
    assert quat.compute_angle_degrees(*palms) < 1


def test_captured_alphabet_has_paths_in_j_and_z_only(data):
    paths = sorted((data / "signing/galt-alphabet").glob("*.bvh"))
    assert [path.stem for path in paths if len(extract_letter(load(path)).clip) > 1] == ["J", "Z"]


def test_amsterdam_from_the_captured_alphabet(data):
    directory = data / "signing/galt-alphabet"
    sign = load_gloss(Lexicon(directory), "fs-AMSTERDAM")
    assert sign.duration_seconds < 4.5
    for name, frame in zip("AMSTERDAM", list_letter_frames(sign), strict=True):
        hold = extract_letter(load(directory / f"{name}.bvh")).clip
        assert compute_handshape_errors(sign.clip, hold)[frame : frame + 11].max() < 5
