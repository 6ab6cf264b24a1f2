"""What the `tensorrt` and `tensorrt-rtx` backends share: caching, loading and running a serialized engine."""

import logging
from abc import abstractmethod
from collections.abc import Sequence
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import Any

from engines.backends.engine_cache import get_engine_path, load_or_build_engine
from engines.backends.gpu.device import CudaDevice
from engines.backends.gpu.runner import BATCH_SIZES, Engine, Enqueue, GpuBackend
from engines.backends.gpu.signature import GraphSignature
from engines.backends.interface import ModelSpec
from engines.common.errors import BackendError

log = logging.getLogger("signcast")
TUNED_BATCH_SIZE = 16


def import_library(name: str) -> Any:
    """Return the module `name`, or raise `BackendError`."""
    try:
        return import_module(name)
    except Exception as error:  # torch-tensorrt raises a bare Exception when its libraries are missing.
        raise BackendError(f"cannot import {name}: {error}") from None


@cache
def get_logger(library: Any) -> Any:
    """Return the one logger that the TensorRT `library` allows in a process. It prints only errors."""
    return library.Logger(library.Logger.ERROR)


def get_profile_shapes(shape: Sequence[int]) -> list[tuple[int, ...]]:
    """Return the minimum, optimum and maximum shapes of an input whose rows have `shape`."""
    return [(size, *shape) for size in (BATCH_SIZES[0], TUNED_BATCH_SIZE, BATCH_SIZES[-1])]


class SerializedEngineBackend(GpuBackend):
    """Runs each model as one TensorRT engine.

    Args:
        cache_directory: where the engines are stored, or None for the user's cache directory.
    """

    library_name: str

    def __init__(
        self,
        device: CudaDevice,
        weights: Path | None,
        style_weights: Path | None,
        precision: str,
        cache_directory: Path | None,
    ) -> None:
        super().__init__(device, weights, style_weights, precision)
        self._cache_directory = cache_directory
        self._library = import_library(self.library_name)
        self._runtime = self._library.Runtime(get_logger(self._library))

    @abstractmethod
    def compile_model(self, model: ModelSpec, signature: GraphSignature) -> bytes:
        """Return a serialized engine for `model`, with the inputs and outputs of `signature` in order."""

    def list_build_settings(self) -> list[object]:
        """Return what an engine depends on, besides its graph and the weights."""
        gpu = self.device.name, self.device.compute_capability
        return [self.name, self._library.__version__, gpu, self.precision, BATCH_SIZES]

    def create_context(self, engine: Any) -> Any:
        """Return a new execution context of `engine`, or None if TensorRT fails."""
        return engine.create_execution_context()

    def build_engine(self, model: ModelSpec, signature: GraphSignature) -> Engine:
        def compile_model() -> bytes:
            message = "Building a TensorRT engine for %s; `signcast build-engine` does this in advance"
            log.warning(message, model.graph_path.name)
            return self.compile_model(model, signature)

        files = filter(Path.is_file, (model.graph_path, self.weights, self.style_weights))
        path = get_engine_path(self._cache_directory, files, self.list_build_settings())
        engine = self._runtime.deserialize_cuda_engine(load_or_build_engine(path, compile_model))
        if engine is None:
            raise BackendError(f"TensorRT cannot load {path} on this {self.device.name}; see its log above")
        return partial(self._bind_engine, engine, signature)

    def _bind_engine(
        self, engine: Any, signature: GraphSignature, batch_size: int, addresses: Sequence[int]
    ) -> Enqueue:
        # Each batch size has its own context, since a CUDA graph depends on the state of its context.
        if (context := self.create_context(engine)) is None:
            raise BackendError("TensorRT cannot create an execution context; see its log above")
        names = [engine.get_tensor_name(index) for index in range(engine.num_io_tensors)]
        shapes = [(batch_size, *tensor.shape) for tensor in signature.tensors]
        for name, shape in zip(names[: len(signature.inputs)], shapes, strict=False):
            context.set_input_shape(name, shape)
        if (actual_shapes := [tuple(context.get_tensor_shape(name)) for name in names]) != shapes:
            raise BackendError(f"the engine's tensors have shapes {actual_shapes}, expected {shapes}")
        for name, address in zip(names, addresses, strict=True):
            context.set_tensor_address(name, address)
        stream = self.device.stream

        def enqueue() -> None:
            if not context.execute_async_v3(stream):
                raise BackendError("TensorRT cannot run the engine; see its log above")

        return enqueue
