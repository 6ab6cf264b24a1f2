"""A body's surface as the graph's input: corresponding points on every head and torso, each with a plane.

Index k is the same anatomical point on every body. The planes, blended by proximity, give the signed
distance to the skin.
"""

from dataclasses import dataclass

import numpy as np

from engines.common.types import Array
from engines.motion import quaternion as quat
from engines.motion.body import T_POSE, Body
from engines.motion.humanoid import INDEX, SPINE
from engines.motion.skin import transfer_points

BLEND_WIDTH = 0.022
"""The width of the Gaussian that blends the planes, in body heights."""

# By elevation above the nose, the azimuths from the front. Both are in degrees.
_HEAD_RINGS = {
    -72: (0, 60, 130),
    -48: (0, 28, 60, 100),
    -26: (0, 22, 48, 80, 135),
    0: (0, 18, 40, 66, 95, 135, 180),
    19: (0, 26, 56, 95),
    38: (0, 45, 110, 180),
    70: (0, 120),
}
CHIN_DEGREES = -48
FACE_RING_DEGREES = (CHIN_DEGREES, -26, 0, 19, 38)
"""The rings through the chin, the mouth, the nose, the brows and the forehead."""
# By height, from 0 at the hip joints to 1 at the shoulders, the azimuths in degrees.
_TORSO_RINGS = {
    0.0: (0, 40, 72, 100, 150),
    0.17: (0, 40, 72, 100, 150),
    0.36: (0, 32, 62, 95, 150),
    0.54: (0, 26, 54, 90, 150),
    0.70: (0, 20, 42, 70, 150),
    0.85: (0, 20, 42, 65),
    0.99: (0, 24, 50, 150),
}
_SHOULDER_FRACTIONS = (-0.85, -0.5, 0.5, 0.85)
_NECK_AZIMUTHS = (0, -70, 70)
_ADULT_HEAD_JOINT_METRES = 1.58


def _mirror_rings(rings: dict[float, tuple[int, ...]] | dict[int, tuple[int, ...]]) -> Array:
    return np.array(
        [(level, a) for level, ring in rings.items() for a in sorted({*ring, *(-a for a in ring if a < 180)})]
    )


def _compute_directions(elevation_degrees: Array | float, azimuth_degrees: Array) -> Array:
    elevation, azimuth = np.broadcast_arrays(np.radians(elevation_degrees), np.radians(azimuth_degrees))
    return np.stack(
        [np.cos(elevation) * np.sin(azimuth), np.sin(elevation), np.cos(elevation) * np.cos(azimuth)], axis=-1
    )


_HEAD_COORDINATES, _TORSO_COORDINATES = _mirror_rings(_HEAD_RINGS), _mirror_rings(_TORSO_RINGS)
HEAD_ELEVATIONS, HEAD_DIRECTIONS = _HEAD_COORDINATES[:, 0], _compute_directions(*_HEAD_COORDINATES.T)
TORSO_LEVELS, TORSO_DIRECTIONS = _TORSO_COORDINATES[:, 0], _compute_directions(0.0, _TORSO_COORDINATES[:, 1])
NECK_DIRECTIONS = _compute_directions(0.0, np.array(_NECK_AZIMUTHS))
HEAD = slice(0, len(HEAD_DIRECTIONS))
SURFACE_POINT_COUNT = (
    len(HEAD_DIRECTIONS) + len(_NECK_AZIMUTHS) + len(_SHOULDER_FRACTIONS) + len(TORSO_LEVELS)
)
"""The points are ordered: head, neck, shoulders, torso."""
LOCATION_WEIGHTS = np.concatenate(
    [np.ones(SURFACE_POINT_COUNT - len(TORSO_LEVELS)), np.clip((TORSO_LEVELS - 0.2) / 0.4, 0, 1)]
)
"""[points]: the importance of a hand's location near each point. A hand by the hip is not signing."""
CONTACT_WEIGHTS = np.concatenate(
    [
        np.ones(SURFACE_POINT_COUNT - len(TORSO_LEVELS)),
        np.maximum(TORSO_LEVELS > 0.5, (TORSO_LEVELS > 0.3) * (TORSO_DIRECTIONS[:, 2] > 0.8)),
    ]
)
"""[points]: 1 where a touch is part of a sign, and 0 at the hips and flanks, where a hand only rests."""
NAMED_SURFACE_POINTS = {
    name: int(np.flatnonzero(np.equal(_HEAD_COORDINATES, coordinates).all(axis=1))[0])
    for name, coordinates in {
        "chin": (CHIN_DEGREES, 0),
        "mouth": (-26, 0),
        "nose": (0, 0),
        "cheek": (-26, -48),
        "ear": (0, -95),
        "forehead": (38, 0),
    }.items()
} | {
    "chest": SURFACE_POINT_COUNT
    - len(TORSO_LEVELS)
    + int(np.flatnonzero((_TORSO_COORDINATES == (0.7, 0)).all(axis=1))[0])
}


