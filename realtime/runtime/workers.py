"""Runs slow jobs in worker processes, since a thread would hold the GIL and delay every stream.

Each `JobQueue` runs one job at a time, and none waits for another. One worker stays resident; more start
when queues overlap, and exit when idle.
"""

import asyncio
import atexit
import logging
import math
import pickle
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from enum import Enum
from functools import cache
from importlib import import_module
from queue import SimpleQueue
from typing import Any

from realtime.protocols.types import StreamError
from realtime.runtime import clock
from realtime.runtime.worker_priority import WorkerPriority
from realtime.runtime.worker_process import WorkerProcess

log = logging.getLogger("signcast")

JOB_TIMEOUT_SECONDS = 120.0
STALL_TIMEOUT_SECONDS = 5.0
"""A worker that has a job and consumes no CPU time for this long is killed."""
STALL_WARNING_SECONDS = 1.0
IDLE_TIMEOUT_SECONDS = 10.0
MAX_IDLE_RESIDENT_BYTES = 56 * 2**20
"""The last worker is replaced if a job has left it larger than this."""
_POLL_INTERVAL_SECONDS = 0.25
_MAX_ATTEMPTS = 2

type _Job = tuple[Future[Any], Callable[..., Any], tuple[Any, ...]]


class JobQueue(Enum):
    """A FIFO queue of jobs. The value describes them in messages."""

    FRAMES = "decoding frames"
    SIGNS = "preparing a sign"
    SMALL_SETUP = "fitting a rig"
    LARGE_SETUP = "fitting a large rig or encoding a style"


@dataclass(eq=False)
class _Worker:
    process: WorkerProcess
    queue: JobQueue | None = None
    """The queue of its current or latest job."""
    is_busy: bool = False
    changed_at: float = field(default_factory=clock.now)
    """When `is_busy` last changed."""
    stall_seconds: float = 0.0
    is_timed_out: bool = False
    is_starved: bool = False


