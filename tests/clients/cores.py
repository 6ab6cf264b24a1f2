"""Runs the C#, C++ and web clients as subprocesses, with characters in each engine's axes."""

import json
import queue
import subprocess
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from tests.support.toolchains import ROOT, require_tool

HARNESS_DIRECTORY = Path(__file__).parent / "harnesses"
NEWTONSOFT_PATH = Path("/usr/lib/cli/Newtonsoft.Json-5.0/Newtonsoft.Json.dll")


@dataclass(frozen=True)
class AxisConversion:
    """A change of basis by a (3, 3) `matrix`, which may mirror and scale."""

    matrix: np.ndarray

    def convert_positions(self, positions):
        return np.asarray(positions) @ self.matrix.T

    def convert_rotations(self, rotations):
        matrices = Rotation.from_quat(rotations).as_matrix()
        return Rotation.from_matrix(self.matrix @ matrices @ np.linalg.inv(self.matrix)).as_quat()


# From glTF to engine axes. Unity's is UniVRM 0.x's Z mirror, which differs from the client's wire mirror.
IMPORT_CONVERSIONS = {
    "csharp": AxisConversion(np.diag([1.0, 1, -1])),
    "cpp": AxisConversion(100 * np.eye(3)[[0, 2, 1]]),
    "web": AxisConversion(np.eye(3)),
}
WIRE_CONVERSIONS = {
    "csharp": AxisConversion(np.diag([-1.0, 1, 1])),
    "cpp": AxisConversion(np.diag([1.0, -1, 1])),
    "web": AxisConversion(np.eye(3)),
}


def restrict_to_language(language):
    """Return a mark that runs a test with only the client for `language`."""
    return pytest.mark.parametrize("harness", [language], indirect=True)


def compile_csharp(sources, output_directory):
    """Compile `sources` into a program in `output_directory`, and return its command line."""
    require_tool("Debian's mono-mcs and libnewtonsoft-json5.0-cil", "mcs", NEWTONSOFT_PATH)
    program = output_directory / "harness.exe"
    options = ["-warnaserror", "-r:System.Numerics", f"-r:{NEWTONSOFT_PATH}", f"-out:{program}"]
    subprocess.run(["mcs", *options, *sources], check=True)
    return ["mono", program]


def build_harness(language, output_directory):
    """Compile the harness for `language` into `output_directory`, and return its command line."""
    if language == "web":
        require_tool("npm, with which `make test` installs the web client", ROOT / "clients/web/node_modules")
        return ["node", HARNESS_DIRECTORY / "harness.js"]
    if language == "csharp":
        sources = [*(ROOT / "clients/unity/Runtime/Core").glob("*.cs"), HARNESS_DIRECTORY / "Harness.cs"]
        return compile_csharp(sources, output_directory)
    headers = Path("/usr/include/rapidjson"), Path("/usr/include/libwebsockets.h")
    require_tool("g++, and Debian's rapidjson-dev and libwebsockets-dev", "g++", *headers)
    options = ["-std=c++17", "-O1", "-Wall", "-Wextra", "-Wshadow", "-Werror", "-fno-exceptions", "-fno-rtti"]
    include_directory = ROOT / "clients/unreal/Source/Signcast/Private/Portable"
    command = [
        "g++",
        *options,
        "-I",
        include_directory,
        HARNESS_DIRECTORY / "harness.cpp",
        "-lwebsockets",
        "-o",
        output_directory / "harness",
    ]
    subprocess.run(command, check=True)
    return [output_directory / "harness"]


class HarnessProcess:
    """A running harness, which exchanges JSON lines over stdin and stdout."""

    def __init__(self, language, process):
        self.language, self.axes, self._process = language, IMPORT_CONVERSIONS[language], process
        self.received_messages, self._lines = [], queue.Queue()
        threading.Thread(target=lambda: [*map(self._lines.put, process.stdout)], daemon=True).start()

    def send_command(self, action, **fields):
        print(
            json.dumps({"action": action, **fields}, default=np.ndarray.tolist),
            file=self._process.stdin,
            flush=True,
        )

    def wait_for_message(self, message_type, **fields):
        """Return the next message that has `message_type` and all of `fields`."""
        deadline = time.monotonic() + 120  # Declaring a dense mesh takes Mono about 7 CPU-seconds.
        while True:
            try:
                message = json.loads(self._lines.get(timeout=max(deadline - time.monotonic(), 0)))
            except queue.Empty:
                pytest.fail(f"timeout; the last messages were {str(self.received_messages[-8:])[-1000:]}")
            self.received_messages.append(message)
            if message.items() >= {"type": message_type, **fields}.items():
                return message

    def request_pose(self, action, **fields):
        self.send_command(action, **fields)
        return self.wait_for_message("pose")

    def connect(self, url, rig, **fields):
        """Connect to `url` with `rig` as the character, and return the declaration as JSON text."""
        transforms = (
            self.axes.convert_positions(rig.rest_positions),
            self.axes.convert_rotations(rig.rest_world_rotations),
        )
        joints = zip(rig.names, rig.parents, *transforms, strict=True)
        vertices = zip(
            self.axes.convert_positions(rig.mesh.vertices), *rig.mesh.find_dominant_joints(4), strict=True
        )
        self.send_command(
            "connect",
            url=url,
            joints=[
                dict(zip(("name", "parent", "position", "rotation"), row, strict=True)) for row in joints
            ],
            vertices=[dict(zip(("position", "joints", "weights"), row, strict=True)) for row in vertices],
            triangles=rig.mesh.triangles[:, :: -1 if self.language == "csharp" else 1],
            **{"face": [], "deltas": [], "token": None} | fields,
        )
        return self.wait_for_message("declared")["json"]

    def compute_fingertip_positions(self, rig, pose):
        """Return the (fingertips, 3) world positions for `pose`, in the engine's axes and units."""
        offsets, world_rotations, world_positions = self.axes.convert_positions(rig.offsets), [], []
        for parent, offset, local_rotation in zip(
            rig.parents, offsets, Rotation.from_quat(pose["rotations"]), strict=True
        ):
            world_rotations.append(
                world_rotations[parent] * local_rotation if parent >= 0 else local_rotation
            )
            world_positions.append(
                world_positions[parent] + world_rotations[parent].apply(offset) if parent >= 0 else offset
            )
        translation = pose["root"] - world_positions[rig.bones["hips"]]
        return np.array(
            [
                world_positions[joint]
                + world_rotations[joint].apply(self.axes.convert_positions(tip))
                + translation
                for joint, tip in rig.tips.values()
            ]
        )


@contextmanager
def run_harness(language, command):
    """Start `command`, yield its HarnessProcess, and kill it on exit."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, encoding="utf-8", **pipes) as process:
        try:
            yield HarnessProcess(language, process)
        finally:
            process.kill()


def send_static_pose(core, source, rotations, root, face=None):
    """Send one pose for longer than the blend out of idle motion, and return the client's displayed pose."""
    for frame in range(60):
        source.send(frame / 60, rotations, root, face)
        time.sleep(1 / 60)
    return core.request_pose("pose")


def receive_final_frame(receiver, utterance_id):
    """Return the last frame of the utterance `utterance_id`: the one with its "finished" marker."""
    for frame in iter(lambda: receiver.receive(10), None):
        if ("finished", utterance_id) in [marker[1:] for marker in frame.markers]:
            return frame
    raise AssertionError(f"the stream ended before the utterance {utterance_id!r} finished")
