"""Surface points follow a face's own features, on a head whose outline does not show where they are."""

from dataclasses import replace

import numpy as np
import pytest

from engines.face.anatomy import EYE_DISTANCE_MM, MOUTH_DROP_MM
from engines.face.landmarks import FaceLandmarks
from engines.motion.face_anchors import FaceEvidence, locate_face
from engines.motion.humanoid import SIDE_SIGN
from engines.motion.rig import build_rig_from_points
from engines.motion.rig_limitations import list_rig_limitations
from engines.motion.surface import HEAD, NAMED_SURFACE_POINTS, SurfaceProportions
from engines.motion.surface_fit import fit_surface
from engines.procedural.bodies import SIGNER, build_rig
from tests.support.rigs import add_skin


@pytest.fixture(scope="module")
def rig():
    """A tall head with no nose, as under a hairstyle."""
    return add_skin(build_rig(SIGNER), SurfaceProportions(head=(1.5, 1.7, 1.4), nose=0))


def get_heights(surface):
    return {name: surface.points[index, 1] for name, index in NAMED_SURFACE_POINTS.items()}


def build_landmarks(eye_height, mouth_drop, eye_distance=0.08):
    scale = EYE_DISTANCE_MM / eye_distance
    return FaceLandmarks(np.array([0, eye_height, 0.1]), scale, mouth_drop * scale, np.zeros(1), np.ones(1))


def test_mouth_is_below_low_eye_bones(rig):
    chin = get_heights(rig.surface)["chin"]
    eyes = chin + 0.28 * np.ptp(rig.surface.points[HEAD, 1])
    joints = [np.array([x, eyes, 0.03]) for x in (0.015, -0.015)]
    heights = get_heights(fit_surface(rig.skin, rig.body, FaceEvidence(np.zeros(3), joints, lambda: None)))
    assert get_heights(rig.surface)["nose"] > eyes - 0.01
    assert chin - 0.01 < heights["chin"] < heights["mouth"] < heights["nose"] < eyes - 0.02
    assert heights["mouth"] == pytest.approx(eyes - 0.62 * (eyes - chin), abs=0.012)


def test_mouth_is_where_the_blend_shapes_open_it(rig):
    eyes = get_heights(rig.surface)["chin"] + 0.12
    evidence = FaceEvidence(np.zeros(3), [], lambda: build_landmarks(eyes, 0.06))
    assert get_heights(fit_surface(rig.skin, rig.body, evidence))["mouth"] == pytest.approx(
        eyes - 0.06, abs=0.01
    )


def test_realistic_eye_bones_need_no_blend_shapes():
    joints = [np.array([x, 0.7, 0.08]) for x in (0.031, -0.031)]
    anchors = locate_face(FaceEvidence(np.zeros(3), joints, pytest.fail), chin=0.585, crown=0.82)
    assert (anchors.eyes - anchors.mouth) * 1000 == pytest.approx(MOUTH_DROP_MM, abs=6)


def test_eye_bones_that_are_not_on_the_head_are_ignored():
    assert (
        locate_face(FaceEvidence(np.zeros(3), [np.zeros(3)] * 2, lambda: None), chin=0.585, crown=0.82)
        is None
    )


def test_chin_is_not_the_end_of_a_beard():
    anchors = locate_face(
        FaceEvidence(np.zeros(3), [], lambda: build_landmarks(0.7, 0.07)), chin=0.35, crown=0.82
    )
    assert anchors.chin == pytest.approx(0.587, abs=0.005)


def test_places_out_of_reach_are_listed(rig):
    short_armed = add_skin(build_rig(replace(SIGNER, arm=0.3)), SurfaceProportions(head=(2, 2, 2)))
    assert not any("too short" in message for message in list_rig_limitations(rig))
    assert any(
        "too short" in message and "forehead" in message for message in list_rig_limitations(short_armed)
    )


def test_estimated_head_follows_the_eye_bones():
    rig = build_rig(SIGNER)
    points = rig.world_points(rig.rest_rotations, rig.rest_positions[0])
    eyes = {side + "Eye": points["head"] + [sign * 0.031, 0.01, 0.06] for side, sign in SIDE_SIGN.items()}
    mouth = get_heights(build_rig_from_points(points | eyes).surface)["mouth"] + points["hips"][1]
    assert (eyes["leftEye"][1] - mouth) * 1000 == pytest.approx(MOUTH_DROP_MM, abs=10)
