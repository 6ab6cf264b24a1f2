"""Decides when each of a source's frames is retargeted, and when each output frame is sent.

It uses no clock or socket: `now` is passed in, in seconds of the server's clock.
"""

import math
from bisect import bisect_left, bisect_right
from collections import deque
from math import inf
from operator import itemgetter

from realtime.playback.actions import EmitAction, RetargetAction
from realtime.playback.jitter import LOSS_GAP_INTERVALS, JitterEstimator
from realtime.playback.pacing import Pacing, estimate_interval
from realtime.protocols.types import OUTPUT_FPS, Frame, Mode, StreamError

MAX_QUEUED_FRAMES = 8192
TIME_TOLERANCE = 1e-3
"""Timestamps this close denote the same frame, which allows for float32 and millisecond clocks."""
_DOWNSAMPLING_TOLERANCE = 1e-5
_MAX_INTERPOLATED_GAP = 0.5  # A longer gap between frames is a pause.
_MAX_FORWARD_JUMP, _MAX_BACKWARD_JUMP = 10.0, 1.0
_MAX_STALE_SECONDS = 0.2  # If frames stay behind the playhead for longer, the source's clock has gone back.
_MAX_REORDERING_SECONDS = 0.25  # It has also if two consecutive frames are further behind than this.
_WINDOW_MARGIN = 0.025  # Covers one tick of a coarse timer at the source.
_FRAME_MARGIN = 0.002
_MAX_BUFFER_SECONDS = 0.25
_HISTORY_FRAMES, _FRAMES_BETWEEN_UPDATES = 16, 30
# The fraction by which playback speed may change to follow the source's clock. Windows may be sent early.
_FRAME_SLEW, _WINDOW_SLEW = 0.03, 0.002
_MAX_SLEWED_SECONDS = 0.1
_DIRECT, _WINDOWS = Mode.DIRECT, Mode.WINDOWS
_get_time = itemgetter(0)


