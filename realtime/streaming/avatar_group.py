"""A stream's receivers, grouped by the avatar pipeline that they share, and what they cost."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from engines.common.errors import SigncastError
from engines.motion.clip import Marker
from engines.motion.rig import Rig
from engines.style.timing import StyleTiming
from realtime.protocols.types import StreamError
from realtime.runtime.admission import OverloadError
from realtime.streaming.avatar_pipeline import AvatarPipeline
from realtime.streaming.context import StreamContext
from realtime.streaming.frame_sink import FrameSink, OutputConfig
from realtime.streaming.source_handle import SourceHandle
from realtime.streaming.style_cache import StyleSettings

log = logging.getLogger("signcast")
_MAX_QUEUE_AVATARS = 3  # Each adds milliseconds to the planning of every transition.
_streaming_copies: WeakKeyDictionary[Rig, Rig] = WeakKeyDictionary()


def get_streaming_copy(rig: Rig) -> Rig:
    """Return the copy of `rig` that queues play on. The first call decimates its skin, which is slow."""
    if rig not in _streaming_copies:
        _streaming_copies[rig] = rig.copy_for_streaming()
    return _streaming_copies[rig]


@dataclass(eq=False, slots=True)
class Subscription:
    """One sink's membership of a stream."""

    sink: FrameSink
    avatar: AvatarPipeline
    joined_at: float
    on_evicted: Callable[[SigncastError], None] | None
    """None for a sink that cannot reconnect, and is therefore never evicted."""


