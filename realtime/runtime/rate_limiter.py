"""Limits the message rate of one connection or OSC sender."""

import math

from realtime.protocols.types import StreamError

MESSAGES_PER_SECOND, MAX_BURST_MESSAGES = 1000, 4096
_MESSAGE_SECONDS = 1 / MESSAGES_PER_SECOND
_BURST_SECONDS = MAX_BURST_MESSAGES / MESSAGES_PER_SECOND


class RateLimiter:
    """A token bucket of MAX_BURST_MESSAGES that refills at MESSAGES_PER_SECOND."""

    def __init__(self) -> None:
        self._full_at = -math.inf

    def try_acquire(self, now: float) -> bool:
        """Consume a token at `now` seconds, and return whether one was available."""
        full_at = (self._full_at if self._full_at > now else now) + _MESSAGE_SECONDS
        if full_at - now > _BURST_SECONDS:
            return False
        self._full_at = full_at
        return True


class RateLimitError(StreamError):
    """A sender has exceeded the message rate."""

    def __init__(self) -> None:
        super().__init__(
            f"rate limit of {MESSAGES_PER_SECOND} messages a second exceeded: send frames in windows"
        )
