"""Loads a compiled graph into this process, from the cache if it is there.

LLVM is imported inside the functions, so that worker processes that run no graph stay small.
"""

import ctypes
import subprocess
import sys
from collections.abc import Sequence
from itertools import batched
from pathlib import Path

import llvmlite
import msgspec
import numpy as np

from engines.backends.engine_cache import get_engine_path, load_or_build_engine
from engines.backends.llvm.target import CACHE_LINE_BYTES, ENTRY_NAME, CompiledGraph, get_host_target
from engines.common.errors import BackendError
from engines.common.types import Array

_ENTRY_TYPE = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)
_PACKAGE_DIRECTORY = Path(__file__).parent


def is_jit_allowed() -> bool:
    """Return whether this process may execute generated code, which SELinux or systemd can forbid."""
    from llvmlite import binding

    try:
        binding.check_jit_execution()
    except OSError:
        return False
    return True


def allocate_aligned(byte_count: int) -> Array:
    """Return uninitialised bytes that start at a cache line, as a compiled graph's layout assumes."""
    memory = np.empty(byte_count + CACHE_LINE_BYTES, np.uint8)
    return memory[-memory.ctypes.data % CACHE_LINE_BYTES :][:byte_count]


class NativeGraph:
    """`function(address_table, scratch)` runs `compiled`, for as long as this object exists."""

    def __init__(self, compiled: CompiledGraph) -> None:
        from llvmlite import binding

        machine = get_host_target().create_machine()
        self._engine = binding.create_mcjit_compiler(binding.parse_assembly(""), machine)
        self._engine.add_object_file(binding.ObjectFileRef.from_data(compiled.object_code))
        self._engine.finalize_object()
        self.function = _ENTRY_TYPE(self._engine.get_function_address(ENTRY_NAME))
        self.constants, self.tensor_sizes = allocate_aligned(len(compiled.constants)), compiled.tensor_sizes
        self.constants[:] = np.frombuffer(compiled.constants, np.uint8)


def load_native_graph(graph_path: Path, cache_directory: Path | None, max_scratch_size: int) -> NativeGraph:
    """Return the ONNX graph at `graph_path` as machine code that uses at most `max_scratch_size` elements."""
    stored = _load_or_compile(graph_path, _get_cache_path(graph_path, cache_directory))
    compiled = msgspec.msgpack.decode(stored, type=CompiledGraph)
    if compiled.scratch_size > max_scratch_size:
        raise BackendError(
            f"{graph_path} needs {compiled.scratch_size} scratch elements; the limit is {max_scratch_size}"
        )
    return NativeGraph(compiled)


def fill_cache(graph_paths: Sequence[Path], cache_directory: Path | None) -> None:
    """Compile those of `graph_paths` that are not cached in a child process, which takes the compiler's
    150 MB with it. A failure there is ignored: `load_native_graph` meets it again, and reports it."""
    pairs = [(path, _get_cache_path(path, cache_directory)) for path in graph_paths if path.is_file()]
    if arguments := [path.absolute() for pair in pairs if not pair[1].exists() for path in pair]:
        command: list[str | Path] = [sys.executable, "-m", __name__, *arguments]
        subprocess.run(command, cwd=_PACKAGE_DIRECTORY.parents[2], capture_output=True, check=False)


def _get_cache_path(graph_path: Path, cache_directory: Path | None) -> Path:
    files = [graph_path, *sorted(_PACKAGE_DIRECTORY.glob("*.py"))]
    return get_engine_path(cache_directory, files, [llvmlite.__version__, *get_host_target()], ".native")


def _load_or_compile(graph_path: Path, cache_path: Path) -> bytes:
    def build_engine() -> bytes:
        from engines.backends.llvm.compiler import compile_graph

        return msgspec.msgpack.encode(compile_graph(graph_path, get_host_target()))

    return load_or_build_engine(cache_path, build_engine)


if __name__ == "__main__":
    for pair in batched(map(Path, sys.argv[1:]), 2, strict=True):
        _load_or_compile(*pair)
