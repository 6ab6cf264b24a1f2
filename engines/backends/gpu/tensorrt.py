"""The `tensorrt` backend: each model's PyTorch module, compiled by torch-tensorrt."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from engines.backends.export import export_program
from engines.backends.gpu.cuda import load_module, require_cuda_torch
from engines.backends.gpu.runner import BATCH_SIZES
from engines.backends.gpu.serialized_engine import (
    TUNED_BATCH_SIZE,
    SerializedEngineBackend,
    get_profile_shapes,
    import_library,
)
from engines.backends.gpu.signature import GraphSignature
from engines.backends.interface import ModelSpec
from engines.common.errors import BackendError


def build_compile_arguments(
    model: ModelSpec, signature: GraphSignature, precision: str, device: str = "cuda"
) -> dict[str, Any]:
    """Export `model`'s module on `device`, and return torch-tensorrt's arguments for compiling it."""
    # TensorRT tunes for the batch size that the module was exported with.
    examples = [
        torch.zeros(TUNED_BATCH_SIZE, *tensor.shape, dtype=getattr(torch, tensor.dtype), device=device)
        for tensor in signature.inputs
    ]
    module, input_class = load_module(model, precision).to(device), import_library("torch_tensorrt").Input
    inputs = []
    for example in examples:
        minimum, optimum, maximum = get_profile_shapes(example.shape[1:])
        inputs.append(
            input_class(min_shape=minimum, opt_shape=optimum, max_shape=maximum, dtype=example.dtype)
        )
    return {
        "exported_program": export_program(module, examples, True, BATCH_SIZES[-1]),
        "arg_inputs": inputs,
        "require_full_compilation": True,
        "min_block_size": 1,
        "disable_tf32": True,
    }


def compile_program(arguments: dict[str, Any]) -> bytes:
    """Return one serialized engine for `build_compile_arguments`' `arguments`, or raise `BackendError`."""
    convert = import_library("torch_tensorrt").dynamo.convert_exported_program_to_serialized_trt_engine
    # TensorRT rejects a timing cache from another GPU or version, so each build gets an empty one.
    with TemporaryDirectory() as directory:
        try:
            return bytes(convert(**arguments, timing_cache_path=str(Path(directory, "timings.bin"))))
        except Exception as error:  # Its exceptions share no other base class.
            raise BackendError(f"torch-tensorrt cannot compile it: {error}") from error


class TensorRtBackend(SerializedEngineBackend):
    """Builds its engines with torch-tensorrt, and runs them with TensorRT's own runtime."""

    name = "tensorrt"
    library_name = "tensorrt"

    def list_build_settings(self) -> list[object]:
        require_cuda_torch()
        versions = str(torch.__version__), import_library("torch_tensorrt").__version__
        return [*super().list_build_settings(), versions]

    def compile_model(self, model: ModelSpec, signature: GraphSignature) -> bytes:
        return compile_program(build_compile_arguments(model, signature, self.precision))
