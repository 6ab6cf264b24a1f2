"""Assembles a GLB file from JSON objects, arrays and animation channels."""

import json
import mimetypes
import struct
from typing import Any

import numpy as np

from engines.common.file_io import wrap_parse_errors
from engines.common.types import Array
from engines.formats.gltf.animation import STANDALONE_KEY
from engines.formats.gltf.document import Document
from engines.formats.scene import extract_rotation
from engines.motion import quaternion as quat
from engines.motion.clip import Clip

Json = dict[str, Any]
ARRAY_BUFFER, ELEMENT_ARRAY_BUFFER = 34962, 34963
_ACCESSOR_TYPES = {1: "SCALAR", 3: "VEC3", 4: "VEC4", 16: "MAT4"}
_COMPONENT_TYPES = {"<f4": 5126, "<u4": 5125, "<u2": 5123}
_MESHOPT_EXTENSIONS = ("EXT_meshopt_compression", "KHR_meshopt_compression")


class GlbBuilder:
    """A GLB file under construction. `contents` is its root JSON object."""

    def __init__(self, contents: Json | None = None) -> None:
        self.contents: Json = contents or {"asset": {"version": "2.0", "generator": "Signcast"}}
        self._binary = bytearray()
        self._animation: Json = {"channels": [], "samplers": []}
        self._time_accessor = 0

    @classmethod
    @wrap_parse_errors("a buffer or an image of the rig's glTF file is invalid")
    def from_document(cls, document: Document) -> GlbBuilder:
        """Return a copy of `document` with every buffer and image embedded, so that it is self-contained."""
        builder = cls(json.loads(document.text.decode("utf-8-sig")))
        buffers: list[Json] = [{}]
        relocations = []  # For each original buffer: its new buffer index and byte offset.
        for index, buffer in enumerate(builder.contents.get("buffers", [])):
            if buffer.get("uri") is not None or (index == 0 and document.read_buffer(0)):
                relocations.append((0, builder._append_bytes(document.read_buffer(index))))
            else:  # meshopt's fallback buffer, which has no data
                relocations.append((len(buffers), 0))
                buffers.append(buffer)
        builder.contents["buffers"] = buffers
        for view in builder.contents.get("bufferViews", []):
            for byte_range in (view, *filter(None, map(view.get("extensions", {}).get, _MESHOPT_EXTENSIONS))):
                byte_range["buffer"], start = relocations[int(byte_range["buffer"])]
                byte_range["byteOffset"] = start + byte_range.get("byteOffset", 0)
        for image in builder.contents.get("images", []):
            if uri := image.pop("uri", None):
                image.setdefault("mimeType", mimetypes.guess_type(uri)[0] or "image/png")
                image["bufferView"] = builder._add_view(document.read_uri(uri))
        return builder

    def add_object(self, collection: str, item: Json) -> int:
        """Append `item` to the top-level array `collection`, such as "nodes", and return its index."""
        self.contents.setdefault(collection, []).append(item)
        return len(self.contents[collection]) - 1

    def add_accessor(
        self, rows: Array, dtype: str = "<f4", has_bounds: bool = False, target: int | None = None
    ) -> int:
        """Store `rows` [count, ...] as `dtype`, and return the accessor index.

        `has_bounds` adds `min` and `max`; `target` is the buffer view's GPU buffer type.
        """
        rows = rows.astype(dtype).reshape(len(rows), -1)
        accessor = {
            "bufferView": self._add_view(rows.tobytes(), target),
            "componentType": _COMPONENT_TYPES[dtype],
            "count": len(rows),
            "type": _ACCESSOR_TYPES[rows.shape[1]],
        }
        bounds = {"min": rows.min(axis=0).tolist(), "max": rows.max(axis=0).tolist()} if has_bounds else {}
        return self.add_object("accessors", accessor | bounds)

    def add_sparse_accessor(self, rows: Array) -> int:
        """Store the non-zero rows of `rows` [count, 3], such as a morph target; return the accessor index."""
        rows, indices = rows.astype("<f4"), np.flatnonzero(rows.any(axis=1)).astype("<u4")
        accessor: Json = {"componentType": _COMPONENT_TYPES["<f4"], "count": len(rows), "type": "VEC3"}
        accessor |= {"min": rows.min(axis=0).tolist(), "max": rows.max(axis=0).tolist()}
        if len(indices):
            accessor["sparse"] = {
                "count": len(indices),
                "indices": {
                    "bufferView": self._add_view(indices.tobytes()),
                    "componentType": _COMPONENT_TYPES["<u4"],
                },
                "values": {"bufferView": self._add_view(rows[indices].tobytes())},
            }
        return self.add_object("accessors", accessor)

    def start_animation(self, clip: Clip, name: str) -> None:
        """Add an empty animation with the frame times of `clip`. It is the first, which is the default."""
        self._time_accessor = self.add_accessor(np.arange(len(clip)) / clip.fps, has_bounds=True)
        self.contents.setdefault("animations", []).insert(0, self._animation)
        self._animation["name"] = name
        if len(self.contents["animations"]) > 1:
            self._animation["extras"] = {STANDALONE_KEY: True}

    def add_channel(self, node: int, path: str, values: Array) -> None:
        """Animate the property `path` of `node` with `values` [T, width], or [T * targets] for weights."""
        if path == "rotation":  # q and -q are the same rotation, but some players interpolate the long arc.
            signs = np.cumprod(np.where(np.vecdot(values[1:], values[:-1]) < 0, -1, 1))
            values = quat.normalize(values) * np.append(1, signs)[:, None]
        target = self.contents["nodes"][node]
        if matrix := target.pop("matrix", None):  # glTF forbids `matrix` on an animated node.
            matrix = np.reshape(matrix, (4, 4)).T
            target |= {"translation": matrix[:3, 3].tolist(), "rotation": extract_rotation(matrix).tolist()}
            target["scale"] = quat.length(matrix[:3, :3].T)[:, 0].tolist()
        samplers = self._animation["samplers"]
        self._animation["channels"].append({"sampler": len(samplers), "target": {"node": node, "path": path}})
        samplers.append({"input": self._time_accessor, "output": self.add_accessor(values)})

    def to_bytes(self) -> bytes:
        """Return the encoded GLB file."""
        if self._binary:
            fallback_buffers = self.contents.get("buffers", [])[1:]
            self.contents["buffers"] = [{"byteLength": len(self._binary)}, *fallback_buffers]
        elif self.contents.get("buffers") == [{}]:
            del self.contents["buffers"]
        text = json.dumps(self.contents, separators=(",", ":")).encode()
        chunks = [(b"JSON", text + b" " * (-len(text) % 4)), (b"BIN\0", bytes(self._binary))]
        body = b"".join(struct.pack("<I", len(data)) + tag + data for tag, data in chunks if data)
        return b"glTF" + struct.pack("<II", 2, 12 + len(body)) + body

    def _add_view(self, data: bytes, target: int | None = None) -> int:
        view = {"buffer": 0, "byteOffset": self._append_bytes(data), "byteLength": len(data)}
        return self.add_object("bufferViews", view | ({"target": target} if target else {}))

    def _append_bytes(self, data: bytes) -> int:
        start = len(self._binary)
        self._binary += data + bytes(-len(data) % 4)
        return start