class AvatarGroup:
    """Keeps the CPU seconds of a source frame, an output frame and an idle frame up to date."""

    def __init__(self, context: StreamContext) -> None:
        self._context = context
        self.avatars: list[AvatarPipeline] = []
        self.subscriptions: dict[FrameSink, Subscription] = {}
        """In the order of joining."""
        self.source: SourceHandle | None = None
        """The source whose frames are playing, or last played."""
        self.face_names: tuple[str, ...] = ()
        self.retarget_seconds = self.emit_seconds = self.idle_seconds = 0.0

    def add_sink(
        self,
        sink: FrameSink,
        config: OutputConfig,
        now: float,
        on_evicted: Callable[[SigncastError], None] | None,
        check_cost: Callable[[], None],
    ) -> AvatarPipeline:
        """Subscribe `sink`, and return its avatar. If `check_cost` then raises, nothing changes."""
        existing_avatar = next((avatar for avatar in self.avatars if avatar.config == config), None)
        avatar = existing_avatar or AvatarPipeline(config)
        self._attach_sink(sink, avatar)
        try:
            check_cost()
            if not existing_avatar:
                self._prepare_avatar(avatar)
        except SigncastError:
            self._detach_sink(sink, avatar)
            raise
        self.subscriptions[sink] = Subscription(sink, avatar, now, on_evicted)
        return avatar

    def remove_sink(self, sink: FrameSink) -> None:
        """Unsubscribe `sink`, if it is subscribed."""
        if subscription := self.subscriptions.pop(sink, None):
            self._detach_sink(sink, subscription.avatar)

    def evict_sink(self, subscription: Subscription, error: SigncastError) -> None:
        """Unsubscribe a sink, and pass it `error`."""
        self.remove_sink(subscription.sink)
        self._context.metrics.receivers_turned_away += isinstance(error, OverloadError)
        if subscription.on_evicted:
            subscription.on_evicted(error)

    def send_markers(self, markers: list[Marker]) -> None:
        """Send `markers` to every sink, on its avatar's clock."""
        for time, kind, text in markers:
            for sink, subscription in self.subscriptions.items():
                sink.send_marker(Marker(time + subscription.avatar.time_offset, kind, text))

    def list_queue_rigs(self, signer: Rig) -> tuple[Rig, ...]:
        """Return the rigs on which queued signs need only one retargeting to reach the sinks.

        They are streaming copies of the avatars, after `signer` if any sink has none among them.
        """
        rigs: list[Rig] = []
        needs_signer = not self.avatars
        for avatar in sorted(self.avatars, key=lambda avatar: avatar.config.normalized):
            if any(map(avatar.is_retargeted_to, rigs)):
                continue
            if (rig := avatar.rig) and avatar.is_retargeted_to(rig) and len(rigs) < _MAX_QUEUE_AVATARS:
                rigs.append(get_streaming_copy(rig))
            else:
                needs_signer = True
        return (signer, *rigs) if needs_signer else tuple(rigs)

    def find_shared_timing(self) -> StyleTiming:
        """Return the timing of the sinks' style if they agree on it. They share one clock, so otherwise
        return the timing that changes nothing."""
        timings = {
            style.timing.apply_strength(strength) if style else StyleTiming()
            for style, strength, _ in (avatar.config.style for avatar in self.avatars)
        }
        return timings.pop() if len(timings) == 1 else StyleTiming()

    def list_evictable(self) -> list[Subscription]:
        """Return the subscriptions that overload may end, oldest first: all but the stream's first."""
        return [
            subscription for subscription in [*self.subscriptions.values()][1:] if subscription.on_evicted
        ]

    def set_style(
        self, sink: FrameSink, style: StyleSettings, now: float, check_cost: Callable[[], None]
    ) -> None:
        """Change the style for `sink` alone. If `check_cost` then raises, nothing changes."""
        subscription = self.subscriptions[sink]
        old_avatar = subscription.avatar
        if style == old_avatar.config.style:
            return
        new_avatar = AvatarPipeline(old_avatar.config._replace(style=style))
        new_avatar.rig = old_avatar.rig
        self._detach_sink(sink, old_avatar)
        self._attach_sink(sink, new_avatar)
        try:
            check_cost()
            if old_avatar.sinks:
                self._prepare_avatar(new_avatar)
                if new_avatar.rig is old_avatar.rig:
                    new_avatar.fade_from(old_avatar, now)
                elif new_avatar.rig:  # A new source's rig, which `prepare_avatars` has yet to announce.
                    sink.send_avatar(new_avatar.rig)
                subscription.avatar = new_avatar
                return
            old_avatar.set_style(style)  # It was the only sink, so its pipeline can fade by itself.
        finally:
            if subscription.avatar is old_avatar:
                self._detach_sink(sink, new_avatar)
                self._attach_sink(sink, old_avatar)

    def prepare_avatars(self) -> Iterator[None]:
        """Prepare each avatar for `source` and `face_names`, yielding between the slow steps."""
        for index, avatar in enumerate([*self.avatars]):
            if index:
                yield
            try:
                is_rig_replaced = bool(avatar.sinks) and self._prepare_avatar(avatar)
            except Exception as error:  # The stream's other avatars must still be prepared.
                self._handle_setup_error(avatar, error)
                continue
            for sink in avatar.list_sinks() if is_rig_replaced else ():
                if avatar.rig and sink in self.subscriptions:
                    sink.send_avatar(avatar.rig)
                    yield

    def _handle_setup_error(self, avatar: AvatarPipeline, error: Exception) -> None:
        """Log `error` and evict the sinks of `avatar`, except those that cannot reconnect."""
        log.error("Cannot prepare an avatar: %s", error, exc_info=error)
        if not isinstance(error, SigncastError):
            error = StreamError("internal error while preparing the avatar; see the server's log")
        for sink in avatar.list_sinks():
            if (subscription := self.subscriptions[sink]).on_evicted:
                self.evict_sink(subscription, error)

    def _prepare_avatar(self, avatar: AvatarPipeline) -> bool:
        if self.source is None:
            return False
        with self._update_costs(avatar):
            return avatar.set_source(self.source, self.face_names, self._context.backend)

    def _attach_sink(self, sink: FrameSink, avatar: AvatarPipeline) -> None:
        if not avatar.sinks:
            self.avatars.append(avatar)
        with self._update_costs(avatar):
            avatar.add_sink(sink)

    def _detach_sink(self, sink: FrameSink, avatar: AvatarPipeline) -> None:
        with self._update_costs(avatar):
            avatar.remove_sink(sink)
        if not avatar.sinks:
            self.avatars.remove(avatar)

    @contextmanager
    def _update_costs(self, avatar: AvatarPipeline) -> Iterator[None]:
        """Apply the block's change in the costs of `avatar` to the totals."""
        old_costs = avatar.estimate_costs(self._context.frame_costs)
        try:
            yield
        finally:
            costs = avatar.estimate_costs(self._context.frame_costs)
            self.retarget_seconds += costs.retarget - old_costs.retarget
            self.emit_seconds += costs.emit - old_costs.emit
            self.idle_seconds += costs.idle - old_costs.idle
