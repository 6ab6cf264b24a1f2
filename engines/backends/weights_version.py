"""The format version in a weights file's metadata. Reading it needs neither PyTorch nor safetensors."""

from pathlib import Path
from typing import Literal

import msgspec

from engines.common.errors import FormatError

NetworkName = Literal["retarget", "style"]
# The last is the one that is written. Style version 2 has the same parameters, and a graph with other inputs.
_VERSIONS: dict[NetworkName, list[str]] = {"retarget": ["1"], "style": ["1", "2"]}
_LENGTH_BYTES = 8  # A safetensors file starts with its JSON header's length, in little-endian order.
_MAX_HEADER_BYTES = 1 << 20


class _SafetensorsHeader(msgspec.Struct):
    metadata: dict[str, str] = msgspec.field(name="__metadata__", default_factory=dict)


def build_weights_metadata(network_name: NetworkName) -> dict[str, str]:
    """Return the safetensors metadata that identifies `network_name` and the format version."""
    return {f"signcast.{network_name}": _VERSIONS[network_name][-1]}


def read_weights_version(weights: Path, network_name: NetworkName) -> int:
    """Return the version of the file `weights`. Raise FormatError unless it is for `network_name`, and has an
    accepted version."""
    expected = f"expected a file that `signcast train {network_name}` wrote"
    try:
        with weights.open("rb") as file:
            header_size = min(int.from_bytes(file.read(_LENGTH_BYTES), "little"), _MAX_HEADER_BYTES)
            header = msgspec.json.decode(file.read(header_size), type=_SafetensorsHeader)
    except OSError as error:
        raise FormatError(f"{weights}: cannot read the weights: {error.strerror}") from None
    except msgspec.DecodeError, UnicodeDecodeError:
        raise FormatError(f"{weights}: not a safetensors file; {expected}") from None
    (key,) = build_weights_metadata(network_name)
    if key not in header.metadata:
        raise FormatError(f"{weights}: its metadata has no {key!r} version; {expected}")
    if header.metadata[key] not in _VERSIONS[network_name]:
        raise FormatError(
            f"{weights}: unsupported weights version {header.metadata[key]!r}; "
            f"this Signcast accepts version {' or '.join(map(repr, _VERSIONS[network_name]))}"
        )
    return int(header.metadata[key])
