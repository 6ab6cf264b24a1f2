"""The `cuda` backend: each model's PyTorch module, recorded into CUDA graphs."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
from torch import Tensor, nn

from engines.backends.gpu.device import CudaDevice
from engines.backends.gpu.runner import Engine, Enqueue, GpuBackend
from engines.backends.gpu.signature import GraphSignature, TensorSpec
from engines.backends.interface import ModelSpec
from engines.common.errors import BackendError


def require_cuda_torch() -> None:
    """Raise `BackendError` unless PyTorch can use the GPU."""
    if not torch.cuda.is_available():
        raise BackendError(f"it needs a PyTorch build that can use this GPU, and {torch.__version__} cannot")


def load_module(model: ModelSpec, precision: str) -> nn.Module:
    """Return `model`'s module for inference. "fp16" halves only the learned layers, since the
    geometry needs more than three significant digits."""
    module = model.load_module().requires_grad_(False)
    for layer in module.modules() if precision == "fp16" else ():
        if isinstance(layer, nn.Linear):
            layer.forward = partial(_apply_half_linear, layer)  # type: ignore[method-assign]
    return module


def _apply_half_linear(layer: nn.Linear, features: Tensor) -> Tensor:
    # The parameters stay float32, since some are also read outside their layer.
    bias = None if layer.bias is None else layer.bias.half()
    return nn.functional.linear(features.half(), layer.weight.half(), bias).float()


class CudaBackend(GpuBackend):
    """Runs PyTorch's own kernels."""

    name = "cuda"

    def __init__(
        self, device: CudaDevice, weights: Path | None, style_weights: Path | None, precision: str
    ) -> None:
        require_cuda_torch()
        super().__init__(device, weights, style_weights, precision)
        self._stream = torch.cuda.ExternalStream(device.stream, device=0)
        # The graphs run one at a time and keep nothing between runs, so they share their scratch memory.
        self._scratch_pool = torch.cuda.graph_pool_handle()
        self._graphs: list[torch.cuda.CUDAGraph] = []

    def build_engine(self, model: ModelSpec, signature: GraphSignature) -> Engine:
        module = load_module(model, self.precision).to("cuda:0")
        torch.cuda.synchronize(0)
        return partial(_bind_module, module, signature, self._stream)

    def capture_graph(self, enqueue: Enqueue) -> int:
        # PyTorch's allocator must know of the capture, so that it reserves the intermediate tensors.
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.stream(self._stream):
            graph.capture_begin(self._scratch_pool, capture_error_mode="thread_local")
            try:
                enqueue()
            finally:
                graph.capture_end()
        self._graphs.append(graph)
        return graph.raw_cuda_graph_exec()


def _bind_module(
    module: nn.Module,
    signature: GraphSignature,
    stream: torch.cuda.Stream,
    batch_size: int,
    addresses: Sequence[int],
) -> Enqueue:
    buffers = [*map(partial(_wrap_buffer, batch_size), signature.tensors, addresses, strict=True)]
    inputs, outputs = buffers[: len(signature.inputs)], buffers[len(signature.inputs) :]

    def enqueue() -> None:
        with torch.cuda.stream(stream):
            for output, result in zip(outputs, module(*inputs), strict=True):
                output.copy_(result)

    return enqueue


def _wrap_buffer(batch_size: int, tensor: TensorSpec, address: int) -> Tensor:
    shape, typestr = (batch_size, *tensor.shape), np.dtype(tensor.dtype).str
    interface = {"version": 2, "shape": shape, "typestr": typestr, "data": (address, False)}
    return torch.as_tensor(SimpleNamespace(__cuda_array_interface__=interface), device="cuda:0")
