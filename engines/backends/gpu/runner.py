"""Runs batches of slots on a GPU, for every GPU backend.

A slot's tensors stay on the device, and each bound stage holds their addresses. For each model in a batch,
the host concatenates those addresses into a table and launches one CUDA graph. That graph gathers the
tensors into the engine's contiguous inputs, runs the engine, and scatters its outputs.
"""

import gc
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np

from engines.backends.gpu.memory_pool import ELEMENT_BYTES, MemoryBlock, MemoryPool
from engines.backends.gpu.signature import GraphSignature, read_signature
from engines.backends.interface import Backend, ModelSpec, Slot, Stage, select_stage_tensors
from engines.backends.onnx_runtime import open_session
from engines.common.errors import BackendError
from engines.common.types import Array

if TYPE_CHECKING:
    from engines.backends.gpu.device import CudaDevice

BATCH_SIZES = (4, 16, 64, 256)
"""A CUDA graph has fixed shapes, so a batch is padded to one of these, or split if it exceeds them all."""
_ADDRESS_BYTES = 8
_WARM_UP_RUN_COUNT = 2

type Enqueue = Callable[[], None]
"""Adds work to the device's stream."""
type Engine = Callable[[int, Sequence[int]], Enqueue]
"""A compiled model. Takes a batch size, and the address of a buffer for each input and then each output."""


class GpuBackend(Backend):
    """The runner. A subclass supplies the engine for each model.

    Attributes:
        precision: "fp32", or "fp16" for half-precision learned layers.
        error_degrees: the largest error in the start-up check, once that has passed.
    """

    error_degrees = float("nan")

    def __init__(
        self, device: CudaDevice, weights: Path | None, style_weights: Path | None, precision: str
    ) -> None:
        super().__init__(weights, style_weights)
        self.device, self.precision = device, precision
        self.device_pool = MemoryPool(device.allocate_memory)
        self.mapped_pool = MemoryPool(device.allocate_mapped_memory)
        self._launchers: dict[ModelSpec, ModelLauncher] = {}

    @abstractmethod
    def build_engine(self, model: ModelSpec, signature: GraphSignature) -> Engine:
        """Compile `model`, whose inputs and outputs are `signature`."""

    def capture_graph(self, enqueue: Enqueue) -> int:
        """Record `enqueue`, and return the handle of an executable CUDA graph."""
        return self.device.capture_graph(enqueue)

    def load_model(self, model: ModelSpec) -> None:
        self.get_launcher(model)

    def get_launcher(self, model: ModelSpec) -> ModelLauncher:
        """Return `model`'s launcher. The first call builds its engine and captures its CUDA graphs."""
        if model not in self._launchers:
            self.device.make_current()
            signature = read_signature(model.graph_path)
            try:
                self._launchers[model] = ModelLauncher(self, self.build_engine(model, signature), signature)
            except (BackendError, RuntimeError) as error:
                raise BackendError(f"cannot load {model.graph_path.name}: {error}") from error
        return self._launchers[model]

    def run_setup_model(self, model: ModelSpec, inputs: Mapping[str, Array]) -> dict[str, Array]:
        return open_session(model.graph_path).run(inputs)

    def allocate_slot(self) -> Slot:
        return GpuSlot(self)

    def run_batch(self, slots: Sequence[Slot]) -> None:
        groups: defaultdict[tuple[int, ModelLauncher], list[bytes]] = defaultdict(list)
        for slot in cast("Sequence[GpuSlot]", slots):
            for key, addresses in slot.bound_stages:
                groups[key].append(addresses)
        self.device.make_current()
        in_flight: set[ModelLauncher] = set()
        for (_, launcher), rows in sorted(groups.items(), key=lambda group: group[0][0]):
            for start in range(0, len(rows), BATCH_SIZES[-1]):
                if launcher in in_flight:  # The GPU may not have read its previous table yet.
                    self.device.synchronize()
                    in_flight.clear()
                launcher.launch_rows(rows[start : start + BATCH_SIZES[-1]])
                in_flight.add(launcher)
        self.device.synchronize()


