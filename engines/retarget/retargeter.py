"""Retargets single frames and whole clips for Python callers."""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from engines.backends.interface import Backend
from engines.common.errors import MotionError
from engines.common.types import Array, Method
from engines.motion.clip import Clip, Pose, validate_pose
from engines.motion.rig import Rig
from engines.retarget.face_map import FaceMap
from engines.retarget.pipeline import FramePipeline, StyleSource

_FRAMES_PER_BLOCK = 2048  # Limits the memory that validating a long clip takes.


class Retargeter(FramePipeline):
    """Moves one signer's frames, in order, onto one avatar. The arguments are `FramePipeline`'s."""

    def step(self, rotations: ArrayLike, root: ArrayLike, dt: float = 1 / 60) -> Pose:
        """Retarget the next frame: local `rotations` [J, 4], the hips' position `root` [3], and `dt`, the
        seconds since the previous frame."""
        if not 0 <= dt < math.inf:
            raise MotionError(f"dt must be a time in seconds, finite and not negative, not {dt}")
        rotations, root = validate_pose(self.signer, rotations, root)
        values = self._compute_frame(np.concatenate((root, rotations.ravel())), dt).astype(float)
        return Pose(values[3:].reshape(-1, 4), values[:3])

    def run(self, clip: Clip) -> Clip:
        """Retarget `clip`, face included, as `step` would after a `reset`. It leaves the retargeter reset."""
        if not 0 < clip.fps < math.inf:
            raise MotionError(f"a clip's fps must be positive, not {clip.fps}")
        result = Pose(np.empty((len(clip), len(self.avatar), 4)), np.empty((len(clip), 3)))
        self.reset()
        for start in range(0, len(clip), _FRAMES_PER_BLOCK):
            block = slice(start, start + _FRAMES_PER_BLOCK)
            frame_count = len(clip.rotations[block])
            rotations, root = validate_pose(
                self.signer, clip.rotations[block], clip.root[block], (frame_count,)
            )
            frames = np.hstack([root, rotations.reshape(frame_count, -1)], dtype=np.float32)
            values = np.array([self._compute_frame(frame, 1 / clip.fps) for frame in frames])
            result.root[block], result.rotations[block] = (
                values[:, :3],
                values[:, 3:].reshape(frame_count, -1, 4),
            )
        self.reset()
        faces = FaceMap([*clip.face], self.signer, self.avatar, self.avatar.face_names)
        weights = np.reshape([*clip.face.values()], (len(clip.face), len(clip))).T
        weights = faces.apply(weights, Pose(clip.rotations, clip.root), result)
        face = dict(zip(faces.names, weights.T, strict=True))
        return replace(clip, rig=self.avatar, rotations=result.rotations, root=result.root, face=face)

    def _compute_frame(self, values: Array, dt: float) -> Array:
        self.write_frame(values, dt)
        self.backend.run_batch((self.slot,))
        if (result := self.read_frame()) is None:
            self.reset()
            raise MotionError(
                "the retargeted frame is not finite: check the rigs, the weights and the root position"
            )
        return result


def retarget(
    clip: Clip,
    avatar: Rig,
    method: Method = "full",
    *,
    backend: Backend | None = None,
    style: StyleSource = None,
    style_strength: float = 1.0,
    plain_style: bool = False,
    rehearse_style: bool = False,
) -> Clip:
    """Return `clip` on the rig `avatar`. It equals stepping a `Retargeter` through the clip's frames.

    Args:
        rehearse_style: first `rehearse` on the clip itself, which a live stream cannot do.
    """
    retargeter = Retargeter(clip.rig, avatar, method, backend=backend)
    retargeter.set_style(style, style_strength, plain_style)
    if rehearse_style:
        retargeter.rehearse(clip)
    return retargeter.run(clip)
