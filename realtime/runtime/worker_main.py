"""Entry point of a worker process: runs pickled jobs from stdin and writes their results to stdout.

Keep its imports minimal, since each one adds to the resident memory of every worker.
"""

import logging
import os
import pickle
import signal
import sys
import traceback
from contextlib import suppress
from importlib import import_module
from logging.handlers import QueueHandler
from queue import SimpleQueue

import psutil

_NICENESS = getattr(psutil, "BELOW_NORMAL_PRIORITY_CLASS", 10)


def serve_jobs(preloaded_modules: list[str]) -> None:
    """Import `preloaded_modules`, report the process ID, and run jobs until the server closes the pipe.

    A job is `(function, args)`. Its reply is `(result, None)` or `(None, exception)`, followed by the list
    of its log records, which the server filters and writes.
    """
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    logging.root.addHandler(QueueHandler(records := SimpleQueue[logging.LogRecord]()))
    process = psutil.Process()
    process.nice(max(_NICENESS, process.nice()) if os.name == "posix" else _NICENESS)
    with suppress(EOFError, OSError), os.fdopen(os.dup(1), "wb") as replies:
        os.dup2(2, 1)  # A library that prints must not corrupt the replies.
        for name in preloaded_modules:
            import_module(name)
        pickle.dump(os.getpid(), replies)
        while True:
            replies.flush()
            replies.write(_run_next_job())
            pickle.dump([records.get() for _ in range(records.qsize())], replies)


def _run_next_job() -> bytes:
    function, args = pickle.load(sys.stdin.buffer)
    try:
        return pickle.dumps((function(*args), None))
    except Exception as error:
        error.add_note(f"In the worker process:\n{traceback.format_exc()}")
        return pickle.dumps((None, error))


if __name__ == "__main__":
    serve_jobs(sys.argv[1:])
