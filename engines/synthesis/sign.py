"""Anchors a clip, and segments it into its lead-in from rest, the sign itself, and its lead-out to rest."""

from dataclasses import dataclass, replace

import numpy as np

from engines.common.types import Array
from engines.evaluation.metrics import CONTACT_RANGE
from engines.face.matrix import build_arkit_conversion
from engines.motion import quaternion as quat
from engines.motion.adapter import HumanoidAdapter
from engines.motion.clip import Clip, Pose
from engines.motion.humanoid import BONES
from engines.motion.reference_frames import find_take_range
from engines.motion.rig import Rig
from engines.retarget.retargeter import retarget
from engines.synthesis.anchoring import anchor_clip
from engines.synthesis.pose_editor import (
    ELBOWS,
    SHOULDERS,
    WRISTS,
    EditablePose,
    PoseEditor,
    get_pose_editor,
    measure_min_distances,
)

# Wrist positions are in arm lengths, relative to the shoulders.
MAX_REST_HEIGHT, MIN_RISE = -0.55, 0.2
_TRIMMED_RISE_FRACTION = 0.95
_MAX_REST_DRIFT, _MAX_RETREAT = 0.12, 0.35
_MAX_HOLD_SPEED, _MAX_WRIST_SPEED, _MIN_GLITCH_SPEED = 0.25, 6.6, 10.0  # In arm lengths per second.
_MIN_SIGNING_HEIGHT, _MAX_LOW_HOLD_SPEED = -0.7, 0.1  # Below this height, a slow hand is only drifting.
_MAX_WRIST_METRES_PER_SECOND = 4.4
_GLITCH_SECONDS = 1.0  # A jump this near to an end of a clip is not played, if the rest pose follows it.
_SETTLING_SECONDS = 0.3
_MAX_LEAD_IN_SECONDS, _MIN_LEAD_IN_SPEED = 0.9, 0.8  # A longer rise is the sign, from where it is this slow.
_MIN_MOVING_DEGREES_PER_SECOND = 20.0
_MIN_HOLD_SECONDS, _HOLD_SEARCH_SECONDS = 0.08, 0.2


