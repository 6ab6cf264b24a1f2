"""Emits LLVM IR for loops, and for arithmetic on float32 vectors of any lane count."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

from llvmlite import ir

from engines.backends.llvm.target import VectorUnit

FLOAT, INT32, INDEX, POINTER = ir.FloatType(), ir.IntType(32), ir.IntType(64), ir.PointerType()


@dataclass(frozen=True)
class Vector:
    """`lane_count` floats, in whole registers: LLVM splits other sizes into scalars between loop iterations.

    Python's operators emit instructions, and a number stands for a constant in each lane.
    """

    builder: VectorBuilder
    registers: Sequence[Any]
    lane_count: int

    def coerce(self, other: Vector | float) -> Vector:
        """Return `other` as a vector of this one's size."""
        return other if isinstance(other, Vector) else self.builder.make_constant(other, self.lane_count)

    def map_registers(self, emit: Callable[..., Any], *others: Vector | float) -> Vector:
        """Apply `emit` to the corresponding registers of this vector and `others`."""
        operands = (self.coerce(other).registers for other in others)
        return replace(self, registers=[*map(emit, self.registers, *operands, strict=True)])

    def __add__(self, other: Vector | float) -> Vector:
        return self.map_registers(partial(self.builder.fadd, flags=["contract"]), other)

    def __sub__(self, other: Vector | float) -> Vector:
        return self.map_registers(partial(self.builder.fsub, flags=["contract"]), other)

    def __mul__(self, other: Vector | float) -> Vector:
        return self.map_registers(partial(self.builder.fmul, flags=["contract"]), other)

    def __truediv__(self, other: Vector | float) -> Vector:
        return self.map_registers(self.builder.fdiv, other)

    def call_intrinsic(self, name: str, *others: Vector | float) -> Vector:
        """Call `llvm.<name>` on this vector and `others`, lane by lane."""
        return self.map_registers(partial(self.builder.call_intrinsic, name), *others)

    def select_if_less(self, limit: Vector | float, if_less: Vector | float, otherwise: Vector) -> Vector:
        """Return `if_less` in the lanes that are below `limit`, and `otherwise` in the rest and for NaN."""
        is_less = self.map_registers(partial(self.builder.fcmp_ordered, "<"), limit)
        return is_less.map_registers(self.builder.select, if_less, otherwise)

    def is_all_below(self, limit: Vector) -> Any:
        """Return an IR boolean: whether every lane of every register is below `limit`, and so not NaN."""
        builder = self.builder
        is_below = reduce(
            builder.and_, self.map_registers(partial(builder.fcmp_ordered, "<"), limit).registers
        )
        mask_type = ir.IntType(builder.unit.lane_count)
        return builder.icmp_signed("==", builder.bitcast(is_below, mask_type), mask_type(-1))

    def clamp_below(self, limit: Vector | float) -> Vector:
        """Return the larger of each lane and `limit`. A NaN lane stays NaN."""
        if self.builder.unit.is_arm:
            return self.call_intrinsic("maximum", limit)
        return self.select_if_less(limit, limit, self)

    def clamp_above(self, limit: Vector | float) -> Vector:
        """Return the smaller of each lane and `limit`. A NaN lane stays NaN."""
        if self.builder.unit.is_arm:
            return self.call_intrinsic("minimum", limit)
        return self.coerce(limit).select_if_less(self, limit, self)

    def map_bits(self, emit: Callable[..., Any], *others: Vector | float) -> Vector:
        """As `map_registers`, on the lanes' int32 bit patterns."""
        builder, integers = self.builder, ir.VectorType(INT32, self.builder.unit.lane_count)

        def emit_on_bits(*registers: Any) -> Any:
            bits = emit(*(builder.bitcast(register, integers) for register in registers))
            return builder.bitcast(bits, builder.register_type)

        return self.map_registers(emit_on_bits, *others)

    def broadcast_lane(self, lane: int, lane_count: int) -> Vector:
        """Return `lane_count` copies of `lane` of the first register."""
        builder = self.builder
        register = builder.select_lanes(self.registers[0], [lane] * builder.unit.lane_count)
        return Vector(builder, [register] * builder.count_registers(lane_count), lane_count)

    def truncate(self, lane_count: int) -> Vector:
        """Return the first `lane_count` lanes."""
        return Vector(self.builder, self.registers[: self.builder.count_registers(lane_count)], lane_count)

    def fold_registers(self, combine: Callable[[Vector, Vector], Vector], neutral: float) -> Vector:
        """Merge the registers into one with `combine`, taking unused lanes as `neutral`."""
        builder, width, registers = self.builder, self.builder.unit.lane_count, list(self.registers)
        if used_count := self.lane_count % width:
            lanes = [lane + width * (lane >= used_count) for lane in range(width)]
            registers[-1] = builder.select_lanes(
                registers[-1], lanes, builder.register_type([neutral] * width)
            )
        return reduce(combine, (Vector(builder, [register], width) for register in registers))

    def reduce_lanes(self, name: str, *start: float) -> Vector:
        """Return one lane: `llvm.vector.reduce.<name>` of this vector, which is one full register."""
        operands = *map(FLOAT, start), *self.registers
        scalar = self.builder.call_intrinsic(f"vector.reduce.{name}", *operands, result_type=FLOAT)
        return self.builder.make_vector([scalar])


