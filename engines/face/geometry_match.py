"""Identifies blend shapes by comparing what they do to the mesh with `anatomy`'s facial actions."""

from collections import defaultdict
from collections.abc import Mapping
from functools import cache

import numpy as np

from engines.common.types import Array
from engines.face.anatomy import build_templates
from engines.face.attachments import AttachmentMatcher, find_skin_shapes
from engines.face.landmarks import compute_site_weights, find_landmarks
from engines.face.meaning import ShapeMeaning, get_channel_region
from engines.face.mesh import FaceMesh

MIN_CONFIDENCE = 0.5
MAX_SHAPES = 1024
_MIN_SIMILARITY, _GOOD_SIMILARITY = 0.5, 0.8
_MIN_BROW_SIMILARITY = 0.75
_MIN_DUPLICATE_SCORE = 0.9
_MIN_MEDIAN_SIMILARITY = 0.65
_AMPLITUDE_PENALTY = 0.05  # Per squared natural logarithm of the ratio to the template's amplitude.
_MIN_VISIBLE_FRACTION = 0.1  # Of a shape's largest displacement, that must show at some site.
_MIN_TWIN_SIMILARITY = 0.975
_AXIS_WEIGHTS = (1, 1, 0.7)  # Artists agree least about depth.
_TEMPERATURE, _BALANCING_STEPS = 0.025, 300


@cache
def _list_candidates() -> tuple[list[tuple[str, ...]], Array]:
    """Return the channels of each candidate meaning, and displacements [variants, candidates, 6 * sites]."""
    variants = build_templates(False), build_templates(True)
    templates = variants[0]
    candidates: list[tuple[str, ...]] = [(channel,) for channel in templates]
    for action in (channel.removesuffix("Left") for channel in templates if channel.endswith("Left")):
        if action not in ("jaw", "mouth", "eyeLookIn", "eyeLookOut", "mouthUpperUp"):
            candidates.append((action + "Left", action + "Right"))
    candidates += [("eyeLookOutLeft", "eyeLookInRight"), ("eyeLookInLeft", "eyeLookOutRight")]
    whole_brows = [("browInnerUp" + side, "browOuterUp" + side) for side in ("Left", "Right")]
    candidates += [*whole_brows, whole_brows[0] + whole_brows[1]]
    return candidates, np.array(
        [[np.sum([variant[c] for c in group], 0).ravel() for group in candidates] for variant in variants]
    )


@np.errstate(all="ignore")  # A degenerate mesh gives NaN similarities, which match nothing.
def match_shapes(mesh: FaceMesh) -> dict[str, ShapeMeaning]:
    """Return the meanings of the shapes of `mesh`, which has Y up and faces +Z.

    A doubtful match has no weights. The result is empty without blinks, which locate the face.
    """
    moving_shapes = [(name, shape) for name, shape in mesh.shapes.items() if len(shape.indices)]
    mesh = FaceMesh(mesh.vertices, mesh.triangles, dict(moving_shapes[:MAX_SHAPES]))
    if not (landmarks := find_landmarks(mesh)):
        return {}
    skin_names, is_skin = find_skin_shapes(mesh, landmarks)
    skin = FaceMesh(mesh.vertices, mesh.triangles, {name: mesh.shapes[name] for name in skin_names})
    if not (landmarks := find_landmarks(skin)):
        return {}
    site_weights, scale = (
        compute_site_weights(landmarks, mesh.vertices, is_skin),
        landmarks.millimetres_per_unit,
    )
    samples = {}
    for name, (indices, deltas) in skin.shapes.items():
        displacements = site_weights[:, indices] @ deltas
        if np.abs(displacements).max() > _MIN_VISIBLE_FRACTION * np.abs(deltas).max():
            samples[name] = displacements.ravel() * scale
    meanings = _match_samples(samples) if samples else {}
    matcher = AttachmentMatcher(mesh, landmarks, is_skin, meanings)
    return _add_attachments(
        mesh, meanings, {name: matcher.match_shape(name) for name in mesh.shapes if name not in samples}
    )


