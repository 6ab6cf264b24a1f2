"""Poses in which nothing touches: the result must be no worse than copied rotations."""

import numpy as np
import pytest

from engines.evaluation.skin_contacts import measure_skin_contacts
from engines.motion import humanoid
from engines.motion import quaternion as quat
from engines.motion.adapter import HumanoidAdapter
from engines.motion.body import T_POSE
from engines.motion.humanoid import INDEX, SIDE_SIGN
from engines.motion.surface import SurfaceProportions
from engines.procedural.bodies import AVATAR, SIGNER, Proportions, build_rig
from signcast import Clip, Pose, retarget
from tests.support.rigs import add_skin, compute_max_angle_degrees

WIDE_HIPS = SurfaceProportions(widths=(1.5, 1.3, 1.1))


def build_static_clip(rig, arm_drop_degrees):
    """Return a second of straight arms, `arm_drop_degrees` below the T-pose."""
    pose = T_POSE.copy()
    for side, sign in SIDE_SIGN.items():
        bones = humanoid.get_indices(humanoid.list_arm_bones(side)[1:3] + humanoid.list_hand_bones(side))
        pose[bones] = quat.from_axis_angle(quat.Z, -sign * np.radians(arm_drop_degrees))
    poses = Pose(np.tile(pose, (30, 1, 1)), np.tile(quat.Y, (30, 1)))
    return Clip(rig, 30, *HumanoidAdapter(rig).from_humanoid(poses))


@pytest.mark.parametrize("proportions", [AVATAR, Proportions(shoulder_width=0.28, arm=0.62)])
def test_t_pose_stays_a_t_pose(proportions):
    clip, avatar = build_static_clip(build_rig(SIGNER), 0), add_skin(build_rig(proportions))
    result, copied = (retarget(clip, avatar, method) for method in ("full", "copy"))
    assert compute_max_angle_degrees(result.rotations, copied.rotations) < 6


@pytest.mark.parametrize("arm_drop_degrees", [0, 45, 88])
def test_skeleton_without_a_skin_is_unchanged_on_its_own_skinned_rig(arm_drop_degrees):
    skeleton = build_rig(SIGNER)
    clip = build_static_clip(skeleton, arm_drop_degrees)
    result = retarget(clip, add_skin(skeleton, WIDE_HIPS))
    assert compute_max_angle_degrees(result.rotations, clip.rotations) < 0.05


@pytest.mark.parametrize("has_skin", [False, True])
def test_hanging_hands_stay_outside_wider_hips(has_skin):
    signer = add_skin(build_rig(SIGNER)) if has_skin else build_rig(SIGNER)
    clip, avatar = build_static_clip(signer, 88), add_skin(build_rig(Proportions(arm=0.48)), WIDE_HIPS)
    copied, result = (
        measure_skin_contacts(retarget(clip, avatar, method)).body_depths.max() for method in ("copy", "full")
    )
    assert copied > 20
    assert result < 5


def test_hands_that_rest_inside_an_estimated_surface_are_not_pulled_into_the_avatar():
    clip = build_static_clip(build_rig(Proportions(shoulder_width=0.27)), 92)
    avatar = add_skin(build_rig(AVATAR))
    result = retarget(clip, avatar)
    assert measure_skin_contacts(result).body_depths.max() < 3
    wrist = avatar.world_points(result.rotations, result.root)["leftHand"]
    assert wrist[:, 0].min() > avatar.body.offsets[INDEX["leftUpperLeg"], 0]
