"""A rig's fitted surface and limbs in a hello, so that a live stream has the results that its file gives."""

from dataclasses import fields
from typing import Annotated

import numpy as np
from msgspec import Meta, Struct

from engines.common.errors import RigError
from engines.motion import quaternion as quat
from engines.motion.humanoid import SPINE
from engines.motion.limbs import AVERAGE_LIMBS, LimbThickness
from engines.motion.rig import Rig
from engines.motion.surface import SURFACE_POINT_COUNT, Surface

_MAX_MAGNITUDE = 10
_LIMB_SHAPES = [np.shape(getattr(AVERAGE_LIMBS, field.name)) for field in fields(LimbThickness)]
_LIMB_SIZES = [int(np.prod(shape)) for shape in _LIMB_SHAPES]
_SURFACE_SIZE = SURFACE_POINT_COUNT * (6 + len(SPINE))
_Number = Annotated[float, Meta(ge=-_MAX_MAGNITUDE, le=_MAX_MAGNITUDE)]


class FitMessage(Struct, forbid_unknown_fields=True):
    """Flattened arrays, each value at most 10 in magnitude."""

    surface: Annotated[list[_Number], Meta(min_length=_SURFACE_SIZE, max_length=_SURFACE_SIZE)]
    """For each point: its position in body heights, its normal, and its spine bones' weights."""
    limbs: Annotated[list[_Number], Meta(min_length=sum(_LIMB_SIZES), max_length=sum(_LIMB_SIZES))]
    """The fields of `LimbThickness`, in order."""


def to_fit_message(rig: Rig) -> FitMessage:
    """Return the surface and the limbs of `rig`."""
    surface = rig.surface
    table = np.hstack([surface.points / surface.height, surface.normals, surface.weights])
    limbs = np.concatenate([getattr(rig.limbs, field.name) for field in fields(LimbThickness)], axis=None)
    return FitMessage(
        *(values.clip(-_MAX_MAGNITUDE, _MAX_MAGNITUDE).ravel().tolist() for values in (table, limbs))
    )


def apply_fit_message(message: FitMessage, rig: Rig) -> None:
    """Give `rig`, which has a skin, the surface and the limbs in `message`, or raise RigError."""
    assert rig.skin is not None
    points, normals, weights = np.split(
        np.reshape(message.surface, (SURFACE_POINT_COUNT, -1)), [3, 6], axis=1
    )
    if not np.allclose([quat.length(normals)[:, 0], weights.sum(axis=1)], 1, atol=1e-3):
        raise RigError("the skin's fit needs unit normals, and weights that sum to 1 for each point")
    rig.surface = Surface(points * rig.skin.height, normals, weights, rig.skin.height)
    parts = np.split(np.array(message.limbs), np.cumsum(_LIMB_SIZES)[:-1])
    rig.limbs = LimbThickness(*(part.reshape(shape) for part, shape in zip(parts, _LIMB_SHAPES, strict=True)))
