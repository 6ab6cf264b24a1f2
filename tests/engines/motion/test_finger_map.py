"""Finger mapping on hands with helper joints."""

import pytest

from engines.motion import humanoid
from signcast import RigError, load
from tests.support.named_skeletons import EditableSkeleton


def list_finger_joints(skeleton, fingers, index):
    bones = [humanoid.list_finger_bones(side, finger)[index] for side in humanoid.SIDES for finger in fingers]
    return [skeleton.expected_bones[bone] for bone in bones]


@pytest.mark.parametrize("convention", ["MakeHuman", "3ds Max Biped", "Mixamo", "Unreal 5", "Rokoko"])
@pytest.mark.parametrize("fingers", [("Thumb", "Ring", "Little"), ("Index",), humanoid.FINGERS])
@pytest.mark.parametrize("fractions", [(0,), (0.6,), (1,), (0, 0.5)], ids=str)
@pytest.mark.parametrize("keeps_names", [True, False], ids=["named", "nameless"])
def test_helper_joints_before_fingers_are_skipped(convention, fingers, fractions, keeps_names):
    skeleton = EditableSkeleton(convention)
    for joint in list_finger_joints(skeleton, fingers, 0):
        # The helpers precede the metacarpal, if there is one, or else lie in the proximal part of the palm.
        is_metacarpal = (parent := skeleton.parents[joint]) not in skeleton.expected_bones.values()
        is_knuckle = not is_metacarpal and joint not in list_finger_joints(skeleton, ["Thumb"], 0)
        for fraction in fractions:
            scale = 0.5 if is_knuckle and fraction < 1 else 1
            name = f"node{len(skeleton.parents)}"
            skeleton.insert_parent(name, parent if is_metacarpal else joint, fraction * scale)
    assert skeleton.map_bones(str if keeps_names else lambda _: "node") == skeleton.expected_bones


def test_coincident_helper_before_every_finger_joint_is_skipped():
    skeleton = EditableSkeleton("MakeHuman")
    for index in range(3):
        for joint in list_finger_joints(skeleton, humanoid.FINGERS, index):
            skeleton.insert_parent(f"__{joint}", joint, 1)
    assert skeleton.map_bones() == skeleton.expected_bones


def test_numbered_fingers_are_mapped_beside_named_thumb():
    skeleton = EditableSkeleton("MakeHuman")
    assert skeleton.map_bones(lambda name: name.replace("finger1", "thumb")) == skeleton.expected_bones


def test_unnamed_fingers_without_knuckle_row_raise():
    skeleton = EditableSkeleton("3ds Max Biped")
    for joint in skeleton.list_subtree("Bip01 L Finger3"):
        skeleton.positions[joint] = skeleton.positions[joint] + (0.12, 0, 0)
    with pytest.raises(RigError, match=r"cannot determine which of .* are the fingers of 'Bip01 L Hand'"):
        skeleton.build_rig()


def test_mocapnet_fingers_are_mapped(data):
    rig = load(data / "formats/bvh/mocapnet.bvh").rig
    for side in humanoid.SIDES:
        expected = [f"finger{finger}-{joint}.{side[0]}" for finger in "12345" for joint in "123"]
        expected[0] = f"{side[0]}thumb"
        assert [rig.names[rig.bones[bone]] for bone in humanoid.list_hand_bones(side)[1:]] == expected
