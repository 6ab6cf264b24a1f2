"""A skeleton whose joints an optical system describes, in its capture volume's axes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from clients.relay.devices.capture import Capture, compute_local_transforms
from clients.relay.devices.trunk_adapter import TrunkAimingAdapter
from engines.common.errors import SigncastError
from engines.common.types import Array
from engines.motion import quaternion as quat
from engines.motion.clip import Pose, validate_pose
from engines.motion.humanoid import INDEX, SIDES
from engines.motion.rig import MAX_JOINTS, Rig
from engines.motion.skeleton import Skeleton
from realtime.protocols.types import StreamError

MIN_JOINT_COUNT = 8
"""Anything smaller is a prop."""
_Z_UP_TO_Y_UP = quat.from_axis_angle(quat.X, -np.pi / 2)
_FIT_RETRY_SECONDS = 1.0


class DescribedJoint(NamedTuple):
    """A joint, and its rest transform in its parent's frame."""

    name: str
    parent_id: int
    """An id that no joint has makes this joint a root."""
    offset: Array
    """[3]"""
    rotation: Array = quat.IDENTITY


class _FittedRig(NamedTuple):
    rig: Rig
    adapter: TrunkAimingAdapter
    hips_path: list[int]
    finger_joints: list[int | None]
    """An index finger's joint for each side, if the skeleton has one."""
    to_canonical: Array
    """[4]: the rotation from the capture volume's axes."""
    origin: Array
    """[3]: the first hips position on the floor, after that rotation."""


