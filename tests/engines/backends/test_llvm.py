"""The graph compiler, against ONNX Runtime and NumPy."""

import re
from unittest.mock import Mock

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import helper, numpy_helper
from scipy.special import expit, softmax

import signcast
from engines.backends.factory import get_default_backend
from engines.backends.llvm import loader
from engines.backends.llvm.compiler import compile_graph
from engines.backends.llvm.target import CpuTarget, VectorUnit, get_host_target
from engines.backends.onnx import OnnxBackend
from engines.common.errors import BackendError, FormatError
from engines.retarget.frame_stages import get_adapter_model, list_models
from tests.support.rigs import compute_max_angle_degrees

# Any CPU can run the code that is shaped for another's registers.
VECTOR_UNITS = {"neon": VectorUnit(4, True), "avx": VectorUnit(8, False), "sse": VectorUnit(4, False)}


@pytest.fixture(scope="module")
def graph_path(tmp_path_factory):
    return tmp_path_factory.mktemp("graphs") / "test.onnx"


def write_graph(path, nodes, inputs, constants, output_rank):
    ends = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), ["batch", *x.shape[1:]])
        for name, x in inputs.items()
    ]
    output = helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, [None] * output_rank)
    initializers = [numpy_helper.from_array(values, name) for name, values in constants.items()]
    graph = helper.make_graph(nodes, "test", ends, [output], initializers)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)]), path)


def run_nodes(path, nodes, inputs, constants=None, unit=VECTOR_UNITS["neon"], output_rank=3):
    """Compile and run `nodes`, and return their output "y", flat. Writing past it fails the test."""
    write_graph(path, nodes, inputs, constants or {}, output_rank)
    compiled = compile_graph(path, get_host_target()._replace(vector_unit=unit))
    graph, size = loader.NativeGraph(compiled), compiled.tensor_sizes["y"]
    output, scratch = np.full(size + 8, 7, np.float32), np.full(compiled.scratch_size + 8, 7, np.float32)
    table = np.array([x.ctypes.data for x in (graph.constants, *inputs.values(), output)], np.uintp)
    graph.function(table.ctypes.data, scratch.ctypes.data)
    assert (output[size:] == 7).all() and (scratch[-8:] == 7).all()
    return output[:size]


