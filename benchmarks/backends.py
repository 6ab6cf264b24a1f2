"""Times the whole pipeline by batch size, on the CPU backends and on the GPU backends that are named.

A batch's time includes writing each stream's frame and reading its result.
"""

import argparse
import time
from functools import partial

import numpy as np

from benchmarks.timing import measure_median_ms
from engines.backends.gpu.factory import GPU_NAMES
from engines.backends.gpu.runner import BATCH_SIZES, GpuBackend
from engines.backends.interface import Backend
from engines.common.types import Array
from engines.procedural.bodies import AVATAR, SIGNER, build_rig
from engines.procedural.signing import generate_clip
from engines.retarget.backend_selection import PRECISIONS, Name, load_backend
from engines.retarget.pipeline import FramePipeline, retarget_batch


def run_batch(pipelines: list[FramePipeline], frames: Array, frame_index: int) -> None:
    """Compute one frame for each of `pipelines`, each from its own position in `frames`."""
    for offset, pipeline in enumerate(pipelines):
        pipeline.write_frame(frames[(frame_index + offset) % len(frames)], 1 / 60)
    retarget_batch(pipelines)
    for pipeline in pipelines:
        pipeline.read_frame()


def load_backends(gpu_names: list[Name]) -> dict[str, Backend]:
    """Return each backend by its column heading, and print how each GPU backend started."""
    backends = {"onnxruntime": load_backend(name="onnxruntime"), "onnx": load_backend()}
    for name in gpu_names:
        for precision in ("fp32",) if name == "tensorrt-rtx" else PRECISIONS:
            start_time = time.perf_counter()
            backend = backends[f"{name} {precision}"] = load_backend(name=name, precision=precision)
            seconds = time.perf_counter() - start_time
            assert isinstance(backend, GpuBackend)
            print(
                f"{name} {precision} on {backend.device.name}: started in {seconds:.1f} s,"
                f" within {backend.error_degrees:.4f}° of the reference"
            )
    return backends


def main() -> None:
    """Print one table without a style and one with."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gpu_names", nargs="*", choices=GPU_NAMES)
    backends = load_backends(parser.parse_args().gpu_names)
    clip, avatar = generate_clip(build_rig(SIGNER), seed=1), build_rig(AVATAR)
    frames = np.hstack([clip.root, clip.rotations.reshape(len(clip), -1)], dtype=np.float32)
    for style in (None, "emphatic"):
        print(f"{'styled, ms' if style else 'unstyled, ms':14}" + "".join(f"{name:>19}" for name in backends))
        streams = {
            name: [
                FramePipeline(clip.rig, avatar, backend=backend, style=style) for _ in range(BATCH_SIZES[-1])
            ]
            for name, backend in backends.items()
        }
        for size in (1, *BATCH_SIZES):
            cases = {
                name: partial(run_batch, pipelines[:size], frames) for name, pipelines in streams.items()
            }
            times = measure_median_ms(cases, round_count=3, frame_count=10)
            print(f"{f'batch {size}':14}" + "".join(f"{ms:19.3f}" for ms in times.values()))


if __name__ == "__main__":
    main()
