"""ONNX Runtime on one CPU core: the reference backend, which also encodes styles."""

from collections.abc import Mapping, Sequence
from functools import cache
from math import prod
from pathlib import Path

import numpy as np

from engines.backends.host_slot import HostSlot
from engines.backends.interface import Backend, ModelSpec, Slot, Stage, group_by_model, require_graph
from engines.common.errors import FormatError
from engines.common.types import Array


class OnnxSession:
    """The graph at `graph_path`."""

    def __init__(self, graph_path: Path) -> None:
        import onnxruntime  # Here, so that worker processes that run no graph stay small.

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # Waking a second thread costs more than any one node.
        options.log_severity_level = 3
        options.enable_mem_reuse = False  # Planning the reuse costs more than these few kilobytes.
        options.add_session_config_entry("session.set_denormal_as_zero", "1")  # Softmax makes many.
        require_graph(graph_path)
        try:
            self._session = onnxruntime.InferenceSession(graph_path, options, ["CPUExecutionProvider"])
        except Exception as error:  # Its errors share no base class.
            raise FormatError(f"{graph_path}: not a usable graph: {error}") from None
        self.input_shapes = {end.name: end.shape[1:] for end in self._session.get_inputs()}
        """Without the batch axis, as are `output_shapes`."""
        self.output_shapes = {end.name: end.shape[1:] for end in self._session.get_outputs()}
        ends = *self._session.get_inputs(), *self._session.get_outputs()
        self.element_types = {end.name: end.type for end in ends}

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """Return the graph's outputs by name. Every array has a leading batch axis, and `inputs` that the
        graph lacks are ignored."""
        feed = {name: inputs[name] for name in self.input_shapes}
        return dict(zip(self.output_shapes, self._session.run(None, feed), strict=True))


open_session = cache(OnnxSession)


class OnnxRuntimeBackend(Backend):
    """Interprets the graphs. It is several times slower than `OnnxBackend`, and generates no code."""

    name = "onnxruntime"

    def load_model(self, model: ModelSpec) -> None:
        open_session(model.graph_path)

    def run_setup_model(self, model: ModelSpec, inputs: Mapping[str, Array]) -> dict[str, Array]:
        return open_session(model.graph_path).run(inputs)

    def allocate_slot(self) -> Slot:
        return HostSlot(_bind_stage)

    def run_batch(self, slots: Sequence[HostSlot[tuple[Stage, list[Array]]]]) -> None:  # type: ignore[override]
        for model, rows in group_by_model([binding for slot in slots for binding in slot.bindings]):
            session, columns = open_session(model.graph_path), zip(*rows, strict=True)
            inputs = {
                name: np.concatenate(next(columns)).reshape(len(rows), *shape)
                for name, shape in session.input_shapes.items()
            }
            for tensors, results in zip(columns, session.run(inputs).values(), strict=True):
                for tensor, result in zip(tensors, results, strict=True):
                    tensor[:] = result.ravel()


def _bind_stage(stage: Stage, slot: HostSlot[tuple[Stage, list[Array]]]) -> tuple[Stage, list[Array]]:
    session = open_session(stage.model.graph_path)
    shapes = session.input_shapes | session.output_shapes
    return stage, slot.get_tensors(stage, {name: prod(shape) for name, shape in shapes.items()})
