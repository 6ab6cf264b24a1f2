"""Contact between skins of another thickness, and with a face that is out of reach."""

from dataclasses import replace

import numpy as np
import pytest

from engines.evaluation.metrics import JointTrajectories, compute_motion_metrics
from engines.evaluation.skin_contacts import measure_skin_contacts
from engines.geometry.joint_limits import LEAN_DEGREES
from engines.motion import quaternion as quat
from engines.motion.humanoid import INDEX
from engines.motion.surface import SurfaceProportions
from engines.procedural.bodies import AVATAR, SIGNER, build_rig
from engines.procedural.signing import generate_clip
from signcast import retarget
from tests.support.rigs import add_skin, thicken_fingers


@pytest.fixture(scope="module")
def source():
    return generate_clip(add_skin(build_rig(SIGNER)), seed=4, sign_count=24, fps=24)


def test_thick_fingers_do_not_merge(source):
    avatar = thicken_fingers(build_rig(AVATAR), 0.085)
    with_bones_only = avatar.copy_for_streaming()
    with_bones_only.limbs = source.rig.limbs
    source_gaps = measure_skin_contacts(source).hand_gaps
    is_touching = np.abs(source_gaps) < 5
    by_skin, by_bone = (
        measure_skin_contacts(replace(retarget(source, rig), rig=avatar)).hand_gaps
        for rig in (avatar, with_bones_only)
    )
    assert is_touching.sum() > 20
    assert np.mean((by_bone - source_gaps)[is_touching]) < -5
    assert np.abs(by_skin - source_gaps)[is_touching].mean() < 4


def test_head_leans_only_toward_a_hand_that_cannot_reach_it(source):
    def measure_leans(avatar):
        expected, actual = (JointTrajectories(clip).rotations for clip in (source, retarget(source, avatar)))
        return quat.compute_angle_degrees(expected[:, INDEX["head"]], actual[:, INDEX["head"]])

    short_armed = add_skin(
        build_rig(replace(SIGNER, arm=0.3, shoulder_width=0.55)), SurfaceProportions(head=(2, 2, 2))
    )
    leans = measure_leans(short_armed)
    assert 8 < leans.max() < LEAN_DEGREES + 5
    assert np.median(leans) < 0.5
    assert measure_leans(add_skin(build_rig(AVATAR))).max() < 0.5


def test_wrists_are_nearly_as_smooth_as_the_signers(avatar):
    clip = generate_clip(add_skin(build_rig(SIGNER)), seed=5, sign_count=20, fps=60)
    expected, actual = JointTrajectories(clip), JointTrajectories(retarget(clip, add_skin(avatar)))
    assert (
        compute_motion_metrics(expected.wrists, actual.wrists, expected.is_far_from_head)["jerk_ratio"] < 1.25
    )
