"""Helpers that reach Signcast only through its command line, sockets and files."""

import json
import os
import re
import subprocess
import sys
import threading
import time
import urllib.request
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from websockets.sync.client import connect

REPOSITORY_ROOT = Path(__file__).parents[2]
FIXTURE_DIRECTORY = Path(__file__).parent / "fixtures"
SIGNCAST_COMMAND = (sys.executable, "-m", "signcast")
TIMEOUT_SECONDS = 60
PROCESS_TIMEOUT_SECONDS = 300
ROTATION_TOLERANCE_DEGREES = 0.05
POSITION_TOLERANCE_METRES = 1e-4


def compute_max_angle_degrees(actual, expected):
    """Return the largest angle between corresponding quaternions of two [..., 4] arrays."""
    actual, expected = np.asarray(actual, float), np.asarray(expected, float)
    assert actual.shape == expected.shape
    chords = np.minimum(*(np.linalg.norm(actual - sign * expected, axis=-1) for sign in (1, -1)))
    return float(np.degrees(4 * np.arcsin(chords.max() / 2)))


def find_missing(expected_names, actual_names):
    """Return the whitespace-separated `expected_names` that are not in `actual_names`."""
    return sorted(set(expected_names.split()) - set(actual_names))


@contextmanager
def start_process(*arguments, command=SIGNCAST_COMMAND, environment=None):
    """Yield a process with stderr merged into stdout; kill it on exit or after the process timeout."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("SIGNCAST_")}
    with subprocess.Popen(
        [*command, *map(str, arguments)],
        cwd=REPOSITORY_ROOT,
        env=inherited | {"NO_COLOR": "1"} | (environment or {}),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        watchdog = threading.Timer(PROCESS_TIMEOUT_SECONDS, process.kill)
        watchdog.start()
        try:
            yield process
        finally:
            watchdog.cancel()
            process.kill()


def read_until(process, pattern):
    """Read `process`'s output up to the first line that matches `pattern`, and return the match."""
    lines = []
    for line in process.stdout:
        if match := re.search(pattern, line):
            return match
        lines.append(line)
    raise AssertionError(f"the process exited without printing {pattern!r}:\n{''.join(lines)}")


def run_command(*arguments):
    """Run `signcast` with `arguments`, check that it exits with 0, and return its stdout."""
    command = [*SIGNCAST_COMMAND, *map(str, arguments)]
    result = subprocess.run(
        command, cwd=REPOSITORY_ROOT, capture_output=True, text=True, timeout=PROCESS_TIMEOUT_SECONDS
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


@dataclass
class ServerEndpoint:
    """The loopback ports of a running `signcast serve`."""

    port: int
    osc_port: int | None

    def get_stream_url(self, stream):
        return f"ws://127.0.0.1:{self.port}/streams/{stream}"

    def fetch_text(self, path, token=None):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        opener.addheaders = [("Authorization", f"Bearer {token}")] if token else []
        with opener.open(f"http://127.0.0.1:{self.port}{path}", timeout=TIMEOUT_SECONDS) as response:
            return response.read().decode(errors="replace")

    @contextmanager
    def open_session(self, stream, role, **fields):
        """Yield a WebSocket whose hello, of type `role` with `fields`, was answered with `ready`."""
        with connect(self.get_stream_url(stream), proxy=None, max_queue=None) as websocket:
            send_json(websocket, type=role, version=1, **fields)
            receive_until(websocket, type="ready")
            yield websocket


@contextmanager
def start_server(*arguments, subcommand=("serve",), has_osc=False, **process_options):
    """Yield the endpoint of `signcast serve` with `arguments`, and stop it with SIGTERM."""
    with start_process(*subcommand, *arguments, **process_options) as process:
        port = int(read_until(process, r"ws://127\.0\.0\.1:(\d+)/streams/default")[1])
        yield ServerEndpoint(port, int(read_until(process, r"UDP port (\d+)")[1]) if has_osc else None)
        process.terminate()
        process.wait(TIMEOUT_SECONDS)


def send_json(websocket, **fields):
    websocket.send(json.dumps(fields))


def receive_until(websocket, **expected_fields):
    """Return the next JSON message that has `expected_fields`. An unexpected `error` fails the test."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        if isinstance(data := websocket.recv(TIMEOUT_SECONDS), str):
            message = json.loads(data)
            if expected_fields.items() <= message.items():
                return message
            assert message["type"] != "error", message
    raise TimeoutError(f"no message with {expected_fields} within {TIMEOUT_SECONDS} s")


def receive_live_frame(receiver):
    """Return the next frame of a `signcast.Receiver` whose state is "live"."""
    while (frame := receiver.receive(timeout=TIMEOUT_SECONDS)).state != "live":
        pass
    return frame


def build_skeleton(rig):
    """Return `rig`'s joints as the WebSocket protocol's `skeleton`."""
    rows = zip(rig.names, rig.parents, rig.offsets.tolist(), rig.rest_rotations.tolist(), strict=True)
    return [dict(zip(("name", "parent", "offset", "rotation"), row, strict=True)) for row in rows]


def build_json_frames(clip, timestamps, **fields):
    """Return `clip`'s first frames as JSON frames, stamped with `timestamps`, each with `fields` too."""
    rows = zip(timestamps, clip.rotations.tolist(), clip.root.tolist(), strict=False)
    return [{"time": time, "rotations": rotations, "root": root, **fields} for time, rotations, root in rows]
