"""Locates the surface points on a skinned mesh, and fits their planes to the true distance."""

from dataclasses import replace

import numpy as np

from engines.common.types import Array
from engines.motion import quaternion as quat
from engines.motion import surface
from engines.motion.body import Body
from engines.motion.face_anchors import FaceAnchors, FaceEvidence, locate_face
from engines.motion.humanoid import INDEX
from engines.motion.skin import Skin
from engines.motion.surface import Surface, SurfaceAnchors

_SAMPLE_COUNT = 9000
_HEAD_SAMPLE_DENSITY = 3.0
_MAX_FACE_WIDTH = 2.9  # In distances between the eyes. The rest is hair, ears or a cartoon's body.
# Lengths are in body heights.
_RAY_WIDTH = 0.006
_PROBE_GAPS = np.linspace(0.004, 0.034, 12)
_PROBE_SCATTER = 0.6
_REGULARIZATION = 0.02


def fit_surface(skin: Skin, body: Body, face: FaceEvidence) -> Surface:
    """Return the surface of `skin`, laid out from the joints of `body` and from `face`, in the rig's
    units."""
    samples, _, weights = skin.sample(_SAMPLE_COUNT, np.where(skin.on_head, _HEAD_SAMPLE_DENSITY, 1))
    samples = samples / skin.height
    anchors = SurfaceAnchors.from_body(body)
    on_head = weights[:, INDEX["head"]] >= min(0.5, weights[:, INDEX["head"]].max())
    head, torso = samples[on_head], samples[~on_head] if not on_head.all() else samples
    parts = [
        _cast_rays(head, *_build_head_rays(head, face, skin.height)),
        _cast_rays(torso, *_build_neck_rays(anchors, skin.height)),
        _cast_rays(torso, *_build_torso_rays(torso, anchors, skin.height)),
    ]
    points, directions = (np.vstack(column) for column in zip(*parts, strict=True))
    initial = Surface(points, directions, weights[find_nearest_samples(points, samples)[0]], 1.0)
    fitted = _fit_planes(initial, samples)
    return replace(fitted, points=fitted.points * skin.height, height=skin.height)


def find_nearest_samples(points: Array, samples: Array) -> tuple[Array, Array]:
    """Return the index of, and the distance to, the nearest of `samples` [S, 3] for `points` [N, 3]."""
    homogeneous = np.column_stack([samples, -np.vecdot(samples, samples) / 2]).astype(np.float32)
    index = (np.column_stack([points, np.ones(len(points))]).astype(np.float32) @ homogeneous.T).argmax(
        axis=1
    )
    return index, quat.length(points - samples[index])[:, 0]


def _cast_rays(samples: Array, origins: Array, directions: Array) -> tuple[Array, Array]:
    """Return each ray's outermost hit on `samples`, or its nearest approach, and the unit directions.

    The outermost hit excludes teeth and the inner layers of clothing.
    """
    origins, directions = np.broadcast_arrays(origins, quat.normalize(directions))
    axial_distances = directions @ samples.T - np.vecdot(origins, directions)[:, None]
    squared_distances = (
        np.vecdot(samples, samples) - 2 * origins @ samples.T + np.vecdot(origins, origins)[:, None]
    )
    radial_distances = np.sqrt(np.maximum(squared_distances - np.maximum(axial_distances, 0) ** 2, 0))
    # A soft maximum, so that rounding errors in a mesh cannot move the result to another sample.
    scores = (
        axial_distances - 12 * np.maximum(radial_distances - _RAY_WIDTH, 0) - 2 * radial_distances
    ) / 0.003
    weights = np.exp(np.maximum(scores - scores.max(axis=1, keepdims=True), -30))
    return weights @ samples / weights.sum(axis=1, keepdims=True), directions


def _build_head_rays(head: Array, face: FaceEvidence, height: float) -> tuple[Array, Array]:
    """Return an origin behind the nose, and directions scaled so that the chin's ray hits the chin.

    `head` is in body heights, of which `height` is one in the rig's units.
    """
    midline = head[np.abs(head[:, 0]) <= max(0.008, np.quantile(np.abs(head[:, 0]), 0.1))]
    top, chin = midline[:, 1].max(), midline[(midline @ [0, -0.8, 0.6]).argmax()]
    if anchors := locate_face(face, chin[1] * height, top * height):
        return _aim_rays_at_face(head, midline, FaceAnchors._make(np.divide(anchors, height)))
    head_height = max(top - chin[1], 1e-6)
    height_fraction = (midline[:, 1] - chin[1]) / head_height
    # The foremost point near the expected nose height; on a featureless face, the point at that height.
    nose = midline[(midline[:, 2] - 1.2 * head_height * (height_fraction - 0.33) ** 2).argmax()]
    depth = np.clip(nose[2] - midline[:, 2].min(), 1e-3, 0.9 * head_height)
    centre = np.array([0, nose[1], nose[2] - 0.52 * depth])
    half_width = _cast_rays(head, centre, np.array([quat.X]))[0][0, 0]
    upper = np.array([half_width, top - centre[1], 0.48 * depth])
    chin_ray = surface.HEAD_DIRECTIONS[surface.NAMED_SURFACE_POINTS["chin"]]
    lower = upper * [1, 0, 1]
    lower[1] = (
        upper[2]
        * (chin[1] - centre[1])
        / max(chin[2] - centre[2], 0.3 * upper[2])
        * chin_ray[2]
        / chin_ray[1]
    )
    scales = np.where(surface.HEAD_DIRECTIONS[:, 1:2] < 0, lower, upper)
    return centre, surface.HEAD_DIRECTIONS * np.maximum(scales, 1e-3)