class WorkerPool:
    """Thread-safe, and independent of any event loop. Its threads run until the interpreter exits."""

    def __init__(self) -> None:
        self._lock, self.priority = threading.Lock(), WorkerPriority()
        self._preloaded_modules: tuple[str, ...] = ("realtime.transports.hello_parser",)
        self._workers = [_Worker(WorkerProcess(self._preloaded_modules))]
        self._queues: dict[JobQueue, SimpleQueue[_Job]] = {queue: SimpleQueue() for queue in JobQueue}
        for queue in JobQueue:
            threading.Thread(target=self._serve_queue, args=(queue,), name=queue.name, daemon=True).start()
        threading.Thread(target=self._supervise_workers, name="signcast-supervisor", daemon=True).start()
        atexit.register(self._close_workers)

    @property
    def pids(self) -> list[int]:
        """The process IDs of the current workers."""
        return [worker.process.pid for worker in self._workers]

    def submit[Result](self, queue: JobQueue, function: Callable[..., Result], *args: Any) -> Future[Result]:
        """Append `function(*args)` to `queue`. See `run_in_worker`."""
        future: Future[Result] = Future()
        self._queues[queue].put((future, function, args))
        return future

    def preload_module(self, name: str) -> None:
        """Import the module `name` in an idle worker and in every later one, so that no job waits for it."""
        if name not in self._preloaded_modules:
            self._preloaded_modules += (name,)
            self.submit(JobQueue.SIGNS, _import_module, name)

    def get_health_error(self) -> str | None:
        """Describe a worker that is currently stalled on a job, if there is one."""
        for worker in self._workers:
            if worker.is_busy and worker.queue and worker.stall_seconds > STALL_WARNING_SECONDS:
                return f"a worker process has stalled for {worker.stall_seconds:.1f} s {worker.queue.value}"
        return None

    def _serve_queue(self, queue: JobQueue) -> None:
        while True:
            self._complete_job(queue, *self._queues[queue].get())

    def _complete_job(
        self, queue: JobQueue, future: Future[Any], function: Callable[..., Any], args: tuple[Any, ...]
    ) -> None:
        if future.set_running_or_notify_cancel():
            try:
                result, error = self._run_job(queue, pickle.dumps((function, args)))
            except Exception as failure:
                result, error = None, failure.with_traceback(None)
            if error:
                future.set_exception(error)
            else:
                future.set_result(result)

    def _run_job(self, queue: JobQueue, job: bytes) -> tuple[Any, Exception | None]:
        is_retry, failure_count = False, 0
        while failure_count < _MAX_ATTEMPTS:
            try:
                worker = self._acquire_worker(queue, is_retry)
            except OSError as error:
                raise StreamError(f"the server cannot start a worker process: {error.strerror}") from None
            is_reusable = False
            try:
                reply = worker.process.run_job(job)
                is_reusable = True
                return reply
            except ChildProcessError:
                is_retry = True
                if worker.is_starved and not worker.is_timed_out:
                    log.warning(
                        "Replacing worker process %d: it starved at idle priority", worker.process.pid
                    )
                    continue
                failure_count += 1
                if worker.is_timed_out:
                    cause = f"exceeded the timeout of {JOB_TIMEOUT_SECONDS:g} s"
                elif worker.stall_seconds > STALL_TIMEOUT_SECONDS:
                    cause = f"stalled for {STALL_TIMEOUT_SECONDS:g} s"
                else:
                    cause = "exited, possibly out of memory,"
                log.error("Replacing worker process %d: it %s %s", worker.process.pid, cause, queue.value)
                if worker.is_timed_out:  # A retry would time out too.
                    break
            finally:
                self._release_worker(worker, is_reusable)
        raise StreamError(f"the server's worker process {cause} {queue.value}")

    def _acquire_worker(self, queue: JobQueue, is_retry: bool) -> _Worker:
        with self._lock:
            # A worker that decodes frames is reserved for them: starting another would stall their streams.
            available = [
                worker
                for worker in self._workers
                if not worker.is_busy and (worker.queue is not JobQueue.FRAMES or queue is JobQueue.FRAMES)
            ]
            worker = max(available, key=lambda worker: worker.queue is queue, default=None)
            if worker is None or is_retry:  # Whatever broke one worker may have broken the idle ones.
                worker = self._start_worker()
            elif queue is JobQueue.LARGE_SETUP and len(self._workers) == 1:
                self._start_worker()  # The job may take seconds, so prepare a spare for the other queues.
            worker.process.reset_stall_timer()
            worker.queue, worker.is_busy, worker.changed_at = queue, True, clock.now()
            return worker

    def _release_worker(self, worker: _Worker, is_reusable: bool) -> None:
        with self._lock:
            worker.is_busy, worker.changed_at, worker.stall_seconds = False, clock.now(), 0.0
            if not is_reusable:
                self._remove_worker(worker)

    def _start_worker(self) -> _Worker:
        # The list is replaced, not mutated, so that readers need no lock.
        self._workers = [*self._workers, worker := _Worker(WorkerProcess(self._preloaded_modules))]
        if self.priority.is_idle:
            worker.process.set_idle_policy()
        return worker

    def _remove_worker(self, worker: _Worker) -> None:
        self._workers = [other for other in self._workers if other is not worker]
        worker.process.close()

    def _supervise_workers(self) -> None:
        while True:
            time.sleep(_POLL_INTERVAL_SECONDS)
            with self._lock:
                self._update_priorities()
                for worker in self._workers:
                    self._check_timeouts(worker)
                try:
                    if not self._workers:
                        self._start_worker()
                except OSError as error:
                    log.error("Cannot start a worker process: %s", error)

    def _update_priorities(self) -> None:
        progress_times = (worker.process.had_spare_time_at for worker in self._workers)
        self.priority.sample_cores(max(progress_times, default=-math.inf))
        for worker in self._workers:
            if self.priority.is_idle:
                worker.process.set_idle_policy()
            elif worker.process.has_idle_policy and not worker.is_busy:
                self._remove_worker(worker)

    def _check_timeouts(self, worker: _Worker) -> None:
        elapsed_seconds = clock.now() - worker.changed_at
        if worker.is_busy:
            worker.stall_seconds = worker.process.measure_stall_seconds()
            worker.is_timed_out = elapsed_seconds > JOB_TIMEOUT_SECONDS
            if worker.process.is_starved:
                worker.is_starved = True
                self.priority.record_starvation()
            if worker.is_timed_out or worker.is_starved or worker.stall_seconds > STALL_TIMEOUT_SECONDS:
                worker.process.kill()
        elif elapsed_seconds > IDLE_TIMEOUT_SECONDS:
            if len(self._workers) > 1 or worker.process.measure_resident_bytes() > MAX_IDLE_RESIDENT_BYTES:
                self._remove_worker(worker)
            else:
                worker.queue, worker.changed_at = None, clock.now()

    def _close_workers(self) -> None:
        self._lock.acquire()  # Never released, so that no worker starts during interpreter shutdown.
        for worker in self._workers:
            if worker.is_busy:
                worker.process.kill()
            else:
                worker.process.close()


def _import_module(name: str) -> None:
    import_module(name)  # A module cannot be pickled, so it is not returned.


@cache
def get_worker_pool() -> WorkerPool:
    """Return this process's pool. The first call starts its resident worker."""
    return WorkerPool()


async def run_in_worker[*Args, Result](
    queue: JobQueue, function: Callable[[*Args], Result], *args: *Args
) -> Result:
    """Return `function(*args)`, computed in a worker process after the earlier jobs of `queue`.

    The function, its arguments and its result are pickled; no pickle comes from the network. If the worker
    exits or stalls, the job is retried once in a new one.

    Raises:
        StreamError: the job timed out, or both attempts failed.
    """
    return await asyncio.wrap_future(get_worker_pool().submit(queue, function, *args))
