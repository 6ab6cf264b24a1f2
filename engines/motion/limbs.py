"""The thickness of a body's hands, forearms and thighs: measured on its mesh, or an average adult's."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from engines.common.types import Array
from engines.motion import humanoid
from engines.motion import quaternion as quat
from engines.motion.body import Body
from engines.motion.humanoid import FINGERS, INDEX
from engines.motion.skin import Mesh, Skin


class SphereSite(NamedTuple):
    """The nominal centre of a sphere: at `fraction` of the way along a bone. The names have no side."""

    start: str
    end: str
    fraction: float
    average_radius: float
    """In hand lengths."""

    @property
    def is_tip(self) -> bool:
        """Whether it is at a fingertip."""
        return self.end.endswith("Tip") and self.fraction == 1


_AVERAGE_FINGER_RADII = {"Thumb": (0.085, 0.055, 0.045), "Little": (0.048, 0.04, 0.034)}
FINGER_SITES = [
    SphereSite(points[bone], points[bone + 1], fraction, radii[bone])
    for finger in FINGERS
    for points in [humanoid.list_finger_points("", finger)]
    for radii in [_AVERAGE_FINGER_RADII.get(finger, (0.055, 0.046, 0.04))]
    for bone, fraction in ((0, 0.1), (0, 0.55), (1, 0.0), (1, 0.5), (2, 0.0), (2, 1.0))
]
PALM_SITES = [
    SphereSite("Hand", finger + "Proximal", fraction, 0.085)
    for finger in ("Index", "Middle", "Little")
    for fraction in (0.3, 0.58, 0.86)
]
FOREARM_SITES = [
    SphereSite("LowerArm", "Hand", fraction, radius)
    for fraction, radius in ((1.0, 0.13), (0.8, 0.14), (0.6, 0.17), (0.4, 0.2), (0.2, 0.21))
]
SPHERE_SITES = FINGER_SITES + PALM_SITES + FOREARM_SITES
"""The spheres that approximate one hand and its forearm."""
THIGH_FRACTIONS = (0.18, 0.45, 0.8)
"""Where the thigh is measured: from 0 at the hip joint to 1 at the knee."""
_THIGH_AZIMUTHS = np.radians([-50, 0, 45, 90, 145])
THIGH_DIRECTIONS = np.stack([np.sin(_THIGH_AZIMUTHS), 0 * _THIGH_AZIMUTHS, np.cos(_THIGH_AZIMUTHS)], axis=1)
"""[directions, 3]: outward from the left thigh, from its inner front to its back."""

_AVERAGE_THIGH_RADII = (0.1, 0.088, 0.068)  # In hips heights.
_MAX_RADIUS_FACTOR = 4  # A measurement beyond this multiple of the average is a sleeve, a cape or a prop.
_SAMPLE_COUNT, _MIN_SAMPLE_COUNT = 4000, 6


@dataclass(frozen=True, eq=False)
class LimbThickness:
    """The left limbs' dimensions; the right limbs mirror them."""

    sphere_radii: Array
    """One for each of `SPHERE_SITES`, in hand lengths."""
    sphere_offsets: Array
    """[SPHERE_SITES, 3]: from each site to its sphere's centre, in the T-pose and in hand lengths."""
    thigh_extents: Array
    """[THIGH_FRACTIONS, THIGH_DIRECTIONS], in hips heights: from the bone to the outermost skin or cloth."""


AVERAGE_LIMBS = LimbThickness(
    np.array([site.average_radius for site in SPHERE_SITES]),
    # A fingertip is on the skin, so its sphere is a radius behind it.
    np.array([-quat.X * site.average_radius * site.is_tip for site in SPHERE_SITES]),
    np.outer(_AVERAGE_THIGH_RADII, np.ones(len(THIGH_DIRECTIONS))),
)


class RestMesh(NamedTuple):
    """A `mesh` with its `bone_by_joint` [J], and its upright rest `vertices` [V, 3] and `joints`
    [bones, 3]."""

    mesh: Mesh
    bone_by_joint: Array
    vertices: Array
    joints: Array


def measure_limbs(rest: RestMesh, body: Body) -> LimbThickness:
    """Return the limbs of `body` in the mesh `rest`. A part that the mesh lacks is an average adult's."""
    samples = _sample_bones(rest, body, humanoid.list_hand_bones("")) | _sample_bones(
        rest, body, ["LowerArm"]
    )
    radii, offsets = AVERAGE_LIMBS.sphere_radii.copy(), AVERAGE_LIMBS.sphere_offsets.copy()
    for index, site in enumerate(SPHERE_SITES):
        fit_sphere = _fit_palm_sphere if site in PALM_SITES else _fit_bone_sphere
        bone = body.offsets[INDEX["left" + site.end]] / body.hand_length
        if sphere := fit_sphere(samples[site.start] / body.hand_length, bone, site):
            limit = _MAX_RADIUS_FACTOR * site.average_radius
            radii[index], offsets[index] = min(sphere[0], limit), sphere[1].clip(-limit, limit)
    thigh = _sample_bones(rest, body, ["UpperLeg"], "hips")["UpperLeg"]
    return LimbThickness(radii, offsets, _measure_thigh(thigh, body))


