"""Plays a queue of signs as a continuous motion. The caller advances time; it reads no clock."""

import math
from collections import deque
from itertools import takewhile, zip_longest
from typing import NamedTuple

import numpy as np

from engines.common.types import Array
from engines.motion.clip import Marker, Pose
from engines.motion.humanoid import SIDES, list_subtree_indices
from engines.motion.rig import Rig
from engines.synthesis.cues import Cue
from engines.synthesis.fingerspelling import get_max_speed
from engines.synthesis.grammar import NonManualControls
from engines.synthesis.idle import BLINK_NAMES, compute_blink_weight
from engines.synthesis.rig_track import RigTrack
from engines.synthesis.sign import Sign
from engines.synthesis.transition import MAX_DURATION_SECONDS, MIN_DURATION_SECONDS, Transition

_EPSILON_SECONDS = 1e-6
_ARM_BONES = [bone for side in SIDES for bone in list_subtree_indices(side + "UpperArm")]
_NATURAL_ARM_SPEED, _NATURAL_TRUNK_SPEED = 400.0, 100.0  # In degrees per second.
_REPRESENTATIVE_SIGN_COUNT = 16  # Fewer signs may not show how fast a joint can move.
_SLOW_TRANSITION_SECONDS = 0.3  # The shortest transition with a blink, or a change of head or trunk controls.
_FINAL_REST_CUE = Cue(None)  # Unlike a queued rest, it ends as soon as another cue is queued.


class SequencerFrame(NamedTuple):
    """A local pose, its blend shape weights by name, and the markers that are due."""

    pose: Pose
    face: dict[str, float]
    markers: list[Marker]
    other_poses: list[Pose]
    """The pose on each of the sequencer's rigs after the first."""


