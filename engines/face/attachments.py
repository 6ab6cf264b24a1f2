"""Identifies the blend shapes of what is not skin: eyeballs, teeth, the tongue, lashes, brows and beards."""

from collections.abc import Mapping

import numpy as np

from engines.common.types import Array
from engines.face.anatomy import EYE_DISTANCE_MM
from engines.face.landmarks import FaceLandmarks
from engines.face.meaning import ShapeMeaning
from engines.face.mesh import FaceMesh

_MAX_SAMPLES, _MAX_SKIN_SAMPLES = 60, 6000
_ATTACHMENT_DISTANCE_MM = 5
_MOUTH_DEPTH_MM = 12  # Behind the lips.
_MIN_TONGUE_TRAVEL_MM = 12
_MIN_SIMILARITY, _MIN_MARGIN = 0.75, 0.05
_UNMATCHED = ShapeMeaning({}, "geometry", 0.0)


def find_skin_shapes(mesh: FaceMesh, landmarks: FaceLandmarks) -> tuple[list[str], Array]:
    """Return the names of the shapes that move the skin, and the mask [V] of the vertices that they move."""
    labels = np.full(len(mesh.vertices), -1)
    for label, (indices, _) in enumerate(mesh.shapes.values()):
        # Shapes that move a common vertex are one component.
        labels[np.isin(labels, np.setdiff1d(labels[indices], [-1]))] = labels[indices] = label
    points, is_skin = landmarks.to_millimetres(mesh.vertices), np.zeros(len(labels), bool)
    components = [np.flatnonzero(labels == label) for label in np.setdiff1d(labels, [-1])]
    for indices in sorted(components, key=lambda indices: -np.ptp(points[indices, :2], axis=0).prod()):
        if is_skin.any():
            samples = _subsample(points[indices], _MAX_SAMPLES)
            distances = _find_nearest(samples, _subsample(points[is_skin], _MAX_SKIN_SAMPLES))[1]
            if (
                np.median(distances) < _ATTACHMENT_DISTANCE_MM
                or _is_eyeball(points[indices])
                or _is_inside_mouth(samples, points[is_skin], landmarks)
            ):
                continue
        is_skin[indices] = True
    return [name for name, (indices, _) in mesh.shapes.items() if is_skin[indices[0]]], is_skin


class AttachmentMatcher:
    """Matches shapes of `mesh` to `skin_meanings`, those of the shapes that move the mask `is_skin` [V]."""

    def __init__(
        self,
        mesh: FaceMesh,
        landmarks: FaceLandmarks,
        is_skin: Array,
        skin_meanings: Mapping[str, ShapeMeaning],
    ) -> None:
        self._mesh, self._landmarks, self._is_skin = mesh, landmarks, is_skin
        self._points = landmarks.to_millimetres(mesh.vertices)
        self._skin_indices = _subsample(np.flatnonzero(is_skin), _MAX_SKIN_SAMPLES)
        # Of several shapes with one meaning, the most confident is the one that an avatar uses.
        ranked_names = sorted(skin_meanings, key=lambda name: -skin_meanings[name].confidence)
        main_names = {tuple(skin_meanings[name].weights) or name: name for name in reversed(ranked_names)}
        self._meanings = [skin_meanings[name] for name in main_names.values()]
        self._skin_deltas = np.zeros((len(main_names), len(self._skin_indices), 3), np.float32)
        for row, name in enumerate(main_names.values()):
            self._skin_deltas[row] = (mesh.deform_vertices({name: 1}) - mesh.vertices)[self._skin_indices]

    def match_shape(self, name: str) -> ShapeMeaning:
        """Return the meaning of the shape `name`; it has no weights if the match is doubtful."""
        indices, deltas = self._mesh.shapes[name]
        points, skin_points = self._points[indices], self._points[self._skin_indices]
        if _is_eyeball(points):
            return _match_gaze(points, deltas)
        is_inside_mouth = _is_inside_mouth(points, skin_points, self._landmarks)
        travel = deltas[np.vecdot(deltas, deltas).argmax()] * self._landmarks.millimetres_per_unit
        if is_inside_mouth and travel[2] > max(_MIN_TONGUE_TRAVEL_MM, 2 * abs(travel[0]), abs(travel[1])):
            return ShapeMeaning({"tongueOut": 1.0}, "geometry", 0.8, candidate="tongueOut")
        if self._is_skin[indices[0]] or not self._meanings:
            return _UNMATCHED
        points, deltas = _subsample(points, _MAX_SAMPLES), _subsample(deltas, _MAX_SAMPLES)
        if is_inside_mouth:  # The teeth and the tongue follow the chin.
            points = np.tile([0, -1.35 * self._landmarks.mouth_drop_mm, 0], (len(points), 1))
        neighbour_deltas = self._skin_deltas[:, _find_nearest(points, skin_points)[0]]
        # The Dice coefficient is 1 only if both the directions and the amplitudes agree.
        energies = np.square(neighbour_deltas).sum(axis=(1, 2)) + np.square(deltas).sum()
        products = np.tensordot(neighbour_deltas, deltas)
        similarities = dice = 2 * products / energies
        if is_inside_mouth:  # Their amplitude is often not the chin's.
            lengths = np.sqrt(np.square(neighbour_deltas).sum(axis=(1, 2)) * np.square(deltas).sum())
            is_jaw = [bool(m.weights) and m.candidate.startswith("jaw") for m in self._meanings]
            similarities = np.nan_to_num(products / lengths) * is_jaw
        best = int(similarities.argmax())
        runner_up = np.delete(similarities, best).max(initial=0)
        if not similarities[best] > max(_MIN_SIMILARITY, runner_up + _MIN_MARGIN):
            return _UNMATCHED
        meaning = self._meanings[best]
        return meaning._replace(confidence=float(meaning.confidence * (3 + dice[best]) / 4))