@dataclass(frozen=True, eq=False)
class Sign:
    """An anchored clip and the range of its frames that is played."""

    clip: Clip
    start: int
    end: int
    """The indices of the first and last frames that are played."""
    peak_speeds: Array
    """[J]: each joint's peak angular speed from `start` to `end`, in degrees per second."""

    @classmethod
    def from_clip(cls, clip: Clip) -> Sign:
        """Return the sign in `clip`, segmented by the wrists' heights and the contacts between the hands."""
        # The queue may play this sign on a rig that has another face map.
        if conversion := build_arkit_conversion([*clip.face], clip.rig.face_semantics):
            names, matrix = conversion
            clip = replace(clip, face=dict(zip(names, matrix.T @ [*clip.face.values()], strict=True)))
        take = find_take_range(clip)  # A clip from a socket still has its reference frames.
        clip = resample_clip(clip, np.arange(len(clip)).clip(take.start, take.stop - 1))
        clip = anchor_clip(_fill_dropped_frames(replace(clip, rig=clip.rig.copy_for_streaming())))
        poses, body = EditablePose(PoseEditor(clip.rig), clip.rotations), clip.rig.body
        wrists = poses.points[:, WRISTS] - poses.points[:, SHOULDERS].mean(axis=1, keepdims=True)
        hand_distances = measure_min_distances(poses.hands[:, 0], poses.hands[:, 1])
        in_contact = hand_distances < CONTACT_RANGE * body.hand_length / body.arm_length
        start = _count_lead_in_frames(wrists, in_contact, clip.fps)
        end = max(len(clip) - 1 - _count_lead_in_frames(wrists[::-1], in_contact[::-1], clip.fps), start)
        return cls._from_slowed_range(
            clip, start, end, poses.points[start : end + 1, WRISTS], _MAX_WRIST_SPEED
        )

    @classmethod
    def _from_slowed_range(cls, clip: Clip, start: int, end: int, wrists: Array, max_speed: float) -> Sign:
        """As `from_range`, with frames inserted wherever its `wrists` [N, 2, 3] exceed `max_speed`."""
        step_counts = np.ones(len(clip) - 1, int)
        speeds = quat.length(np.diff(wrists, axis=0)).max(axis=(1, 2)) * clip.fps
        step_counts[start:end] = np.ceil(speeds / max_speed).clip(1, 8)
        if step_counts.sum() >= len(clip):
            clip, end = _stretch_clip(clip, step_counts), int(step_counts[:end].sum())
        return cls.from_range(clip, start, end)

    @classmethod
    def from_range(cls, clip: Clip, start: int, end: int) -> Sign:
        """Return the sign that plays the frames `start` to `end` of `clip`, which is already anchored."""
        angles = quat.compute_angle_degrees(clip.rotations[start:end], clip.rotations[start + 1 : end + 1])
        return cls(clip, start, end, angles.max(axis=0, initial=0) * clip.fps)

    def is_on_rig(self, rig: Rig) -> bool:
        """Return whether the clip's skeleton equals `rig`'s, so that it needs no retargeting."""
        return self.clip.rig.has_same_skeleton(rig)

    def retarget_to(self, rig: Rig) -> Sign:
        """Return this sign on `rig`, with the same face curves. A wrist that would jump on it is slowed."""
        clip = anchor_clip(retarget(replace(self.clip, face={}), rig))
        # A sign with no face curves gets those that carry its eye bones' gaze to a rig without any.
        clip = replace(clip, face=self.clip.face or clip.face)
        points = EditablePose(PoseEditor(rig), clip.rotations[self.start : self.end + 1]).points
        wrists = points[:, WRISTS] * rig.body.arm_length * rig.metres_per_unit
        return self._from_slowed_range(clip, self.start, self.end, wrists, _MAX_WRIST_METRES_PER_SECOND)

    def copy_first_pose(self, rig: Rig) -> Sign:
        """Return a sign of one frame on `rig`: this sign's first, with its rotations copied."""
        frame = resample_clip(self.clip, np.array([self.start]))
        canonical = HumanoidAdapter(frame.rig).to_humanoid(Pose(frame.rotations, frame.root))
        rotations, root = HumanoidAdapter(rig, spread_twist=True).from_humanoid(canonical)
        return self.from_range(anchor_clip(replace(frame, rig=rig, rotations=rotations, root=root)), 0, 0)

    def locate_frames(self, fraction: float) -> tuple[int, int, float]:
        """Return the two frames around `fraction` (0 to 1) of the played range, and the second's weight."""
        index, weight = divmod(self.start + fraction * (self.end - self.start), 1)
        return int(index), min(int(index) + 1, self.end), weight

    def find_hold_index(self) -> int:
        """Return the last frame at which the hands are still, before the lead-out accelerates them."""
        first_index = max(self.end - round(_HOLD_SEARCH_SECONDS * self.clip.fps), self.start + 1)
        if first_index >= self.end or self.end == len(self.clip) - 1:
            return self.end
        rotations = self.clip.rotations[first_index - 1 : self.end + 1]
        wrists = EditablePose(get_pose_editor(self.clip.rig), rotations).points[:, WRISTS]
        speeds = quat.length(np.diff(wrists, axis=0)).max(axis=(1, 2)) * self.clip.fps
        return self.end - int(np.maximum(speeds[::-1], _MAX_HOLD_SPEED).argmin())

    @property
    def duration_seconds(self) -> float:
        """The duration of the untrimmed clip."""
        return len(self.clip) / self.clip.fps


def resample_clip(clip: Clip, positions: Array) -> Clip:
    """Return the frames of `clip` at the fractional indices `positions`, with interpolated rotations."""
    before, after = np.floor(positions).astype(int), np.ceil(positions).astype(int)
    rotations = clip.rotations[before]
    if (before != after).any():
        rotations = quat.slerp(rotations, clip.rotations[after], positions[:, None] % 1)
    face = {name: curve[before] for name, curve in clip.face.items()}
    return replace(clip, rotations=rotations, root=clip.root[before], face=face)


