"""Draws a face with each of its blend shapes, labelled with the shape's meaning."""

from collections.abc import Mapping

import numpy as np
from PIL import Image, ImageDraw

from engines.common.errors import RigError
from engines.face.landmarks import find_landmarks
from engines.face.meaning import ShapeMeaning
from engines.face.mesh import FaceMesh
from engines.motion.rig import Rig
from engines.visualization.renderer import rasterize_mesh, tile_images

_COLUMN_COUNT, _MAX_SHAPES = 8, 256
_TILE_PIXELS, _LABEL_PIXELS = 220, 34
_SKIN_COLOUR, _MOVED_COLOUR = np.array([215, 205, 198]), np.array([240, 130, 40])
_VIEW_SIZE_MM, _VIEW_DROP_MM = 200, 35


class FaceRenderer:
    """Renders `mesh`, which has Y up and faces +Z, from the front."""

    def __init__(self, mesh: FaceMesh) -> None:
        self._mesh = mesh
        if landmarks := find_landmarks(mesh):
            self._view_size = _VIEW_SIZE_MM / landmarks.millimetres_per_unit
            self._centre = landmarks.origin - [0, _VIEW_DROP_MM / landmarks.millimetres_per_unit, 0]
        else:
            moved = mesh.vertices[np.concatenate([shape.indices for shape in mesh.shapes.values()])]
            self._view_size = 1.5 * float(np.ptp(moved, axis=0).max()) or 1.0
            self._centre = (moved.min(axis=0) + moved.max(axis=0)) / 2
        is_in_view = (np.abs(mesh.vertices - self._centre)[:, :2] < 0.6 * self._view_size).all(axis=1)
        self._triangles = mesh.triangles[is_in_view[mesh.triangles].any(axis=1)]

    def render_face(
        self, weights: Mapping[str, float], pixels: int = _TILE_PIXELS, highlight: bool = False
    ) -> Image.Image:
        """Return an image, `pixels` square, with the shape `weights`. `highlight` colours what they move."""
        vertices = self._mesh.deform_vertices(weights)
        distances = np.linalg.norm(vertices - self._mesh.vertices, axis=1, keepdims=True) * highlight
        colours = _SKIN_COLOUR + (_MOVED_COLOUR - _SKIN_COLOUR) * distances / (distances.max() or 1)
        view_vertices = (vertices - self._centre) / self._view_size
        return Image.fromarray(rasterize_mesh(view_vertices, self._triangles, colours, 2 * pixels)).reduce(2)


def render_face_sheet(rig: Rig) -> Image.Image:
    """Return a grid of the neutral face of `rig` and each blend shape, or raise RigError if it has none."""
    mesh = rig.face_semantics.read_mesh()
    if mesh is None or not any(len(shape.indices) for shape in mesh.shapes.values()):
        raise RigError("a face picture needs a mesh with blend shapes, and this file has none")
    renderer = FaceRenderer(mesh)
    tiles = [_add_label(renderer.render_face({}), "neutral", "", "black")]
    for name in [*mesh.shapes][:_MAX_SHAPES]:
        meaning = rig.face_semantics.get_meaning(name)
        image = renderer.render_face({name: 1}, highlight=True)
        tiles.append(_add_label(image, name, _format_label(meaning), "black" if meaning.weights else "red"))
    tiles += [Image.new("RGB", tiles[0].size, "white")] * (-len(tiles) % _COLUMN_COUNT)
    return tile_images([tiles[i : i + _COLUMN_COUNT] for i in range(0, len(tiles), _COLUMN_COUNT)])


def _format_label(meaning: ShapeMeaning) -> str:
    if not meaning.weights:
        return "unmapped" + (f" ({meaning.candidate}?)" if meaning.candidate else "")
    return f"{meaning.confidence:.0%} " + " + ".join(meaning.to_arkit_names())


def _add_label(image: Image.Image, name: str, label: str, colour: str) -> Image.Image:
    tile = Image.new("RGB", (image.width, image.height + _LABEL_PIXELS), "white")
    tile.paste(image)
    draw = ImageDraw.Draw(tile)
    draw.text((3, image.height + 1), ascii(name[-36:])[1:-1], "black", font_size=11)
    draw.text((3, image.height + 15), label, colour, font_size=13)
    return tile