def _match_samples(samples: Mapping[str, Array]) -> dict[str, ShapeMeaning]:
    """Return the meaning of each shape, from its displacements [6 * sites] in millimetres."""
    candidates, templates = _list_candidates()
    axis_weights = np.resize(_AXIS_WEIGHTS, templates.shape[-1])
    rows = np.array([*samples.values()]) * axis_weights
    similarities, scores = _score_candidates(rows, templates * axis_weights)
    # Most shapes of a face resemble some facial action. Otherwise the landmarks are wrong.
    is_face = np.median(similarities.max(axis=1)) > _MIN_MEDIAN_SIMILARITY
    probabilities = _assign_softly(scores)
    columns, meanings = probabilities.argmax(axis=1), []
    for row, column in enumerate(columns):
        similarity, channels = similarities[row, column], candidates[column]
        confidence = is_face * probabilities[row, column] / probabilities[row].sum()
        confidence *= np.interp(similarity, [_MIN_SIMILARITY, _GOOD_SIMILARITY, 1], [0.3, 0.9, 1])
        if probabilities[:, column].argmax() != row:
            # Another shape has this meaning, so only a clear duplicate may have it too.
            is_duplicate = scores[row, column] > _MIN_DUPLICATE_SCORE and scores[row].argmax() == column
            confidence = min(confidence, MIN_CONFIDENCE * (1 if is_duplicate else 0.5))
        if get_channel_region(channels[0]) == "brows" and similarity < _MIN_BROW_SIMILARITY:
            confidence = min(confidence, MIN_CONFIDENCE / 2)
        weights = dict.fromkeys(channels, 1.0) if confidence >= MIN_CONFIDENCE else {}
        meanings.append(ShapeMeaning(weights, "geometry", float(confidence), candidate=channels[0]))
    return dict(zip(samples, _unify_twins(meanings, rows, scores[range(len(rows)), columns]), strict=True))


def _score_candidates(rows: Array, templates: Array) -> tuple[Array, Array]:
    """Return the cosine similarities and the scores [shapes, candidates], for the best variant of each.

    `rows` is [shapes, 6 * sites], and `templates` [variants, candidates, 6 * sites]. A score also penalises
    an amplitude that is unusual, relative to the other shapes of this face.
    """
    lengths, template_lengths = np.linalg.norm(rows, axis=1)[:, None], np.linalg.norm(templates, axis=2)
    similarities = np.nan_to_num(rows @ templates.mT / lengths / template_lengths[:, None])
    log_ratios = np.log(lengths / template_lengths[:, None])
    log_ratios -= np.median(log_ratios[0, np.arange(len(rows)), similarities[0].argmax(axis=1)])
    scores = np.nan_to_num(similarities - _AMPLITUDE_PENALTY * np.minimum(log_ratios**2, 4))
    return similarities.max(axis=0), scores.max(axis=0)


def _unify_twins(meanings: list[ShapeMeaning], rows: Array, scores: Array) -> list[ShapeMeaning]:
    """Give shapes with nearly equal `rows`, such as a blink and a wink, the meaning of highest `scores`."""
    energies = np.vecdot(rows, rows)
    are_twins = 2 * rows @ rows.T > _MIN_TWIN_SIMILARITY * (energies + energies[:, None])
    scores = scores * [bool(meaning.weights) for meaning in meanings]
    twin_scores = are_twins * scores
    return [
        meanings[twin_scores[row].argmax()]._replace(confidence=MIN_CONFIDENCE)
        if twin_scores[row].max() > scores[row]
        else meaning
        for row, meaning in enumerate(meanings)
    ]


def _assign_softly(scores: Array) -> Array:
    """Return the probabilities [shapes, candidates] of a one-to-one assignment, by Sinkhorn's iteration.

    A shape or a candidate may stay unassigned, so each row and column sums to at most 1.
    """
    affinities = np.exp((scores - _MIN_SIMILARITY) / _TEMPERATURE)
    column_scales = np.ones(scores.shape[1])
    for _ in range(_BALANCING_STEPS):
        row_scales = 1 / (affinities @ column_scales + 1)
        column_scales = 1 / (row_scales @ affinities + 1)
    return row_scales[:, None] * affinities * column_scales


def _add_attachments(
    mesh: FaceMesh, skin_meanings: Mapping[str, ShapeMeaning], attachment_meanings: Mapping[str, ShapeMeaning]
) -> dict[str, ShapeMeaning]:
    """Return all meanings, with each attachment as a part of its expression's main shape."""
    meanings = {**skin_meanings, **attachment_meanings}
    groups: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for name, meaning in sorted(attachment_meanings.items(), key=lambda item: -item[1].confidence):
        if not meaning.weights:
            continue
        group = groups[tuple(meaning.weights)]
        # The parts are driven together, so two of them must not move the same vertex.
        if any(np.isin(mesh.shapes[name].indices, mesh.shapes[other].indices).any() for other in group):
            meanings[name] = meaning._replace(weights={}, confidence=MIN_CONFIDENCE / 2)
        else:
            group.append(name)
    for channels, names in groups.items():
        skin_names = [name for name, meaning in skin_meanings.items() if tuple(meaning.weights) == channels]
        skin_names = sorted(skin_names, key=lambda name: -skin_meanings[name].confidence)[:1]
        # Gaze is the eyeball's, and every other expression the skin's.
        is_gaze = get_channel_region(channels[0]) == "gaze"
        main_name, *part_names = names + skin_names if is_gaze else skin_names + names
        meanings |= {name: meanings[name]._replace(part_of=main_name) for name in part_names}
    return meanings
