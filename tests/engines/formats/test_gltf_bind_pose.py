"""The rest pose of a glTF rig is its skin's bind pose, whatever pose its nodes hold."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from engines.evaluation.metrics import JointTrajectories
from engines.motion.humanoid import INDEX
from engines.procedural.bodies import AVATAR, build_rig
from signcast import Clip, load, retarget, save
from tests.support.gltf_files import append_accessor, write_glb_file
from tests.support.rigs import (
    A_POSE,
    add_skin,
    build_skinned_gltf,
    compute_max_angle_degrees,
    convert_rig_convention,
    get_unreal_name,
    slice_clip,
)

POSE = {
    "hips": (0.2, 1.9, 0.1),
    "neck": (0.4, 0.2, 0),
    "leftShoulder": (0, 0.3, 0.2),
    "rightLowerArm": (0.3, 1.2, 0),
    "leftThumbMetacarpal": (0.6, 0, 0.3),
}


def build_matrix(rotation_vector=(0, 0, 0), scale=1.0, translation=(0, 0, 0)):
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = Rotation.from_rotvec(rotation_vector).as_matrix() * scale, translation
    return matrix


@pytest.fixture(scope="module")
def rig():
    """A skinned rig, bound in an A-pose, with arbitrary bone axes."""
    clip = Clip.empty(build_rig(AVATAR))
    return add_skin(convert_rig_convention(clip, get_unreal_name, axes_seed=1, rest=A_POSE).rig)


def build_posed_gltf(rig, pose=POSE):
    """Return the JSON and the buffer of `rig`, with `pose`, a shrug and a step applied to its nodes."""
    contents, binary = build_skinned_gltf(rig)
    nodes = contents["nodes"]
    for bone, rotation_vector in pose.items():
        joint = rig.bones[bone]
        world = Rotation.from_quat(rig.rest_world_rotations[joint])
        offset = world.inv() * Rotation.from_rotvec(rotation_vector) * world
        nodes[joint]["rotation"] = (Rotation.from_quat(rig.rest_rotations[joint]) * offset).as_quat().tolist()
    nodes[rig.bones["leftShoulder"]]["translation"][1] += 0.04
    nodes[rig.bones["hips"]]["translation"][0] += 0.5
    return contents, binary


def get_inverse_binds(contents, binary):
    view = contents["bufferViews"][4]
    return (
        np.frombuffer(binary, "<f4", view["byteLength"] // 4, view["byteOffset"]).reshape(-1, 4, 4).mT.copy()
    )


def append_skin(contents, binary, joints, inverse_binds):
    """Add a skin to `contents`, and return the extended buffer."""
    index, binary = append_accessor(contents, binary, inverse_binds.mT)
    contents["skins"].append({"joints": joints, "inverseBindMatrices": index})
    return binary


def assert_same_rest_pose(actual, expected):
    for bone, joint in expected.bones.items():
        rotation = actual.rest_world_rotations[actual.bones[bone]]
        assert compute_max_angle_degrees(rotation, expected.rest_world_rotations[joint]) < 0.01, bone
    np.testing.assert_allclose(actual.body.offsets, expected.body.offsets, atol=1e-4)


def test_posed_nodes_give_the_bind_pose_and_the_undeformed_mesh(rig, tmp_path):
    expected = load(write_glb_file(tmp_path / "a.glb", *build_skinned_gltf(rig))).rig
    actual = load(write_glb_file(tmp_path / "b.glb", *build_posed_gltf(rig))).rig
    assert_same_rest_pose(actual, rig)
    np.testing.assert_allclose(actual.mesh.vertices, expected.mesh.vertices, atol=1e-5)


def test_motion_in_a_file_with_posed_nodes_retargets_like_the_original(rig, short, tmp_path):
    posed_rig = load(write_glb_file(tmp_path / "a.glb", *build_posed_gltf(rig))).rig
    original = retarget(slice_clip(short, 20, 30), rig, "copy")
    rotations = np.tile(posed_rig.rest_rotations, (len(original), 1, 1))
    rotations[:, [*posed_rig.bones.values()]] = original.rotations[:, [*rig.bones.values()]]
    save(replace(original, rig=posed_rig, rotations=rotations), tmp_path / "b.glb")
    actual, expected = (retarget(clip, short.rig, "copy") for clip in (load(tmp_path / "b.glb"), original))
    assert compute_max_angle_degrees(actual.rotations, expected.rotations) < 0.02


@pytest.mark.parametrize(
    "mesh_to_world",
    [
        build_matrix(scale=0.9, translation=(0, 0.8, 0.1)),
        build_matrix((np.pi / 2, 0, 0), 0.01),
    ],
    ids=["quantized", "Z-up centimetres"],
)
def test_mesh_transform_in_the_inverse_bind_matrices_is_removed(rig, tmp_path, mesh_to_world):
    contents, binary = build_posed_gltf(rig, POSE | {"hips": (0.2, 0.4, 0.1)})
    joints = contents["skins"].pop()["joints"]
    binary = append_skin(contents, binary, joints, get_inverse_binds(contents, binary) @ mesh_to_world)
    del contents["nodes"][-1]["mesh"]
    assert_same_rest_pose(load(write_glb_file(tmp_path / "a.glb", contents, binary)).rig, rig)


def test_partial_skins_with_different_mesh_transforms_are_combined(rig, tmp_path):
    contents, binary = build_posed_gltf(rig)
    inverse_binds, hand = get_inverse_binds(contents, binary), rig.bones["leftHand"]
    fingers = [*rig.tree.list_descendants(hand)]
    body = [joint for joint in contents["skins"].pop()["joints"] if joint not in fingers]
    glove_binds = inverse_binds[[hand, *fingers]] @ build_matrix((0.3, 0, 1), 0.2, (1, 2, 3))
    binary = append_skin(contents, binary, [hand, *fingers], glove_binds)
    binary = append_skin(contents, binary, body, inverse_binds[body])
    del contents["nodes"][-1]["mesh"]
    assert_same_rest_pose(load(write_glb_file(tmp_path / "a.glb", contents, binary)).rig, rig)


@pytest.mark.parametrize("placeholder", [np.eye(4), np.zeros((4, 4))], ids=["identity", "zeros"])
def test_joint_with_a_placeholder_matrix_follows_its_parent(rig, tmp_path, placeholder):
    contents, binary = build_posed_gltf(rig)
    inverse_binds = get_inverse_binds(contents, binary)
    inverse_binds[[rig.bones["leftToes"], rig.bones["rightIndexDistal"]]] = placeholder
    binary = append_skin(contents, binary, contents["skins"].pop()["joints"], inverse_binds)
    del contents["nodes"][-1]["mesh"]
    assert_same_rest_pose(load(write_glb_file(tmp_path / "a.glb", contents, binary)).rig, rig)


def test_hips_bound_at_the_origin_are_not_a_placeholder(tmp_path):
    rig = add_skin(build_rig(AVATAR))
    contents, binary = build_posed_gltf(rig)
    inverse_binds = get_inverse_binds(contents, binary) @ build_matrix(translation=rig.offsets[0])
    binary = append_skin(contents, binary, contents["skins"].pop()["joints"], inverse_binds)
    del contents["nodes"][-1]["mesh"]
    assert_same_rest_pose(load(write_glb_file(tmp_path / "a.glb", contents, binary)).rig, rig)


def test_matrices_of_another_skeleton_are_ignored(rig, tmp_path):
    contents, binary = build_skinned_gltf(rig)
    shuffled = np.random.default_rng(0).permutation(get_inverse_binds(contents, binary))
    binary = append_skin(contents, binary, contents["skins"].pop()["joints"], shuffled)
    del contents["nodes"][-1]["mesh"]
    assert_same_rest_pose(load(write_glb_file(tmp_path / "a.glb", contents, binary)).rig, rig)


def test_nodes_that_only_change_proportions_are_kept(rig, tmp_path):
    contents, binary = build_skinned_gltf(rig)
    contents["nodes"][rig.bones["leftHand"]]["translation"] = (
        rig.offsets[rig.bones["leftHand"]] * 1.1
    ).tolist()
    actual = load(write_glb_file(tmp_path / "a.glb", contents, binary)).rig
    expected = rig.offsets[rig.bones["leftHand"]] * 1.1
    np.testing.assert_allclose(actual.offsets[actual.bones["leftHand"]], expected, atol=1e-6)


def test_vrm_keeps_its_node_pose(rig, tmp_path):
    contents, binary = build_posed_gltf(rig, {"leftUpperArm": (0, 0, 0.9), "rightUpperArm": (0, 0, -0.9)})
    bones = {bone: {"node": joint} for bone, joint in rig.bones.items()}
    contents["extensions"] = {"VRMC_vrm": {"humanoid": {"humanBones": bones}}}
    actual = load(write_glb_file(tmp_path / "a.vrm", contents, binary)).rig
    expected = contents["nodes"][rig.bones["leftUpperArm"]]["rotation"]
    assert compute_max_angle_degrees(actual.rest_rotations[actual.bones["leftUpperArm"]], expected) < 0.01


def test_motion_written_into_a_file_with_posed_nodes_matches_three_js(rig, short, tmp_path, peer):
    contents, binary = build_posed_gltf(rig)
    nodes, spine = contents["nodes"], rig.bones["spine"]
    nodes[rig.bones["rightHand"]]["scale"] = [1.2] * 3
    # A posed joint that is no humanoid bone, and that the clip does not rotate.
    nodes.append({"name": "helper", "rotation": [0.6, 0, 0, 0.8], "children": [len(nodes) + 1]})
    nodes.append({"name": "helper_tip", "translation": [0, 0.01, 0]})
    nodes[spine]["children"].append(len(nodes) - 2)
    inverse_binds = get_inverse_binds(contents, binary)[[*range(len(rig)), spine]]
    binary = append_skin(
        contents, binary, [*contents["skins"].pop()["joints"], len(nodes) - 2], inverse_binds
    )
    posed_rig = load(write_glb_file(tmp_path / "a.glb", contents, binary)).rig
    result = retarget(slice_clip(short, 20, 30), posed_rig)
    save(result, path := tmp_path / "b.glb")
    assert peer("validate.js", path) == []
    positions, expected = peer("pose.js", path, 5 / 60)["positions"], JointTrajectories(result).points[5]
    for bone, joint in posed_rig.bones.items():
        np.testing.assert_allclose(positions[posed_rig.names[joint]], expected[INDEX[bone]], atol=2e-5)
    spine_rotation = posed_rig.tree.compute_world_rotations(result.rotations[5])[posed_rig.bones["spine"]]
    tip_offset = np.subtract(positions["helper_tip"], positions["helper"])
    np.testing.assert_allclose(tip_offset, Rotation.from_quat(spine_rotation).apply([0, 0.01, 0]), atol=1e-5)
