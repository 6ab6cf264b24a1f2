import json

import numpy as np
import pytest

from engines.motion import humanoid
from signcast import FormatError, load, save
from tests.support.gltf_files import write_glb_file
from tests.support.rigs import (
    add_skin,
    build_gltf_nodes,
    build_skinned_gltf,
    compute_max_angle_degrees,
    convert_rig_convention,
    encode_glb,
    slice_clip,
)


def test_scaled_and_rotated_armature_gives_the_same_body(signing, avatar, tmp_path):
    unscaled_rig = convert_rig_convention(
        slice_clip(signing, 0, 0), scale=100, space=(-np.pi / 2, 0, 0), axes_seed=2
    ).rig
    nodes = build_gltf_nodes(unscaled_rig)
    nodes.append(
        {
            "name": "Armature",
            "children": [0],
            "matrix": [0.01, 0, 0, 0, 0, 0, 0.01, 0, 0, -0.01, 0, 0, 0, 0, 0, 1],
        }
    )
    nodes.append({"name": "Head", "mesh": 0})
    clip = load(write_glb_file(tmp_path / "a.glb", {"nodes": nodes, "meshes": [{"primitives": []}]}))
    assert (len(clip), clip.rig.names[:2]) == (0, ("Armature", "hips"))
    np.testing.assert_allclose(clip.rig.body.offsets, signing.rig.body.offsets, atol=1e-9)
    joint = clip.rig.bones["leftHand"]
    assert (
        compute_max_angle_degrees(
            clip.rig.rest_rotations[joint], unscaled_rig.rest_rotations[unscaled_rig.bones["leftHand"]]
        )
        < 1e-6
    )


@pytest.mark.parametrize("version", [0, 1])
def test_vrm_table_maps_unnamed_nodes_with_version_specific_thumbs_and_facing(signing, tmp_path, version):
    rig = convert_rig_convention(slice_clip(signing, 0, 0), space=(0, np.pi * (version == 0), 0)).rig
    nodes = [{key: value for key, value in node.items() if key != "name"} for node in build_gltf_nodes(rig)]
    vrm0_bones = [{"bone": humanoid.TO_VRM0[bone], "node": joint} for bone, joint in rig.bones.items()]
    vrm1_bones = {bone: {"node": joint} for bone, joint in rig.bones.items()}
    extensions = {
        "VRMC_vrm" if version else "VRM": {"humanoid": {"humanBones": vrm1_bones if version else vrm0_bones}}
    }
    loaded = load(write_glb_file(tmp_path / "a.vrm", {"nodes": nodes, "extensions": extensions})).rig
    assert loaded.names[loaded.bones["leftThumbMetacarpal"]] == f"node{rig.bones['leftThumbMetacarpal']}"
    np.testing.assert_allclose(loaded.body.offsets, signing.rig.body.offsets, atol=1e-9)


def build_skinned_finger(rig):
    """Return the buffer and JSON of `rig` without tip nodes, with 31 mm of skin on the left index tip."""
    joint = rig.bones["leftIndexDistal"]
    box = np.array([[x, y, z] for x in (0, 0.031) for y in (-0.007, 0.007) for z in (-0.007, 0.007)], "<f4")
    binary = box.tobytes() + bytes(32) + bytes([255, 0, 0, 0] * 8) + bytes([0, 1, 2, 3, 4, 5, 5, 6, 7])
    accessors = [
        {"componentType": 5126, "type": "VEC3"},
        {"componentType": 5121, "type": "VEC4", "byteOffset": 96},
    ]
    accessors.append({"componentType": 5121, "type": "VEC4", "byteOffset": 128, "normalized": True})
    accessors.append({"componentType": 5121, "type": "SCALAR", "byteOffset": 160, "count": 9})
    attributes = {"POSITION": 0, "JOINTS_0": 1, "WEIGHTS_0": 2}
    return binary, {
        "nodes": [*build_gltf_nodes(rig, tips=False), {"mesh": 0, "skin": 0}],
        "skins": [{"joints": [joint]}],
        "meshes": [{"primitives": [{"attributes": attributes, "indices": 3}]}],
        "accessors": [{"bufferView": 0, "count": 8} | accessor for accessor in accessors],
        "bufferViews": [{"buffer": 0}],
        "buffers": [{"uri": "my%20skin.bin"}],
    }


def test_fingertip_without_a_node_is_derived_from_the_skin(signing, tmp_path):
    binary, contents = build_skinned_finger(signing.rig)
    (tmp_path / "my skin.bin").write_bytes(binary)
    (tmp_path / "a.gltf").write_text(json.dumps(contents))
    np.testing.assert_allclose(
        load(tmp_path / "a.gltf").rig.tips["leftIndexTip"][1], [0.031, 0, 0], atol=1e-6
    )


def test_integers_are_accepted_in_decimal_notation(avatar, tmp_path):
    contents, binary = build_skinned_gltf(add_skin(avatar))
    expected = load(write_glb_file(tmp_path / "a.glb", contents, binary))
    save(
        load(write_glb_file(tmp_path / "b.glb", json.loads(json.dumps(contents), parse_int=float), binary)),
        tmp_path / "c.glb",
    )
    np.testing.assert_array_equal(load(tmp_path / "c.glb").rig.mesh.vertices, expected.rig.mesh.vertices)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (encode_glb({"nodes": [{}]})[:-9], "truncated"),
        (b"glTF", "truncated"),
        (b"solid cube", "not a glTF file"),
        (encode_glb({"nodes": [{"children": [1]}, {"children": [0]}]}), "cycle"),
        (encode_glb({"nodes": [{"children": [7]}]}), "child 7"),
        (encode_glb({"nodes": [{"rotation": [0, 0]}]}), r"nodes\[0\].rotation"),
    ],
)
def test_invalid_file_is_reported(tmp_path, data, message):
    (tmp_path / "bad.glb").write_bytes(data)
    with pytest.raises(FormatError, match=f"bad.glb: .*{message}"):
        load(tmp_path / "bad.glb")
