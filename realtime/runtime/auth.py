"""Authorization: tokens for publishing and watching, and the allowlist of OSC senders."""

import hmac
import socket
from collections.abc import Sequence
from dataclasses import dataclass, field
from ipaddress import IPv4Network, IPv6Network, ip_address
from typing import Literal

from realtime.protocols.types import StreamError, TokenError

Network = IPv4Network | IPv6Network
Permission = Literal["publish", "watch"]


@dataclass(frozen=True)
class Tokens:
    """Without a `publish` token, everything is allowed. That token also grants the `watch` permission."""

    publish: str | None = field(default=None, repr=False)
    watch: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if self.watch and self.publish in (None, "", self.watch):
            raise StreamError("watch-token requires publish-token to be set to a different value")

    def has_permission(self, token: str | None, permission: Permission) -> bool:
        """Return whether `token` grants `permission`."""
        accepted_tokens = [self.publish, self.watch] if permission == "watch" else [self.publish]
        token_bytes = (token or "").encode(errors="replace")
        return not self.publish or any(
            hmac.compare_digest(token_bytes, expected.encode()) for expected in accepted_tokens if expected
        )

    def require_permission(self, token: str | None, permission: Permission) -> None:
        """Raise TokenError unless `token` grants `permission`."""
        if not self.has_permission(token, permission):
            raise TokenError(
                f"the token is missing or invalid; a token with the right to {permission} is required"
            )


def check_exposure(host: str, tokens: Tokens, accepts_osc: bool, osc_senders: Sequence[Network]) -> None:
    """Raise StreamError if `host` is not loopback and has no token, or accepts OSC from any address."""
    addresses = socket.getaddrinfo(host or None, 0, flags=socket.AI_PASSIVE)
    if all(ip_address(address[0]).is_loopback for *_, address in addresses):
        return
    if not tokens.publish:
        raise StreamError(
            f"--host {host!r} is not a loopback address, so it needs a token: set SIGNCAST_PUBLISH_TOKEN"
        )
    if accepts_osc and not osc_senders:
        raise StreamError(f"--host {host!r} is not a loopback address, so --vmc-in requires --osc-allow")


def is_address_allowed(host: str, networks: Sequence[Network]) -> bool:
    """Return whether the IP address `host` is in one of `networks`, or `networks` is empty."""
    address = ip_address(host)
    address = getattr(address, "ipv4_mapped", None) or address
    return not networks or any(address in network for network in networks)
