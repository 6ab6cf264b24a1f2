"""One OSC sender's source on one stream, and the frames that wait while its rig is fitted."""

import asyncio
import logging
import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from engines.common.errors import SigncastError
from engines.motion.clip import Marker
from engines.motion.rig import Rig
from realtime.protocols import osc, osc_windows
from realtime.protocols.osc_reader import OscFrameReader, RawFrames, SenderSkeleton, fit_rig
from realtime.runtime import clock
from realtime.runtime.admission import OverloadError
from realtime.runtime.rate_limiter import RateLimiter, RateLimitError
from realtime.runtime.workers import JobQueue, run_in_worker
from realtime.streaming.registry import StreamRegistry
from realtime.streaming.source_handle import SourceHandle
from realtime.streaming.stream import Stream

log = logging.getLogger("signcast")

MAX_BACKLOG_BYTES = 32 * 2**20
"""The limit, for each port, on frames and markers that are waiting for rigs."""
_BACKLOG_ENTRY_BYTES = 4096  # Covers an entry's objects, or the longest marker.
_MAX_SMALL_RIG_JOINTS = 256
_REPLAY_BATCH_SIZE = 16
_ERROR_INTERVAL_SECONDS = 1.0
_MAX_ERROR_LENGTH = 280


@dataclass
class PortContext:
    """The state that all senders on a port share."""

    registry: StreamRegistry
    send_datagram: Callable[[bytes, Any], None]
    backlog_bytes: int = 0

    def send_error(self, error: SigncastError, address: Any) -> None:
        """Send the message of `error` to `address` as `/signcast/1/error`."""
        self.send_datagram(osc.build_message(osc_windows.ERROR, "s", str(error)[:_MAX_ERROR_LENGTH]), address)


class _BacklogEntry(NamedTuple):
    skeleton: SenderSkeleton
    content: RawFrames | Marker
    arrived_at: float
    byte_count: int


