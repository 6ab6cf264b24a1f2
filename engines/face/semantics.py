"""The meaning of each of a rig's blend shapes: from its map file, else its name, else its geometry."""

import logging
from collections.abc import Callable, Iterable, Sequence
from copy import copy
from typing import Any

import numpy as np

from engines.common.errors import FormatError, RigError
from engines.common.file_io import wrap_parse_errors
from engines.common.types import Array
from engines.face.geometry_match import match_shapes
from engines.face.landmarks import FaceLandmarks, find_landmarks
from engines.face.meaning import ShapeMeaning
from engines.face.mesh import FaceMesh
from engines.face.name_match import match_name

log = logging.getLogger("signcast")
FaceTable = dict[str, dict[str, float] | str]
"""By blend shape name: its weights by channel or ARKit name, or the name of the shape that it is part of."""
_UNKNOWN = ShapeMeaning({}, "none", 0.0)


class FaceSemantics:
    """Looks up meanings. The meshes are read and matched once, when an unknown name is first looked up.

    Args:
        names: the blend shapes that the meshes have.
        read_meshes: yields the meshes in the rest pose.
        upright: the rotation matrix [3, 3] from the meshes' axes to Y up, facing +Z.
    """

    def __init__(
        self,
        names: Sequence[str] = (),
        read_meshes: Callable[[], Iterable[FaceMesh]] | None = None,
        upright: Array | None = None,
    ) -> None:
        self._names, self._read_meshes = frozenset(names), read_meshes
        self._upright = np.eye(3) if upright is None else upright
        self._overrides: dict[str, ShapeMeaning] = {}
        self._matches: dict[str, ShapeMeaning] | None = None
        self._fallback: FaceSemantics | None = None

    def __bool__(self) -> bool:
        return bool(self._names or self._overrides or self._fallback)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_matches": self._match_geometry(), "_read_meshes": None}

    def __copy__(self) -> FaceSemantics:
        result = FaceSemantics()
        vars(result).update(vars(self))
        return result

    def get_meaning(self, name: str) -> ShapeMeaning:
        """Return the meaning of the blend shape or face curve `name`. Its weights are empty if unknown."""
        meaning = self._find_meaning(name)
        if not meaning.part_of:
            return meaning
        return meaning._replace(weights=self._find_meaning(meaning.part_of).weights)

    def export_table(self, names: Iterable[str] | None = None) -> FaceTable:
        """Return the meanings of those of `names` (by default, all) that the name alone does not give."""
        if names is None:
            names = [*self._overrides, *sorted(self._names)]
            names += self._fallback.export_table() if self._fallback else []
        meanings = {name: self.get_meaning(name) for name in names}
        return {
            name: meaning.part_of or meaning.to_arkit_names()
            for name, meaning in meanings.items()
            if meaning.origin == "map" or (meaning.origin == "geometry" and meaning.weights)
        }

    def with_overrides(self, table: FaceTable) -> FaceSemantics:
        """Return a copy in which `table` overrides names and geometry. Raise RigError if it is invalid."""
        result = copy(self)
        result._overrides = self._overrides | {
            name: ShapeMeaning.from_map_entry(name, weights) for name, weights in table.items()
        }
        for name, main_name in table.items():
            if isinstance(main_name, str) and isinstance(table.get(main_name), str):
                raise RigError(
                    f"the face map gives {name[:80]!r} as a part of {main_name[:80]!r}, which is a part too: "
                    "expected the name of a main shape"
                )
        return result

    def with_fallback(self, fallback: FaceSemantics) -> FaceSemantics:
        """Return a copy that looks up in `fallback` the names that it has no shape or override for."""
        if not self:
            return fallback
        result = copy(self)
        result._fallback = fallback
        return result

    def read_mesh(self) -> FaceMesh | None:
        """Return the face with Y up, facing +Z, or None if there is none. An invalid mesh is logged."""
        if self._read_meshes is None:
            return None
        try:
            with wrap_parse_errors("a blend shape is invalid"), np.errstate(all="ignore"):
                mesh = FaceMesh.join(self._read_meshes())
                mesh = mesh.transform(lambda vertices: vertices @ self._upright.T)
            mesh.validate()
        except FormatError as error:
            log.warning("Blend shapes are matched only by name: %s", error)
            return None
        return mesh

    def locate_landmarks(self) -> FaceLandmarks | None:
        """Return the eyes and the mouth in `read_mesh`, or None if its shapes do not show them."""
        mesh = self.read_mesh()
        return find_landmarks(mesh) if mesh else None

    def release_mesh(self) -> None:
        """Match the shapes if any name is unknown, and release the file's data."""
        self._matches, self._read_meshes = self._match_geometry(), None
        if self._fallback:
            self._fallback.release_mesh()

    def _find_meaning(self, name: str) -> ShapeMeaning:
        if meaning := self._overrides.get(name) or match_name(name):
            return meaning
        if name in self._names:
            return self._match_geometry().get(name, _UNKNOWN)
        return self._fallback.get_meaning(name) if self._fallback else _UNKNOWN

    def _match_geometry(self) -> dict[str, ShapeMeaning]:
        if self._matches is None:
            has_unknown_name = any(not match_name(name) for name in self._names - self._overrides.keys())
            mesh = self.read_mesh() if has_unknown_name else None
            self._matches = match_shapes(mesh) if mesh else {}
        return self._matches