def _fill_dropped_frames(clip: Clip) -> Clip:
    """Return `clip` with each frame that a capture repeated during an arm's movement interpolated."""
    arms = clip.rotations[:, [clip.rig.bones[BONES[bone]] for bone in (*SHOULDERS, *ELBOWS)]]
    speeds = quat.compute_angle_degrees(arms[:-1], arms[1:]).max(axis=1) * clip.fps
    adjacent_speeds = np.minimum(speeds[:-2], speeds[2:])
    is_repeated = (adjacent_speeds > _MIN_MOVING_DEGREES_PER_SECOND) & (speeds[1:-1] < adjacent_speeds / 50)
    indices, rotations = np.flatnonzero(is_repeated) + 2, clip.rotations.copy()
    rotations[indices] = quat.slerp(rotations[indices - 1], rotations[indices + 1], 0.5)
    return replace(clip, rotations=rotations)


def _stretch_clip(clip: Clip, step_counts: Array) -> Clip:
    """Return `clip` with the step from each frame to the next divided into `step_counts` [T - 1] steps."""
    old_indices, new_indices = np.arange(len(clip)), np.cumsum([0, *step_counts])
    positions = np.interp(np.arange(new_indices[-1] + 1), new_indices, old_indices)
    markers = [
        marker._replace(time=float(np.interp(marker.time * clip.fps, old_indices, new_indices)) / clip.fps)
        for marker in clip.markers
    ]
    return replace(resample_clip(clip, positions), markers=markers)


def _find_rest_index(wrists: Array, fps: float) -> int:
    """Return the first frame after any jump or settling with which a capture reaches its rest pose."""
    speeds = quat.length(np.diff(wrists[: round(_GLITCH_SECONDS * fps) + 1], axis=0)).max(axis=(1, 2)) * fps
    first_index = int(np.flatnonzero(speeds > _MIN_GLITCH_SPEED).max(initial=-1)) + 1
    heights = wrists[first_index : first_index + round(_SETTLING_SECONDS * fps) + 1, :, 1].max(axis=1)
    return first_index + (int(heights.argmin()) if heights[0] - heights.min() > MIN_RISE / 2 else 0)


def _count_lead_in_frames(wrists: Array, in_contact: Array, fps: float) -> int:
    """Return the number of initial frames that only raise a hand from rest, with no hold or new contact."""
    rest_index = _find_rest_index(wrists, fps)
    heights, in_contact = wrists[rest_index:, :, 1], in_contact[rest_index:]
    rises = heights - heights[0]
    if heights[0].max() > MAX_REST_HEIGHT or rises.max() < MIN_RISE:
        return 0
    raised_index = int((rises.max(axis=1) >= MIN_RISE).argmax())
    side = rises[raised_index].argmax()
    step = max(round(_MIN_HOLD_SECONDS * fps), 2)
    path = np.pad(heights[raised_index:, side], (0, step), "edge")
    max_speeds = np.where(path[:-step] < _MIN_SIGNING_HEIGHT, _MAX_LOW_HOLD_SPEED, _MAX_HOLD_SPEED)
    speeds = (path[step:] - path[:-step]) * fps / step
    peak_index = raised_index + int((speeds < max_speeds).argmax())
    peak_rise = rises[peak_index : peak_index + 2, side].max()
    trim_index = int((rises[: peak_index + 2, side] >= _TRIMMED_RISE_FRACTION * peak_rise).argmax())
    if trim_index - raised_index > _MAX_LEAD_IN_SECONDS * fps:
        trim_index = min(raised_index + int((speeds < _MIN_LEAD_IN_SPEED).argmax()), trim_index)
    trim_index = _limit_to_direct_rise(wrists[rest_index : rest_index + trim_index + 1])
    contact_onsets = np.flatnonzero(in_contact[1 : trim_index + 1] & ~in_contact[:trim_index])
    return rest_index + (int(contact_onsets[0]) if len(contact_onsets) else trim_index)


def _limit_to_direct_rise(wrists: Array) -> int:
    """Return the last index of `wrists` [T, 2, 3], which rise from rest, or their onset if they oscillate.

    Such a movement near the rest pose, as in a pat on the thigh, is part of the sign.
    """
    distances = quat.length(wrists - wrists[0])[..., 0]
    onset = int((distances.max(axis=1) > _MAX_REST_DRIFT).argmax())
    retreats = np.diff(distances[onset:], axis=0).clip(max=0).sum(axis=0)
    return onset if -retreats.min() > _MAX_RETREAT else len(wrists) - 1
