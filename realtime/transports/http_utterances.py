"""The queue over HTTP: POST, GET and DELETE /streams/NAME/utterances, and GET /lexicon."""

import asyncio
import codecs
import re
from functools import lru_cache, partial
from http import HTTPStatus
from urllib.parse import parse_qsl

from realtime.playback.player import QueueFullError
from realtime.protocols.messages import Control, Play
from realtime.protocols.types import StreamBusyError, StreamError, generate_utterance_id
from realtime.runtime import clock
from realtime.runtime.rate_limiter import MESSAGES_PER_SECOND, RateLimiter
from realtime.streaming.queue_controller import QueueController, read_request
from realtime.transports.http_access import require_token
from realtime.transports.http_messages import HttpError, HttpRequest, HttpResponse
from realtime.transports.utterance_outcomes import MAX_ENDED_UTTERANCES, UtteranceOutcome, UtteranceOutcomes
from realtime.transports.websocket_session import SessionContext

_MAX_TRACKED_CLIENTS = 4096
_MAX_WAIT_SECONDS = 25  # Proxies commonly time out after 30 s.
_RETRY_HEADERS = {"Retry-After": "1"}


class UtteranceEndpoints:
    """Answers the queue's HTTP requests, whose origin has been checked. A request counts as a connection."""

    def __init__(self, sessions: SessionContext) -> None:
        self._sessions, self._registry, self._settings = (
            sessions,
            sessions.registry,
            sessions.registry.settings,
        )
        self._get_rate_limiter = lru_cache(_MAX_TRACKED_CLIENTS)(lambda _address: RateLimiter())
        self.outcomes = UtteranceOutcomes()

    async def list_glosses(self, request: HttpRequest) -> HttpResponse:
        """Answer GET /lexicon."""
        request.require_method("GET", "HEAD")
        require_token(request, self._settings, "watch")
        self._check_rate(request)
        lexicon = self._settings.lexicon
        glosses = await asyncio.to_thread(lexicon.list_glosses) if lexicon else []
        return HttpResponse.from_json({"glosses": glosses})

    async def control_queue(self, request: HttpRequest, stream_name: str) -> HttpResponse:
        """Queue an utterance on `stream_name` (POST), report its state (GET), or cancel them all (DELETE)."""
        request.require_method("POST", "DELETE", *["GET"] * bool(request.query))
        require_token(request, self._settings, "publish")
        self._check_rate(request)
        if request.method == "GET":
            return await self._report_state(request, stream_name)
        on_event = partial(self.outcomes.record_event, UtteranceOutcome(stream_name))
        controller = QueueController(self._registry, stream_name, on_event)
        if request.method == "DELETE":
            controller.apply_control(Control("cancel"))
            return HttpResponse(status=HTTPStatus.NO_CONTENT)
        # Browsers from before 2020 post this type from any page's form with no Origin header.
        if request.get_header("Content-Type").lower().startswith("text/plain"):
            raise HttpError(
                HTTPStatus.UNSUPPORTED_MEDIA_TYPE, "Content-Type must be application/json, not text/plain"
            )
        self._sessions.check_capacity(stream_name)
        self._sessions.connection_count += 1
        try:
            return await self._post_utterance(request, controller)
        finally:
            self._sessions.connection_count -= 1

    async def _post_utterance(self, request: HttpRequest, controller: QueueController) -> HttpResponse:
        body = (await request.read_body()).removeprefix(codecs.BOM_UTF8)
        play, sign = await read_request(body, self._settings.signer, is_play=True)
        assert isinstance(play, Play)
        play.id = play.id or generate_utterance_id()
        try:
            spelled_glosses = await controller.enqueue_utterance(play, sign)
        except QueueFullError as error:
            raise HttpError(HTTPStatus.TOO_MANY_REQUESTS, str(error), _RETRY_HEADERS) from None
        except StreamBusyError as error:
            raise HttpError(HTTPStatus.CONFLICT, str(error)) from None
        report = {"spelled": spelled_glosses} if spelled_glosses else {}
        return HttpResponse.from_json({"id": play.id, **report}, HTTPStatus.ACCEPTED)

    async def _report_state(self, request: HttpRequest, stream_name: str) -> HttpResponse:
        query = dict(parse_qsl(request.query))
        utterance_id, wait_text = query.get("id"), query.get("wait", "0")
        if utterance_id is None:
            raise StreamError("the query parameter id is required: the id that POST returned")
        if not re.fullmatch(r"\d{1,9}(\.\d+)?", wait_text):
            raise StreamError(f"wait must be a number of seconds, not {wait_text[:20]!r}")
        if timeout := min(float(wait_text), _MAX_WAIT_SECONDS):
            self._sessions.check_connection_limit()
        self._sessions.connection_count += 1
        try:
            state = await self.outcomes.wait_for_state(stream_name, utterance_id, timeout)
        finally:
            self._sessions.connection_count -= 1
        if state is None:
            raise HttpError(
                HTTPStatus.NOT_FOUND,
                f"no utterance {utterance_id[:80]!r} on the stream {stream_name!r}: it was not posted "
                f"since the server started, or {MAX_ENDED_UTTERANCES:,} others have ended since",
            )
        response = HttpResponse.from_json({"id": utterance_id, "state": state})
        response.headers["Cache-Control"] = "no-store"
        return response

    def _check_rate(self, request: HttpRequest) -> None:
        if not self._get_rate_limiter(request.client_address).try_acquire(clock.now()):
            message = f"rate limit of {MESSAGES_PER_SECOND} requests a second exceeded"
            raise HttpError(HTTPStatus.TOO_MANY_REQUESTS, message, _RETRY_HEADERS)
