"""Partial senders, and devices that stream on request, drive an avatar through a relay and a server."""

import logging
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import cycle

import numpy as np
import pytest

from clients.relay import status
from engines.evaluation.metrics import JointTrajectories
from signcast import Clip, Receiver, retarget
from signcast.cli import main
from tests.support import mock_devices as devices
from tests.support import mock_partial_senders as partial
from tests.support import mock_servers as servers
from tests.support.relays import open_device, run_relay
from tests.support.rigs import slice_clip


@pytest.fixture(scope="module")
def held_sign(signing):
    """One frame of a sign, repeated, so that any received frame can be compared with it."""
    indices = np.full(40, 330)
    return replace(signing, rotations=signing.rotations[indices], root=signing.root[indices])


@pytest.fixture(scope="module")
def expected(held_sign, avatar):
    return JointTrajectories(retarget(slice_clip(held_sign, 0, 1), avatar))


@contextmanager
def stream_frames(address, frames):
    """Loop the datagram lists `frames` to `address` at 60 fps."""
    stop_event = threading.Event()

    def send_frames():
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender:
            for frame in cycle(frames):
                for datagram in frame:
                    sender.sendto(datagram, address)
                if stop_event.wait(1 / 60):
                    return

    thread = threading.Thread(target=send_frames)
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join()


def open_streaming_device(stack, kind, frames, **settings):
    device = open_device(kind, **settings)
    stack.enter_context(stream_frames(device.socket.getsockname(), frames))
    return device


def receive_avatar_frame(url, parts=("leftHand", "rightHand")):
    """Return a live frame after `parts` have been live for 15, its trajectories and the tracking states."""
    with Receiver(url) as receiver:
        live_count, deadline = 0, time.monotonic() + 20
        while live_count < 15:
            assert time.monotonic() < deadline, receiver.tracking
            frame = receiver.receive(10)
            is_live = frame.state == "live" and all(receiver.tracking.get(part) == "live" for part in parts)
            live_count = (live_count + 1) * is_live
        clip = Clip(receiver.rig, 60, frame.rotations[None], frame.root[None])
        return frame, JointTrajectories(clip), receiver.tracking


def assert_same_sign(actual, expected, compares_wrists=True):
    assert np.abs(actual.finger_directions - expected.finger_directions).mean() < 0.03
    assert not compares_wrists or np.abs(actual.wrists - expected.wrists).max() < 0.02


BODY_SENDERS = {
    "rokoko gloves": partial.encode_rokoko_glove_frames,
    "rokoko v4": partial.encode_rokoko_v4_frames,
    "axis split": lambda clip: partial.split_datagrams(devices.encode_axis_frames(clip), 1024),
    "axis text": lambda clip: partial.split_datagrams(partial.encode_axis_text_frames(clip), 1400),
}


@pytest.mark.parametrize("sender", BODY_SENDERS)
def test_unusual_sender_drives_an_avatar(url, held_sign, expected, sender):
    with ExitStack() as stack:
        device = open_streaming_device(stack, sender.split()[0], [*BODY_SENDERS[sender](held_sign)])
        stack.enter_context(run_relay(device, url=url))
        assert_same_sign(receive_avatar_frame(url)[1], expected)


def test_vmc_fingers_alone_drive_a_resting_avatar(url, held_sign, expected):
    with ExitStack() as stack:
        gloves = open_streaming_device(stack, "vmc", [*partial.encode_vmc_finger_frames(held_sign)])
        stack.enter_context(run_relay(gloves, url=url))
        _, actual, tracking = receive_avatar_frame(url)
    assert_same_sign(actual, expected, compares_wrists=False)
    assert tracking["body"] == "lost"


def test_natnet_body_and_ifacialmocap_face_drive_an_avatar(url, held_sign, expected):
    face = servers.encode_ifacialmocap_frame({"jawOpen": 40})
    with (
        servers.run_natnet_server(held_sign) as motive,
        servers.run_udp_device({servers.IFACIALMOCAP_REQUEST: face}, [face]) as phone,
        run_relay(open_device("natnet", peer=motive), face=open_device("ifacialmocap", peer=phone), url=url),
    ):
        frame, actual, _ = receive_avatar_frame(url, ["leftHand", "face"])
    assert_same_sign(actual, expected)
    assert frame.face.weights[frame.face.names.index("jawOpen")] == pytest.approx(0.4)