class DescribedSkeleton:
    """The skeleton of `actor`, from `joints` by id, mapped to the humanoid by names and geometry.

    The first frame sets the bone lengths, the up axis (Y or Z), the origin, and the forward axis: the
    horizontal axis nearest to the actor's heading.
    """

    def __init__(self, actor: str, joints: dict[int, DescribedJoint]) -> None:
        if len(joints) > MAX_JOINTS:
            raise StreamError(f"{actor[:80]!r} has {len(joints):,} joints; the limit is {MAX_JOINTS:,}")
        children: dict[int | None, list[int]] = {}
        for joint_id, joint in joints.items():
            children.setdefault(joint.parent_id if joint.parent_id in joints else None, []).append(joint_id)
        ids = children.get(None, [])
        for joint_id in ids:  # Breadth-first, so that parents precede children.
            ids += children.get(joint_id, [])
        self.actor, self._indices = actor, {joint_id: index for index, joint_id in enumerate(ids)}
        self._names = [joints[joint_id].name for joint_id in ids]
        self.parents = np.array([self._indices.get(joints[joint_id].parent_id, -1) for joint_id in ids], int)
        self.offsets = np.array([joints[joint_id].offset for joint_id in ids]).reshape(-1, 3)
        self._rest_rotations = np.array([joints[joint_id].rotation for joint_id in ids]).reshape(-1, 4)
        self._held_rotations = self._rest_rotations
        self._fitted: _FittedRig | None = None
        self._fit_error: tuple[float, StreamError] | None = None

    def sort_transforms(self, ids: Sequence[int], transforms: Array) -> Array:
        """Return `transforms` [N, 7] of the joints `ids` in joint order [J, 7], with NaN for the others."""
        result = np.full((len(self._names) + 1, 7), np.nan)
        result[[self._indices.get(joint_id, -1) for joint_id in ids]] = transforms
        return result[:-1]

    def build_captures(self, time: float, transforms: Array, is_local: bool = False) -> list[Capture]:
        """Return the capture at `time` seconds, or none if the hips are occluded.

        `transforms` [J, 7] are positions and rotations, in world space unless `is_local`. An occluded
        joint has NaN or a zero rotation, and holds its last local rotation.
        """
        is_tracked = np.abs(quat.length(transforms[:, 3:])[:, 0] - 1) < 0.1
        is_tracked &= np.isfinite(transforms).all(axis=1)
        if is_tracked.sum() < MIN_JOINT_COUNT:
            return []
        offsets, rotations = transforms[:, :3], transforms[:, 3:]
        if not is_local:
            offsets, rotations = compute_local_transforms(self.parents, offsets, rotations)
            is_tracked &= np.append(is_tracked, True)[self.parents]
        offsets = np.where(is_tracked[:, None], offsets, self.offsets)
        rotations = np.where(is_tracked[:, None], quat.normalize(rotations), self._held_rotations)
        self._held_rotations = rotations
        fitted = self._fitted or self._try_fit_rig(time, offsets, rotations)
        if not is_tracked[fitted.hips_path].all():
            return []
        self._fitted = fitted
        root = _compute_end_position(fitted.hips_path, offsets, rotations)
        rotations = np.vstack([quat.multiply(fitted.to_canonical, rotations[0]), rotations[1:]])
        pose = validate_pose(fitted.rig, rotations, quat.rotate(fitted.to_canonical, root) - fitted.origin)
        hands = tuple(joint is not None and bool(is_tracked[joint]) for joint in fitted.finger_joints)
        return [Capture(self.actor, time, fitted.rig, fitted.adapter.to_humanoid(pose), hands=hands)]

    def _try_fit_rig(self, time: float, offsets: Array, rotations: Array) -> _FittedRig:
        """Fit the rig. A failure is cached for a second, since fitting takes longer than a frame."""
        if self._fit_error is None or abs(time - self._fit_error[0]) > _FIT_RETRY_SECONDS:
            try:
                return self._fit_rig(offsets, rotations)
            except SigncastError as error:
                self._fit_error = time, StreamError(f"the skeleton {self.actor[:80]!r}: {error}")
        raise self._fit_error[1].with_traceback(None)

    def _fit_rig(self, offsets: Array, rotations: Array) -> _FittedRig:
        parents, rest_offsets = self.parents.tolist(), np.vstack([np.zeros(3), offsets[1:]])
        skeleton = Skeleton(self._names, parents, rest_offsets, self._rest_rotations)
        rig = skeleton.build_rig(skeleton.find_bones({}, rotations[None]), rotations[None])
        # A rest pose need not stand in the capture volume's axes, so make it canonical.
        rest_rotations = rig.rest_rotations.copy()
        rest_rotations[0] = quat.multiply(rig.upright, rest_rotations[0])
        rig = Rig(self._names, parents, rest_offsets, rest_rotations, rig.bones)
        adapter, hips_path = TrunkAimingAdapter(rig), rig.tree.list_path_from_root(rig.bones["hips"])
        root = _compute_end_position(hips_path, offsets, rotations)
        _, trunk_y, trunk_z = np.abs(rig.world_points(rotations, np.zeros(3))["head"])
        to_y_up = _Z_UP_TO_Y_UP if trunk_z > trunk_y else quat.IDENTITY
        hips_rotation = adapter.to_humanoid(Pose(rotations, root)).rotations[INDEX["hips"]]
        forward = quat.rotate(quat.multiply(to_y_up, hips_rotation), quat.Z)
        heading = np.round(np.arctan2(forward[0], forward[2]) / (np.pi / 2)) * np.pi / 2
        to_canonical = quat.multiply(quat.from_axis_angle(quat.Y, -heading), to_y_up)
        finger_joints = [rig.bones.get(side + "IndexProximal") for side in SIDES]
        origin = quat.rotate(to_canonical, root) * [1, 0, 1]
        return _FittedRig(rig, adapter, hips_path, finger_joints, to_canonical, origin)


def _compute_end_position(path: list[int], offsets: Array, rotations: Array) -> Array:
    """Return the world position of the last joint of `path`, for local `offsets` and `rotations`."""
    position = offsets[path[-1]]
    for joint in reversed(path[:-1]):
        position = offsets[joint] + quat.rotate(rotations[joint], position)
    return position


def collect_captures(
    time: float, timecode: str, frames: Sequence[tuple[DescribedSkeleton, Array, bool]]
) -> list[Capture]:
    """Return the captures at `time` of `frames`: skeletons, each with `build_captures`' other arguments.

    An unusable skeleton raises its error only if no other yields a capture.
    """
    captures, errors = [], []
    for skeleton, transforms, is_local in frames:
        try:
            captures += skeleton.build_captures(time, transforms, is_local)
        except SigncastError as error:
            errors.append(error)
    if errors and not captures:
        raise errors[0]
    return [capture._replace(timecode=timecode) for capture in captures]