@dataclass(frozen=True, eq=False)
class Surface:
    """Surface points and their unit normals: upright, relative to the hips, in the rig's units."""

    points: Array
    """[points, 3]"""
    normals: Array
    weights: Array
    """[points, spine bones]"""
    height: float

    def transfer_to_spine(self, spine: Array, target_spine: Array) -> Surface:
        """Return this surface transferred from the joint positions `spine` to `target_spine`."""
        points, scale = transfer_points(self.points, self.weights, spine, target_spine)
        return Surface(points, self.normals, self.weights, self.height * scale)

    def compute_distances(self, points: Array) -> Array:
        """Return the signed distances [...] of `points` [..., 3] from the unposed surface."""
        plane_distances = points @ self.normals.T - np.vecdot(self.normals, self.points)
        return np.vecdot(self.compute_blend_weights(points), plane_distances)

    def compute_blend_weights(self, points: Array) -> Array:
        """Return the weight [..., surface points] of each plane in the distance of `points` [..., 3]."""
        logits = (2 * points @ self.points.T - np.vecdot(self.points, self.points)) / (
            BLEND_WIDTH * self.height
        ) ** 2
        weights = np.exp(np.maximum(logits - logits.max(axis=-1, keepdims=True), -30))
        return weights / weights.sum(axis=-1, keepdims=True)


@dataclass(frozen=True)
class SurfaceAnchors:
    """The joint positions that surface points are laid out from: upright, relative to the hips."""

    spine: Array
    hip_level: float
    shoulder: Array
    """[3]: the left shoulder, averaged with the mirrored right one."""

    @classmethod
    def from_body(cls, body: Body) -> SurfaceAnchors:
        """Return the anchors of `body` in the T-pose."""
        positions = body.compute_positions(T_POSE)
        shoulder = (positions[INDEX["leftUpperArm"]] + positions[INDEX["rightUpperArm"]] * [-1, 1, 1]) / 2
        return cls(body.spine, body.hip_level, shoulder)

    @property
    def shoulder_line(self) -> Array:
        """[4, 3]: positions between the shoulder joints, below the shoulders' surface points."""
        return self.shoulder * [0, 1, 1] + np.outer(_SHOULDER_FRACTIONS, quat.X * self.shoulder[0])

    @property
    def torso_heights(self) -> Array:
        """The height of each torso point above the hips."""
        return self.hip_level + TORSO_LEVELS * (self.shoulder[1] - self.hip_level)


@dataclass(frozen=True)
class SurfaceProportions:
    """Body proportions that a skeleton does not determine, as factors on an average adult's."""

    head: tuple[float, float, float] = (1, 1, 1)
    """Scale factors for width, height and depth."""
    head_shift: tuple[float, float, float] = (0, 0, 0)
    """In head heights."""
    widths: tuple[float, float, float] = (1, 1, 1)
    """Scale factors at the hips, the waist and the chest, as are `depths`."""
    depths: tuple[float, float, float] = (1, 1, 1)
    nose: float = 1
    boxiness: float = 1


