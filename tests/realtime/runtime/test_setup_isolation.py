"""A running server whose set-up work is blocked, or whose worker is frozen."""

import json
import os
import signal
from pathlib import Path
from urllib.error import HTTPError

import psutil
import pytest
from websockets.sync.client import connect

from realtime.protocols import messages
from realtime.protocols import websocket as wire
from realtime.protocols.types import Frame
from realtime.runtime import workers
from realtime.runtime.workers import JobQueue, get_worker_pool
from realtime.transports.handshake import LARGE_HELLO_BYTES
from realtime.transports.websocket_connection import LARGE_MESSAGE_BYTES
from signcast import Director, Pose, Receiver
from tests.support.servers import receive_live_frames, run_server_process, run_test_server, wait_until

pytestmark = pytest.mark.skipif(os.name != "posix", reason="uses FIFOs and SIGSTOP")


def encode_source_hello(rig):
    return wire.encode_message(messages.SourceHello(1, messages.to_skeleton(rig)))


def get_health_status(server):
    try:
        return json.loads(server.fetch_text("/healthz"))["status"]
    except HTTPError as error:
        with error:
            return json.load(error)["status"]


def test_blocked_large_hello_does_not_block_windows_signs_or_small_hellos(
    short, avatar, tmp_path, monkeypatch
):
    monkeypatch.setattr(workers, "STALL_TIMEOUT_SECONDS", 100)
    poses = map(Pose, short.rotations, short.root, strict=True)
    window = wire.encode_frames([Frame.from_pose(i / 60, pose) for i, pose in enumerate(poses)], binary=False)
    window = window.ljust(LARGE_MESSAGE_BYTES)
    os.mkfifo(fifo := tmp_path / "fifo")
    with run_test_server({"a": avatar}) as server, connect(server.get_url("large")) as large_client:
        get_worker_pool().submit(JobQueue.LARGE_SETUP, Path.read_text, fifo)
        with fifo.open("w"):  # The job blocks until this closes.
            large_client.send(encode_source_hello(short.rig).ljust(LARGE_HELLO_BYTES))
            with Receiver(server.get_url()) as receiver, connect(server.get_url()) as source:
                source.send(encode_source_hello(short.rig))
                source.send(window)
                assert len(receive_live_frames(receiver, (len(short) - 1) / 60)) == len(short)
            with (
                Receiver(server.get_url("signs")) as receiver,
                Director(server.get_url("signs"), short.rig) as director,
            ):
                director.play(short)
                assert receiver.receive(20).state == "live"
            with pytest.raises(TimeoutError):
                large_client.recv(0)
        assert json.loads(large_client.recv(20))["type"] == "ready"


def test_a_frozen_worker_fails_the_health_check_until_it_is_replaced(short):
    with run_server_process() as server, connect(server.get_url()) as source:
        (worker,) = psutil.Process(server.process.pid).children()
        worker.send_signal(signal.SIGSTOP)
        try:
            source.send(encode_source_hello(short.rig))
            wait_until(lambda: "worker process has stalled" in get_health_status(server))
            assert json.loads(source.recv(30))["type"] == "ready"
            assert get_health_status(server) == "ok"
            assert not worker.is_running()
        finally:
            if worker.is_running():
                worker.kill()
