"""Idle frames on an avatar's own rig, which therefore need no retargeting."""

import asyncio
import logging
from copy import copy
from weakref import WeakKeyDictionary

import numpy as np

from engines.backends.interface import Backend
from engines.common.errors import SigncastError
from engines.motion import quaternion as quat
from engines.motion.clip import Pose
from engines.motion.rig import Rig
from engines.retarget.face_map import FaceMap
from engines.retarget.retargeter import Retargeter
from engines.synthesis.idle import IdleMotion
from engines.synthesis.sign import Sign
from realtime.protocols.types import NO_FACE, Face, Frame
from realtime.runtime.workers import JobQueue, run_in_worker
from realtime.streaming.style_cache import StyleSettings

log = logging.getLogger("signcast")
_RETRY_SECONDS = 5.0


class IdleSampler:
    """Samples `sign`, or generated motion for None, on `rig` with the blend shapes `shapes`."""

    def __init__(self, rig: Rig, shapes: tuple[str, ...], sign: Sign | None) -> None:
        self._motion = IdleMotion(rig, sign)
        self._face_map = FaceMap(self._motion.face_names, copy(rig), rig, shapes)
        is_upper_joint = np.isin(np.arange(len(rig)), rig.tree.list_descendants(rig.get_bone_joint("spine")))
        self._is_stance = np.append([True] * 3, np.repeat(~is_upper_joint, 4))

    def compute_posture(self, rig: Rig, style: StyleSettings, backend: Backend) -> Pose:
        """Return the local rotations and the root offset that `style` adds to the idle pose on `rig`."""
        pose, _ = self._motion.sample_frame(0.0)
        retargeter = Retargeter(rig, rig, "copy", backend=backend)
        retargeter.set_style(*style)
        rotations, root = retargeter.step(*pose)
        return Pose(quat.multiply(rotations, quat.inverse(pose.rotations)), root - pose.root)

    def sample_frame(self, seconds: float, stance: Frame | None, posture: Pose | None = None) -> Frame:
        """Return the frame at `seconds`, with the root, hips, legs and lowest spine joint of any `stance`.

        `posture` is from `compute_posture`.
        """
        pose, weights = self._motion.sample_frame(seconds)
        names = self._face_map.names
        weights = self._face_map.apply(weights, pose, pose)
        if posture:
            pose = Pose(quat.multiply(posture.rotations, pose.rotations), pose.root + posture.root)
        frame = Frame.from_pose(seconds, pose, Face(names, weights) if names else NO_FACE)
        if stance:
            np.copyto(frame.values, stance.values, where=self._is_stance)
        return frame


class IdleSamplerCache:
    """Builds each rig's sampler for `sign` once, in a worker process, and keeps it as long as the rig."""

    def __init__(self, sign: Sign | None) -> None:
        self._sign = sign
        self._samplers: WeakKeyDictionary[Rig, dict[tuple[str, ...], IdleSampler | None]] = (
            WeakKeyDictionary()
        )
        self._tasks: set[asyncio.Task[None]] = set()

    def request_sampler(self, rig: Rig, shapes: tuple[str, ...]) -> IdleSampler | None:
        """Return the sampler for `rig` and its blend shapes `shapes`, or None while it is being built."""
        samplers = self._samplers.setdefault(rig, {})
        if shapes not in samplers:
            samplers[shapes] = None
            task = asyncio.create_task(self._build_sampler(rig, shapes))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        return samplers[shapes]

    async def _build_sampler(self, rig: Rig, shapes: tuple[str, ...]) -> None:
        light_rig = copy(rig)  # Its fitted surface is enough, and its meshes are slow to pickle.
        vars(light_rig).pop("normalized", None)
        light_rig.surface, light_rig.skin, light_rig.mesh, light_rig.origin = rig.surface, None, None, None
        queue = JobQueue.LARGE_SETUP if self._sign else JobQueue.SMALL_SETUP
        try:
            self._samplers[rig][shapes] = await run_in_worker(
                queue, IdleSampler, light_rig, shapes, self._sign
            )
        except SigncastError as error:
            log.error("Cannot prepare an avatar's idle motion: %s", error)
            await asyncio.sleep(_RETRY_SECONDS)
            del self._samplers[rig][shapes]
