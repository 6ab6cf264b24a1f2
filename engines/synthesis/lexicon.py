"""Resolves glosses to signs: from a directory of clips named after their glosses, or by fingerspelling."""

import copy
import logging
import os
from collections.abc import Awaitable, Callable, Generator, Hashable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from engines.common.errors import FormatError, MotionError, SigncastError
from engines.formats.registry import ClipReader
from engines.motion.rig import Rig
from engines.procedural import asl_alphabet
from engines.synthesis.fingerspelling import LETTERS_PER_SECOND, MAX_LETTERS_PER_SECOND, spell_word
from engines.synthesis.gloss_index import ClipFile, GlossIndex
from engines.synthesis.letter import FPS, Letter, extract_letter
from engines.synthesis.orthography import SPELLING_PREFIX, WORD_BREAK, get_spelled_text, split_letters
from engines.synthesis.sign import Sign
from engines.synthesis.surface_cache import reuse_fitted_surface
from engines.synthesis.utterance import GlossSpec

log = logging.getLogger("signcast")

ALPHABETS = ("asl",)
MAX_SPELLED_LETTERS = 300
"""In one utterance."""
_MAX_CACHE_ENTRIES, _MAX_CACHED_FRAMES = 512, 120_000
_MAX_CACHED_WORDS = 32  # Clients can spell any number of words, and each is quick to spell again.

type _Job = tuple[Any, ...]
"""A function and its arguments."""


class LexiconEntry(NamedTuple):
    """One item of an utterance, and where its sign comes from. A pause has neither `file` nor `letters`."""

    item: GlossSpec
    """For a spelled gloss, its `speed` is limited to `MAX_LETTERS_PER_SECOND`."""
    file: ClipFile | None = None
    letters: tuple[tuple[str, ClipFile | None], ...] = ()
    """Each spelled letter and its clip; None for a generated letter or a word break."""
    is_unknown: bool = False
    """Whether it is spelled only because the lexicon lacks it, which the caller should report."""


class _WordKey(NamedTuple):
    letters: tuple[tuple[str, ClipFile | None], ...]