def find_free_port(socket_type):
    with socket.socket(socket.AF_INET, socket_type) as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def test_command_merges_vicon_with_vmc_gloves_and_a_vmc_face(url, held_sign, expected):
    """The Vicon subject's fingers are occluded and flat, and two VMC senders share a port."""
    rotations = held_sign.rotations.copy()
    rotations[:, [j for j, name in enumerate(held_sign.rig.names) if name.endswith(("al", "ate"))]] = (
        0,
        0,
        0,
        1,
    )
    indices = np.zeros(600, int)  # As a real server's, the frame numbers do not wrap while the relay starts.
    vicon_clip = replace(held_sign, rotations=rotations[indices], root=held_sign.root[indices])
    vmc_address = "127.0.0.1", find_free_port(socket.SOCK_DGRAM)
    vmc = f"vmc,port={vmc_address[1]}"
    with (
        servers.run_vicon_server([*servers.encode_vicon_frames(vicon_clip)]) as vicon,
        stream_frames(vmc_address, [*partial.encode_vmc_finger_frames(held_sign)]),
        stream_frames(vmc_address, [partial.encode_vmc_face_frame({"jawOpen": 0.25})]),
        subprocess.Popen(
            [
                *(sys.executable, "-m", "signcast", "relay", f"vicon,host=127.0.0.1:{vicon[1]}"),
                *("--hands", vmc, "--face", vmc, "--url", url),
            ],
            stderr=subprocess.PIPE,
            text=True,
        ) as process,
    ):
        try:
            frame, actual, _ = receive_avatar_frame(url, ["body", "leftHand", "rightHand", "face"])
            status_line = next(line for line in process.stderr if line.startswith("vicon: live"))
        finally:
            process.terminate()
    assert_same_sign(actual, expected)
    assert frame.face.weights[frame.face.names.index("jawOpen")] == pytest.approx(0.25)
    assert frame.timecode.startswith("10:00:00:")
    assert "; --hands vmc: live (left hand, right hand, face), " in status_line


def test_vmc_expressions_alone_drive_the_face(url, held_sign):
    with ExitStack() as stack:
        suit = open_streaming_device(stack, "axis", [*partial.encode_axis_text_frames(held_sign)])
        phone = open_streaming_device(stack, "vmc", [partial.encode_vmc_face_frame({"jawOpen": 0.5})])
        stack.enter_context(run_relay(suit, face=phone, url=url))
        frame, _, _ = receive_avatar_frame(url, ["face"])
    assert frame.face.weights[frame.face.names.index("jawOpen")] == pytest.approx(0.5)


def wait_until(predicate):
    deadline = time.monotonic() + 20
    while not predicate():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_vicon_client_connects_late_and_after_a_restart(url, held_sign, caplog):
    port, packets = find_free_port(socket.SOCK_STREAM), [*servers.encode_vicon_frames(held_sign)]
    with run_relay(open_device("vicon", peer=("127.0.0.1", port)), url=url):
        wait_until(lambda: f"TCP 127.0.0.1:{port}: Connection refused; retrying" in caplog.text)
        for _ in range(2):
            with servers.run_vicon_server(packets, port):
                assert receive_avatar_frame(url)[2]["body"] == "live"


_FACE = devices.encode_live_link_face(1, {})


@pytest.mark.parametrize(
    ("kind", "settings", "datagram", "role", "reason"),
    [
        ("rokoko", {}, b'{"scene": {"timestamp": 1, "props": []}}', "body", "has no actor with a suit"),
        ("xsens", {}, b"MXTP13" + bytes(18), "body", "Position + Orientation (Quaternion)"),
        ("vmc", {}, partial.osc.build_message("/VMC/Ext/T", "f", 1), "body", "no tracked humanoid bone"),
        ("livelink-face", {}, _FACE[:-250], "face", "packets arrive, but no face is in view"),
        ("livelink-face", {"actor": "iPad"}, _FACE, "face", "follows the actor 'iPad', not 'iPhone'"),
        ("livelink-face", {}, _FACE, "hands", "no tracked fingers, which --hands needs"),
    ],
    ids=["empty scene", "other message", "no bones", "no face", "other actor", "no fingers"],
)
def test_relay_explains_packets_without_frames(
    url, monkeypatch, caplog, kind, settings, datagram, role, reason
):
    monkeypatch.setattr(status, "MEASUREMENT_SECONDS", 0.1)
    lines = []
    with ExitStack() as stack, caplog.at_level(logging.WARNING):
        device = open_streaming_device(stack, kind, [[datagram]], **settings)
        roles = {role: device} if role == "body" else {"body": open_device("xsens"), role: device}
        stack.enter_context(run_relay(**roles, url=url, show_status=lines.append))
        expected_state = "live (face), " if role == "hands" else "no frames, "
        wait_until(
            lambda: reason in caplog.text and any(f"{kind}: {expected_state}" in line for line in lines)
        )
    assert role == "body" or lines[0].startswith(f"xsens: no data, 0 fps; --{role} {kind}: ")


@pytest.mark.parametrize(
    ("specification", "message"),
    [
        ("vicon,port=801", "vicon accepts host, actor, offset-ms, not 'port'"),
        ("xsens,host=127.0.0.1", "xsens accepts port, actor, offset-ms, not 'host'"),
        ("natnet,host=", "host must be HOST or HOST:PORT, not ''"),
        ("natnet,host=127.0.0.1:70000", "Port out of range"),
    ],
)
def test_invalid_host_option_is_rejected(capsys, specification, message):
    assert main(["relay", specification]) == 1
    assert message in capsys.readouterr().err
