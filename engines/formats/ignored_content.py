"""Warns about the parts of a file that a reader does not play."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from engines.motion.clip import Clip

log = logging.getLogger("signcast")
_MAX_LISTED_NAMES = 8


def add_ignored_content(clip: Clip, names_by_category: Mapping[str, Sequence[str]]) -> Clip:
    """Return `clip` with `names_by_category` added to its `ignored_content`, less the empty categories."""
    content = {key: names for key, names in {**names_by_category, **clip.ignored_content}.items() if names}
    return replace(clip, ignored_content=content)


def log_ignored_content(path: Path, clip: Clip) -> None:
    """Log all of the `ignored_content` of `clip`, which was read from `path`, in one warning."""
    if sections := [
        f"{category}: {format_names(names)}" for category, names in clip.ignored_content.items() if names
    ]:
        log.warning("%s: not played: %s", path, "; ".join(sections))


def format_names(names: Sequence[str]) -> str:
    """Return the first few of `names`, quoted and escaped for a log, and the count of the others."""
    listing = ", ".join(repr(name[:80]) for name in names[:_MAX_LISTED_NAMES])
    return listing + (f" and {len(names) - _MAX_LISTED_NAMES} more" if len(names) > _MAX_LISTED_NAMES else "")
