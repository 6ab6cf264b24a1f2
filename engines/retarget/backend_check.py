"""The start-up check of a GPU backend: the whole pipeline on generated signing, against ONNX Runtime."""

from collections.abc import Iterator, Sequence

import numpy as np

from engines.backends.gpu.runner import BATCH_SIZES
from engines.backends.interface import Backend
from engines.backends.onnx_runtime import OnnxRuntimeBackend
from engines.common.errors import BackendError
from engines.common.types import Array
from engines.motion import quaternion as quat
from engines.motion.rig import Rig
from engines.procedural.bodies import AVATAR, SIGNER, build_rig
from engines.procedural.signing import generate_clip
from engines.retarget.frame_stages import JOINT_CAPACITIES
from engines.retarget.pipeline import FramePipeline, retarget_batch

TOLERANCE_DEGREES = {"fp32": 0.1, "fp16": 1.0}
_STREAM_COUNTS = (BATCH_SIZES[0], *(size + 1 for size in BATCH_SIZES[:-1]))  # One for each batch size.
_EXCERPT_COUNT, _FRAME_COUNT = 7, 3
_STYLE = "emphatic"


def check_backend(backend: Backend, precision: str) -> float:
    """Run every model on `backend` at every batch size, and return the largest error in degrees.

    Raises:
        BackendError: the error exceeds the tolerance for `precision`.
    """
    max_error, tolerance = 0.0, TOLERANCE_DEGREES[precision]
    for error in _measure_errors(backend):
        if not error <= tolerance:
            raise BackendError(
                f"its output is {error:.3g}° from the reference, and {precision} allows {tolerance}°"
            )
        max_error = max(max_error, error)
    return max_error


def _measure_errors(backend: Backend) -> Iterator[float]:
    reference = OnnxRuntimeBackend(backend.weights, backend.style_weights)
    signer, avatar = build_rig(SIGNER), build_rig(AVATAR)
    # Each of these joint counts needs the next larger adapter graphs.
    cases = [(0, None), (0, _STYLE), *((capacity + 1, None) for capacity in [*JOINT_CAPACITIES][:-1])]
    clip = generate_clip(signer, seed=1, sign_count=4)
    starts = np.linspace(0, len(clip), _EXCERPT_COUNT + 2, dtype=int)[1:-1]
    indices = np.arange(_FRAME_COUNT)[:, None] + starts
    for joint_count, style in cases:
        rigs = _add_leaf_joints(signer, joint_count), _add_leaf_joints(avatar, joint_count)
        rotations = np.tile(rigs[0].rest_rotations, (*indices.shape, 1, 1))
        rotations[:, :, : len(signer)] = clip.rotations[indices]
        frames = np.concatenate([clip.root[indices], rotations.reshape(*indices.shape, -1)], axis=-1)
        pipelines = [FramePipeline(*rigs, backend=reference, style=style) for _ in starts]
        expected = _run_frames(pipelines, frames, 1 / clip.fps)
        pipelines = [FramePipeline(*rigs, backend=backend, style=style) for _ in range(max(_STREAM_COUNTS))]
        for stream_count in _STREAM_COUNTS:
            excerpts = np.arange(stream_count) % _EXCERPT_COUNT
            actual = _run_frames(pipelines[:stream_count], frames[:, excerpts], 1 / clip.fps)
            yield _compute_error_degrees(actual, expected[:, excerpts])


def _add_leaf_joints(rig: Rig, joint_count: int) -> Rig:
    """Return `rig`, with children of its root added until it has at least `joint_count` joints."""
    if (added_count := joint_count - len(rig)) <= 0:
        return rig
    names = [*rig.names, *(f"leaf{index}" for index in range(added_count))]
    offsets = np.pad(rig.offsets, ((0, added_count), (0, 0)), constant_values=0.01)
    rotations = np.vstack([rig.rest_rotations, np.tile(quat.IDENTITY, (added_count, 1))])
    return Rig(names, [*rig.parents, *[0] * added_count], offsets, rotations, rig.bones, rig.ends)


def _run_frames(pipelines: Sequence[FramePipeline], frames: Array, dt: float) -> Array:
    """Return the results [frames, streams, values] of `frames`, from a reset. A non-finite result is NaN."""
    results = np.full((*frames.shape[:2], 3 + 4 * len(pipelines[0].avatar)), np.nan)
    for pipeline in pipelines:
        pipeline.reset()
    for batch, batch_results in zip(frames, results, strict=True):
        for pipeline, values in zip(pipelines, batch, strict=True):
            pipeline.write_frame(values, dt)
        retarget_batch(pipelines)
        for pipeline, result in zip(pipelines, batch_results, strict=True):
            if (values := pipeline.read_frame()) is not None:
                result[:] = values
    return results


def _compute_error_degrees(actual: Array, expected: Array) -> float:
    """Return the largest joint angle between frames. A difference in the root's position (in metres) or in
    a quaternion's length counts as that many radians."""
    rotations = [frames[..., 3:].reshape(-1, 4) for frames in (actual, expected)]
    differences = (actual - expected)[..., :3], quat.length(rotations[0]) - quat.length(rotations[1])
    errors = quat.compute_angle_degrees(*rotations), *(np.degrees(np.abs(values)) for values in differences)
    return float(np.max(np.concatenate(errors, axis=None)))
