"""Asserts the invariants of any value that a parser accepts."""

from collections.abc import Iterable

import numpy as np

from engines.common.types import Array
from engines.motion.adapter import HumanoidAdapter
from engines.motion.clip import Clip, Pose
from engines.motion.rig import Rig
from realtime.protocols.types import Frame


def check_finite(*arrays: Array | float) -> None:
    """Assert that `arrays` are finite as 32-bit floats."""
    assert all(np.isfinite(np.float32(array)).all() for array in arrays), "a value is NaN or infinite"


def check_rotations(rotations: Array, tolerance: float = 1e-3) -> None:
    """Assert that the squared lengths of `rotations` [..., 4] are within `tolerance` of 1."""
    errors = np.abs(np.vecdot(rotations, rotations) - 1)
    assert errors.max(initial=0) < tolerance, "a quaternion is zero, NaN or not of unit length"


def check_pose(pose: Pose) -> None:
    """Assert that `pose` has unit rotations and a finite root."""
    check_rotations(pose.rotations)
    check_finite(pose.root)


def check_frames(frames: Iterable[Frame]) -> None:
    """Assert that each of `frames` has a valid pose, and a finite time and face weights."""
    for frame in frames:
        check_pose(frame.pose)
        check_finite(frame.time, frame.face.weights)


def check_rig(rig: Rig) -> None:
    """Assert that `rig` has unit rotations, a finite surface and positive dimensions."""
    for rotations in (rig.rest_rotations, rig.upright, rig.body.rest_to_t_pose):
        check_rotations(rotations)
    check_finite(rig.body.offsets, rig.surface.points, rig.surface.normals, rig.surface.weights)
    assert min(rig.body.hand_length, rig.body.arm_length, rig.body.hips_height, rig.surface.height) > 0


def check_clip(clip: Clip) -> None:
    """Assert that `clip` has consistent shapes and valid values, also as a humanoid pose."""
    assert 0 < clip.fps < np.inf
    assert clip.rotations.shape == (len(clip.root), len(clip.rig), 4)
    assert all(weights.shape == (len(clip),) for weights in clip.face.values())
    check_rig(clip.rig)
    check_pose(pose := Pose(clip.rotations, clip.root))
    check_pose(HumanoidAdapter(clip.rig).to_humanoid(pose))
    check_finite(*clip.face.values(), *(marker.time for marker in clip.markers))
