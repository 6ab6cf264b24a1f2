"""A straight-line program of kernel calls: its constants, its scratch memory and its LLVM module."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir

from engines.backends.llvm.kernels import Formula, emit_elementwise
from engines.backends.llvm.target import CACHE_LINE_BYTES, VectorUnit
from engines.backends.llvm.tensors import Buffer, Expression, StridedTensor, Value, merge_axes
from engines.backends.llvm.vectors import INDEX, POINTER, VectorBuilder
from engines.common.types import Array

CONSTANTS_INDEX = 0
"""In the address table. The graph's inputs follow, and then its outputs."""
_ALIGNMENT = CACHE_LINE_BYTES // 4  # elements

Kernel = tuple[Callable[..., None], tuple[Hashable, ...]]
"""A function of kernels.py, with its sizes and strides. Equal kernels share their code."""


class KernelProgram:
    """Collects kernel calls in the order in which they run."""

    def __init__(self) -> None:
        self.constants = bytearray()
        self._calls: list[tuple[Kernel, list[StridedTensor]]] = []
        self._constant_offsets: dict[bytes, int] = {}

    def add_call(self, emit: Callable[..., None], tensors: list[StridedTensor], *layout: Hashable) -> None:
        """Run the kernel `emit` on `tensors`, of which the first is its output and overlaps no other."""
        self._calls.append(((emit, layout), tensors))

    def store_value(self, value: Value) -> StridedTensor:
        """Return `value` in memory, with any strides."""
        if isinstance(value, Expression):
            return self.copy_value(value, StridedTensor.allocate(value.shape))
        return value if isinstance(value, StridedTensor) else self._store_constant(value)

    def store_contiguous(self, value: Value) -> StridedTensor:
        """Return `value` in memory, in row-major order with no gaps."""
        tensor = self.store_value(value)
        is_contiguous = tensor.indices.flags.c_contiguous
        return tensor if is_contiguous else self.copy_value(tensor, StridedTensor.allocate(tensor.shape))

    def copy_value(self, value: Value, output: StridedTensor) -> StridedTensor:
        """Evaluate `value` into `output` in one loop nest, and return `output`."""
        tensors = [output]

        def build_formula(term: Value) -> Formula:
            if isinstance(term, Expression):
                return (term.operator, *map(build_formula, term.operands))
            if isinstance(term, np.ndarray):
                if term.size == 1:
                    return float(term.item())
                if term.shape[-1] < _ALIGNMENT:  # Repeating a short row lets the axes merge into one.
                    term = np.broadcast_to(term, output.shape)
            tensor = self.store_value(term)
            if tensor.shape != output.shape and tensor.strides[-1] > 1:  # Or each repeat loads lane by lane.
                tensor = self.store_contiguous(tensor)
            tensors.append(tensor.make_view(partial(np.broadcast_to, shape=output.shape)))
            return len(tensors) - 1

        formula = build_formula(value)
        loop_nest = merge_axes(output.shape, [tensor.strides for tensor in tensors])
        self.add_call(emit_elementwise, tensors, formula, *loop_nest)
        return output

    def _store_constant(self, values: Array) -> StridedTensor:
        data = values.astype(np.float32 if values.dtype.kind == "f" else np.int32).tobytes()
        if data not in self._constant_offsets:
            self._constant_offsets[data] = len(self.constants) // 4
            self.constants += data + bytes(-len(data) % (4 * _ALIGNMENT))
        return StridedTensor.allocate(values.shape, CONSTANTS_INDEX, self._constant_offsets[data])

    def remove_dead_calls(self) -> None:
        """Remove the calls that no output depends on."""
        read_buffers, live_calls = set[Buffer](), []
        for kernel, (output, *operands) in reversed(self._calls):
            if output.buffer.base_index is not None or output.buffer in read_buffers:
                read_buffers.update(operand.buffer for operand in operands)
                live_calls.append((kernel, [output, *operands]))
        self._calls = live_calls[::-1]

    def allocate_scratch(self) -> int:
        """Give each temporary buffer the lowest offset that is free while it lives; return the total size."""
        last_use = {tensor.buffer: index for index, call in enumerate(self._calls) for tensor in call[1]}
        live: list[Buffer] = []
        for index, (_, (output, *_)) in enumerate(self._calls):
            live = [buffer for buffer in live if last_use[buffer] >= index]
            if (new := output.buffer).base_index is None and new not in live:
                for buffer in sorted(live, key=lambda buffer: buffer.offset):
                    if new.offset + new.size <= buffer.offset:
                        break
                    new.offset = -(-(buffer.offset + buffer.size) // _ALIGNMENT) * _ALIGNMENT
                live.append(new)
        return max(
            (buffer.offset + buffer.size for buffer in last_use if buffer.base_index is None), default=0
        )

    def build_module(self, entry_name: str, unit: VectorUnit) -> Any:
        """Return a module that exports `entry_name(address_table, scratch)`, after `allocate_scratch`."""
        module, functions = ir.Module(), dict[Kernel, Any]()
        entry = _declare_function(module, entry_name, 2)
        builder, (address_table, scratch) = VectorBuilder(entry, unit), entry.args

        def get_pointer(tensor: StridedTensor) -> Any:
            base = scratch
            if (base_index := tensor.buffer.base_index) is not None:
                base = builder.load(
                    builder.gep(address_table, [INDEX(base_index)], source_etype=POINTER), typ=POINTER
                )
            return builder.advance_pointer(base, tensor.offset)

        for kernel, tensors in self._calls:
            if kernel not in functions:
                emit, layout = kernel
                function = _declare_function(module, f"{emit.__name__}_{len(functions)}", len(tensors))
                function.linkage, functions[kernel] = "internal", function
                emit(body := VectorBuilder(function, unit), list(function.args), *layout)
                body.ret_void()
            builder.call(functions[kernel], [*map(get_pointer, tensors)])
        builder.ret_void()
        return module


def _declare_function(module: Any, name: str, pointer_count: int) -> Any:
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [POINTER] * pointer_count), name)
    function.attributes.add("nounwind")
    function.args[0].add_attribute("noalias")
    return function
