"""A body's rest segments and surface, in the form that the graphs take."""

from typing import NamedTuple

import numpy as np

from engines.common.types import Array
from engines.geometry.segments import SEGMENTS
from engines.motion import humanoid
from engines.motion.body import Body
from engines.motion.humanoid import INDEX, SPINE
from engines.motion.skin import build_skinning_matrix
from engines.motion.surface import BLEND_WIDTH, Surface

SURFACE_UNIT = BLEND_WIDTH / 2**0.5
"""In body heights. In this unit, -distance² / 2 is a surface point's blend logit with no further scaling."""


class BodyShape(NamedTuple):
    """One body, with a leading batch axis."""

    segments: Array
    """[1, segments, 3], in the T-pose and in hand lengths."""
    surface: Array
    """[1, 3 * spine bones, 2 * surface points]: maps the spine's axes to the surface points (from the upper
    chest, in surface units), and then to their normals."""
    scale: Array
    """[1, 1, 1]: surface units per hand length."""


def build_chest_matrix(body: Body) -> Array:
    """Return the skinning matrix [1, 3 * spine bones] of the upper chest, which is the graphs' origin."""
    chest = INDEX["upperChest"]
    return build_skinning_matrix(body.spine[[chest]], np.eye(len(SPINE))[[chest]], body.spine)


def build_body_shape(body: Body, surface: Surface) -> BodyShape:
    """Return `body` and its `surface` as float32 arrays."""
    unit = SURFACE_UNIT * surface.height
    points = (
        build_skinning_matrix(surface.points, surface.weights, body.spine) - build_chest_matrix(body)
    ) / unit
    normals = (surface.weights[..., None] * surface.normals[:, None]).reshape(len(points), -1)
    segments = body.offsets[humanoid.get_indices(SEGMENTS)] / body.hand_length
    fields = (segments, np.vstack([points, normals]).T, [[body.hand_length / unit]])
    return BodyShape._make(np.array([field], np.float32) for field in fields)
