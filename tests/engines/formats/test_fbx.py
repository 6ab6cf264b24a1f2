import json

import numpy as np
import pytest

from engines.visualization.mannequin import build_mannequin
from signcast import FormatError, RigError, load
from signcast.cli import main
from tests.support.fbx_files import (
    FbxFileBuilder,
    build_animated_records,
    build_curve_records,
    build_document,
    build_skeleton_records,
    build_skinned_records,
    encode_binary_fbx,
    encode_text_fbx,
)


def write_fbx(directory, objects, connections, version=7400):
    (directory / "a.fbx").write_bytes(encode_binary_fbx(build_document(objects, connections), version))
    return directory / "a.fbx"


@pytest.mark.parametrize("version", [7400, 7700])
def test_rest_pose_applies_pre_rotation_and_rotation_order(avatar, tmp_path, version):
    rig = load(write_fbx(tmp_path, *build_skeleton_records(avatar), version)).rig
    order = [rig.names.index(name) for name in avatar.names]
    np.testing.assert_allclose(rig.rest_positions[order], avatar.rest_positions, atol=1e-9)


def test_skin_is_read_in_bind_pose(avatar, tmp_path):
    rig = load(write_fbx(tmp_path, *build_skinned_records(avatar))).rig
    np.testing.assert_allclose(rig.mesh.vertices, build_mannequin(avatar).vertices, atol=1e-6)
    assert rig.skin is not None


@pytest.mark.parametrize(
    ("flags", "slopes", "fraction"),
    [
        (0x2, (0, 0), 0),
        (0x4, (0, 0), 0.25),
        (0x108, (0, 0), 0.25),
        (0x6108, (0, 0), 0.15625),
        (0x408, (6, 0), 0.4375),
    ],
    ids=["constant", "linear", "automatic tangents", "clamped tangents", "user tangents"],
)
def test_curves_animate_joints_and_blend_shapes(avatar, tmp_path, flags, slopes, fraction):
    clip = load(write_fbx(tmp_path, *build_animated_records(avatar, flags, slopes)))
    assert (clip.fps, len(clip)) == (60, 61)
    np.testing.assert_allclose(
        clip.root[[15, 60]], np.outer([fraction, 1], [3, 0, 0]) + avatar.offsets[0] * [0, 1, 1], atol=1e-9
    )
    np.testing.assert_allclose(clip.face["jawOpen"][[0, 60]], [0, 0.8])


@pytest.mark.parametrize(
    "build_records",
    [build_skinned_records, lambda rig: build_animated_records(rig, 0x408, (6, 0))],
    ids=["skin", "curves"],
)
def test_text_and_binary_encodings_load_identically(avatar, tmp_path, build_records):
    objects, connections = build_records(avatar)
    records = build_document(objects, connections)
    (tmp_path / "text.fbx").write_text(
        "; FBX 7.4.0 project file {\n" + encode_text_fbx(records), newline="\r\n"
    )
    text, binary = load(tmp_path / "text.fbx"), load(write_fbx(tmp_path, objects, connections))
    assert text.rig.has_same_skeleton(binary.rig)
    np.testing.assert_allclose(text.root, binary.root)
    np.testing.assert_allclose(text.rig.surface.points, binary.rig.surface.points)


def test_real_joint_positions_match_three_js(data, peer):
    path = data / "signing/galt/hello.fbx"
    clip = load(path)
    expected = peer("pose.js", path, 60 / clip.fps)["positions"]
    actual = clip.rig.world_points(clip.rotations[60], clip.root[60])
    for bone, joint in clip.rig.bones.items():
        distance = np.linalg.norm(
            np.subtract(expected[clip.rig.names[joint]], expected["mixamorig:LeftHandIndex3"])
        )
        assert np.linalg.norm(actual[bone] - actual["leftIndexDistal"]) == pytest.approx(distance, abs=0.1)


def test_truncated_or_old_file_raises_format_error(avatar, tmp_path):
    path = write_fbx(tmp_path, *build_skinned_records(avatar))
    path.write_bytes(path.read_bytes()[:9000])
    with pytest.raises(FormatError, match=r"a\.fbx: .*truncated"):
        load(path)
    path.write_text("FBXHeaderExtension: { FBXVersion: 6100 }")
    with pytest.raises(FormatError, match="too old"):
        load(path)


def test_array_as_model_type_raises_rig_error(tmp_path):
    with pytest.raises(RigError, match="not a humanoid"):
        load(write_fbx(tmp_path, [("Model", [1, "a", np.arange(3.0)])], []))


