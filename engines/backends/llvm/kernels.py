"""The loop nests. Each takes a builder, pointers with the output's first, and hashable sizes and strides."""

import math
import operator
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from engines.backends.llvm.functions import ELEMENTWISE_OPERATORS, emit_exp_below_limit
from engines.backends.llvm.tensors import Shape, Strides
from engines.backends.llvm.vectors import INDEX, INT32, State, Vector, VectorBuilder

Formula = int | float | tuple[Any, ...]
"""An operand's index among the pointers, a constant, or an operator's name followed by its operands."""
NEGLIGIBLE_LOGIT = math.log(2**-24)
"""Relative to a row's largest logit. A smaller one's weight is under the rounding error of the row's sum."""
_REGISTERS_PER_BLOCK = 4
_SOFTMAX_REGISTERS = 6
_MIN_SKIPPING_LENGTH = 256


def emit_elementwise(
    builder: VectorBuilder, pointers: list[Any], formula: Formula, shape: Shape, strides: tuple[Strides, ...]
) -> None:
    """output[i] = formula(operands[i]) for each index i of `shape`."""
    steps = [operand[0] for operand in strides]

    def evaluate(term: Formula, pointers: list[Any], lane_count: int) -> Vector:
        if isinstance(term, tuple):
            return ELEMENTWISE_OPERATORS[term[0]](
                *(evaluate(part, pointers, lane_count) for part in term[1:])
            )
        if isinstance(term, float):
            return builder.make_constant(term, lane_count)
        return builder.load_vector(pointers[term], lane_count, steps[term])

    def emit_block(pointers: list[Any], lane_count: int, _: State) -> None:
        if len(shape) > 1:
            emit_elementwise(builder, pointers, formula, shape[1:], tuple(operand[1:] for operand in strides))
        else:
            builder.store_vector(evaluate(formula, pointers, lane_count), pointers[0], steps[0])

    block_length = builder.unit.lane_count * (_REGISTERS_PER_BLOCK if max(steps) <= 1 else 1)
    operands = list(zip(pointers, steps, strict=True))
    builder.emit_blocks(shape[0], 1 if len(shape) > 1 else block_length, operands, emit_block)


def emit_softmax(builder: VectorBuilder, pointers: list[Any], row_count: int, length: int) -> None:
    """output[r] = exp(x[r] - max x[r]) / its sum, for contiguous rows of `length` elements.

    In a long row, a block of negligible logits gets zeros, and is not exponentiated.
    """
    width = builder.unit.lane_count

    def emit_row(row: list[Any], _count: int, _state: State) -> None:
        def emit_pass(body: Callable[[list[Any], int, State], State | None], *initial: float) -> State:
            state = [builder.make_constant(number, width) for number in initial]
            return builder.emit_blocks(
                length, width * _SOFTMAX_REGISTERS, [(at, 1) for at in row], body, state
            )

        def find_maximum(at: list[Any], count: int, state: State) -> State:
            scores = builder.load_vector(at[1], count)
            return [state[0].clamp_below(scores.fold_registers(Vector.clamp_below, -math.inf))]

        def exponentiate(at: list[Any], count: int, state: State) -> State:
            def store_powers() -> State:
                powers = emit_exp_below_limit(logits - maximum.broadcast_lane(0, count))
                builder.store_vector(powers, at[0])
                return [state[0] + powers.fold_registers(operator.add, 0.0)]

            def store_zeros() -> State:
                builder.store_vector(builder.make_constant(0.0, count), at[0])
                return state

            logits = builder.load_vector(at[1], count)
            if length < _MIN_SKIPPING_LENGTH or count % width:
                return store_powers()
            is_negligible = logits.is_all_below((maximum + NEGLIGIBLE_LOGIT).broadcast_lane(0, count))
            return builder.emit_branch(is_negligible, store_zeros, store_powers)

        def normalize(at: list[Any], count: int, _: State) -> None:
            builder.store_vector(builder.load_vector(at[0], count) * scale.broadcast_lane(0, count), at[0])

        maximum = emit_pass(find_maximum, -math.inf)[0].reduce_lanes("fmax")
        total = emit_pass(exponentiate, -0.0)[0].reduce_lanes("fadd", -0.0)
        scale = total.coerce(1.0) / total
        emit_pass(normalize)

    builder.emit_blocks(row_count, 1, [(pointer, length) for pointer in pointers], emit_row)


def load_index(builder: VectorBuilder, pointer: Any) -> Any:
    """Load the int32 at `pointer` as an index."""
    return builder.sext(builder.load(pointer, typ=INT32, align=4), INDEX)


def emit_gather(
    builder: VectorBuilder, pointers: list[Any], row_count: int, length: int, last_index: int
) -> None:
    """output[r] = rows[indices[r]], for contiguous rows of `length` elements.

    An index outside 0 to `last_index` selects the last row, so that no table can cause a stray read.
    """
    output, rows, indices = pointers

    def emit_row(at: list[Any], _count: int, _state: State) -> None:
        index = builder.limit_index(load_index(builder, at[1]), last_index)
        source = builder.advance_pointer(rows, index, length)
        emit_elementwise(builder, [at[0], source], 1, (length,), ((1,), (1,)))

    builder.emit_blocks(row_count, 1, [(output, length), (indices, 1)], emit_row)


class ProductLayout(NamedTuple):
    """A product [row_count, depth] @ [depth, column_count], with a contiguous output."""

    row_count: int
    depth: int
    column_count: int
    left_strides: Strides
    right_strides: Strides


