"""A stream's queue of utterances, which replaces a live source and its timeline."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from engines.motion.clip import Marker
from engines.motion.rig import Rig
from engines.synthesis.cues import Cue
from engines.synthesis.preparation import get_preparation_sign
from engines.synthesis.sequencer import Sequencer
from engines.synthesis.sign import Sign
from realtime.playback.actions import EmitAction, RetargetAction
from realtime.protocols.types import MAX_FACE_NAMES, Face, Frame, Mode, StreamError, validate_speed

MAX_QUEUED_SECONDS, MAX_QUEUED_SIGNS = 120.0, 1024
_MAX_CATCH_UP_SECONDS, _MAX_LEAD_IN_SECONDS = 0.1, 10.0


class QueueFullError(StreamError):
    """The queue is at its limit until an utterance finishes."""


class Utterance(NamedTuple):
    """The cues of one `play` request, with its "started" and "finished" markers."""

    id: str
    cues: Sequence[Cue]
    on_event: Callable[[str], None]
    """Called with "started", and then with "finished" or "cancelled"."""


class Player:
    """Produces a frame every `interval` seconds while it has utterances, and passes on their markers."""

    mode, delay = Mode.QUEUE, 0.0

    def __init__(self, interval: float, on_marker: Callable[[Marker], None]) -> None:
        self.interval, self._on_marker = interval, on_marker
        self.is_paused, self.speed, self._has_lead_in = False, 1.0, False
        self.rigs: tuple[Rig, ...] = ()
        """The rigs that it plays on; none before the first utterance."""
        self._sequencer: Sequencer | None = None
        self._utterances: list[Utterance] = []
        self._face_names: dict[str, None] = {}
        self._deadline, self._frame_count, self._is_first_frame = -math.inf, 0, True

    @property
    def is_busy(self) -> bool:
        """Whether it has frames left to produce."""
        return bool(self._sequencer and self._sequencer.is_busy)

    @property
    def is_preparing(self) -> bool:
        """Whether its rig is the preparation's, which the rigs of an utterance replace at any time."""
        return get_preparation_sign().clip.rig in self.rigs

    @property
    def utterance_ids(self) -> list[str]:
        """The ids of the playing and the queued utterances."""
        return [utterance.id for utterance in self._utterances]

    def set_speed(self, speed: float) -> None:
        """Set the playback speed, where 1 is real time."""
        self.speed = validate_speed(speed)

    def set_rigs(self, rigs: tuple[Rig, ...]) -> None:
        """Restart with an empty queue on `rigs`, from rest or from the pose of a preparation."""
        sequencer = Sequencer(*rigs)
        if self._sequencer and self.is_preparing:
            sequencer.continue_from(self._sequencer)
        self.rigs, self._sequencer, self._is_first_frame, self._has_lead_in = rigs, sequencer, True, False

    def add_utterance(self, utterance: Utterance, interrupt: bool, now: float) -> None:
        """Queue `utterance`, whose cues are on `rigs`; with `interrupt`, cancel the others first.

        Raises QueueFullError.
        """
        assert self._sequencer is not None
        if interrupt:
            self.cancel()
        if interrupt or self._has_lead_in:
            self._sequencer.cancel()
        self._has_lead_in = False
        _check_queue_limits(self._sequencer.queued_cues, utterance.cues)
        self._queue_cues(utterance.cues, now)
        self._utterances.append(utterance)

    def start_lead_in(self, sign: Sign, now: float) -> None:
        """If nothing is playing, move to the first pose of `sign`, or play the preparation, and wait."""
        if self.rigs and not self.is_busy:
            first, *others = (sign if self.is_preparing else sign.copy_first_pose(rig) for rig in self.rigs)
            self._queue_cues([Cue(first, min_seconds=_MAX_LEAD_IN_SECONDS, other_signs=others)], now)
            self._has_lead_in = True

    def cancel_lead_in(self) -> None:
        """Undo `start_lead_in`, unless an utterance has been added since."""
        if self._has_lead_in:
            self._return_to_rest()
        self._has_lead_in = False

    def cancel(self) -> None:
        """Cancel every utterance, and return to rest."""
        self._return_to_rest()
        for utterance in self._utterances:
            self._on_marker(Marker(self._frame_count * self.interval, "cancelled", utterance.id))
            utterance.on_event("cancelled")
        self._utterances, self.is_paused = [], False

    def get_deadline(self) -> float:
        """Return the server time of the next frame; infinity if the queue is empty."""
        return self._deadline if self.is_busy else math.inf

    def pop_action(self, now: float) -> RetargetAction | None:
        """Return the next frame if it is due by `now`."""
        if self.get_deadline() > now:
            return None
        assert self._sequencer is not None
        speed = 0 if self.is_paused else min(self.speed, self._sequencer.max_speed)
        pose, weights, markers, other_poses = self._sequencer.advance(self.interval * speed)
        time = self._frame_count * self.interval
        for marker in markers:
            self._on_marker(marker._replace(time=time))
            if marker.kind == "started":
                self._utterances[0].on_event(marker.kind)
            elif marker.kind == "finished":
                self._utterances.pop(0).on_event(marker.kind)
        # Names only accumulate, so that receivers are not sent a new list at each sign.
        self._face_names |= dict.fromkeys(weights)
        names = tuple(self._face_names)[:MAX_FACE_NAMES]
        face = Face(names, np.array([weights.get(name, 0.0) for name in names]))
        frame, *other_frames = (Frame.from_pose(time, each, face) for each in (pose, *other_poses))
        dt = None if self._is_first_frame else self.interval
        action = RetargetAction(frame, dt, EmitAction(time, 1.0, self._deadline), tuple(other_frames))
        self._frame_count, self._is_first_frame = self._frame_count + 1, False
        self._deadline = max(self._deadline, now - _MAX_CATCH_UP_SECONDS) + self.interval
        return action

    def _return_to_rest(self) -> None:
        if self._sequencer and self.is_busy:
            self._sequencer.cancel()
            if not self.is_busy:  # No cue had started, but "cancelled" markers need a frame.
                self._sequencer.queued_cues.append(Cue(None))

    def _queue_cues(self, cues: Sequence[Cue], now: float) -> None:
        assert self._sequencer is not None
        if not self.is_busy:
            self._deadline = max(self._deadline, now)
        self._sequencer.queued_cues += cues


def have_same_skeletons(first: Sequence[Rig], second: Sequence[Rig]) -> bool:
    """Return whether cues for the rigs `first` also fit the rigs `second`."""
    return len(first) == len(second) and all(map(Rig.has_same_skeleton, first, second, strict=True))


def _check_queue_limits(waiting_cues: Sequence[Cue], new_cues: Sequence[Cue]) -> None:
    """Raise QueueFullError if signs are waiting, and the new ones would exceed a limit."""
    waiting_count, new_count = (  # An utterance of only pauses counts by its markers.
        sum(bool(not cue.min_seconds if cue.sign else cue.markers) for cue in cues)
        for cues in (waiting_cues, new_cues)
    )
    seconds = sum(cue.duration_seconds for cue in (*waiting_cues, *new_cues))
    if waiting_count and (seconds > MAX_QUEUED_SECONDS or waiting_count + new_count > MAX_QUEUED_SIGNS):
        raise QueueFullError(f"queue limit reached: {MAX_QUEUED_SECONDS:.0f} s or {MAX_QUEUED_SIGNS} signs")
