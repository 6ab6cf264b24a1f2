"""Queues utterances on a stream and controls its player, for any transport."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from engines.common.errors import SigncastError
from engines.motion.rig import Rig
from engines.procedural.asl_alphabet import get_signer_rig
from engines.synthesis.cues import apply_style_timing
from engines.synthesis.preparation import get_preparation_sign
from engines.synthesis.sign import Sign
from realtime.playback.player import QueueFullError, Utterance, have_same_skeletons
from realtime.protocols import websocket as wire
from realtime.protocols.messages import Control, Event, Play, Request
from realtime.protocols.types import StreamError
from realtime.runtime import clock
from realtime.runtime.workers import JobQueue, run_in_worker
from realtime.streaming.cue_loader import CueLoader
from realtime.streaming.registry import StreamRegistry
from realtime.streaming.stream import Stream

log = logging.getLogger("signcast")

_LEAD_IN_DELAY_SECONDS = 0.002  # Cached signs are queued sooner than this.
_DRAIN_TIMEOUT_SECONDS = 1.0  # For the last frames of a source that has just left.
_MAX_INLINE_REQUEST_BYTES = 1000  # Too short to hold frames.


async def read_request(
    data: str | bytes, rig: Rig | None, is_play: bool = False
) -> tuple[Request, Sign | str | None]:
    """Decode a request. If it has frames on `rig`, also return their sign, or the reason for having none.

    With `is_play`, the request must be a `Play`. A long request is decoded in a worker process.
    """
    if len(data) < _MAX_INLINE_REQUEST_BYTES:
        return _parse_request(data, rig, is_play)
    return await run_in_worker(JobQueue.SIGNS, _parse_request, data, rig, is_play)


def _parse_request(data: str | bytes, rig: Rig | None, is_play: bool) -> tuple[Request, Sign | str | None]:
    try:
        request = wire.decode_request(data, is_play)
    except wire.InvalidUtteranceError as error:  # A client that awaits the id needs a "refused" event.
        return Play(error.utterance_id), str(error)
    if not (isinstance(request, Play) and request.frames):
        return request, None
    try:
        return request, Sign.from_clip(wire.to_clip(request, rig))
    except SigncastError as error:
        return request, str(error)
    finally:
        request.frames = []


class QueueController:
    """One director's access to the stream `stream_name`. Its utterances' events go to `on_event`."""

    def __init__(self, registry: StreamRegistry, stream_name: str, on_event: Callable[[Event], None]) -> None:
        self._registry, self._stream_name, self._on_event = registry, stream_name, on_event

    def attach(self) -> None:
        """Keep the stream, and therefore its speed, until `detach`."""
        self._get_stream().controllers.add(self)

    def detach(self) -> None:
        """Undo `attach`. The last controller to detach ends a pause, which no client could otherwise end."""
        if (stream := self._registry.streams.get(self._stream_name)) and self in stream.controllers:
            stream.controllers.remove(self)
            stream.player.is_paused &= bool(stream.controllers)

    def reject(self, request: Play | Control, reason: str) -> None:
        """Answer a `Play` with a "refused" event; raise StreamError for a `Control`."""
        if isinstance(request, Control):
            raise StreamError(reason)
        self._on_event(Event("refused", request.id, reason))

    async def execute(self, request: Play | Control, sign: Sign | str | None = None) -> None:
        """Execute the results of `read_request`. A `Play` is answered "queued", "full" or "refused"."""
        try:
            if isinstance(request, Control):
                self.apply_control(request)
            else:
                await self.enqueue_utterance(request, sign)
        except QueueFullError as error:
            assert isinstance(request, Play)
            self._on_event(Event("full", request.id, str(error)))
        except SigncastError as error:
            self.reject(request, str(error))

    async def enqueue_utterance(self, request: Play, sign: Sign | str | None) -> tuple[str, ...]:
        """Queue the results of `read_request`, and return the unknown glosses that will be fingerspelled.

        Raises a SigncastError, in which case none of its signs plays.
        """
        if isinstance(sign, str):
            raise StreamError(sign)
        loader = CueLoader(request, sign, self._registry.settings.lexicon)
        await loader.resolve_glosses()
        stream, deadline = self._get_stream(), clock.now() + _DRAIN_TIMEOUT_SECONDS
        while stream.has_queued_frames and not stream.source and clock.now() < deadline:
            await asyncio.sleep(stream.player.interval)
            stream = self._get_stream()
        call_later = partial(asyncio.get_running_loop().call_later, _LEAD_IN_DELAY_SECONDS)
        lead_in = call_later(self._start_preparation)
        if loader.starts_with_pause:
            lead_in.cancel()
        try:
            first_sign = await loader.load_first_sign()
            signer, stream = first_sign.clip.rig if first_sign else get_signer_rig(), self._get_stream()
            rigs = stream.select_queue_rigs(stream.group.list_queue_rigs(signer))
            if first_sign and not loader.starts_with_pause:
                lead_in.cancel()
                lead_in = call_later(self._start_lead_in, first_sign, rigs)
            while True:  # Another director may start the queue on other rigs during an await.
                cues, stream = await loader.load_cues(rigs), self._get_stream()
                if have_same_skeletons(current_rigs := stream.select_queue_rigs(rigs), rigs):
                    break
                rigs = current_rigs
            if not sign:  # A clip's sender has chosen its timing.
                cues = apply_style_timing(cues, stream.group.find_shared_timing())
            utterance = Utterance(request.id, cues, lambda kind: self._on_event(Event(kind, request.id)))
            stream.open_queue(current_rigs, clock.now(), cues).add_utterance(
                utterance, request.interrupt, clock.now()
            )
        finally:
            lead_in.cancel()
            if open_stream := self._registry.streams.get(self._stream_name):
                open_stream.player.cancel_lead_in()
            self._registry.wake(self._stream_name)
        message = ""
        if spelled := loader.spelled_glosses:
            message = f"fingerspelling {', '.join(map(repr, spelled))}, which the lexicon lacks"
            log.warning("Stream %s: %s", self._stream_name, message)
        self._on_event(Event("queued", request.id, message, spelled))
        return spelled

    def apply_control(self, request: Control) -> None:
        """Apply `request` to the stream's player, or raise StreamError."""
        stream = self._get_stream()
        if request.action == "cancel":
            stream.player.cancel()
        else:
            if request.action == "speed":
                stream.player.set_speed(request.speed)
            else:
                stream.player.is_paused = request.action == "pause"
            stream.keeps_controls = self not in stream.controllers
        self._registry.wake(self._stream_name)

    def _get_stream(self) -> Stream:
        return self._registry.get_or_create_stream(self._stream_name)

    def _start_preparation(self) -> None:
        """Start to move while the first sign loads, unless a receiver would need that sign's skeleton."""
        stream = self._registry.streams.get(self._stream_name)
        if stream and stream.group.avatars and all(avatar.config.avatar for avatar in stream.group.avatars):
            sign = get_preparation_sign()
            self._start_lead_in(sign, (sign.clip.rig,))

    def _start_lead_in(self, sign: Sign, rigs: tuple[Rig, ...]) -> None:
        """Raise the hands for `sign`, on `rigs`, while the rest of its utterance loads.

        That takes milliseconds and is optional, so it is skipped while frames have a backlog.
        """
        if self._registry.scheduler.has_backlog():
            return
        with suppress(StreamError):  # The utterance itself will be refused for the same reason.
            if not (stream := self._get_stream()).player.is_busy or stream.player.is_preparing:
                is_preparation, now = sign is get_preparation_sign(), clock.now()
                rigs = rigs if is_preparation else stream.select_queue_rigs(rigs)
                stream.open_queue(rigs, now).start_lead_in(sign, now)
                self._registry.wake(self._stream_name)
