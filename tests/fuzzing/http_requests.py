"""Fuzz cases for HTTP requests: their parser, the access rules, the router and an utterance's JSON."""

import asyncio
import json
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import Mock

from engines.synthesis.utterance import normalize_items
from realtime.protocols import websocket
from realtime.runtime.metrics import Metrics
from realtime.runtime.time_slicer import TimeSlicer
from realtime.streaming.settings import Settings
from realtime.transports.http_connection import HttpConnection, HttpContext
from realtime.transports.http_messages import HttpError, HttpRequest, HttpResponse
from realtime.transports.http_router import HttpRouter
from tests.fuzzing.campaign import Case
from tests.fuzzing.samples import MINIMAL_RIG

_GIVE = {"gloss": "GIVE", "speed": 1.5, "hold": 0.3, "repeat": 2, "place": [0.1, 0, 0], "visemes": ["PP"]}
_SPAN = {"start": 0, "end": 2, "brows": 1, "head": "nod", "trunk": "left", "gaze": "up"}
_BODY = json.dumps({"glosses": ["A", _GIVE, {"pause": 0.4}], "spans": [_SPAN], "caption": "a"}).encode()
_HEAD = b"POST /streams/a/utterances?b HTTP/1.1\r\nHost: [::1]:1\r\n"
_HEAD += b"Origin: http://[::1]:1\r\nAuthorization: Bearer a\r\n"


def _feed_utterance(data: bytes) -> None:
    play = websocket.decode_request(data, is_play=True)
    assert all(
        (item.gloss is None) != (item.pause is None) for item in normalize_items(play.glosses, play.spans)
    )


def _create_router() -> HttpRouter:
    """Return a router on a server that has no streams."""
    settings = Settings({"a": MINIMAL_RIG}, backend=SimpleNamespace(name="none"))
    registry = SimpleNamespace(settings=settings, streams={}, metrics=Metrics())
    sessions = Mock(registry=registry, styles=SimpleNamespace(names=[]), connection_count=0)
    return HttpRouter(sessions, Mock(get_health_error=str, get_liveness_error=str))


async def _serve_bytes(router: HttpRouter, data: bytes) -> int:
    """Return 1 if `data` has a valid head, and otherwise 0. An utterance is read, and not queued."""
    requests, errors = [], []

    async def respond(request: HttpRequest) -> HttpResponse:
        requests.append(request)
        try:
            if request.path.endswith("/utterances"):
                assert len(await request.read_body()) < len(data)
                request = replace(request, method="OPTIONS")
            return await router.respond(request) or HttpResponse()
        except HttpError, EOFError:
            raise
        except Exception as error:  # The connection would only log it.
            errors.append(error)
            return HttpResponse()

    context, slicer = HttpContext(respond), TimeSlicer()
    connection = HttpConnection(context, Mock(connection_slicer=slicer, message_slicer=slicer))
    connection.connection_made(Mock(is_closing=bool, get_extra_info=lambda _: ("::1",)))
    connection.data_received(data)
    connection.eof_received()
    await asyncio.gather(*context.tasks)
    if errors:
        raise errors[0]
    return len(requests)


def build_http_cases() -> list[Case]:
    """Return cases for whole requests, and for an utterance's body."""
    requests = {
        "content-length": _HEAD + b"Content-Length: 2\r\nExpect: 100-continue\r\n\r\n{}",
        "chunked": _HEAD + b"Transfer-Encoding: chunked\r\n\r\n2\r\n{}\r\n0\r\n\r\n",
    }
    router, targets = _create_router(), (b"/info?stream=a%20&b=1", b"/timings?since=1", b"/avatars/e%CC%81")

    def feed_request(data: bytes) -> int:
        return asyncio.run(_serve_bytes(router, data))

    def feed_target(target: bytes) -> int:
        return feed_request(b"GET %s HTTP/1.1\r\nHost: localhost\r\n\r\n" % target)

    cases = [Case(name, data, feed_request) for name, data in requests.items()]
    cases += [Case(target.decode(), target, feed_target) for target in targets]
    return [*cases, Case("utterance", _BODY, _feed_utterance, 4)]