class OscSession:
    """Publishes to `stream_name` what `reader` assembles from the datagrams of `address`."""

    def __init__(self, port: PortContext, address: Any, stream_name: str, reader: OscFrameReader) -> None:
        self._port, self._address, self._stream_name = port, address, stream_name
        self.reader = reader
        self.received_at = -math.inf
        """When its latest message arrived, on `clock.now`."""
        self.ignored_until = -math.inf
        """A rejected sender keeps sending, and decoding its frames would prolong the overload."""
        self._error_reported_at = -math.inf
        self._rate_limiter = RateLimiter()
        self._claim: tuple[Stream, SourceHandle] | None = None
        self._backlog: deque[_BacklogEntry] = deque()
        self._replay_task: asyncio.Task[None] | None = None

    @property
    def is_active(self) -> bool:
        """Whether it is a stream's source, or is waiting for its rig."""
        return bool(self._claim or self._backlog)

    @property
    def is_waiting_for_rig(self) -> bool:
        """Whether it has frames or markers in its backlog."""
        return bool(self._backlog)

    def submit_frames(self, raw: RawFrames, arrived_at: float) -> None:
        """Publish `raw`, or queue it until its rig is fitted. `arrived_at` is on `clock.now`."""
        if not self._rate_limiter.try_acquire(arrived_at):
            raise RateLimitError
        if self._backlog or raw.skeleton.result is None:
            self._enqueue(_BacklogEntry(raw.skeleton, raw, arrived_at, _BACKLOG_ENTRY_BYTES + len(raw.data)))
        else:
            self._publish_frames(raw, arrived_at)

    def submit_marker(self, marker: Marker, arrived_at: float) -> None:
        """Add `marker` to the stream, after any frames that are waiting for the rig."""
        skeleton = self.reader.get_skeleton()
        if self._backlog or skeleton.result is None:
            self._enqueue(_BacklogEntry(skeleton, marker, arrived_at, _BACKLOG_ENTRY_BYTES))
        else:
            self._claim_stream(skeleton.get_rig()).add_marker(marker)

    def report_error(self, error: SigncastError) -> None:
        """Count `error`. At most once a second, also log it and send it to the sender."""
        self._port.registry.metrics.bad_messages += 1
        now = clock.now()
        if isinstance(error, OverloadError):
            self.ignored_until = now + _ERROR_INTERVAL_SECONDS
        if now - self._error_reported_at >= _ERROR_INTERVAL_SECONDS:
            self._error_reported_at = now
            log.warning("OSC from %s port %s: %s", *self._address[:2], error)
            self._port.send_error(error, self._address)

    def release_silent_stream(self, cutoff: float) -> None:
        """Release the stream if it was claimed before `cutoff` and has played nothing since."""
        if self._claim and self._claim[0].claimed_at < cutoff and self._claim[0].is_silent_since(cutoff):
            self._release_stream()

    def release_resources(self) -> None:
        """Release the stream, the rig and the backlog. The sender can still resume."""
        if self._replay_task:
            self._replay_task.cancel()
        self._clear_backlog()
        self._release_stream()
        self.reader.release_memory()

    def _publish_frames(self, raw: RawFrames, arrived_at: float) -> None:
        frames = self.reader.decode_frames(raw)
        self._port.registry.scheduler.publish(self._claim_stream(raw.skeleton.get_rig()), frames, arrived_at)

    def _enqueue(self, entry: _BacklogEntry) -> None:
        if self._port.backlog_bytes + entry.byte_count > MAX_BACKLOG_BYTES:
            raise OverloadError(f"frames waiting for rigs would exceed {MAX_BACKLOG_BYTES:,} bytes")
        if not self._backlog:
            self._replay_task = asyncio.create_task(self._replay_backlog())
        self._port.backlog_bytes += entry.byte_count
        self._backlog.append(entry)

    def _clear_backlog(self) -> None:
        self._port.backlog_bytes -= sum(entry.byte_count for entry in self._backlog)
        self._backlog.clear()

    async def _replay_backlog(self) -> None:
        replayed_count = 0
        try:
            while self._backlog:
                if (skeleton := self._backlog[0].skeleton).result is None:
                    is_small = skeleton.joint_count <= _MAX_SMALL_RIG_JOINTS
                    queue = JobQueue.SMALL_SETUP if is_small else JobQueue.LARGE_SETUP
                    skeleton.result = await run_in_worker(queue, fit_rig, skeleton)
                self._replay_entry(self._backlog.popleft())
                replayed_count += 1
                if self._backlog and replayed_count % _REPLAY_BATCH_SIZE == 0:
                    await asyncio.sleep(0)
        except SigncastError as error:  # The worker failed. The next frame tries again.
            self._clear_backlog()
            self.report_error(error)
        except Exception:
            self._clear_backlog()
            raise

    def _replay_entry(self, entry: _BacklogEntry) -> None:
        self._port.backlog_bytes -= entry.byte_count
        try:
            if isinstance(entry.content, Marker):
                self._claim_stream(entry.skeleton.get_rig()).add_marker(entry.content)
            else:
                # Live frames catch up with their sender. A window plays evenly from its first frame.
                is_live = len(entry.content.times) == 1
                self._publish_frames(entry.content, entry.arrived_at if is_live else clock.now())
        except SigncastError as error:
            self.report_error(error)

    def _claim_stream(self, rig: Rig) -> Stream:
        if self._claim and self._claim[1].rig is rig:
            return self._claim[0]
        self._release_stream()
        stream = self._port.registry.get_or_create_stream(self._stream_name)
        source = SourceHandle(rig, self._forget_claim)
        stream.claim(source, clock.now())
        self._claim = stream, source
        log.info("Stream %s: an OSC source joined from %s", stream.name, self._address[0])
        return stream

    def _forget_claim(self, error: SigncastError) -> None:
        self._claim = None
        if isinstance(error, OverloadError):  # Its queued frames were discarded. A takeover discards none.
            self.report_error(error)

    def _release_stream(self) -> None:
        if self._claim:
            (stream, source), self._claim = self._claim, None
            stream.release(source)
            self._port.registry.wake(stream.name)
