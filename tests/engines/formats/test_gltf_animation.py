import DracoPy
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from signcast import FormatError, load, retarget
from tests.support.gltf_files import write_glb_file
from tests.support.rigs import (
    add_skin,
    build_gltf_nodes,
    build_skinned_gltf,
    compute_max_angle_degrees,
    convert_rig_convention,
    pack_accessors,
)


def build_animated_gltf(rig, path, times, values, interpolation="LINEAR", bone="leftLowerArm"):
    binary, contents = pack_accessors([np.array(times, "<f4"), values])
    sampler = {"input": 0, "output": 1, "interpolation": interpolation}
    channel = {"sampler": 0, "target": {"node": rig.bones[bone], "path": path}}
    scene = {"nodes": build_gltf_nodes(rig), "scenes": [{"nodes": [0]}]}
    return contents | scene | {
        "animations": [{"name": "wave", "samplers": [sampler], "channels": [channel]}]
    }, binary


@pytest.mark.parametrize("interpolation", ["LINEAR", "STEP", "CUBICSPLINE"])
def test_interpolation_matches_three_js(avatar, tmp_path, peer, interpolation):
    keys = Rotation.random(9 if interpolation == "CUBICSPLINE" else 3, rng=2).as_quat().astype("<f4")
    path = write_glb_file(
        tmp_path / "a.glb", *build_animated_gltf(avatar, "rotation", [0, 0.37, 1], keys, interpolation)
    )
    clip = load(path)
    assert (clip.fps, len(clip)) == (60, 61)
    for frame in (10, 45):
        position = clip.rig.world_points(clip.rotations[frame], clip.root[frame])["leftHand"]
        np.testing.assert_allclose(
            position, peer("pose.js", path, frame / 60)["positions"]["hand_l"], atol=1e-5
        )


@pytest.mark.parametrize("fps", [24, 30000 / 1001, 120])
def test_baked_keys_keep_frame_rate_and_count_when_decimated(avatar, tmp_path, fps):
    frames = np.delete(np.arange(1, 301), [7, 8, 100])
    clip = load(
        write_glb_file(
            tmp_path / "a.glb",
            *build_animated_gltf(
                avatar, "translation", frames / fps, np.outer(frames, [1, 0, 0]).astype("<f4"), bone="hips"
            ),
        )
    )
    assert clip.fps == pytest.approx(fps, rel=1e-5)
    np.testing.assert_allclose(clip.root[:, 0], np.arange(1, 301), atol=1e-3)


def test_quantized_and_sparse_keys_are_decoded(avatar, tmp_path):
    keys = Rotation.random(2, rng=1).as_quat()
    contents, binary = build_animated_gltf(
        avatar, "rotation", [0, 1 / 30], np.round(keys * 32767).astype("<i2")
    )
    contents["accessors"][1]["normalized"] = True
    # The second key, 1/30 s, is given as a sparse override of an accessor of zeros.
    contents["bufferViews"].append({"buffer": 0, "byteOffset": len(binary), "byteLength": 1})
    sparse_arrays = {
        "indices": {"bufferView": 2, "componentType": 5121},
        "values": {"bufferView": 0, "byteOffset": 4},
    }
    contents["accessors"][0] = {
        "componentType": 5126,
        "type": "SCALAR",
        "count": 2,
        "sparse": sparse_arrays | {"count": 1},
    }
    clip = load(write_glb_file(tmp_path / "a.glb", contents, binary + b"\1\0\0\0"))
    assert compute_max_angle_degrees(clip.rotations[:, clip.rig.bones["leftLowerArm"]], keys) < 0.01


def test_animation_is_selected_by_name(avatar, tmp_path):
    contents, binary = build_animated_gltf(avatar, "scale", [0, 1], np.ones((2, 3), "<f4"))
    contents["accessors"] += [accessor | {"count": 1} for accessor in contents["accessors"]]
    single_key = {"name": "still", "samplers": [{"input": 2, "output": 3}]}
    contents["animations"].insert(0, contents["animations"][0] | single_key)
    path = write_glb_file(tmp_path / "a.glb", contents, binary)
    assert (len(load(path)), len(load(path, animation="wave"))) == (1, 61)
    with pytest.raises(FormatError, match=r"no animation is called 'wav'; it has \['still', 'wave'\]"):
        load(path, animation="wav")


@pytest.mark.parametrize(
    ("times", "value", "message"),
    [([1, 0], 1, "keys in order"), ([0, 1e9], 1, "over 1,000,000 frames"), ([0, 1], np.nan, "NaN")],
)
def test_invalid_animation_is_reported(avatar, tmp_path, times, value, message):
    contents, binary = build_animated_gltf(avatar, "translation", times, np.full((2, 3), value, "<f4"))
    del contents["accessors"][1]["min"], contents["accessors"][1]["max"]
    with pytest.raises(FormatError, match=message):
        load(write_glb_file(tmp_path / "a.glb", contents, binary))


def test_unknown_target_path_is_rejected(avatar, tmp_path):
    with pytest.raises(FormatError, match=r"'Rotation' - at .*target\.path"):
        load(
            write_glb_file(
                tmp_path / "a.glb", *build_animated_gltf(avatar, "Rotation", [0], np.ones((1, 4), "<f4"))
            )
        )


def test_vrma_with_rotated_bone_axes_and_no_motion_gives_a_t_pose(signing, tmp_path):
    rig = convert_rig_convention(signing, lambda bone: "", axes_seed=7).rig
    contents, binary = build_animated_gltf(
        rig, "rotation", [0], rig.rest_rotations[[rig.bones["leftHand"]]].astype("<f4"), bone="leftHand"
    )
    table = {bone: {"node": joint} for bone, joint in rig.bones.items()}
    contents["extensions"] = {"VRMC_vrm_animation": {"humanoid": {"humanBones": table}}}
    result = retarget(
        load(write_glb_file(tmp_path / "a.glb", contents, binary).rename(tmp_path / "a.vrma")), signing.rig
    )
    assert compute_max_angle_degrees(result.rotations, [0, 0, 0, 1]) < 0.01


def test_draco_mesh_gives_the_same_skin(avatar, tmp_path):
    rig = add_skin(avatar)
    (contents, binary), (joints, weights) = build_skinned_gltf(rig), rig.mesh.find_dominant_joints(4)
    expected = load(write_glb_file(tmp_path / "a.glb", contents, binary)).rig
    attributes = {1: joints.astype("u2"), 2: weights.astype("f4")}
    compressed = DracoPy.encode(
        rig.mesh.vertices, rig.mesh.triangles, quantization_bits=16, generic_attributes=attributes
    )
    position = DracoPy.decode(compressed).get_attribute_by_type(0)["unique_id"]
    draco = {"bufferView": 5, "attributes": {"POSITION": position, "JOINTS_0": 1, "WEIGHTS_0": 2}}
    contents["meshes"][0]["primitives"][0]["extensions"] = {"KHR_draco_mesh_compression": draco}
    contents["bufferViews"].append({"buffer": 0, "byteOffset": len(binary), "byteLength": len(compressed)})
    for accessor in contents["accessors"][:4]:
        del accessor["bufferView"]
    rig = load(write_glb_file(tmp_path / "a.glb", contents, binary + compressed)).rig
    assert rig.skin.areas @ rig.skin.on_head == pytest.approx(
        expected.skin.areas @ expected.skin.on_head, rel=1e-3
    )
    with pytest.raises(FormatError, match="Draco"):
        load(write_glb_file(tmp_path / "a.glb", contents, binary + compressed[:200]))
