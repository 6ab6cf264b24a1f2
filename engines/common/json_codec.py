"""Typed JSON decoding, for files and sockets."""

import json
from collections import Counter
from itertools import accumulate
from typing import Any

import msgspec

from engines.common.errors import FormatError, SigncastError
from engines.common.file_io import decode_text, sanitize_error_message
from engines.common.nesting import check_nesting

_DEPTH_CHANGES = {ord(bracket): 1 if bracket in "[{" else -1 for bracket in "[]{}"}
_NON_STRUCTURAL_BYTES = bytes(byte for byte in range(256) if byte not in b'[]{}"')


def decode_json(
    data: str | bytes, schema: Any, error_type: type[SigncastError], message_prefix: str, strict: bool = True
) -> Any:
    """Return `data` decoded as the type `schema`, or raise `error_type` with `message_prefix`.

    Unless `strict`, 12.0 is accepted as an integer, and a quoted number as a number.
    """
    try:
        return msgspec.json.decode(data, type=schema, strict=strict)
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        raise error_type(f"{message_prefix}: {sanitize_error_message(error)}") from None


def decode_json_file(data: bytes, schema: Any, message_prefix: str, strict: bool = True) -> Any:
    """As `decode_json`, but raise FormatError, and limit nesting so that a writer can traverse the result."""
    decoded = decode_json(decode_text(data), schema, FormatError, message_prefix, strict)
    delimiters = data.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _NON_STRUCTURAL_BYTES)
    brackets = b"".join(delimiters.split(b'"')[::2])
    check_nesting(max(accumulate(map(_DEPTH_CHANGES.__getitem__, brackets)), default=0))
    return decoded


def decode_settings(data: bytes, schema: Any, message_prefix: str) -> Any:
    """As `decode_json_file`, but reject duplicate keys, which are mistakes in a file that users edit."""

    def reject_duplicate_keys(pairs: list[tuple[str, Any]]) -> None:
        for key, count in Counter(key for key, _ in pairs).most_common(1):
            if count > 1:
                raise FormatError(f"{message_prefix}: duplicate key {key[:80]!r}")

    decoded = decode_json_file(data, schema, message_prefix)
    json.loads(decode_text(data), object_pairs_hook=reject_duplicate_keys, parse_int=float)
    return decoded
