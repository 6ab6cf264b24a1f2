"""The CUDA driver calls that the runner needs. All work goes to one stream of the first visible GPU."""

import ctypes
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from cuda.bindings import driver

from engines.common.errors import BackendError
from engines.common.types import Array

KERNEL_PATH = Path(__file__).with_name("copy_rows.ptx")
_MIN_DRIVER_VERSION = 13000
_THREADS_PER_BLOCK = 512


def _call_driver(function: Callable[..., tuple[Any, ...]], *arguments: object) -> Any:
    """Return the result of a driver `function`, or raise `BackendError` with its status."""
    status, *results = function(*arguments)
    if status:
        raise BackendError(f"{function.__name__} failed with {status.name}")
    return results[0] if results else None


class CudaDevice:
    """A GPU's primary context, which PyTorch and TensorRT share. Its resources are freed with this object.

    Attributes:
        name: the GPU's model.
        compute_capability: its major and minor version.
        stream: the handle of the stream.
    """

    def __init__(self) -> None:
        try:
            _call_driver(driver.cuInit, 0)
            device = _call_driver(driver.cuDeviceGet, 0)
        except (BackendError, RuntimeError, OSError) as error:
            summary = str(error).splitlines()[0]
            raise BackendError(f"it needs an NVIDIA GPU and its driver, and found none ({summary})") from None
        if (version := _call_driver(driver.cuDriverGetVersion)) < _MIN_DRIVER_VERSION:
            raise BackendError(f"it needs a driver for CUDA 13, and this one is for CUDA {version // 1000}")
        self.name = _call_driver(driver.cuDeviceGetName, 256, device).partition(b"\0")[0].decode()
        attributes = driver.CUdevice_attribute
        self.compute_capability = tuple(
            _call_driver(driver.cuDeviceGetAttribute, attribute, device)
            for attribute in (
                attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
            )
        )
        # The context is never released, since TensorRT objects in it may be destroyed after this one.
        self._context = _call_driver(driver.cuDevicePrimaryCtxRetain, device)
        self._resources = ExitStack()
        weakref.finalize(self, _free_resources, self._context, self._resources).atexit = False
        self.make_current()
        self._stream = _call_driver(driver.cuStreamCreate, driver.CUstream_flags.CU_STREAM_NON_BLOCKING)
        self._resources.callback(driver.cuStreamDestroy, self._stream)
        self.stream = int(self._stream)
        module = _call_driver(driver.cuModuleLoadData, KERNEL_PATH.read_bytes() + b"\0")
        self._resources.callback(driver.cuModuleUnload, module)
        self._kernel = _call_driver(driver.cuModuleGetFunction, module, b"copy_rows")

    def make_current(self) -> None:
        """Bind the context to the calling thread, as the other methods require."""
        _call_driver(driver.cuCtxSetCurrent, self._context)

    def allocate_memory(self, byte_count: int) -> int:
        """Return the address of `byte_count` bytes of device memory."""
        address = _call_driver(driver.cuMemAlloc, byte_count)
        self._resources.callback(driver.cuMemFree, address)
        return int(address)

    def allocate_mapped_memory(self, byte_count: int) -> int:
        """Return the address of `byte_count` bytes of pinned host memory.

        With unified addressing, which every 64-bit process has, kernels use the same address.
        """
        address = _call_driver(driver.cuMemHostAlloc, byte_count, driver.CU_MEMHOSTALLOC_DEVICEMAP)
        self._resources.callback(driver.cuMemFreeHost, address)
        return int(address)

    def upload_array(self, address: int, array: Array) -> None:
        """Enqueue a copy of the contiguous, pageable `array` to `address`. The caller may then reuse it."""
        _call_driver(driver.cuMemcpyHtoDAsync, address, array.ctypes.data, array.nbytes, self._stream)

    def copy_rows(
        self, grid: tuple[int, int], table: int, row_stride: int, columns: int, is_scatter: bool
    ) -> None:
        """Enqueue the kernel for a `grid` of (rows, columns). copy_rows.ptx describes the other arguments."""
        parameters = (table, row_stride, columns, int(is_scatter)), (ctypes.c_ulonglong,) * 4
        dimensions = *grid, 1, _THREADS_PER_BLOCK, 1, 1
        _call_driver(driver.cuLaunchKernel, self._kernel, *dimensions, 0, self._stream, parameters, 0)

    def capture_graph(self, enqueue: Callable[[], None]) -> int:
        """Record the work that `enqueue` adds to the stream, and return an executable CUDA graph's handle."""
        mode = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
        _call_driver(driver.cuStreamBeginCapture, self._stream, mode)
        try:
            enqueue()
        finally:
            graph = _call_driver(driver.cuStreamEndCapture, self._stream)
            self._resources.callback(driver.cuGraphDestroy, graph)
        executable = _call_driver(driver.cuGraphInstantiate, graph, 0)
        self._resources.callback(driver.cuGraphExecDestroy, executable)
        return int(executable)

    def launch_graph(self, handle: int) -> None:
        """Enqueue the executable CUDA graph `handle`."""
        _call_driver(driver.cuGraphLaunch, handle, self._stream)

    def synchronize(self) -> None:
        """Wait until the stream is empty."""
        _call_driver(driver.cuStreamSynchronize, self._stream)


def _free_resources(context: object, resources: ExitStack) -> None:
    driver.cuCtxPushCurrent(context)
    resources.close()
    driver.cuCtxPopCurrent()
