"""Prepares the cues of a `play` request. The slow steps run in worker processes."""

import asyncio
from dataclasses import replace
from functools import partial
from weakref import WeakKeyDictionary

from engines.motion.rig import Rig
from engines.synthesis.cues import Cue, build_clip_cues, build_cues, merge_rig_cues
from engines.synthesis.lexicon import Lexicon, LexiconEntry
from engines.synthesis.sign import Sign
from engines.synthesis.utterance import normalize_items
from realtime.protocols.messages import Play
from realtime.protocols.types import StreamError
from realtime.runtime.workers import JobQueue, run_in_worker

_MAX_RIGS_PER_SIGN = 4
_retargeted_signs: WeakKeyDictionary[Sign, list[Sign]] = WeakKeyDictionary()


class CueLoader:
    """Loads `request`, whose frames, if it has any, are `sign`. Each method can raise a SigncastError."""

    def __init__(self, request: Play, sign: Sign | None, lexicon: Lexicon | None) -> None:
        if bool(request.glosses) == bool(sign):
            raise StreamError('a play request requires either "glosses" or "frames", and not both')
        self._request, self._sign, self._lexicon = request, sign, lexicon
        self._items = normalize_items(request.glosses, request.spans)
        self._entries: list[LexiconEntry] = []

    @property
    def spelled_glosses(self) -> tuple[str, ...]:
        """The glosses that are fingerspelled because the lexicon lacks them, after `resolve_glosses`."""
        return tuple(dict.fromkeys(entry.item.gloss or "" for entry in self._entries if entry.is_unknown))

    async def resolve_glosses(self) -> None:
        """Check that every gloss has a sign, without reading any."""
        if self._sign:
            return
        if self._lexicon is None:
            raise StreamError("the server was started without --lexicon")
        entries = await asyncio.to_thread(self._lexicon.resolve_items, self._items)
        self._items = [entry.item for entry in entries]
        self._entries = [entry for entry in entries if entry.item.gloss is not None]

    @property
    def starts_with_pause(self) -> bool:
        """Whether the signer must stay at rest at first."""
        return bool(self._items) and self._items[0].gloss is None

    async def load_first_sign(self) -> Sign | None:
        """Return the first sign, after `resolve_glosses`; None if the request has only pauses."""
        return await self._load_sign(self._entries[0]) if self._entries else self._sign

    async def load_cues(self, rigs: tuple[Rig, ...]) -> list[Cue]:
        """Return the cues for a sequencer on `rigs`, after `resolve_glosses`."""
        return merge_rig_cues([await self._load_rig_cues(rig) for rig in rigs])

    async def _load_rig_cues(self, rig: Rig) -> list[Cue]:
        request = self._request
        if self._sign:
            sign = await _retarget_sign(self._sign, rig)
            return build_clip_cues(sign, utterance_id=request.id, caption=request.caption)
        signs = [await _retarget_sign(await self._load_sign(entry), rig) for entry in self._entries]
        job = partial(
            build_cues, self._items, signs, request.spans, utterance_id=request.id, caption=request.caption
        )
        is_slow = any(item.place or item.visemes or item.hold or item.pause for item in self._items)
        return await run_in_worker(JobQueue.SIGNS, job) if is_slow else job()

    async def _load_sign(self, entry: LexiconEntry) -> Sign:
        assert self._lexicon is not None
        return await self._lexicon.load_sign_async(entry, partial(run_in_worker, JobQueue.SIGNS))


async def _retarget_sign(sign: Sign, rig: Rig) -> Sign:
    """Return `sign` on `rig`. The result is kept for as long as the lexicon keeps `sign`."""
    copies = _retargeted_signs.get(sign, [])
    if not (result := next((copy for copy in (sign, *copies) if copy.is_on_rig(rig)), None)):
        result = await run_in_worker(JobQueue.SIGNS, sign.retarget_to, rig)
        # The worker returns a copy of `rig`, which can be larger than the frames.
        result = replace(result, clip=replace(result.clip, rig=rig))
        _retargeted_signs[sign] = [result, *copies][:_MAX_RIGS_PER_SIGN]
    return result
