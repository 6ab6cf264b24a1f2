"""What can be shown with no GPU about the models that the GPU backends run."""

import onnx
import pytest
import torch

from engines.backends.factory import get_default_backend
from engines.backends.gpu.cuda import load_module
from engines.backends.gpu.signature import read_signature
from engines.backends.gpu.tensorrt_rtx import compile_graph
from engines.common.errors import BackendError
from engines.retarget.frame_stages import list_models

# Each comes from an operator that torch-tensorrt converts with a dynamic batch.
TENSORRT_OPERATORS = {
    *("Add", "Sub", "Mul", "Div", "Neg", "Pow", "MatMul", "Gemm", "Sqrt", "Log", "Exp", "ReduceMean"),
    *("Tanh", "Sigmoid", "Clip", "LeakyRelu", "Relu", "Softmax", "LayerNormalization"),
    *("Concat", "Split", "Slice", "Reshape", "Transpose", "Unsqueeze", "Squeeze", "Gather", "Shape"),
    *("Abs", "Atan", "Cast", "Expand", "GatherElements", "Max", "Min", "Reciprocal", "ReduceSum", "Sin"),
}


@pytest.fixture(params=list_models(get_default_backend()), ids=lambda model: model.graph_path.stem)
def model(request):
    return request.param


def test_the_graph_has_only_operators_that_torch_tensorrt_converts(model):
    assert {node.op_type for node in onnx.load(model.graph_path).graph.node} <= TENSORRT_OPERATORS


def test_tensorrt_rtx_builds_an_engine_from_the_graph(model):
    pytest.importorskip("tensorrt_rtx")
    assert len(compile_graph(model.graph_path, read_signature(model.graph_path))) > 10_000


def test_tensorrt_rtx_names_an_operator_that_it_lacks(tmp_path):
    pytest.importorskip("tensorrt_rtx")
    text = '<ir_version: 10, opset_import: ["": 22]> g (float[B,1,2,2] x) => (float[B,1] y) {y = Det(x)}'
    onnx.save(onnx.parser.parse_model(text), path := tmp_path / "determinant.onnx")
    with pytest.raises(BackendError, match=r"cannot parse it.*Det"):
        compile_graph(path, read_signature(path))


def test_the_module_keeps_no_constant_on_the_cpu_and_reads_no_value_back(model):
    """Either would break a CUDA graph, and the meta device allows neither."""
    signature = read_signature(model.graph_path)
    inputs = [
        torch.zeros(4, *tensor.shape, dtype=getattr(torch, tensor.dtype), device="meta")
        for tensor in signature.inputs
    ]
    outputs = load_module(model, "fp32").to("meta")(*inputs)
    assert [output.shape for output in outputs] == [(4, *tensor.shape) for tensor in signature.outputs]
