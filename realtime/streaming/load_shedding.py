"""Chooses what to evict when the server is overloaded."""

import logging
from operator import itemgetter

from realtime.runtime.admission import AdmissionController, OverloadError
from realtime.streaming.avatar_group import Subscription
from realtime.streaming.stream import Stream

log = logging.getLogger("signcast")


def shed_load(admission: AdmissionController[Stream], now: float) -> None:
    """Evict receivers and sources, most recently started first, until the load fits the capacity.

    Each stream's first receiver, the sources of established streams, and the oldest source are exempt.
    """
    streams = sorted(admission.loads, key=lambda stream: stream.claimed_at)
    candidates: list[tuple[float, Stream, Subscription | None]] = [
        (stream.claimed_at, stream, None) for stream in streams[1:] if not stream.is_established
    ]
    # A receiver starts to add load when it joins a playing stream, or when its stream starts to play.
    candidates += [
        (max(subscription.joined_at, stream.account.activated_at), stream, subscription)
        for stream in streams
        for subscription in stream.group.list_evictable()
    ]
    candidates.sort(key=itemgetter(0))
    source_count = receiver_count = 0
    while candidates and admission.get_available_load(now) < 0:
        _, stream, subscription = candidates.pop()
        if subscription is None:
            stream.evict_source()
            source_count += 1
        elif stream.account.is_active:
            stream.group.evict_sink(subscription, OverloadError())
            stream.account.update_load(stream)
            receiver_count += 1
    log.warning(
        "Overloaded with %d streams playing; evicted %d sources and %d receivers",
        len(streams),
        source_count,
        receiver_count,
    )