def _count_accumulators(builder: VectorBuilder) -> int:
    """Return how many registers a tile of a product may keep its sums in."""
    return 18 if builder.unit.is_arm else 12


def emit_product(builder: VectorBuilder, pointers: list[Any], layout: ProductLayout) -> None:
    """output[r] = sum over k of left[r, k] right[k], with lanes along the right operand's rows."""
    row_count, depth, column_count, (row_stride, left_step), (right_step, column_stride) = layout
    lane_count, accumulator_count = builder.unit.lane_count, _count_accumulators(builder)
    register_count = builder.count_registers(column_count)
    if register_count > accumulator_count // min(row_count, 3):
        register_count = accumulator_count // min(row_count, 4)
    tile_height = min(accumulator_count // register_count, 6)

    def emit_columns(at: list[Any], width: int, _: State) -> None:
        def emit_tile(tile: list[Any], height: int, _: State) -> None:
            def accumulate(factors: list[Any], count: int, sums: State) -> State:
                rows = [builder.advance_pointer(factors[0], row, row_stride) for row in range(height)]
                by_lane = builder.unit.is_arm and left_step == 1 and count == lane_count
                lefts = [builder.load_vector(row, count) for row in rows if by_lane]
                for k in range(count):
                    right_row = builder.advance_pointer(factors[1], k, right_step)
                    right = builder.load_vector(right_row, width, column_stride)
                    for row, pointer in enumerate(rows):
                        left = (
                            lefts[row].broadcast_lane(k, width)
                            if by_lane
                            else builder.load_vector(builder.advance_pointer(pointer, k, left_step), width, 0)
                        )
                        sums[row] = sums[row] + left * right
                return sums

            factors = [(tile[1], left_step), (at[1], right_step)]
            zeros = [builder.make_constant(-0.0, width)] * height  # LLVM removes an addition of -0.
            for row, total in enumerate(builder.emit_blocks(depth, 4, factors, accumulate, zeros)):
                builder.store_vector(total, builder.advance_pointer(tile[0], row, column_count))

        builder.emit_blocks(
            row_count, tile_height, [(at[0], column_count), (pointers[1], row_stride)], emit_tile
        )

    columns = [(pointers[0], 1), (pointers[2], column_stride)]
    builder.emit_blocks(column_count, register_count * lane_count, columns, emit_columns)


def emit_dot_products(builder: VectorBuilder, pointers: list[Any], layout: ProductLayout) -> None:
    """The same product with lanes along the depth, for operands that are both contiguous along it."""
    row_count, depth, column_count, (row_stride, _), (_, column_stride) = layout
    lane_count = builder.unit.lane_count

    def load_padded(pointer: Any, count: int) -> Vector:
        return builder.load_vector(pointer, count).fold_registers(operator.add, 0.0)

    def emit_columns(at: list[Any], width: int, _: State) -> None:
        def emit_tile(tile: list[Any], height: int, _: State) -> None:
            def accumulate(factors: list[Any], count: int, sums: State) -> State:
                lefts, rights = (
                    [
                        load_padded(builder.advance_pointer(start, index, stride), count)
                        for index in range(size)
                    ]
                    for start, stride, size in zip(
                        factors, (row_stride, column_stride), (height, width), strict=True
                    )
                )
                products = (left * right for left in lefts for right in rights)
                return [total + product for total, product in zip(sums, products, strict=True)]

            zeros = [builder.make_constant(-0.0, lane_count)] * (height * width)
            sums = builder.emit_blocks(depth, lane_count, [(tile[1], 1), (at[1], 1)], accumulate, zeros)
            for index, total in enumerate(sums):
                offset = index // width * column_count + index % width
                builder.store_vector(
                    total.reduce_lanes("fadd", -0.0), builder.advance_pointer(tile[0], offset)
                )

        rows = [(at[0], column_count), (pointers[1], row_stride)]
        builder.emit_blocks(row_count, _count_accumulators(builder) // 4, rows, emit_tile)

    builder.emit_blocks(column_count, 4, [(pointers[0], 1), (pointers[2], column_stride)], emit_columns)


SparseRows = tuple[tuple[tuple[int, float], ...], ...]
"""For each row of a constant matrix, its nonzero entries (column, value)."""


def emit_sparse_product(
    builder: VectorBuilder, pointers: list[Any], rows: SparseRows, width: int, right_strides: Strides
) -> None:
    """output = rows @ right [depth, width], unrolled. Rows that start with the same entries share their sum,
    as the paths to a limb's joints do."""

    def emit_columns(at: list[Any], count: int, _: State) -> None:
        @cache
        def load_row(index: int) -> Vector:
            pointer = builder.advance_pointer(at[1], index, right_strides[0])
            return builder.load_vector(pointer, count, right_strides[1])

        @cache
        def sum_entries(entries: tuple[tuple[int, float], ...]) -> Vector:
            if not entries:
                return builder.make_constant(-0.0, count)
            return sum_entries(entries[:-1]) + load_row(entries[-1][0]) * entries[-1][1]

        for index, entries in enumerate(rows):
            builder.store_vector(sum_entries(entries), builder.advance_pointer(at[0], index, width))

    columns = [(pointers[0], 1), (pointers[1], right_strides[1])]
    builder.emit_blocks(width, builder.unit.lane_count, columns, emit_columns)
