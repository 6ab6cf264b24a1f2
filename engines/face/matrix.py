"""Builds the matrix from a source's face curves to an avatar's blend shapes."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from engines.common.types import Array
from engines.face.conventions import CONVENTIONS
from engines.face.meaning import ShapeMeaning, get_channel_size
from engines.face.name_match import get_viseme
from engines.face.names import ARKIT, normalize_face_name
from engines.face.semantics import FaceSemantics

_PREFERENCE = ["map", *(name for name in CONVENTIONS if name != "Oculus"), "geometry", "Oculus"]
_MAX_UNMATCHED_NAME_LENGTH = 200
_MIN_FRACTION = 0.15  # Of a combined shape, that a channel must make up in order to drive it.


def find_equivalent_shapes(
    curves: Mapping[str, ShapeMeaning], shapes: Mapping[str, ShapeMeaning]
) -> dict[str, str]:
    """Return, for each of the source's `curves` that has one, the same shape among the avatar's `shapes`."""
    shapes_by_key = {normalize_face_name(shape): shape for shape in shapes}
    pairs = {name: shape for name in curves if (shape := shapes_by_key.get(normalize_face_name(name)))}
    known_pairs = {name for name, shape in pairs.items() if curves[name].weights and shapes[shape].weights}
    conflicts = {name for name in known_pairs if curves[name].weights != shapes[pairs[name]].weights}
    visemes = {get_viseme(shape): shape for shape in sorted(shapes, key=lambda s: -_get_rank(shapes[s]))}
    equivalents = {}
    for name, meaning in curves.items():
        viseme = get_viseme(name) if meaning.origin == "name" else None
        if shape := pairs.get(name):
            # Where two heads give the same name different meanings, as with numbers, names prove nothing.
            is_trusted = name not in conflicts and (name in known_pairs or not conflicts)
            if is_trusted and meaning.is_disabled == shapes[shape].is_disabled:
                equivalents[name] = shape
        elif viseme and viseme in visemes and shapes[visemes[viseme]].origin == "name":
            equivalents[name] = visemes[viseme]
    return equivalents


def find_channel_shapes(shapes: Mapping[str, ShapeMeaning]) -> dict[str, dict[str, float]]:
    """Return, for each channel that `shapes` can show, the weights of those that show it best."""
    # Shapes of one convention with the same channels are either alternatives or the parts of one action.
    groups: dict[tuple[int, frozenset[str]], list[str]] = defaultdict(list)
    for name, meaning in sorted(shapes.items(), key=lambda item: -item[1].confidence):
        if meaning.weights and meaning.part_of not in shapes:
            groups[_get_rank(meaning), frozenset(meaning.weights)].append(name)
    best: dict[str, tuple[tuple[float, ...], dict[str, float]]] = {}
    for (rank, channels), names in groups.items():
        names = [name for name in names if max(shapes[name].weights.values()) >= 1][:1] or names
        weights = {channel: sum(shapes[name].weights[channel] for name in names) for channel in channels}
        squared_length = sum(get_channel_size(channel) * weight**2 for channel, weight in weights.items())
        for channel, weight in weights.items():
            fraction = get_channel_size(channel) * weight**2 / squared_length
            # Among equals, raised brows drive "surprised" rather than "sad", which also moves the mouth.
            order = (rank, -round(fraction, 6), len({name[:4] for name in channels}))
            if fraction >= _MIN_FRACTION and (channel not in best or order < best[channel][0]):
                best[channel] = order, dict.fromkeys(names, min(fraction / weight, 1))  # Least squares.
    return {channel: weights for channel, (_, weights) in best.items()}


def _get_rank(meaning: ShapeMeaning) -> int:
    key = meaning.convention or meaning.origin
    return _PREFERENCE.index(key) if key in _PREFERENCE else len(_PREFERENCE)


def build_arkit_conversion(
    names: Sequence[str], semantics: FaceSemantics
) -> tuple[tuple[str, ...], Array] | None:
    """Return new names for the curves `names`, which need no face map, and the matrix [names, new names].

    Return None if `semantics` adds nothing to `names`. An unmapped curve gets the suffix " (unmatched)", so
    that it is reported and cannot drive another head's shape of the same name.
    """
    if not semantics.export_table(names):
        return None
    rows: list[dict[str, float]] = []
    for name in names:
        meaning = semantics.get_meaning(name)
        row = {}
        if meaning.origin == "name":
            row[name] = 1.0
        elif not meaning.weights:
            row[name[:_MAX_UNMATCHED_NAME_LENGTH] + " (unmatched)"] = 1.0
        elif meaning.part_of not in names:
            for channel, weight in meaning.weights.items():
                arkit_name = (
                    channel if channel in ARKIT else channel.removesuffix("Left").removesuffix("Right")
                )
                row[arkit_name] = row.get(arkit_name, 0) + weight * get_channel_size(channel)
        rows.append(row)
    return build_matrix(rows)


def build_matrix(rows: Sequence[Mapping[str, float]]) -> tuple[tuple[str, ...], Array]:
    """Return the keys of the sparse `rows`, in order of appearance, and the dense matrix [rows, keys]."""
    columns = {key: index for index, key in enumerate(dict.fromkeys(key for row in rows for key in row))}
    matrix = np.zeros((len(rows), len(columns)))
    for matrix_row, row in zip(matrix, rows, strict=True):
        matrix_row[[columns[key] for key in row]] = [*row.values()]
    return tuple(columns), matrix
