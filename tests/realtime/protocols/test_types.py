"""Frame validation, for single frames and for windows."""

import numpy as np
import pytest

from engines.common.errors import SigncastError
from realtime.protocols.types import FLOAT32, flatten_frame, validate_frame, validate_frames

pytestmark = pytest.mark.filterwarnings("error")
FACE_NAMES = ("a", "b")


@pytest.fixture
def values(short):
    return np.concatenate([short.root[0], short.rotations[0], [0, 0.5]], axis=None, dtype=FLOAT32)


@pytest.fixture(params=["single", "last of 500"])
def validate(request, short, values):
    valid_rows = np.tile(values, (499, 1))

    def validate_values(row):
        if request.param == "single":
            return validate_frame(short.rig, FACE_NAMES, 0.0, row)
        return validate_frames(short.rig, FACE_NAMES, np.arange(500.0), np.vstack([valid_rows, row]))[-1]

    return validate_values


@pytest.mark.parametrize("value", [np.nan, -np.nan, np.inf, -np.inf, 3e38, -2e9])
@pytest.mark.parametrize("index", [0, 2, 3, 50, -3, -1])
def test_a_value_out_of_range_is_rejected(validate, values, index, value):
    values[index] = value
    with pytest.raises(SigncastError, match="NaN"):
        validate(values)


@pytest.mark.parametrize("value", [0.0, -0.0, 1e-8, -1e-40])
@pytest.mark.parametrize("joint", [0, 7, -1])
def test_a_zero_rotation_is_rejected(validate, values, short, joint, value):
    values[3:-2].reshape(-1, 4)[joint] = value
    with pytest.raises(SigncastError, match=f"{short.rig.names[joint]!r} is zero"):
        validate(values)


@pytest.mark.parametrize("scale", [1e-5, 0.02, 1, 100, 1e8])
def test_rotations_of_any_length_are_accepted(validate, values, scale):
    rotations = values[3:-2].reshape(-1, 4)
    rotations[:2] = [1, 0, 0, 0], [0, 0, 0, 1]  # Six zeros in a row, across two valid rotations.
    expected = rotations.copy()
    rotations *= scale
    frame = validate(values)
    np.testing.assert_allclose(frame.pose.rotations, expected, atol=1e-6)
    assert frame.face.weights.tolist() == [0, 0.5] and flatten_frame(frame).dtype == FLOAT32


def test_single_frame_is_a_view_and_window_frames_are_copies(short, values):
    assert np.shares_memory(validate_frame(short.rig, FACE_NAMES, 0.0, values).values, values)
    for frame in validate_frames(short.rig, FACE_NAMES, np.arange(3.0), np.tile(values, (3, 1))):
        assert frame.values.base is None and frame.face.weights.base is None
