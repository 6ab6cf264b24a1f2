"""The retry policy of the Python client and the relay."""

import logging
import math
import time
from collections.abc import Callable

from realtime.protocols.types import StreamError

log = logging.getLogger("signcast")

RETRY_SECONDS = 0.25


class DisconnectedError(StreamError):
    """The server is unreachable or overloaded, so a retry may succeed."""


def get_deadline(timeout: float | None) -> float:
    """Return the `time.perf_counter` value `timeout` seconds from now, or infinity for None."""
    return math.inf if timeout is None else time.perf_counter() + timeout


def get_timeout(deadline: float) -> float | None:
    """Return the seconds until `deadline`, at least 0, or None if it is infinite."""
    return None if deadline == math.inf else max(deadline - time.perf_counter(), 0)


def sleep_until(deadline: float) -> None:
    """Sleep until `time.perf_counter` reaches `deadline`."""
    time.sleep(max(deadline - time.perf_counter(), 0))


class Reconnector:
    """Tracks whether a connection to `url` is open, and reopens it at a fixed retry interval.

    Args:
        open_connection: opens the connection, or raises.
        close_connection: releases the connection. It is also called if that is closed or partly open.
        retryable_error: the errors from `open_connection` that `reconnect` logs and retries.
    """

    def __init__(
        self,
        url: str,
        open_connection: Callable[[], None],
        close_connection: Callable[[], None],
        retryable_error: type[StreamError] = DisconnectedError,
        retry_seconds: float = RETRY_SECONDS,
    ) -> None:
        self._url, self._open_connection, self._close_connection = url, open_connection, close_connection
        self._retryable_error, self._retry_seconds = retryable_error, retry_seconds
        self._retry_time, self._logged_message = -math.inf, ""
        self.is_connected = False

    def connect(self) -> None:
        """Make one connection attempt now, and raise its error if it fails."""
        try:
            self._open_connection()
        except BaseException:
            self.disconnect()
            raise
        self.is_connected = True

    def reconnect(self, timeout: float | None) -> bool:
        """Return whether the connection is open, after retrying for up to `timeout` seconds."""
        deadline = get_deadline(timeout)
        while not self.is_connected:
            if self._retry_time == math.inf:
                raise StreamError(f"{self._url}: the connection has been closed")
            sleep_until(min(self._retry_time, deadline))
            if self._retry_time > max(deadline, time.perf_counter()):
                return False
            try:
                self.connect()
            except self._retryable_error as error:
                self.log_failure(error)
                if time.perf_counter() > deadline:
                    return False
            else:
                if self._retry_time > -math.inf:
                    log.warning("%s: reconnected", self._url)
                self._logged_message = ""
        return True

    def disconnect(self, backoff_seconds: float = 0) -> None:
        """Close the connection, and allow a retry after the retry interval plus `backoff_seconds`."""
        self._close_connection()
        self.is_connected = False
        self._retry_time = max(self._retry_time, time.perf_counter() + self._retry_seconds + backoff_seconds)

    def close(self) -> None:
        """Close the connection permanently: `reconnect` then raises StreamError."""
        self.disconnect(math.inf)

    def log_failure(self, error: StreamError) -> None:
        """Log `error`, unless it repeats the previous message of this outage."""
        if str(error) != self._logged_message:
            self._logged_message = str(error)
            log.warning("%s; retrying", error)