class Lexicon:
    """The signs in `directory`, which may change at any time, or only an `alphabet` if that is None.

    Args:
        signer: supplies the skin for clips that have none.
        alphabet: one of `ALPHABETS`, which generates the letters that have no clip.
        spell_unknown: fingerspell a gloss that has no clip, instead of refusing the utterance.
    """

    def __init__(
        self,
        directory: Path | None,
        signer: Rig | None = None,
        *,
        alphabet: str | None = None,
        spell_unknown: bool = False,
    ) -> None:
        if alphabet not in (None, *ALPHABETS):
            raise MotionError(f"unknown alphabet {alphabet!r}: expected one of {', '.join(ALPHABETS)}")
        self.alphabet, self.spell_unknown = alphabet, spell_unknown
        self._index = GlossIndex(directory) if directory else None
        if self._index:
            self._index.validate(requires_clips=not alphabet)
            if self._index.duplicates:
                raise FormatError(self._index.describe_duplicate(*self._index.duplicates[0]))
        self._reader = ClipReader(signer and signer.copy_for_streaming())
        self._cache: dict[Hashable, Any] = {}  # Signs and letters, in least-recently-used order.

    def __len__(self) -> int:
        return len(self._index.glosses) if self._index else 0

    def __bool__(self) -> bool:
        return True  # It may have an alphabet, or gain clips.

    def list_glosses(self) -> list[str]:
        """Return the sorted glosses that now have a clip. It reads the disk, and may run in any thread."""
        self._refresh_index()
        return sorted(self._index.glosses.values(), key=str.casefold) if self._index else []

    def resolve_items(self, items: Sequence[GlossSpec]) -> list[LexiconEntry]:
        """Return an entry for each of `items`, or raise MotionError that lists the glosses without a sign.

        It reads file metadata but no clip, and may run in any thread.
        """
        self._refresh_index()
        entries = []
        failures: dict[str, None] = {}
        for item in items:
            try:
                entries.append(self._resolve_item(item))
            except MotionError as error:
                failures[f"{item.gloss!r}{error}"] = None
        if failures:
            raise MotionError(f"the lexicon has no {', '.join(failures)}")
        if (letter_count := sum(len(entry.letters) for entry in entries)) > MAX_SPELLED_LETTERS:
            raise MotionError(
                f"an utterance can spell up to {MAX_SPELLED_LETTERS} letters, not {letter_count}"
            )
        return entries

    def load_sign(self, entry: LexiconEntry) -> Sign:
        """Return the sign of `entry`, which is not a pause. Raise FormatError if a clip is unreadable."""
        jobs, result = self._plan_jobs(entry), None
        while not isinstance(step := jobs.send(result), Sign):
            result = step[0](*step[1:])
        return step

    async def load_sign_async(self, entry: LexiconEntry, run_blocking: Callable[..., Awaitable[Any]]) -> Sign:
        """Return `load_sign(entry)`, awaiting `run_blocking(function, *arguments)` for each slow step."""
        jobs, result = self._plan_jobs(entry), None
        while not isinstance(step := jobs.send(result), Sign):
            result = await run_blocking(*step)
        return step

    def _plan_jobs(self, entry: LexiconEntry) -> Generator[_Job | Sign, Any]:
        """Yield each uncached job, which must be answered with its result, and finally the sign."""
        if entry.file:
            yield (yield from self._run_cached(entry.file, _read_sign, self._reader, entry.file.path))
        letters: dict[str, Letter] = {}
        for name, file in dict(entry.letters).items():
            if file:
                key = ("letter", file)
                letters[name] = yield from self._run_cached(key, _read_letter, self._reader, file.path)
            elif name != WORD_BREAK:
                letter, rig = name.upper(), asl_alphabet.get_signer_rig()
                letters[name] = yield from self._run_cached(letter, _generate_letter, letter, rig=rig)
        names = [name for name, _ in entry.letters]
        rig = letters[names[0]].clip.rig
        yield (yield from self._run_cached(_WordKey(entry.letters), spell_word, names, letters, rig=rig))

    def _run_cached(self, key: Hashable, *job: Any, rig: Rig | None = None) -> Generator[_Job, Any, Any]:
        """Return the result of `job`. It gets `rig` in place of the copy that another process returns."""
        if key in self._cache:
            self._cache[key] = result = self._cache.pop(key)
            return result
        result = yield job
        if rig:
            result = copy.replace(result, clip=copy.replace(result.clip, rig=rig))
        self._cache[key] = result
        for word_key in [each for each in self._cache if isinstance(each, _WordKey)][:-_MAX_CACHED_WORDS]:
            del self._cache[word_key]
        frame_count = sum(len(cached.clip) for cached in self._cache.values())
        while len(self._cache) > (1 if frame_count > _MAX_CACHED_FRAMES else _MAX_CACHE_ENTRIES):
            frame_count -= len(self._cache.pop(next(iter(self._cache))).clip)
        return result

    def _refresh_index(self) -> None:
        if (previous := self._index) and previous.is_outdated():
            self._index = index = GlossIndex(previous.directory, previous)
            for duplicate in set(index.duplicates) - set(previous.duplicates):
                log.warning("%s; the first is ignored", index.describe_duplicate(*duplicate))

    def _find_file(self, gloss: str) -> ClipFile | None:
        return self._index.find_file(gloss) if self._index else None

    def _resolve_item(self, item: GlossSpec) -> LexiconEntry:
        """Return the entry for `item`, or raise MotionError with the text that follows its gloss."""
        if item.gloss is None:
            return LexiconEntry(item)
        if file := self._find_file(item.gloss):
            return LexiconEntry(item, file)
        text = get_spelled_text(item.gloss)
        if text is None and not self.spell_unknown:
            raise MotionError("")
        files: dict[str, ClipFile | None] = {}

        def has_letter(name: str) -> bool:
            if name not in files:
                files[name] = self._find_letter_file(name)
            return bool(
                files[name] or (self.alphabet and name.isascii() and name.upper() in asl_alphabet.NAMES)
            )

        try:
            names = split_letters(item.gloss if text is None else text, has_letter)
        except MotionError as error:
            has_no_letters = files and not (self.alphabet or any(files.values()))
            remedy = ": add a clip for each letter, or use --alphabet asl" if has_no_letters else ""
            raise MotionError(f" ({error}{remedy})") from None
        speed = min(item.speed, MAX_LETTERS_PER_SECOND / LETTERS_PER_SECOND)
        letters = tuple((name, files.get(name)) for name in names)
        return LexiconEntry(replace(item, speed=speed), letters=letters, is_unknown=text is None)

    def _find_letter_file(self, name: str) -> ClipFile | None:
        if file := self._find_file(SPELLING_PREFIX + name):
            return file
        # In a lexicon with no other letters, the clip "I" is the pronoun.
        if self.alphabet and name in "Ii" and not any(map(self._find_file, "AEHJ")):
            return None
        return self._find_file(name)


def _read_sign(read_clip: ClipReader, path: Path) -> Sign:
    try:
        clip = read_clip(path)
        reuse_fitted_surface(clip.rig)
        return Sign.from_clip(clip)
    except SigncastError as error:  # Clients receive this message, so it must not disclose server paths.
        raise FormatError(str(error).replace(str(path.parent) + os.sep, "")) from None


def _read_letter(read_clip: ClipReader, path: Path) -> Letter:
    return extract_letter(_read_sign(read_clip, path).clip)


def _generate_letter(name: str) -> Letter:
    return Letter(asl_alphabet.generate_letter_clip(name, FPS), ("right",))
