import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from realtime.playback.interpolation import interpolate_frames
from realtime.protocols.types import Frame
from signcast import Pose


@pytest.mark.parametrize("fraction", [0, 0.2, 0.5, 0.8, 1])
def test_interpolation_follows_the_shortest_arc_and_leaves_its_inputs_unchanged(fraction):
    rng = np.random.default_rng(0)
    start = Rotation.random(50, rng=rng)
    vectors = Rotation.random(50, rng=rng).apply([np.radians(30), 0, 0])
    signs = rng.choice([-1, 1], (50, 1))
    poses = (
        Pose(start.as_quat(), np.zeros(3)),
        Pose((start * Rotation.from_rotvec(vectors)).as_quat() * signs, np.ones(3)),
    )
    frames = [Frame.from_pose(0, pose) for pose in poses]
    values = interpolate_frames(*frames, fraction).values
    rotations = values[3:].reshape(-1, 4)
    errors = (start * Rotation.from_rotvec(vectors * fraction)).inv() * Rotation.from_quat(rotations)
    assert np.degrees(errors.magnitude()).max() < 0.04
    assert values.dtype == np.float32 and values[:3] == pytest.approx([fraction] * 3)
    np.testing.assert_allclose(np.linalg.norm(rotations, axis=1), 1, atol=1e-6)
    for frame, pose in zip(frames, poses, strict=True):
        np.testing.assert_array_equal(frame.values, Frame.from_pose(0, pose).values)
