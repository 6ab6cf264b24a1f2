"""Identifies a blend shape from its name."""

import re
from functools import cache, lru_cache

from engines.face.conventions import ACTION_UNITS, CONVENTIONS, OCULUS_VISEMES, expand_sides
from engines.face.meaning import ShapeMeaning, to_channels
from engines.face.names import get_vrm_preset, normalize_face_name, strip_name_prefix

_ACTION_UNIT = re.compile(r"(?<![A-Za-z])AU_?(\d{1,2})(?!\d)")
_SIDE = re.compile(r"(?<![A-Z])(?:(L)(?:eft)?|R(?:ight)?)(?![A-Za-z])|[_.](?:(l)eft|right)$")
_VISEME = re.compile(r"(?:viseme|vrcv|v)(\w{1,3})|.*fclmth([aiueo])")
_VOWELS = {"a": "aa", "e": "ee", "i": "ih", "o": "oh", "u": "ou"}
_VISEME_KEYS = {name.casefold() for name in OCULUS_VISEMES}
_PREFIX = re.compile(r"^ctrlexpressions|^.*(?=fcl(?:all|brw|eye|mth))")
_ACTION_UNITS_WITH_DIRECTION = (30,)


@cache
def _index_meanings() -> dict[str, ShapeMeaning]:
    return {
        normalize_face_name(name): ShapeMeaning(to_channels(weights), "name", convention=convention)
        for convention, table in reversed(CONVENTIONS.items())
        for name, weights in expand_sides(table).items()
    }


@lru_cache(1024)
def match_name(name: str) -> ShapeMeaning | None:
    """Return the meaning of the blend shape `name`, or None if no convention has it."""
    meanings = _index_meanings()
    if meaning := meanings.get(_PREFIX.sub("", normalize_face_name(name))):
        return meaning
    if viseme := get_viseme(name):
        return meanings["viseme" + viseme]
    return _match_action_unit(strip_name_prefix(name))


@lru_cache(1024)
def get_viseme(name: str) -> str | None:
    """Return the lower-case Oculus viseme that `name` shows in any convention, or None."""
    if (preset := get_vrm_preset(strip_name_prefix(name))) in _VISEME_KEYS:
        return preset
    match = _VISEME.fullmatch(normalize_face_name(name.replace("vrc.", "vrc_")))
    viseme = _VOWELS.get(match[1] or match[2], match[1]) if match else None
    return viseme if viseme in _VISEME_KEYS else None


def _match_action_unit(name: str) -> ShapeMeaning | None:
    units = [int(unit) for unit in _ACTION_UNIT.findall(name)]
    if len(units) != 1 or units[0] not in ACTION_UNITS:  # Several units name a corrective shape.
        return None
    sides = {"Left" if match[1] or match[2] else "Right" for match in _SIDE.finditer(name)}
    if len(sides) != 1 and units[0] in _ACTION_UNITS_WITH_DIRECTION:
        return None
    weights = {
        channel.format(side=side): weight
        for side in sorted(sides) or ("Left", "Right")
        for channel, weight in ACTION_UNITS[units[0]].items()
    }
    return ShapeMeaning(weights, "name", convention="FACS")
