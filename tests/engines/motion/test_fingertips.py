"""Fingertips of skinned rigs that have no end joints."""

from itertools import product

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from engines.motion import humanoid
from engines.motion import quaternion as quat
from engines.motion.skin import Mesh
from signcast import Rig, load

LENGTH = 0.024


def compute_index_tip(rig, skin_offset=(0, 0, 0), skin_degrees=0, joint_degrees=0):
    """Return the left index tip of `rig` with a box as its distal skin, offset or curled from the bone."""
    joint, rest_rotations = rig.bones["leftIndexDistal"], rig.rest_rotations.copy()
    rest_rotations[joint] = Rotation.from_euler("z", joint_degrees, degrees=True).as_quat()
    box = np.array([*product(np.linspace(0, LENGTH, 6), (-0.007, 0.007), (-0.007, 0.007))]) + skin_offset
    vertices = Rotation.from_euler("z", skin_degrees + joint_degrees, degrees=True).apply(box)
    joints, weights = np.full((len(box), 1), joint), np.ones((len(box), 1))
    mesh = Mesh(vertices + rig.rest_positions[joint], np.array([[0, 1, 2]]), joints, weights)
    return Rig(rig.names, rig.parents, rig.offsets, rest_rotations, mesh=mesh).tips["leftIndexTip"][1]


@pytest.mark.parametrize("joint_degrees", [0, -30])
@pytest.mark.parametrize("skin_offset", [(0, -0.003, 0), (0, -0.006, 0.002), (0, 0.004, -0.006)])
def test_skin_offset_from_bone_does_not_bend_fingertip(signing, skin_offset, joint_degrees):
    tip = compute_index_tip(signing.rig, skin_offset, joint_degrees=joint_degrees)
    np.testing.assert_allclose(tip, [LENGTH, 0, 0], atol=1e-9)


def test_skin_modelled_curled_gives_fingertip_direction(signing):
    tip = compute_index_tip(signing.rig, skin_degrees=-40)
    assert np.degrees(np.arctan2(tip[1], tip[0])) == pytest.approx(-40, abs=2)


def test_quaternius_distal_bones_are_straight_in_flat_hand(data):
    rig = load(next((data / "rigs/quaternius").glob("*.gltf"))).rig
    for side, finger in product(humanoid.SIDES, humanoid.FINGERS):
        indices = humanoid.get_indices(humanoid.list_finger_bones(side, finger)[1:])
        assert quat.compute_angle_degrees(*rig.body.rest_to_t_pose[indices]) < 5
