import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from engines.face.geometry_match import match_shapes
from engines.face.mesh import BlendShape, FaceMesh
from engines.face.names import ARKIT
from signcast import load
from tests.support.faces import build_face_mesh, number_shapes

FACE = build_face_mesh()


def match_arkit_names(mesh):
    return {name: [*meaning.to_arkit_names()] for name, meaning in match_shapes(mesh).items()}


def build_eyeball(name, rotation_vector):
    directions = np.random.default_rng(0).normal(size=(300, 3))
    offsets = 0.012 * directions / np.linalg.norm(directions, axis=1, keepdims=True)
    shape = BlendShape(np.arange(300), np.cross(rotation_vector, offsets))
    return FaceMesh(offsets + np.array([0.03, 0, -0.018]), np.zeros((0, 3), int), {name: shape})


@pytest.mark.parametrize("scale", [(1, 1, 1), (100, 100, 100), (1.2, 0.9, 1), (0.85, 1.15, 1)])
def test_numbered_shapes_match_at_any_size_and_proportions(scale):
    mesh, numbers = number_shapes(FACE.transform(lambda vertices: vertices * scale + [3, 1.6, 0]), seed=1)
    assert match_arkit_names(mesh) == {number: [name] for name, number in numbers.items()}


def test_mirrored_mesh_swaps_left_and_right():
    matches = match_arkit_names(FACE.transform(lambda vertices: vertices * [-1, 1, 1]))
    assert (matches["browDownLeft"], matches["jawRight"]) == (["browDownRight"], ["jawLeft"])


def test_unrecognised_displacements_are_left_unmapped():
    brow = FACE.shapes["browInnerUp"]
    extras = {
        "brows_sideways": brow._replace(deltas=brow.deltas[:, [1, 0, 2]]),
        "brows_forward": brow._replace(deltas=brow.deltas[:, [0, 2, 1]]),
        "noise": BlendShape(np.arange(4000), np.random.default_rng(0).normal(0, 0.003, (4000, 3))),
    }
    matches = match_arkit_names(FaceMesh(FACE.vertices, FACE.triangles, FACE.shapes | extras))
    assert matches == {name: [name] for name in FACE.shapes} | {name: [] for name in extras}


def test_body_shapes_do_not_affect_the_face():
    vertices = FACE.vertices * 3 - [0, 0.6, 0]
    shapes = {"belly": BlendShape(np.arange(len(vertices)), np.tile([0, -0.05, 0.01], (len(vertices), 1)))}
    face = FACE.transform(lambda points: points * [1, 0.8, 1])  # The mouth is not at its average height.
    matches = match_arkit_names(FaceMesh.join([FaceMesh(vertices, FACE.triangles, shapes), face]))
    assert matches == {name: [name] for name in FACE.shapes} | {"belly": []}


def test_shapes_on_other_meshes_become_parts_of_an_expression():
    indices, deltas = FACE.shapes["eyeBlinkLeft"]
    lashes = {"lashes": BlendShape(np.arange(len(indices)), deltas)}
    lashes["weaker_lashes"] = BlendShape(np.arange(len(indices)), 0.7 * deltas)
    lash_mesh = FaceMesh(FACE.vertices[indices] + [0, 0, 0.001], np.zeros((0, 3), int), lashes)
    meanings = match_shapes(FaceMesh.join([lash_mesh, FACE, build_eyeball("ball", [0, 0.4, 0])]))
    assert (meanings["lashes"].part_of, meanings["eyeBlinkLeft"].part_of) == ("eyeBlinkLeft", "")
    assert not meanings["weaker_lashes"].weights
    assert meanings["ball"].weights == {"eyeLookOutLeft": 1}


@pytest.mark.parametrize("degrees", [(0, 0, 90), (0, 0, 180), (0, 90, 0), (90, 0, 0), (60, 130, 20)])
def test_misoriented_face_has_no_matches(degrees):
    rotation = Rotation.from_euler("xyz", degrees, degrees=True)
    assert not any(match_arkit_names(FACE.transform(rotation.apply)).values())


def test_mesh_without_a_blink_has_no_matches():
    shapes = {name: shape for name, shape in FACE.shapes.items() if "Blink" not in name}
    assert match_shapes(FaceMesh(FACE.vertices, FACE.triangles, shapes)) == {}


def test_real_head_matches_its_own_names(data):
    mesh = load(data / "rigs/rocketbox/ananya.glb").rig.face_semantics.read_mesh()
    matches = match_arkit_names(mesh)
    errors = {name: matches[name] for name in ARKIT if matches[name] != [name]}
    assert len(errors) <= 5, errors
    assert not any(name.startswith(("brow", "jaw", "eye")) for name in errors), errors
