import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from signcast import load
from tests.support.fbx_files import FbxFileBuilder, build_curve_records

COMPONENTWISE, MATRIX_PRODUCT, IGNORE_PARENT_SCALE = range(3)


def build_chain(inherit_types, root_scale=(2.0, 3.0, 1.0)):
    """Return a builder with a scaled root and one joint per inherit type, and the root's object ID.

    Joint 0 is rotated 90 degrees about Z. Each joint is offset by 1 along its parent's X axis.
    """
    builder = FbxFileBuilder()
    root = parent = builder.add_joint("root", properties={"Lcl Scaling": root_scale})
    for index, inherit_type in enumerate(inherit_types):
        properties = {"Lcl Translation": (1.0, 0, 0), "Lcl Rotation": (0, 0, 0.0 if index else 90.0)}
        properties |= {} if inherit_type is None else {"InheritType": inherit_type}
        parent = builder.add_joint(f"joint{index}", parent, properties)
    return builder, root


@pytest.mark.parametrize(
    ("inherit_types", "expected_y"),
    [
        ((MATRIX_PRODUCT, MATRIX_PRODUCT), 3),
        ((COMPONENTWISE, MATRIX_PRODUCT), 2),
        ((IGNORE_PARENT_SCALE, MATRIX_PRODUCT), 1),
        ((COMPONENTWISE, COMPONENTWISE, COMPONENTWISE), 4),
        ((COMPONENTWISE, IGNORE_PARENT_SCALE, MATRIX_PRODUCT), 4),
        ((MATRIX_PRODUCT, IGNORE_PARENT_SCALE, MATRIX_PRODUCT), 6),
    ],
)
@pytest.mark.parametrize("is_animated", [False, True])
def test_inherit_type_selects_how_parent_scale_applies(inherit_types, expected_y, is_animated):
    builder, root = build_chain(inherit_types, (1.0, 1.0, 1.0) if is_animated else (2.0, 3.0, 1.0))
    if is_animated:
        x, y = (build_curve_records([0, 1], [1, end]) for end in (2, 3))
        builder.add_curve_node(builder.add_layer(builder.add_stack()), root, "Lcl Scaling", X=x, Y=y, Z=1)
    leaf = builder.compute_world_matrices([1])[f"joint{len(inherit_types) - 1}"]
    np.testing.assert_allclose(leaf[0, :3, 3], [2, expected_y, 0], atol=1e-9)


def test_property_template_supplies_default_inherit_type():
    builder, _ = build_chain([None, None])
    builder.model_defaults = {"InheritType": COMPONENTWISE}
    np.testing.assert_allclose(builder.compute_world_matrices([0])["joint1"][0, :3, 3], [2, 2, 0], atol=1e-9)


def test_child_ignores_zero_parent_scale():
    builder, _ = build_chain([IGNORE_PARENT_SCALE, MATRIX_PRODUCT], (0.0, 0.0, 0.0))
    np.testing.assert_allclose(builder.compute_world_matrices([0])["joint1"][0, :3, 3], [0, 1, 0], atol=1e-9)


def test_rig_with_segment_scale_compensation_has_correct_size(avatar, tmp_path):
    """A HumanIK rig in metres scales every joint by 0.01, and stores its offsets in centimetres."""
    builder, models = FbxFileBuilder(), {-1: 0}
    for joint, parent in enumerate(avatar.parents):
        properties = {
            "InheritType": IGNORE_PARENT_SCALE,
            "Lcl Scaling": (0.01, 0.01, 0.01),
            "Lcl Translation": avatar.offsets[joint] * (100 if joint else 1),
            "Lcl Rotation": Rotation.from_quat(avatar.rest_rotations[joint]).as_euler("xyz", degrees=True),
        }
        models[joint] = builder.add_joint(avatar.names[joint], models[parent], properties)
    rig = load(builder.write_file(tmp_path)).rig
    order = [rig.names.index(name) for name in avatar.names]
    np.testing.assert_allclose(rig.rest_positions[order], avatar.rest_positions, atol=1e-9)


@pytest.mark.parametrize(
    "flags", [{"RotationActive": 0}, {"RotationActive": 1, "RotationSpaceForLimitOnly": 1}]
)
def test_disabled_rotation_space_leaves_plain_xyz_rotation(flags):
    properties = {"PreRotation": (0, 0, 180.0), "PostRotation": (0, 40.0, 0), "RotationOrder": 5}
    builder = FbxFileBuilder()
    builder.add_joint("joint", properties=properties | flags | {"Lcl Rotation": (10.0, 20.0, 30.0)})
    expected = Rotation.from_euler("xyz", (10, 20, 30), degrees=True).as_matrix()
    np.testing.assert_allclose(builder.compute_world_matrices([0])["joint"][0, :3, :3], expected, atol=1e-9)


def test_real_capture_with_limit_only_rotation_space_signs_in_front_of_body(data):
    clip = load(data / "signing/techfest/helloAnimation.fbx")
    points = clip.rig.world_points(clip.rotations[200], clip.root[200])
    forward = np.cross(points["leftUpperArm"] - points["rightUpperArm"], [0, 1, 0])
    assert (points["rightHand"] - points["rightUpperArm"]) @ forward / np.linalg.norm(forward) > 30
