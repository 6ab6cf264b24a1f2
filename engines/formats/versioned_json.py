"""Decodes the JSON files that users edit, which store their format version."""

from typing import Any

from engines.common.errors import FormatError
from engines.common.json_codec import decode_settings


def decode_versioned_json(
    data: bytes, schema: Any, version_key: str, format_name: str, max_version: int = 1
) -> Any:
    """Return `data` decoded as `schema`, or raise FormatError with `format_name` in the message.

    `version_key` is checked first, so that a newer file is reported by its version and not by a new field.
    """
    versions = range(1, max_version + 1)
    expected, message_prefix = " or ".join(map(str, versions)), f"not a version 1 {format_name}"
    fields = decode_settings(data, dict[str, Any], message_prefix)
    if (version := fields.get(version_key)) not in versions:
        received = "missing" if version is None else ascii(version)[:80]
        raise FormatError(f"{message_prefix}: {version_key} is {received}; expected {expected}")
    return decode_settings(data, schema, f"not a version {version} {format_name}")