def _sample_bones(rest: RestMesh, body: Body, parts: list[str], also_bone: str = "") -> dict[str, Array]:
    """Return, by each of `parts`, samples [N, 3] of the skin on both sides' bones of that name.

    They are relative to the joint, in the T-pose, and mirrored to the left. The skin of `also_bone` counts as
    the first part's.
    """
    mesh, samples_by_part = rest.mesh, {part: [np.zeros((0, 3))] for part in parts}
    bones = rest.bone_by_joint[mesh.joints]
    for side, sign in humanoid.SIDE_SIGN.items():
        indices = humanoid.get_indices([side + part for part in parts])
        if also_bone:
            is_on_side = (rest.vertices[:, :1] - rest.joints[0, 0]) * sign >= 0
            side_bones = np.where((bones == INDEX[also_bone]) & is_on_side, indices[0], bones)
        else:
            side_bones = bones
        fractions = (mesh.weights * np.isin(side_bones, indices)).sum(axis=1)
        triangles = mesh.triangles[(fractions > 0.4 * mesh.weights.sum(axis=1))[mesh.triangles].any(axis=1)]
        used, triangles = np.unique(triangles, return_inverse=True)
        weights = np.einsum("vi,vib->vb", mesh.weights[used], side_bones[used][..., None] == indices)
        skin = Skin(rest.vertices[used], triangles.reshape(-1, 3), weights, 1.0)
        if not skin.areas.sum() > 0:
            continue
        points, _, weights = skin.sample(_SAMPLE_COUNT)
        for column, (part, bone) in enumerate(zip(parts, indices, strict=True)):
            own_points = points[weights.argmax(axis=1) == column] - rest.joints[bone]
            local_points = quat.rotate(body.rest_to_t_pose[bone], own_points)
            samples_by_part[part].append(local_points * [sign, 1, 1])
    return {part: np.vstack(samples) for part, samples in samples_by_part.items()}


def _project_on_bone(samples: Array, bone: Array) -> tuple[Array, Array]:
    """Return the fractions [N] of `samples` [N, 3] along `bone` [3], and their radial vectors."""
    fractions = samples @ bone / max(bone @ bone, 1e-30)
    return fractions, samples - fractions[:, None] * bone


def _fit_bone_sphere(samples: Array, bone: Array, site: SphereSite) -> tuple[float, Array] | None:
    """Return the radius and the offset of the sphere at `site` on a finger or a forearm, or None without
    enough `samples` there."""
    if len(samples) < _MIN_SAMPLE_COUNT:
        return None
    fractions, radial = _project_on_bone(samples, bone)
    is_tip, end = site.is_tip, np.quantile(fractions, 0.995)
    middle = 0.6 * end if is_tip else np.clip(site.fraction, 0.15, 0.92)
    ring = radial[np.abs(fractions - middle) < (0.1 if site in FOREARM_SITES else 0.22)]
    if len(ring) < _MIN_SAMPLE_COUNT:
        return None
    centre = ring.mean(axis=0)
    radius = float(np.median(quat.length(ring - centre)))
    return radius, centre + (bone * (end - 1) - quat.normalize(bone) * radius) * is_tip


def _fit_palm_sphere(samples: Array, bone: Array, site: SphereSite) -> tuple[float, Array] | None:
    """As `_fit_bone_sphere`, for a sphere that spans the palm's thickness and stays within its width."""
    x, y, z = (samples - bone * site.fraction).T
    in_row = np.abs(x) < 0.06
    heights = y[in_row & (np.abs(z) < 0.06)]
    if len(heights) < _MIN_SAMPLE_COUNT:
        return None
    low, high = np.quantile(heights, [0.15, 0.85])
    radius, (inner, outer) = (high - low) / 2, np.quantile(z[in_row], [0.01, 0.99])
    lateral = outer - radius if "Index" in site.end else inner + radius if "Little" in site.end else 0
    return float(radius), np.array([0, (low + high) / 2, lateral])


def _measure_thigh(samples: Array, body: Body) -> Array:
    """Return `LimbThickness.thigh_extents`."""
    fractions, radial = _project_on_bone(samples, body.offsets[INDEX["leftLowerLeg"]])
    extents = AVERAGE_LIMBS.thigh_extents.copy()
    for row, fraction in zip(extents, THIGH_FRACTIONS, strict=True):
        ring = radial[np.abs(fractions - fraction) < 0.12] / body.hips_height
        if len(ring) >= _MIN_SAMPLE_COUNT:
            row[:] = np.quantile(ring @ THIGH_DIRECTIONS.T, 0.985, axis=0).clip(
                0, 2 * _MAX_RADIUS_FACTOR * row
            )
    return extents
