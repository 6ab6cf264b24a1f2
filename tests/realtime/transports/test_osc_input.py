"""OSC senders whose rigs are fitted in a worker, and the port's table of senders."""

import asyncio
import threading
from contextlib import ExitStack
from uuid import uuid4

import numpy as np
import pytest
from pythonosc.osc_message import OscMessage

from engines.motion.surface import Surface
from realtime.protocols import osc, osc_windows
from realtime.protocols.types import Frame
from realtime.runtime.admission import Limits
from realtime.streaming.settings import VmcIn
from realtime.transports import osc_input, osc_session
from signcast import Pose, Receiver, Source, StreamError
from tests.support.servers import open_udp_listener, receive_live_frames, run_test_server, wait_until


class ProactorLikeLoop(asyncio.SelectorEventLoop):
    """Has no `add_reader`, like Windows' default loop."""

    def add_reader(self, *_):
        raise NotImplementedError


class FitGate:
    """Blocks OSC rig fitting until `release` is set, and records the results."""

    def __init__(self, run_in_worker):
        self._run_in_worker = run_in_worker
        self.release, self.errors, self.results, self.call_count = threading.Event(), [], [], 0

    async def __call__(self, *args):
        self.call_count += 1
        while not self.release.is_set():
            await asyncio.sleep(0.005)
        if self.errors:
            raise self.errors.pop()
        self.results.append(await self._run_in_worker(*args))
        return self.results[-1]


@pytest.fixture
def gate(monkeypatch):
    gate = FitGate(osc_session.run_in_worker)
    monkeypatch.setattr(osc_session, "run_in_worker", gate)
    return gate


@pytest.fixture
def server(avatar):
    with run_test_server({"a": avatar}, vmc_in=[VmcIn(0)]) as server:
        yield server


def send_all(sender, datagrams):
    for datagram in datagrams:
        sender.send(datagram)


def encode_window(clip, stream, indices):
    frames = [Frame.from_pose(i / 60, Pose(clip.rotations[i], clip.root[i])) for i in indices]
    return osc_windows.write_window(stream, indices[0], frames)


def encode_marker(stream, time, text):
    return [osc.build_message(osc_windows.MARKER, "sdss", stream, time, "gloss", text)]


def receive_error(sender):
    reply = OscMessage(sender.recv(2048))
    assert reply.address == osc_windows.ERROR
    return reply.params[0]


def wait_until_read(server):
    """Return once the port has read every datagram that was sent before the call."""
    with open_udp_listener() as probe:
        # Errors are throttled for each address and stream, and ephemeral ports repeat.
        probe.sendto(
            osc.build_message("/signcast/1/probe", "s", uuid4().hex), ("127.0.0.1", server.osc_ports[0])
        )
        assert "unknown address" in receive_error(probe)


def test_frames_and_markers_wait_for_the_rig_and_play_in_order(gate, server, sender, short):
    with Receiver(server.get_url("s")) as receiver:
        send_all(sender, osc_windows.write_skeleton("s", short.rig, ()) + encode_marker("s", 0.0, "A"))
        send_all(sender, encode_window(short, "s", range(4)) + encode_marker("s", 0.0, "B"))
        send_all(sender, encode_marker("s", 5 / 60, "C") + encode_window(short, "s", range(4, 8)))
        wait_until_read(server)
        assert server.fetch_metric("frames_received_total") == 0
        gate.release.set()
        frames = receive_live_frames(receiver, 7 / 60)
    np.testing.assert_allclose([frame.time for frame in frames], np.arange(8) / 60)
    markers = [(index, marker.text) for index, frame in enumerate(frames) for marker in frame.markers]
    assert markers == [(0, "A"), (0, "B"), (5, "C")]


@pytest.mark.parametrize("scheme", ["osc", "vmc"])
def test_a_single_frame_plays_on_a_rig_that_was_fitted_once_in_a_worker(gate, server, short, scheme):
    url = f"{scheme}://127.0.0.1:{server.osc_ports[0]}"
    with Receiver(server.get_url()) as receiver, Source(short.rig, url) as source:
        source.send(0, short.rotations[0], short.root[0])
        wait_until(lambda: gate.call_count)
        gate.release.set()
        assert receiver.receive(20).state == "live"
        source.send(1 / 60, short.rotations[1], short.root[1])
        wait_until(lambda: server.fetch_metric("frames_received_total") == 2)
    (rig,) = gate.results
    assert isinstance(vars(rig)["surface"], Surface)


def test_a_stream_plays_while_100_senders_wait_for_their_rigs(gate, server, sender, short):
    gate.release.set()
    send_all(sender, osc_windows.write_skeleton("first", short.rig, ()) + encode_window(short, "first", [0]))
    wait_until(lambda: server.fetch_metric("frames_received_total") == 1)
    gate.release.clear()
    for name in map(str, range(100)):
        send_all(sender, osc_windows.write_skeleton(name, short.rig, ()) + encode_window(short, name, [0]))
        wait_until_read(server)
    send_all(sender, encode_window(short, "first", [1]))
    wait_until(lambda: server.fetch_metric("frames_received_total") == 2)
    assert gate.call_count == 101
    gate.release.set()
    wait_until(lambda: server.fetch_metric("frames_received_total") == 102, 60)


