"""The main peer: placo's inverse kinematics on the upper body, toward both wrists and ten fingertips."""

import tempfile
from pathlib import Path

import numpy as np
import placo

from benchmarks.ik_problem import ITERATION_COUNT, REGULARIZATION, TARGET_POINTS
from engines.common.types import Array
from engines.motion import humanoid
from engines.motion.body import Body

_HINGE_AXES = ("1 0 0", "0 1 0", "0 0 1")


def _build_urdf(body: Body) -> str:
    """Return the upper body with three hinges for each bone but the hips, and a fixed link for each tip."""
    elements = ['<link name="hips"/>']
    for point in (*humanoid.UPPER_BODY[1:], *(point for point in TARGET_POINTS if point.endswith("Tip"))):
        parent, offset = humanoid.PARENT[point], " ".join(map(str, body.offsets[humanoid.INDEX[point]]))
        is_tip = point.endswith("Tip")
        links = [point] if is_tip else [f"{point}_x", f"{point}_y", point]
        for link, axis in zip(links, _HINGE_AXES, strict=False):
            elements.append(
                f'<link name="{link}"/><joint name="{link}_joint" type="{"fixed" if is_tip else "revolute"}">'
                f'<parent link="{parent}"/><child link="{link}"/><origin xyz="{offset}"/><axis xyz="{axis}"/>'
                '<limit lower="-100" upper="100" effort="1" velocity="1"/></joint>'
            )
            parent, offset = link, "0 0 0"
    return f'<robot name="upper_body">{"".join(elements)}</robot>'


class PlacoSolver:
    """Solves with no joint limits and fixed hips, starting each frame from the previous solution."""

    def __init__(self, body: Body) -> None:
        with tempfile.TemporaryDirectory() as directory:
            (path := Path(directory, "robot.urdf")).write_text(_build_urdf(body), "utf-8")
            self._robot = placo.RobotWrapper(str(path), placo.Flags.ignore_collisions)
        self._solver = placo.KinematicsSolver(self._robot)
        self._solver.mask_fbase(True)
        self._solver.enable_joint_limits(False)
        self._solver.enable_velocity_limits(False)
        self._solver.add_regularization_task(REGULARIZATION)
        self._tasks = [self._solver.add_position_task(point, np.zeros(3)) for point in TARGET_POINTS]
        self._robot.update_kinematics()

    def step(self, targets: Array) -> None:
        """Solve for `targets` [12, 3]: the positions of `TARGET_POINTS` relative to the hips, in metres."""
        for task, target in zip(self._tasks, targets, strict=True):
            task.target_world = target
        for _ in range(ITERATION_COUNT):
            self._solver.solve(True)
            self._robot.update_kinematics()

    def get_positions(self) -> Array:
        """Return the solved positions [12, 3] of `TARGET_POINTS`."""
        return np.array([self._robot.get_T_world_frame(point)[:3, 3] for point in TARGET_POINTS])
