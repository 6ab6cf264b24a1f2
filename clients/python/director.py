"""Queues signs on a stream, and controls their playback."""

import time
from collections import deque
from collections.abc import Mapping, Sequence
from itertools import count
from typing import Any, Self

from clients.python.connection import DEFAULT_URL, StreamConnection
from clients.python.reconnection import RETRY_SECONDS, DisconnectedError, get_deadline, get_timeout, log
from engines.common.errors import MotionError
from engines.motion.clip import Clip
from engines.motion.rig import Rig
from engines.retarget.retargeter import retarget
from engines.synthesis.utterance import GlossSpec, GrammarSpan, UtteranceSpec
from realtime.protocols import messages
from realtime.protocols import websocket as wire
from realtime.protocols.messages import Control, Event, Play
from realtime.protocols.types import StreamError, validate_speed

_RECONNECT_TIMEOUT_SECONDS = 5.0
MAX_UNREAD_EVENTS = 2**16  # A program need never read its events, so they cannot all be kept.
_REPLY_KINDS = ("queued", "full", "refused")


class Director:
    """Controls the queue of the stream at `url`. When disconnected, a request retries for up to 5 s.

    Args:
        rig: the rig that clips are sent on; not needed for glosses.
        token: the publish token; by default, the environment variable SIGNCAST_TOKEN.
    """

    def __init__(self, url: str = DEFAULT_URL, rig: Rig | None = None, *, token: str | None = None) -> None:
        skeleton_and_skin = (messages.to_skeleton(rig), messages.to_skin(rig)) if rig else (None, None)
        hello = messages.DirectorHello(messages.VERSION, *skeleton_and_skin)
        hello.face_map = messages.to_face_map(rig) if rig else {}
        self._connection = StreamConnection(url, hello, token)
        self._rig, self._speed = rig, 1.0
        self._id_counter = count(1)
        self._events: deque[Event] = deque(maxlen=MAX_UNREAD_EVENTS)
        self._discarded_event_count = 0
        self._pending_ids: list[str] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the connection. Queued utterances still play."""
        self._connection.close()

    def play(
        self,
        signs: Clip | Sequence[str | Mapping[str, Any] | GlossSpec],
        *,
        spans: Sequence[Mapping[str, Any] | GrammarSpan] = (),
        caption: str | None = None,
        interrupt: bool = False,
        id: str | None = None,
    ) -> str:
        """Queue `signs`, a clip or glosses, as one utterance, and return its id. Block if the queue is full.

        Args:
            signs: a gloss may be a dict with its controls, such as `{"gloss": "GIVE", "repeat": 2}`,
                or a pause, such as `{"pause": 0.4}`.
            spans: non-manual grammar over the glosses, such as `{"start": 0, "end": 1, "brows": 1}`.
            caption: text for receivers to show during the utterance.
            interrupt: cancel the current and the queued utterances first.
            id: identifies the utterance in events; by default, a sequence number.
        """
        request = Play(str(id or next(self._id_counter)), caption=caption, interrupt=interrupt)
        if isinstance(signs, Clip):
            if spans:
                raise StreamError("spans apply to a list of glosses, but signs is a clip")
            if self._rig is None:
                raise StreamError("playing a clip requires Director(rig=...), but rig is None")
            clip = signs if signs.rig.has_same_skeleton(self._rig) else retarget(signs, self._rig)
            request.frames, request.face = wire.to_json_frames(clip), tuple(clip.face)
            request.markers = [
                messages.MarkerMessage(*m) for m in clip.markers if m.kind in ("gloss", "caption")
            ]
        else:
            try:
                utterance = UtteranceSpec.from_values(
                    signs.split() if isinstance(signs, str) else signs, spans
                )
            except MotionError as error:
                raise StreamError(str(error)) from None
            request.glosses, request.spans = utterance.glosses, utterance.spans
        text = wire.encode_message(request)
        if len(text) > wire.MAX_MESSAGE_BYTES:
            raise StreamError(
                f"the request's size {len(text):,} exceeds the message limit of "
                f"{wire.MAX_MESSAGE_BYTES >> 20} MiB: split the clip"
            )
        while True:
            self._send_request(text)
            reply = self._receive_reply(request.id)
            if reply.kind == "refused":
                raise StreamError(reply.message)
            if reply.kind == "queued":
                if reply.spelled:
                    log.warning("%s", reply.message)
                return request.id
            time.sleep(RETRY_SECONDS)

    def pause(self) -> None:
        """Pause playback."""
        self._send_request(wire.encode_message(Control("pause")))

    def resume(self) -> None:
        """Resume playback after `pause`."""
        self._send_request(wire.encode_message(Control("resume")))

    def cancel(self) -> None:
        """Cancel the current and the queued utterances."""
        self._send_request(wire.encode_message(Control("cancel")))

    def set_speed(self, speed: float) -> None:
        """Set the playback rate: `speed` 1 is normal. It is restored after a reconnection."""
        self._send_request(wire.encode_message(Control("speed", validate_speed(speed))))
        self._speed = float(speed)

    def event(self, timeout: float | None = None) -> Event:
        """Return the next "started", "finished", "cancelled" or "lost" event.

        Raise TimeoutError after `timeout` seconds, and StreamError once if old events were discarded.
        """
        if discarded_count := self._discarded_event_count:
            self._discarded_event_count = 0
            raise StreamError(
                f"{discarded_count:,} events were discarded because {MAX_UNREAD_EVENTS:,} were unread"
            )
        deadline = get_deadline(timeout)
        while not self._events:
            if self._receive_event(get_timeout(deadline)) is None:
                raise TimeoutError(f"no event within the timeout of {timeout} s")
        return self._events.popleft()

    def wait(self, timeout: float | None = None) -> None:
        """Block until this director's utterances have finished or been cancelled.

        Raise TimeoutError after `timeout` seconds.
        """
        deadline = get_deadline(timeout)
        while self._pending_ids:
            if self._receive_event(get_timeout(deadline)) is None:
                raise TimeoutError(f"{self._pending_ids} did not finish within the timeout of {timeout} s")

    def _send_request(self, text: str) -> None:
        try:
            while self._receive_event(0):  # A failed send would discard the unread events.
                pass
            self._connection.send(text)
        except DisconnectedError:
            self._mark_pending_lost()
            if self._connection.reconnector.reconnect(_RECONNECT_TIMEOUT_SECONDS) and self._speed != 1:
                self._connection.send(wire.encode_message(Control("speed", self._speed)))
            self._connection.send(text)

    def _receive_reply(self, utterance_id: str) -> Event:
        """Return the reply for `utterance_id`, skipping that of a `play` which an exception interrupted."""
        while True:
            if (
                (event := self._receive_event(None))
                and event.kind in _REPLY_KINDS
                and event.id == utterance_id
            ):
                return event

    def _mark_pending_lost(self) -> None:
        for utterance_id in self._pending_ids:
            self._append_event(Event("lost", utterance_id))
        self._pending_ids = []

    def _append_event(self, event: Event) -> None:
        self._discarded_event_count += len(self._events) == self._events.maxlen
        self._events.append(event)

    def _receive_event(self, timeout: float | None) -> Event | None:
        try:
            if not isinstance(event := self._connection.receive(timeout), Event):
                return None
        except DisconnectedError:
            self._mark_pending_lost()
            raise
        if event.kind == "queued":
            self._pending_ids.append(event.id)
        elif event.kind in ("started", "finished", "cancelled"):
            self._append_event(event)
            if event.kind != "started":
                self._pending_ids.remove(event.id)
        return event
