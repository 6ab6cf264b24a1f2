"""An optional peer: mink's inverse kinematics on the upper body, toward both wrists and ten fingertips."""

import mink
import mujoco
import numpy as np

from benchmarks.ik_problem import ITERATION_COUNT, REGULARIZATION, TARGET_POINTS
from engines.common.types import Array
from engines.motion import humanoid
from engines.motion.body import Body


def _build_element(point: str, body: Body) -> str:
    position = " ".join(map(str, body.offsets[humanoid.INDEX[point]]))
    if point.endswith("Tip"):
        return f'<site name="{point}" pos="{position}"/>'
    included = {*humanoid.UPPER_BODY, *TARGET_POINTS}
    children = "".join(
        _build_element(child, body)
        for child, parent in humanoid.PARENT.items()
        if parent == point and child in included
    )
    joint = "" if point == "hips" else '<joint type="ball"/>'
    contents = f'{joint}<geom size="0.01"/><site name="{point}"/>{children}'
    return f'<body name="{point}" pos="{position}">{contents}</body>'


class MinkSolver:
    """Solves with ball joints and no limits, starting each frame from the previous solution."""

    def __init__(self, body: Body) -> None:
        model = mujoco.MjModel.from_xml_string(
            f"<mujoco><worldbody>{_build_element('hips', body)}</worldbody></mujoco>"
        )
        self._configuration = mink.Configuration(model)
        self._tasks = [
            mink.FrameTask(name, "site", position_cost=1, orientation_cost=0) for name in TARGET_POINTS
        ]

    def step(self, targets: Array) -> None:
        """Solve for `targets` [12, 3]: the positions of `TARGET_POINTS` relative to the hips, in metres."""
        for task, target in zip(self._tasks, targets, strict=True):
            task.set_target(mink.SE3.from_translation(target))
        for _ in range(ITERATION_COUNT):
            velocity = mink.solve_ik(
                self._configuration, self._tasks, 1.0, "daqp", damping=REGULARIZATION, limits=[]
            )
            self._configuration.integrate_inplace(velocity, 1.0)

    def get_positions(self) -> Array:
        """Return the solved positions [12, 3] of `TARGET_POINTS`."""
        return np.array([self._configuration.data.site(name).xpos for name in TARGET_POINTS])
