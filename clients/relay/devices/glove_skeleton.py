"""Completes the skeleton of a device that tracks only fingers."""

from collections.abc import Mapping

import numpy as np

from clients.relay.devices.capture import Capture, DeviceSkeleton
from engines.common.types import Array
from engines.motion import humanoid
from engines.motion import quaternion as quat
from engines.motion.adapter import HumanoidAdapter
from engines.motion.clip import Pose
from engines.motion.humanoid import SIDE_SIGN
from engines.motion.resting import ARMS_DOWN
from engines.procedural.bodies import SIGNER, build_rig
from realtime.protocols.types import StreamError

_MIN_OUTWARD_COSINE = 0.5


class GloveSkeleton:
    """An average body with its arms down, and a device's fingers."""

    def __init__(self) -> None:
        self._rig = rig = build_rig(SIGNER)
        self._resting_pose = HumanoidAdapter(rig).from_humanoid(Pose(ARMS_DOWN, quat.Y))
        self._skeleton = DeviceSkeleton([(bone, humanoid.PARENT[bone] or "", bone) for bone in rig.names])

    def build_capture(self, actor: str, time: float, transforms: Mapping[str, Array]) -> Capture:
        """Return the capture of `actor` at `time` seconds. It has no pose if no finger is in `transforms`.

        `transforms` are local positions in metres and rotations [7] by bone name, where identity rotations
        are a T-pose. A zero position is replaced with an average one.
        """
        offsets, rotations, hands = self._rig.offsets.copy(), self._resting_pose.rotations.copy(), []
        for side, sign in SIDE_SIGN.items():
            bones = [bone for bone in humanoid.list_hand_bones(side)[1:] if bone in transforms]
            hands.append(bool(bones))
            if not bones:
                continue
            joints, values = [self._rig.bones[b] for b in bones], np.array([transforms[b] for b in bones])
            has_position = values[:, :3].any(axis=1, keepdims=True)
            if (
                has_position.any()
                and quat.normalize(values[:, :3].sum(axis=0))[0] * sign < _MIN_OUTWARD_COSINE
            ):
                raise StreamError(
                    f"the {side} fingers do not rest along the X axis: send normalised (VRM 0.x) bones"
                )
            offsets[joints] = np.where(has_position, values[:, :3], offsets[joints])
            rotations[joints] = values[:, 3:]
        if not any(hands):
            return Capture(actor, time)
        rig, pose = self._skeleton.convert_local_pose(offsets, rotations)
        return Capture(
            actor, time, rig, pose, hands=tuple(hands), body_error="the device tracks only fingers"
        )
