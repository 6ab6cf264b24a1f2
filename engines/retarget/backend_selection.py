"""Selects a backend by name. It is in this package because a GPU backend's check runs the frame pipeline."""

import os
from pathlib import Path
from typing import Literal, get_args

from engines.backends.factory import create_cpu_backend
from engines.backends.gpu.factory import GPU_NAMES, create_gpu_backend, is_installed
from engines.backends.interface import Backend
from engines.common.errors import BackendError
from engines.retarget.backend_check import check_backend

Name = Literal["auto", "onnx", "onnxruntime", "cuda", "tensorrt", "tensorrt-rtx"]
Precision = Literal["fp32", "fp16"]
NAMES, PRECISIONS = get_args(Name), get_args(Precision)
StrPath = str | os.PathLike[str]
TENSORRT_NAMES = ("tensorrt", "tensorrt-rtx")
"""In the order that "auto" tries them."""


def load_backend(
    weights: StrPath | None = None,
    name: Name = "onnx",
    *,
    precision: Precision = "fp32",
    style_weights: StrPath | None = None,
    engine_cache: StrPath | None = None,
) -> Backend:
    """Return the backend `name`. A GPU backend has loaded every model and passed its start-up check.

    Args:
        weights: the retargeting weights; by default the shipped ones, as for `style_weights`.
        name: "auto" tries "tensorrt", "tensorrt-rtx" and "onnx" in turn, and `str(backend)` gives the
            reason for its choice. Any other backend that cannot run raises `BackendError`.
        precision: "fp16" is for "cuda" and "tensorrt". With "auto", the others use "fp32".
        engine_cache: the directory for compiled graphs; by default, the user's cache directory.
    """
    if name not in NAMES:
        raise BackendError(f"the backend must be one of {', '.join(NAMES)}, not {name!r}")
    if precision not in PRECISIONS:
        raise BackendError(f"the precision must be one of {', '.join(PRECISIONS)}, not {precision!r}")
    if precision == "fp16" and name not in ("auto", "cuda", "tensorrt"):
        raise BackendError(f"fp16 needs the cuda or the tensorrt backend; {name} supports only fp32")
    weights_path, style_path, cache_directory = (
        Path(path) if path else None for path in (weights, style_weights, engine_cache)
    )
    # This also validates the weights, and compiles nothing yet.
    cpu_backend = create_cpu_backend(name, weights_path, style_path, cache_directory)

    def load_gpu_backend(gpu_name: str, gpu_precision: str) -> Backend:
        try:
            backend = create_gpu_backend(gpu_name, weights_path, style_path, gpu_precision, cache_directory)
            backend.error_degrees = check_backend(backend, gpu_precision)
        except BackendError as error:
            raise BackendError(f"the {gpu_name} backend cannot run: {error}") from error
        return backend

    if name in GPU_NAMES:
        try:
            return load_gpu_backend(name, precision)
        except BackendError as error:
            raise BackendError(f"{error}. See docs/performance.md, or use --backend onnx") from error
    if name == "auto":
        failures = []
        for gpu_name in filter(is_installed, TENSORRT_NAMES):
            try:
                backend = load_gpu_backend(gpu_name, precision if gpu_name == "tensorrt" else "fp32")
            except BackendError as error:
                failures.append(str(error))
            else:
                backend.reason = "; ".join([*failures, f"{gpu_name} passed its start-up check"])
                return backend
        failures = failures or ["neither tensorrt nor tensorrt-rtx is installed"]
        cpu_backend.reason = "; ".join(filter(None, [*failures, cpu_backend.reason]))
    return cpu_backend
