"""Parses VMC bundles with cached layouts: a sender repeats a few, in which only the values change."""

import struct
from itertools import groupby
from typing import NamedTuple

from msgspec import Struct

from realtime.protocols import osc
from realtime.protocols.osc import RawMessage
from realtime.protocols.vmc import VALUE_TYPES

_MAX_DATAGRAM_SIZES, _MAX_LAYOUTS_PER_SIZE = 256, 8


class VmcRun(Struct):
    """Consecutive messages at one of the addresses in `VALUE_TYPES`, with distinct names."""

    address: str
    names: tuple[str, ...]
    values: tuple[bytes, ...]
    """The big-endian float32 arguments that follow each name."""


class _RunLayout(NamedTuple):
    address: str
    names: tuple[str, ...]
    fields: slice


class _BundleLayout(NamedTuple):
    fields: struct.Struct
    """Splits a datagram into two fields a message: constant bytes, and then variable bytes."""
    constants: tuple[bytes, ...]
    parts: list[_RunLayout | slice]
    """A slice is the span in the datagram of a message that is parsed each time."""


class VmcLayoutCache:
    """A bounded cache of bundle layouts, which any number of senders can share."""

    def __init__(self) -> None:
        self._layouts_by_size: dict[int, list[_BundleLayout]] = {}

    def read(self, datagram: bytes) -> list[RawMessage] | list[RawMessage | VmcRun]:
        """Return what `osc.read_messages` does, except that a VMC bundle's values are grouped into runs."""
        if not datagram.startswith(b"/VMC/", 20) or not datagram.startswith(osc.BUNDLE_PREFIX):
            return osc.read_messages(datagram)
        layouts = self._layouts_by_size.get(len(datagram), [])
        for layout in layouts:
            fields = layout.fields.unpack_from(datagram)
            if fields[::2] == layout.constants:
                break
        else:
            layout = _compile_layout(datagram)
            fields = layout.fields.unpack_from(datagram)
            if len(self._layouts_by_size) >= _MAX_DATAGRAM_SIZES:
                self._layouts_by_size.clear()
            self._layouts_by_size[len(datagram)] = [layout, *layouts[: _MAX_LAYOUTS_PER_SIZE - 1]]
        return [
            osc.parse_message(datagram[part])
            if isinstance(part, slice)
            else VmcRun(part.address, part.names, fields[part.fields])
            for part in layout.parts
        ]


def _compile_layout(datagram: bytes) -> _BundleLayout:
    spans = [slice(*span) for span in osc.find_spans(datagram, 0, len(datagram))]
    messages = [(span, osc.parse_message(datagram[span])) for span in spans]
    parts: list[_RunLayout | slice] = []
    formats: list[str] = []
    offset = 0
    for address, group in groupby(messages, lambda pair: _get_run_address(pair[1])):
        members = list(group)
        names = tuple(message.get_name() for _, message in members) if address else ()
        is_run = len({name.lower() for name in names}) == len(members)
        if is_run:
            parts.append(
                _RunLayout(address, names, slice(len(formats) + 1, len(formats) + 2 * len(names), 2))
            )
        for span, message in members:
            constant_size = message.header.values_offset if is_run else message.header.arguments_offset
            variable_start = span.start + (constant_size or len(message.data))
            formats += [f"{variable_start - offset}s", f"{span.stop - variable_start}s"]
            parts += [] if is_run else [span]
            offset = span.stop
    fields = struct.Struct("".join([*formats, f"{len(datagram) - offset}s"]))
    return _BundleLayout(fields, fields.unpack(datagram)[::2], parts)


def _get_run_address(message: RawMessage) -> str:
    """Return the address if `message` holds exactly the arguments in `VALUE_TYPES`, and "" otherwise."""
    header = message.header
    is_exact = header.name and len(message.data) == header.values_offset + 4 * (len(header.types) - 1)
    return header.address if is_exact and header.types == VALUE_TYPES.get(header.address) else ""
