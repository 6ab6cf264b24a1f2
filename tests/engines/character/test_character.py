"""The generated avatar."""

import numpy as np
import pytest

import signcast
from engines.character import GENERATED_AVATAR_PATH
from engines.character.export import encode_character
from engines.character.expressions import EYE_U, EYE_V, FacePoints, pose_face_points
from engines.character.meshing import compute_normals, extract_surface, measure_ellipsoid
from engines.face.names import ARKIT
from engines.motion import humanoid


@pytest.fixture(scope="module")
def rig():
    return signcast.load(GENERATED_AVATAR_PATH).rig


def test_stored_file_matches_its_generator(rig, tmp_path):
    (tmp_path / "new.glb").write_bytes(encode_character())
    generated = signcast.load(tmp_path / "new.glb").rig
    assert generated.has_same_skeleton(rig)
    np.testing.assert_allclose(generated.mesh.vertices, rig.mesh.vertices, atol=1e-5)


def test_stored_file_is_valid_gltf(peer):
    assert peer("validate.js", GENERATED_AVATAR_PATH) == []


def test_each_finger_is_smoothly_skinned_to_its_own_bones_up_to_its_tip(rig):
    mesh, points = rig.mesh, rig.compute_points(rig.rest_world_rotations, rig.rest_positions)
    for side in humanoid.SIDES:
        for finger in humanoid.FINGERS:
            *bones, tip = humanoid.list_finger_points(side, finger)
            joints = [rig.bones[bone] for bone in bones]
            distal_weights = (mesh.weights * (mesh.joints == joints[2])).sum(axis=1)
            assert ((distal_weights > 0.1) & (distal_weights < 0.9)).sum() > 20
            assert np.isin(mesh.joints, joints)[(distal_weights > 0.1)[:, None] & (mesh.weights > 0)].all()
            assert np.linalg.norm(mesh.vertices - points[tip], axis=1).min() < 0.003


def test_every_arkit_shape_moves_the_face_on_its_own_side(rig):
    assert rig.face_names == ARKIT
    document = rig.origin.document
    primitives = document.contents.meshes[1].primitives
    vertices = np.vstack(
        [document.read_accessor(primitive.attributes["POSITION"]) for primitive in primitives]
    )
    for index, name in enumerate(ARKIT):
        targets = [document.read_accessor(primitive.targets[index]["POSITION"]) for primitive in primitives]
        distances = np.linalg.norm(np.vstack(targets), axis=1)
        assert 0.001 < distances.max() < 0.04, name
        if name.endswith(("Left", "Right")) and name not in (
            "jawLeft",
            "jawRight",
            "mouthLeft",
            "mouthRight",
        ):
            assert (distances @ vertices[:, 0] > 0) == name.endswith("Left"), name


def test_blink_closes_the_eyelids():
    eyelids = FacePoints(np.full(2, EYE_U), EYE_V + np.array([1e-8, -1e-8]), np.zeros(2), "skin")
    open_gap, closed_gap = (
        -np.diff(pose_face_points(eyelids, shape)[:, 1]) for shape in ("", "eyeBlinkLeft")
    )
    assert closed_gap <= 0 < 0.015 < open_gap


def test_extracted_surface_lies_on_the_field_and_faces_outward():
    vertices, triangles = extract_surface(
        lambda points: measure_ellipsoid(points, 0, [1] * 3), [-1.3] * 3, [1.3] * 3, 0.2
    )
    np.testing.assert_allclose(np.linalg.norm(vertices, axis=1), 1, atol=1e-3)
    assert np.vecdot(compute_normals(vertices, triangles), vertices).min() > 0.98
