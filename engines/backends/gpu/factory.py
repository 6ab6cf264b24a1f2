"""Creates a GPU backend by name, importing only the libraries that it needs."""

from importlib.util import find_spec
from pathlib import Path

from engines.backends.gpu.runner import GpuBackend
from engines.common.errors import BackendError

REQUIRED_MODULES = {
    "cuda": ("torch", "safetensors", "cuda.bindings"),
    "tensorrt": ("torch_tensorrt", "safetensors", "cuda.bindings"),
    "tensorrt-rtx": ("tensorrt_rtx", "cuda.bindings"),
}
"""What each backend imports. The extra of the same name installs it."""
GPU_NAMES = tuple(REQUIRED_MODULES)


def is_installed(name: str) -> bool:
    """Return whether the libraries of the GPU backend `name` are installed."""
    try:
        return all(map(find_spec, REQUIRED_MODULES[name]))
    except ModuleNotFoundError:  # Raised for a submodule of a missing package.
        return False


def create_gpu_backend(
    name: str, weights: Path | None, style_weights: Path | None, precision: str, cache_directory: Path | None
) -> GpuBackend:
    """Return the backend `name` with no model loaded, or raise `BackendError` if it cannot run here."""
    if not is_installed(name):
        raise BackendError(f'it is not installed (pip install ".[{name}]")')
    from engines.backends.gpu.device import CudaDevice

    device = CudaDevice()  # First, so that a machine with no GPU does not wait for PyTorch to load.
    if name == "cuda":
        from engines.backends.gpu.cuda import CudaBackend

        return CudaBackend(device, weights, style_weights, precision)
    if name == "tensorrt":
        from engines.backends.gpu.tensorrt import TensorRtBackend

        return TensorRtBackend(device, weights, style_weights, precision, cache_directory)
    from engines.backends.gpu.tensorrt_rtx import TensorRtRtxBackend

    return TensorRtRtxBackend(device, weights, style_weights, precision, cache_directory)
