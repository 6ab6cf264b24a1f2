import asyncio

import pytest

from realtime.protocols import osc
from realtime.protocols.osc_windows import FRAME, JOINT
from realtime.transports import osc_throttle
from realtime.transports.osc_throttle import MAX_DECLARATIONS_PER_BATCH, DeclarationThrottle


def forward_batch(entries):
    """Return the (datagram, address) `entries` in the order that a throttle forwards them."""
    forwarded = []

    async def submit_all():
        throttle = DeclarationThrottle(lambda *args: forwarded.append(args[:2]), lambda: None)
        for entry in entries:
            throttle.submit_datagram(*entry, 0)
        throttle.end_batch()
        while throttle.has_deferred_datagrams:
            await asyncio.sleep(0)

    asyncio.run(asyncio.wait_for(submit_all(), 20))
    return forwarded


def build_burst(is_bundled):
    messages = [*(osc.build_message(JOINT, "i", index) for index in range(100)), osc.build_message(FRAME)]
    return [(osc.pack_bundles([message])[0] if is_bundled else message, "new") for message in messages]


@pytest.mark.parametrize("is_bundled", [True, False])
def test_frame_from_another_sender_is_forwarded_ahead_of_deferred_declarations(is_bundled):
    burst, frame = build_burst(is_bundled), (osc.build_message(FRAME), "playing")
    expected = [*burst[:MAX_DECLARATIONS_PER_BATCH], frame, *burst[MAX_DECLARATIONS_PER_BATCH:]]
    assert forward_batch([*burst, frame]) == expected


def test_datagrams_beyond_the_memory_limit_are_forwarded_immediately(monkeypatch):
    monkeypatch.setattr(osc_throttle, "MAX_DEFERRED_BYTES", 0)
    entries = [*build_burst(True), (osc.build_message(FRAME), "playing")]
    assert forward_batch(entries) == entries
