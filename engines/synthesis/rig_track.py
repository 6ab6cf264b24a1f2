"""The poses of a sequencer's cues on one of its rigs."""

from engines.common.types import Array
from engines.motion.clip import Pose
from engines.motion.rig import Rig
from engines.synthesis.grammar import NonManualControls
from engines.synthesis.idle import compute_rest_pose
from engines.synthesis.pose_editor import get_pose_editor
from engines.synthesis.sign import Sign
from engines.synthesis.transition import BoundaryState, Transition


class RigTrack:
    """Poses `rig` for one cue after another. The sequencer keeps the time."""

    def __init__(self, rig: Rig) -> None:
        self._editor, self._rest_pose = get_pose_editor(rig), compute_rest_pose(rig)
        self._state = BoundaryState(self._rest_pose, self._rest_pose, 1)  # The last pose, without controls.
        self._sign: Sign | None = None
        self._transition: Transition | None = None

    def continue_from(self, other: RigTrack) -> None:
        """Take the pose and velocity of `other`, which may have another rig."""
        state, to_humanoid = other._state, other._editor.adapter.to_humanoid
        pose, previous_pose = (
            self._editor.adapter.from_humanoid(to_humanoid(each))
            for each in (state.pose, state.adjacent_pose)
        )
        self._state = BoundaryState(pose, previous_pose, state.interval_seconds)

    def start_sign(
        self,
        sign: Sign | None,
        speed: float,
        max_speeds: Array | float,
        tick_seconds: float,
        duration_range: tuple[float, float],
    ) -> Transition:
        """Plan and return the transition into `sign`, which plays at `speed`, or to rest for None.

        The other arguments are those of `Transition.find_shortest`.
        """
        self._sign = sign
        next_fraction = 1 / max(sign.end - sign.start, 1) if sign else 0
        interval_seconds = 1 / sign.clip.fps / speed if sign else 1
        end = BoundaryState(self._sample_sign(0), self._sample_sign(next_fraction), interval_seconds)
        self._transition = Transition.find_shortest(
            self._editor, self._state, end, max_speeds, tick_seconds, duration_range
        )
        return self._transition

    def move_in_transition(self, elapsed_seconds: float, tick_seconds: float) -> None:
        """Move, in `tick_seconds`, to the pose at `elapsed_seconds` into the transition."""
        assert self._transition is not None
        pose = self._transition.sample_pose(elapsed_seconds)
        self._state = BoundaryState(pose, self._state.pose, tick_seconds)

    def move_in_sign(self, fraction: float, tick_seconds: float) -> None:
        """Move, in `tick_seconds`, to the pose at `fraction` (0 to 1) of the sign."""
        self._state = BoundaryState(self._sample_sign(fraction), self._state.pose, tick_seconds)

    def hold_pose(self) -> None:
        """Keep the pose, with no velocity."""
        self._state = BoundaryState(self._state.pose, self._state.pose, 1)

    def build_pose(self, controls: NonManualControls, oscillation_seconds: float) -> Pose:
        """Return the local pose with `controls` applied, `oscillation_seconds` into any shake or nod."""
        pose = self._state.pose
        if not controls.moves_bones:
            return pose
        return Pose(controls.apply_to_pose(self._editor, pose.rotations, oscillation_seconds), pose.root)

    def _sample_sign(self, fraction: float) -> Pose:
        if not self._sign:
            return self._rest_pose
        clip, (index, next_index, weight) = self._sign.clip, self._sign.locate_frames(fraction)
        next_pose = Pose(clip.rotations[next_index], clip.root[next_index])
        return Pose(clip.rotations[index], clip.root[index]).interpolate(next_pose, weight)
