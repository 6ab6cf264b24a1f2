"""Creates streams by name, and drops those that nothing uses."""

from itertools import count

from realtime.protocols.types import validate_stream_name
from realtime.runtime import clock
from realtime.runtime.admission import OverloadError
from realtime.streaming.context import StreamContext
from realtime.streaming.scheduler import BatchScheduler
from realtime.streaming.settings import Settings
from realtime.streaming.stream import Stream

_MAX_SAVED_CONTROLS = 4096


class StreamRegistry:
    """The transports' entry point to the streams, and to the `scheduler` that runs them."""

    def __init__(self, settings: Settings, context: StreamContext, scheduler: BatchScheduler) -> None:
        self.settings, self.metrics, self.scheduler = settings, context.metrics, scheduler
        self.streams: dict[str, Stream] = {}
        self._saved_controls: dict[str, tuple[float, bool]] = {}  # Speeds and pauses, oldest first.
        self._context, self._stream_numbers = context, count(1)
        scheduler.on_idle = self._drop_if_unused

    def check_capacity(self, name: str) -> None:
        """Raise OverloadError if the stream `name` does not exist and would exceed the limit or capacity."""
        if name not in self.streams:
            if len(self.streams) >= (limit := self.settings.limits.streams):
                raise OverloadError(f"stream limit reached (--max-streams={limit})")
            load = self._context.frame_costs.retarget * self.settings.pacing.fps
            self._context.admission.require_load(load, clock.now())

    def get_or_create_stream(self, name: str) -> Stream:
        """Return the stream `name`. Use it before the next `await`, since an unused stream is dropped."""
        if name not in self.streams:
            self.check_capacity(name)
            stream = Stream(validate_stream_name(name), next(self._stream_numbers), self._context)
            self.streams[name] = stream
            if controls := self._saved_controls.pop(name, None):
                stream.player.speed, stream.player.is_paused = controls
                stream.keeps_controls = True
            self.wake(name)
        return self.streams[name]

    def wake(self, name: str) -> None:
        """Have the scheduler poll the stream `name`, if it exists, after its queue or users have changed."""
        if stream := self.streams.get(name):
            self.scheduler.wake_stream(stream)

    def _drop_if_unused(self, stream: Stream) -> None:
        if stream.is_unused and self.streams.get(stream.name) is stream:
            del self.streams[stream.name]
            controls = stream.player.speed, stream.player.is_paused
            if stream.keeps_controls and controls != (1, False):
                self._saved_controls[stream.name] = controls
                if len(self._saved_controls) > _MAX_SAVED_CONTROLS:
                    del self._saved_controls[next(iter(self._saved_controls))]
