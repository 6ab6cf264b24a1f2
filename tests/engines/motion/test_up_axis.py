"""Motion on any up axis is stood up, and a performer who really lies down or bends over is not."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from engines.evaluation.metrics import JointTrajectories
from signcast import load, save
from tests.support.rigs import compute_max_angle_degrees, slice_clip

EULER_DEGREES_BY_AXIS = {
    "+Y": (0, 0, 0),
    "-Y about X": (180, 0, 0),
    "-Y about Z": (0, 0, 180),
    "+Z": (90, 0, 0),
    "-Z": (-90, 0, 0),
    "+X": (0, 0, -90),
    "-X": (0, 0, 90),
}


def rotate_joint(clip, bone, euler_degrees):
    """Return `clip` with `bone` rotated in its parent's frame by `euler_degrees`, [3] or [T, 3]."""
    rotations, joint = clip.rotations.copy(), clip.rig.bones[bone]
    rotation = Rotation.from_euler("xyz", euler_degrees, degrees=True)
    rotations[:, joint] = (rotation * Rotation.from_quat(rotations[:, joint])).as_quat()
    return replace(clip, rotations=rotations)


def rotate_world(clip, euler_degrees, translation=(0, 0, 0)):
    root = Rotation.from_euler("xyz", euler_degrees, degrees=True).apply(clip.root) + translation
    return replace(rotate_joint(clip, "hips", euler_degrees), root=root)


def bend_over(clip, degrees):
    """Return `clip` pitched forward at the hips by `degrees` [T], with vertical legs."""
    for bone, sign in (("hips", 1), ("leftUpperLeg", -1), ("rightUpperLeg", -1)):
        clip = rotate_joint(clip, bone, np.outer(degrees, [sign, 0, 0]))
    return clip


@pytest.fixture
def clip(signing):
    return slice_clip(signing, 20, 80)


@pytest.fixture
def round_trip(tmp_path):
    def save_and_load(clip):
        save(clip, tmp_path / "clip.bvh")
        return load(tmp_path / "clip.bvh")

    return save_and_load


def assert_same_positions(actual, expected):
    np.testing.assert_allclose(
        JointTrajectories(actual).points, JointTrajectories(expected).points, atol=1e-4
    )


@pytest.mark.parametrize("axis", EULER_DEGREES_BY_AXIS)
def test_motion_on_any_up_axis_is_stood_up(clip, round_trip, axis):
    assert_same_positions(round_trip(rotate_world(clip, EULER_DEGREES_BY_AXIS[axis])), clip)


def test_camera_space_motion_stands_on_the_floor(clip, round_trip):
    actual = round_trip(rotate_world(clip, (180, 0, 0), translation=(0, 1.4, 3)))
    assert compute_max_angle_degrees(actual.rotations, clip.rotations) < 0.01
    np.testing.assert_allclose(actual.root[:, 1], clip.root[:, 1], atol=0.03)


def test_up_axis_is_corrected_despite_outliers_and_a_bow(clip, round_trip):
    expected = bend_over(clip, np.interp(np.arange(60), [20, 30, 40], [0, 85, 0]))
    angles = np.tile([90, 0, 0], (60, 1))
    angles[[12, 47]] = 0
    is_regular = angles[:, 0] > 0
    actual = JointTrajectories(round_trip(rotate_world(expected, angles))).points
    np.testing.assert_allclose(actual[is_regular], JointTrajectories(expected).points[is_regular], atol=1e-4)


@pytest.mark.parametrize(
    ("euler_degrees", "root"),
    [
        ((90, 0, 0), (0, 0, 0.1)),
        ((-90, 0, 0), (0, 0.12, 0)),
        ((-90, 0, 0), (0, 0.15, -0.95)),
        ((-90, 0, 0), (0, 0.6, -3)),
        ((0, 0, 90), (0.3, 0.2, 1)),
    ],
)
def test_lying_performer_is_unchanged(clip, round_trip, euler_degrees, root):
    lying = replace(rotate_joint(clip, "hips", euler_degrees), root=np.tile(root, (len(clip), 1)))
    assert_same_positions(round_trip(lying), lying)


def test_performer_who_stands_and_then_lies_down_is_unchanged(clip, round_trip):
    falling = rotate_world(clip, np.outer(np.interp(np.arange(60), [8, 24], [0, 90]), [1, 0, 0]))
    assert_same_positions(round_trip(falling), falling)


def test_performer_who_bends_over_is_unchanged(clip, round_trip):
    bent = bend_over(replace(clip, root=clip.root + np.array([0, 0, 1])), np.full(60, 90))
    assert_same_positions(round_trip(bent), bent)


def test_handstand_is_unchanged(clip, round_trip):
    handstand = replace(clip, rotations=np.tile(clip.rig.rest_rotations, (60, 1, 1)))
    for bone, degrees in (("leftUpperArm", 90), ("rightUpperArm", -90), ("hips", 180)):
        handstand = rotate_joint(handstand, bone, (0, 0, degrees))
    assert_same_positions(round_trip(handstand), handstand)
