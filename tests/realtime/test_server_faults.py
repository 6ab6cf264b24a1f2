"""Clients, sockets and graphs that fail."""

import json
import os
import signal
import socket
import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from urllib.error import HTTPError

import numpy as np
import pytest
from websockets.exceptions import ConnectionClosedOK
from websockets.frames import Opcode
from websockets.sync.client import connect

from benchmarks.misbehaving import encode_websocket_frame, open_raw_websocket
from engines.backends.onnx import OnnxBackend
from realtime import server as server_module
from realtime.protocols import messages
from realtime.runtime.admission import Limits
from realtime.streaming.settings import VmcIn, VmcOut
from realtime.transports import websocket_sink
from signcast import Receiver, Source, retarget, save
from signcast.cli import main
from tests.support.rigs import compute_max_angle_degrees, slice_clip
from tests.support.servers import (
    is_frame_returned,
    open_udp_listener,
    receive_live_frames,
    run_server_process,
    run_test_server,
    send_hello,
    wait_until,
)
from tests.support.wire_messages import build_source_hello, encode_clip_frame, receive_vmc_frames

MONTH_SECONDS = 31 * 86400


def is_server_idle(server):
    return server.fetch_metric("connections") == server.fetch_metric("streams") == 0


def test_fragmented_and_split_messages_are_reassembled(short, avatar):
    rng, chunks_by_frame = np.random.default_rng(4), []
    for index in range(len(short)):
        data, split_mode = encode_clip_frame(short, index), rng.integers(4)
        fragments = (
            encode_websocket_frame(data[:300], fin=False)
            + encode_websocket_frame(b"", Opcode.PING)
            + encode_websocket_frame(data[300:], Opcode.CONT)
        )
        serialized, split_offset = (
            fragments if split_mode == 0 else encode_websocket_frame(data),
            rng.integers(1, len(data)),
        )
        chunks_by_frame.append(
            [serialized[:split_offset], serialized[split_offset:]] if split_mode == 1 else [serialized]
        )
    with (
        run_test_server({"a": avatar}) as server,
        Receiver(server.get_url()) as receiver,
        open_raw_websocket(server.get_url(), build_source_hello(short)) as raw_socket,
    ):
        raw_socket.recv(4096)
        for index, parts in enumerate(chunks_by_frame):
            for part in parts:
                raw_socket.sendall(part)
                server.fetch_text(
                    "/healthz"
                )  # Forces a loop iteration, so that each part is read separately.
            assert server.fetch_metric("frames_received_total") == index + 1
        last_frame = receive_live_frames(receiver, (len(short) - 1) / 60)[-1]
    assert compute_max_angle_degrees(last_frame.rotations, retarget(short, avatar).rotations[-1]) < 0.01


def test_connection_reset_mid_message_releases_the_stream(short, avatar):
    with run_test_server({"a": avatar}) as server:
        with open_raw_websocket(server.get_url(), build_source_hello(short)) as raw_socket:
            raw_socket.recv(4096)
            raw_socket.sendall(encode_websocket_frame(encode_clip_frame(short, 0))[:200])
            raw_socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        wait_until(lambda: is_server_idle(server))
        assert is_frame_returned(server.get_url(), short)


def test_idle_osc_sender_releases_its_stream_and_can_resume(short, avatar, monkeypatch):
    monkeypatch.setattr("realtime.transports.osc_input.IDLE_TIMEOUT_SECONDS", 0)
    with run_test_server({"a": avatar}, vmc_in=[VmcIn(0)]) as server:
        base_url = f"osc://127.0.0.1:{server.osc_ports[0]}/streams/"
        with Source(short.rig, base_url + "first") as first, Source(short.rig, base_url + "second") as second:
            first.send(0, short.rotations[0], short.root[0])
            wait_until(lambda: server.fetch_metric("frames_received_total") == 1)
            wait_until(lambda: "first" not in server.registry.streams)
            for source in (first, second):
                source.send(1, short.rotations[0], short.root[0])
            wait_until(lambda: server.fetch_metric("frames_received_total") == 3)


