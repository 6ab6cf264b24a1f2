"""Schedules the parsing of each connection's first message, and caches the results."""

import asyncio
import hashlib
from weakref import WeakValueDictionary

from realtime.runtime.admission import OverloadError
from realtime.runtime.auth import Tokens
from realtime.runtime.workers import JobQueue, run_in_worker
from realtime.transports.hello_parser import Handshake, parse_hello

MAX_PENDING_BYTES = 128 * 2**20
"""The limit on the total size of queued hellos, for each of the two set-up queues."""
LARGE_HELLO_BYTES = 2**16
_MIN_SKELETON_BYTES = 400


class HandshakeParser:
    """Connections that send identical hellos share one rig, and therefore one avatar pipeline."""

    def __init__(self, tokens: Tokens) -> None:
        self._tokens = tokens
        self._cache: WeakValueDictionary[bytes, Handshake] = WeakValueDictionary()
        self._tasks: dict[bytes, asyncio.Task[Handshake]] = {}
        self._pending_bytes = {JobQueue.SMALL_SETUP: 0, JobQueue.LARGE_SETUP: 0}

    async def read(self, data: str | bytes) -> Handshake:
        """Parse the hello in `data`, in a worker process if it is long enough to contain a skeleton.

        Raises:
            OverloadError: its queue would exceed `MAX_PENDING_BYTES`.
        """
        if isinstance(data, bytes) or len(data) < _MIN_SKELETON_BYTES:
            return parse_hello(data, self._tokens)
        if len(data) < LARGE_HELLO_BYTES:
            queue, key = JobQueue.SMALL_SETUP, _compute_digest(data)
        else:
            queue, key = JobQueue.LARGE_SETUP, await asyncio.to_thread(_compute_digest, data)
        if handshake := self._cache.get(key):
            return handshake
        if key not in self._tasks:
            if self._pending_bytes[queue] + len(data) > MAX_PENDING_BYTES:
                raise OverloadError(f"queued skeletons would exceed the limit of {MAX_PENDING_BYTES:,} bytes")
            self._pending_bytes[queue] += len(data)
            self._tasks[key] = asyncio.create_task(self._parse_in_worker(queue, key, data))
        return await asyncio.shield(self._tasks[key])

    async def _parse_in_worker(self, queue: JobQueue, key: bytes, data: str) -> Handshake:
        try:
            return self._cache.setdefault(key, await run_in_worker(queue, parse_hello, data, self._tokens))
        finally:
            self._pending_bytes[queue] -= len(data)
            del self._tasks[key]


def _compute_digest(text: str) -> bytes:
    """Hash in chunks: encoding holds the GIL, and hashing releases it."""
    digest = hashlib.sha256()
    for start in range(0, len(text), 2**20):
        digest.update(text[start : start + 2**20].encode())
    return digest.digest()
