"""The kernel for a bilinear map of short rows, such as the quaternion product, with lanes along the rows."""

from typing import Any

from llvmlite import ir

from engines.backends.llvm.tensors import Strides
from engines.backends.llvm.vectors import FLOAT, State, Vector, VectorBuilder

BilinearTerms = tuple[tuple[tuple[int, int, float], ...], ...]
"""For each output column, its terms (i, j, coefficient)."""
_TRANSPOSED_COLUMNS = 4


def _load_columns(
    builder: VectorBuilder, pointer: Any, row_count: int, column_count: int, strides: Strides
) -> list[Vector]:
    """Return one register for each column of `row_count` rows."""
    if strides != (column_count, 1):
        columns = (builder.advance_pointer(pointer, column, strides[1]) for column in range(column_count))
        return [builder.load_vector(column, row_count, strides[0]) for column in columns]
    block = builder.load(pointer, typ=ir.VectorType(FLOAT, row_count * column_count), align=4)
    starts = [min(row, row_count - 1) * column_count for row in range(builder.unit.lane_count)]
    return [
        Vector(builder, [builder.select_lanes(block, [start + column for start in starts])], row_count)
        for column in range(column_count)
    ]


def _store_columns(builder: VectorBuilder, pointer: Any, columns: list[Vector]) -> None:
    """Store `columns`, of one register each, as contiguous rows."""
    width, row_count = builder.unit.lane_count, columns[0].lane_count
    for first in range(0, len(columns), _TRANSPOSED_COLUMNS):
        group = [column.registers[0] for column in columns[first : first + _TRANSPOSED_COLUMNS]]
        a, b, c, d = [*group, *[builder.register_type(ir.Undefined)] * (_TRANSPOSED_COLUMNS - len(group))]
        low, high = (builder.select_lanes(x, range(2 * width), y) for x, y in ((a, b), (c, d)))
        rows = [[column * width + row for column in range(len(group))] for row in range(row_count)]
        if len(group) == len(columns):
            rows = [[lane for row in rows for lane in row]]
        for index, lanes in enumerate(rows):
            destination = builder.advance_pointer(pointer, index * len(columns) + first)
            builder.store(builder.select_lanes(low, lanes, high), destination, align=4)


def emit_bilinear(
    builder: VectorBuilder,
    pointers: list[Any],
    row_count: int,
    terms: BilinearTerms,
    operands: tuple[tuple[int, Strides], ...],
) -> None:
    """output[r, k] = sum of coefficient a[r, i] b[r, j] over `terms[k]`. The output is contiguous.

    `operands` has the column count and the strides of a, and then of b.
    """

    def emit_block(at: list[Any], count: int, _: State) -> None:
        a, b = (
            _load_columns(builder, pointer, count, *operand)
            for pointer, operand in zip(at[1:], operands, strict=True)
        )
        columns = [builder.make_constant(-0.0, count)] * len(terms)
        for column, column_terms in enumerate(terms):
            for i, j, coefficient in column_terms:
                product, total = a[i] * b[j] * abs(coefficient), columns[column]
                columns[column] = total + product if coefficient > 0 else total - product
        _store_columns(builder, at[0], columns)

    row_strides = [len(terms), *(strides[0] for _, strides in operands)]
    builder.emit_blocks(
        row_count, builder.unit.lane_count, [*zip(pointers, row_strides, strict=True)], emit_block
    )
