"""OSC packets. Bundles and headers are parsed here, for speed; python-osc handles general arguments."""

import re
import struct
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from msgspec import Struct
from pythonosc.osc_message import OscMessage, ParseError
from pythonosc.osc_message_builder import OscMessageBuilder

from realtime.protocols.types import StreamError

MAX_DATAGRAM_BYTES = 1199
MAX_NESTING = 8
BUNDLE_PREFIX = b"#bundle\0"
_IMMEDIATE_BUNDLE = BUNDLE_PREFIX + struct.pack(">Q", 1)
_ELEMENT_SIZE = struct.Struct(">I")
# The address, the type tags and, if the first argument is a string, that string.
_HEADER = re.compile(rb"/[^\0]*+\0++(?:,s[^\0]*+\0++[^\0]*+\0|,[^\0]*+\0++)?")
_ADDRESS_AND_TYPES = re.compile(rb"([^\0]*)\0+(?:,([^\0]*))?")
_READABLE_TYPES = re.compile(r"[ihfdsbrmtTFN]*")
_MAX_CACHED_HEADER_BYTES = 1024


class MessageHeader(Struct, frozen=True, gc=False):
    """The part of a message that a sender repeats in every frame."""

    address: str
    types: str
    name: str | None
    """The first argument, if it is a string and the header is well formed."""
    arguments_offset: int | None
    """The byte offset of the first argument; None if the header is not padded as OSC requires."""
    values_offset: int
    """The byte offset of the argument after `name`; 0 if there is no `name`."""


class RawMessage(Struct, gc=False):
    """A message whose arguments are parsed on demand, so that ignored addresses cannot fail."""

    header: MessageHeader
    data: bytes

    def get_name(self) -> str:
        """Return the first argument, or raise StreamError if it is not a string."""
        if (name := self.header.name) is None:
            raise StreamError(f"{self.header.address[:80]!r} expects the stream's name as its first argument")
        return name

    def check_types(self, *patterns: str) -> None:
        """Raise StreamError unless the type tags start with one of `patterns`, and all are supported."""
        address, types = self.header.address, self.header.types
        if not types.startswith(patterns) or not _READABLE_TYPES.fullmatch(types):
            raise StreamError(
                f"{address[:80]!r} expects arguments {' or '.join(patterns)}, not {types[:40]!r}"
            )

    def parse_arguments(self, *patterns: str) -> list[Any]:
        """Return all the arguments, after `check_types(*patterns)`."""
        self.check_types(*patterns)
        try:
            return OscMessage(self.data).params
        except ParseError, ValueError, OverflowError:
            raise self.build_truncation_error() from None

    def build_truncation_error(self) -> StreamError:
        """Return the error for data that does not match the type tags."""
        return StreamError(f"{self.header.address[:80]!r} is truncated or damaged ({len(self.data)} bytes)")


def read_messages(datagram: bytes) -> list[RawMessage]:
    """Return the messages of a message or a bundle, in order."""
    return [parse_message(datagram[start:end]) for start, end in find_spans(datagram, 0, len(datagram))]


def find_spans(datagram: bytes, start: int, end: int, depth: int = 0) -> list[tuple[int, int]]:
    """Return the start and end offsets of each message in the packet at `datagram[start:end]`.

    python-osc's bundle parser is not used, since it loops forever on a negative size.
    """
    if not datagram.startswith(BUNDLE_PREFIX, start, end):
        return [(start, end)]
    if depth == MAX_NESTING:
        raise StreamError(f"bundles are nested more than {MAX_NESTING} deep")
    spans, offset = [], start + len(_IMMEDIATE_BUNDLE)
    while offset < end:
        start = offset + 4
        if start > end or (offset := start + _ELEMENT_SIZE.unpack_from(datagram, offset)[0]) > end:
            raise StreamError(f"an OSC bundle is truncated: its element at byte {start} extends past {end}")
        if start < offset and datagram[start] == BUNDLE_PREFIX[0]:
            spans += find_spans(datagram, start, offset, depth + 1)
        else:
            spans.append((start, offset))
    return spans


def parse_message(data: bytes) -> RawMessage:
    """Parse the header of the single message in `data`."""
    if not (match := _HEADER.match(data)):
        raise StreamError(f"not an OSC message or bundle: it starts with {data[:16]!r}")
    prefix = match[0]
    is_cacheable = len(prefix) < _MAX_CACHED_HEADER_BYTES
    return RawMessage(_parse_header(prefix) if is_cacheable else _parse_header.__wrapped__(prefix), data)


@lru_cache(8192)
def _parse_header(prefix: bytes) -> MessageHeader:
    match = _ADDRESS_AND_TYPES.match(prefix)
    assert match
    address, types = match[1], match[2] or b""
    expected = _pad_string(address) + _pad_string(b"," + types)
    name, arguments_offset, values_offset = None, None, 0
    if prefix.startswith(expected):
        arguments_offset = len(expected)
        text, terminator, _ = prefix[arguments_offset:].partition(b"\0")
        if types.startswith(b"s") and terminator:
            name, values_offset = text.decode(errors="replace"), arguments_offset + len(_pad_string(text))
    return MessageHeader(
        address.decode("latin-1"), types.decode("latin-1"), name, arguments_offset, values_offset
    )


def _pad_string(text: bytes) -> bytes:
    return text + bytes(4 - len(text) % 4)


def build_message(address: str, types: str = "", *arguments: Any) -> bytes:
    """Encode one message, with one type tag in `types` for each of `arguments`."""
    builder = OscMessageBuilder(address)
    for tag, argument in zip(types, arguments, strict=True):
        builder.add_arg(argument, tag)
    return builder.build().dgram


def pack_bundles(messages: Iterable[bytes]) -> list[bytes]:
    """Bundle `messages`, in order, into the fewest datagrams of at most `MAX_DATAGRAM_BYTES`."""
    datagrams: list[bytes] = []
    for message in messages:
        element = len(message).to_bytes(4) + message
        if not datagrams or len(datagrams[-1]) + len(element) > MAX_DATAGRAM_BYTES:
            datagrams.append(_IMMEDIATE_BUNDLE)
        datagrams[-1] += element
    return datagrams
