"""Locates the eyes and the mouth from what a face's blend shapes move, and samples the shapes there."""

from typing import NamedTuple

import numpy as np

from engines.common.types import Array
from engines.face.anatomy import EYE_DISTANCE_MM, MOUTH_DROP_MM, SITES
from engines.face.mesh import FaceMesh

_SKIN_DEPTH_MM, _DEPTH_FALLOFF_MM = 8, 3  # Vertices further behind a site's front vertex are not skin.
_MIN_BLINK_SCORE = 0.42  # Travel over spread: about 1 for a lid, and 0.3 for a lowered brow.
_MAX_BROW_HEIGHT_MM, _MAX_ASYMMETRY_MM = 45, 20
_STRONG_FRACTION = 0.6  # Of a shape's largest downward displacement.


class FaceLandmarks(NamedTuple):
    """The frame of a face with Y up that faces +Z, in the mesh's units."""

    origin: Array
    """[3]: midway between the eyes, at the depth of the lids."""
    millimetres_per_unit: float
    """The scale at which the eyes are `EYE_DISTANCE_MM` apart."""
    mouth_drop_mm: float
    """How far the line between the lips is below the eyes."""
    upper_lid_weights: Array
    """[V]: from 0 to 1, how far a blink lowers each vertex."""
    jaw_weights: Array | None
    """[V]: from 0 to 1, how far opening the jaw lowers each vertex. None if no shape opens the jaw."""

    def to_millimetres(self, points: Array) -> Array:
        """Return `points` [..., 3] relative to `origin`, on an average face's scale."""
        return (points - self.origin) * self.millimetres_per_unit


def find_landmarks(mesh: FaceMesh) -> FaceLandmarks | None:
    """Return the landmarks of `mesh`, or None unless its shapes close both eyes."""
    shapes = [shape for shape in mesh.shapes.values() if len(shape.indices) > 3]
    if not shapes:
        return None
    energies = [np.vecdot(deltas, deltas) / np.vecdot(deltas, deltas).sum() for _, deltas in shapes]
    points = [mesh.vertices[indices] for indices, _ in shapes]
    centres = np.array([energy @ point for energy, point in zip(energies, points, strict=True)])
    midline = float(np.median(centres[:, 0]))
    upper_face_level = centres[:, 1].min() + 0.6 * np.ptp(centres[:, 1])
    blink_scores, jaw_scores = np.zeros((2, len(shapes)))
    for index, ((_, deltas), energy, point) in enumerate(zip(shapes, energies, points, strict=True)):
        drop = -energy @ deltas[:, 1]
        if drop < 0.5 * energy @ np.linalg.norm(deltas, axis=1):
            continue
        folded = np.column_stack([np.abs(point[:, 0] - midline), point[:, 1]])
        spread = np.sqrt(energy @ np.square(folded - energy @ folded).sum(axis=1)) + 1e-12
        if centres[index, 1] >= upper_face_level:
            # A blink is the largest and most compact downward motion beside the midline.
            blink_scores[index] = drop / spread * (energy @ folded[:, 0] > 1.5 * spread)
        if abs(centres[index, 0] - midline) < 0.3 * spread:
            jaw_scores[index] = drop * spread
    if blink_scores.max() < _MIN_BLINK_SCORE:
        return None
    blink = int(blink_scores.argmax())
    lid = points[blink] + shapes[blink].deltas / 2
    half_distance = energies[blink] @ np.abs(lid[:, 0] - midline)
    origin = np.array([midline, *energies[blink] @ lid[:, 1:]])
    scale = float(EYE_DISTANCE_MM / 2 / half_distance)
    if np.percentile(centres[:, 1] - origin[1], 90) * scale > _MAX_BROW_HEIGHT_MM:
        return None

    def compute_drop_weights(index: int) -> Array:
        weights, (indices, deltas) = np.zeros(len(mesh.vertices)), shapes[index]
        weights[indices] = (deltas[:, 1] / deltas[:, 1].min()).clip(0, 1)
        return weights

    # Unless this blink closes both eyes, another closes the other eye, at the mirrored position.
    mirrored_centre = centres[blink] * [-1, 1, 1] + [2 * midline, 0, 0]
    other_scores = blink_scores * (
        np.linalg.norm(centres - mirrored_centre, axis=1) * scale < _MAX_ASYMMETRY_MM
    )
    if other_scores.max() < blink_scores[blink] / 2:
        return None
    lid_weights = np.maximum(compute_drop_weights(blink), compute_drop_weights(int(other_scores.argmax())))
    landmarks = FaceLandmarks(origin, scale, MOUTH_DROP_MM, lid_weights, None)
    # Shapes of the forehead or of the body are not the jaw's.
    jaw_scores *= np.abs(landmarks.to_millimetres(centres)[:, 1] / MOUTH_DROP_MM + 1.3) < 0.9
    if not jaw_scores.any():
        return landmarks
    return _locate_mouth(landmarks, mesh.vertices, compute_drop_weights(int(jaw_scores.argmax())))


def _locate_mouth(landmarks: FaceLandmarks, vertices: Array, jaw_weights: Array) -> FaceLandmarks:
    """Return `landmarks` with the top of the lower lip as the mouth, if `jaw_weights` [V] include a chin."""
    x, y, z = landmarks.to_millimetres(vertices).T
    on_jaw = (np.abs(x) < 10) & (jaw_weights > _STRONG_FRACTION)
    if not on_jaw.any():
        return landmarks
    on_jaw &= z > z[on_jaw].max() - _SKIN_DEPTH_MM
    mouth_drop = -float(y[on_jaw].max())
    if not 0.4 < mouth_drop / MOUTH_DROP_MM < 1.6:
        return landmarks
    has_chin = np.ptp(y[on_jaw]) > 0.2 * mouth_drop
    return landmarks._replace(mouth_drop_mm=mouth_drop, jaw_weights=jaw_weights if has_chin else None)


def compute_site_weights(landmarks: FaceLandmarks, vertices: Array, is_skin: Array) -> Array:
    """Return the weights [2 * sites, V] that average `vertices` at each site: the left, then the right.

    Only vertices in the mask `is_skin` [V] are used. A site with none nearby has zero weights.
    """
    indices = np.flatnonzero(is_skin)
    x, y, z = landmarks.to_millimetres(vertices[indices]).T
    # Stretch the face between the eyes and the mouth to average proportions.
    y = np.where(y < 0, y * MOUTH_DROP_MM / landmarks.mouth_drop_mm, y)
    on_upper_lid = landmarks.upper_lid_weights[indices]
    on_jaw = y < -MOUTH_DROP_MM if landmarks.jaw_weights is None else landmarks.jaw_weights[indices] > 0.4
    masks = {
        "": 1,
        "upper lid": on_upper_lid**2,
        "not upper lid": on_upper_lid < 0.15,
        "jaw": on_jaw,
        "not jaw": ~on_jaw,
    }
    weights = np.zeros((2, len(SITES), len(vertices)), np.float32)
    for side, sign in enumerate((1, -1)):
        for row, site in enumerate(SITES.values()):
            squared_distances = (np.square(sign * x - site.x) + np.square(y - site.y)) / site.radius**2
            falloff = np.exp(-squared_distances / 2) * masks[site.mask] * (squared_distances < 12)
            if falloff.any():
                front = z[falloff > 0.4 * falloff.max()].max()
                falloff *= np.exp(np.minimum(z - front + _SKIN_DEPTH_MM, 0) / _DEPTH_FALLOFF_MM)
                weights[side, row, indices] = falloff / falloff.sum()
    return weights.reshape(-1, len(vertices))
