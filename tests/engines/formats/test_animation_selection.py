import pytest

from engines.formats.animation_selection import select_concurrent_animations

BODY, FACE, HANDS = {"hips", "arm"}, {"face"}, {"finger"}
TWO_TAKES = {"HelloBody": BODY, "ThanksBody": BODY, "HelloFace": FACE, "ThanksFace": FACE}


@pytest.mark.parametrize(
    ("targets", "requested_name", "expected"),
    [
        ({}, None, []),
        ({"face": FACE, "body": BODY, "hands": HANDS}, None, ["face", "body", "hands"]),
        ({"walk": BODY, "wave": {"arm"}}, None, ["walk"]),
        ({"empty": set(), "body": BODY}, None, ["empty", "body"]),
        (TWO_TAKES, None, ["HelloBody", "HelloFace"]),
        (TWO_TAKES, "ThanksBody", ["ThanksBody", "ThanksFace"]),
        ({"body1": BODY, "face1": FACE, "body2": BODY}, "body2", ["body2"]),
        ({"a": BODY, "b": FACE, "c": BODY, "d": FACE}, "c", ["c", "d"]),
    ],
)
def test_animations_on_disjoint_targets_are_selected_by_take(targets, requested_name, expected):
    names = [*targets]
    indices = select_concurrent_animations(names, [*targets.values()], lambda _: 1.0, requested_name)
    assert [names[index] for index in indices] == expected


def test_takes_with_unrelated_names_are_matched_by_duration():
    durations = [1.0, 2.0, 2.0, 1.0]
    assert select_concurrent_animations("abcd", [BODY, BODY, FACE, FACE], durations.__getitem__, None) == [
        0,
        3,
    ]
