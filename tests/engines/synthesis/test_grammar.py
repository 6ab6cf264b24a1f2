"""The effect of each gloss and span control on the pose and the face."""

from dataclasses import replace

import numpy as np
import pytest

from engines.motion import quaternion as quat
from engines.motion.humanoid import INDEX
from engines.synthesis.cues import build_clip_cues
from engines.synthesis.utterance import UtteranceSpec, normalize_items
from signcast import MotionError
from tests.support.sentences import RIG, build_sentence_cues, get_sign, play_cues, play_sentence

THREE_SIGNS = ["TWO-HANDS", "ONE-HAND", "TWO-HANDS"]
WRISTS = [INDEX["leftHand"], INDEX["rightHand"]]


def play_with_span(glosses=THREE_SIGNS, index=1, signs=None, **controls):
    """Return the sentence without and with a span over the item at `index`."""
    return (
        play_sentence(glosses, spans, signs) for spans in ([], [{"start": index, "end": index, **controls}])
    )


def add_face(gloss, **weights):
    sign = get_sign(gloss)
    face = {name: np.full(len(sign.clip), weight) for name, weight in weights.items()}
    return replace(sign, clip=replace(sign.clip, face=face))


def get_points(sentence, index=0, frame_count=25):
    return sentence.trajectories.points[sentence.get_sign_frames(index, frame_count)]


def count_still_frames(sentence, start, stop):
    steps = quat.length(np.diff(sentence.trajectories.points[start:stop], axis=0)).max(axis=(1, 2))
    return (steps < 5e-4).sum()


def measure_head_gaps(sentence, frames):
    """Return the right hand's least distance [T] from the head's surface, in metres."""
    trajectories, head = sentence.trajectories, INDEX["head"]
    offsets = trajectories.hands[frames, 1] * RIG.body.hand_length - trajectories.points[frames, head, None]
    unposed = quat.rotate(quat.inverse(trajectories.rotations[frames, head, None]), offsets)
    return RIG.surface.compute_distances(unposed + RIG.body.spine[head]).min(axis=1)


def test_speed_scales_only_its_own_sign():
    plain = play_sentence(THREE_SIGNS)
    fast = play_sentence(["TWO-HANDS", {"gloss": "ONE-HAND", "speed": 2}, "TWO-HANDS"])
    np.testing.assert_allclose(get_points(fast, 1, 20), get_points(plain, 1, 40)[::2], atol=1e-6)
    np.testing.assert_allclose(get_points(fast, 2), get_points(plain, 2), atol=1e-6)


@pytest.mark.parametrize("items", [[{"gloss": "ONE-HAND", "hold": 1}], ["ONE-HAND", {"pause": 1}]])
def test_hold_and_pause_keep_the_raised_hand_still(items):
    plain, held = play_sentence(["ONE-HAND", "TWO-HANDS"]), play_sentence([*items, "TWO-HANDS"])
    start, stop = held.marker_frames["gloss"]
    assert stop - plain.marker_frames["gloss"][1] == pytest.approx(60, abs=10)
    assert count_still_frames(held, start, stop) - count_still_frames(plain, start, stop - 60) >= 48
    assert held.trajectories.wrists[start:stop, 1, 1].min() > -0.6


def test_hold_opens_the_eyes_and_pause_relaxes_the_mouth():
    sign = get_sign("ONE-HAND")
    sign = replace(sign, clip=replace(sign.clip, face={"eyeBlinkLeft": np.ones(len(sign.clip))}))
    played = play_sentence([{"gloss": "A", "hold": 1, "visemes": ["ou"]}, {"pause": 1}], signs=[sign])
    in_hold, in_pause = played.marker_frames["finished"][0] - np.array([100, 40])
    assert played.get_weights("eyeBlinkLeft")[[in_hold - 45, in_hold, in_pause]].tolist() == [1, 0, 0]
    assert played.get_weights("viseme_ou")[[in_hold, in_pause]].tolist() == [1, 0]


def test_initial_pause_delays_the_first_sign_but_not_the_start():
    plain, paused = play_sentence(["ONE-HAND"]), play_sentence([{"pause": 0.5}, "ONE-HAND"])
    assert paused.marker_frames["gloss"][0] - plain.marker_frames["gloss"][0] == pytest.approx(30, abs=1)
    assert paused.marker_frames["started"][0] < 10


def test_repeat_plays_the_sign_that_many_times_under_one_marker():
    sentence = play_sentence([{"gloss": "ONE-HAND", "repeat": 3}])
    middle_pose = get_points(sentence, 0, 40)[-1]
    assert len(sentence.marker_frames["gloss"]) == 1
    matches = np.flatnonzero(np.abs(sentence.trajectories.points - middle_pose).max(axis=(1, 2)) < 1e-6)
    assert (np.diff(matches) > 30).sum() + 1 == 3