def test_real_rig_proportions_match_converted_bvh(data):
    rig, clip = (
        load(*(data / "signing/ngt-skin").glob("*.fbx")).rig,
        load(data / "signing/ngt/1_250507_12.bvh"),
    )
    assert rig.body.hand_length == pytest.approx(clip.rig.body.hand_length, rel=0.01)
    assert 1.5 < rig.skin.height * rig.metres_per_unit < 2


def test_subframe_keys_do_not_change_frame_rate(avatar, tmp_path):
    builder = FbxFileBuilder(avatar)
    layer, frames = builder.add_layer(builder.add_stack()), np.arange(31)
    for model in range(1, 11):
        times = np.union1d(frames, np.arange(100, 150) / 10 if model < 4 else []) / 30
        builder.add_curve_node(layer, model, "Lcl Rotation", X=build_curve_records(times, times))
    clip = load(builder.write_file(tmp_path))
    assert (clip.fps, len(clip)) == (30, 31)


def test_root_joint_properties_are_face_curves(avatar, tmp_path):
    builder = FbxFileBuilder(avatar)
    layer = builder.add_layer(builder.add_stack())
    curves = {
        "Jaw_Open": (0, 0.8),
        "Brow_Drop_L": (0.5, 0.5),
        "V_None": (0, 0),
        "TCSubframe": (0, 0.9),
        "Speed": (0, 90),
    }
    for name, values in curves.items():
        builder.add_curve_node(layer, 1, name, **{name: build_curve_records([0, 1], values)})
    face = load(builder.write_file(tmp_path)).face
    assert [*face] == ["Jaw_Open", "Brow_Drop_L"]
    np.testing.assert_allclose([weights[30] for weights in face.values()], [0.4, 0.5], atol=1e-6)


def add_ramp(builder, layer, target, property_name, end_value):
    builder.add_curve_node(layer, target, property_name, X=build_curve_records([0, 1], [0, end_value]))


@pytest.fixture
def multiple_stacks_path(avatar, tmp_path):
    """A file with two body stacks, and a face stack for each that also has static values for the hips."""
    builder = FbxFileBuilder(avatar)
    channel = builder.add_object("Deformer", "jawOpen", "BlendShapeChannel")
    for name, end_value in (("hello", 1), ("thanks", 2)):
        add_ramp(
            builder, builder.add_layer(builder.add_stack(f"{name} body", 1)), 1, "Lcl Translation", end_value
        )
        face_layer = builder.add_layer(builder.add_stack(f"{name} face", 1))
        add_ramp(builder, face_layer, channel, "DeformPercent", 25 * end_value)
        builder.add_curve_node(face_layer, 1, "Lcl Translation", X=0)
    return builder.write_file(tmp_path)


@pytest.mark.parametrize(("name", "expected"), [(None, (1, 0.25)), ("thanks body", (2, 0.5))])
def test_stacks_on_disjoint_targets_play_together(multiple_stacks_path, name, expected):
    clip = load(multiple_stacks_path, animation=name)
    assert (clip.root[-1, 0], clip.face["jawOpen"][-1]) == pytest.approx(expected)


def test_inspect_lists_all_stacks(multiple_stacks_path, capsys):
    main(["inspect", "--json", str(multiple_stacks_path)])
    summary = json.loads(capsys.readouterr().out)
    assert summary["animations"] == ["hello body", "hello face", "thanks body", "thanks face"]
    assert summary["played_animations"] == ["hello body", "hello face"]


def test_one_warning_names_all_ignored_content(avatar, tmp_path, caplog):
    builder = FbxFileBuilder(avatar)
    layer = builder.add_layer(builder.add_stack("first"))
    add_ramp(builder, layer, 1, "Lcl Translation", 1)
    load(builder.write_file(tmp_path))
    assert not caplog.records
    add_ramp(builder, layer, builder.add_object("Model", "ball", "Null", parent=0), "Lcl Translation", 1)
    add_ramp(builder, layer, 2, "Visibility", 1)
    add_ramp(builder, builder.add_layer(builder.add_stack("second")), 1, "Lcl Translation", 2)
    builder.add_object("Constraint", "headAim", "Aim")
    builder.connections.append(("C", ["PP", 2, "Lcl Rotation", 3, "Lcl Rotation"]))
    load(builder.write_file(tmp_path))
    (record,) = caplog.records
    assert record.name == "signcast"
    for name in (
        "generated.fbx",
        "ball",
        "Visibility",
        "second",
        "headAim",
        f"{avatar.names[2]}.Lcl Rotation",
    ):
        assert name in record.getMessage()
