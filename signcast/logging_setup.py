"""Configures the commands' logging: one line per record, rate-limited and non-blocking."""

import atexit
import logging
import queue
from collections import Counter
from contextlib import suppress
from logging.handlers import QueueHandler, QueueListener

MAX_RECORDS_PER_CALL_SITE, PERIOD_SECONDS = 10, 10
_MAX_QUEUED_RECORDS = 1000


class LogRateLimitFilter(logging.Filter):
    """Passes at most `MAX_RECORDS_PER_CALL_SITE` records from each call site in `PERIOD_SECONDS`."""

    def __init__(self) -> None:
        super().__init__()
        self._period_start = 0.0
        self._record_counts: Counter[tuple[str, int]] = Counter()
        self._suppressed_counts: Counter[tuple[str, int]] = Counter()

    def filter(self, record: logging.LogRecord) -> bool:
        """Return whether to log `record`. If so, escape its message and append the suppressed count."""
        if not 0 <= record.created - self._period_start < PERIOD_SECONDS:
            self._period_start, self._record_counts = record.created, Counter()
        call_site = record.pathname, record.lineno
        self._record_counts[call_site] += 1
        if self._record_counts[call_site] > MAX_RECORDS_PER_CALL_SITE:
            self._suppressed_counts[call_site] += 1
            return False
        # Escape control characters, so that a client cannot inject log lines or terminal escape sequences.
        text = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in record.getMessage())
        if suppressed_count := self._suppressed_counts.pop(call_site, 0):
            text += f" ({suppressed_count} similar messages suppressed)"
        record.msg, record.args = text, None
        return True


class _NonBlockingQueueHandler(QueueHandler):
    """Drops records if the queue is full: a full pipe, or a Windows console selection, blocks writes."""

    def enqueue(self, record: logging.LogRecord) -> None:
        with suppress(queue.Full):
            super().enqueue(record)


def start_logging() -> None:
    """Log to standard error from a background thread, unless the root logger already has a handler."""
    if logging.root.handlers:
        return
    handler = _NonBlockingQueueHandler(records := queue.Queue[logging.LogRecord](_MAX_QUEUED_RECORDS))
    handler.addFilter(LogRateLimitFilter())
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", handlers=[handler])
    (listener := QueueListener(records, logging.StreamHandler())).start()
    atexit.register(listener.stop)
