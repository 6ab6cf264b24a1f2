"""Translates the nodes of an ONNX graph into kernel calls, for a batch of one."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from itertools import accumulate, pairwise
from math import prod
from operator import itemgetter
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from engines.backends.llvm import kernels
from engines.backends.llvm.functions import ELEMENTWISE_OPERATORS
from engines.backends.llvm.matrix_lowering import MatrixLowering
from engines.backends.llvm.program import CONSTANTS_INDEX, KernelProgram
from engines.backends.llvm.tensors import Expression, Shape, StridedTensor, Value
from engines.common.errors import BackendError
from engines.common.types import Array


def lower_graph(graph: onnx.GraphProto) -> tuple[KernelProgram, dict[str, int]]:
    """Return the program, and the element count of each input and output in address table order."""
    lowering = GraphLowering()
    values: dict[str, Value] = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    sizes: dict[str, int] = {}

    def declare_argument(name: str, shape: Shape) -> StridedTensor:
        sizes[name] = prod(shape)
        return StridedTensor.allocate(shape, CONSTANTS_INDEX + len(sizes))

    for end in graph.input:
        shape = (1, *(axis.dim_value for axis in end.type.tensor_type.shape.dim[1:]))
        values[end.name] = declare_argument(end.name, shape)
    use_counts = Counter(name for node in graph.node for name in node.input)
    output_names = [end.name for end in graph.output]
    for node in graph.node:
        results = lowering.lower_node(node, [values[name] if name else None for name in node.input])
        for name, result in zip(node.output, results, strict=False):
            is_shared = isinstance(result, Expression) and (use_counts[name] > 1 or name in output_names)
            values[name] = lowering.program.store_value(result) if is_shared else result
    # An output may share its memory with an input, so all are complete before the first is written.
    outputs = [lowering.detach_from_inputs(values[name]) for name in output_names]
    for name, value in zip(output_names, outputs, strict=True):
        lowering.program.copy_value(value, declare_argument(name, value.shape))
    lowering.program.remove_dead_calls()
    return lowering.program, sizes


def _require_support(condition: object, description: str) -> None:
    if not condition:
        raise BackendError(f"the graph compiler does not support {description}")


def _lower_constant_of_shape(shape: Array, value: onnx.TensorProto | None = None) -> Value:
    return np.full(shape, numpy_helper.to_array(value).item() if value else 0.0)


class GraphLowering:
    """Each `_lower_*` method takes a node's inputs by position and its attributes by keyword."""

    def __init__(self) -> None:
        self.program = KernelProgram()
        self._matrices = MatrixLowering(self.program)
        self._handlers: dict[str, Callable[..., Value | list[Value]]] = {
            **{name: partial(self._lower_elementwise, name) for name in ELEMENTWISE_OPERATORS},
            "Cast": self._lower_cast,
            "Clip": self._lower_clip,
            "Concat": self._lower_concat,
            "ConstantOfShape": _lower_constant_of_shape,
            "Expand": self._lower_expand,
            "Gather": self._lower_gather,
            "GatherElements": self._lower_gather_elements,
            "Identity": lambda x: x,
            "LayerNormalization": self._lower_layer_normalization,
            "LeakyRelu": lambda x, alpha=0.01: self._lower_elementwise("LeakyRelu", x, np.array(alpha)),
            "MatMul": self._lower_matmul,
            "Pow": self._lower_pow,
            "Reciprocal": partial(self._lower_elementwise, "Div", np.array(1.0)),
            "ReduceL2": self._lower_reduce_l2,
            "ReduceMean": partial(self._lower_reduce_sum, is_mean=True),
            "ReduceSum": self._lower_reduce_sum,
            "Reshape": self._lower_reshape,
            "Shape": lambda x, start=0, end=None: np.array(x.shape[start:end]),
            "Slice": self._lower_slice,
            "Softmax": self._lower_softmax,
            "Split": self._lower_split,
            "Squeeze": lambda x, axes=None: self._make_view(
                x, np.squeeze, axes if axes is None else (*axes,)
            ),
            "Tile": self._lower_tile,
            "Transpose": lambda x, perm=None: self._make_view(x, np.transpose, perm),
            "Unsqueeze": lambda x, axes: self._make_view(x, np.expand_dims, (*axes,)),
        }

    def lower_node(self, node: onnx.NodeProto, inputs: list[Value | None]) -> list[Value]:
        """Return the node's outputs. An input that is omitted is None."""
        _require_support(node.op_type in self._handlers, f"the operator {node.op_type}")
        attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
        results = self._handlers[node.op_type](*inputs, **attributes)
        return results if isinstance(results, list) else [results]

    def detach_from_inputs(self, value: Value) -> StridedTensor:
        """Return `value` in scratch memory."""
        tensor = self.program.store_value(value)
        is_scratch = tensor.buffer.base_index is None
        return tensor if is_scratch else self.program.copy_value(tensor, StridedTensor.allocate(tensor.shape))

    def _make_view(self, x: Value, transform: Callable[..., Array], *arguments: Any) -> Any:
        if isinstance(x, np.ndarray):
            return np.asarray(transform(x, *arguments))
        return self.program.store_value(x).make_view(lambda indices: transform(indices, *arguments))

    def _lower_elementwise(self, operator: str, *operands: Value) -> Value:
        shape = np.broadcast_shapes(*(operand.shape for operand in operands))
        # An expression that is broadcast is stored first, or each of its elements would be computed again.
        stored = (
            self.program.store_value(operand)
            if isinstance(operand, Expression) and operand.shape != shape
            else operand
            for operand in operands
        )
        return Expression(operator, tuple(stored), shape)

    def _lower_cast(self, x: Value, to: int, **_: Any) -> Value:
        _require_support(to == onnx.TensorProto.INT64, "a Cast other than of indices to int64")
        return x

    def _lower_clip(self, x: Value, low: Value | None = None, high: Value | None = None) -> Value:
        x = x if low is None else self._lower_elementwise("Max", x, low)
        return x if high is None else self._lower_elementwise("Min", x, high)

    def _lower_pow(self, x: Value, exponent: Value) -> Value:
        _require_support(
            isinstance(exponent, np.ndarray) and (exponent == 2).all(), "a Pow other than a square"
        )
        return self._lower_elementwise("Square", x)

    def _lower_expand(self, x: Value, shape: Array) -> Value:
        return self._make_view(x, np.broadcast_to, np.broadcast_shapes(x.shape, tuple(shape)))

    def _lower_reshape(self, x: Value, shape: Array, allowzero: int = 0) -> Value:
        lengths = [length or x.shape[axis] for axis, length in enumerate(shape.tolist())]
        return self._make_view(
            x if isinstance(x, np.ndarray) else self.program.store_contiguous(x), np.reshape, lengths
        )

    def _lower_slice(
        self, x: Value, starts: Array, ends: Array, axes: Array | None = None, steps: Array | None = None
    ) -> Value:
        slices = [slice(None)] * len(x.shape)
        for index, axis in enumerate(range(len(starts)) if axes is None else axes):
            slices[axis] = slice(starts[index], ends[index], None if steps is None else steps[index])
        return self._make_view(x, itemgetter(tuple(slices)))

    def _lower_split(self, x: Value, sizes: Any = None, axis: int = 0, num_outputs: int = 1) -> list[Value]:
        x = x if isinstance(x, np.ndarray) else self.program.store_value(x)
        sizes = [-(-x.shape[axis] // num_outputs)] * num_outputs if sizes is None else sizes
        bounds = pairwise(accumulate(sizes, initial=0))
        return [self._lower_slice(x, *np.array([[start], [end], [axis]])) for start, end in bounds]

    def _lower_concat(self, *parts: Any, axis: int) -> Value:
        if all(isinstance(part, np.ndarray) for part in parts):
            return np.concatenate(parts, axis)
        sizes, shape = [part.shape[axis] for part in parts], list(parts[0].shape)
        shape[axis] = sum(sizes)
        output = StridedTensor.allocate(tuple(shape))
        for part, destination in zip(parts, self._lower_split(output, sizes, axis), strict=True):
            self.program.copy_value(part, self.program.store_value(destination))
        return output

    def _lower_gather(self, x: Value, indices: Value, axis: int = 0) -> Value:
        axis %= len(x.shape)
        if isinstance(indices, np.ndarray):
            indices = indices % x.shape[axis]
            if indices.ndim == 0:
                return self._make_view(x, itemgetter((slice(None),) * axis + (int(indices),)))
        output = StridedTensor.allocate((*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))
        if prod(x.shape[:axis]) > 1:  # Gather from the rows of all the outer axes, as one table.
            _require_support(
                isinstance(indices, np.ndarray), "a Gather along an inner axis by computed indices"
            )
            indices = np.add.outer(np.arange(prod(x.shape[:axis])) * x.shape[axis], np.asarray(indices))
        tensors = [output, *map(self.program.store_contiguous, (x, indices))]
        self.program.add_call(
            kernels.emit_gather,
            tensors,
            prod(indices.shape),
            prod(x.shape[axis + 1 :]),
            prod(x.shape[: axis + 1]) - 1,
        )
        return output

    def _lower_gather_elements(self, x: Value, indices: Value, axis: int) -> Value:
        indices = self.program.store_value(indices)
        takes_rows = len(x.shape) == 3 and axis % 3 == 1 and indices.strides[2] == 0
        _require_support(
            takes_rows and indices.shape[2] == x.shape[2], "a GatherElements other than of whole rows"
        )
        return self._lower_gather(x, self._make_view(indices, itemgetter(np.s_[0, :, 0])), axis)

    def _lower_softmax(self, x: Value, axis: int = -1) -> Value:
        _require_support(axis in (-1, len(x.shape) - 1), "a Softmax along an outer axis")
        return self._matrices.compute_softmax(x)

    def _lower_tile(self, x: Value, repeats: Array) -> Value:
        for axis, count in enumerate(repeats.tolist()):
            x = self._lower_concat(*[x] * count, axis=axis) if count > 1 else x
        return x

    def _lower_reduce_sum(
        self, x: Value, axes: Any, keepdims: int = 1, is_mean: bool = False, **_: Any
    ) -> Value:
        """A product with a constant column."""
        reduced = [axis % len(x.shape) for axis in axes]
        length, retained = (
            prod(x.shape[axis] for axis in reduced),
            sorted({*range(len(x.shape))} - {*reduced}),
        )
        rows = self._lower_reshape(
            self._make_view(x, np.transpose, retained + reduced), np.array([-1, length])
        )
        sums = self._lower_matmul(rows, np.full((length, 1), 1 / length if is_mean else 1.0))
        shape = [
            1 if axis in reduced else size
            for axis, size in enumerate(x.shape)
            if keepdims or axis in retained
        ]
        return self._make_view(sums, np.reshape, shape)

    def _lower_reduce_l2(self, x: Value, axes: Any, **attributes: Any) -> Value:
        squares = self._lower_elementwise("Square", x)
        return self._lower_elementwise("Sqrt", self._lower_reduce_sum(squares, axes, **attributes))

    def _lower_layer_normalization(
        self, x: Value, scale: Value, bias: Value, axis: int = -1, epsilon: float = 1e-5, **_: Any
    ) -> Value:
        """(x - mean) / sqrt(variance + epsilon) * scale + bias"""
        apply, x = self._lower_elementwise, self.program.store_value(x)
        mean = partial(self._lower_reduce_sum, axes=range(axis % len(x.shape), len(x.shape)), is_mean=True)
        centred = self.program.store_value(apply("Sub", x, mean(x)))
        variance = mean(apply("Square", centred))
        gain = apply("Div", np.array(1.0), apply("Sqrt", apply("Add", variance, np.array(epsilon))))
        return apply("Add", apply("Mul", apply("Mul", centred, gain), scale), bias)

    def _lower_matmul(self, left: Value, right: Value) -> Value:
        _require_support(min(len(left.shape), len(right.shape)) > 1, "a MatMul of a vector")
        _require_support(
            left.shape[-1] == right.shape[-2], f"a MatMul of the shapes {left.shape} and {right.shape}"
        )
        leading = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
        output = StridedTensor.allocate((*leading, left.shape[-2], right.shape[-1]))
        if self._matrices.fuse_bilinear(output, left, right):
            return output
        operands = [
            self._make_view(operand, np.broadcast_to, leading + operand.shape[-2:])
            for operand in (left, right)
        ]
        for index in np.ndindex(leading):
            matrices = (self._make_view(x, itemgetter(index)) for x in (output, *operands))
            self._matrices.multiply_matrices(*matrices)
        return output
