"""The CPU to compile for, and the compiled form of a graph."""

from functools import cache
from typing import Any, NamedTuple

import msgspec

ENTRY_NAME = "run_graph"
CACHE_LINE_BYTES = 64


class VectorUnit(NamedTuple):
    """What the code generator needs to know of a CPU."""

    lane_count: int
    """float32 elements in a register."""
    is_arm: bool
    """Arm has 32 registers, a multiply by one lane, and a maximum that propagates NaN. x86 has none."""


class CpuTarget(NamedTuple):
    """`triple`, `cpu_name` and `features` are in LLVM's notation."""

    triple: str
    cpu_name: str
    features: str
    vector_unit: VectorUnit

    def create_machine(self) -> Any:
        """Return an LLVM target machine whose objects a JIT can load."""
        from llvmlite import binding

        binding.initialize_all_targets()
        binding.initialize_all_asmprinters()
        target = binding.Target.from_triple(self.triple)
        return target.create_target_machine(self.cpu_name, self.features, opt=2, jit=True)


@cache
def get_host_target() -> CpuTarget:
    """Return this machine's CPU."""
    from llvmlite import binding

    triple, features = binding.get_process_triple(), binding.get_host_cpu_features()
    unit = VectorUnit(8 if features.get("avx") else 4, triple.startswith(("aarch64", "arm64")))
    return CpuTarget(triple, binding.get_host_cpu_name(), features.flatten(), unit)


class CompiledGraph(msgspec.Struct):
    """An object file that exports `ENTRY_NAME(address_table, scratch)`, and what it needs to run.

    The table holds the address of `constants`, and then that of each of `tensor_sizes`.
    """

    object_code: bytes
    constants: bytes
    tensor_sizes: dict[str, int]
    """The graph's inputs and then its outputs, in 4-byte elements, as is `scratch_size`."""
    scratch_size: int
