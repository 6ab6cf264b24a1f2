"""An optional peer for fingers alone: dex-retargeting's vector optimiser, on both hands."""

import tempfile
from itertools import pairwise
from pathlib import Path

import numpy as np
from dex_retargeting.retargeting_config import RetargetingConfig

from benchmarks.ik_problem import FRAME_COUNT, IkProblem, build_problem
from benchmarks.timing import measure_median_ms
from engines.common.types import Array
from engines.evaluation.metrics import JointTrajectories
from engines.motion import humanoid
from engines.motion import quaternion as quat
from engines.motion.body import Body

_SPREAD, _CURL = "0 1 0", "0 0 1"


def _list_tips(side: str) -> list[str]:
    return [point for point in humanoid.POINTS if point.startswith(side) and point.endswith("Tip")]


def _build_urdf(body: Body, side: str) -> str:
    """Four hinges a finger: two at the knuckle, and one at each joint beyond."""
    elements = [f'<link name="{side}Hand"/>']

    def add_joint(parent: str, child: str, offset: Array, axis: str | None) -> None:
        hinge = f'<axis xyz="{axis}"/><limit lower="-2" upper="2" effort="1" velocity="1"/>' if axis else ""
        elements.append(
            f'<link name="{child}"/><joint name="to_{child}" type="{"revolute" if axis else "fixed"}">'
            f'<parent link="{parent}"/><child link="{child}"/>'
            f'<origin xyz="{" ".join(map(str, offset))}"/>{hinge}</joint>'
        )

    for tip in _list_tips(side):
        chain = [tip]
        while (parent := humanoid.PARENT[chain[0]]) and parent != side + "Hand":
            chain.insert(0, parent)
        add_joint(side + "Hand", base := chain[0] + "Base", body.offsets[humanoid.INDEX[chain[0]]], _SPREAD)
        add_joint(base, chain[0], np.zeros(3), _CURL)
        for parent, child in pairwise(chain):
            add_joint(parent, child, body.offsets[humanoid.INDEX[child]], None if child == tip else _CURL)
    return f'<robot name="hand">{"".join(elements)}</robot>'


def _compute_fingertip_vectors(problem: IkProblem, side: str) -> Array:
    """Return the vectors [T, 5, 3] from the wrist to each fingertip, in the hand's frame."""
    trace, wrist = JointTrajectories(problem.result), [humanoid.INDEX[side + "Hand"]]
    vectors = trace.points[:, humanoid.get_indices(_list_tips(side))] - trace.points[:, wrist]
    return quat.rotate(quat.inverse(trace.rotations[:, wrist]), vectors)


class DexSolver:
    """Solves both hands' fingers for the fingertip positions in `problem`."""

    def __init__(self, problem: IkProblem) -> None:
        self._hands = []
        with tempfile.TemporaryDirectory() as directory:
            for side in humanoid.SIDES:
                (path := Path(directory, "hand.urdf")).write_text(_build_urdf(problem.body, side), "utf-8")
                config = RetargetingConfig(
                    "vector",
                    str(path),
                    target_link_human_indices=np.array([[0] * 5, range(1, 6)]),
                    target_origin_link_names=[side + "Hand"] * 5,
                    target_task_link_names=_list_tips(side),
                )
                self._hands.append((config.build(), _compute_fingertip_vectors(problem, side)))

    def step(self, frame_index: int) -> None:
        """Solve the frame at `frame_index`."""
        for optimizer, vectors in self._hands:
            optimizer.retarget(vectors[frame_index])


if __name__ == "__main__":
    print(measure_median_ms({"dex": DexSolver(build_problem()).step}, 1, FRAME_COUNT)["dex"])
