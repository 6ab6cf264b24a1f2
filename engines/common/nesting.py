"""The nesting limit of recursive file formats."""

from engines.common.errors import FormatError

MAX_NESTING = 64
"""The maximum depth of JSON arrays and objects, and of a text FBX's records."""


def check_nesting(depth: int) -> None:
    """Raise FormatError if `depth` exceeds `MAX_NESTING`."""
    if depth > MAX_NESTING:
        raise FormatError(f"the data is nested more than {MAX_NESTING} deep (depth {depth})")
