"""Reads named arrays from .npz, .npy and JSON data, within size limits and without unpickling."""

import math
import tokenize
import zipfile
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from io import BytesIO
from typing import IO, Any

import numpy as np

from engines.common.errors import FormatError
from engines.common.file_io import wrap_parse_errors
from engines.common.json_codec import decode_json_file
from engines.common.types import Array
from engines.formats.limits import MemoryBudget

PICKLE_ADVICE = (
    "pickles are never read, since they can run code. If you trust the file, convert it: python -c "
    "\"import numpy as np; d = np.load('IN', allow_pickle=True); "
    "np.savez('OUT.npz', **(d.item() if isinstance(d, np.ndarray) else d))\""
)
UNNAMED = "arr_0"
"""The name of the only array of a .npy file or of a JSON list, as `np.savez` would name it."""
MAX_JSON_BYTES = 2**28
_MAX_COMPRESSION_RATIO, _MAX_UNCHECKED_BYTES = 100, 2**24
_MAX_TEXT_BYTES = 1024
_JSON_CONTAINERS = ("frames", "annotations", "smplx", "smplx_params", "params", "body_params")


class NamedArrays(ABC):
    """A file's arrays. Each is parsed only when it is read, so unused ones may be of any type."""

    names: Collection[str]

    @abstractmethod
    def read_numbers(self, name: str) -> Array:
        """Return the array `name` as float64, or raise FormatError."""

    @abstractmethod
    def read_text(self, name: str) -> str:
        """Return the string `name`, or an empty string if it is missing or is not a short string."""


@contextmanager
def _wrap_numpy_errors(name: str) -> Iterator[None]:
    with wrap_parse_errors(f"{name[:80]!r} is damaged"):
        try:
            yield
        except (zipfile.BadZipFile, EOFError, RuntimeError, SyntaxError, tokenize.TokenError) as error:
            raise ValueError(error) from None


def read_npy_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """Return the shape, the Fortran-order flag and the type of the .npy `file`, and seek to its values."""
    with _wrap_numpy_errors("the header"):
        if np.lib.format.read_magic(file) == (1, 0):
            return np.lib.format.read_array_header_1_0(file)
        return np.lib.format.read_array_header_2_0(file)


class NumpyArrays(NamedArrays):
    """The arrays of `data`, which is a .npz archive or one .npy array."""

    def __init__(self, data: bytes) -> None:
        self._data, self._budget = data, MemoryBudget()
        self._archive: zipfile.ZipFile | None = None
        self._members: dict[str, zipfile.ZipInfo] = {}
        self.names = [UNNAMED]
        if data.startswith(b"\x80"):
            raise FormatError(f"the file is a pickle, and {PICKLE_ADVICE}")
        if not data.startswith(np.lib.format.MAGIC_PREFIX):
            with _wrap_numpy_errors("the .npz archive"):
                self._archive = zipfile.ZipFile(BytesIO(data))
            self.names = self._members = {
                member.filename.removesuffix(".npy"): member for member in self._archive.infolist()
            }

    def read_numbers(self, name: str) -> Array:
        with _wrap_numpy_errors(name), self._open_member(name) as file:
            shape, is_fortran_order, dtype = read_npy_header(file)
            if dtype.hasobject:
                raise FormatError(f"{name!r} is pickled, and {PICKLE_ADVICE}")
            if dtype.kind not in "fiub" or min(shape, default=0) < 0:
                raise FormatError(f"{name!r} must be an array of numbers, not of type {dtype.str}")
            self._budget.charge_bytes(math.prod(shape) * max(dtype.itemsize, 8))
            values = np.frombuffer(file.read(math.prod(shape) * dtype.itemsize), dtype)
            return values.reshape(shape, order="F" if is_fortran_order else "C").astype(float)

    def read_text(self, name: str) -> str:
        if name not in self.names:
            return ""
        with _wrap_numpy_errors(name), self._open_member(name) as file:
            dtype = read_npy_header(file)[2]
            if dtype.kind not in "SU" or dtype.itemsize > _MAX_TEXT_BYTES:
                return ""
            return file.read(dtype.itemsize).replace(b"\0", b"").decode(errors="replace")

    def _open_member(self, name: str) -> IO[bytes]:
        if self._archive is None:
            return BytesIO(self._data)
        member = self._members[name]
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise FormatError(f"{name!r} has zip compression method {member.compress_type}; expected 0 or 8")
        compressed_size = min(member.compress_size, len(self._data))
        if member.file_size > max(_MAX_UNCHECKED_BYTES, _MAX_COMPRESSION_RATIO * compressed_size):
            raise FormatError(
                f"{name!r} unpacks from {compressed_size:,} to {member.file_size:,} bytes; above "
                f"{_MAX_UNCHECKED_BYTES >> 20} MiB, the limit is {_MAX_COMPRESSION_RATIO} times its size"
            )
        return self._archive.open(member)


class _FrameValues(list[Any]):
    """The values of one key in a list of `frame_count` objects, some of which may lack it."""

    def __init__(self, frame_count: int) -> None:
        super().__init__()
        self.frame_count = frame_count


class JsonArrays(NamedArrays):
    """The arrays of the JSON `data`: an object of arrays, or a list of frames, possibly inside containers."""

    def __init__(self, data: bytes) -> None:
        if len(data) > MAX_JSON_BYTES:
            raise FormatError(f"file size {len(data):,} exceeds the limit of {MAX_JSON_BYTES:,} bytes")
        self.names = self._values = _flatten_json(decode_json_file(data, Any, "invalid JSON"))

    def read_numbers(self, name: str) -> Array:
        values = self._values[name]
        with wrap_parse_errors(f"{name!r} must be a rectangular array of numbers"):
            numbers = np.array(values, float)
        # Skipping the other frames would shorten the motion. A constant may be stated in one frame alone.
        if isinstance(values, _FrameValues) and 1 < len(values) < values.frame_count:
            raise FormatError(f"{name!r} is in only {len(values):,} of the {values.frame_count:,} frames")
        return numbers

    def read_text(self, name: str) -> str:
        value = self._values.get(name)
        while isinstance(value, list) and value:  # One for each frame.
            value = value[0]
        return value[:_MAX_TEXT_BYTES] if isinstance(value, str) else ""


def _flatten_json(value: Any, name: str = UNNAMED) -> dict[str, Any]:
    """Return the entries of `value` and of its containers. A list of objects gives a list for each key."""
    if isinstance(value, list) and value and all(isinstance(frame, dict) for frame in value):
        entries: dict[str, Any] = defaultdict(lambda: _FrameValues(len(value)))
        for frame in value:
            for key, item in _flatten_json(frame).items():
                entries[key].append(item)
        return entries
    if not isinstance(value, dict):
        return {name: value}
    entries = {key: item for key, item in value.items() if key not in _JSON_CONTAINERS}
    for key in _JSON_CONTAINERS:
        entries |= _flatten_json(value[key], key) if key in value else {}
    return entries
