from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from engines.face.names import ARKIT
from engines.motion.rig import build_rig_from_points
from engines.procedural.bodies import AVATAR, build_rig
from engines.retarget.face_map import FaceMap
from signcast import Clip, retarget
from tests.support.rigs import compute_world_transforms, convert_rig_convention

FACE = {"jawOpen": 0.5, "browInnerUp": 0.9, "browDownLeft": 0.4, "eyeLookOutLeft": 1, "eyeLookInRight": 1}


def build_avatar(shapes, has_face_bones=False):
    base_rig = build_rig(AVATAR)
    positions = base_rig.world_points(base_rig.rest_rotations, base_rig.standing_root)
    face = {"jaw": (0, 0.02, 0.02), "leftEye": (0.03, 0.08, 0.08), "rightEye": (-0.03, 0.08, 0.08)}
    rig = build_rig_from_points(
        positions | {bone: positions["head"] + offset for bone, offset in face.items() if has_face_bones}
    )
    rig = convert_rig_convention(Clip.empty(rig), axes_seed=5).rig
    rig.face_names = tuple(shapes)
    return rig


def retarget_face(signing, avatar, face=FACE):
    rest_clip = Clip(signing.rig, 60, signing.rig.rest_rotations[None], signing.root[:1])
    result = retarget(
        replace(rest_clip, face={name: np.array([weight]) for name, weight in face.items()}), avatar
    )
    return result, {name: float(weights[0]) for name, weights in result.face.items() if weights[0]}


def compute_rotation_vector(result, bone):
    rig = result.rig
    posed, rest = (
        compute_world_transforms(rig, rotations)[0][rig.bones[bone]]
        for rotations in (result.rotations[0], rig.rest_rotations)
    )
    return (posed * rest.inv()).as_rotvec(degrees=True)


def test_arkit_names_match_across_naming_conventions(signing):
    shapes = ["blendShape1.JawOpen", "A01_Brow_Inner_Up", "browDown_L", "eyeLookOut_L", "EyeLookInRight"]
    assert retarget_face(signing, build_avatar(shapes))[1] == dict(zip(shapes, FACE.values(), strict=True))


@pytest.mark.parametrize(
    "names", [("A", "Sorrow", "Angry", "LookLeft"), ("aa", "sad", "angry", "lookLeft")], ids=["0.x", "1.0"]
)
def test_arkit_weights_map_to_vrm_presets(signing, names):
    assert retarget_face(signing, build_avatar(names))[1] == pytest.approx(
        dict(zip(names, (0.5, 0.3, 0.2, 1), strict=True))
    )


def test_character_creator_mapping_drives_blend_shapes_and_bones(signing):
    shapes = [
        "Jaw_Open",
        "Brow_Raise_Inner_L",
        "Brow_Raise_Inner_R",
        "Brow_Drop_L",
        "Eye_L_Look_L",
        "Eye_R_Look_L",
    ]
    result, weights = retarget_face(signing, build_avatar(shapes, has_face_bones=True))
    assert weights == dict(zip(shapes, (0.5, 0.9, 0.9, 0.4, 1, 1), strict=True))
    rotation_vectors = [compute_rotation_vector(result, bone) for bone in ("jaw", "leftEye", "rightEye")]
    np.testing.assert_allclose(rotation_vectors, [(11, 0, 0), (0, 30, 0), (0, 30, 0)], atol=1e-3)


def test_blend_shape_has_priority_over_a_bone(signing):
    result, _ = retarget_face(signing, build_avatar(["jawOpen"], has_face_bones=True))
    np.testing.assert_allclose(
        [compute_rotation_vector(result, "jaw"), compute_rotation_vector(result, "leftEye")],
        [(0, 0, 0), (0, 30, 0)],
        atol=1e-3,
    )


def test_vrm_expressions_map_to_arkit_without_duplication(signing):
    assert retarget_face(signing, build_avatar(ARKIT), {"A": 0.7, "Blink_L": 1})[1] == {
        "jawOpen": 0.7,
        "eyeBlinkLeft": 1,
    }
    assert retarget_face(signing, build_avatar([*ARKIT, "aa"]), {"jawOpen": 0.7})[1] == {"jawOpen": 0.7}


def test_eye_bone_rotation_maps_to_gaze_blend_shapes():
    rig = build_avatar([], has_face_bones=True).normalized
    rotations = rig.rest_rotations[None].copy()
    rotations[0, [rig.bones["leftEye"], rig.bones["rightEye"]]] = Rotation.from_euler(
        "y", -15, degrees=True
    ).as_quat()
    face = retarget(
        Clip(rig, 60, rotations, rig.standing_root[None]), build_avatar(["lookLeft", "lookRight"])
    ).face
    np.testing.assert_allclose([face["lookLeft"], face["lookRight"]], [[0], [0.5]], atol=0.01)


def test_unmapped_names_are_reported(signing):
    avatar = build_avatar(["aa"])
    assert FaceMap(["jawOpen", "cheekPuff", "wink"], signing.rig, avatar, avatar.face_names).lost == (
        "cheekPuff",
        "wink",
    )
