"""What the pages read from the server: GET /info and GET /avatars/NAME."""

import asyncio
import hashlib
from http import HTTPStatus
from math import inf
from urllib.parse import parse_qs, unquote

from engines.motion.rig import Rig
from engines.visualization.model_file import encode_model_file
from realtime.protocols.types import DEFAULT_STREAM, StreamError
from realtime.transports.http_access import has_permission, require_token
from realtime.transports.http_messages import HttpError, HttpRequest, HttpResponse
from realtime.transports.websocket_session import SessionContext

AVATARS_PREFIX = "/avatars/"
_MAX_LISTED_STREAMS = 100


class AvatarEndpoints:
    """Answers requests whose origin has been checked. Each requires the right to watch."""

    def __init__(self, sessions: SessionContext) -> None:
        self._registry, self._settings = sessions.registry, sessions.registry.settings
        self._styles = sessions.styles
        self._files: dict[Rig, asyncio.Task[tuple[bytes, str]]] = {}

    def describe_server(self, request: HttpRequest) -> HttpResponse:
        """Answer GET /info?stream=NAME. Only a publisher learns the names of other streams."""
        request.require_method("GET", "HEAD")
        require_token(request, self._settings, "watch")
        streams, can_publish = self._registry.streams, has_permission(request, self._settings, "publish")
        stream = streams.get(parse_qs(request.query).get("stream", [DEFAULT_STREAM])[0])
        played_names = [name for name, other in streams.items() if can_publish and other.claimed_at > -inf]
        return HttpResponse.from_json(
            {
                "avatars": [*self._settings.avatars],
                "styles": self._styles.names,
                "streams": played_names[:_MAX_LISTED_STREAMS],
                "speed": stream.player.speed if stream else 1,
                "can_publish": can_publish,
                "spells_unknown": bool(self._settings.lexicon and self._settings.lexicon.spell_unknown),
            }
        )

    async def send_file(self, request: HttpRequest) -> HttpResponse:
        """Answer GET /avatars/NAME. NAME is only a key: no path from the network is opened."""
        request.require_method("GET", "HEAD")
        require_token(request, self._settings, "watch")
        name = unquote(request.path.removeprefix(AVATARS_PREFIX))
        try:
            rig = self._settings.get_avatar(name)
        except StreamError as error:
            raise HttpError(HTTPStatus.NOT_FOUND, str(error)) from None
        if rig not in self._files:  # Not by `name`, of which a client can send many equivalent forms.
            self._files[rig] = asyncio.create_task(asyncio.to_thread(_encode_with_etag, rig))
        data, etag = await asyncio.shield(self._files[rig])
        headers = {
            "ETag": etag,
            "Cache-Control": "private, no-cache",
            "Cross-Origin-Resource-Policy": "same-origin",
        }
        if etag in request.get_header("If-None-Match"):
            return HttpResponse(status=HTTPStatus.NOT_MODIFIED, headers=headers)
        content_type = "model/gltf-binary" if data.startswith(b"glTF") else "application/octet-stream"
        return HttpResponse(data, content_type, headers=headers)


def _encode_with_etag(rig: Rig) -> tuple[bytes, str]:
    data = encode_model_file(rig)
    return data, f'"{hashlib.sha256(data).hexdigest()[:32]}"'
