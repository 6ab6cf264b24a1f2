"""Splits a written word into the letters that a manual alphabet has."""

import re
import unicodedata
from collections.abc import Callable

from engines.common.errors import MotionError

SPELLING_PREFIX = "fs-"
WORD_BREAK = " "
_SEPARATORS = re.compile(r"[\s_/\-\u2010-\u2015]+")
_SILENT_CHARACTERS = frozenset(".,!?:;'\"`\u2018\u2019\u02bc\u201c\u201d\u00ad\u200c\u200d")
# Letters that Unicode does not decompose.
_SUBSTITUTES = {"æ": "ae", "œ": "oe", "ø": "o", "ł": "l", "đ": "d", "ð": "d", "þ": "th", "ħ": "h"}
_SUBSTITUTES["\N{LATIN SMALL LETTER DOTLESS I}"] = "i"


def get_spelled_text(gloss: str) -> str | None:
    """Return what follows "fs-", in any case, in `gloss`; None if it lacks that prefix."""
    has_prefix = gloss[: len(SPELLING_PREFIX)].lower() == SPELLING_PREFIX
    return gloss[len(SPELLING_PREFIX) :] if has_prefix else None


def split_letters(text: str, has_letter: Callable[[str], bool]) -> list[str]:
    """Return the letters of `text`, each accepted by `has_letter`, with `WORD_BREAK` between words.

    A letter that the alphabet lacks becomes its base letters, if it has any (É is E, and ß is SS).
    Punctuation is omitted. Raise MotionError if that leaves a character without a letter, or no letters.
    """
    words = [word for word in _SEPARATORS.split(unicodedata.normalize("NFC", text)) if word]
    if all(len(word) == 1 for word in words) and "-" in text:  # The conventional notation: A-N-N-A.
        words = ["".join(words)]
    letters: list[str] = []
    for word in words:
        word_letters = [letter for character in word for letter in _decompose(character, has_letter)]
        letters += [WORD_BREAK, *word_letters] if letters and word_letters else word_letters
    missing = [letter for letter in dict.fromkeys(letters) if letter != WORD_BREAK and not has_letter(letter)]
    if missing:
        raise MotionError(f"no letter {', '.join(map(repr, missing))}")
    if not letters:
        raise MotionError("no letters to spell")
    return letters


def _decompose(character: str, has_letter: Callable[[str], bool]) -> str:
    """Return `character` if the alphabet has it, else its base letters if the alphabet has those."""
    if has_letter(character):
        return character
    if character in _SILENT_CHARACTERS:
        return ""
    if character.isdecimal():
        base = str(int(character))
    else:
        base = unicodedata.normalize("NFKD", character)
        if unicodedata.name(base[0], "").startswith(("LATIN", "GREEK")):  # Elsewhere a mark makes a letter.
            base = "".join(part for part in base if not unicodedata.combining(part))
        if not all(map(has_letter, base)):
            base = "".join(_SUBSTITUTES.get(part, part) for part in base.casefold())
    return base if all(map(has_letter, base)) else character
