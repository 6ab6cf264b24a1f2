"""Reads and writes map files, in which a user assigns joint names to bones, and meanings to blend shapes."""

from collections.abc import Iterable
from pathlib import Path
from typing import Literal

import msgspec

from engines.face.semantics import FaceTable
from engines.formats.versioned_json import decode_versioned_json
from engines.motion.bone_names import disambiguate_names
from engines.motion.humanoid import BONES
from engines.motion.rig import Rig


class MapFile(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    """The contents of a map file. Version 2 adds `face`."""

    signcast_map: Literal[1, 2]
    bones: dict[str, str | None] = {}
    """The joint name of each listed bone; None marks an absent bone."""
    face: FaceTable = {}

    def __post_init__(self) -> None:
        if self.face and self.signcast_map == 1:
            raise ValueError("`face` needs a signcast_map of 2, not 1")


def get_sidecar_path(path: Path) -> Path:
    """Return the path of the default map file for the rig or clip file at `path`."""
    return path.with_name(path.name + ".map.json")


def read_map_file(data: bytes) -> MapFile:
    """Return the contents of the map file `data`, or raise FormatError."""
    contents: MapFile = decode_versioned_json(data, MapFile, "signcast_map", "bone map", max_version=2)
    return contents


def write_map_file(rig: Rig, curve_names: Iterable[str] = ()) -> bytes:
    """Return a map file with every humanoid bone of `rig`, and each shape or curve of an unknown name.

    It has version 1 if there is no such name among the rig's blend shapes and `curve_names`.
    """
    names = disambiguate_names(rig.names)
    bones = {bone: names[rig.bones[bone]] if bone in rig.bones else None for bone in BONES}
    semantics, face_names = rig.face_semantics, [*rig.face_names, *curve_names]
    face: FaceTable = {name: {} for name in face_names if semantics.get_meaning(name).origin != "name"}
    face |= semantics.export_table(face_names)
    return msgspec.json.format(msgspec.json.encode(MapFile(2 if face else 1, bones, face))) + b"\n"
