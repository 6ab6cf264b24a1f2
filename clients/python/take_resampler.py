"""Places a stream's frames on a recording's even clock, so that the take keeps its length and timing."""

import math

from engines.motion.clip import Marker, Pose
from realtime.protocols.types import Output, State

_CLOCK_TOLERANCE_SECONDS = 0.25
_MAX_STALL_GAP_SECONDS = 0.5  # From the last live frame to the first stalled one.
_MIN_PAUSE_SECONDS = 0.5  # Of the recorder itself: time in which it neither read nor waited for a frame.
_PLAYING_STATES = (State.LIVE, State.RESUMING)
_SNAP_FRAMES = 0.15  # A frame this close to a sample is that sample, which allows for coarse timestamps.
_MAX_INTERPOLATED_FRAMES = 2.5  # Across a longer gap, the previous frame is repeated.


class TakeResampler:
    """Resamples frames to `fps`, starting with `first_frame`, which was received at `now` seconds."""

    def __init__(self, first_frame: Output, fps: float, now: float) -> None:
        self._previous, self._fps = first_frame, fps
        self._started_at = self._received_at = now
        self._position = 0.0  # Of the previous frame, in samples.
        self._sample_count = 0
        self._silent_seconds = 0.0  # Since the previous frame.
        self._paused_seconds = 0.0  # In all.
        self._lag_seconds = 0.0  # The part of those pauses that the samples do not cover yet.
        self._markers: list[Marker] = []
        self.gaps: list[tuple[int, int]] = []
        """The first index and the length of each run of samples whose live frames never arrived."""

    def add_frame(self, frame: Output, now: float) -> list[Output]:
        """Return the samples up to `frame`, which was received at `now` seconds."""
        previous, start = self._previous, self._position
        step, is_continuous, is_loss = self._measure_step(frame, now)
        is_adjacent = is_continuous and step <= _MAX_INTERPOLATED_FRAMES
        self._previous, self._received_at, self._position = frame, now, start + step
        self._markers += frame.markers
        samples = []
        for index in range(self._sample_count, math.floor(self._position + _SNAP_FRAMES) + 1):
            if index >= self._position - _SNAP_FRAMES:
                sample = frame
            else:
                sample = (
                    _interpolate_outputs(previous, frame, (index - start) / step) if is_adjacent else previous
                )
            is_reached = sample is not previous or frame is previous
            samples.append(sample._replace(markers=tuple(self._markers) if is_reached else ()))
            if is_reached:
                self._markers = []
        if is_loss:
            self.gaps.append((self._sample_count, round(step) - 1))
        self._sample_count += len(samples)
        return samples

    def add_silence(self, seconds: float) -> int:
        """Record a wait of `seconds` with no frame, and return the samples of rest since the last frame.

        The wall clock cannot measure this, since it also runs while the recorder is suspended.
        """
        self._silent_seconds += seconds
        return round(self._silent_seconds * self._fps) if self._previous.state is State.RESTING else 0

    def get_held_sample(self) -> Output:
        """Return the previous frame, without its markers."""
        return self._previous._replace(markers=())

    def _measure_step(self, frame: Output, now: float) -> tuple[float, bool, bool]:
        """Return the step in samples, whether the timestamps gave it, and whether it spans lost frames."""
        start, state = self._position, self._previous.state
        seconds, wall_seconds = frame.time - self._previous.time, now - self._received_at
        silent_seconds, self._silent_seconds = self._silent_seconds, 0.0
        if is_pause := wall_seconds - silent_seconds > _MIN_PAUSE_SECONDS:
            self._paused_seconds += wall_seconds - silent_seconds
        # A receiver that fell behind reads old frames, so the source's clock may be ahead by the whole lag.
        max_seconds = max(wall_seconds, now - self._started_at - start / self._fps, self._paused_seconds)
        min_seconds = max(silent_seconds - _CLOCK_TOLERANCE_SECONDS, 0) if state is State.RESTING else 0
        if min_seconds <= seconds <= max_seconds + _CLOCK_TOLERANCE_SECONDS:
            if is_pause or self._lag_seconds:
                self._lag_seconds = max(self._lag_seconds + wall_seconds - seconds, 0)
            is_playing = frame.state in _PLAYING_STATES
            max_step = _MAX_INTERPOLATED_FRAMES if is_playing else _MAX_STALL_GAP_SECONDS * self._fps
            return seconds * self._fps, True, state in _PLAYING_STATES and seconds * self._fps > max_step
        # The source's clock has changed. If the backlog ends here, the rest of the pause was never sent.
        is_loss = state is State.LIVE and self._lag_seconds > _MIN_PAUSE_SECONDS
        if is_loss or silent_seconds:
            wall_seconds, self._lag_seconds = wall_seconds + self._lag_seconds, 0.0
        return max(round(start + wall_seconds * self._fps) - start, 1), False, is_loss


def _interpolate_outputs(start: Output, end: Output, fraction: float) -> Output:
    rotations, root = Pose(start.rotations, start.root).interpolate(Pose(end.rotations, end.root), fraction)
    return end._replace(rotations=rotations, root=root, face=start.face.interpolate(end.face, fraction))
