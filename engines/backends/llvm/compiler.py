"""From an ONNX file to an object file."""

from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError
from llvmlite import binding

from engines.backends.llvm.lowering import lower_graph
from engines.backends.llvm.target import ENTRY_NAME, CompiledGraph, CpuTarget
from engines.common.errors import BackendError, FormatError

_INVALID_GRAPH_ERRORS: tuple[Any, ...] = (
    DecodeError,
    onnx.checker.ValidationError,
    onnx.shape_inference.InferenceError,
    LookupError,
    TypeError,
    ValueError,
)


def compile_graph(graph_path: Path, target: CpuTarget) -> CompiledGraph:
    """Compile the graph at `graph_path`, whose only dynamic axis is its leading batch axis, for `target`."""
    try:
        model = onnx.load_from_string(graph_path.read_bytes())
        onnx.checker.check_model(model, full_check=True)
        program, tensor_sizes = lower_graph(model.graph)
    except _INVALID_GRAPH_ERRORS as error:
        raise FormatError(f"{graph_path}: not a usable graph: {error}") from None
    except BackendError as error:
        raise BackendError(f"{graph_path}: {error}: use --backend onnxruntime") from None
    scratch_size, machine = program.allocate_scratch(), target.create_machine()
    assembly = str(program.build_module(ENTRY_NAME, target.vector_unit))
    with binding.create_context() as context, binding.parse_assembly(assembly, context) as module:
        module.triple, module.data_layout = target.triple, str(machine.target_data)
        module.verify()
        object_code = machine.emit_object(module)
    return CompiledGraph(object_code, bytes(program.constants), tensor_sizes, scratch_size)
