"""Reports one stream's estimated load to the admission controller."""

from collections.abc import Hashable, Sequence

from engines.synthesis.cues import Cue
from realtime.runtime.admission import OverloadError
from realtime.streaming.avatar_group import AvatarGroup
from realtime.streaming.context import StreamContext

_INPUT_SECONDS = 12e-6  # Estimated cost of reading, decoding and scheduling one source frame.
# Estimated cost of sequencing one frame on one rig, and the addition for controls that move bones.
_SEQUENCER_SECONDS, _POSE_CONTROL_SECONDS = 70e-6, 320e-6
# All of a stream's avatars run in one batch, for which other streams' frames wait. It may take this
# fraction of a frame period.
_MAX_BATCH_FRACTION = 0.8
_MIN_LOAD = 1e-9  # Less is rounding error.


def estimate_queue_seconds(rig_count: int, cues: Sequence[Cue]) -> float:
    """Return the CPU seconds that a queue on `rig_count` rigs needs to produce one frame of `cues`."""
    return rig_count * (
        _SEQUENCER_SECONDS + _POSE_CONTROL_SECONDS * any(cue.controls.moves_bones for cue in cues)
    )


class LoadAccount:
    """A stream is active from its first frame or utterance until it rests. `key` is always the stream."""

    def __init__(self, group: AvatarGroup, context: StreamContext) -> None:
        self._group, self._admission, self._fps = group, context.admission, context.pacing.fps
        self._typical_avatar_seconds = context.frame_costs.retarget
        self.is_active = False
        self.activated_at = 0.0
        self.source_interval = 1 / self._fps
        self.queue_seconds = 0.0
        """The estimated cost of producing one frame from the queue; 0 for a live source."""
        self.source_frame_seconds = _INPUT_SECONDS
        """The estimated cost of one source frame, as of the last `update_load`."""

    def check_added_load(self, queue_seconds: float, now: float) -> None:
        """Raise OverloadError unless it could play with one avatar, and `queue_seconds` for each frame."""
        start_seconds = (
            -self.queue_seconds if self.is_active else _INPUT_SECONDS + self._typical_avatar_seconds
        )
        if (added_load := (start_seconds + queue_seconds) * self._fps) > _MIN_LOAD:
            self._admission.require_load(added_load, now)

    def activate(self, key: Hashable, source_interval: float, now: float) -> None:
        """Start counting the load, and evict the newest receivers until it fits."""
        self.is_active, self.activated_at, self.source_interval = True, now, source_interval
        self._admission.idle_loads.pop(key, None)
        available_load, evictable = self._admission.get_available_load(now), self._group.list_evictable()
        while evictable and (self._estimate_load() > available_load or self._is_batch_too_long()):
            self._group.evict_sink(evictable.pop(), OverloadError())
        self.update_load(key)

    def deactivate(self, key: Hashable) -> None:
        """Count only the load of its idle frames."""
        self.is_active = False
        self._admission.loads.pop(key, None)
        self.update_load(key)

    def reserve(self, key: Hashable, now: float) -> None:
        """Count a change to the avatars, or raise OverloadError if it adds more than fits."""
        loads = self._admission.loads if self.is_active else self._admission.idle_loads
        if (added_load := self._estimate_load() - loads.get(key, 0)) > _MIN_LOAD:
            if self._is_batch_too_long() and len(self._group.subscriptions) > 1:
                raise OverloadError("the stream's receivers would exceed its time budget for a frame")
            self._admission.require_load(added_load, now)
        self.update_load(key)

    def update_load(self, key: Hashable) -> None:
        """Count a change to the avatars or to `source_interval`, whether or not it fits."""
        if self.is_active:
            self.source_frame_seconds = self._estimate_source_frame_seconds()
            self._admission.loads[key] = self._estimate_load()
        elif (idle_load := self._estimate_load()) > _MIN_LOAD:
            self._admission.idle_loads[key] = idle_load
        else:
            self._admission.idle_loads.pop(key, None)

    def _estimate_load(self) -> float:
        if not self.is_active:
            return self._group.idle_seconds * self._fps
        source_load = self._estimate_source_frame_seconds() / self.source_interval
        return source_load + self._group.emit_seconds * self._fps

    def _estimate_source_frame_seconds(self) -> float:
        return _INPUT_SECONDS + self.queue_seconds + self._group.retarget_seconds

    def _is_batch_too_long(self) -> bool:
        group = self._group
        batch_seconds = group.retarget_seconds + group.emit_seconds if self.is_active else group.idle_seconds
        return batch_seconds * self._fps > _MAX_BATCH_FRACTION * self._admission.capacity
