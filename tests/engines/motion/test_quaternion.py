import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from engines.motion import quaternion as quat
from tests.support.rigs import compute_max_angle_degrees

A, B = Rotation.random(200, rng=0), Rotation.random(200, rng=1)
VECTORS = np.random.default_rng(2).normal(size=(200, 3))


def test_multiply_rotate_and_to_matrix_match_scipy():
    assert compute_max_angle_degrees(quat.multiply(A.as_quat(), B.as_quat()), (A * B).as_quat()) < 1e-9
    np.testing.assert_allclose(quat.rotate(A.as_quat(), VECTORS), A.apply(VECTORS), atol=1e-12)
    np.testing.assert_allclose(quat.to_matrix(A.as_quat()), A.as_matrix(), atol=1e-12)


def test_from_matrix_handles_180_degree_rotations():
    rotations = Rotation.concatenate([A, Rotation.from_rotvec(np.pi * np.eye(3))])
    assert compute_max_angle_degrees(quat.from_matrix(rotations.as_matrix()), rotations.as_quat()) < 1e-9


@pytest.mark.parametrize("target", [VECTORS[::-1], VECTORS, -VECTORS], ids=["any", "same", "opposite"])
def test_from_two_vectors_rotates_source_onto_target(target):
    rotated = quat.rotate(quat.from_two_vectors(VECTORS, target), quat.normalize(VECTORS))
    np.testing.assert_allclose(rotated, quat.normalize(target), atol=1e-9)


@pytest.mark.parametrize("sign", [1, -1])
def test_slerp_follows_shortest_arc_at_constant_speed(sign):
    expected = A * (A.inv() * B) ** 0.3
    assert (
        compute_max_angle_degrees(quat.slerp(A.as_quat(), sign * B.as_quat(), 0.3), expected.as_quat()) < 1e-6
    )
    assert compute_max_angle_degrees(quat.slerp(A.as_quat(), sign * A.as_quat(), 0.3), A.as_quat()) < 1e-6
