import numpy as np
import pytest

from engines.evaluation.metrics import JointTrajectories, compute_metrics
from engines.motion import humanoid
from engines.motion.rig import build_rig_from_points
from engines.procedural.bodies import AVATAR, build_rig
from signcast import Clip, Rig, RigError, retarget
from tests.support.copying import copy_rotations
from tests.support.rigs import (
    A_POSE,
    compute_max_angle_degrees,
    compute_world_transforms,
    convert_rig_convention,
    get_mixamo_name,
    slice_clip,
)


def compute_rest_points(rig):
    return rig.world_points(rig.rest_rotations, rig.rest_positions[rig.bones["hips"]])


def test_world_points_agree_with_scipy(short, avatar):
    result = retarget(short, avatar)
    positions = compute_world_transforms(avatar, result.rotations[9])[1]
    positions += result.root[9] - positions[avatar.bones["hips"]]
    points = avatar.world_points(result.rotations[9], result.root[9])
    np.testing.assert_allclose(
        [points[b] for b in avatar.bones], positions[[*avatar.bones.values()]], atol=1e-5
    )


def test_t_pose_frame_gives_horizontal_arms_on_a_pose_rig(signing, avatar):
    rig = signing.rig
    result = retarget(Clip(rig, 60, rig.rest_rotations[None], rig.standing_root[None]), avatar, "copy")
    points = avatar.world_points(result.rotations[0], result.root[0])
    np.testing.assert_allclose(points["leftHand"] - points["leftUpperArm"], [AVATAR.arm, 0, 0], atol=1e-5)


def test_bent_finger_rest_pose_preserves_handshape(short):
    bent = {
        "leftThumbMetacarpal": (0.3, 0.5, -0.2),
        "leftThumbDistal": (0, 0.4, 0),
        "leftIndexProximal": (0, 0, -1),
    }
    rig = convert_rig_convention(Clip.empty(build_rig(AVATAR)), rest=bent | {"rightHand": (0.8, 0.2, 0)}).rig
    metrics = compute_metrics(JointTrajectories(short), JointTrajectories(copy_rotations(short, rig)))
    assert metrics["handshape_deg"].max() < 1e-4
    assert metrics["palm_deg"].max() < 1e-4


@pytest.mark.parametrize(
    "missing_pattern", ["upperChest", "Shoulder", "neck", "Little", "Distal", "Leg|Foot|Toes"]
)
def test_optional_bones_may_be_missing(signing, missing_pattern):
    points = compute_rest_points(build_rig(AVATAR))
    rig = build_rig_from_points(
        {p: position for p, position in points.items() if not any(w in p for w in missing_pattern.split("|"))}
    )
    metrics = compute_metrics(JointTrajectories(signing), JointTrajectories(retarget(signing, rig)))
    assert len(rig) < len(signing.rig)
    assert np.median(metrics["contact_mm"]) < 8


def test_outlying_end_joint_is_replaced_by_estimate(signing):
    rig = signing.rig
    joint = rig.bones["leftIndexDistal"]
    outlier_rig = Rig(rig.names, rig.parents, rig.offsets, ends=rig.ends | {joint: (0.72, 0, 0)})
    np.testing.assert_allclose(outlier_rig.tips["leftIndexTip"][1], 0.85 * rig.offsets[joint])


def test_normalized_rig_is_t_pose_in_metres(signing):
    rig = convert_rig_convention(
        slice_clip(signing, 0, 0), get_mixamo_name, 100, (np.pi / 2, 0, 0), 3, A_POSE
    ).rig.normalized
    assert rig.names == tuple(bone for bone in humanoid.BONES if bone in signing.rig.bones)
    assert compute_max_angle_degrees(rig.rest_rotations, [0, 0, 0, 1]) == 0
    np.testing.assert_allclose(rig.offsets[1:], signing.rig.body.offsets[1 : len(rig)], atol=1e-9)


def test_non_standing_rest_pose_raises(signing):
    rig = signing.rig
    with pytest.raises(RigError, match="not a standing pose"):
        Rig(rig.names, rig.parents, np.linalg.norm(rig.offsets, axis=1, keepdims=True) * [1, 0, 0])


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e30])
def test_invalid_offset_raises_with_joint_name(signing, value):
    offsets = signing.rig.offsets.copy()
    offsets[4, 1] = value
    with pytest.raises(RigError, match="'neck' has an unusable offset"):
        Rig(signing.rig.names, signing.rig.parents, offsets)


def test_excessive_bone_length_raises_with_bone_name(signing):
    offsets = signing.rig.offsets.copy()
    offsets[4, 1] = 1e7
    with pytest.raises(RigError, match=r"neck is \d+ arm lengths"):
        Rig(signing.rig.names, signing.rig.parents, offsets)


@pytest.mark.parametrize(
    ("bones", "scale", "expected_message"),
    [
        ("", 1e-9, "arms have no length"),
        ("Middle", 0, "gives its hands no length"),
        ("leftMiddleDistal", 1e-40, "leftMiddleIntermediate has no direction"),
    ],
)
def test_zero_length_raises_with_part_name(signing, bones, scale, expected_message):
    rig = signing.rig
    scales = np.array([[scale if bones in name else 1] for name in rig.names])
    ends = {joint: end * scales[joint] for joint, end in rig.ends.items()}
    offsets = rig.offsets * scales
    offsets[rig.bones["leftMiddleDistal"], 2] = scale / 100
    with pytest.raises(RigError, match=expected_message), np.errstate(all="ignore"):
        Rig(rig.names, rig.parents, offsets, bones=rig.bones, ends=ends)
