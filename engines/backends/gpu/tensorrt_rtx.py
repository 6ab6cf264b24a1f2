"""The `tensorrt-rtx` backend: each model's ONNX graph, compiled by TensorRT for RTX. It needs no PyTorch."""

from functools import cached_property
from pathlib import Path
from typing import Any

from engines.backends.gpu.serialized_engine import (
    SerializedEngineBackend,
    get_logger,
    get_profile_shapes,
    import_library,
)
from engines.backends.gpu.signature import GraphSignature
from engines.backends.interface import ModelSpec
from engines.common.errors import BackendError


def compile_graph(graph_path: Path, signature: GraphSignature) -> bytes:
    """Return a serialized engine for the ONNX graph at `graph_path`. This step needs no GPU."""
    library = import_library("tensorrt_rtx")
    builder = library.Builder(get_logger(library))
    network, config = builder.create_network(), builder.create_builder_config()
    parser = library.OnnxParser(network, get_logger(library))
    if not parser.parse(graph_path.read_bytes()):
        errors = "; ".join(str(parser.get_error(index)) for index in range(parser.num_errors))
        raise BackendError(f"TensorRT for RTX cannot parse it: {errors}")
    profile = builder.create_optimization_profile()
    for tensor in signature.inputs:
        profile.set_shape(tensor.name, *get_profile_shapes(tensor.shape))
    config.add_optimization_profile(profile)
    config.clear_flag(library.BuilderFlag.TF32)
    if (engine := builder.build_serialized_network(network, config)) is None:
        raise BackendError("TensorRT for RTX cannot compile it; see its log above")
    return bytes(engine)


class TensorRtRtxBackend(SerializedEngineBackend):
    """Builds portable engines, whose kernels are compiled for the GPU when they are loaded."""

    name = "tensorrt-rtx"
    library_name = "tensorrt_rtx"

    def compile_model(self, model: ModelSpec, signature: GraphSignature) -> bytes:
        return compile_graph(model.graph_path, signature)

    @cached_property
    def _runtime_configs(self) -> list[Any]:
        """Each must outlive the context that was created from it."""
        return []

    def create_context(self, engine: Any) -> Any:
        # By default kernels are specialized in the background, too late for the CUDA graph's capture.
        config = engine.create_runtime_config()
        strategy = self._library.DynamicShapesKernelSpecializationStrategy.EAGER
        config.dynamic_shapes_kernel_specialization_strategy = strategy
        self._runtime_configs.append(config)
        return engine.create_execution_context(config)
