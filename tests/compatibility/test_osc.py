"""The `/signcast/1/*` addresses and the VMC output options, through python-osc."""

import socket

import numpy as np
import pytest
from pythonosc.osc_message_builder import OscMessageBuilder
from pythonosc.osc_packet import OscPacket

from tests.compatibility.support import (
    ROTATION_TOLERANCE_DEGREES,
    TIMEOUT_SECONDS,
    build_json_frames,
    build_skeleton,
    compute_max_angle_degrees,
    find_missing,
    receive_until,
    send_json,
)


@pytest.fixture
def sender(endpoint):
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as udp_socket:
        udp_socket.connect(("127.0.0.1", endpoint.osc_port))
        udp_socket.settimeout(TIMEOUT_SECONDS)
        yield udp_socket


def send_osc(udp_socket, address, type_tags, *arguments):
    builder = OscMessageBuilder(address)
    for type_tag, argument in zip(type_tags, arguments, strict=True):
        builder.add_arg(argument, type_tag)
    udp_socket.send(builder.build().dgram)


def receive_osc(udp_socket):
    """Yield the address and arguments of each message that arrives."""
    while True:
        for timed in OscPacket(udp_socket.recv(65535)).messages:
            yield timed.message.address, timed.message.params


def wait_for_event(udp_socket, *expected_arguments):
    for address, arguments in receive_osc(udp_socket):
        assert address == "/signcast/1/event", arguments
        if arguments == [*expected_arguments, ""]:
            return


def test_skeleton_face_marker_and_frame_addresses(endpoint, sender, release_clip):
    skeleton, rotations = build_skeleton(release_clip.rig), release_clip.rotations[0]
    with endpoint.open_session("osc", "receiver", original=True, encoding="json") as receiver:
        for index, joint in enumerate(skeleton):
            values = joint["name"], joint["parent"], *joint["offset"], *joint["rotation"]
            send_osc(sender, "/signcast/1/joint", "siisifffffff", "osc", index, len(skeleton), *values)
        send_osc(sender, "/signcast/1/face", "siis", "osc", 0, 1, "jawOpen")
        send_osc(sender, "/signcast/1/marker", "sdss", "osc", 4.0, "gloss", "HELLO")
        blob = np.concatenate([release_clip.root[0], rotations, [0.5]], axis=None).astype(">f4").tobytes()
        send_osc(sender, "/signcast/1/frame", "siiidib", "osc", 1, 0, 1, 4.0, 0, blob)
        receive_until(receiver, type="marker", kind="gloss", text="HELLO")
        frame = receive_until(receiver, type="frame", time=4.0, face=[0.5])
    assert compute_max_angle_degrees(frame["rotations"], rotations) < ROTATION_TOLERANCE_DEGREES


def test_queue_addresses(sender):
    send_osc(sender, "/signcast/1/play", "sss", "osc-queue", "a", "HELLO")
    wait_for_event(sender, "osc-queue", "queued", "a")
    send_osc(sender, "/signcast/1/interrupt", "sss", "osc-queue", "b", "HELLO")
    wait_for_event(sender, "osc-queue", "cancelled", "a")
    send_osc(sender, "/signcast/1/cancel", "s", "osc-queue")
    wait_for_event(sender, "osc-queue", "cancelled", "b")


def test_pause_and_resume_addresses(sender):
    """The utterance lasts 2 s, or 0.5 s at speed 4, so it would finish within the timeout unless paused."""
    send_osc(sender, "/signcast/1/speed", "sf", "osc-pause", 4.0)
    send_osc(sender, "/signcast/1/play", "sss", "osc-pause", "a", "HELLO")
    send_osc(sender, "/signcast/1/pause", "s", "osc-pause")
    wait_for_event(sender, "osc-pause", "queued", "a")
    sender.settimeout(1.5)
    with pytest.raises(TimeoutError):
        wait_for_event(sender, "osc-pause", "finished", "a")
    sender.settimeout(TIMEOUT_SECONDS)
    send_osc(sender, "/signcast/1/resume", "s", "osc-pause")
    wait_for_event(sender, "osc-pause", "finished", "a")


def test_speed_address(sender):
    """A speed that is out of range is reported. The test above sends a valid one, which must not be."""
    send_osc(sender, "/signcast/1/speed", "sf", "osc-speed", 99.0)
    _, arguments = next(receive_osc(sender))
    assert "speed" in arguments[-1]


def test_error_address(sender):
    send_osc(sender, "/signcast/1/cancel", "s", "invalid name")
    address, (message,) = next(receive_osc(sender))
    assert address == "/signcast/1/error"
    assert "invalid name" in message


def test_vmc_output_addresses_and_options(endpoint, vmc_listener, release_clip):
    """The server's `--vmc-out` has `bones=raw,thumbs=vrm1,face=arkit`."""
    received = {}
    with endpoint.open_session("vmc", "source", face=["jawOpen"]) as source:
        send_json(source, type="marker", time=0.0, kind="gloss", text="HELLO")
        send_json(source, type="frames", frames=build_json_frames(release_clip, [0.0], face=[0.5]))
        for address, arguments in receive_osc(vmc_listener):
            received.setdefault(address, []).append(arguments)
            if address == "/signcast/1/status" and arguments[0] == "stalled":
                break
    addresses = """
        /VMC/Ext/Root/Pos /VMC/Ext/Bone/Pos /VMC/Ext/Blend/Val /VMC/Ext/Blend/Apply /VMC/Ext/OK /VMC/Ext/T
    """
    assert not find_missing(addresses, received)
    assert ["live", "direct"] in [arguments[:2] for arguments in received["/signcast/1/status"]]
    assert ["gloss", "HELLO"] in received["/signcast/1/marker"]
    assert ["JawOpen", 0.5] in received["/VMC/Ext/Blend/Val"]
    assert "LeftThumbMetacarpal" in [arguments[0] for arguments in received["/VMC/Ext/Bone/Pos"]]