def test_a_half_open_socket_is_closed(short, avatar, monkeypatch):
    monkeypatch.setattr(server_module, "PING_SECONDS", 0.5)
    with (
        run_test_server({"a": avatar}) as server,
        open_raw_websocket(server.get_url(), messages.ReceiverHello(1)),
    ):
        wait_until(lambda: server.fetch_metric("receivers") == 1)
        wait_until(lambda: is_server_idle(server))


def test_write_timeout_closes_a_receiver(signing, avatar, monkeypatch):
    monkeypatch.setattr(websocket_sink, "WRITE_TIMEOUT_SECONDS", 0.3)
    with (
        run_test_server({"a": avatar}) as server,
        open_raw_websocket(server.get_url(), messages.ReceiverHello(1, encoding="json")),
        Source(signing.rig, server.get_url()) as source,
    ):
        wait_until(lambda: server.fetch_metric("receivers") == 1)
        source.send(np.arange(len(signing)) / 60, signing.rotations, signing.root)
        wait_until(lambda: server.fetch_metric("receivers") == 0, 10)


class FaultInjectingBackend(OnnxBackend):
    inject_fault = None

    def run_batch(self, slots):
        super().run_batch(slots)
        for slot in slots if self.inject_fault else ():
            frame = slot.map_tensor("avatar_frame", 0)
            (frame[:],) = self.inject_fault([frame])


def test_nan_from_the_graph_is_not_sent_and_its_state_is_reset(short, avatar):
    backend = FaultInjectingBackend()
    with (
        run_test_server({"a": avatar}, backend=backend) as server,
        Receiver(server.get_url()) as receiver,
        Source(short.rig, server.get_url()) as source,
    ):
        for index in range(30):
            backend.inject_fault = (
                (lambda results: [result * np.nan for result in results]) if index == 5 else None
            )
            source.send(index / 60, short.rotations[index], short.root[index])
            wait_until(lambda: server.fetch_metric("frames_retargeted_total") > index)  # noqa: B023
        frames = receive_live_frames(receiver, 29 / 60)
    assert all(np.isfinite(frame.rotations).all() for frame in frames)
    after_reset = retarget(slice_clip(short, 6, 30), avatar)
    assert compute_max_angle_degrees(frames[-1].rotations, after_reset.rotations[-1]) < 0.01


def test_health_fails_while_the_frame_loop_fails(short, avatar):
    backend = FaultInjectingBackend()
    with (
        pytest.raises(AssertionError, match="ZeroDivision"),
        run_test_server({"a": avatar}, backend=backend) as server,
    ):
        with Receiver(server.get_url()) as receiver, Source(short.rig, server.get_url()) as source:
            source.send(0, short.rotations[0], short.root[0])
            receiver.receive(10)  # Set-up also runs a batch, which must not fail.
            backend.inject_fault = lambda _: 1 / 0
            source.send(np.arange(1, 61) / 60, short.rotations[:60], short.root[:60])
            wait_until(server.health.get_liveness_error)
            with pytest.raises(HTTPError, match="503"):
                server.fetch_text("/healthz")
        backend.inject_fault = None
        wait_until(lambda: server.health.get_health_error() is None)
        if not is_frame_returned(server.get_url("next"), short):
            pytest.fail("the server returned no frame after the fault was removed")


def test_health_fails_when_the_frame_loop_is_not_woken(short, avatar):
    with run_test_server({"a": avatar}) as server, Source(short.rig, server.get_url()) as source:
        server.registry.scheduler._timer.set = lambda deadline: None
        source.send(np.arange(len(short)) / 60, short.rotations, short.root)
        wait_until(server.health.get_health_error)
        for path in ("/healthz", "/livez"):
            with pytest.raises(HTTPError, match="503") as response:
                server.fetch_text(path)
            assert "stuck" in json.load(response.value)["status"]


