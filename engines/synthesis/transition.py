"""Blends from the current pose to the first pose of the next sign."""

from dataclasses import dataclass, replace

import numpy as np

from engines.common.easing import smoothstep
from engines.common.types import Array
from engines.motion import quaternion as quat
from engines.motion.clip import Pose
from engines.synthesis.detour import SAMPLE_FRACTIONS, compute_detour_weights, find_approaches, find_detour
from engines.synthesis.pose_editor import WRISTS, EditablePose, PoseEditor

MIN_DURATION_SECONDS, MAX_DURATION_SECONDS = 0.12, 1.0
_MIN_SPEED_LIMIT = 45.0  # In degrees per second, for a joint that is stationary in every sign.
_MAX_WRIST_SPEED = 4.5  # In arm lengths per second.
_VELOCITY_DECAY_SECONDS = 0.04
_SAMPLES_PER_SECOND = 60


@dataclass(frozen=True)
class BoundaryState:
    """The pose at one end of a transition, and the adjacent pose that defines its velocity."""

    pose: Pose
    adjacent_pose: Pose
    """The pose `interval_seconds` outside the transition."""
    interval_seconds: float

    def extrapolate_rotations(self, seconds: Array) -> Array:
        """Return the rotations [..., J, 4] at `seconds` [...] into the transition, as the velocity decays."""
        effective_seconds = _VELOCITY_DECAY_SECONDS * (1 - np.exp(-seconds / _VELOCITY_DECAY_SECONDS))
        fraction = -effective_seconds[..., None] / self.interval_seconds
        return quat.slerp(self.pose.rotations, self.adjacent_pose.rotations, fraction)


@dataclass(frozen=True)
class Transition:
    """A smoothstep blend that matches the velocity at both ends, with a detour around any collision."""

    rotations: Array
    """[samples, J, 4], evenly spaced over `duration_seconds`."""
    start_root: Array
    end_root: Array
    duration_seconds: float

    @classmethod
    def find_shortest(
        cls,
        editor: PoseEditor,
        start: BoundaryState,
        end: BoundaryState,
        max_speeds: Array | float,
        tick_seconds: float,
        duration_range: tuple[float, float] = (MIN_DURATION_SECONDS, MAX_DURATION_SECONDS),
    ) -> Transition:
        """Return the shortest transition from `start` to `end`, on the rig of `editor`.

        It lasts a multiple of `tick_seconds`, within `duration_range` seconds. No joint exceeds its
        `max_speeds` [J], in degrees per second, and no wrist a natural speed, unless that would take longer.
        """
        min_seconds, max_seconds = duration_range
        start, end = _stop_at_contacts(editor, start, end)
        max_speeds = np.maximum(max_speeds, _MIN_SPEED_LIMIT)
        total_angles = quat.compute_angle_degrees(start.pose.rotations, end.pose.rotations)
        # The peak speed of a smoothstep is 1.5 times its mean speed.
        seconds = min(max((1.5 * total_angles / max_speeds).max(), min_seconds), max_seconds)
        direct_poses = EditablePose(editor, _blend(start, end, SAMPLE_FRACTIONS, seconds))
        detour = find_detour(direct_poses)
        wrists = direct_poses.points[:, WRISTS]
        if detour is not None:
            wrists = wrists + compute_detour_weights(SAMPLE_FRACTIONS)[:, None, None] * detour
        wrist_steps = quat.length(np.diff(wrists, axis=0)).max(axis=(1, 2))
        seconds = max(seconds, (wrist_steps / np.diff(SAMPLE_FRACTIONS)).max() / _MAX_WRIST_SPEED)
        while True:
            duration = np.ceil(min(seconds, max_seconds) / tick_seconds - 1e-9) * tick_seconds
            step_count = int(np.ceil(duration * _SAMPLES_PER_SECOND - 1e-6))
            fractions = np.linspace(0, 1, step_count + 1)
            rotations = _blend(start, end, fractions, duration)
            if detour is not None:
                poses = EditablePose(editor, rotations)
                offsets = compute_detour_weights(fractions)[:, None, None] * detour
                rotations = poses.rotate_bones(poses.solve_wrist_offsets(offsets))
            speeds = quat.compute_angle_degrees(rotations[1:], rotations[:-1]) * step_count / duration
            if (excess := (speeds / max_speeds).max()) <= 1 or seconds >= max_seconds:
                return cls(rotations, start.pose.root, end.pose.root, float(duration))
            seconds = duration * max(excess, 1.1)

    def compute_weight(self, seconds: float) -> float:
        """Return the blend weight of the end, from 0 to 1, at `seconds` into the transition."""
        return smoothstep(min(seconds / self.duration_seconds, 1.0))

    def sample_pose(self, seconds: float) -> Pose:
        """Return the pose at `seconds` into the transition."""
        position = seconds / self.duration_seconds * (len(self.rotations) - 1)
        index = min(int(position), len(self.rotations) - 2)
        root = self.start_root + (self.end_root - self.start_root) * self.compute_weight(seconds)
        return Pose(quat.slerp(self.rotations[index], self.rotations[index + 1], position - index), root)


def _stop_at_contacts(editor: PoseEditor, *states: BoundaryState) -> list[BoundaryState]:
    """Return `states`, without any velocity that would carry a hand into the body or the other hand."""
    rotations = np.concatenate([state.extrapolate_rotations(np.array([0.0, 1.0])) for state in states])
    return [
        replace(state, adjacent_pose=state.pose) if is_approaching else state
        for state, is_approaching in zip(
            states, find_approaches(EditablePose(editor, rotations)), strict=True
        )
    ]


def _blend(start: BoundaryState, end: BoundaryState, fractions: Array, duration_seconds: float) -> Array:
    """Return the direct path's rotations [S, J, 4] at `fractions` [S] of `duration_seconds`."""
    from_start = start.extrapolate_rotations(fractions * duration_seconds)
    from_end = end.extrapolate_rotations((1 - fractions) * duration_seconds)
    # The arc is chosen once: near 180 degrees, the shortest one would change between samples.
    signs = np.copysign(1, np.vecdot(start.pose.rotations, end.pose.rotations))[:, None]
    halfway = quat.normalize(from_start + signs * from_end)
    weights = 2 * smoothstep(fractions)[:, None]
    is_first_half = weights < 1
    ends = np.where(is_first_half[..., None], from_start, from_end)
    return quat.slerp(halfway, ends, np.abs(weights - 1))
