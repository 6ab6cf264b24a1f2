"""Selects the kernels for matrix products and softmaxes, and fuses them with their operands' products."""

from math import prod

import numpy as np

from engines.backends.llvm import culled_softmax, kernels
from engines.backends.llvm.bilinear import emit_bilinear
from engines.backends.llvm.culled_softmax import CulledLayout
from engines.backends.llvm.program import KernelProgram
from engines.backends.llvm.tensors import Expression, StridedTensor, Value
from engines.common.types import Array

_MAX_SPARSE_DENSITY = 0.25
_MAX_SPARSE_WIDTH, _MAX_SPARSE_DEPTH = 48, 128
_MIN_DOT_PRODUCT_DEPTH = 16
_MAX_CULLED_DEPTH, _MIN_CULLED_KEY_COUNT = 4, 64
_MAX_BILINEAR_WIDTH, _MAX_BILINEAR_OUTPUTS = 4, 9


class MatrixLowering:
    """Adds calls to `program`. A result that a later kernel bypasses is removed as dead code."""

    def __init__(self, program: KernelProgram) -> None:
        self._program = program
        self._factors: dict[tuple[object, ...], tuple[StridedTensor, StridedTensor]] = {}
        self._culled_weights: dict[tuple[object, ...], StridedTensor] = {}
        self._linear_maps: dict[tuple[object, ...], tuple[StridedTensor, Array]] = {}

    def fuse_bilinear(self, output: StridedTensor, left: Value, right: Value) -> bool:
        """Write `left` @ `right` to `output` in one call, if it is ((a @ A) * (b @ B)) @ C for short rows a
        and b, and constant A, B and C. Return whether it is."""
        if not (isinstance(left, Expression) and left.operator == "Mul" and isinstance(right, np.ndarray)):
            return False
        row_count = prod(output.shape[:-1])
        if right.ndim > 2 or right.shape[1] > _MAX_BILINEAR_OUTPUTS or row_count != output.shape[-2]:
            return False
        factors = []
        for operand in left.operands:
            if not isinstance(operand, StridedTensor) or operand.shape[-1:] != left.shape[-1:]:
                return False
            matrix = operand.make_view(lambda indices: indices[(0,) * (indices.ndim - 2)])
            if not (factor := self._linear_maps.get(_identify_matrix(matrix))):
                return False
            factors.append(factor)
        (a, a_map), (b, b_map) = factors
        terms = tuple(
            tuple((int(i), int(j), float(table[i, j])) for i, j in np.argwhere(table))
            for table in np.einsum("im,jm,mk->kij", a_map, b_map, right, dtype=float)
        )
        operands = tuple((rows.shape[1], rows.strides) for rows in (a, b))
        self._program.add_call(emit_bilinear, [output, a, b], row_count, terms, operands)
        return True

    def multiply_matrices(self, output: StridedTensor, left: Value, right: Value) -> None:
        """Write `left` @ `right`, which have two axes each, to the contiguous `output`."""
        program, (row_count, depth), column_count = self._program, left.shape, right.shape[1]
        if isinstance(right, np.ndarray) and depth <= _MAX_BILINEAR_WIDTH:
            self._linear_maps[_identify_matrix(output)] = program.store_value(left), right
        right = program.store_value(right)
        is_sparse = isinstance(left, np.ndarray) and np.count_nonzero(left) < _MAX_SPARSE_DENSITY * left.size
        if is_sparse and column_count <= _MAX_SPARSE_WIDTH and depth <= _MAX_SPARSE_DEPTH:
            assert isinstance(left, np.ndarray)
            self._multiply_sparse(output, left, right)
            return
        left = program.store_value(left)
        if records := self._culled_weights.get(_identify_matrix(left)):
            sizes = CulledLayout(row_count, depth), column_count, right.strides
            program.add_call(culled_softmax.emit_culled_product, [output, records, right], *sizes)
            return
        emit = kernels.emit_product
        if left.strides[1] == right.strides[0] == 1 and depth >= _MIN_DOT_PRODUCT_DEPTH:
            emit = kernels.emit_dot_products
        elif right.strides[1] > 1:
            right = program.store_contiguous(right)
        layout = kernels.ProductLayout(row_count, depth, column_count, left.strides, right.strides)
        program.add_call(emit, [output, left, right], layout)
        if depth <= _MAX_CULLED_DEPTH and column_count >= _MIN_CULLED_KEY_COUNT and right.strides[1] == 1:
            self._factors[_identify_matrix(output)] = left, right

    def compute_softmax(self, x: Value) -> StridedTensor:
        """Return the softmax of `x` along its last axis."""
        program, logits = self._program, self._program.store_contiguous(x)
        layout = CulledLayout(prod(x.shape[:-1]), x.shape[-1])
        factors = self._factors.get(
            _identify_matrix(logits.make_view(lambda indices: indices.reshape(layout)))
        )
        if not factors:
            program.add_call(
                kernels.emit_softmax, [output := StridedTensor.allocate(x.shape), logits], *layout
            )
            return output
        (queries, keys), records = factors, StridedTensor.allocate((layout.block_count, layout.record_size))
        sizes = layout, queries.shape[1], queries.strides, keys.strides[0]
        program.add_call(culled_softmax.emit_culled_softmax, [records, queries, keys], *sizes)
        weights = StridedTensor.allocate(layout[::-1]).make_view(np.transpose)
        program.add_call(culled_softmax.emit_dense_weights, [weights, records], layout)
        self._culled_weights[_identify_matrix(weights)] = records
        return weights.make_view(lambda indices: indices.reshape(x.shape, copy=False))

    def _multiply_sparse(self, output: StridedTensor, left: Array, right: StridedTensor) -> None:
        rows = tuple(tuple((int(at), float(row[at])) for at in np.flatnonzero(row)) for row in left)
        self._program.add_call(
            kernels.emit_sparse_product, [output, right], rows, right.shape[1], right.strides
        )


def _identify_matrix(matrix: StridedTensor) -> tuple[object, ...]:
    """Return a key that is equal for views of the same elements in the same order."""
    return matrix.buffer, matrix.offset, matrix.shape, matrix.strides