class Sequencer:
    """Plays `queued_cues` in order, with a transition into each, and then returns to the rest pose.

    A cue's `sign` must be on `rig`, which sets the timing, and its `other_signs` on `other_rigs`. Append cues
    at any time, and call `advance` while `is_busy`.
    """

    def __init__(self, rig: Rig, *other_rigs: Rig) -> None:
        self.rig, self._tracks = rig, [RigTrack(each) for each in (rig, *other_rigs)]
        self.queued_cues: deque[Cue] = deque()
        self.max_speed = math.inf
        """The highest playback speed at which the current cue can be read."""
        self._cue: Cue | None = None
        self._markers: deque[Marker] = deque()
        self._transition: Transition | None = None
        self._cue_seconds = 0.0  # From the end of the transition, so it is negative during it.
        self._is_cancelled = self._is_blinking = False
        is_arm_joint = np.isin(rig.owners, _ARM_BONES)
        self._natural_speeds = np.where(is_arm_joint, _NATURAL_ARM_SPEED, _NATURAL_TRUNK_SPEED)
        self._peak_speeds, self._played_count = np.zeros(len(rig)), 0  # Since the last rest.
        self._oscillation_seconds = 0.0
        # The last face before its controls were applied, and the values when the transition started.
        self._face: dict[str, float] = {}
        self._start_face = self._face
        self._controls = self._start_controls = NonManualControls()

    @property
    def is_busy(self) -> bool:
        """Whether a cue is playing or queued."""
        return bool(self._cue or self.queued_cues)

    def cancel(self) -> None:
        """Discard all cues. The next `advance` starts a transition to rest, or to a newly queued cue."""
        self.queued_cues.clear()
        self._markers.clear()
        self._is_cancelled = self._cue is not None

    def continue_from(self, other: Sequencer) -> None:
        """Start the first cue from the pose and velocity of `other`, which may have another rig."""
        for track in self._tracks:
            track.continue_from(other._tracks[0])

    def advance(self, seconds: float) -> SequencerFrame:
        """Advance by `seconds` (0 pauses) and return the frame. Requires `is_busy`."""
        if not seconds:
            for track in self._tracks:
                track.hold_pose()
            return self._build_frame([])
        markers: list[Marker] = []
        self._cue_seconds += seconds
        if self._has_cue_ended():
            markers += self._markers
            self._start_next_cue(seconds)
        cue, transition = self._cue, self._transition
        assert cue is not None and transition is not None
        elapsed_seconds = transition.duration_seconds + self._cue_seconds
        fraction = min(max(self._cue_seconds, 0) / cue.sign_seconds, 1) if cue.sign_seconds else 0.0
        face, clip_time = _sample_face(cue.sign, fraction) if cue.sign else ({}, 0.0)
        self._controls = cue.controls
        if self._cue_seconds < -_EPSILON_SECONDS:
            for track in self._tracks:
                track.move_in_transition(elapsed_seconds, seconds)
            weight = transition.compute_weight(elapsed_seconds)
            face = {
                name: self._start_face.get(name, 0) * (1 - weight) + face.get(name, 0) * weight
                for name in self._start_face | face
            }
            self._controls = self._start_controls.interpolate(cue.controls, weight)
        else:
            for track in self._tracks:
                track.move_in_sign(fraction, seconds)
            due_time = math.inf if self._is_after_cue(self._cue_seconds + seconds) else clip_time
            while self._markers and self._markers[0].time <= due_time + _EPSILON_SECONDS:
                markers.append(self._markers.popleft())
            if not (cue.sign or cue.min_seconds or self._markers or self.queued_cues):
                self._cue = None
        if self._is_blinking and (closure := compute_blink_weight(elapsed_seconds)):
            face = face | {name: max(face.get(name, 0), closure) for name in BLINK_NAMES}
        is_oscillating = self._controls.shake or self._controls.nod
        self._oscillation_seconds = self._oscillation_seconds + seconds if is_oscillating else 0.0
        self._face = face
        return self._build_frame(markers)

    def _build_frame(self, markers: list[Marker]) -> SequencerFrame:
        pose, *others = (
            track.build_pose(self._controls, self._oscillation_seconds) for track in self._tracks
        )
        return SequencerFrame(pose, self._controls.apply_to_face(self._face), markers, others)

    def _has_cue_ended(self) -> bool:
        cue = self._cue
        if not cue or self._is_cancelled or (cue is _FINAL_REST_CUE and self.queued_cues):
            return True
        has_successor = bool(cue.sign or cue.min_seconds or self._markers or self.queued_cues)
        return has_successor and self._is_after_cue(self._cue_seconds)

    def _is_after_cue(self, cue_seconds: float) -> bool:
        cue, transition = self._cue, self._transition
        assert cue is not None and transition is not None
        end_seconds = max(cue.sign_seconds, cue.min_seconds - transition.duration_seconds)
        return cue_seconds > end_seconds + _EPSILON_SECONDS

    def _start_next_cue(self, tick_seconds: float) -> None:
        previous_sign = self._cue and self._cue.sign
        cue = self.queued_cues.popleft() if self.queued_cues else _FINAL_REST_CUE
        self._cue, self._markers, self._is_cancelled = cue, deque(cue.markers), False
        self.max_speed = get_max_speed(cue.sign) / cue.speed if cue.sign else math.inf
        max_speeds = self._update_speed_limits(cue)
        max_speeds = max_speeds if previous_sign else self._natural_speeds
        self._is_blinking = bool(previous_sign and not cue.sign and cue is not _FINAL_REST_CUE)
        is_slow = self._is_blinking or cue.controls[1:] != self._controls[1:]
        min_seconds = _SLOW_TRANSITION_SECONDS if is_slow else MIN_DURATION_SECONDS
        first_track, *other_tracks = self._tracks
        self._transition = first_track.start_sign(
            cue.sign, cue.speed, max_speeds, tick_seconds, (min_seconds, MAX_DURATION_SECONDS)
        )
        duration = self._transition.duration_seconds
        for track, sign in zip_longest(other_tracks, cue.other_signs):
            track.start_sign(sign, cue.speed, math.inf, tick_seconds, (duration, duration))
        self._cue_seconds = tick_seconds - duration
        self._start_face, self._start_controls = self._face, self._controls

    def _update_speed_limits(self, cue: Cue) -> Array:
        """Count `cue` among those played, and return the speed limits [J] of a transition into it."""
        if not cue.sign:
            self._peak_speeds, self._played_count = np.zeros(len(self.rig)), 0
            return self._natural_speeds
        signs = takewhile(bool, (queued_cue.sign for queued_cue in (cue, *self.queued_cues)))
        speeds = [sign.peak_speeds for sign in signs if sign]
        self._peak_speeds = np.max([self._peak_speeds, *speeds], axis=0)
        is_representative = self._played_count + len(speeds) >= _REPRESENTATIVE_SIGN_COUNT
        self._played_count += 1
        return self._peak_speeds if is_representative else np.maximum(self._peak_speeds, self._natural_speeds)


def _sample_face(sign: Sign, fraction: float) -> tuple[dict[str, float], float]:
    """Return the blend shape weights and the clip time at `fraction` (0 to 1) of `sign`."""
    index, next_index, weight = sign.locate_frames(fraction)
    face = {
        name: float(curve[index] + (curve[next_index] - curve[index]) * weight)
        for name, curve in sign.clip.face.items()
    }
    return face, (index + weight) / sign.clip.fps
