"""Runs a relay, and sends it datagrams on a schedule."""

import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from clients.relay.device_reader import DeviceReader
from clients.relay.kinds import KINDS
from clients.relay.relay import Relay


def open_device(kind, **settings):
    """Return a reader for `kind` on a free loopback port."""
    return DeviceReader(kind, KINDS[kind].create_decoder(), ("127.0.0.1", 0), **settings)


@contextmanager
def run_relay(*devices, **settings):
    """Yield a relay of `devices` that runs in a thread."""
    relay = Relay(*devices, **settings)
    with ThreadPoolExecutor() as pool:
        future = pool.submit(relay.run)
        try:
            yield relay
        finally:
            relay.stop_event.set()
            future.result()


def build_schedule(target, frames, delay_seconds=0.0):
    """Return (time, address, datagrams) for each of `frames`, sent to the reader `target` at 60 fps."""
    return [
        (index / 60 + delay_seconds, target.socket.getsockname(), frame) for index, frame in enumerate(frames)
    ]


def send_schedule(schedule):
    """Send each entry of `schedule` at its time."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender:
        start_time = time.perf_counter()
        for send_time, address, datagrams in sorted(schedule):
            time.sleep(max(start_time + send_time - time.perf_counter(), 0))
            for datagram in datagrams:
                sender.sendto(datagram, address)