def _aim_rays_at_face(head: Array, midline: Array, anchors: FaceAnchors) -> tuple[Array, Array]:
    """Return `_build_head_rays` for a face whose features are known, so that each ring passes through its
    own."""
    eyes, mouth, chin, eye_distance = anchors
    mouth_drop, top = eyes - mouth, midline[:, 1].max()
    forehead_rise = min(0.5 * (top - eyes), 1.6 * mouth_drop)
    nose = eyes - 0.58 * mouth_drop
    heights = np.array([chin, mouth, nose, eyes + 0.18 * forehead_rise, eyes + forehead_rise])
    fronts = _cast_rays(midline, np.outer(heights, quat.Y) + quat.Z * midline[:, 2].min(), quat.Z)[0][:, 2]
    # Without the limit, a ponytail would move the origin out of the skull.
    depth = np.clip(fronts[2] - midline[:, 2].min(), 1e-3, 0.9 * (top - chin))
    centre = np.array([0, nose, fronts[2] - 0.52 * depth])
    half_width = min(
        _cast_rays(head, centre, np.array([quat.X]))[0][0, 0], _MAX_FACE_WIDTH * eye_distance / 2
    )
    slopes = (heights - nose) / np.maximum(fronts - centre[2], 0.15 * depth)
    elevations = np.array(surface.FACE_RING_DEGREES)
    is_tilted = elevations != 0
    ring_scales = 0.48 * depth * slopes[is_tilted] / np.tan(np.radians(elevations[is_tilted]))
    scales = np.tile([half_width, 0, 0.48 * depth], (len(surface.HEAD_DIRECTIONS), 1))
    scales[:, 1] = np.interp(surface.HEAD_ELEVATIONS, elevations[is_tilted], ring_scales)
    return centre, surface.HEAD_DIRECTIONS * np.maximum(scales, 1e-3)


def _build_neck_rays(anchors: SurfaceAnchors, height: float) -> tuple[Array, Array]:
    """Return origins and directions for the neck, followed by those for the tops of the shoulders."""
    neck = np.tile(0.6 * anchors.spine[-2] + 0.4 * anchors.spine[-1], (len(surface.NECK_DIRECTIONS), 1))
    shoulder_origins = anchors.shoulder_line
    return np.vstack([neck, shoulder_origins]) / height, np.vstack(
        [surface.NECK_DIRECTIONS, np.tile(quat.Y, (len(shoulder_origins), 1))]
    )


def _build_torso_rays(torso: Array, anchors: SurfaceAnchors, height: float) -> tuple[Array, Array]:
    levels, ring_indices = np.unique(anchors.torso_heights / height, return_inverse=True)
    centres, extents = [], []
    for level in levels:
        distances = np.abs(torso[:, 1] - level)
        low, high = np.quantile(torso[distances <= distances.min() + 0.015], [0.01, 0.99], axis=0)
        centres.append([0, level, (low[2] + high[2]) / 2])
        extents.append(np.maximum(high - low, 1e-3))
    return np.array(centres)[ring_indices], surface.TORSO_DIRECTIONS * np.array(extents)[ring_indices]


def _fit_planes(initial: Surface, samples: Array) -> Surface:
    """Fit the planes by least squares to probe points just outside the skin, where hands make contact."""
    spacing = np.sort(quat.length(initial.points[:, None] - initial.points)[..., 0], axis=1)[:, 2]
    scatter = np.random.default_rng(0).normal(size=(surface.SURFACE_POINT_COUNT, len(_PROBE_GAPS), 3))
    scatter = quat.reject(scatter, initial.normals[:, None]) * (_PROBE_SCATTER * spacing)[:, None, None]
    probes = initial.points[:, None] + scatter + initial.normals[:, None] * _PROBE_GAPS[:, None]
    index, gaps = find_nearest_samples(probes.reshape(-1, 3), samples)
    probes, outward = probes.reshape(-1, 3), np.repeat(initial.normals, len(_PROBE_GAPS), axis=0)
    directions = quat.normalize(probes - samples[index])
    is_outside = np.vecdot(directions, outward) > 0.1  # The others are inside, or nearer another body part.
    probes, gaps, directions = probes[is_outside], gaps[is_outside], directions[is_outside]

    weights = initial.compute_blend_weights(probes)
    initial = replace(initial, normals=quat.normalize(weights.T @ directions + initial.normals))
    features = np.concatenate([probes[:, None] - initial.points, np.full((*weights.shape, 1), 0.03)], axis=-1)
    design = (weights[..., None] * features).reshape(len(probes), 4 * surface.SURFACE_POINT_COUNT)
    system = design.T @ design + _REGULARIZATION**2 * np.eye(design.shape[1])
    correction = np.linalg.solve(system, design.T @ (gaps - initial.compute_distances(probes))).reshape(-1, 4)
    normals = quat.normalize(initial.normals + correction[:, :3])
    return replace(initial, points=initial.points - normals * 0.03 * correction[:, 3:], normals=normals)