def _match_gaze(points: Array, deltas: Array) -> ShapeMeaning:
    """Return the meaning of a shape that moves the eyeballs `points` [N, 3] by `deltas` [N, 3]."""
    channels, confidence = [], 1.0
    for side, sign in (("Left", 1), ("Right", -1)):
        if (on_side := sign * points[:, 0] > 0).any():
            depths = points[on_side, 2]
            front_deltas = deltas[on_side][depths >= depths.max() - np.ptp(depths) / 4]
            x, y, _ = front_deltas.mean(axis=0) / np.linalg.norm(front_deltas, axis=1).mean()
            alignments = {"Out": sign * x, "In": -sign * x, "Up": y, "Down": -y}
            direction = max(alignments, key=alignments.__getitem__)
            channels.append(f"eyeLook{direction}{side}")
            confidence = min(confidence, max(float(alignments[direction]), 0))
    weights = dict.fromkeys(channels, 1.0) if confidence > _MIN_SIMILARITY else {}
    return ShapeMeaning(weights, "geometry", confidence, candidate=channels[0])


def _is_eyeball(points: Array) -> bool:
    """Return whether `points` [N, 3], in millimetres, are at the eyes and as high as they are wide."""
    folded = np.column_stack([np.abs(points[:, 0]), points[:, 1]])
    (width, height), centre = np.ptp(folded, axis=0), (folded.min(axis=0) + folded.max(axis=0)) / 2
    is_at_eye = np.linalg.norm(centre - [EYE_DISTANCE_MM / 2, 0]) < 8
    return bool(is_at_eye and 0.85 * width < height < 1.2 * width and width < 0.7 * EYE_DISTANCE_MM)


def _is_inside_mouth(points: Array, skin_points: Array, landmarks: FaceLandmarks) -> bool:
    x, y, z = points.mean(axis=0)
    mouth = np.array([0, -landmarks.mouth_drop_mm])
    lip_depth = skin_points[np.linalg.norm(skin_points[:, :2] - mouth, axis=1) < 12, 2].max(initial=-np.inf)
    is_at_mouth = np.linalg.norm([x, y] - mouth) < 25 and np.ptp(points[:, 0]) < 1.3 * EYE_DISTANCE_MM
    return bool(is_at_mouth and z < lip_depth - _MOUTH_DEPTH_MM)


def _find_nearest(points: Array, candidates: Array) -> tuple[Array, Array]:
    """Return, for each of `points` [N, 3], the index of the nearest of `candidates` and its distance."""
    partial_distances = np.vecdot(candidates, candidates) - 2 * np.einsum("pc,nc->pn", points, candidates)
    nearest = partial_distances.argmin(axis=1)
    return nearest, np.linalg.norm(points - candidates[nearest], axis=1)


def _subsample(rows: Array, max_count: int) -> Array:
    return rows[:: -(-len(rows) // max_count)]
