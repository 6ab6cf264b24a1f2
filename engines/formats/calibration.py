"""Reads and writes a signer's calibration file."""

from pathlib import Path

import msgspec

from engines.common.errors import FormatError
from engines.common.file_io import prefix_errors, read_file, write_atomically
from engines.formats import limits
from engines.formats.versioned_json import decode_versioned_json
from engines.motion.humanoid import BONES, POINTS
from engines.tracking.calibration import SURFACE_POINT_BONES, Calibration

_MAX_RADIANS, _MAX_METRES, _MAX_LENGTH_FACTOR = 1, 1, 3


def load_calibration(path: Path) -> Calibration:
    """Read and validate the calibration file at `path`."""
    with prefix_errors(path):
        return read_calibration(read_file(path, limits.MAX_SETTINGS_BYTES))


def save_calibration(calibration: Calibration, path: Path) -> None:
    """Write `calibration` to `path` atomically, as JSON."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(msgspec.json.format(msgspec.json.encode(calibration)))


def read_calibration(data: bytes) -> Calibration:
    """Decode the calibration file `data`, and validate its version, names and value ranges."""
    calibration: Calibration = decode_versioned_json(data, Calibration, "signcast_calibration", "calibration")
    if calibration.surface_points.keys() != SURFACE_POINT_BONES.keys():
        received = ascii([*calibration.surface_points])[:200]
        raise FormatError(f"the keys of places are {received}; expected {', '.join(SURFACE_POINT_BONES)}")
    if unknown_names := (calibration.rotation_offsets.keys() - BONES) | (
        calibration.length_scales.keys() - POINTS
    ):
        raise FormatError(f"{min(unknown_names)[:80]!r} is not a VRM 1.0 bone name")
    for vectors, limit, unit in (
        (calibration.rotation_offsets, _MAX_RADIANS, "radian"),
        (calibration.surface_points, _MAX_METRES, "m"),
    ):
        for name, vector in vectors.items():
            if max(map(abs, vector)) > limit:
                raise FormatError(f"{name} has a value beyond {limit} {unit}: {vector}")
    for name, factor in calibration.length_scales.items():
        if not 1 / _MAX_LENGTH_FACTOR < factor < _MAX_LENGTH_FACTOR:
            raise FormatError(
                f"{name}'s length is scaled by {factor:g}; "
                f"expected a factor between 1/{_MAX_LENGTH_FACTOR} and {_MAX_LENGTH_FACTOR}"
            )
    return calibration
