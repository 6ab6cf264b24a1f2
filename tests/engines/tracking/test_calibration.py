import msgspec
import numpy as np
import pytest

from engines.evaluation.metrics import JointTrajectories, compute_metrics, summarize_metrics
from engines.formats.calibration import read_calibration
from engines.motion import quaternion as quat
from engines.motion.surface import SurfaceProportions
from engines.procedural.bodies import SIGNER, build_rig
from engines.procedural.signing import generate_clip
from engines.tracking.calibrated_signer import CalibratedSigner
from engines.tracking.calibration import compute_calibration
from signcast import Clip, MotionError, Pose
from tests.support.rigs import add_skin
from tests.support.suits import build_calibration_poses, make_miscalibrated_suit


@pytest.fixture(scope="module")
def ground_truth():
    rig = add_skin(build_rig(SIGNER), SurfaceProportions(head_shift=(0, 0.08, 0.1), depths=(1.3, 1.3, 1.3)))
    return JointTrajectories(generate_clip(rig, seed=8, sign_count=16, fps=10))


def compute_capture_metrics(ground_truth, suit_rig, sensor_offsets, calibration):
    signer = CalibratedSigner(suit_rig, suit_rig, calibration, mirror=False)
    measured_rotations = quat.multiply(ground_truth.rotations, sensor_offsets)
    poses = (signer.convert_pose(Pose(rotations, quat.Y)) for rotations in measured_rotations)
    rig = signer.rig if calibration else add_skin(signer.rig)
    clip = Clip(rig, 10, *map(np.array, zip(*poses, strict=True)))
    return summarize_metrics([compute_metrics(ground_truth, JointTrajectories(clip))])


@pytest.mark.parametrize("seed", range(4))
def test_calibration_restores_contacts_despite_length_and_sensor_errors(ground_truth, seed):
    rng = np.random.default_rng(seed)
    suit_rig, sensor_offsets = make_miscalibrated_suit(ground_truth.rig, rng)
    poses = build_calibration_poses(ground_truth.rig)
    # A real signer's T-pose is inexact.
    poses[0] = quat.from_rotation_vector(rng.normal(0, np.radians(0.6), (len(sensor_offsets), 3)))
    encoded = msgspec.json.encode(compute_calibration(suit_rig.body, quat.multiply(poses, sensor_offsets)))
    uncalibrated = compute_capture_metrics(ground_truth, suit_rig, sensor_offsets, None)
    calibrated = compute_capture_metrics(ground_truth, suit_rig, sensor_offsets, read_calibration(encoded))
    assert max(calibrated["contact_mm"], calibrated["pinch_mm"], calibrated["body_gap_percent"] * 17.5) < 10
    assert calibrated["contact_mm"] < 0.4 * uncalibrated["contact_mm"]


def test_calibration_error_names_the_inconsistent_pose(ground_truth):
    poses = build_calibration_poses(ground_truth.rig)
    poses[2] = poses[0]
    with pytest.raises(MotionError, match="at arm's length"):
        compute_calibration(ground_truth.rig.body, poses)
