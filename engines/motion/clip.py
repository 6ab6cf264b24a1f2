"""Motion on a rig: local joint rotations, and the world position of the hips in the rig's space."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from engines.common.errors import MotionError
from engines.common.types import Array
from engines.motion import quaternion as quat
from engines.motion.rig import MAX_LENGTH, Rig

_ONES = np.ones(4)
_MAX_SQUARED_NORM_ERROR = 1e-12  # Allows for rounding a few hundred rotations to float32.


class Pose(NamedTuple):
    """One frame of motion: joint rotations and the position of the hips."""

    rotations: Array
    """[J, 4]"""
    root: Array
    """[3]"""

    def interpolate(self, other: Pose, fraction: float) -> Pose:
        """Interpolate from this pose (`fraction` 0) to `other` (1)."""
        rotations = quat.slerp(self.rotations, other.rotations, fraction)
        return Pose(rotations, self.root + (other.root - self.root) * fraction)


class Marker(NamedTuple):
    """A text annotation at `time` seconds."""

    time: float
    kind: str
    """Such as "gloss", "caption" or "timecode"."""
    text: str


@dataclass(frozen=True, eq=False)
class Clip:
    """Frames of motion on `rig`, at `fps` frames per second."""

    rig: Rig
    fps: float
    rotations: Array
    """[T, J, 4]; T is 0 for a file that holds only a rig."""
    root: Array
    """[T, 3]"""
    face: Mapping[str, Array] = field(default_factory=dict)
    """Weights [T] by name."""
    markers: Sequence[Marker] = ()
    """In seconds from the first frame."""
    animation_names: Sequence[str] = ()
    """The names of all animations in the file that the clip was loaded from."""
    played_animation_names: Sequence[str] = ()
    """The names of the animations that the clip contains."""
    reference_frames: Sequence[int] = ()
    """The indices of the file's rest-pose or T-pose frames at either end; each repeats the nearest other."""
    ignored_content: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """By category, the names of what the file animates but the clip does not contain."""
    start_timecode: float | None = None
    """The first frame's timecode in seconds since midnight, if the file's animation states it."""

    def __len__(self) -> int:
        return len(self.rotations)

    def wearing(self, skin_source: Rig | None) -> Clip:
        """Return this clip with the skin of `skin_source`, if its rig has no skin."""
        return replace(self, rig=self.rig.wearing(skin_source))

    @classmethod
    def empty(cls, rig: Rig) -> Clip:
        """Return a clip on `rig` with no frames."""
        return cls(rig, 60.0, np.zeros((0, len(rig), 4)), np.zeros((0, 3)))


def validate_pose(rig: Rig, rotations: ArrayLike, root: ArrayLike, batch_shape: tuple[int, ...] = ()) -> Pose:
    """Return `rotations` [..., J, 4], normalised, and `root` [..., 3], or raise MotionError.

    `batch_shape` is their expected leading shape, and J the joint count of `rig`.
    """
    rotations, root = np.array(rotations, float), np.array(root, float)
    if rotations.shape != (*batch_shape, len(rig), 4) or root.shape != (*batch_shape, 3):
        raise MotionError(
            f"expected rotations of shape {(*batch_shape, len(rig), 4)} "
            f"and a root of shape {(*batch_shape, 3)}, "
            f"got {rotations.shape} and {root.shape}"
        )
    # Fast path: two dot products show that a single frame is valid and normalised.
    if (
        not batch_shape
        and (errors := (rotations * rotations).dot(_ONES) - 1).dot(errors) < _MAX_SQUARED_NORM_ERROR
        and root.dot(root) < MAX_LENGTH
    ):
        return Pose(rotations, root)
    check_motion(rig, lengths := quat.length(rotations), root)
    return Pose(rotations / lengths, root)


def check_motion(rig: Rig, lengths: Array, root: Array) -> None:
    """Raise MotionError if the quaternion norms `lengths` [..., J, 1] or `root` are NaN or out of range."""
    if not (lengths.min(initial=1) > 1e-6 and lengths.max(initial=1) < MAX_LENGTH):
        joint = np.argwhere(~((lengths > 1e-6) & (lengths < MAX_LENGTH)))[0, -2]
        raise MotionError(f"the rotation of joint {rig.names[joint]!r} is zero, infinite or NaN")
    if not np.abs(root).max(initial=0) < MAX_LENGTH:
        raise MotionError(f"the root position is NaN or beyond {MAX_LENGTH:g}")
