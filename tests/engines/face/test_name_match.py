import numpy as np
import pytest

from engines.face.conventions import CONVENTIONS, expand_sides
from engines.face.meaning import CHANNELS
from engines.face.name_match import match_name
from engines.face.names import ARKIT
from engines.motion.clip import Pose
from engines.retarget.face_map import FaceMap


def map_weights(rig, weights, shapes):
    face_map, pose = FaceMap([*weights], rig, rig, shapes), Pose(rig.rest_rotations, rig.standing_root)
    result = face_map.apply(np.array([*weights.values()]), pose, pose)
    return {name: weight for name, weight in zip(face_map.names, result, strict=True) if weight}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("InnerBrowRaiserL_AU1_L", {"browInnerUpLeft": 1}),
        ("AU_04_Right", {"browDownRight": 1}),
        ("AU12_r", {"mouthSmileLeft": 1, "mouthSmileRight": 1}),  # OpenFace's "r" means regression.
        ("LipTightenerH_AU23H", {"mouthPressLeft": 0.5, "mouthPressRight": 0.5, "mouthPucker": 0.2}),
        ("JawSlideLeft_AU30_L", {"jawLeft": 1}),
        ("EyesLookLeft_AU61", {"eyeLookOutLeft": 1, "eyeLookInRight": 1}),
        ("CTRL_expressions_browRaiseOuterR", {"browOuterUpRight": 1}),
        ("CTRL_expressions_eyeLookLeftR", {"eyeLookInRight": 1}),
        ("Face.M_F00_000_00_Fcl_EYE_Close_L", {"eyeBlinkLeft": 1}),
        ("Mouth_Pucker_Up_L", {"mouthPucker": 0.25}),
        ("vrc.v_aa", {"jawOpen": 0.6}),
        ("viseme_O", {"jawOpen": 0.35, "mouthFunnel": 0.7}),
    ],
)
def test_name_has_expected_meaning(name, expected):
    assert match_name(name).to_arkit_names() == expected


@pytest.mark.parametrize("name", ["17", "mesh_2_19_MorphTarget", "AU1_AU4_fix", "AU30", "PLATEAU1", "v12"])
def test_unknown_name_has_no_meaning(name):
    assert match_name(name) is None


def test_conventions_use_only_known_channels():
    names = [name for table in CONVENTIONS.values() for name in expand_sides(table)]
    assert {channel for name in names for channel in match_name(name).weights} == set(CHANNELS)


@pytest.mark.parametrize("convention", ["Character Creator", "MetaHuman"])
def test_arkit_weights_survive_a_round_trip(avatar, convention):
    shapes = [*expand_sides(CONVENTIONS[convention])]
    weights = {"browInnerUp": 0.8, "browDownLeft": 0.3, "mouthPucker": 0.6, "eyeLookInRight": 0.4}
    assert map_weights(avatar, map_weights(avatar, weights, shapes), ARKIT) == pytest.approx(weights)


def test_one_sided_inner_brow_keeps_its_side(avatar):
    assert map_weights(avatar, {"Brow_Raise_Inner_R": 1}, ["AU1_L", "AU1_R"]) == {"AU1_R": 1}


def test_only_one_of_equivalent_shapes_is_driven(avatar):
    shapes = ["EyesCloseL_AU43_L", "EyeWinkL_AU46_L", "AU26", "AU27"]
    expected = {"EyesCloseL_AU43_L": 1, "AU27": 0.5}
    assert map_weights(avatar, {"eyeBlinkLeft": 1, "jawOpen": 0.5}, shapes) == expected


def test_viseme_drives_the_same_viseme_of_another_convention(avatar):
    assert map_weights(avatar, {"viseme_U": 1}, ["Fcl_MTH_U", "ou", "aa"]) == {"ou": 1}
