"""Creates the CPU backends."""

from functools import cache
from pathlib import Path

from engines.backends.interface import Backend, get_graph_path, require_graph
from engines.backends.llvm.loader import is_jit_allowed
from engines.backends.onnx import OnnxBackend
from engines.backends.onnx_runtime import OnnxRuntimeBackend
from engines.backends.weights_version import read_weights_version
from engines.common.errors import FormatError


def create_cpu_backend(
    name: str, weights: Path | None, style_weights: Path | None, cache_directory: Path | None
) -> Backend:
    """Return "onnxruntime" for that `name` or where code cannot be generated, and otherwise "onnx"."""
    if name == "onnxruntime":
        backend: Backend = OnnxRuntimeBackend(weights, style_weights)
    elif not is_jit_allowed():
        backend = OnnxRuntimeBackend(weights, style_weights)
        backend.reason = "this system does not let a process run code that it has generated"
    else:
        backend = OnnxBackend(weights, style_weights, cache_directory)
    if not backend.weights.is_file():
        raise FormatError(f"{backend.weights}: no such weights file")
    require_graph(get_graph_path(backend.weights, "frame"))
    read_weights_version(backend.weights, "retarget")
    if backend.style_weights.is_file():  # The file is optional until a style is used.
        read_weights_version(backend.style_weights, "style")
    return backend


@cache
def get_default_backend() -> Backend:
    """Return the process's shared CPU backend, with the shipped weights."""
    return create_cpu_backend("onnx", None, None, None)
