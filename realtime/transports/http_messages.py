"""The requests and responses that pass between an HTTP connection and the router."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Self

import msgspec
from websockets.datastructures import Headers


@dataclass(frozen=True)
class HttpRequest:
    """A request whose head has been read. `path` and `query` are still percent-encoded."""

    method: str
    path: str
    query: str
    http_version: str
    headers: Headers
    client_address: str
    read_body: Callable[[], Awaitable[bytes]]
    """Reads the body, or raises HttpError. Call it only once the request is authorized."""

    def get_header(self, name: str) -> str:
        """Return the values of the header `name`, joined by commas; empty if it is absent."""
        return ",".join(self.headers.get_all(name))

    def require_method(self, *methods: str) -> None:
        """Raise HttpError unless the request's method is one of `methods`."""
        if self.method not in methods:
            allowed = ", ".join(methods)
            message = f"the method must be one of {allowed}, not {self.method[:20]}"
            raise HttpError(HTTPStatus.METHOD_NOT_ALLOWED, message, {"Allow": allowed})


@dataclass
class HttpResponse:
    """A response. The connection adds `Content-Length`, and omits the body for HEAD."""

    body: bytes = b""
    content_type: str = "text/plain"
    status: HTTPStatus = HTTPStatus.OK
    headers: dict[str, str] = field(default_factory=dict)

    @classmethod
    def from_json(cls, value: object, status: HTTPStatus = HTTPStatus.OK) -> Self:
        """Return a response whose body is `value` as JSON."""
        return cls(msgspec.json.encode(value), "application/json", status)


class HttpError(Exception):
    """Ends a request with `status`, the additional `headers`, and `message` as plain text."""

    def __init__(self, status: HTTPStatus, message: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.response = HttpResponse(
            f"{message}\n".encode(errors="replace"), status=status, headers=dict(headers or {})
        )
