"""Parses a glTF 2.0 file's JSON, and decodes the arrays in its buffers."""

import base64
import struct
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import meshopt
import numpy as np

from engines.common.errors import FormatError
from engines.common.file_io import resolve_contained_file
from engines.common.json_codec import decode_json_file
from engines.common.types import Array
from engines.formats import limits
from engines.formats.gltf.draco import decode_draco
from engines.formats.gltf.schema import BufferView, Contents, Meshopt, Primitive

_COMPONENT_DTYPES = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}
_WIDTHS = {"SCALAR": 1, "VEC2": 2, "VEC3": 3, "VEC4": 4, "MAT4": 16}


class Document:
    """The glTF or GLB file `data`, whose relative URIs are resolved in `directory`."""

    def __init__(self, data: bytes, directory: Path) -> None:
        self._directory, self.budget = directory.absolute(), limits.MemoryBudget()
        text, binary = _split_glb(data) if data.startswith(b"glTF") else (data, b"")
        self.text, self._binary = text, binary
        self._buffers: dict[int, bytes] = {}
        self._decoded_views: dict[Meshopt, bytes] = {}
        # The standard lets an integer be written as 12.0.
        self.contents: Contents = decode_json_file(text, Contents, "not a glTF file", strict=False)

    def read_accessor(self, index: int) -> Array:
        """Return the rows [count, width] of accessor `index`, as floats if it is normalized."""
        accessor = self.contents.accessors[index]
        dtype = np.dtype(_COMPONENT_DTYPES[accessor.component_type])
        shape = accessor.count, _WIDTHS[accessor.type]
        self.budget.charge_numbers(shape[0] * shape[1])
        if accessor.buffer_view is not None:
            rows = self._read_rows(accessor.buffer_view, accessor.byte_offset, shape, dtype)
        else:
            rows = np.zeros(shape, dtype)
        if sparse := accessor.sparse:
            indices, values, rows = sparse.indices, sparse.values, rows.copy()
            index_dtype = np.dtype(_COMPONENT_DTYPES[indices.component_type])
            row_indices = self._read_rows(
                indices.buffer_view, indices.byte_offset, (sparse.count, 1), index_dtype
            )
            rows[row_indices[:, 0]] = self._read_rows(
                values.buffer_view, values.byte_offset, (sparse.count, shape[1]), dtype
            )
        return np.maximum(rows / np.iinfo(dtype).max, -1) if accessor.normalized else rows

    def read_geometry(self, primitive: Primitive, names: tuple[str, ...]) -> tuple[Array, list[Array]]:
        """Return the vertex indices of `primitive`, and an array [V, width] for each attribute in `names`."""
        draco = primitive.extensions.KHR_draco_mesh_compression
        if draco is None:
            attributes = [self.read_accessor(primitive.attributes[name]) for name in names]
            if primitive.indices is None:
                return np.arange(len(attributes[0])), attributes
            return self.read_accessor(primitive.indices), attributes
        mesh = decode_draco(self._read_view(self.contents.buffer_views[draco.buffer_view]), self.budget)
        return mesh.faces, [mesh.get_attribute_by_unique_id(draco.attributes[name])["data"] for name in names]

    def _read_rows(self, view_index: int, offset: int, shape: tuple[int, int], dtype: np.dtype[Any]) -> Array:
        view = self.contents.buffer_views[view_index]
        compressed = view.extensions.EXT_meshopt_compression or view.extensions.KHR_meshopt_compression
        data, start = (
            (self._decode_meshopt(compressed), 0)
            if compressed
            else (self.read_buffer(view.buffer), view.byte_offset)
        )
        strides = (view.byte_stride or shape[1] * dtype.itemsize, dtype.itemsize)
        return np.ndarray(shape, dtype, data, start + offset, strides)

    def _decode_meshopt(self, view: Meshopt) -> bytes:
        if view not in self._decoded_views:
            self.budget.charge_bytes(view.count * view.byte_stride)
            data = self._read_view(view)
            rows = meshopt.decode_gltf_buffer(data, view.count, view.byte_stride, view.mode, view.filter)
            self._decoded_views[view] = rows.tobytes()
        return self._decoded_views[view]

    def _read_view(self, view: BufferView | Meshopt) -> bytes:
        return self.read_buffer(view.buffer)[view.byte_offset : view.byte_offset + view.byte_length]

    def read_buffer(self, index: int) -> bytes:
        """Return the bytes of buffer `index`."""
        if index not in self._buffers:
            uri = self.contents.buffers[index].uri
            self._buffers[index] = self._binary if uri is None else self.read_uri(uri)
        return self._buffers[index]

    def read_uri(self, uri: str) -> bytes:
        """Return the bytes of `uri`: a data URI, or a file inside the document's directory."""
        if uri.startswith("data:"):
            return base64.b64decode(uri.partition(",")[2])
        path = resolve_contained_file(self._directory, unquote(uri))
        self.budget.charge_bytes(path.stat().st_size)
        return path.read_bytes()


def _split_glb(data: bytes) -> tuple[bytes, bytes]:
    """Return the JSON chunk and the binary chunk."""
    version, length, json_length = struct.unpack_from("<III", data.ljust(16, b"\xff"), 4)
    if len(data) < max(length, 20 + json_length):
        raise FormatError(f"the GLB is truncated: it has {len(data)} bytes, fewer than its header declares")
    if version != 2:
        raise FormatError(f"GLB version {version} is not supported, only 2")
    return data[20 : 20 + json_length], data[28 + json_length : length]
