from itertools import combinations
from string import ascii_uppercase, digits

import numpy as np
import pytest

from engines.evaluation.metrics import PINCH_RANGE, JointTrajectories
from engines.motion import quaternion as quat
from engines.procedural.asl_alphabet import NAMES, generate_letter_clip

THUMB, INDEX, MIDDLE, RING, LITTLE = range(5)


@pytest.fixture(scope="module")
def letters():
    return {name: JointTrajectories(generate_letter_clip(name, 60)) for name in NAMES}


def test_alphabet_has_the_letters_and_digits():
    assert set(ascii_uppercase + digits) == NAMES


@pytest.mark.parametrize(
    ("names", "expected"),
    [("ACEMNOSTX", ""), ("DGLQZ1", "1"), ("HKPRUV3", "12"), ("W6", "123"), ("B45", "1234"), ("F", "234"),
     ("IJY", "4"), ("7", "124"), ("8", "134")],
)  # fmt: skip
def test_expected_fingers_are_straight(letters, names, expected):
    for name in names:
        directions = letters[name].finger_directions[0, 1]
        is_straight = np.vecdot(directions[:, 0], directions[:, 2]) > np.cos(np.radians(35))
        assert "".join(str(finger) for finger in range(1, 5) if is_straight[finger]) == expected, name


@pytest.mark.parametrize(("name", "finger"), [("F", INDEX), ("O", INDEX), ("D", MIDDLE), ("6", LITTLE)])
def test_thumb_touches_its_finger(letters, name, finger):
    assert letters[name].pinch_gaps[0, 1, finger - 1, 0] < PINCH_RANGE / 2


def test_fist_letters_differ_in_the_position_of_the_thumb(letters):
    medial_positions = [letters[name].fingers[0, 1, THUMB, -1, 0] for name in "ATNM"]
    assert (np.diff(medial_positions) < -0.05).all()


def test_r_crosses_the_fingers_that_u_joins_and_v_spreads(letters):
    gaps = [np.subtract(*letters[name].fingers[0, 1, [INDEX, MIDDLE], -1, 0]) for name in "RUV"]
    assert gaps[0] < 0 < gaps[1] < 0.12 < 0.25 < gaps[2]


def test_no_two_letters_end_in_the_same_pose(letters):
    hands = {name: letters[name].hands[-1, 1] - letters[name].hands[-1, 1, 0] for name in ascii_uppercase}
    for first, second in combinations(hands, 2):
        assert quat.length(hands[first] - hands[second]).max() > 0.1, first + second


def test_z_is_drawn_as_the_signer_reads_it(letters):
    tips = letters["Z"].fingers[:, 1, INDEX, -1]
    strokes = np.diff(tips[np.linspace(0, len(tips) - 1, 4).astype(int), :2], axis=0)
    assert np.sign(strokes.round(1)).tolist() == [[-1, 0], [1, -1], [-1, 0]]
