"""A named stream, as the transports use it: its source, its queue and its receivers."""

from collections.abc import Callable, Sequence
from math import inf

from engines.common.errors import SigncastError
from engines.motion.clip import Marker
from engines.motion.rig import Rig
from engines.synthesis.cues import Cue
from realtime.playback.player import Player, have_same_skeletons
from realtime.playback.timeline import Timeline
from realtime.protocols.types import Frame, Mode, State, StreamBusyError, StreamError
from realtime.runtime import clock
from realtime.streaming.context import StreamContext
from realtime.streaming.frame_sink import FrameSink, OutputConfig
from realtime.streaming.load_account import estimate_queue_seconds
from realtime.streaming.source_handle import SourceHandle
from realtime.streaming.stream_playback import StreamPlayback
from realtime.streaming.style_cache import StyleSettings

TAKEOVER_SECONDS = 0.5
"""A source that has been silent this long, with nothing left to play, can be replaced."""
_WINDOWS = Mode.WINDOWS


class Stream(StreamPlayback):
    """Decides which source or queue plays, and accepts its frames and its receivers."""

    def __init__(self, name: str, number: int, context: StreamContext) -> None:
        super().__init__(name, number, context)
        self.controllers: set[object] = set()
        self.keeps_controls = False
        """Whether the speed and pause outlive the stream, since no connection holds it for their sender."""
        self.claimed_at = self._received_at = -inf
        self._held_markers: list[Marker] = []  # The source's next frames show which clock they are on.

    @property
    def is_unused(self) -> bool:
        """Whether nothing is connected to it, and nothing is left to play."""
        in_use = self.source or self.group.avatars or self.controllers or self._setup_job_count
        return not in_use and self.get_deadline() == inf

    def is_silent_since(self, time: float) -> bool:
        """Return whether it has played nothing since `time`, and has nothing to play."""
        return self._stall.played_at < time and not (self.has_queued_frames or self.player.is_busy)

    def is_idle_since(self, time: float) -> bool:
        """Return whether it has no source, and `is_silent_since(time)`."""
        return self.source is None and self.is_silent_since(time)

    def claim(self, source: SourceHandle, now: float) -> None:
        """Make `source` the source, or raise StreamError.

        Its frames wait for those of a departed source, and until the avatars are prepared.
        """
        if self.player.is_busy:
            raise StreamBusyError(f"stream {self.name!r} is playing its queue")
        self._check_admission(now)
        if self.source:
            is_live = now - self._received_at < TAKEOVER_SECONDS or self.has_queued_frames
            if is_live and not self.source.is_preemptible:
                raise StreamBusyError(f"stream {self.name!r} already has a live source")
            self.source.on_evicted(StreamError("another source took over the stream while this one was idle"))
        if self.has_queued_frames and not self.source:
            self._take_queue.append_take(source)
        else:
            self._start_source(source, Timeline(self._context.pacing))
        self.source, self.claimed_at, self._received_at, self._held_markers = source, now, now, []

    def release(self, source: SourceHandle) -> None:
        """End the claim of `source`, if it still holds. Its queued frames still play."""
        if self.source is source:
            self.source = None
            self._queue_held_markers()
            if self._status.state is State.RESTING and not self.has_queued_frames:
                self.group.send_markers(self._markers.end_caption(self._stall.played_time))

    def add_frames(self, frames: list[Frame], arrived: float) -> None:
        """Queue the source's `frames`, whose decoding began at `arrived`."""
        timeline, admission = self._timeline, self._admission
        assert isinstance(timeline, Timeline)
        if self._takes or (timeline.mode is _WINDOWS and timeline.is_discarded_by(frames)):
            self._take_queue.add_frames(timeline, frames, arrived)
        elif timeline.add_frames(frames, arrived, arrived < admission.behind_until):
            self._markers.discard_after(frames[-1].time)
        if self._held_markers:
            self._queue_held_markers()
        now = clock.now()
        if now < admission.late_until:  # Playing every stale frame would prolong the overload.
            self._metrics.frames_dropped += timeline.drop_backlog()
        self._received_at, self._decode_seconds = arrived, now - arrived

    def add_marker(self, marker: Marker) -> None:
        """Queue a source's marker, or raise StreamError if too many are pending."""
        timeline = self._takes[-1].timeline if self._takes else self._timeline
        self._markers.check_capacity(len(self._held_markers) + self._take_queue.marker_count)
        self._held_markers.append(marker)
        if len(self._held_markers) == 1 and isinstance(timeline, Timeline) and timeline.covers(marker.time):
            self._queue_held_markers()

    def select_queue_rigs(self, offered_rigs: tuple[Rig, ...]) -> tuple[Rig, ...]:
        """Return the rigs to queue on: the player's if it is busy or they match, else `offered_rigs`."""
        player = self.player
        if self._timeline is not player or player.is_preparing:
            return offered_rigs
        keeps_rigs = player.is_busy or have_same_skeletons(player.rigs, offered_rigs)
        return player.rigs if keeps_rigs else offered_rigs

    def open_queue(self, rigs: tuple[Rig, ...], now: float, cues: Sequence[Cue] = ()) -> Player:
        """Return the player, as the source on `rigs` from `select_queue_rigs`, or raise StreamError.

        The load of playing `cues` counts from now, so that simultaneous requests do not all fit.
        """
        account = self.account
        queue_seconds = max(
            estimate_queue_seconds(len(rigs), cues), account.queue_seconds * self.player.is_busy
        )
        self._check_admission(now, queue_seconds)
        if self._timeline is not self.player or self.player.rigs != rigs:
            if self.has_queued_frames and not self.source:
                raise StreamBusyError(f"stream {self.name!r} is playing the frames of its last source")
            self.player.set_rigs(rigs)
            self.claim(SourceHandle(rigs[0], is_anchored=True, other_rigs=rigs[1:]), now)
            self.source, self._timeline = None, self.player
        account.queue_seconds, account.source_interval = queue_seconds, self.player.interval
        if account.is_active:
            account.update_load(self)
        else:
            self._activate(now)
        return self.player

    def subscribe(
        self,
        sink: FrameSink,
        config: OutputConfig,
        on_accepted: Callable[[], None] = lambda: None,
        on_evicted: Callable[[SigncastError], None] | None = None,
    ) -> None:
        """Add `sink`, call `on_accepted`, and send it the current state. Raises OverloadError."""
        now = clock.now()
        avatar = self.group.add_sink(sink, config, now, on_evicted, lambda: self.account.reserve(self, now))
        on_accepted()
        if avatar.rig:
            sink.send_avatar(avatar.rig)
        sink.send_status(self._status.state, self._status.mode, self._status.delay_ms)
        for marker in self._markers.in_effect.values():
            sink.send_marker(marker)
        if avatar.last_output and self._status.state is State.RESTING:
            sink.send_frame(avatar.last_output, sink.encode(avatar.last_output))
        self._idle.prepare_avatar(avatar)
        self._start_idling(now)

    def unsubscribe(self, sink: FrameSink) -> None:
        """Remove `sink`, if it is subscribed."""
        self.group.remove_sink(sink)
        self.account.update_load(self)

    def set_style(self, sink: FrameSink, style: StyleSettings) -> None:
        """Change the style for `sink` alone, if it is subscribed. Raises OverloadError."""
        if sink in self.group.subscriptions:
            now = clock.now()
            self.group.set_style(sink, style, now, lambda: self.account.reserve(self, now))

    def _queue_held_markers(self) -> None:
        markers = self._takes[-1].markers if self._takes else self._markers
        for marker in self._held_markers:
            markers.add_marker(marker)
        self._held_markers = []