State = list[Vector]
"""The values that one iteration of a loop passes to the next."""


class VectorBuilder(ir.IRBuilder):  # type: ignore[misc]
    """Builds one function. Offsets and strides count 4-byte elements."""

    def __init__(self, function: Any, unit: VectorUnit) -> None:
        super().__init__(function.append_basic_block())
        self.unit, self.register_type = unit, ir.VectorType(FLOAT, unit.lane_count)

    def count_registers(self, lane_count: int) -> int:
        """Return how many registers hold `lane_count` floats."""
        return -(-lane_count // self.unit.lane_count)

    def call_intrinsic(self, name: str, *operands: Any, result_type: Any = None) -> Any:
        """Call the overload of `llvm.<name>` for one register. Sums may be reordered."""
        full_name = f"llvm.{name}.v{self.unit.lane_count}f32"
        signature = ir.FunctionType(result_type or self.register_type, [operand.type for operand in operands])
        function = self.module.globals.get(full_name) or ir.Function(self.module, signature, full_name)
        return self.call(function, operands, fastmath=["reassoc", "nsz"])

    def select_lanes(self, value: Any, lanes: Sequence[int], other: Any = None) -> Any:
        """Return the given `lanes` of the IR vector `value`, counting on into `other`."""
        return self.shuffle_vector(
            value, other or value.type(ir.Undefined), ir.VectorType(INT32, len(lanes))([*lanes])
        )

    def advance_pointer(self, pointer: Any, index: Any, stride: int = 1) -> Any:
        """Return `pointer + index * stride`, for an `index` that is an int or an IR value."""
        if not (index and stride):
            return pointer
        offset = INDEX(index * stride) if isinstance(index, int) else self.mul(index, INDEX(stride))
        return self.gep(pointer, [offset], inbounds=True, source_etype=FLOAT)

    def limit_index(self, index: Any, last_index: int) -> Any:
        """Return `index`, or `last_index` if it is outside 0 to `last_index`."""
        return self.select(self.icmp_unsigned("<", index, INDEX(last_index)), index, INDEX(last_index))

    def make_vector(self, scalars: Sequence[Any]) -> Vector:
        """Return a vector with one lane for each of `scalars`."""
        registers = [self.register_type(ir.Undefined)] * self.count_registers(len(scalars))
        for position, scalar in enumerate(scalars):
            index, lane = divmod(position, self.unit.lane_count)
            registers[index] = self.insert_element(registers[index], scalar, INT32(lane))
        return Vector(self, registers, len(scalars))

    def make_constant(self, number: float, lane_count: int) -> Vector:
        """Return a vector with `number` in each lane."""
        register = self.register_type([number] * self.unit.lane_count)
        return Vector(self, [register] * self.count_registers(lane_count), lane_count)

    def gather_vector(self, pointer: Any, offsets: Sequence[int]) -> Vector:
        """Load one lane from each of `offsets`."""
        elements = (self.advance_pointer(pointer, offset) for offset in offsets)
        return self.make_vector([self.load(element, typ=FLOAT, align=4) for element in elements])

    def load_vector(self, pointer: Any, lane_count: int, stride: int = 1) -> Vector:
        """Load `lane_count` elements that are `stride` apart; a `stride` of 0 broadcasts one."""
        if stride == 0:
            return self.gather_vector(pointer, [0]).broadcast_lane(0, lane_count)
        if stride != 1:
            return self.gather_vector(pointer, range(0, lane_count * stride, stride))
        width, registers = self.unit.lane_count, []
        for start in range(0, lane_count, width):
            count = min(width, lane_count - start)
            value = self.load(self.advance_pointer(pointer, start), typ=ir.VectorType(FLOAT, count), align=4)
            registers.append(
                value
                if count == width
                else self.select_lanes(value, [min(lane, count) for lane in range(width)])
            )
        return Vector(self, registers, lane_count)

    def store_vector(self, vector: Vector, pointer: Any, stride: int = 1) -> None:
        """Store the lanes of `vector`, `stride` apart."""
        width = self.unit.lane_count
        step = width if stride == 1 else 1
        for start in range(0, vector.lane_count, step):
            (index, lane), count = divmod(start, width), min(step, vector.lane_count - start)
            register = vector.registers[index]
            value = register if count == width else self.select_lanes(register, range(lane, lane + count))
            self.store(value, self.advance_pointer(pointer, start, stride), align=4)

    def emit_branch(
        self, condition: Any, if_true: Callable[[], State], if_false: Callable[[], State]
    ) -> State:
        """Emit both bodies, and return the state of the one that `condition` selects."""
        states, blocks = [], []
        with self.if_else(condition) as arms:
            for arm, body in zip(arms, (if_true, if_false), strict=True):
                with arm:
                    states.append(body())
                    blocks.append(self.block)

        def merge_values(*values: Any) -> Any:
            phi = self.phi(values[0].type)
            for value, block in zip(values, blocks, strict=True):
                phi.add_incoming(value, block)
            return phi

        return [first.map_registers(merge_values, second) for first, second in zip(*states, strict=True)]

    def emit_loop(self, count: Any, body: Callable[[Any, State], State | None], state: State) -> State:
        """Emit `body(index, state)` for each index below `count`, and return the last state.

        `count` is an int, or an IR value that is at least 1.
        """
        if isinstance(count, int):
            if count < 2:
                return (body(0, state) or []) if count else state
            count = INDEX(count)
        before, start, after = self.block, self.append_basic_block(), self.append_basic_block()

        def carry_value(initial: Any) -> Any:
            phi = self.phi(initial.type)
            phi.add_incoming(initial, before)
            return phi

        self.branch(start)
        self.position_at_end(start)
        index, carried = carry_value(INDEX(0)), [vector.map_registers(carry_value) for vector in state]
        results = body(index, list(carried)) or []
        index.add_incoming(next_index := self.add(index, INDEX(1)), self.block)
        for phis, result in zip(carried, results, strict=True):
            phis.map_registers(lambda phi, value: phi.add_incoming(value, self.block), result)
        self.cbranch(self.icmp_unsigned("<", next_index, count), start, after)
        self.position_at_end(after)
        return results

    def emit_blocks(
        self,
        length: int,
        block_length: int,
        operands: Sequence[tuple[Any, int]],
        body: Callable[[list[Any], int, State], State | None],
        state: Sequence[Vector] = (),
    ) -> State:
        """Cover `length` indices with a loop over whole blocks, and one shorter block if any remain.

        `operands` are pointers with their strides. `body` gets each at the start of the block, the block's
        length, and the state.
        """
        block_count, remainder = divmod(length, block_length)

        def emit_block(index: Any, state: State, count: int = block_length) -> State | None:
            pointers = [self.advance_pointer(at, index, stride * block_length) for at, stride in operands]
            return body(pointers, count, state)

        state = self.emit_loop(block_count, emit_block, list(state))
        return (emit_block(block_count, state, remainder) or []) if remainder else state
