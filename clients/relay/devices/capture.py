"""The output type of the device decoders, and their skeleton helpers."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from clients.relay.devices.trunk_adapter import TrunkAimingAdapter
from engines.common.types import Array
from engines.face.names import MAX_WEIGHT
from engines.motion import humanoid
from engines.motion import quaternion as quat
from engines.motion.clip import Pose, validate_pose
from engines.motion.rig import Rig
from realtime.protocols.messages import check_face_names
from realtime.protocols.types import StreamError

_LENGTH_TOLERANCE = 0.05  # of the arm's length; more means a new or remeasured actor
_MAX_MISMATCHED_FRAMES = 30
MAX_ACTORS = 32

JointSpec = tuple[str, str, str]
"""A joint's name, its parent's name, and its humanoid bone or an empty string."""


class Capture(NamedTuple):
    """One actor's frame from a device. A face-only device has no `rig` or `pose`."""

    actor: str
    time: float
    """Seconds on the device's clock."""
    rig: Rig | None = None
    pose: Pose | None = None
    """On the canonical humanoid."""
    face: Mapping[str, float] = {}
    hands: tuple[bool, ...] = (True, True)
    """Whether the left hand's fingers are tracked, and the right's."""
    knows_palms: bool = True
    """Whether the palm orientations are valid, even for a hand whose fingers are not tracked."""
    timecode: str = ""
    body_error: str = ""
    """Why only the fingers of `pose` are measured, or why a sender of bones gives no `pose`."""

    @property
    def has_body(self) -> bool:
        """Whether the trunk and the arms are tracked."""
        return self.pose is not None and not self.body_error


class CaptureDecoder(Protocol):
    """A stateful decoder of one device protocol."""

    def decode(self, datagram: bytes, now: float) -> list[Capture]:
        """Return the captures that `datagram` completes. `now` is its arrival time in seconds.

        Raise SigncastError if it is invalid.
        """


class DeviceClient(ABC):
    """A `CaptureDecoder` for a device that streams only on request."""

    def __init__(self) -> None:
        self.reset()

    @abstractmethod
    def reset(self) -> None:
        """Discard the state of the previous connection."""

    @abstractmethod
    def take_requests(self, now: float) -> list[bytes]:
        """Return the packets to send to the device at `now` seconds."""

    @abstractmethod
    def decode(self, datagram: bytes, now: float) -> list[Capture]:
        """See `CaptureDecoder.decode`."""


def read_captures(decoder: CaptureDecoder, datagram: bytes, now: float) -> list[Capture]:
    """Decode `datagram`, received at `now`, and raise SigncastError if any of its captures is invalid."""
    with np.errstate(all="ignore"):  # Non-finite results are rejected by validation.
        return [*map(_validate_capture, decoder.decode(datagram, now))]


def _validate_capture(capture: Capture) -> Capture:
    is_finite = capture.pose is None or bool(np.isfinite(capture.pose.rotations).all())
    if not (
        is_finite
        and abs(capture.time) < 1e10
        and all(abs(weight) < MAX_WEIGHT for weight in capture.face.values())
    ):
        raise StreamError(
            f"a frame needs finite rotations, a time below 1e10 s and face weights below {MAX_WEIGHT:g}"
        )
    check_face_names(len(capture.face), capture.face)
    return capture


class DeviceSkeleton:
    """One actor's `joints`, hips first, whose identity rotations are a T-pose.

    The rig is built from the first frame, and rebuilt if the bone lengths change persistently.
    """

    def __init__(self, joints: Sequence[JointSpec]) -> None:
        self.joints, self.names = joints, [name for name, _, _ in joints]
        self._parents = [self.names.index(parent) if parent else -1 for _, parent, _ in joints]
        self._bone_map = dict.fromkeys(humanoid.BONES) | {
            bone: joint for joint, (_, _, bone) in enumerate(joints) if bone
        }
        self._rig_and_adapter: tuple[Rig, TrunkAimingAdapter] | None = None
        self._mismatch_count = 0

    def convert_world_pose(self, positions: Array, rotations: Array) -> tuple[Rig, Pose]:
        """Return the rig and the canonical pose for world `positions` [J, 3] and `rotations` [J, 4]."""
        return self.convert_local_pose(*compute_local_transforms(self._parents, positions, rotations))

    def convert_local_pose(self, offsets: Array, rotations: Array) -> tuple[Rig, Pose]:
        """Return the rig and the canonical pose for local `offsets` [J, 3] and `rotations` [J, 4]."""
        root, offsets = offsets[0], np.vstack([np.zeros(3), offsets[1:]])
        if self._rig_and_adapter:
            rig = self._rig_and_adapter[0]
            is_mismatched = (
                np.abs(quat.length(offsets) - quat.length(rig.offsets)).max()
                > _LENGTH_TOLERANCE * rig.body.arm_length
            )
            self._mismatch_count = (self._mismatch_count + 1) * is_mismatched
        if self._rig_and_adapter is None or self._mismatch_count > _MAX_MISMATCHED_FRAMES:
            rig = Rig(self.names, self._parents, offsets, bones=self._bone_map)
            self._rig_and_adapter, self._mismatch_count = (rig, TrunkAimingAdapter(rig)), 0
        rig, adapter = self._rig_and_adapter
        return rig, adapter.to_humanoid(validate_pose(rig, rotations, root))


def compute_local_transforms(
    parents: Sequence[int] | Array, positions: Array, rotations: Array
) -> tuple[Array, Array]:
    """Return world `positions` [J, 3] and `rotations` [J, 4] relative to `parents`, where -1 is the world."""
    rotations = quat.normalize(rotations)
    world_to_parent = quat.inverse(quat.append_row(rotations, quat.IDENTITY)[parents])
    offsets = quat.rotate(world_to_parent, positions - quat.append_row(positions, np.zeros(3))[parents])
    return offsets, quat.multiply(world_to_parent, rotations)


def build_joint_chain(parent: str, names: Sequence[str], bones: Sequence[str]) -> list[JointSpec]:
    """Return the joints `names`, mapped to `bones`, as a chain that descends from `parent`."""
    return list(zip(names, [parent, *names[:-1]], bones, strict=True))


def build_finger_joints(side: str, parent: str) -> list[JointSpec]:
    """Return the finger joints of `side` under `parent`. All but the thumb start with a metacarpal."""
    joints = []
    for finger in humanoid.FINGERS:
        metacarpals, bones = (
            [f"{side}{finger}Palm"] * (finger != "Thumb"),
            humanoid.list_finger_bones(side, finger),
        )
        joints += build_joint_chain(parent, metacarpals + bones, [""] * len(metacarpals) + bones)
    return joints


class SkeletonCache(dict[str, DeviceSkeleton]):
    """Skeletons by actor name. When it is full, the oldest entry is evicted."""

    def get_skeleton(self, name: str, joints: Sequence[JointSpec]) -> DeviceSkeleton:
        """Return the skeleton of the actor `name`. It is recreated if `joints` changes."""
        if name not in self or self[name].joints != joints:
            if len(self) == MAX_ACTORS:
                del self[next(iter(self))]
            self[name] = DeviceSkeleton(joints)
        return self[name]
