"""Selects the animations of a file that play together, such as a body animation and its face animation."""

import re
from collections.abc import Callable, Hashable, Sequence
from collections.abc import Set as AbstractSet
from functools import cache

from engines.formats.curves import select_animation

_MAX_COMPARED_ANIMATIONS = 1000  # The comparison takes quadratic time.
_DURATION_TOLERANCE_SECONDS = 0.05
_NAME_TOKEN = re.compile(r"\d+|[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+")


def select_concurrent_animations(
    names: Sequence[str],
    targets: Sequence[AbstractSet[Hashable]],
    get_duration: Callable[[int], float],
    requested_name: str | None,
) -> list[int]:
    """Return the index of the animation `requested_name` or the first, then of those that play with it.

    `targets` holds the properties that each animation drives, and `get_duration` returns its length in
    seconds, by index. No two selected animations have a common target. An animation is excluded if it matches
    an alternative to the requested one better: by the words in their names, and then by equal durations.
    """
    if (primary := select_animation(names, requested_name)) is None:
        return []
    if len(names) > _MAX_COMPARED_ANIMATIONS:
        return [primary]
    get_duration = cache(get_duration)
    tokens = [{token.casefold() for token in _NAME_TOKEN.findall(name)} for name in names]

    def compute_similarity(first: int, second: int) -> tuple[int, bool]:
        difference = abs(get_duration(first) - get_duration(second))
        return len(tokens[first] & tokens[second]), difference < _DURATION_TOLERANCE_SECONDS

    # Of equally similar animations, the next in the file has priority.
    others = [*range(primary + 1, len(names)), *range(primary)]
    candidates = [index for index in others if targets[index] and targets[index].isdisjoint(targets[primary])]
    alternatives = [index for index in others if not targets[index].isdisjoint(targets[primary])]
    selected, used_targets = [primary], set(targets[primary])
    for candidate in sorted(candidates, key=lambda index: compute_similarity(index, primary), reverse=True):
        similarity = compute_similarity(candidate, primary)
        if used_targets.isdisjoint(targets[candidate]) and not any(
            compute_similarity(candidate, index) > similarity
            and targets[index].isdisjoint(targets[candidate])
            for index in alternatives
        ):
            selected.append(candidate)
            used_targets |= targets[candidate]
    return selected
