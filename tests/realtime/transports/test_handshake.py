import asyncio

import pytest

from realtime.protocols import messages
from realtime.protocols import websocket as wire
from realtime.runtime.admission import OverloadError
from realtime.runtime.auth import Tokens
from realtime.runtime.workers import JobQueue
from realtime.transports import handshake
from realtime.transports.handshake import LARGE_HELLO_BYTES, HandshakeParser
from realtime.transports.hello_parser import Handshake


@pytest.fixture
def hello(avatar):
    return wire.encode_message(messages.ReceiverHello(1, skeleton=messages.to_skeleton(avatar)))


def read_concurrently(*hellos):
    async def read_all():
        return await asyncio.gather(*map(HandshakeParser(Tokens()).read, hellos), return_exceptions=True)

    return asyncio.run(read_all())


def test_queued_hellos_are_limited_and_identical_ones_count_once(hello, monkeypatch):
    monkeypatch.setattr(handshake, "MAX_PENDING_BYTES", 2 * len(hello) + 3)
    assert len({id(result.rig) for result in read_concurrently(*[hello] * 20)}) == 1
    results = read_concurrently(hello, hello + " ", hello + "  ")
    assert [*map(type, results)] == [Handshake, Handshake, OverloadError]


def test_large_hellos_use_a_separate_queue(hello, monkeypatch):
    queues = {}

    async def record_queue(queue, function, data, tokens):
        queues[len(data)] = queue
        return function(data, tokens)

    monkeypatch.setattr(handshake, "run_in_worker", record_queue)
    read_concurrently(hello.ljust(LARGE_HELLO_BYTES), hello)
    assert queues == {LARGE_HELLO_BYTES: JobQueue.LARGE_SETUP, len(hello): JobQueue.SMALL_SETUP}
