import numpy as np
import pytest

from tests.support import fbx_files as fbx
from tests.support.fbx_files import FbxFileBuilder, build_curve_records, pack_tangent_weights


@pytest.fixture(params=[False, True], ids=["binary", "text"])
def evaluate_curve(request):
    def evaluate_translation(records, times):
        builder = FbxFileBuilder()
        layer = builder.add_layer(builder.add_stack())
        builder.add_curve_node(layer, builder.add_joint("joint"), "Lcl Translation", X=records, Y=0, Z=0)
        return builder.compute_world_matrices(times, is_text=request.param)["joint"][:, 0, 3]

    return evaluate_translation


@pytest.mark.parametrize(("flags", "expected"), [(fbx.CONSTANT, 1), (fbx.CONSTANT_NEXT, 5)])
def test_step_segment_takes_start_or_end_value(evaluate_curve, flags, expected):
    values = evaluate_curve(build_curve_records([0, 1], [1, 5], flags), [0, 0.5, 1])
    assert values.tolist() == [1, expected, 5]


def test_weighted_tangents_follow_bezier_curve(evaluate_curve):
    attributes = (3, -2, pack_tangent_weights(0.8, 0.1), 0)
    records = build_curve_records([0, 2], [1, 5], fbx.USER_TANGENTS | fbx.WEIGHTED, attributes)
    t = np.linspace(0, 1, 9)[:, None]
    basis = np.hstack([(1 - t) ** 3, 3 * (1 - t) ** 2 * t, 3 * (1 - t) * t**2, t**3])
    times, expected = (basis @ [(0, 1), (1.6, 1 + 1.6 * 3), (1.8, 5 + 0.2 * 2), (2, 5)]).T
    np.testing.assert_allclose(evaluate_curve(records, times), expected, atol=1e-6)


def test_user_tangents_bend_curve_between_equal_values(evaluate_curve):
    records = build_curve_records([0, 1], [2, 2], fbx.USER_TANGENTS, (4, -4, 0, 0))
    assert evaluate_curve(records, [0.5]) == pytest.approx([3])


@pytest.mark.parametrize(
    ("last_value", "flags", "attributes", "expected_slopes"),
    [
        (9, fbx.AUTOMATIC, (0, 0, 0, 0), (2.5, 2.5)),
        (9, fbx.AUTOMATIC, (100, 100, 0, 0), (1, 4)),
        (9, fbx.AUTOMATIC | fbx.TIME_INDEPENDENT, (0, 0, 0, 0), (3, 3)),
        (21, fbx.AUTOMATIC | fbx.TIME_INDEPENDENT | fbx.CLAMP_PROGRESSIVE, (0, 0, 0, 0), (3, 3)),
        (-7, fbx.AUTOMATIC | fbx.CLAMP_PROGRESSIVE, (0, 0, 0, 0), (0, 0)),
        (1, fbx.AUTOMATIC | fbx.CLAMP, (0, 0, 0, 0), (0, 0)),
        (9, fbx.TCB, (0.5, 0, 0, 0), (1.25, 1.25)),
        (9, fbx.TCB, (0, -1, 0, 0), (1, 4)),
        (9, fbx.TCB, (0, 0, 1, 0), (1, 1)),
    ],
    ids=["mean", "bias", "chord", "overshoot", "peak", "flat", "tension", "continuity", "TCB bias"],
)
def test_tangent_mode_sets_slopes_at_key(evaluate_curve, last_value, flags, attributes, expected_slopes):
    records = build_curve_records([0, 1, 3], [0, 1, last_value], flags, attributes)
    step = 2e-4
    slopes = np.diff(evaluate_curve(records, [1 - step, 1, 1 + step])) / step
    np.testing.assert_allclose(slopes, expected_slopes, atol=0.01)


@pytest.mark.parametrize(
    ("mode", "repeat_count", "expected"),
    [
        ("C", -1, [2, 2, 6, 6]),
        ("K", -1, [-3, 1, 7, 11]),
        ("R", -1, [5, 5, 3, 3]),
        ("R", 0, [2, 2, 6, 6]),
        ("R", 1, [2, 5, 3, 6]),
        ("M", -1, [5, 3, 5, 3]),
        ("M", 1, [6, 3, 5, 2]),
        ("A", -1, [-3, 1, 7, 11]),
        ("A", 1, [-2, 1, 7, 10]),
    ],
)
def test_extrapolation_extends_curve_on_both_sides(evaluate_curve, mode, repeat_count, expected):
    records = build_curve_records([2, 3], [2, 6], Pre=(mode, repeat_count), Post=(mode, repeat_count))
    np.testing.assert_allclose(evaluate_curve(records, [0.75, 1.75, 3.25, 4.25]), expected)


def test_extrapolation_modes_are_independent(evaluate_curve):
    records = build_curve_records(
        [2, 3], [2, 6], fbx.USER_TANGENTS, (1, 0, 0, 0), Pre=("K", -1), Post=("A", -1)
    )
    np.testing.assert_allclose(evaluate_curve(records, [0, 5]), [0, 14])
