"""Runs the streams that are due together as one batch."""

import asyncio
import heapq
import time
from collections.abc import Callable, Collection
from itertools import batched, count
from math import inf
from operator import attrgetter

from engines.retarget.pipeline import FramePipeline, retarget_batch
from realtime.protocols.types import Frame
from realtime.runtime import clock
from realtime.runtime.admission import AdmissionController
from realtime.runtime.metrics import Metrics
from realtime.streaming.load_shedding import shed_load
from realtime.streaming.stream import Stream

_BATCH_WINDOW_SECONDS = 0.001  # A stream that is due this soon joins the batch.
# Streams with a backlog get further batches up to these limits, and then the sockets are polled.
_MAX_CONSECUTIVE_BATCHES, _MAX_TIME_SLICE_SECONDS = 4, 0.004
# With this many streams playing, arriving frames are read at this interval. Waking up for each frame would
# cost about as much CPU time as decoding and sending it.
_MIN_STREAMS_TO_COALESCE, _COALESCING_SECONDS = 64, 0.002
_LARGE_STREAM_AVATARS = 16  # Such streams run in a second batch, so that the others do not wait for them.
# Frames have a backlog after a run of so many streams and seconds, until the timeout.
_BACKLOG_STREAMS, _BACKLOG_RUN_SECONDS, _BACKLOG_TIMEOUT_SECONDS = 12, 0.003, 0.004
_STUCK_SECONDS = 1.0


class BatchScheduler:
    """Polls streams at their deadlines and retargets their frames in batches, on the event loop's thread.

    A batch has at most `max_batch_size` streams, and is sent before the next one is computed.
    """

    def __init__(self, metrics: Metrics, admission: AdmissionController[Stream], max_batch_size: int) -> None:
        self._metrics, self._admission, self._max_batch_size = metrics, admission, max_batch_size
        self.on_idle: Callable[[Stream], None] = lambda _: None
        """Called with a stream that has nothing left to play."""
        self._loop = asyncio.get_running_loop()
        self._timer = clock.DeadlineTimer(self._run_due_streams)
        self._ready: dict[Stream, None] = {}
        self._heap: list[tuple[float, int, Stream]] = []  # Entries that differ from `scheduled_at` are stale.
        self._sequence_numbers = count()
        self._failed_at = self._backlog_until = self._published_at = -inf

    def close(self) -> None:
        """Stop the timer."""
        self._timer.close()

    def get_health_error(self) -> str | None:
        """Describe why frames are not being sent, if they are not."""
        if (now := clock.now()) - self._failed_at < _STUCK_SECONDS:
            return "the frame loop is failing; see the log"
        if self._heap and now - self._heap[0][0] > _STUCK_SECONDS:
            return "the frame loop is stuck"
        return None

    def has_backlog(self) -> bool:
        """Return whether frames have accumulated, so that other work should wait."""
        return clock.now() < self._backlog_until

    def publish(self, stream: Stream, frames: list[Frame], arrived: float | None = None) -> None:
        """Queue `frames` on `stream` and wake it. `arrived` is when their decoding began."""
        self._published_at = arrived or clock.now()
        stream.add_frames(frames, self._published_at)
        self._metrics.frames_received += len(frames)
        self.wake_stream(stream)

    def wake_stream(self, stream: Stream) -> None:
        """Poll `stream` after the messages that have already arrived, so that they share a batch."""
        if not self._ready:
            self._loop.call_soon(self._run_streams, clock.now())
        self._ready[stream] = None

    def _run_due_streams(self) -> None:
        if not self._ready:  # Otherwise a run is already scheduled, and will include them.
            self._run_streams(clock.now())

    def _run_streams(self, woken_at: float) -> None:
        started, ready, heap, self._ready = clock.now(), self._ready, self._heap, {}
        horizon = started + _BATCH_WINDOW_SECONDS
        while heap and heap[0][0] <= horizon:
            deadline, _, stream = heapq.heappop(heap)
            if deadline == stream.scheduled_at:
                stream.scheduled_at, ready[stream] = inf, None
        streams: Collection[Stream] = ready
        try:
            for _ in range(_MAX_CONSECUTIVE_BATCHES):
                large_streams = [
                    stream for stream in streams if len(stream.group.avatars) >= _LARGE_STREAM_AVATARS
                ]
                if large_streams:
                    self._run_batches([stream for stream in streams if stream not in large_streams], horizon)
                self._run_batches(large_streams or streams, horizon)
                streams = self._reschedule_streams(streams, horizon)
                if not streams or clock.now() - started > _MAX_TIME_SLICE_SECONDS:
                    break
        except Exception:
            self._failed_at = clock.now()
            raise
        finally:
            for stream in streams:
                self.wake_stream(stream)
            if heap:
                self._timer.set(heap[0][0])
        if (ended := clock.now()) - started > _BACKLOG_RUN_SECONDS and len(ready) >= _BACKLOG_STREAMS:
            self._backlog_until = ended + _BACKLOG_TIMEOUT_SECONDS
        if self._admission.record_batch(woken_at, started, ended):
            shed_load(self._admission, ended)
        elif len(self._admission.loads) >= _MIN_STREAMS_TO_COALESCE and not self._ready:
            # A timer's run may follow a long one, with the sockets unread since before that.
            resume_at = min(
                min(woken_at, self._published_at) + _COALESCING_SECONDS, heap[0][0] if heap else inf
            )
            if resume_at > ended:
                time.sleep(resume_at - ended)  # Blocks the loop on purpose; the sockets buffer their input.

    def _run_batches(self, streams: Collection[Stream], horizon: float) -> None:
        if len(streams) > self._max_batch_size:
            # This restores the order of arrival: epoll lists the sockets that it last reported first.
            streams = sorted(streams, key=attrgetter("played_at"))
        for batch_streams in batched(streams, self._max_batch_size, strict=False):
            self._run_batch(batch_streams, horizon)

    def _run_batch(self, streams: Collection[Stream], horizon: float) -> None:
        batch: list[FramePipeline] = []
        actions = [(stream, action) for stream in streams if (action := stream.begin_frame(horizon, batch))]
        started = clock.now()
        if batch:
            retarget_batch(batch)
            self._metrics.batches += 1
            self._metrics.frames_retargeted += len(batch)
        ended = clock.now()
        for stream, action in actions:
            stream.finish_frame(action, started, ended)

    def _reschedule_streams(self, streams: Collection[Stream], horizon: float) -> list[Stream]:
        """Return those of `streams` that are due by `horizon`, and put the others on the heap."""
        due_streams = []
        for stream in streams:
            deadline = stream.get_deadline()
            if deadline <= horizon:
                due_streams.append(stream)
            elif deadline < stream.scheduled_at:
                stream.scheduled_at = deadline
                heapq.heappush(self._heap, (deadline, next(self._sequence_numbers), stream))
            elif deadline == inf:
                self.on_idle(stream)
        return due_streams