@pytest.mark.parametrize("place, sign", [("left", 1), ("right", -1)])
def test_place_moves_both_hands_sideways_and_keeps_their_contact(place, sign):
    plain, placed = (play_sentence([{"gloss": "HANDS-TOUCH", "place": value}]) for value in (None, place))
    assert (sign * (get_points(placed) - get_points(plain))[:, WRISTS, 0]).min() > 0.1
    expected, actual = (
        quat.length(sentence.trajectories.compute_inter_hand_vectors()[sentence.get_sign_frames(0, 40)])
        for sentence in (plain, placed)
    )
    assert expected.min() < 0.2
    np.testing.assert_allclose(actual, expected, atol=0.005)


def test_place_offset_translates_only_the_signing_hand():
    offset = [-0.05, 0.04, -0.06]
    plain, placed = (play_sentence([{"gloss": "ONE-HAND", "place": value}]) for value in (None, offset))
    moves = get_points(placed) - get_points(plain)
    np.testing.assert_allclose(moves[:, [INDEX["rightHand"], INDEX["rightIndexTip"]]] - offset, 0, atol=1e-3)
    np.testing.assert_allclose(moves[:, INDEX["leftHand"]], 0, atol=1e-6)


@pytest.mark.parametrize("offset", [[0, 0, -1], [1, 1, 1]])
def test_excessive_offset_keeps_the_hands_together_and_outside_the_body(offset):
    plain, placed = (play_sentence([{"gloss": "HANDS-TOUCH", "place": value}]) for value in (None, offset))
    expected, actual = (np.diff(get_points(sentence)[:, WRISTS], axis=1) for sentence in (plain, placed))
    np.testing.assert_allclose(actual, expected, atol=1e-3)
    assert quat.length((get_points(placed) - get_points(plain))[:, WRISTS]).min() > 0.03
    points = get_points(placed)
    assert RIG.surface.compute_distances(points[:, WRISTS] - points[:, :1]).min() > 0


@pytest.mark.parametrize(
    "item, span",
    [
        ({"place": "left"}, {}),
        ({"place": [-0.2, 0, 0.1]}, {}),
        ({}, {"head": "shake"}),
        ({}, {"head": "nod", "trunk": "right", "gaze": "left"}),
    ],
)
def test_contact_with_the_head_is_kept(item, span):
    plain = play_sentence(["HEAD-TOUCH"])
    changed = play_sentence([{"gloss": "HEAD-TOUCH", **item}], [{"start": 0, "end": 0, **span}])
    expected, actual = (measure_head_gaps(each, each.get_sign_frames(0, 40)) for each in (plain, changed))
    assert (expected < 0.025).sum() > 5
    np.testing.assert_allclose(actual[expected < 0.025], expected[expected < 0.025], atol=0.006)


def test_visemes_replace_the_mouth_in_order():
    sign = add_face("ONE-HAND", jawOpen=0.5, browInnerUp=0.4)
    sentence = play_sentence([{"gloss": "ONE-HAND", "visemes": ["PP", "aa", "O"]}], signs=[sign])
    start, frame_count = sentence.marker_frames["gloss"][0], sign.end - sign.start
    for index, name in enumerate(["viseme_PP", "viseme_aa", "viseme_oh"]):
        face = sentence.faces[start + round((index + 0.5) / 3 * frame_count)]
        assert {name: weight for name, weight in face.items() if weight} == {name: 1, "browInnerUp": 0.4}
    assert not any(sentence.faces[-1].values())


@pytest.mark.parametrize(
    "brows, expected",
    [(0.5, {"BrowInnerUp": 0.7, "browDownLeft": 0.2}), (-1, {"BrowInnerUp": 0, "browDownLeft": 1})],
)
def test_brows_add_to_the_clips_face_within_the_span(brows, expected):
    own_face = {"BrowInnerUp": 0.2, "browDownLeft": 0.4, "jawOpen": 0.3}
    _, sentence = play_with_span(signs=[add_face(gloss, **own_face) for gloss in THREE_SIGNS], brows=brows)
    for name, weight in own_face.items():
        weights = sentence.get_weights(name)
        for index, expected_weight in enumerate([weight, expected.get(name, weight), weight]):
            np.testing.assert_allclose(weights[sentence.get_sign_frames(index)], expected_weight)
        assert np.abs(np.diff(weights)).max() < 0.15


