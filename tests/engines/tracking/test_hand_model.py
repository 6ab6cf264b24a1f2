import numpy as np
import pytest

from engines.motion import quaternion as quat
from engines.tracking import hand_model as model

STEP = 1e-6


@pytest.fixture
def arguments():
    rng = np.random.default_rng(0)
    states = rng.uniform(model.MIN_STATE, model.MAX_STATE, (2, model.STATE_SIZE))
    return states, quat.to_matrix(quat.normalize(rng.normal(size=(2, 4))))


def compute_points(states, base_matrices, shape=model.AVERAGE_SHAPE):
    return model.pose_hands(states, base_matrices, model.build_bone_vectors(shape)).points


def test_jacobians_match_finite_differences(arguments):
    states, base_matrices = arguments
    posed = model.pose_hands(*arguments, model.build_bone_vectors(model.AVERAGE_SHAPE))
    by_angle = [compute_points(states + step, base_matrices) for step in STEP * np.eye(35)[:33]]
    shape_steps = STEP * np.eye(30).reshape(30, 5, 6)
    by_shape = [compute_points(*arguments, model.AVERAGE_SHAPE + step) for step in shape_steps]
    for points, jacobian in (
        (by_angle, posed.compute_angle_jacobian()),
        (by_shape, posed.compute_shape_jacobian()),
    ):
        expected = ((points - posed.points) / STEP).transpose(1, 3, 0, 2)
        assert jacobian == pytest.approx(expected, abs=1e-5)


def test_average_shape_has_an_aligned_palm():
    assert model.PALM_AXIS_CONSTRAINTS @ model.AVERAGE_SHAPE.ravel() == pytest.approx(0)
