import itertools

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from tests.support.fbx_files import FbxFileBuilder, build_curve_records

ADDITIVE, OVERRIDE, PASSTHROUGH = range(3)
ROTATION_ORDERS = ["xyz", "xzy", "yzx", "yxz", "zxy", "zyx"]


def blend_layers(property_name, layers, static=None):
    """Return a joint's matrix under `layers`, each a pair of layer properties and constant X, Y, Z values."""
    builder = FbxFileBuilder()
    stack, joint = builder.add_stack(), builder.add_joint("joint", properties=static)
    for properties, values in layers:
        layer = builder.add_layer(stack, **properties)
        if values:
            curves = {
                axis: build_curve_records([0, 1], [v, v]) for axis, v in zip("XYZ", values, strict=True)
            }
            builder.add_curve_node(layer, joint, property_name, **curves)
    return builder.compute_world_matrices([0.5])["joint"][0]


def convert_to_rotation(degrees, order="xyz"):
    return Rotation.from_euler(order, [degrees["xyz".index(axis)] for axis in order], degrees=True)


@pytest.mark.parametrize(
    ("blend_mode", "weight", "expected"),
    [
        (ADDITIVE, 100, -100),
        (ADDITIVE, 50, -55),
        (OVERRIDE, 50, -90),
        (PASSTHROUGH, 25, -30),
        (ADDITIVE, 0, -10),
    ],
)
def test_blend_mode_and_weight_apply_to_translation_and_rotation(blend_mode, weight, expected):
    layers = [({}, (-10, 0, 0)), ({"BlendMode": blend_mode, "Weight": float(weight)}, (-90, 0, 0))]
    assert blend_layers("Lcl Translation", layers)[0, 3] == pytest.approx(expected)
    expected_matrix = convert_to_rotation((expected, 0, 0)).as_matrix()
    np.testing.assert_allclose(blend_layers("Lcl Rotation", layers)[:3, :3], expected_matrix, atol=1e-9)


def test_base_layer_ignores_its_weight():
    matrix = blend_layers(
        "Lcl Translation", [({"Weight": 10.0}, (4, 0, 0))], {"Lcl Translation": (1.0, 0, 0)}
    )
    assert matrix[0, 3] == 4


def test_additive_layer_adds_to_static_value_if_base_layer_is_empty():
    matrix = blend_layers("Lcl Translation", [({}, None), ({}, (4, 0, 0))], {"Lcl Translation": (1.0, 0, 0)})
    assert matrix[0, 3] == 5


@pytest.mark.parametrize("order_index", range(6))
def test_rotation_accumulation_is_by_quaternion_or_by_channel(order_index):
    order, first, second, third = ROTATION_ORDERS[order_index], (20, -35, 50), (-15, 25, 10), (5, 6, 7)
    layers = [
        ({}, first),
        ({"RotationAccumulationMode": 0}, second),
        ({"RotationAccumulationMode": 1}, third),
    ]
    composed = (convert_to_rotation(first, order) * convert_to_rotation(second, order)).as_euler(order, True)
    expected = convert_to_rotation(composed[[order.index(axis) for axis in "xyz"]] + third, order)
    matrix = blend_layers("Lcl Rotation", layers, {"RotationOrder": order_index})
    np.testing.assert_allclose(matrix[:3, :3], expected.as_matrix(), atol=1e-9)


def test_composed_rotation_is_exact_at_gimbal_lock():
    for first, second in itertools.permutations([(30, 90, 0), (0, 0, 0)]):
        matrix = blend_layers("Lcl Rotation", [({}, first), ({}, second)])
        np.testing.assert_allclose(matrix[:3, :3], convert_to_rotation((30, 90, 0)).as_matrix(), atol=1e-9)


@pytest.mark.parametrize(
    ("blend_mode", "accumulation_mode", "expected"),
    [(ADDITIVE, 0, 12), (ADDITIVE, 1, 8.5), (PASSTHROUGH, 0, 6), (PASSTHROUGH, 1, 6.5)],
)
def test_scale_accumulation_multiplies_or_adds(blend_mode, accumulation_mode, expected):
    properties = {"BlendMode": blend_mode, "Weight": 50.0, "ScaleAccumulationMode": accumulation_mode}
    assert blend_layers("Lcl Scaling", [({}, (4, 1, 1)), (properties, (9, 1, 1))])[0, 0] == pytest.approx(
        expected
    )


def test_layer_weight_is_animated():
    builder = FbxFileBuilder()
    stack, joint = builder.add_stack(), builder.add_joint("joint")
    base, layer = builder.add_layer(stack), builder.add_layer(stack, BlendMode=PASSTHROUGH, Weight=0.0)
    builder.add_curve_node(base, joint, "Lcl Translation", X=2, Y=0, Z=0)
    builder.add_curve_node(layer, joint, "Lcl Translation", X=10, Y=0, Z=0)
    builder.add_curve_node(layer, layer, "Weight", Weight=build_curve_records([0, 1], [0, 200]))
    positions = builder.compute_world_matrices([0, 0.25, 1])["joint"][:, 0, 3]
    np.testing.assert_allclose(positions, [2, 6, 10])
