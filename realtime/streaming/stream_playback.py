"""The frame path of a stream: from its timeline or queue, through its avatars, to their sinks."""

from collections.abc import Iterator
from math import inf

from engines.retarget.pipeline import FramePipeline
from realtime.playback.actions import EmitAction, RetargetAction
from realtime.playback.player import Player
from realtime.playback.timeline import Timeline
from realtime.protocols.types import State
from realtime.runtime import clock
from realtime.runtime.admission import OverloadError
from realtime.streaming.avatar_group import AvatarGroup
from realtime.streaming.context import StreamContext
from realtime.streaming.idle_handler import IdleHandler
from realtime.streaming.load_account import LoadAccount
from realtime.streaming.marker_queue import MarkerQueue
from realtime.streaming.source_handle import SourceHandle
from realtime.streaming.stall_handler import HOLD_SECONDS, STALL_SECONDS, StallHandler
from realtime.streaming.status_reporter import StatusReporter
from realtime.streaming.take_queue import TakeQueue

ESTABLISHED_SECONDS = 5
"""A stream that has played this long never has its source evicted for overload."""
_LONG_SETUP_SECONDS = 0.1
_LIVE = State.LIVE


class StreamPlayback:
    """The part of a `Stream` that the scheduler drives, through `begin_frame` and `finish_frame`."""

    def __init__(self, name: str, number: int, context: StreamContext) -> None:
        self.name, self.number, self._context = name, number, context
        self._metrics, self._admission = context.metrics, context.admission
        self.source: SourceHandle | None = None
        self.group, self._markers = AvatarGroup(context), MarkerQueue()
        self.account = LoadAccount(self.group, context)
        self.player = Player(1 / context.pacing.fps, self._markers.add_marker)
        self.scheduled_at = inf
        """The scheduler's record of this stream's earliest entry in its heap."""
        self._timeline: Timeline | Player = Timeline(context.pacing)
        self._stall = StallHandler(self.group.avatars, self.player.interval, context.setup_slicer)
        self._idle = IdleHandler(self.group.avatars, number, context)
        self._status, self._take_queue = StatusReporter(self.group.subscriptions), TakeQueue(context.pacing)
        self._takes = self._take_queue.takes
        self._output_count = self._setup_job_count = 0
        self._deferred_action: RetargetAction | None = None
        self._decode_seconds = 0.0

    @property
    def is_established(self) -> bool:
        """Whether it has played for ESTABLISHED_SECONDS in all."""
        return self._output_count >= ESTABLISHED_SECONDS * self._context.pacing.fps

    @property
    def played_at(self) -> float:
        """The server time of its latest live frame."""
        return self._stall.played_at

    @property
    def has_queued_frames(self) -> bool:
        """Whether frames of a present or departed source wait to play."""
        return self._timeline is not self.player and bool(
            self._deferred_action or self._takes or self._timeline.get_deadline() < inf
        )

    def evict_source(self) -> None:
        """End playback because of overload. The receivers stay, and their avatars come to rest."""
        source, self.source = self.source, None
        if source:
            source.on_evicted(OverloadError())
        self.player.cancel()
        self._takes.clear()
        if self._timeline is not self.player:
            self._timeline, self._deferred_action = Timeline(self._context.pacing), None
        self._output_count = 0
        self._metrics.streams_turned_away += 1
        self.account.deactivate(self)

    def get_deadline(self) -> float:
        """Return the server time at which `begin_frame` next has something to do."""
        stall_deadline = self._stall.deadline
        if self._idle.deadline < stall_deadline:
            stall_deadline = self._idle.deadline
        if self._setup_job_count:
            return stall_deadline
        deadline = -inf if self._deferred_action else self._timeline.get_deadline()
        if self._takes and deadline == inf:
            return -inf
        return deadline if deadline < stall_deadline else stall_deadline

    def begin_frame(self, now: float, batch: list[FramePipeline]) -> RetargetAction | EmitAction | None:
        """Return the action due by `now`, if any, and append the pipelines that it needs run to `batch`."""
        action: RetargetAction | EmitAction | None = None
        if not self._setup_job_count:
            action, self._deferred_action = self._deferred_action or self._timeline.pop_action(now), None
        if action is None:
            if self._takes and not self._setup_job_count and self._timeline.get_deadline() == inf:
                self._start_next_take(now)
            if self._stall.deadline <= now:
                self._handle_stall(now)
            if self._idle.deadline <= now:
                self._idle.send_frames(now, bool(self._setup_job_count))
                self._admission.work_seconds += self.group.idle_seconds
            return None
        if not self.account.is_active and not self._activate(now):
            return None
        if isinstance(action, RetargetAction):
            group = self.group
            if action.frame.face.names != group.face_names:
                group.face_names = action.frame.face.names
                self._deferred_action = action
                self._start_setup()
                return None
            for avatar in group.avatars:
                if action.dt is None:
                    avatar.resume_from_last_output(now)
                avatar.write_frame(action, batch)
            self._admission.work_seconds += self.account.source_frame_seconds
        return action

    def finish_frame(self, action: RetargetAction | EmitAction, batch_start: float, batch_end: float) -> None:
        """Complete `action` from `begin_frame`, whose batch ran from `batch_start` to `batch_end`."""
        avatars, stall, inference_seconds = self.group.avatars, self._stall, 0.0
        if isinstance(action, RetargetAction):
            for avatar in avatars:
                avatar.read_frame(action)
            if action.emit is None:
                return
            action, inference_seconds = action.emit, batch_end - batch_start
        self._status.report_status(_LIVE, self._timeline)
        is_queue = self._timeline is self.player
        if self._idle.deadline < inf:
            self._idle.stop_idling(action.time if is_queue else None)
        if self._markers.pending:
            self.group.send_markers(self._markers.pop_due(action.time))
        was_easing = batch_end - stall.played_at > HOLD_SECONDS
        arrived, decode_seconds, started = action.arrived, self._decode_seconds, clock.now()
        for avatar in avatars:
            if was_easing:
                avatar.resume_from_last_output(started)
            if output := avatar.build_output(action, started):
                encode_seconds = avatar.send_output(output)
                ended, wait_seconds = clock.now(), started - arrived - decode_seconds - inference_seconds
                self._metrics.record_timing(
                    self.number,
                    arrived,
                    batch_start,
                    decode_seconds,
                    wait_seconds if wait_seconds > 0 else 0.0,
                    inference_seconds,
                    encode_seconds,
                    ended - started - encode_seconds,
                )
                started = ended
        self._output_count += 1
        self._admission.work_seconds += self.group.emit_seconds
        stall.played_at, stall.played_time, self._decode_seconds = batch_end, action.time, 0.0
        if is_queue and not self.player.is_busy:
            self._idle.keeps_stance = False
            self._idle.start_idling(action.arrived + self.player.interval)

    def _start_source(self, source: SourceHandle, timeline: Timeline) -> None:
        self._timeline, self._deferred_action = timeline, None
        self._markers.reset()
        self.account.queue_seconds = 0.0
        # The copy has no `on_evicted`, which would keep a departed source's connection in memory.
        self.group.source = SourceHandle(
            source.rig, is_anchored=source.is_anchored, other_rigs=source.other_rigs
        )
        self._start_setup()

    def _start_next_take(self, now: float) -> None:
        previous_timeline = self._timeline
        self._timeline, markers, new_source = take = self._takes.popleft()
        take.timeline.postpone_windows(now + self.player.interval)
        if new_source:
            self._start_source(new_source, take.timeline)
        elif (
            isinstance(previous_timeline, Timeline)
            and take.timeline.newest_time < previous_timeline.newest_time
        ):
            self._markers.discard_after(take.timeline.newest_time)
        for marker in markers.pending:
            self._markers.add_marker(marker)

    def _start_idling(self, deadline: float) -> None:
        """Start the idle motion of the avatars that have nothing else to show."""
        if self._status.state is not _LIVE or self._idle.deadline < inf:
            self._idle.start_idling(deadline, self._status.state is not State.STALLED)
            self._context.wake_stream(self)

    def _check_admission(self, now: float, queue_seconds: float = 0.0) -> None:
        if not self.is_established:
            self.account.check_added_load(queue_seconds, now)

    def _activate(self, now: float) -> bool:
        """Start counting its load. Return False if it did not fit and its source was evicted."""
        self._stall.schedule_check(now)
        if self._timeline is not self.player:  # A queue was checked when its utterance was accepted.
            try:
                self._check_admission(now)
            except OverloadError:
                self.evict_source()
                return False
        self.account.activate(self, self._timeline.interval, now)
        return True

    def _start_setup(self) -> None:
        def run_setup() -> Iterator[None]:
            try:
                yield from self.group.prepare_avatars()
            finally:
                self._setup_job_count -= 1
                # Catching up on a long set-up would run this stream's large batches back to back.
                if (now := clock.now()) - started > _LONG_SETUP_SECONDS and isinstance(
                    self._timeline, Timeline
                ):
                    self._timeline.postpone_windows(now)
                    self._metrics.frames_dropped += self._timeline.drop_backlog()
                self.account.update_load(self)
                self._start_idling(now)
                self._context.wake_stream(self)

        started = clock.now()
        self._setup_job_count += 1
        self._context.setup_slicer.submit(run_setup())

    def _handle_stall(self, now: float) -> None:
        self.account.source_interval = self._timeline.interval
        self.account.update_load(self)
        if self._status.state in (State.WAITING, State.RESTING):  # It was activated, but has not played.
            self._stall.deadline = now + STALL_SECONDS if self.player.is_busy else inf
        elif (rest_fraction := self._stall.get_rest_fraction(now)) is not None:
            self._status.report_status(State.STALLED if rest_fraction < 1 else State.RESTING, self._timeline)
            if rest_fraction >= 1 and not (self.source or self.has_queued_frames):
                self.group.send_markers(self._markers.end_caption(self._stall.get_frame_time(now)))
            self._stall.send_frames(now, rest_fraction)
            self._admission.work_seconds += self.group.emit_seconds
            self._idle.keeps_stance = not (self.group.source and self.group.source.is_anchored)
            self._idle.start_idling(now + self.player.interval, rest_fraction >= 1)
        if self._stall.deadline == inf:
            self.account.deactivate(self)
