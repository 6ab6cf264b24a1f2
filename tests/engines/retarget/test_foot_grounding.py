import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from engines.procedural.bodies import SIGNER, Proportions, build_rig
from signcast import Clip, retarget

FOOT_BONES = ("leftFoot", "leftToes", "rightFoot", "rightToes")


def compute_foot_positions(clip):
    points = clip.rig.world_points(clip.rotations, clip.root)
    return np.stack([points[name] for name in FOOT_BONES], axis=1)


def generate_squat_clip(rig, height_offset=0.0):
    """Return a clip from standing to bent knees, with the feet `height_offset` metres above the floor."""
    angles, rotations = np.linspace(0, 0.9, 10)[:, None], np.tile([0.0, 0, 0, 1], (10, len(rig), 1))
    for side in ("left", "right"):
        for part, angle_factor in (("UpperLeg", -1), ("LowerLeg", 2), ("Foot", -1)):
            rotations[:, rig.bones[side + part]] = Rotation.from_euler("x", angles * angle_factor).as_quat()
    foot_offsets = compute_foot_positions(Clip(rig, 60, rotations, np.zeros((10, 3))))[:, 0]
    return Clip(
        rig, 60, rotations, rig.standing_root + foot_offsets[0] - foot_offsets + [0, height_offset, 0]
    )


@pytest.mark.parametrize("floor_error", [0, 0.04, -0.05])
def test_grounding_keeps_feet_on_floor(floor_error):
    avatar = build_rig(Proportions(leg=0.3))
    result = compute_foot_positions(retarget(generate_squat_clip(build_rig(SIGNER), floor_error), avatar))
    np.testing.assert_allclose(
        result,
        np.broadcast_to(compute_foot_positions(generate_squat_clip(avatar))[0], result.shape),
        atol=1e-6,
    )


def test_grounding_preserves_jump_height():
    rig, avatar = build_rig(SIGNER), build_rig(Proportions(leg=0.3))
    displacement = (
        compute_foot_positions(retarget(generate_squat_clip(rig, 0.4), avatar))[0]
        - compute_foot_positions(generate_squat_clip(avatar))[0]
    )
    np.testing.assert_allclose(
        displacement[:, 1], 0.4 * avatar.body.hips_height / rig.body.hips_height, atol=1e-6
    )
