"""VMC in to VMC out through the server, beside a python-osc relay that only parses and sends again."""

import multiprocessing
import socket
import time
from contextlib import closing
from multiprocessing.connection import Connection

import numpy as np
from pythonosc.osc_bundle_builder import IMMEDIATELY, OscBundleBuilder
from pythonosc.osc_message_builder import build_msg
from pythonosc.osc_packet import OscPacket

from benchmarks.pinned_server import LOOPBACK
from clients.profiler.server_process import run_server_process
from engines.face.names import ARKIT
from engines.motion.clip import Pose
from engines.procedural.bodies import SIGNER, build_rig
from engines.procedural.signing import generate_clip
from engines.retarget.retargeter import retarget
from realtime.protocols.types import Face
from realtime.protocols.vmc_writer import VmcWriter

ROUND_COUNT, FRAME_COUNT, WARM_UP_FRAMES = 5, 240, 30


def bind_udp_socket() -> socket.socket:
    """Return a UDP socket on a free loopback port."""
    udp_socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    udp_socket.bind((LOOPBACK, 0))
    return udp_socket


def run_relay(out_port: int, port_writer: Connection) -> None:
    """Send one bundle to `out_port` for each that is received, which is python-osc's fastest use."""
    udp_socket = bind_udp_socket()
    port_writer.send(udp_socket.getsockname()[1])
    while True:
        bundle = OscBundleBuilder(IMMEDIATELY)
        for timed_message in OscPacket(udp_socket.recv(65536)).messages:
            bundle.add_content(build_msg(timed_message.message.address, timed_message.message.params))
        udp_socket.sendto(bundle.build().dgram, (LOOPBACK, out_port))


def measure_round_trips(frames: list[list[bytes]], udp_socket: socket.socket, port: int) -> list[float]:
    """Return the milliseconds from sending each frame's first datagram to receiving its last."""
    udp_socket.settimeout(0.05)
    try:
        while udp_socket.recv(65536):  # Discard the easing to rest that followed the last round.
            pass
    except TimeoutError:
        udp_socket.settimeout(5)
    times, start = [], time.perf_counter()
    for index, datagrams in enumerate(frames):
        time.sleep(max(start + index / 60 - time.perf_counter(), 0))
        send_time = time.perf_counter()
        for datagram in datagrams:
            udp_socket.sendto(datagram, (LOOPBACK, port))
        while b"/VMC/Ext/T\0" not in udp_socket.recv(65536):
            pass
        times.append((time.perf_counter() - send_time) * 1000)
    return times[WARM_UP_FRAMES:]


def main() -> None:
    """Print the round-trip times of the server and of the relay, measured in alternating rounds."""
    rig = build_rig(SIGNER)
    clip = retarget(generate_clip(rig, seed=7, sign_count=30), rig.normalized, "copy")
    for label, face in (("body", Face()), ("body and face", Face(ARKIT, np.full(len(ARKIT), 0.25)))):
        writer, (port_reader, port_writer) = VmcWriter(rig), multiprocessing.Pipe()
        poses = map(Pose, clip.rotations, clip.root, strict=True)
        frames = [writer.write(index / 60, pose, face) for index, pose in enumerate(poses)]
        with closing(bind_udp_socket()) as signcast_socket, closing(bind_udp_socket()) as relay_socket:
            peer = multiprocessing.Process(
                target=run_relay, args=(relay_socket.getsockname()[1], port_writer), daemon=True
            )
            peer.start()
            with run_server_process(
                "--vmc-in", 0, "--vmc-out", f"{LOOPBACK}:{signcast_socket.getsockname()[1]},face=arkit,idle=0"
            ) as server:
                routes = {
                    "python-osc": (relay_socket, port_reader.recv()),
                    "Signcast": (signcast_socket, server.osc_ports[0]),
                }
                times: dict[str, list[float]] = {name: [] for name in routes}
                for start in range(0, ROUND_COUNT * FRAME_COUNT, FRAME_COUNT):
                    for name, route in routes.items():
                        times[name] += measure_round_trips(frames[start : start + FRAME_COUNT], *route)
            peer.terminate()
        for name, values in times.items():
            median, p99 = np.percentile(values, [50, 99])
            print(f"{label:16}{name:12}median {median:.2f} ms, p99 {p99:.2f} ms")


if __name__ == "__main__":
    main()
