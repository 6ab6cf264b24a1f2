"""Times one frame on one core, beside placo and any other peer that is installed. Needs the `bench` extra."""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # Must be set before NumPy is imported.

import argparse
import shutil
import subprocess
import sys
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

import signcast
from benchmarks.ik_problem import FRAME_COUNT, IkProblem, PeerSolver, build_problem, measure_residual_mm
from benchmarks.placo_peer import PlacoSolver
from benchmarks.timing import measure_median_ms
from clients.profiler.workload import FPS, generate_rig
from engines.procedural.signing import generate_clip
from realtime.protocols.messages import to_skeleton

type FrameFunction = Callable[[int], object]

_ROUND_COUNT = 10
_LARGE_JOINT_COUNT = 300
_PLACO = "placo, 3 iterations"
_STYLE = "emphatic"
_NODE_PEERS_DIRECTORY = Path(__file__).parents[1] / "tests" / "peers"


def bind_retargeter(clip: signcast.Clip, avatar: signcast.Rig, **options: Any) -> FrameFunction:
    """Return a function that steps a new `Retargeter` with the frame of `clip` at a given index."""
    retargeter = signcast.Retargeter(clip.rig, avatar, **options)
    return lambda index: retargeter.step(clip.rotations[index], clip.root[index])


def bind_solver(solver: PeerSolver, problem: IkProblem) -> FrameFunction:
    """Return a function that steps `solver` with the targets of `problem` at a given index."""
    return lambda index: solver.step(problem.targets[index])


def build_signcast_cases(problem: IkProblem, backend_names: list[Any]) -> dict[str, FrameFunction]:
    """Return the cases of `Retargeter.step`: several on the default backend, and two on each named one."""
    clip, avatar = problem.clip, problem.avatar
    rng = np.random.default_rng(0)
    large_signer, large_avatar = (generate_rig(rng, _LARGE_JOINT_COUNT) for _ in range(2))
    cases = {
        "Retargeter.step": bind_retargeter(clip, avatar),
        "  styled": bind_retargeter(clip, avatar, style=_STYLE),
        "  same skeleton": bind_retargeter(clip, clip.rig),
        f"  {_LARGE_JOINT_COUNT} joints": bind_retargeter(generate_clip(large_signer, 0, 16), large_avatar),
    }
    for name in backend_names:
        try:
            backend = signcast.load_backend(name=name)
        except signcast.BackendError as error:
            print(f"skipped the backend {name}: {error}")
            continue
        cases[f"  {name}"] = bind_retargeter(clip, avatar, backend=backend)
        cases[f"  {name}, styled"] = bind_retargeter(clip, avatar, backend=backend, style=_STYLE)
    return cases


def measure_three_js_ms(problem: IkProblem) -> float:
    """Return the time that three.js takes to copy one frame's rotations."""
    rigs = [to_skeleton(problem.clip.rig), to_skeleton(problem.avatar)]
    task = msgspec.json.encode({"rigs": rigs, "frames": problem.clip.rotations.tolist()})
    return float(subprocess.check_output(["node", _NODE_PEERS_DIRECTORY / "copy.js"], input=task))


def main() -> None:
    """Print each case's median time for a frame, and its speed relative to placo."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "backends", nargs="*", default=["onnxruntime"], help="backends to time in addition to the default"
    )
    problem = build_problem()
    clip, avatar = problem.clip, problem.avatar
    solver_classes: dict[str, Callable[..., PeerSolver]] = {_PLACO: PlacoSolver}
    if find_spec("mink"):
        from benchmarks.mink_peer import MinkSolver

        solver_classes["mink, 3 iterations"] = MinkSolver
    cases = {name: bind_solver(create(problem.body), problem) for name, create in solver_classes.items()}
    cases |= build_signcast_cases(problem, parser.parse_args().backends)
    medians = measure_median_ms(cases, _ROUND_COUNT, FRAME_COUNT // _ROUND_COUNT)
    clip_cases: dict[str, FrameFunction] = {
        "retarget, a whole clip": lambda _: signcast.retarget(clip, avatar),
        "  styled clip": lambda _: signcast.retarget(clip, avatar, style=_STYLE),
    }
    medians |= {name: clip_ms / len(clip) for name, clip_ms in measure_median_ms(clip_cases, 3, 1).items()}
    if find_spec("dex_retargeting"):  # Its Pinocchio cannot be imported in the same process as placo.
        output = subprocess.check_output([sys.executable, "-m", "benchmarks.dex_peer"])
        medians["dex-retargeting, two hands"] = float(output.split()[-1])
    if shutil.which("node") and (_NODE_PEERS_DIRECTORY / "node_modules").exists():
        medians["three.js, copying"] = measure_three_js_ms(problem)
    print(f"{'':28}{'ms a frame':>12}{'x placo':>10}{'residual, mm':>14}")
    for name, median in medians.items():
        row = f"{name:28}{median:12.3f}{medians[_PLACO] / median:10.2f}"
        if name in solver_classes:
            row += f"{measure_residual_mm(solver_classes[name](problem.body), problem.targets):14.3f}"
        print(row)
    print(f"placo could serve {1000 / FPS / medians[_PLACO]:.1f} streams on a core")


if __name__ == "__main__":
    main()
