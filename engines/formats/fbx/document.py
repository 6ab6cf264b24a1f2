"""The record tree of an FBX file, binary or text."""

import re
import struct
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from engines.common.errors import FormatError
from engines.common.nesting import check_nesting
from engines.common.types import Array
from engines.formats.limits import MemoryBudget

_MAGIC = b"Kaydara FBX Binary  \0"
_SCALAR_STRUCTS = {code: struct.Struct(f"<{item}") for code, item in zip("YCBZIFDL", "hB?bifdq", strict=True)}
_ARRAY_DTYPES = {code: np.dtype(f"<{item}") for code, item in zip("fdlibc", "fdqiBB", strict=True)}
_LENGTH, _ARRAY_HEADER = struct.Struct("<I"), struct.Struct("<III")
_WIDE_OFFSETS_VERSION = 7500
_TOKEN = re.compile(
    r';[^\n]*|"(?P<text>[^"]*)"|\*\d+\s*\{\s*(?:a:)?(?P<array>[^}]*)\}?|(?P<key>[\w-]+):|(?P<word>[{}]|[^\s,{}":;]+)'
)


class FbxRecord(ABC):
    """A node of the file's tree: a name, a list of values and child records."""

    __slots__ = ()
    name: str

    @abstractmethod
    def iter_children(self, name: str | None = None) -> Iterator[FbxRecord]:
        """Yield the child records called `name`, or all of them."""

    @abstractmethod
    def read_values(self) -> list[Any]:
        """Return the record's numbers, strings and arrays."""

    def get_child(self, name: str) -> FbxRecord:
        """Return the first child called `name`, or raise FormatError."""
        for record in self.iter_children(name):
            return record
        raise FormatError(f"{self.name or 'the file'} has no {name} record")

    def read_array(self, name: str) -> Array:
        """Return the array in the child called `name`; it is empty if there is no such child."""
        return next(
            (np.asarray(record.read_values()[0]) for record in self.iter_children(name)), np.zeros(0, int)
        )

    def read_properties(self) -> dict[str, list[Any]]:
        """Return the values of each Properties70 entry, by property name."""
        rows = (
            row.read_values()
            for table in self.iter_children("Properties70")
            for row in table.iter_children("P")
        )
        return {str(row[0]): row[4:] for row in rows}


def read_records(data: bytes, budget: MemoryBudget) -> FbxRecord:
    """Return the root record of the file in `data`. Decoded arrays are charged to `budget`."""
    if data.startswith(_MAGIC):
        version = int.from_bytes(data[23:27], "little")
        header = struct.Struct("<QQQB" if version >= _WIDE_OFFSETS_VERSION else "<IIIB")
        root: FbxRecord = _BinaryRecord("", data, header, budget, 27, 27, len(data))
    elif version_match := re.search(rb"FBXVersion: *(\d{1,9})", data[:4096]):
        version, root = int(version_match[1]), _parse_text(data.decode("utf-8-sig", "replace"), budget)
    else:
        raise FormatError("not an FBX file: expected the binary signature or an FBXVersion record")
    if version < 7000:
        raise FormatError(f"FBX version {version} is too old: export it again as FBX 2011 or later")
    return root


@dataclass(slots=True)
class _BinaryRecord(FbxRecord):
    """Decoded lazily, so that unused textures, blend shapes and curves cost nothing."""

    name: str
    _data: bytes
    _header: struct.Struct
    _budget: MemoryBudget
    _values_offset: int
    _children_offset: int
    _end_offset: int

    def iter_children(self, name: str | None = None) -> Iterator[FbxRecord]:
        start = self._children_offset
        while start < self._end_offset:
            end, _, values_length, name_length = self._header.unpack_from(self._data, start)
            if end == 0:
                return
            values_offset = start + self._header.size + name_length
            if not values_offset + values_length <= end <= self._end_offset:
                raise FormatError(f"the record at byte {start} is truncated or corrupt")
            child_name = self._data[values_offset - name_length : values_offset].decode("latin-1")
            if name in (None, child_name):
                extent = values_offset, values_offset + values_length, end
                yield _BinaryRecord(child_name, self._data, self._header, self._budget, *extent)
            start = end

    def read_values(self) -> list[Any]:
        values: list[Any] = []
        data, offset, end = self._data, self._values_offset, self._children_offset
        while offset < end:
            type_code, offset = chr(data[offset]), offset + 1
            if type_code in "SR":
                start = offset + _LENGTH.size
                offset = start + _LENGTH.unpack_from(data, offset)[0]
                values.append(data[start:offset].decode("utf-8", "replace") if offset > start else "")
            elif scalar := _SCALAR_STRUCTS.get(type_code):
                values += scalar.unpack_from(data, offset)
                offset += scalar.size
            elif (dtype := _ARRAY_DTYPES.get(type_code)) is not None:
                count, is_compressed, length = _ARRAY_HEADER.unpack_from(data, offset)
                start, offset = offset + _ARRAY_HEADER.size, offset + _ARRAY_HEADER.size + length
                self._budget.charge_bytes(size := count * dtype.itemsize)
                payload = data[start:offset]
                payload = zlib.decompressobj().decompress(payload, size + 1) if is_compressed else payload
                values.append(np.frombuffer(payload, dtype, count))
            else:
                raise FormatError(f"unknown value type code {type_code!r} at byte {offset - 1}")
        return values


@dataclass
class _TextRecord(FbxRecord):
    name: str
    _budget: MemoryBudget
    parsed_values: list[Any] = field(default_factory=list)
    child_records: list[_TextRecord] = field(default_factory=list)

    def iter_children(self, name: str | None = None) -> Iterator[FbxRecord]:
        return (record for record in self.child_records if name in (None, record.name))

    def read_values(self) -> list[Any]:
        self._budget.charge_numbers(sum(getattr(value, "size", 0) for value in self.parsed_values))
        return self.parsed_values


def _parse_text(text: str, budget: MemoryBudget) -> FbxRecord:
    stack = [current := _TextRecord("", budget)]
    for token in _TOKEN.finditer(text):
        kind, content = token.lastgroup, token[token.lastgroup or 0]
        if kind == "key":
            stack[-1].child_records.append(current := _TextRecord(content, budget))
        elif kind == "text":
            current.parsed_values.append(re.sub(r"^\w*::", "", content).replace("&quot;", '"'))  # Model::Hips
        elif kind == "array":
            items, is_integer = content.replace(",", " ").split(), not re.search("[.eEnN]", content)
            values = np.array(items, np.int64 if is_integer else float)
            # KeyAttrDataFloat is written as int32 values with the bit patterns of its floats.
            current.parsed_values.append(
                values.astype(np.int32).view(np.float32)
                if current.name == "KeyAttrDataFloat" and is_integer
                else values
            )
        elif content == "{":
            check_nesting(len(stack))
            stack.append(current)
        elif content == "}":
            stack.pop()
        elif kind:
            number_match = re.fullmatch(r"-?\d+(\.\d*)?([eE][-+]?\d+)?", content)
            current.parsed_values.append(
                content
                if not number_match
                else float(content)
                if any(number_match.groups())
                else int(content)
            )
    if len(stack) != 1:
        raise FormatError("the FBX file is truncated or corrupt: its braces are unbalanced")
    return stack[0]
