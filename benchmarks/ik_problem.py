"""The inverse kinematics problem that each peer solves, and the motion that it is timed on."""

from functools import cache
from typing import NamedTuple, Protocol

import numpy as np

import signcast
from clients.profiler.workload import generate_rig
from engines.common.types import Array
from engines.evaluation.metrics import JointTrajectories
from engines.motion import humanoid
from engines.motion.body import Body
from engines.procedural.signing import generate_clip

ITERATION_COUNT = 3
REGULARIZATION = 1e-4
TARGET_POINTS = [point for point in humanoid.POINTS if point.endswith(("Hand", "Tip"))]
FRAME_COUNT = 600
_SEED = 2027


class PeerSolver(Protocol):
    """An inverse kinematics solver for `TARGET_POINTS`."""

    def step(self, targets: Array) -> None:
        """Solve for `targets` [12, 3], relative to the hips, in metres."""

    def get_positions(self) -> Array:
        """Return the solved positions [12, 3]."""


class IkProblem(NamedTuple):
    """A source clip, an avatar, and what the peers are given in order to reproduce Signcast's result."""

    clip: signcast.Clip
    avatar: signcast.Rig
    result: signcast.Clip
    """`clip` on the avatar's normalised rig."""
    body: Body
    """The avatar's, in metres."""
    targets: Array
    """[T, 12, 3]: `TARGET_POINTS` relative to the hips, in metres."""


@cache
def build_problem() -> IkProblem:
    """Return at least `FRAME_COUNT` frames of generated signing between two 67-joint rigs."""
    rng = np.random.default_rng(_SEED)
    clip, avatar = generate_clip(generate_rig(rng), _SEED, sign_count=12), generate_rig(rng)
    result = signcast.retarget(clip, avatar.normalized)
    points = JointTrajectories(result).points
    targets = np.ascontiguousarray(points[:, humanoid.get_indices(TARGET_POINTS)] - points[:, :1])
    return IkProblem(clip, avatar, result, result.rig.body, targets)


def measure_residual_mm(solver: PeerSolver, targets: Array) -> float:
    """Step a new `solver` through `targets` [T, 12, 3]; return the median frame's mean distance from them."""
    residuals = []
    for frame_targets in targets:
        solver.step(frame_targets)
        residuals.append(np.linalg.norm(solver.get_positions() - frame_targets, axis=1).mean())
    return float(np.median(residuals)) * 1000
