"""Reads the inputs and outputs of an ONNX graph."""

from math import prod
from pathlib import Path
from typing import NamedTuple

from engines.backends.onnx_runtime import open_session

_DTYPES = {"tensor(float)": "float32", "tensor(int32)": "int32"}


class TensorSpec(NamedTuple):
    """A graph's input or output. `shape` omits the batch axis, and `dtype` is "float32" or "int32"."""

    name: str
    shape: tuple[int, ...]
    dtype: str

    @property
    def size(self) -> int:
        """The number of elements in one frame."""
        return prod(self.shape)


class GraphSignature(NamedTuple):
    """A graph's inputs and outputs, each in the graph's order."""

    inputs: list[TensorSpec]
    outputs: list[TensorSpec]

    @property
    def tensors(self) -> list[TensorSpec]:
        """The inputs, then the outputs."""
        return self.inputs + self.outputs


def read_signature(graph_path: Path) -> GraphSignature:
    """Return the signature of the graph at `graph_path`, or raise `FormatError`."""
    session = open_session(graph_path)
    inputs, outputs = (
        [
            TensorSpec(name, tuple(shape), _DTYPES[session.element_types[name]])
            for name, shape in shapes.items()
        ]
        for shapes in (session.input_shapes, session.output_shapes)
    )
    return GraphSignature(inputs, outputs)
