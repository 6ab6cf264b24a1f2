"""Kernels for softmax(queries @ keys) that skip the keys whose weights are below float32's precision.

The queries are points and the keys are surface samples, so a block of consecutive queries gives weight to few
keys. Let c be the centre of the block's bounding box, r its half extents, and j any key. For each query q in
the block, and each key i:

    q·k_i - q·k_j  <=  c·k_i - c·k_j + r·|k_i - k_j|

Key i is culled if that bound is under `NEGLIGIBLE_LOGIT`. The bound is tightest if j is the best key for c.
"""

import math
import operator
from functools import reduce
from typing import Any, NamedTuple

from llvmlite import ir

from engines.backends.llvm.functions import emit_exp_below_limit
from engines.backends.llvm.kernels import NEGLIGIBLE_LOGIT, emit_elementwise, load_index
from engines.backends.llvm.tensors import Strides
from engines.backends.llvm.vectors import INDEX, INT32, State, Vector, VectorBuilder

_MAX_BLOCK_LENGTH = 24  # Whole registers on any CPU. Two hands' 42 points make one block each.
_KEYS_PER_ITERATION = 16
_COLUMNS_PER_TILE = 4


class CulledLayout(NamedTuple):
    """The storage of a softmax [row_count, key_count]: one record for each block of rows.

    A record is the number of retained keys, the reciprocal of each row's sum, the retained keys' indices, and
    for each of those the rows' unnormalised weights.
    """

    row_count: int
    key_count: int

    @property
    def block_count(self) -> int:
        return -(-self.row_count // _MAX_BLOCK_LENGTH)

    @property
    def block_length(self) -> int:
        return -(-self.row_count // self.block_count)

    @property
    def record_size(self) -> int:
        return (2 + self.key_count) * _MAX_BLOCK_LENGTH + self.padded_key_count

    @property
    def padded_key_count(self) -> int:
        return -(-self.key_count // _MAX_BLOCK_LENGTH) * _MAX_BLOCK_LENGTH


class _Record:
    """Pointers to the fields of one record of a `CulledLayout`."""

    def __init__(self, builder: VectorBuilder, pointer: Any, layout: CulledLayout) -> None:
        self._builder, self.retained_count = builder, pointer
        self.scales = builder.advance_pointer(pointer, _MAX_BLOCK_LENGTH)
        self.indices = builder.advance_pointer(self.scales, _MAX_BLOCK_LENGTH)
        self.weights = builder.advance_pointer(self.indices, layout.padded_key_count)

    def emit_key_loop(self, body: Any, state: State) -> State:
        """Emit `body(key index, pointer to its weights, state)` for each retained key."""
        builder = self._builder

        def emit_key(position: Any, state: State) -> Any:
            key_index = load_index(builder, builder.advance_pointer(self.indices, position))
            return body(key_index, builder.advance_pointer(self.weights, position, _MAX_BLOCK_LENGTH), state)

        return builder.emit_loop(load_index(builder, self.retained_count), emit_key, state)


def _emit_record_loop(
    builder: VectorBuilder, layout: CulledLayout, records: Any, rows: Any, row_stride: int, body: Any
) -> None:
    """Emit `body(record, pointer to its first row of rows, its row count)` for each record."""

    def emit_record(index: Any, _: State, row_count: int = layout.block_length) -> None:
        record = _Record(builder, builder.advance_pointer(records, index, layout.record_size), layout)
        body(record, builder.advance_pointer(rows, index, row_stride * layout.block_length), row_count)

    full_count, remainder = divmod(layout.row_count, layout.block_length)
    builder.emit_loop(full_count, emit_record, [])
    if remainder:
        emit_record(full_count, [], remainder)


def _sum_products(first: list[Vector], second: list[Vector]) -> Vector:
    return reduce(operator.add, map(operator.mul, first, second, strict=True))


def _find_best_key(builder: VectorBuilder, logits: Any, key_count: int, emit_logits: Any, keys: Any) -> Any:
    """Store `emit_logits(pointer into keys, count)` at `logits`; return the index of nearly the largest.

    Each logit's lowest bits are replaced with its index, so that a maximum also gives the index.
    """
    width, index_mask = builder.unit.lane_count, 2 ** key_count.bit_length() - 1
    integers = ir.VectorType(INT32, width)

    def emit_register(at: list[Any], count: int, state: State) -> State:
        best, indices = state
        builder.store_vector(values := emit_logits(at[1], count), at[0])
        tagged = values.map_bits(
            lambda bits: builder.or_(builder.and_(bits, integers([~index_mask] * width)), *indices.registers)
        )
        return [
            best.clamp_below(tagged.fold_registers(Vector.clamp_below, -math.inf)),
            indices.map_registers(lambda lanes: builder.add(lanes, integers([width] * width))),
        ]

    state = [builder.make_constant(-math.inf, width), Vector(builder, [integers([*range(width)])], width)]
    best, _ = builder.emit_blocks(key_count, width, [(logits, 1), (keys, 1)], emit_register, state)
    bits = builder.bitcast(builder.extract_element(best.reduce_lanes("fmax").registers[0], INT32(0)), INT32)
    return builder.limit_index(builder.zext(builder.and_(bits, INT32(index_mask)), INDEX), key_count - 1)


def _cull_keys(
    builder: VectorBuilder, record: _Record, queries: list[Vector], keys: Any, key_count: int, key_stride: int
) -> None:
    """Write the indices and the count of `record`, for `queries`, which has a vector for each component.

    A bound that is NaN retains its key, so that at least key j is retained.
    """
    width, temporary = builder.unit.lane_count, record.weights
    highs, lows = (
        [(part * sign).fold_registers(Vector.clamp_below, -math.inf).reduce_lanes("fmax") for part in queries]
        for sign in (0.5, -0.5)
    )

    def load_keys(pointer: Any, count: int, step: int = 1) -> list[Vector]:
        rows = (builder.advance_pointer(pointer, axis, key_stride) for axis in range(len(queries)))
        return [builder.load_vector(row, count, step) for row in rows]

    def broadcast_all(scalars: list[Vector], count: int) -> list[Vector]:
        return [scalar.broadcast_lane(0, count) for scalar in scalars]

    centre, extents = ([*map(combine, highs, lows, strict=True)] for combine in (operator.sub, operator.add))
    best_index = _find_best_key(
        builder,
        temporary,
        key_count,
        lambda pointer, count: _sum_products(broadcast_all(centre, count), load_keys(pointer, count)),
        keys,
    )
    best_key = load_keys(builder.advance_pointer(keys, best_index), width, 0)
    best_logit = builder.load_vector(builder.advance_pointer(temporary, best_index), width, 0)
    limit = best_logit + NEGLIGIBLE_LOGIT

    def store_flags(at: list[Any], count: int, _: State) -> None:
        bound = builder.load_vector(at[0], count)
        parts = load_keys(at[1], count), broadcast_all(best_key, count), broadcast_all(extents, count)
        for key, best, extent in zip(*parts, strict=True):
            bound = bound + (key - best).call_intrinsic("fabs") * extent
        integers = ir.VectorType(INT32, width)
        flags = bound.map_registers(
            lambda *pair: builder.bitcast(
                builder.sext(builder.fcmp_ordered("<", *pair), integers), builder.register_type
            ),
            limit.broadcast_lane(0, count),
        )
        builder.store_vector(flags, at[0])

    def append_keys(at: list[Any], count: int, state: State) -> State:
        """Without a branch: each index is stored, and the flag, -1 for a culled key, undoes the append."""
        length, index = (scalar.registers[0] for scalar in state)
        for offset in range(count):
            builder.store(builder.add(index, INT32(offset)), builder.advance_pointer(record.indices, length))
            flag = load_index(builder, builder.advance_pointer(at[0], offset))
            length = builder.add(length, builder.add(flag, INDEX(1)))
        return [Vector(builder, [scalar], 1) for scalar in (length, builder.add(index, INT32(count)))]

    builder.emit_blocks(key_count, _KEYS_PER_ITERATION, [(temporary, 1), (keys, 1)], store_flags)
    zeros = [Vector(builder, [zero], 1) for zero in (INDEX(0), INT32(0))]
    length, _ = builder.emit_blocks(key_count, _KEYS_PER_ITERATION, [(temporary, 1)], append_keys, zeros)
    builder.store(builder.trunc(length.registers[0], INT32), record.retained_count)


def emit_culled_softmax(
    builder: VectorBuilder,
    pointers: list[Any],
    layout: CulledLayout,
    depth: int,
    query_strides: Strides,
    key_stride: int,
) -> None:
    """records = softmax(queries [row_count, depth] @ keys [depth, key_count]), with lanes along the queries.

    Each row of the keys is contiguous, and `key_stride` from the next.
    """
    records, all_queries, keys = pointers
    lane_count = _MAX_BLOCK_LENGTH

    def emit_record(record: _Record, first_query: Any, row_count: int) -> None:
        def load_component(axis: int) -> Vector:
            """Spare lanes repeat the last query."""
            rows = (min(row, row_count - 1) for row in range(lane_count))
            offsets = (row * query_strides[0] + axis * query_strides[1] for row in rows)
            return builder.gather_vector(first_query, [*offsets])

        def store_logits(key_index: Any, weights: Any, state: State) -> State:
            key = builder.advance_pointer(keys, key_index)
            components = (builder.advance_pointer(key, axis, key_stride) for axis in range(depth))
            logits = _sum_products(queries, [builder.load_vector(at, lane_count, 0) for at in components])
            builder.store_vector(logits, weights)
            return [state[0].clamp_below(logits)]

        def exponentiate(_key_index: Any, weights: Any, state: State) -> State:
            powers = emit_exp_below_limit(builder.load_vector(weights, lane_count) - maximum)
            builder.store_vector(powers, weights)
            return [state[0] + powers]

        queries = [*map(load_component, range(depth))]
        _cull_keys(builder, record, queries, keys, layout.key_count, key_stride)
        (maximum,) = record.emit_key_loop(store_logits, [builder.make_constant(-math.inf, lane_count)])
        (total,) = record.emit_key_loop(exponentiate, [builder.make_constant(0.0, lane_count)])
        builder.store_vector(total.coerce(1.0) / total, record.scales)

    _emit_record_loop(builder, layout, records, all_queries, query_strides[0], emit_record)


def emit_culled_product(
    builder: VectorBuilder, pointers: list[Any], layout: CulledLayout, column_count: int, strides: Strides
) -> None:
    """output = records @ values [key_count, column_count], which has `strides`. The output is contiguous."""
    output, records, values = pointers
    lane_count = _MAX_BLOCK_LENGTH

    def emit_record(record: _Record, first_row: Any, row_count: int) -> None:
        def emit_tile(at: list[Any], width: int, _: State) -> None:
            def accumulate(key_index: Any, weights: Any, sums: State) -> State:
                row = builder.advance_pointer(at[1], key_index, strides[0])
                elements = (builder.advance_pointer(row, column, strides[1]) for column in range(width))
                factors = builder.load_vector(weights, lane_count)
                return [
                    total + factors * builder.load_vector(element, lane_count, 0)
                    for total, element in zip(sums, elements, strict=True)
                ]

            sums = record.emit_key_loop(accumulate, [builder.make_constant(0.0, lane_count)] * width)
            scales = builder.load_vector(record.scales, lane_count)
            for column, total in enumerate(sums):
                pointer = builder.advance_pointer(at[0], column)
                builder.store_vector((total * scales).truncate(row_count), pointer, column_count)

        builder.emit_blocks(
            column_count, _COLUMNS_PER_TILE, [(first_row, 1), (values, strides[1])], emit_tile
        )

    _emit_record_loop(builder, layout, records, output, column_count, emit_record)


def emit_dense_weights(builder: VectorBuilder, pointers: list[Any], layout: CulledLayout) -> None:
    """output [key_count, row_count] = the transposed softmax in the records, with 0 for a culled key."""
    output, records = pointers

    def emit_record(record: _Record, first_column: Any, row_count: int) -> None:
        def store_weights(key_index: Any, weights: Any, _: State) -> None:
            pointer = builder.advance_pointer(first_column, key_index, layout.row_count)
            builder.store_vector(builder.load_vector(weights, row_count) * scales, pointer)

        scales = builder.load_vector(record.scales, row_count)
        record.emit_key_loop(store_weights, [])

    emit_elementwise(builder, [output], 0.0, (layout.row_count * layout.key_count,), ((1,),))
    _emit_record_loop(builder, layout, records, output, 1, emit_record)
