"""Times each feature through each interface that has it, on a small and a large generated input.

python -m benchmarks.interfaces [PATTERN]

CPU time is the sum over the client, the command, and the server with its workers; it omits the browser that
renders video. Elapsed time is given for cases that do not play in real time. A Python case excludes
`import signcast`, and a command includes its start-up. It needs the `video` extra, and Linux, where psutil
reports the CPU time of finished processes.
"""

import argparse
import os
import re
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

import psutil

from benchmarks.interface_files import generate_file_cases, run_command
from benchmarks.interface_inputs import LARGE, SMALL, Inputs, InterfaceCase
from benchmarks.interface_streams import StreamCases
from clients.profiler.server_process import run_server_process

_MIN_MEASURED_SECONDS = 0.3  # Another process's CPU time has a resolution of 10 ms.


def measure_cpu_seconds() -> float:
    """Return the CPU time of this process and all its descendants, running or finished."""
    current_process = psutil.Process()
    processes = (current_process, *current_process.children(recursive=True))
    return sum(sum(process.cpu_times()[:4]) for process in processes)


def measure_case(case: InterfaceCase) -> str:
    """Return the table cells of `case`: its size, and the mean CPU and elapsed time of a run in ms.

    A first run that is shorter than `_MIN_MEASURED_SECONDS` is a warm-up, and is discarded.
    """
    for min_seconds in (0, _MIN_MEASURED_SECONDS):
        start_cpu_seconds, start_time, run_count = measure_cpu_seconds(), time.perf_counter(), 0
        while not run_count or time.perf_counter() - start_time < min_seconds:
            case.operation()
            run_count += 1
        elapsed_seconds = time.perf_counter() - start_time
        if elapsed_seconds >= _MIN_MEASURED_SECONDS:
            break
    cpu_ms = (measure_cpu_seconds() - start_cpu_seconds) * 1000 / run_count
    elapsed = "" if case.is_real_time else f"{elapsed_seconds * 1000 / run_count:,.0f}"
    return f"{case.size} | {cpu_ms:,.0f} | {elapsed}"


def print_table(pairs: Iterable[tuple[InterfaceCase, InterfaceCase]]) -> None:
    """Measure the small and the large case of each of `pairs`, and print them as a Markdown row."""
    print("| Feature | Interface | Small | CPU ms | Elapsed ms | Large | CPU ms | Elapsed ms |")
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    warm_features = set()
    for small, large in pairs:
        if small.is_real_time and small.feature not in warm_features:
            warm_features.add(small.feature)
            small.operation()  # The server starts its workers and fits each rig only once.
        cells = small.feature, small.interface, measure_case(small), measure_case(large)
        print("|", " | ".join(cells), "|", flush=True)


def main() -> None:
    """Generate the inputs, start a server, and print a row for each feature and interface."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression that selects features")
    pattern = parser.parse_args().pattern
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package has its bytecode.
    run_command("--help")
    with tempfile.TemporaryDirectory() as directory:
        small, large = (
            Inputs.generate(size, Path(directory, name))
            for name, size in (("small", SMALL), ("large", LARGE))
        )
        options = [f"--avatar={inputs.avatar_path}" for inputs in (small, large)]
        options += [f"--lexicon={large.lexicon_directory}", f"--signer={small.directory / 'body.bvh'}"]
        options += [f"--vmc-in=0,stream={inputs.name}" for inputs in (small, large)]
        with run_server_process(*options, "--alphabet=asl") as server:
            small_cases, large_cases = (
                [*generate_file_cases(inputs), *StreamCases(server.port, port).generate_cases(inputs)]
                for inputs, port in zip((small, large), server.osc_ports, strict=True)
            )
            pairs = zip(small_cases, large_cases, strict=True)
            print_table(pair for pair in pairs if re.search(pattern, pair[0].feature, re.IGNORECASE))


if __name__ == "__main__":
    main()