def estimate_surface(body: Body, proportions: SurfaceProportions | None = None) -> Surface:
    """Return a surface for `body` without a mesh. `proportions` default to an average adult's."""
    proportions, anchors = proportions or SurfaceProportions(), SurfaceAnchors.from_body(body)
    scale = (body.hips_height + anchors.spine[-1, 1]) / _ADULT_HEAD_JOINT_METRES
    radii = np.array([0.078, 0.115, 0.102]) * proportions.head * scale
    centre = (
        anchors.spine[-1] + _locate_skull(body, scale) + np.multiply(proportions.head_shift, 2 * radii[1])
    )
    # The skull is an ellipsoid, extended at the lower front to form the chin.
    bulge = np.where(HEAD_DIRECTIONS[:, 1] < 0, 1 + 0.3 * HEAD_DIRECTIONS[:, 2] * -HEAD_DIRECTIONS[:, 1], 1)
    head = centre + HEAD_DIRECTIONS * bulge[:, None] * radii * np.where(
        HEAD_DIRECTIONS[:, 1:2] < 0, [1, 0.9, 1], [1, 1.12, 1]
    )
    head[NAMED_SURFACE_POINTS["nose"], 2] += 0.015 * scale * proportions.nose

    neck_centre = (anchors.spine[-2] + anchors.spine[-1]) / 2
    neck_centre[1] = (anchors.shoulder[1] + head[:, 1].min()) / 2 + 0.02 * scale
    neck = neck_centre + NECK_DIRECTIONS * 0.055 * scale
    shoulder_tops = anchors.shoulder_line
    shoulder_tops[:, 1] += (0.095 - 0.05 * np.abs(_SHOULDER_FRACTIONS)) * scale

    levels = (0, 0.36, 0.72, 1)
    half_width = 0.5 * anchors.shoulder[0] + 0.085 * scale
    widths = (
        np.interp(TORSO_LEVELS, levels, np.multiply([0.98, 0.8, 0.88, 0.9], [*proportions.widths, 1]))
        * half_width
    )
    depths = np.interp(
        TORSO_LEVELS,
        levels,
        np.multiply([0.11, 0.105, 0.12, 0.075], [*proportions.depths, proportions.depths[2]]),
    )
    extents = np.stack([widths, np.ones_like(widths), depths * scale], axis=1)
    power = 2 + 0.6 * proportions.boxiness
    cross_section = TORSO_DIRECTIONS / np.linalg.norm(TORSO_DIRECTIONS, power, axis=1, keepdims=True)
    centre_depth = np.mean(anchors.spine[:4, 2]) + 0.025 * scale
    torso = cross_section * extents + np.outer(anchors.torso_heights, quat.Y) + quat.Z * centre_depth
    torso_normals = quat.normalize(np.sign(cross_section) * np.abs(cross_section) ** (power - 1) / extents)
    torso_normals[:, 1] = np.interp(TORSO_LEVELS, (0, 0.1, 0.75, 1), (-0.3, 0, 0, 0.6))

    points = np.vstack([head, neck, shoulder_tops, torso])
    normals = np.vstack(
        [HEAD_DIRECTIONS / radii, NECK_DIRECTIONS, np.tile(quat.Y, (len(shoulder_tops), 1)), torso_normals]
    )
    weights = _compute_weights_by_height(points[:, 1], anchors.spine[:, 1])
    weights[HEAD] = np.eye(len(SPINE))[INDEX["head"]]
    return Surface(points, quat.normalize(normals), weights, body.hips_height + float(head[:, 1].max()))


def _locate_skull(body: Body, scale: float) -> Array:
    """Return the skull's centre [3] from the head joint, whose position in the head varies between rigs.

    It follows the eye bones if they are as far apart as a human's. `scale` is the body's size in adult
    metres.
    """
    left, right = body.offsets[[INDEX["leftEye"], INDEX["rightEye"]]] / scale
    average, from_eyes = np.array([0, 0.055, 0.015]), (left + right) / 2 * [0, 1, 1] - [0, 0.025, 0.07]
    has_eyes = 0.04 < left[0] - right[0] < 0.085 and quat.length(from_eyes - average)[0] < 0.1
    return (from_eyes if has_eyes else average) * scale


def _compute_weights_by_height(heights: Array, joint_heights: Array) -> Array:
    """Return skin weights [N, spine bones]. Each bone below the head has weight 1 at its midpoint."""
    midpoints = np.maximum.accumulate((joint_heights[:-1] + joint_heights[1:]) / 2)
    return np.stack([np.interp(heights, midpoints, bone) for bone in np.eye(len(SPINE))[:, :-1]], axis=1)
