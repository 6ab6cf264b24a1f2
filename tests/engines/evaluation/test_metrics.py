import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from engines.evaluation.metrics import JointTrajectories, compute_metrics, summarize_metrics
from signcast import Clip, Rig
from tests.support.rigs import convert_rig_convention


def compute_mean_metrics(source, result):
    return summarize_metrics([compute_metrics(JointTrajectories(source), JointTrajectories(result))])


def test_uniformly_scaled_clip_has_zero_error(signing):
    expected = {"contact_mm": 0, "pinch_mm": 0, "handshape_deg": 0, "palm_deg": 0, "place_percent": 0}
    expected |= {"jerk_ratio": 1, "velocity_r": 1, "body_gap_percent": None, "inside_percent": None}
    assert compute_mean_metrics(signing, convert_rig_convention(signing, scale=130)) == pytest.approx(
        expected, abs=1e-5
    )


def test_contact_error_equals_added_shoulder_width(signing):
    rig, offsets = signing.rig, signing.rig.offsets.copy()
    offsets[rig.bones["leftShoulder"], 0] += 0.038  # One fifth of the 0.19 m hand length.
    wide_rig = Rig(rig.names, rig.parents, offsets, ends=rig.ends)
    metrics = compute_mean_metrics(signing, Clip(wide_rig, 60, signing.rotations, signing.root))
    assert metrics["contact_mm"] == pytest.approx(185 / 5)
    assert metrics["place_percent"] == pytest.approx(100 * 0.019 / 0.55)


def test_handshape_error_is_mean_over_30_finger_bones(signing):
    rotations, joint_index = signing.rotations.copy(), signing.rig.bones["leftRingDistal"]
    rotations[:, joint_index] = (
        Rotation.from_quat(rotations[:, joint_index]) * Rotation.from_euler("z", 30, True)
    ).as_quat()
    metrics = compute_mean_metrics(signing, Clip(signing.rig, 60, rotations, signing.root))
    np.testing.assert_allclose([metrics["handshape_deg"], metrics["palm_deg"]], [1, 0], atol=1e-6)
