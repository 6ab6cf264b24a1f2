"""Sends idle frames to those of a stream's avatars that ask for them, while nothing else plays."""

import math

from realtime.streaming.avatar_pipeline import AvatarPipeline
from realtime.streaming.context import StreamContext

_MAX_CATCH_UP_SECONDS = 0.1
_FRAME_STRIDE_WHEN_LATE = 4  # Idle motion yields to signing in an overload.
_CLOCK_OFFSET_SECONDS = 1.37  # For each stream number, so that streams do not breathe and blink in unison.


class IdleHandler:
    """Animates `avatars`, the own list of the stream with the number `stream_number`."""

    def __init__(self, avatars: list[AvatarPipeline], stream_number: int, context: StreamContext) -> None:
        self._avatars, self._samplers, self._admission = avatars, context.idle_samplers, context.admission
        self._backend, self._period = context.backend, 1 / context.pacing.fps
        self.deadline = math.inf
        """When to send the next frames; infinity while no avatar is idle."""
        self._seconds, self._frame_stride = stream_number * _CLOCK_OFFSET_SECONDS, 1
        self.keeps_stance = False
        """Whether idle avatars stay where a live source left them, unless they are anchored."""

    def prepare_avatar(self, avatar: AvatarPipeline) -> None:
        """Fetch the sampler of `avatar`, or start building it, if the avatar needs one."""
        if avatar.config.idle and avatar.rig and not avatar.idle_sampler:
            shapes = avatar.config.avatar.face_names if avatar.config.avatar else ()
            avatar.idle_sampler = self._samplers.request_sampler(avatar.rig, shapes)

    def start_idling(self, deadline: float, includes_posed: bool = True) -> None:
        """Start at `deadline`. Without `includes_posed`, leave the avatars that have a pose to hold."""
        for avatar in self._avatars:
            if avatar.config.idle and avatar.rig and (includes_posed or not avatar.last_output):
                if not avatar.is_idle:
                    avatar.start_idling(self._period, self.keeps_stance)
                if self.deadline == math.inf:
                    self.deadline = deadline

    def stop_idling(self, next_time: float | None) -> None:
        """Blend into the frames that follow. Given the first one's `next_time`, keep the clock steady."""
        self.deadline, self._frame_stride = math.inf, 1
        for avatar in self._avatars:
            if avatar.is_idle:
                avatar.stop_idling(self._period, next_time)

    def send_frames(self, now: float, is_source_changing: bool) -> None:
        """Send each idle avatar's frame, and set the next `deadline`.

        While `is_source_changing`, the receivers of the source's own rig may not have its skeleton yet.
        """
        elapsed_seconds, has_idle_avatars = self._frame_stride * self._period, False
        self._seconds += elapsed_seconds
        has_updated_posture = False  # At most one for each frame, since it is slow.
        for avatar in self._avatars:
            if avatar.is_idle:
                has_idle_avatars = True
                self.prepare_avatar(avatar)
                if avatar.config.avatar or not is_source_changing:
                    if not has_updated_posture:
                        has_updated_posture = avatar.update_idle_posture(self._backend, self._period)
                    avatar.send_idle_frame(self._seconds, elapsed_seconds)
        self._frame_stride = _FRAME_STRIDE_WHEN_LATE if now < self._admission.late_until else 1
        self._frame_stride += max(int((now - _MAX_CATCH_UP_SECONDS - self.deadline) / self._period), 0)
        self.deadline = self.deadline + self._frame_stride * self._period if has_idle_avatars else math.inf
