"""Runs `signcast serve` as a child process."""

import os
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from realtime.protocols.types import StreamError


class ServerProcess(NamedTuple):
    """A running server, and the ports that it listens on."""

    process: subprocess.Popen[str]
    port: int
    osc_ports: list[int]


@contextmanager
def run_server_process(*arguments: object, working_directory: Path | None = None) -> Iterator[ServerProcess]:
    """Yield a server on loopback, started with `arguments` and no `SIGNCAST_*` variables; then stop it.

    If `working_directory` is a checkout of Signcast, the server runs that checkout's code.
    """
    command = [sys.executable, "-m", "signcast", "serve", "--port=0", "--log-level=error"]
    command += map(str, arguments)
    environment = {name: value for name, value in os.environ.items() if not name.startswith("SIGNCAST_")}
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, env=environment, cwd=working_directory
    ) as process:
        try:
            assert process.stdout
            banner = "".join(takewhile(str.strip, process.stdout))
            if not (match := re.search(r":(\d+)/", banner)):
                raise StreamError("the server did not start")
            yield ServerProcess(process, int(match[1]), [*map(int, re.findall(r"UDP port (\d+)", banner))])
        finally:
            process.terminate()
