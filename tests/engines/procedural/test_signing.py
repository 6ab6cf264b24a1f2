import numpy as np

from engines.evaluation.metrics import JointTrajectories
from engines.procedural.bodies import generate_random_rig
from engines.procedural.signing import generate_clip


def test_generate_clip_is_deterministic_for_a_seed(signing):
    np.testing.assert_array_equal(generate_clip(signing.rig, 11, 8).rotations, signing.rotations)


def test_generated_clip_has_contacts_pinches_holds_and_no_discontinuities():
    trajectories = JointTrajectories(
        generate_clip(generate_random_rig(np.random.default_rng(4)), seed=4, sign_count=20)
    )
    gaps = np.linalg.norm(trajectories.compute_inter_hand_vectors(), axis=-1).min(axis=1)
    speeds = np.linalg.norm(np.diff(trajectories.hands, axis=0), axis=-1).max(axis=(1, 2)) * 60
    assert 0.1 < (gaps < 0.2).mean() < 0.8
    assert (trajectories.pinch_gaps < 0.15).any(axis=(1, 2, 3)).mean() > 0.1
    assert (speeds < 0.3).mean() > 0.2
    assert speeds.max() < 30
