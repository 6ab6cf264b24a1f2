"""Retargets clip files, in this process or in a pool of worker processes."""

import logging
import multiprocessing
import os
import signal
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from engines.backends.interface import Backend
from engines.common.errors import SigncastError
from engines.formats.clip_search import find_clips
from engines.formats.ignored_content import format_names
from engines.formats.registry import ClipReader, save
from engines.motion.clip import Clip
from engines.retarget.face_coverage import FaceCoverage, list_moving_curves
from engines.retarget.pipeline import precompile_graphs

log = logging.getLogger("signcast")
MAX_DEFAULT_PROCESSES = 8
_MIN_CLIPS_PER_PROCESS = 12  # Fewer clips take less time than starting a process.


class ConversionJob(NamedTuple):
    """A clip file to read, and the file to write the result to."""

    input_path: Path
    output_path: Path


@dataclass(frozen=True)
class ClipConverter:
    """Reads a file with `read_clip`, applies `retarget_clip`, which runs on `backend`, and saves it."""

    read_clip: ClipReader
    retarget_clip: Callable[[Clip], Clip]
    backend: Backend

    def convert_file(self, job: ConversionJob, create_directory: bool = True) -> str | None:
        """Run `job`, and return None or an error message. `create_directory` creates the output's parents."""
        try:
            result = self.retarget_clip(clip := self.read_clip(job.input_path))
            if create_directory:
                job.output_path.parent.mkdir(parents=True, exist_ok=True)
            save(result, job.output_path)
        except (SigncastError, OSError) as error:
            return str(error) if str(job.input_path) in str(error) else f"{job.input_path}: {error}"
        _report_lost_face_motion(job, clip, result)
        return None


def _report_lost_face_motion(job: ConversionJob, clip: Clip, result: Clip) -> None:
    """Log the moving face curves of `clip` that are not in the file written for its `result`."""
    suffix = job.output_path.suffix.lower()
    if suffix == ".bvh" and list_moving_curves(result):
        log.warning("%s: BVH stores no face curves; write .glb or .vrma to keep the face", job.input_path)
    elif result.rig.face_names or suffix == ".glb":  # Otherwise the file has the source's curves unchanged.
        coverage = FaceCoverage().add_clip(clip, result.rig)
        if names := coverage.list_lost_curves():
            log.warning(
                "%s: %.0f%% of the face motion reaches the avatar, which has no match for %s (see `inspect`)",
                *(job.input_path, 100 * (coverage.compute_fractions()["all"] or 0), format_names(names)),
            )


def plan_jobs(
    input_paths: Sequence[Path], output_directory: Path, suffix: str, avatar_path: Path
) -> list[ConversionJob]:
    """Return a job for each clip in `input_paths`, which are files or directories.

    Each output has `suffix`, and its clip's relative path under `output_directory`. A directory search
    skips `avatar_path`. Raise SigncastError if two clips would have the same output.
    """
    jobs: dict[str, ConversionJob] = {}
    for input_path in input_paths:
        for clip_path in find_clips(input_path):
            if clip_path != input_path and clip_path.resolve() == avatar_path.resolve():
                continue
            relative_path = clip_path.relative_to(input_path if input_path.is_dir() else input_path.parent)
            job = ConversionJob(clip_path, output_directory / relative_path.with_suffix(suffix))
            # Many file systems are case-insensitive.
            if (first_job := jobs.setdefault(str(job.output_path).casefold(), job)) is not job:
                raise SigncastError(
                    f"{clip_path} and {first_job.input_path} would both be written as {job.output_path}"
                )
    return [*jobs.values()]


def convert_files(
    create_converter: Callable[[], ClipConverter], jobs: Sequence[ConversionJob], process_count: int | None
) -> Generator[str | None]:
    """Run `jobs`, and yield each one's error message or None, in order.

    Args:
        create_converter: called in this process and in each worker, so it must be picklable.
        process_count: by default, one per available CPU, up to `MAX_DEFAULT_PROCESSES`.
    """
    converter = create_converter()
    process_count = process_count or min(
        os.process_cpu_count() or 1, MAX_DEFAULT_PROCESSES, len(jobs) // _MIN_CLIPS_PER_PROCESS
    )
    if process_count < 2:
        yield from map(converter.convert_file, jobs)
        return
    precompile_graphs(converter.backend)  # Otherwise every worker would compile them on a cache miss.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # For the workers, which already use every core.
    context = multiprocessing.get_context("spawn")
    pool = ProcessPoolExecutor(process_count, context, _initialize_worker, (create_converter,))
    try:
        yield from pool.map(_run_job, jobs)
    except BrokenProcessPool:
        raise SigncastError("a worker process exited, possibly out of memory: try --jobs 1") from None
    finally:
        pool.shutdown(cancel_futures=True)


_worker_converter: ClipConverter


def _initialize_worker(create_converter: Callable[[], ClipConverter]) -> None:
    global _worker_converter
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent stops the workers between clips.
    _worker_converter = create_converter()


def _run_job(job: ConversionJob) -> str | None:
    return _worker_converter.convert_file(job)