class ModelLauncher:
    """One model's buffers and address table, and a CUDA graph for each of `BATCH_SIZES`."""

    def __init__(self, backend: GpuBackend, engine: Engine, signature: GraphSignature) -> None:
        self.signature, self._device = signature, backend.device
        row_bytes = [tensor.size * ELEMENT_BYTES for tensor in signature.tensors]
        # Padding rows keep their previous inputs, which start as zeros so that every index is in range.
        self._buffers = [_upload(backend, np.zeros(BATCH_SIZES[-1] * count, np.uint8)) for count in row_bytes]
        addresses = [buffer.address for buffer in self._buffers]
        self._columns = _upload(backend, np.array([*zip(addresses, row_bytes, strict=True)], np.uint64))
        self._row_stride = len(addresses) * _ADDRESS_BYTES
        self._table_block = backend.mapped_pool.allocate_block(BATCH_SIZES[-1] * self._row_stride)
        self._table = np.asarray(self._table_block).data
        self._table[:] = bytes(len(self._table))
        # A CUDA graph refers to memory that its engine call owns, so the calls are kept too.
        self._engine_calls = {size: engine(size, addresses) for size in BATCH_SIZES}
        self._graphs = [(size, self._capture_graph(backend, size)) for size in BATCH_SIZES]

    def launch_rows(self, rows: list[bytes]) -> None:
        """Enqueue the model for at most `BATCH_SIZES[-1]` `rows`, each one stage's packed addresses."""
        batch_size, graph = next(entry for entry in self._graphs if entry[0] >= len(rows))
        byte_count = batch_size * self._row_stride
        self._table[:byte_count] = b"".join(rows).ljust(byte_count, b"\0")
        self._device.launch_graph(graph)

    def _capture_graph(self, backend: GpuBackend, batch_size: int) -> int:
        input_count, output_count = map(len, self.signature)
        device, run_engine = self._device, self._engine_calls[batch_size]
        table, row_stride, columns = self._table_block.address, self._row_stride, self._columns.address
        output_offset = input_count * _ADDRESS_BYTES

        def enqueue() -> None:
            device.copy_rows((batch_size, input_count), table, row_stride, columns, False)
            run_engine()
            output_columns = columns + 2 * output_offset
            device.copy_rows(
                (batch_size, output_count), table + output_offset, row_stride, output_columns, True
            )

        # Libraries allocate and compile on first use, which is not allowed during a capture.
        for _ in range(_WARM_UP_RUN_COUNT):
            enqueue()
        device.synchronize()
        # A collection could free a discarded backend's device memory, which would invalidate the capture.
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            return backend.capture_graph(enqueue)
        finally:
            if was_collecting:
                gc.enable()


class GpuSlot(Slot):
    """A slot whose tensors are blocks of its backend's pools.

    Attributes:
        bound_stages: for each stage, its order and launcher, and its tensors' packed 64-bit addresses.
    """

    def __init__(self, backend: GpuBackend) -> None:
        self._backend = backend
        self._blocks: dict[str, MemoryBlock] = {}
        self._mapped_arrays: dict[str, Array] = {}
        self.bound_stages: list[tuple[tuple[int, ModelLauncher], bytes]] = []

    def write_tensors(self, tensors: Mapping[str, Array]) -> None:
        self._backend.device.make_current()
        for name, tensor in tensors.items():
            values = np.ascontiguousarray(tensor, np.float32 if tensor.dtype.kind == "f" else np.int32)
            if name not in self._blocks:
                self._blocks[name] = self._backend.device_pool.allocate_block(values.nbytes)
            if (block := self._blocks[name]).byte_count != values.nbytes:
                raise ValueError(f"tensor {name!r} has {block.size} elements, not {values.size}")
            if name in self._mapped_arrays:
                self._mapped_arrays[name][:] = values.ravel()
            else:
                self._backend.device.upload_array(block.address, values)

    def map_tensor(self, name: str, size: int) -> Array:
        if name in self._blocks:
            return self._mapped_arrays[name]
        self._backend.device.make_current()
        self._blocks[name] = self._backend.mapped_pool.allocate_block(size * ELEMENT_BYTES)
        array = self._mapped_arrays[name] = np.asarray(self._blocks[name]).view(np.float32)
        array.fill(0)
        return array

    def bind_stages(self, stages: Sequence[Stage]) -> None:
        self.bound_stages = [self._bind_stage(stage) for stage in stages]

    def _bind_stage(self, stage: Stage) -> tuple[tuple[int, ModelLauncher], bytes]:
        launcher = self._backend.get_launcher(stage.model)
        sizes = {tensor.name: tensor.size for tensor in launcher.signature.tensors}
        addresses = [block.address for block in select_stage_tensors(stage, self._blocks, sizes)]
        return (stage.order, launcher), np.array(addresses, np.uint64).tobytes()


def _upload(backend: GpuBackend, array: Array) -> MemoryBlock:
    block = backend.device_pool.allocate_block(array.nbytes)
    backend.device.upload_array(block.address, array)
    return block
