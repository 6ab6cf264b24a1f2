"""A body's skin in the form that the retargeting graph takes: spheres for the hands, and the surface that
they must stay out of, thighs included."""

from typing import NamedTuple

import numpy as np

from engines.common.types import Array
from engines.geometry import segments as layout
from engines.geometry.body_shape import SURFACE_UNIT, BodyShape, build_body_shape
from engines.motion import humanoid
from engines.motion.body import Body
from engines.motion.humanoid import FINGERS, INDEX, SIDES, SPINE
from engines.motion.limbs import (
    FINGER_SITES,
    FOREARM_SITES,
    SPHERE_SITES,
    THIGH_DIRECTIONS,
    THIGH_FRACTIONS,
    LimbThickness,
)
from engines.motion.mirror import MIRROR_POINT
from engines.motion.rig import Rig
from engines.motion.surface import Surface

COLLISION_BONES = humanoid.get_indices([*SPINE, *(side + "UpperLeg" for side in SIDES)])
"""The bones that pose `SkinShape.collision_surface`."""
_JOINT_SPHERES = [0, 2, 4, 5]  # Of each finger's sites: those at its joints and its tip.
_TIP_RADIUS_FRACTION = 0.5  # A fingertip point is on the skin at its end, and a radius from it at its sides.


class SkinShape(NamedTuple):
    """One body, with a leading batch axis."""

    spheres: Array
    """[1, 2 * SPHERE_SITES, 10], in hand lengths: each sphere's radius, then its offset from its site with
    each component repeated 3 times."""
    point_radii: Array
    """[1, hand points, 1]: from each of both hands' points to the skin, in surface units."""
    collision_surface: Array
    """As `BodyShape.surface`, for `COLLISION_BONES`, with the thighs' points after the others."""
    neck: Array
    """[1, 1, 3]: the neck joint from the upper chest, in the T-pose and in hand lengths."""
    is_measured: Array
    """[1, 1, 1]: 1 if the surface was fitted to a mesh, and 0 if it was estimated."""


def build_sphere_matrices() -> tuple[Array, Array]:
    """Return [2 * SPHERE_SITES, segments] twice: the path matrix of both arms' sites, and the selector of the
    segment that each is on."""
    sites = [(side, site) for side in SIDES for site in SPHERE_SITES]
    start_paths = layout.build_path_matrix([side + site.start for side, site in sites])
    bones = layout.build_path_matrix([side + site.end for side, site in sites]) - start_paths
    return start_paths + bones * np.c_[[site.fraction for _, site in sites]], bones


def build_graph_shapes(
    body: Body, surface: Surface, limbs: LimbThickness, is_measured: bool
) -> tuple[Array, ...]:
    """Return the fields of the `BodyShape` and then of the `SkinShape` of a body, as float32 arrays."""
    shape, hand_length = build_body_shape(body, surface), body.hand_length
    radii, offsets = limbs.sphere_radii, limbs.sphere_offsets
    point_radii = radii[: len(FINGER_SITES)].reshape(len(FINGERS), -1)[:, _JOINT_SPHERES]
    point_radii[:, -1] *= _TIP_RADIUS_FRACTION
    wrist_radius = radii[-len(FOREARM_SITES)]
    fields = (
        np.c_[np.tile(radii, 2), np.vstack([offsets, offsets * MIRROR_POINT]).repeat(3, axis=1)],
        np.tile(np.append(wrist_radius, point_radii), 2)[:, None] * shape.scale.item(),
        _build_collision_surface(body, shape, limbs, SURFACE_UNIT * surface.height),
        body.offsets[[INDEX["neck"]]] / hand_length,
        [[is_measured]],
    )
    return (*shape, *SkinShape._make(np.array([field], np.float32) for field in fields))


def build_rig_shapes(rig: Rig) -> tuple[Array, ...]:
    """Return `build_graph_shapes` for `rig`."""
    return build_graph_shapes(rig.body, rig.surface, rig.limbs, rig.skin is not None)


def _build_collision_surface(body: Body, shape: BodyShape, limbs: LimbThickness, unit: float) -> Array:
    """Return `SkinShape.collision_surface`, without the batch axis. `unit` is the surface unit's length."""
    trunk = np.pad(shape.surface[0], ((0, 3 * len(SIDES)), (0, 0))).reshape(len(COLLISION_BONES), 3, 2, -1)
    thigh_point_count = limbs.thigh_extents.size
    thighs = np.zeros((*trunk.shape[:3], len(SIDES), thigh_point_count))
    chest_index = INDEX["upperChest"]
    thighs[:chest_index, :, 0] = -body.offsets[1 : chest_index + 1, :, None, None] / unit
    for index, (side, sign) in enumerate(humanoid.SIDE_SIGN.items()):
        hip, thigh = body.offsets[humanoid.get_indices(humanoid.list_leg_bones(side)[:2])]
        normals = np.broadcast_to(THIGH_DIRECTIONS * [sign, 1, 1], (*limbs.thigh_extents.shape, 3))
        points = (
            np.outer(THIGH_FRACTIONS, thigh)[:, None]
            + normals * limbs.thigh_extents[..., None] * body.hips_height
        )
        thighs[0, :, 0, index] += hip[:, None] / unit
        thighs[len(SPINE) + index, :, :, index] = (
            np.stack([points / unit, normals]).reshape(2, -1, 3).transpose(2, 0, 1)
        )
    matrix = np.concatenate([trunk, thighs.reshape(*trunk.shape[:3], -1)], axis=-1)
    return matrix.reshape(3 * len(COLLISION_BONES), -1)
