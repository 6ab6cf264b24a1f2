"""Decides who may make an HTTP request or open a WebSocket: by host, origin and bearer token."""

import socket
from http import HTTPStatus
from ipaddress import IPv4Address, IPv6Address, ip_address
from urllib.parse import urlsplit

from realtime.runtime.auth import Permission
from realtime.streaming.settings import Settings
from realtime.transports.http_messages import HttpError, HttpRequest

_PROXY_HEADERS = ("forwarded", "via", "x-real-ip", "x-client-ip", "true-client-ip", "cdn-loop")
_PROXY_HEADER_PREFIXES = ("x-forwarded-", "x-original-", "x-envoy-", "cf-", "x-amzn-")


def require_local_request(request: HttpRequest, settings: Settings) -> None:
    """With no token set, raise HttpError if `request` was forwarded, or names another machine.

    Being on loopback is then the only authentication, and a proxy or DNS rebinding would remove it.
    """
    if settings.tokens.publish:
        return
    host = request.get_header("Host")
    proxy_headers = [
        name for name in request.headers if name in _PROXY_HEADERS or name.startswith(_PROXY_HEADER_PREFIXES)
    ]
    if proxy_headers:
        cause = f"the request was forwarded (it has the header {proxy_headers[0][:40]})"
    elif host and request.http_version == "1.0":  # nginx's plain `proxy_pass` adds no header of its own.
        cause = "the request was forwarded (it is HTTP/1.0 with a Host header)"
    elif host and not _is_this_machine(_get_host_name(f"//{host}"), settings.host):
        cause = f"the request names the host {host[:40]!r}, which is not this machine"
    elif page_host := _find_foreign_page_host(request, settings):
        cause = f"the request was forwarded (a browser sent it to the host {page_host[:40]!r})"
    else:
        return
    message = f"set SIGNCAST_PUBLISH_TOKEN on the server to use it through a proxy: {cause}"
    raise HttpError(HTTPStatus.FORBIDDEN, message)


def require_allowed_origin(request: HttpRequest, settings: Settings) -> None:
    """Raise HttpError if `request` comes from a web page that is neither the server's own nor allowed."""
    if not all(_is_origin_allowed(origin, request, settings) for origin in request.headers.get_all("Origin")):
        # Behind a proxy, listing the origin would let anyone publish.
        remedy = "" if settings.tokens.publish else " Behind a proxy, set SIGNCAST_PUBLISH_TOKEN first."
        raise HttpError(HTTPStatus.FORBIDDEN, f"The Origin header is not listed in --allow-origin.{remedy}")


def has_permission(request: HttpRequest, settings: Settings, permission: Permission) -> bool:
    """Return whether the bearer token of `request` grants `permission`."""
    authorization = request.get_header("Authorization").encode("latin-1").decode(errors="replace")
    token = authorization[7:] if authorization[:7].lower() == "bearer " else authorization
    return settings.tokens.has_permission(token, permission)


def require_token(request: HttpRequest, settings: Settings, permission: Permission) -> None:
    """Raise HttpError unless the bearer token of `request` grants `permission`."""
    if not has_permission(request, settings, permission):
        has_token = has_permission(request, settings, "watch")
        raise HttpError(
            HTTPStatus.FORBIDDEN if has_token else HTTPStatus.UNAUTHORIZED,
            f"A valid bearer token with the right to {permission} is required.",
            {"WWW-Authenticate": "Bearer"},
        )


def _is_origin_allowed(origin: str, request: HttpRequest, settings: Settings) -> bool:
    host, authority, name = request.get_header("Host"), origin.partition("://")[2], _get_host_name(origin)
    # Any host name but localhost allows DNS rebinding.
    if (
        authority
        and host == authority
        and (settings.tokens.publish or name == "localhost" or _parse_address(name))
    ):
        return True
    # Unreal's Origin is the server's host name without a port, and its Host omits a default port.
    # A page cannot remove a browser's User-Agent.
    is_server_name = bool(authority) and authority in (host, host.rpartition(":")[0])
    is_engine = is_server_name and "User-Agent" not in request.headers
    return (is_engine and "Upgrade" in request.headers) or origin in settings.origins


def _find_foreign_page_host(request: HttpRequest, settings: Settings) -> str:
    """Return the host of a page that the browser takes for this server's own, unless it is this machine."""
    if request.get_header("Sec-Fetch-Site") != "same-origin":
        return ""
    name = _get_host_name(request.get_header("Origin")) or _get_host_name(request.get_header("Referer"))
    return "" if _is_this_machine(name, settings.host) else name


def _is_this_machine(name: str, listening_host: str) -> bool:
    if address := _parse_address(name):
        return address.is_loopback or address.is_unspecified
    name = name.removesuffix(".")
    return name in ("localhost", listening_host.lower(), socket.gethostname().lower()) or name.endswith(
        ".localhost"
    )


def _get_host_name(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""


def _parse_address(name: str) -> IPv4Address | IPv6Address | None:
    try:
        return ip_address(name)
    except ValueError:
        return None