def test_watchdog_exits_a_blocked_server():
    program = """
import sys, time
from realtime.runtime.health import HealthCheck
from signcast.cli import main
heartbeats = iter(range(4))
def get_liveness_error(_):
    print("heartbeat", flush=True) if next(heartbeats, None) is not None else time.sleep(20)
HealthCheck.get_liveness_error = get_liveness_error
main(["serve", "--port", "0", "--exit-if-stuck", "1"])
"""
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=18)
    assert (process.returncode, process.stdout.count("heartbeat")) == (1, 4)
    assert "Timeout" in process.stderr


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no POSIX signals")
@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_closes_sockets_cleanly(signal_number):
    with run_server_process() as server, connect(server.get_url()) as client:
        send_hello(client, type="director")
        server.process.send_signal(signal_number)
        with pytest.raises(ConnectionClosedOK, match="1001"):
            client.recv(10)
        assert server.process.wait(10) == 0


def test_port_in_use_is_reported(avatar, capsys):
    with run_test_server({"a": avatar}, vmc_in=[VmcIn(0)]) as server:
        for ports in (["--port", server.port], ["--port", 0, "--vmc-in", server.osc_ports[0]]):
            assert main(["serve", *map(str, ports)]) == 1
            stderr = capsys.readouterr().err
            assert f"127.0.0.1:{ports[-1]}" in stderr and "in use" in stderr


@pytest.mark.parametrize("scheme", ["ws", "osc"])
def test_month_old_timestamps_preserve_precision(short, avatar, scheme):
    times = MONTH_SECONDS + np.arange(30) / 60
    with open_udp_listener() as listener, ThreadPoolExecutor() as pool:
        vmc_out = VmcOut("127.0.0.1", listener.getsockname()[1])
        with (
            run_test_server({"a": avatar}, vmc_in=[VmcIn(0)], vmc_out=[vmc_out]) as server,
            Receiver(server.get_url()) as receiver,
        ):
            url = (
                server.get_url()
                if scheme == "ws"
                else f"osc://127.0.0.1:{server.osc_ports[0]}/streams/default"
            )
            vmc_future = pool.submit(receive_vmc_frames, listener, 30)
            with Source(short.rig, url) as source:
                source.send(times, short.rotations[:30], short.root[:30])
                frames = receive_live_frames(receiver, times[-1])
    np.testing.assert_allclose([frame.time for frame in frames], times, rtol=0, atol=1e-6)
    np.testing.assert_allclose(
        np.diff([frame["/VMC/Ext/T"][0] for frame in vmc_future.result()]), 1 / 60, atol=3e-4
    )
    assert compute_max_angle_degrees(frames[-1].rotations, retarget(short, avatar).rotations[29]) < 0.01


def test_silent_osc_source_loses_its_stream_long_before_its_rig(short, avatar, monkeypatch):
    monkeypatch.setattr("realtime.transports.osc_input.SOURCE_TIMEOUT_SECONDS", 0.3)
    with run_test_server({"a": avatar}, vmc_in=[VmcIn(0)], limits=Limits(streams=1)) as server:
        with Source(short.rig, f"osc://127.0.0.1:{server.osc_ports[0]}/streams/a") as source:
            source.send(0, short.rotations[0], short.root[0])
            wait_until(lambda: server.registry.streams)
            wait_until(lambda: not server.registry.streams)
        assert is_frame_returned(server.get_url("b"), short)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems reject file names that are not UTF-8")
def test_latin1_and_decomposed_file_names_are_requested_in_nfc(short, tmp_path):
    paths = [tmp_path / os.fsdecode(b"Zo\xeb.bvh"), tmp_path / "Jose\u0301.bvh"]
    (tmp_path / "signs").mkdir()
    for path in (*paths, tmp_path / "signs" / os.fsdecode(b"caf\xe9.bvh")):
        save(short, path)
    options = [*(f"--avatar={path}" for path in paths), f"--lexicon={tmp_path / 'signs'}"]
    with run_server_process(*options) as server:
        for name in ("Zo\u00eb", "Jos\u00e9", "Jose\u0301"):
            with connect(server.get_url()) as client:
                assert send_hello(client, type="receiver", avatar=name)["avatars"] == [
                    "Zo\u00eb",
                    "Jos\u00e9",
                ]
        assert "caf\u00e9" in server.fetch_text("/lexicon")
        assert server.send_request("POST", "/streams/a/utterances", {"glosses": ["CAF\u00c9"]}).status == 202
