"""The retry policy of the Python client and the relay."""

import pytest

from clients.python.reconnection import DisconnectedError, Reconnector
from signcast import StreamError


def create_reconnector(errors, **settings):
    """Return a reconnector whose attempts raise and remove each of `errors`, and then succeed."""

    def open_connection():
        if errors:
            raise errors.pop(0)

    return Reconnector("url", open_connection, lambda: None, **settings)


def test_reconnect_retries_and_logs_each_distinct_error_once(caplog):
    errors = [*map(DisconnectedError, ("refused", "refused", "overloaded"))]
    assert create_reconnector(errors, retry_seconds=0).reconnect(timeout=None)
    assert caplog.messages == ["refused; retrying", "overloaded; retrying", "url: reconnected"]


def test_reconnect_makes_no_attempt_before_the_retry_interval():
    errors = [DisconnectedError("first"), DisconnectedError("second")]
    reconnector = create_reconnector(errors, retry_seconds=3600)
    assert not reconnector.reconnect(timeout=0)
    assert not reconnector.reconnect(timeout=0)
    assert len(errors) == 1


def test_reconnect_raises_a_non_retryable_error():
    with pytest.raises(StreamError, match="invalid token"):
        create_reconnector([StreamError("invalid token")]).reconnect(timeout=None)


def test_reconnect_raises_after_close():
    reconnector = create_reconnector([])
    reconnector.close()
    reconnector.disconnect()
    with pytest.raises(StreamError, match="has been closed"):
        reconnector.reconnect(timeout=None)
