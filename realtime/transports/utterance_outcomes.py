"""Remembers what became of the utterances that were posted over HTTP, which has no channel for events."""

import asyncio
from collections import deque
from contextlib import suppress
from dataclasses import dataclass

from realtime.protocols.messages import Event

MAX_ENDED_UTTERANCES = 4096
_SHUTDOWN_TIMEOUT_SECONDS = 1.0
_PENDING_STATES = ("queued", "started")


@dataclass(eq=False, slots=True)
class UtteranceOutcome:
    """One utterance's `state`: "queued", "started", and then "finished", "cancelled" or "lost"."""

    stream_name: str
    id: str = ""
    state: str = "queued"
    ended: asyncio.Event | None = None
    """Created by the first request that waits."""


class UtteranceOutcomes:
    """Holds every pending utterance, and the last MAX_ENDED_UTTERANCES that have ended."""

    def __init__(self) -> None:
        self._outcomes: dict[tuple[str, str], UtteranceOutcome] = {}
        self._ended: deque[UtteranceOutcome] = deque()
        self._waiters: dict[asyncio.Task[object], UtteranceOutcome] = {}

    def record_event(self, outcome: UtteranceOutcome, event: Event) -> None:
        """Apply `event` to `outcome`. A queued utterance replaces an earlier one with its stream and id."""
        outcome.id, outcome.state = event.id, event.kind
        if event.kind == "queued":
            self._outcomes[outcome.stream_name, outcome.id] = outcome
        elif event.kind not in _PENDING_STATES:
            if outcome.ended:
                outcome.ended.set()
            self._ended.append(outcome)
            if len(self._ended) > MAX_ENDED_UTTERANCES:
                oldest = self._ended.popleft()
                if self._outcomes.get(key := (oldest.stream_name, oldest.id)) is oldest:
                    del self._outcomes[key]

    async def wait_for_state(self, stream_name: str, utterance_id: str, timeout: float) -> str | None:
        """Return the utterance's state once it has ended or after `timeout` seconds; None if unknown."""
        if (outcome := self._outcomes.get((stream_name, utterance_id))) is None:
            return None
        if timeout and outcome.state in _PENDING_STATES and (task := asyncio.current_task()):
            outcome.ended = outcome.ended or asyncio.Event()
            self._waiters[task] = outcome
            task.add_done_callback(self._waiters.pop)
            with suppress(TimeoutError):
                await asyncio.wait_for(outcome.ended.wait(), timeout)
        return outcome.state

    async def report_shutdown(self) -> None:
        """End the pending utterances as "lost", and let the requests that wait for them respond."""
        for outcome in [*self._outcomes.values(), *self._waiters.values()]:
            if outcome.state in _PENDING_STATES:
                self.record_event(outcome, Event("lost", outcome.id))
        if self._waiters:
            await asyncio.wait(self._waiters, timeout=_SHUTDOWN_TIMEOUT_SECONDS)
