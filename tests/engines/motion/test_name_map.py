"""Body mapping where the joint names are misleading."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from engines.formats.bone_map_file import write_map_file
from engines.motion import humanoid
from signcast import Clip, RigError, load, retarget
from tests.support.named_skeletons import EditableSkeleton
from tests.support.rigs import build_gltf_nodes, encode_glb


@pytest.mark.parametrize("convention", ["Ready Player Me", "MakeHuman", "Rigify"])
@pytest.mark.parametrize("has_child", [False, True])
@pytest.mark.parametrize("is_below_hips", [False, True])
def test_helper_named_pelvis_is_not_hips(convention, has_child, is_below_hips):
    skeleton = EditableSkeleton(convention)
    hips = skeleton.expected_bones["hips"]
    skeleton.add_joint("pelvis", hips if is_below_hips else "Reference", skeleton.positions[hips] - 0.03)
    if has_child:
        skeleton.add_joint("belt", "pelvis", skeleton.positions[hips] + 0.03)
    assert skeleton.map_bones() == skeleton.expected_bones


@pytest.mark.parametrize("name", ["LeftArm", "LeftUpLeg", "Head"])
def test_leaf_named_as_bone_is_ignored(name):
    skeleton = EditableSkeleton("Xsens")
    skeleton.add_joint(f"marker:{name}", "Hips", (0, 1, 0.2))
    assert skeleton.map_bones() == skeleton.expected_bones


def build_skeleton_with_sibling_legs():
    skeleton = EditableSkeleton("Ready Player Me")
    skeleton.parents |= {"LeftUpLeg": "Reference", "RightUpLeg": "Reference"}
    return skeleton


@pytest.mark.parametrize("rename", [str, lambda _: "node"], ids=["named", "nameless"])
def test_legs_below_floor_root_are_mapped(rename):
    skeleton = build_skeleton_with_sibling_legs()
    assert skeleton.map_bones(rename) == skeleton.expected_bones


def test_common_parent_of_sibling_legs_becomes_hips_if_near():
    skeleton = build_skeleton_with_sibling_legs()
    skeleton.positions["Reference"] = skeleton.positions["Hips"] - (0, 0.02, 0)
    bones = skeleton.map_bones()
    assert (bones["hips"], bones["spine"], bones["leftUpperLeg"]) == ("Reference", "Hips", "LeftUpLeg")


def test_legs_below_sibling_pelvis_are_mapped():
    skeleton = EditableSkeleton("Ready Player Me")
    skeleton.add_joint("Pelvis", "Reference", skeleton.positions["Hips"])
    skeleton.parents |= {"LeftUpLeg": "Pelvis", "RightUpLeg": "Pelvis"}
    assert skeleton.map_bones() == skeleton.expected_bones


def test_sibling_legs_are_loaded_and_retargeted(signing, tmp_path):
    (tmp_path / "a.glb").write_bytes(
        encode_glb({"nodes": build_gltf_nodes(build_skeleton_with_sibling_legs().build_rig())})
    )
    rig = load(tmp_path / "a.glb").rig
    rotations, expected = rig.rest_rotations[None].copy(), Rotation.from_euler("x", 0.7).as_quat()
    rotations[0, rig.bones["leftLowerLeg"]] = expected
    result = retarget(Clip(rig, 60, rotations, rig.standing_root[None]), signing.rig, "copy")
    np.testing.assert_allclose(result.rotations[0, signing.rig.bones["leftLowerLeg"]], expected, atol=1e-5)


@pytest.mark.parametrize(
    "rename",
    [
        lambda name: name.replace("Right", "Left"),
        lambda name: name.removeprefix("Left").removeprefix("Right"),
        lambda name: name.rstrip("1234"),
        lambda name: name.replace("ForeArm", "Arm").replace("UpLeg", "Leg"),
    ],
    ids=["one side", "no side", "no numbers", "no segment"],
)
def test_duplicate_names_are_resolved_by_geometry(rename):
    skeleton = EditableSkeleton("Ready Player Me")
    assert skeleton.map_bones(rename) == skeleton.expected_bones


def test_map_file_selects_among_duplicate_names(tmp_path):
    rig = EditableSkeleton("Ready Player Me").build_rig(lambda name: name.replace("Right", "Left"))
    (tmp_path / "a.glb").write_bytes(encode_glb({"nodes": build_gltf_nodes(rig)}))
    expected = load(tmp_path / "a.glb").rig
    (tmp_path / "a.glb.map.json").write_bytes(contents := write_map_file(expected))
    assert b'"rightHand": "LeftHand#2"' in contents
    assert load(tmp_path / "a.glb").rig.bones == expected.bones
    (tmp_path / "a.glb.map.json").write_bytes(contents.replace(b"LeftHand#2", b"LeftHand"))
    with pytest.raises(RigError, match="2 joints have that name; append #1 to #2"):
        load(tmp_path / "a.glb")


@pytest.mark.parametrize("fraction", [0, 0.3])
def test_pelvic_joint_named_hip_is_not_thigh(fraction):
    skeleton = EditableSkeleton("Xsens")
    for side in ("Left", "Right"):
        skeleton.insert_parent(f"{side[0]}HipJoint", f"{side}Hip", fraction)
    assert skeleton.map_bones() == skeleton.expected_bones


@pytest.mark.parametrize("clavicle", ["Collar", "Shoulder"])
def test_upper_arm_named_shoulder_end_is_mapped(clavicle):
    skeleton = EditableSkeleton("Xsens")
    bones = skeleton.map_bones(
        lambda name: name.replace("Shoulder", "Shoulder_End").replace("Collar", clavicle)
    )
    assert bones == skeleton.expected_bones


@pytest.mark.parametrize("fraction", [0.2, 0.33, 0.5, 0.8])
def test_unnamed_twist_joint_does_not_replace_limb_root(fraction):
    skeleton = EditableSkeleton("Xsens")
    for side in ("Left", "Right"):
        skeleton.insert_parent(f"{side}Shoulder2", f"{side}Elbow", fraction)
        skeleton.insert_parent(f"{side}Hip2", f"{side}Knee", fraction)
    assert skeleton.map_bones() == skeleton.expected_bones


def test_real_rigs_with_irregular_legs_are_mapped(data):
    for path, expected in {"formats/bvh/cmu.bvh": "LeftHip", "signing/galt/apple.fbx": "LeftUpLeg"}.items():
        rig = load(data / path).rig
        assert rig.names[rig.bones["leftUpperLeg"]].endswith(expected)
        assert rig.bones.keys() >= {*humanoid.list_leg_bones("right")}
