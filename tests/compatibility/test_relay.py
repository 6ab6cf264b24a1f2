"""The relay's device names and JSON keys, and calibration files, through `signcast relay`."""

import json
import socket
import time
from contextlib import suppress

import numpy as np
import pytest

import signcast
from tests.compatibility.support import (
    FIXTURE_DIRECTORY,
    POSITION_TOLERANCE_METRES,
    ROTATION_TOLERANCE_DEGREES,
    TIMEOUT_SECONDS,
    compute_max_angle_degrees,
    read_until,
    start_process,
)

# The relay's arguments, and the file that holds the device's datagram.
CASES = {
    "landmarks": (["landmarks"], "landmarks.json"),
    "rokoko": (["rokoko", "--actor=Signer"], "rokoko.json"),
    "calibrated": (["rokoko", f"--calibration={FIXTURE_DIRECTORY / 'calibration.json'}"], "rokoko.json"),
}
SETTLING_FRAME_COUNT = 20


def relay_static_pose(url, case):
    """Repeat the datagram of `case` at 60 fps, and return the settled frame and its tracking states."""
    arguments, file_name = CASES[case]
    datagram = json.loads((FIXTURE_DIRECTORY / file_name).read_text())
    with (
        start_process("relay", *arguments, "--port=0", f"--url={url}") as process,
        signcast.Receiver(url) as receiver,
        socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as device,
    ):
        port = int(read_until(process, r"UDP port (\d+)")[1])
        start_time, live_count = time.monotonic(), 0
        while live_count < SETTLING_FRAME_COUNT:
            elapsed = time.monotonic() - start_time
            assert elapsed < TIMEOUT_SECONDS
            if "scene" in datagram:
                datagram["scene"]["timestamp"] = elapsed
            else:
                datagram["time"] = elapsed
            device.sendto(json.dumps(datagram).encode(), ("127.0.0.1", port))
            time.sleep(1 / 60)
            with suppress(TimeoutError):
                while live_count < SETTLING_FRAME_COUNT:
                    frame = receiver.receive(timeout=0.001)
                    live_count = live_count + 1 if frame.state == "live" else 0
        return frame, receiver.tracking


@pytest.mark.parametrize("case", CASES)
def test_relay_gives_the_release_pose(case, endpoint):
    frame, tracking = relay_static_pose(endpoint.get_stream_url(case), case)
    with np.load(FIXTURE_DIRECTORY / "relayed.expected.npz") as expected:
        assert (
            compute_max_angle_degrees(frame.rotations, expected[f"{case}.rotations"])
            < ROTATION_TOLERANCE_DEGREES
        )
        assert frame.root == pytest.approx(expected[f"{case}.root"], abs=POSITION_TOLERANCE_METRES)
    assert (tracking["leftHand"], tracking["rightHand"]) == ("live", "live")
    assert "jawOpen" in (*frame.face.names, *frame.face.lost)


@pytest.mark.parametrize("body", ["vmc,port=0", "axis,port=0,actor=Signer,offset-ms=5,order=YXZ,fps=60"])
def test_device_kinds_and_options(body, endpoint):
    devices = body, "--hands=xsens,port=0", "--face=livelink-face,port=0"
    with start_process("relay", *devices, f"--url={endpoint.get_stream_url('devices')}") as process:
        kinds = [read_until(process, r"(\S+) on UDP port")[1] for _ in devices]
    assert kinds == [body.partition(",")[0], "xsens", "livelink-face"]
