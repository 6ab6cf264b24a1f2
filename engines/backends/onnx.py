"""The default backend: the ONNX graphs, compiled to machine code for one core of this CPU."""

import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from engines.backends.host_slot import HostSlot
from engines.backends.interface import Backend, ModelSpec, Slot, Stage, require_graph
from engines.backends.llvm import loader
from engines.common.types import Array

_SCRATCH_SIZE = 2**18  # float32 elements; the pages that no graph uses take no memory


class _NativeCall(NamedTuple):
    function: Callable[[int, int], None]
    table_address: int
    address_table: Array
    """Owns the memory at `table_address`."""


class _ThreadScratch(threading.local):
    """Compiled graphs run without the interpreter's lock, so each thread has its own scratch memory."""

    def __init__(self) -> None:
        self.values = loader.allocate_aligned(4 * _SCRATCH_SIZE)
        self.address: int = self.values.ctypes.data


class OnnxBackend(Backend):
    """Runs each slot's stages in place, one slot after another. Different threads may run different slots.

    Args:
        cache_directory: where compiled graphs are stored; by default, the user's cache directory.
    """

    name = "onnx"
    max_useful_batch_size = 16

    def __init__(
        self,
        weights: Path | None = None,
        style_weights: Path | None = None,
        cache_directory: Path | None = None,
    ) -> None:
        super().__init__(weights, style_weights)
        self._cache_directory, self._scratch = cache_directory, _ThreadScratch()
        self._graphs: dict[ModelSpec, loader.NativeGraph] = {}

    def precompile_models(self, models: Sequence[ModelSpec]) -> None:
        loader.fill_cache([model.graph_path for model in models], self._cache_directory)

    def load_model(self, model: ModelSpec) -> None:
        if model not in self._graphs:
            graph_path = require_graph(model.graph_path)
            graph = loader.load_native_graph(graph_path, self._cache_directory, _SCRATCH_SIZE)
            self._graphs.setdefault(model, graph)

    def run_setup_model(self, model: ModelSpec, inputs: Mapping[str, Array]) -> dict[str, Array]:
        self.load_model(model)
        slot, sizes = HostSlot(self._bind_stage), self._graphs[model].tensor_sizes
        slot.write_tensors(inputs)
        outputs = {name: slot.map_tensor(name, size) for name, size in sizes.items() if name not in inputs}
        slot.bind_stages([Stage(0, model, {})])
        self.run_batch([slot])
        return outputs

    def allocate_slot(self) -> Slot:
        return HostSlot(self._bind_stage)

    def run_batch(self, slots: Sequence[HostSlot[_NativeCall]]) -> None:  # type: ignore[override]
        scratch_address = self._scratch.address
        for slot in slots:
            for function, table_address, _ in slot.bindings:
                function(table_address, scratch_address)

    def _bind_stage(self, stage: Stage, slot: HostSlot[_NativeCall]) -> _NativeCall:
        self.load_model(stage.model)
        graph = self._graphs[stage.model]
        tensors = [graph.constants, *slot.get_tensors(stage, graph.tensor_sizes)]
        address_table = np.array([tensor.ctypes.data for tensor in tensors], np.uintp)
        return _NativeCall(graph.function, address_table.ctypes.data, address_table)
