"""The meshes of a face, with the displacements of their blend shapes."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from engines.common.errors import FormatError
from engines.common.types import Array

_MAX_LENGTH = 1e9
_NOISE_FRACTION = 0.01  # Of a shape's largest displacement. Exporters write rounding noise to every vertex.


class BlendShape(NamedTuple):
    """The vertex `indices` [N] that a blend shape moves, and their `deltas` [N, 3] at a weight of 1."""

    indices: Array
    deltas: Array


@dataclass(frozen=True, eq=False)
class FaceMesh:
    """Rest `vertices` [V, 3], `triangles` [F, 3] (only for pictures, so F may be 0) and shapes by name."""

    vertices: Array
    triangles: Array
    shapes: Mapping[str, BlendShape]

    @classmethod
    def join(cls, parts: Iterable[FaceMesh]) -> FaceMesh:
        """Return the concatenation of `parts`. Shapes of the same name become one shape, without noise."""
        vertices, triangles, vertex_count = [np.zeros((0, 3))], [np.zeros((0, 3), int)], 0
        shape_parts: dict[str, list[BlendShape]] = defaultdict(list)
        for part in parts:
            vertices.append(part.vertices)
            triangles.append(part.triangles + vertex_count)
            for name, (indices, deltas) in part.shapes.items():
                shape_parts[name].append(BlendShape(indices + vertex_count, deltas))
            vertex_count += len(part.vertices)
        shapes = {
            name: remove_noise(*map(np.concatenate, zip(*pieces, strict=True)))
            for name, pieces in shape_parts.items()
        }
        return cls(np.vstack(vertices), np.vstack(triangles), shapes)

    def transform(self, transform_vertices: Callable[[Array], Array]) -> FaceMesh:
        """Return this mesh deformed by `transform_vertices`, which is affine for each vertex [V, 3]."""
        vertices = transform_vertices(self.vertices)
        linear = np.stack([transform_vertices(self.vertices + axis) - vertices for axis in np.eye(3)], -1)
        shapes = {
            name: BlendShape(indices, np.matvec(linear[indices], deltas))
            for name, (indices, deltas) in self.shapes.items()
        }
        return FaceMesh(vertices, self.triangles, shapes)

    def validate(self) -> None:
        """Raise FormatError unless all values are finite and below 1e9, and all indices are of vertices."""
        if not (np.abs(self.vertices) < _MAX_LENGTH).all():
            raise FormatError(f"a face mesh has a vertex that is NaN or beyond {_MAX_LENGTH:g}")
        for name, (indices, deltas) in self.shapes.items():
            if len(indices) != len(deltas) or not ((indices >= 0) & (indices < len(self.vertices))).all():
                raise FormatError(
                    f"blend shape {name!r} needs a delta for each index, and indices below "
                    f"{len(self.vertices)}, the vertex count"
                )
            if not (np.abs(deltas) < _MAX_LENGTH).all():
                raise FormatError(f"blend shape {name!r} has a delta that is NaN or beyond {_MAX_LENGTH:g}")

    def deform_vertices(self, weights: Mapping[str, float]) -> Array:
        """Return the vertices [V, 3] with the shape `weights` applied. Unknown names are ignored."""
        vertices = self.vertices.copy()
        for name in weights.keys() & self.shapes.keys():
            vertices[self.shapes[name].indices] += weights[name] * self.shapes[name].deltas
        return vertices


def remove_noise(indices: Array, deltas: Array) -> BlendShape:
    """Return the shape of `indices` [N] and `deltas` [N, 3] without its negligible displacements."""
    squared_lengths = np.einsum("vc,vc->v", deltas, deltas, dtype=float)
    is_moved = squared_lengths > _NOISE_FRACTION**2 * squared_lengths.max(initial=0)
    return BlendShape(indices[is_moved], deltas[is_moved])