class Timeline:
    """One source's queue of frames, and its mapping from source time to server time."""

    def __init__(self, pacing: Pacing | None = None) -> None:
        self._pacing = pacing or Pacing()
        self._period, self._jitter = 1 / self._pacing.fps, JitterEstimator()
        self.mode = Mode.DIRECT
        self.delay = 0.0
        """Seconds that the newest frame waits before it plays."""
        self.interval = 1 / OUTPUT_FPS
        """Estimated seconds between the source's frames."""
        self._queue: deque[tuple[float, Frame, float]] = deque()  # timestamp, frame, arrival
        self._gaps: deque[float] = deque(maxlen=_HISTORY_FRAMES)
        self._transits: deque[float] = deque(maxlen=_HISTORY_FRAMES)
        # The timestamps of the newest frame received, and of the last two retargeted.
        self._newest_time = self._current_time = self._previous_time = -inf
        self._current_arrival = self._last_arrival = -inf
        self._is_current_emitted = True
        self._playhead = 0.0  # The source time of the next output.
        self._offset = self._target_offset = 0.0  # The server time at which source time 0 plays.
        self._snap_tolerance = TIME_TOLERANCE  # An output this close to a source frame is that frame.
        self._stale_since = inf
        self._frames_until_update = 0

    def add_frames(self, frames: list[Frame], now: float, is_read_late: bool = False) -> bool:
        """Queue a frame or a window, replacing unplayed frames in its span.

        With `is_read_late` the server is behind, so `now` is not a valid sample of network delay.
        Returns whether the source's clock went back. Raises StreamError if the queue would overflow.
        """
        # A frame that follows the last is usually only recorded, and the estimates are left as they are.
        if self._frames_until_update and len(frames) == 1:
            time, interval = frames[0].time, self.interval
            gap = time - self._newest_time
            if (
                TIME_TOLERANCE < gap < LOSS_GAP_INTERVALS * interval
                and now - self._last_arrival < _MAX_INTERPOLATED_GAP
            ):
                self._frames_until_update -= 1
                self._newest_time, self._last_arrival = time, now
                self._jitter.record_frame(time, now, interval, is_read_late)
                self._gaps.append(gap)
                self._transits.append(now - time)
                self._queue.append((time, frames[0], now))
                return False
        self._frames_until_update = 0
        return self._add_and_update(frames, now, is_read_late)

    @property
    def frame_count(self) -> int:
        """The number of frames that wait to play."""
        return len(self._queue)

    @property
    def newest_time(self) -> float:
        """The timestamp of the newest frame received."""
        return self._newest_time

    def covers(self, time: float) -> bool:
        """Return whether frames wait to play, and `time` is neither after them nor a backward clock jump."""
        return bool(self._queue) and self._get_jump_threshold() <= time <= self._newest_time + TIME_TOLERANCE

    def is_discarded_by(self, frames: list[Frame]) -> bool:
        """Return whether windows wait to play, and the timestamps of `frames` would restart the timeline."""
        return bool(self.mode is _WINDOWS and self._queue) and (
            frames[0].time > self._newest_time + _MAX_FORWARD_JUMP
            or frames[-1].time < self._get_jump_threshold()
        )

    def drop_backlog(self) -> int:
        """In direct mode, drop every queued frame but the newest. Return the number dropped."""
        drop_count = max(len(self._queue) - 1, 0) if self.mode is _DIRECT else 0
        for _ in range(drop_count):
            self._queue.popleft()
        return drop_count

    def postpone_windows(self, now: float) -> None:
        """If queued windows are overdue, play them from `now` instead of catching up."""
        if self.mode is _WINDOWS:
            self._offset = max(self._offset, now - self._playhead)

    def get_deadline(self) -> float:
        """Return the server time at which `pop_action` next has an action; infinity if it needs frames."""
        if self.mode is _DIRECT:
            return inf if self._is_current_emitted and not self._queue else -inf
        if self._newest_time >= self._playhead - self._snap_tolerance:
            return self._playhead + self._offset
        if self._is_current_emitted and not self._queue:
            return inf
        # A last frame that falls between two outputs is sent once no other can be expected.
        return self._playhead + self._offset + 2 * self._period

    def pop_action(self, now: float) -> RetargetAction | EmitAction | None:
        """Return the next action if it is due by `now`."""
        if self.mode is _DIRECT:
            if not self._queue:
                return None if self._is_current_emitted else self._emit_current()
            action = self._pop_frame()
            # Of a multiple of the output rate, every frame is retargeted and every nth is sent.
            interval = self.interval
            if interval > 0.6 * self._period or self._playhead - self._current_time < interval / 2:
                action.emit = self._emit_current()
            else:
                self._is_current_emitted = True
            return action
        if self.get_deadline() > now:
            return None
        if not self._needs_frame():
            return self._emit_at_playhead()
        next_time = self._queue[0][0]
        if next_time > self._playhead and _MAX_INTERPOLATED_GAP < next_time - self._current_time < inf:
            self._playhead = next_time
            return self.pop_action(now)
        action = self._pop_frame()
        if not self._needs_frame():
            action.emit = self._emit_at_playhead()
        return action

    def _get_jump_threshold(self) -> float:
        """Return the timestamp before which the clock has gone back. Requires queued frames."""
        return (self._current_time if self._current_time > -inf else self._queue[0][0]) - _MAX_BACKWARD_JUMP

    def _needs_frame(self) -> bool:
        return self._current_time < self._playhead - self._snap_tolerance and bool(self._queue)

    def _pop_frame(self) -> RetargetAction:
        self._previous_time = previous_time = self._current_time
        self._current_time, frame, self._current_arrival = self._queue.popleft()
        self._is_current_emitted = False
        return RetargetAction(frame, frame.time - previous_time if previous_time > -inf else None, None)

    def _emit_current(self) -> EmitAction:
        self._is_current_emitted, self._playhead = True, self._current_time + self._period
        return EmitAction(self._current_time, 1.0, self._current_arrival)

    def _emit_at_playhead(self) -> EmitAction:
        if error := self._target_offset - self._offset:
            max_slew = self._period * (_WINDOW_SLEW if self.mode is _WINDOWS else _FRAME_SLEW)
            self._offset += min(max(error, -max_slew), max_slew)
        time, start, end = self._playhead, self._previous_time, self._current_time
        if end <= time + self._snap_tolerance or start == -inf:
            return self._emit_current()
        self._playhead = time + self._period
        return EmitAction(time, (time - start) / (end - start), self._current_arrival)

    def _add_and_update(self, frames: list[Frame], now: float, is_read_late: bool) -> bool:
        first_time, last_time, played_time = frames[0].time, frames[-1].time, self._current_time
        idle_seconds = now - max(self._last_arrival, self._playhead + self._offset)
        was_silent = not self._queue and self._is_current_emitted and idle_seconds > _MAX_INTERPOLATED_GAP
        is_far_behind = self._stale_since < inf and last_time < played_time - _MAX_REORDERING_SECONDS
        self._stale_since = min(self._stale_since, now) if last_time < played_time - TIME_TOLERANCE else inf
        went_back = last_time < played_time + (TIME_TOLERANCE if was_silent else -_MAX_BACKWARD_JUMP)
        if len(frames) == 1:
            went_back |= now - self._stale_since > _MAX_STALE_SECONDS
            went_back |= is_far_behind and self.mode is not _WINDOWS
        if went_back or first_time > self._newest_time + _MAX_FORWARD_JUMP:
            self._queue.clear()
            self._newest_time = self._current_time = played_time = -inf
            self._is_current_emitted, self._playhead = True, first_time
        newest_time, self._last_arrival = self._newest_time, now
        if was_silent or newest_time == -inf:
            self._jitter = JitterEstimator()
            self._transits.clear()
        if len(frames) == 1:
            self._jitter.record_frame(first_time, now, max(self.interval, self._period), is_read_late)
            self._jitter.update_estimates(max(self.interval, self._period))
        unplayed = [(frame.time, frame, now) for frame in frames if frame.time > played_time + TIME_TOLERANCE]
        if not unplayed:
            return False
        self._insert_frames(unplayed)
        previous_mode = self.mode
        self._select_mode(frames, first_time - newest_time, was_silent)
        if was_silent and played_time > -inf and previous_mode is not _WINDOWS:
            self._playhead = max(self._playhead, unplayed[0][0] - self.interval)
        if last_time > newest_time + TIME_TOLERANCE:
            first_new_time = next(time for time, _, _ in unplayed if time > newest_time + TIME_TOLERANCE)
            is_restart = previous_mode is not self.mode or not self._transits
            self._update_offset(first_new_time, now, is_restart, is_read_late)
            self.delay = 0 if self.mode is _DIRECT else max(last_time + self._offset - now, 0)
            if self.mode is not _WINDOWS and len(self._gaps) == len(self._transits) == _HISTORY_FRAMES:
                self._frames_until_update = min(_FRAMES_BETWEEN_UPDATES, MAX_QUEUED_FRAMES - len(self._queue))
        return went_back

    def _insert_frames(self, entries: list[tuple[float, Frame, float]]) -> None:
        queue = self._queue
        start = bisect_left(queue, entries[0][0] - TIME_TOLERANCE, key=_get_time)
        stop = bisect_right(queue, entries[-1][0] + TIME_TOLERANCE, key=_get_time)
        if len(queue) - (stop - start) + len(entries) > MAX_QUEUED_FRAMES:
            raise StreamError(f"more than {MAX_QUEUED_FRAMES} frames would be waiting to play: send later")
        tail = [queue.pop() for _ in range(len(queue) - start)][::-1]
        queue.extend(entries + tail[stop - start :])
        self._newest_time = queue[-1][0]

    def _select_mode(self, frames: list[Frame], gap: float, was_silent: bool) -> None:
        if len(frames) > 1:
            self.mode, self.interval = Mode.WINDOWS, (frames[-1].time - frames[0].time) / (len(frames) - 1)
        elif self.mode is not _WINDOWS or was_silent:
            if TIME_TOLERANCE < gap < _MAX_INTERPOLATED_GAP:
                self._gaps.append(gap)
                self.interval = estimate_interval(self._gaps)
            if self._pacing.delay is not None or self._jitter.needs_buffer:
                self.mode = Mode.BUFFERED
            elif self._pacing.allows_direct(self.interval, len(self._gaps), self.mode is _DIRECT):
                self.mode = Mode.DIRECT
            else:
                self.mode = Mode.INTERPOLATED
        # Between a fast source's frames, snapping by a millisecond would often make a step uneven.
        is_downsampled = self.interval < 0.9 * self._period
        self._snap_tolerance = _DOWNSAMPLING_TOLERANCE if is_downsampled else TIME_TOLERANCE

    def _update_offset(self, first_new_time: float, now: float, is_restart: bool, is_read_late: bool) -> None:
        """A frame is needed as soon as the playhead has passed the one before it."""
        self._transits.append(now - first_new_time)
        if self.mode is _WINDOWS:
            look_ahead = self.interval if abs(self.interval - self._period) > TIME_TOLERANCE else 0
            margin = max(look_ahead + _WINDOW_MARGIN, self._pacing.delay or 0)
            self._target_offset = max(self._transits) + margin
            # A late window delays playback and loses nothing, whereas late single frames are caught up with.
            # If the server is behind, a small lateness is its own, and a delay would add a gap to it.
            max_lateness = _MAX_SLEWED_SECONDS if is_read_late else self._period / 2
            if self._playhead + self._offset < now - max_lateness:
                self._offset = now - self._playhead + _WINDOW_MARGIN
        else:
            if self.mode is Mode.BUFFERED:
                self._target_offset = self._jitter.get_transit_quantile(0) + self._get_buffer_seconds()
            else:
                typical_transit = sorted(self._transits)[len(self._transits) * 3 // 4]
                self._target_offset = typical_transit + self.interval + _FRAME_MARGIN
            is_restart |= abs(self._target_offset - self._offset) > _MAX_SLEWED_SECONDS
        if is_restart:
            self._offset = self._target_offset

    def _get_buffer_seconds(self) -> float:
        if self._pacing.delay is not None:
            return self._pacing.delay
        # An output between two frames, or replacing a lost one, needs the following frame.
        is_aligned = (
            self._current_time == -inf
            or abs(math.remainder(self._playhead - self._current_time, self.interval)) < TIME_TOLERANCE
        )
        needs_next = self._jitter.has_loss or not is_aligned or abs(self.interval - self._period) > 1e-5
        jitter = self._jitter.get_transit_quantile(0.95) - self._jitter.get_transit_quantile(0)
        return min(jitter, _MAX_BUFFER_SECONDS) + self.interval * needs_next + _FRAME_MARGIN / 2