def draw_normal(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


@pytest.mark.parametrize("unit", VECTOR_UNITS.values(), ids=VECTOR_UNITS)
@pytest.mark.parametrize(
    ("operator", "function", "values"),
    [
        ("Exp", np.exp, np.linspace(-30, 30, 4001)),
        ("Log", np.log, np.geomspace(1e-20, 1e20, 4001)),
        ("Sin", np.sin, np.linspace(-7, 7, 4001)),
        ("Atan", np.arctan, [*np.linspace(-4, 4, 3999), -np.inf, 1e30]),
        ("Tanh", np.tanh, [*np.linspace(-6, 6, 3998), 1e-6, -1e30, 1e30]),
        ("Sigmoid", expit, [*np.linspace(-30, 30, 3999), -1e30, 1e30]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_function_is_accurate_to_float32(graph_path, unit, operator, function, values):
    x = np.array(values, np.float32).reshape(1, 1, -1)
    result = run_nodes(graph_path, [helper.make_node(operator, ["x"], ["y"])], {"x": x}, unit=unit)
    np.testing.assert_allclose(result, function(x.ravel().astype(float)), rtol=3e-6, atol=4e-7)


@pytest.mark.parametrize("unit", VECTOR_UNITS.values(), ids=VECTOR_UNITS)
@pytest.mark.parametrize("operator", ["Relu", "LeakyRelu", "Tanh", "Sigmoid", "Softmax"])
def test_nan_propagates(graph_path, unit, operator):
    x = np.array([[[1, np.nan, -1]]], np.float32)
    assert np.isnan(run_nodes(graph_path, [helper.make_node(operator, ["x"], ["y"])], {"x": x}, unit=unit)[1])


@settings(max_examples=120)
@given(
    sizes=st.tuples(*[st.integers(1, 90)] * 3),
    left_kind=st.sampled_from(["input", "transposed", "sparse"]),
    is_right_transposed=st.booleans(),
    unit=st.sampled_from([*VECTOR_UNITS.values()]),
)
def test_matmul_of_any_shape(graph_path, sizes, left_kind, is_right_transposed, unit):
    (row_count, depth, column_count), nodes, constants = sizes, [], {}
    left, right = draw_normal(0, 1, row_count, depth), draw_normal(1, 1, depth, column_count)
    inputs = {"left": left, "right": right}
    if left_kind == "sparse":
        left = constants["left"] = inputs.pop("left")[0] * (left[0] > 1.5)
    for name in ["left"] * (left_kind == "transposed") + ["right"] * is_right_transposed:
        inputs[f"{name}_t"] = inputs.pop(name).swapaxes(1, 2).copy()
        nodes.append(helper.make_node("Transpose", [f"{name}_t"], [name], perm=[0, 2, 1]))
    nodes.append(helper.make_node("MatMul", ["left", "right"], ["y"]))
    result = run_nodes(graph_path, nodes, inputs, constants, unit)
    np.testing.assert_allclose(result, (left @ right).ravel(), atol=5e-5)


@given(
    shape=st.tuples(st.integers(1, 4), st.integers(1, 130) | st.integers(256, 400)),
    unit=st.sampled_from([*VECTOR_UNITS.values()]),
)
def test_softmax_of_any_length(graph_path, shape, unit):
    x = draw_normal(0, 1, *shape) * 10 - 1000 - 40 * (np.arange(shape[1], dtype=np.float32) // 60 % 2)
    result = run_nodes(graph_path, [helper.make_node("Softmax", ["x"], ["y"])], {"x": x}, unit=unit)
    np.testing.assert_allclose(result, softmax(x.astype(float), axis=-1).ravel(), atol=1e-6)


ATTENTION_NODES = [
    helper.make_node("MatMul", ["queries", "keys"], ["logits"]),
    helper.make_node("Softmax", ["logits"], ["weights"]),
    helper.make_node("MatMul", ["weights", "values"], ["attended"]),
    helper.make_node("Concat", ["attended", "weights"], ["y"], axis=2),
]


@settings(max_examples=30)
@given(
    sizes=st.tuples(st.integers(1, 75), st.integers(1, 4), st.integers(64, 150), st.integers(1, 9)),
    query_spread=st.sampled_from([0.02, 0.3, 2.0]),
    unit=st.sampled_from([*VECTOR_UNITS.values()]),
)
def test_culled_softmax_equals_the_dense_one(graph_path, sizes, query_spread, unit):
    row_count, depth, key_count, column_count = sizes
    queries = draw_normal(0, 1, row_count, depth) * query_spread + 1
    keys, values = draw_normal(1, 1, depth, key_count) * 10, draw_normal(2, 1, key_count, column_count)
    inputs = {"queries": queries, "keys": keys, "values": values}
    result = run_nodes(graph_path, ATTENTION_NODES, inputs, unit=unit)
    weights = softmax(queries.astype(float) @ keys, axis=-1)
    np.testing.assert_allclose(result, np.dstack([weights @ values, weights]).ravel(), atol=3e-5)


@pytest.mark.parametrize("unit", VECTOR_UNITS.values(), ids=VECTOR_UNITS)
def test_nan_propagates_through_culling_and_skipping(graph_path, unit):
    for name, nan_rows in {"queries": [3], "keys": [*range(10)]}.items():
        shapes = {"queries": (10, 4), "keys": (4, 70), "values": (70, 1)}
        inputs = {key: draw_normal(0, 1, *shape) * 5 for key, shape in shapes.items()}
        inputs[name][0, 3, 2] = np.nan
        attended = run_nodes(graph_path, ATTENTION_NODES, inputs, unit=unit).reshape(10, -1)[:, 0]
        assert np.flatnonzero(np.isnan(attended)).tolist() == nan_rows
    x = np.full((1, 1, 300), -100, np.float32)
    x[..., [0, 150]] = 0, np.nan
    assert np.isnan(
        run_nodes(graph_path, [helper.make_node("Softmax", ["x"], ["y"])], {"x": x}, unit=unit)[0]
    )


@given(
    shape=st.tuples(st.integers(1, 20), st.integers(2, 40)),
    is_broadcast=st.tuples(st.booleans(), st.booleans()),
    unit=st.sampled_from([*VECTOR_UNITS.values()]),
)
def test_views_and_broadcasts_of_any_shape(graph_path, shape, is_broadcast, unit):
    x, gain = draw_normal(0, 1, *shape), draw_normal(1, 1, *np.where(is_broadcast, 1, shape))
    nodes = [
        helper.make_node("Mul", ["x", "gain"], ["scaled"]),
        helper.make_node("Split", ["scaled", "sizes"], ["first", "rest"], axis=-1),
        helper.make_node("Sub", ["rest", "first"], ["difference"]),
        helper.make_node("Concat", ["difference", "x"], ["joined"], axis=2),
        helper.make_node("Transpose", ["joined"], ["y"], perm=[0, 2, 1]),
    ]
    result = run_nodes(
        graph_path, nodes, {"x": x, "gain": gain}, {"sizes": np.array([1, shape[1] - 1])}, unit
    )
    expected = np.concatenate([(x * gain)[..., 1:] - (x * gain)[..., :1], x], axis=2).swapaxes(1, 2)
    np.testing.assert_allclose(result, expected.ravel(), atol=1e-6)


@settings(max_examples=40)
@given(
    row_count=st.integers(1, 20),
    widths=st.tuples(st.integers(1, 4), st.integers(1, 4), st.integers(1, 9)),
    layout=st.sampled_from(["contiguous", "one row", "transposed"]),
    unit=st.sampled_from([*VECTOR_UNITS.values()]),
)
def test_bilinear_map_of_any_shape(graph_path, row_count, widths, layout, unit):
    a = draw_normal(0, 1, 1 if layout == "one row" else row_count, widths[0])
    b = draw_normal(1, 1, row_count, widths[1])
    shapes = {"a_map": (widths[0], 6), "b_map": (widths[1], 6), "combine": (6, widths[2])}
    constants = {name: draw_normal(seed, *shape).round() for seed, (name, shape) in enumerate(shapes.items())}
    order = [0, 2, 1] if layout == "transposed" else [0, 1, 2]
    nodes = [
        helper.make_node("Transpose", ["stored_a"], ["a"], perm=order),
        helper.make_node("MatMul", ["a", "a_map"], ["a_terms"]),
        helper.make_node("MatMul", ["b", "b_map"], ["b_terms"]),
        helper.make_node("Mul", ["a_terms", "b_terms"], ["terms"]),
        helper.make_node("MatMul", ["terms", "combine"], ["y"]),
    ]
    result = run_nodes(graph_path, nodes, {"stored_a": a.transpose(order).copy(), "b": b}, constants, unit)
    expected = (a @ constants["a_map"]) * (b @ constants["b_map"]) @ constants["combine"]
    np.testing.assert_allclose(result, expected.ravel(), atol=5e-5)


def test_gather_never_reads_outside_its_tensor(graph_path):
    x, indices = draw_normal(0, 1, 5, 4), np.array([[2, 2**30, -(2**30)]], np.int32)
    nodes = [helper.make_node("Gather", ["x", "indices"], ["y"], axis=1)]
    result = run_nodes(graph_path, nodes, {"x": x, "indices": indices}, output_rank=4)
    np.testing.assert_array_equal(result, x[0, [2, 4, 4]].ravel())


@pytest.mark.parametrize("axes", [[-1], [1], [1, 2]])
def test_reductions_along_any_axes(graph_path, axes):
    x = draw_normal(0, 1, 5, 7)
    for operator, function in {
        "ReduceSum": np.sum,
        "ReduceMean": np.mean,
        "ReduceL2": np.linalg.norm,
    }.items():
        nodes = [helper.make_node(operator, ["x", "axes"], ["y"])]
        result = run_nodes(graph_path, nodes, {"x": x}, {"axes": np.array(axes)})
        np.testing.assert_allclose(result, function(x, axis=tuple(axes)).ravel(), atol=1e-5)


def test_precompiled_graph_is_loaded_from_the_cache(tmp_path, monkeypatch):
    backend, model = OnnxBackend(cache_directory=tmp_path), get_adapter_model("style_blend")
    backend.precompile_models([model])
    monkeypatch.setattr(
        "engines.backends.llvm.compiler.compile_graph", lambda *_: pytest.fail("compiled again")
    )
    backend.load_model(model)
    assert len([*tmp_path.iterdir()]) == 1


def test_system_that_forbids_generated_code_gets_onnx_runtime(monkeypatch):
    monkeypatch.setattr("llvmlite.binding.check_jit_execution", Mock(side_effect=PermissionError))
    assert re.match(r"onnxruntime, since .* generated", str(signcast.load_backend()))


def test_unsupported_operator_and_damaged_file_are_named(graph_path):
    with pytest.raises(BackendError, match=r"test\.onnx.*operator Erf.*--backend onnxruntime"):
        run_nodes(graph_path, [helper.make_node("Erf", ["x"], ["y"])], {"x": draw_normal(0, 1, 2, 2)})
    graph_path.write_bytes(graph_path.read_bytes()[:-20])
    with pytest.raises(FormatError, match=r"test\.onnx: not a usable graph"):
        compile_graph(graph_path, get_host_target())


@pytest.mark.parametrize("unit", VECTOR_UNITS.values(), ids=VECTOR_UNITS)
def test_pipeline_agrees_with_onnx_runtime(short, avatar, unit, monkeypatch, tmp_path):
    monkeypatch.setattr(loader, "get_host_target", lambda: get_host_target()._replace(vector_unit=unit))
    backends = OnnxBackend(cache_directory=tmp_path), signcast.load_backend(name="onnxruntime")
    for options in ({}, {"style": "emphatic"}, {"style": "elderly", "plain_style": True}):
        result, expected = (signcast.retarget(short, avatar, backend=one, **options) for one in backends)
        assert compute_max_angle_degrees(result.rotations, expected.rotations) < 0.02
        np.testing.assert_allclose(result.root, expected.root, atol=1e-5 / avatar.metres_per_unit)


@pytest.mark.parametrize(
    "target",
    [
        CpuTarget("x86_64-pc-windows-msvc", "haswell", "", VECTOR_UNITS["avx"]),
        CpuTarget("x86_64-unknown-linux-gnu", "x86-64", "", VECTOR_UNITS["sse"]),
        CpuTarget("arm64-apple-darwin", "apple-m1", "", VECTOR_UNITS["neon"]),
    ],
    ids=lambda target: target.triple,
)
def test_code_for_other_systems_calls_no_library(target):
    """A JIT cannot count on finding the C library's symbols, or Windows' stack probe."""
    for model in [*list_models(get_default_backend())[:2], get_adapter_model("avatar", 128)]:
        object_code = compile_graph(model.graph_path, target).object_code
        assert b"run_graph" in object_code
        assert not re.search(rb"chkstk|mem(cpy|set|move)|(fmax|fmin|fma|sqrt|copysign|fabs)f?\0", object_code)
