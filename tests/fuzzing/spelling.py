"""Fuzz cases for the text of a fingerspelled gloss."""

from engines.synthesis.lexicon import Lexicon
from engines.synthesis.utterance import GlossSpec
from tests.fuzzing.campaign import Case

_SAMPLE = "fs-Zoë O'Neil-Straße 12".encode()


def _resolve_gloss(data: bytes) -> None:
    lexicon = Lexicon(None, alphabet="asl", spell_unknown=True)
    (entry,) = lexicon.resolve_items([GlossSpec(data.decode(errors="ignore"))])
    assert entry.letters and all(name.isascii() for name, _ in entry.letters)


def build_spelling_cases() -> list[Case]:
    """Return a case for splitting a gloss into generated letters."""
    return [Case("resolve", _SAMPLE, _resolve_gloss, 200)]