def test_the_backlog_is_bounded_and_its_bytes_are_returned(gate, server, sender, short, monkeypatch):
    monkeypatch.setattr(osc_session, "MAX_BACKLOG_BYTES", 16_000)  # Three frames, with their overhead.
    for expected_count, name in ((3, "first"), (6, "second")):
        gate.release.clear()
        send_all(sender, osc_windows.write_skeleton(name, short.rig, ()))
        for index in range(4):
            send_all(sender, encode_window(short, name, [index]))
        assert "would exceed 16,000 bytes" in receive_error(sender)
        gate.release.set()
        wait_until(lambda count=expected_count: server.fetch_metric("frames_received_total") == count)


def test_a_worker_failure_is_reported_and_the_next_frame_retries(gate, server, sender, short):
    gate.errors.append(StreamError("the worker exited"))
    gate.release.set()
    send_all(sender, osc_windows.write_skeleton("s", short.rig, ()) + encode_window(short, "s", [0]))
    assert receive_error(sender) == "the worker exited"
    send_all(sender, encode_window(short, "s", [1]))
    wait_until(lambda: server.fetch_metric("frames_received_total") == 1)


def test_invalid_skeleton_is_fitted_only_once(gate, server, sender):
    gate.release.set()
    sender.send(osc.build_message(osc_windows.JOINT, "siisifffffff", "s", 0, 1, "only", 5, *[0.0] * 6, 1.0))
    for window in range(5):
        sender.send(
            osc.build_message(osc_windows.FRAME, "siiidi" + "f" * 7, "s", window, 0, 1, 0.0, 0, *[1.0] * 7)
        )
        wait_until(lambda count=window + 1: server.fetch_metric("bad_messages_total") == count)
    assert "has parent 5" in receive_error(sender)
    assert gate.call_count == 1


def test_more_than_256_senders_keep_their_declarations(server, sender, short):
    send_all(sender, osc_windows.write_skeleton("first", short.rig, ()))
    for index in range(400):
        sender.send(osc.build_message(osc_windows.FACE, "siis", str(index), 0, 1, "jawOpen"))
        if index % 50 == 0:
            wait_until_read(server)
    send_all(sender, encode_window(short, "first", [0]))
    wait_until(lambda: server.fetch_metric("frames_received_total") == 1)


def test_sender_eviction_skips_active_sources(avatar, short, monkeypatch):
    monkeypatch.setattr(osc_input, "SPARE_SENDER_COUNT", 0)
    with ExitStack() as stack:
        limits = Limits(streams=4)
        server = stack.enter_context(run_test_server({"a": avatar}, vmc_in=[VmcIn(0)], limits=limits))
        sender = stack.enter_context(open_udp_listener())
        sender.connect(("127.0.0.1", server.osc_ports[0]))
        send_all(sender, osc_windows.write_skeleton("source", short.rig, ()))
        send_all(
            sender, encode_window(short, "source", [0]) + osc_windows.write_skeleton("idle", short.rig, ())
        )
        wait_until(lambda: server.fetch_metric("frames_received_total") == 1)
        for index in range(8):
            sender.send(osc.build_message(osc_windows.FACE, "siis", str(index), 0, 1, "jawOpen"))
        send_all(sender, encode_window(short, "source", [1]) + encode_window(short, "idle", [0]))
        assert "before the complete skeleton" in receive_error(sender)
        assert server.fetch_metric("frames_received_total") == 2


def test_evicted_sender_is_told_that_its_waiting_frames_are_discarded(gate, avatar, short, monkeypatch):
    monkeypatch.setattr(osc_input, "SPARE_SENDER_COUNT", 0)
    with (
        run_test_server({"a": avatar}, vmc_in=[VmcIn(0)], limits=Limits(streams=1)) as server,
        open_udp_listener() as sender,
    ):
        sender.connect(("127.0.0.1", server.osc_ports[0]))
        send_all(sender, osc_windows.write_skeleton("a", short.rig, ()) + encode_window(short, "a", [0]))
        sender.send(osc.build_message(osc_windows.FACE, "siis", "b", 0, 1, "jawOpen"))
        assert "waiting frames were discarded" in receive_error(sender)


def test_sender_is_told_when_overload_discards_its_window(server, sender, short, monkeypatch):
    send_all(sender, osc_windows.write_skeleton("s", short.rig, ()))
    send_all(sender, encode_marker("s", 0, "A"))
    wait_until(lambda: getattr(server.registry.streams.get("s"), "source", None))
    monkeypatch.setattr(server.admission, "get_available_load", lambda _now: 0)
    send_all(sender, encode_window(short, "s", [0, 1, 2]))
    assert "overloaded" in receive_error(sender)


@pytest.mark.parametrize("loop_name", ["proactor", "uvloop"])
def test_other_event_loops_receive_windows_and_send_errors(avatar, short, loop_name):
    factory = ProactorLikeLoop if loop_name == "proactor" else pytest.importorskip("uvloop").new_event_loop
    with (
        run_test_server({"a": avatar}, factory, vmc_in=[VmcIn(0)]) as server,
        Receiver(server.get_url()) as receiver,
    ):
        with Source(short.rig, f"osc://127.0.0.1:{server.osc_ports[0]}") as source:
            source.send(np.arange(20) / 60, short.rotations[:20], short.root[:20])
        assert len(receive_live_frames(receiver, 19 / 60)) == 20
        wait_until_read(server)
