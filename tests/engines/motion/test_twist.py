import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from signcast import Clip, Rig, retarget
from tests.support.rig_conventions import CONVENTIONS
from tests.support.rigs import compute_world_transforms


def generate_twist_clip(rig, side, joint="Hand"):
    """Return angles in degrees, and a clip that rotates only `joint` through palm down and palm up."""
    angles, rotations = np.arange(40, -201, -20), np.tile([0.0, 0, 0, 1], (13, len(rig), 1))
    rotations[:, rig.bones[side + joint]] = Rotation.from_euler("x", angles[:, None], degrees=True).as_quat()
    return angles, Clip(rig, 60, rotations, np.tile(rig.standing_root, (13, 1)))


def measure_roll_degrees(clip, name):
    """Return the world rotation about X of the joint `name` in each frame, from -260 to 100 degrees."""
    joint = clip.rig.names.index(name)
    z_axes = np.array(
        [compute_world_transforms(clip.rig, frame)[0][joint].apply([0, 0, 1]) for frame in clip.rotations]
    )
    return (np.degrees(np.arctan2(-z_axes[:, 1], z_axes[:, 2])) + 260) % 360 - 260


def build_convention_rig(convention):
    names, parents, positions, _ = CONVENTIONS[convention].build()
    return Rig(names, parents, positions - np.vstack([positions, np.zeros(3)])[parents])


@pytest.mark.parametrize("side", ["left", "right"])
def test_forearm_without_twist_joints_gets_half_of_hand_twist(signing, side):
    angles, clip = generate_twist_clip(signing.rig, side)
    result = retarget(clip, build_convention_rig("SMPL-X"))
    np.testing.assert_allclose(measure_roll_degrees(result, f"{side}_elbow"), angles / 2, atol=3)
    np.testing.assert_allclose(measure_roll_degrees(result, f"{side}_wrist"), angles, atol=0.01)


@pytest.mark.parametrize("source_joint", ["Hand", "LowerArm"])
@pytest.mark.parametrize(
    ("convention", "joints"),
    [
        ("Unreal 4", ("lowerarm_r", "lowerarm_twist_01_r", "hand_r")),
        ("Daz", ("rForearmBend", "rForearmTwist", "rHand")),
    ],
)
def test_twist_is_distributed_regardless_of_source_joint(signing, convention, joints, source_joint):
    angles, clip = generate_twist_clip(signing.rig, "right", source_joint)
    result = retarget(clip, build_convention_rig(convention))
    np.testing.assert_allclose(
        [measure_roll_degrees(result, name) for name in joints], np.outer([0, 0.5, 1], angles), atol=3
    )