@pytest.mark.parametrize("head, axis", [("shake", 1), ("nod", 0)])
def test_head_oscillates_within_the_span(head, axis):
    plain, moved = play_with_span(head=head)
    inside, after = (
        moved.get_angles("head")[moved.get_sign_frames(index, count)]
        - plain.get_angles("head")[plain.get_sign_frames(index, count)]
        for index, count in ((1, 60), (2, 25))
    )
    assert np.ptp(inside[:, axis]) > 15 and np.ptp(inside[:, 1 - axis]) < 2
    assert np.count_nonzero(np.diff(np.sign(np.diff(inside[:, axis])))) >= 3
    np.testing.assert_allclose(after, 0, atol=1e-4)
    assert np.abs(np.diff(moved.get_angles("head"), axis=0)).max() < 4


@pytest.mark.parametrize(
    "trunk, direction", [("left", quat.X), ("right", -quat.X), ("forward", quat.Z), ("back", -quat.Z)]
)
def test_trunk_shifts_above_fixed_legs(trunk, direction):
    plain, shifted = play_with_span(["HANDS-TOUCH"], 0, trunk=trunk)
    moves = get_points(shifted) - get_points(plain)
    assert (moves[:, INDEX["head"]] @ direction).min() > 0.035
    np.testing.assert_allclose(moves[:, [INDEX["hips"], INDEX["leftFoot"], INDEX["rightToes"]]], 0, atol=1e-9)
    expected, actual = (
        quat.length(np.diff(get_points(each)[:, WRISTS], axis=1)) for each in (plain, shifted)
    )
    np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.parametrize(
    "gaze, names, head_axis",
    [
        ("left", ["eyeLookOutLeft", "eyeLookInRight"], quat.Y),
        ("right", ["eyeLookInLeft", "eyeLookOutRight"], -quat.Y),
        ("up", ["eyeLookUpLeft", "eyeLookUpRight"], -quat.X),
        ("down", ["eyeLookDownLeft", "eyeLookDownRight"], quat.X),
    ],
)
def test_gaze_replaces_the_clips_and_turns_the_head(gaze, names, head_axis):
    plain, gazing = play_with_span(["ONE-HAND"], 0, [add_face("ONE-HAND", eyeLookOutLeft=0.3)], gaze=gaze)
    frames = gazing.get_sign_frames(0)
    assert {name for name, weight in gazing.faces[frames.start].items() if weight} == set(names)
    turns = gazing.get_angles("head")[frames] - plain.get_angles("head")[plain.get_sign_frames(0)]
    assert (turns @ head_axis).min() > 7


def test_overlapping_spans_combine_and_the_later_one_wins():
    spans = [{"start": 0, "end": 1, "brows": 1, "gaze": "up"}, {"start": 1, "end": 1, "brows": -0.5}]
    sentence = play_sentence(["ONE-HAND"] * 2, spans)
    first, second = (sentence.faces[index] for index in sentence.marker_frames["gloss"])
    assert (first["browInnerUp"], second.get("browInnerUp", 0), second["browDownLeft"]) == (1, 0, 0.5)
    assert first["eyeLookUpLeft"] == second["eyeLookUpLeft"] > 0


def test_sentence_ends_with_a_hold_a_blink_and_lowered_hands():
    played = play_cues(build_sentence_cues(["ONE-HAND"]) + build_sentence_cues(["TWO-HANDS"]))
    finished, next_started = played.marker_frames["finished"][0], played.marker_frames["started"][1]
    assert count_still_frames(played, finished - 12, finished) >= 8
    assert played.get_weights("eyeBlinkLeft")[finished:next_started].max() == 1
    assert played.trajectories.wrists[finished:next_started, :, 1].max(axis=1).min() < -0.9


def test_clips_follow_each_other_without_a_boundary():
    played = play_cues(build_clip_cues(get_sign("ONE-HAND")) + build_clip_cues(get_sign("TWO-HANDS")))
    assert played.trajectories.wrists[slice(*played.marker_frames["started"]), 1, 1].min() > -0.7


@pytest.mark.parametrize(
    "glosses, spans, message",
    [
        ("HELLO", [], "must be a list"),
        ([{"gloss": "A", "speed": 5}], [], r"<= 4.0 - at `\$.glosses\[0\].speed"),
        ([{"gloss": "A", "pause": 1}], [], "not both"),
        ([{"pause": 1, "repeat": 2}], [], "no other key"),
        ([{"gloss": "A", "visemes": ["zz"]}], [], "unknown viseme 'zz'"),
        ([{"gloss": "A", "place": [0, float("nan"), 0]}], [], r"place\[1\]"),
        (["A", "B"], [{"start": 1, "end": 0}], "must not exceed"),
        (["A"], [{"start": 0, "end": 1}], "only 1 items"),
    ],
)
def test_invalid_utterance_is_refused_with_the_cause(glosses, spans, message):
    with pytest.raises(MotionError, match=message):
        utterance = UtteranceSpec.from_values(glosses, spans)
        normalize_items(utterance.glosses, utterance.spans)
