"""A slot in the process's own memory, for the CPU backends."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from engines.backends.interface import Slot, Stage, select_stage_tensors
from engines.common.types import Array


class HostSlot[Binding](Slot):
    """`bind_stage` turns a stage into whatever its backend needs to run it on this slot."""

    def __init__(self, bind_stage: Callable[[Stage, HostSlot[Binding]], Binding]) -> None:
        self._bind_stage, self._tensors = bind_stage, dict[str, Array]()
        self.bindings: list[Binding] = []

    def write_tensors(self, tensors: Mapping[str, Array]) -> None:
        for name, values in tensors.items():
            if name in self._tensors:
                self._tensors[name][:] = values.ravel()
            else:
                self._tensors[name] = values.astype(
                    np.float32 if values.dtype.kind == "f" else np.int32, order="C"
                ).ravel()

    def map_tensor(self, name: str, size: int) -> Array:
        return self._tensors.setdefault(name, np.zeros(size, np.float32))

    def bind_stages(self, stages: Sequence[Stage]) -> None:
        self.bindings = [self._bind_stage(stage, self) for stage in stages]

    def get_tensors(self, stage: Stage, sizes: Mapping[str, int]) -> list[Array]:
        """Return the flat tensor for each of a graph's inputs and outputs, which have those `sizes`."""
        return select_stage_tensors(stage, self._tensors, sizes)
