import json
import re
import select
import threading
import time
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import numpy as np
import pytest
from pythonosc.osc_packet import OscPacket
from websockets.sync.server import serve

from clients.profiler import profile as profiling
from clients.profiler.frame_times import FrameTimes, match_frames
from clients.profiler.load_generator import LoadTarget
from clients.profiler.metrics_poller import ServerUsage
from clients.profiler.polling_websocket import PollingWebSocket
from clients.profiler.senders import STREAM_NAME_LENGTH, OscSender, WebSocketSender
from clients.profiler.workload import Workload, generate_avatar, generate_source_clip
from realtime.protocols import messages
from realtime.protocols import websocket as wire
from realtime.runtime.metrics import STAGES, TIMING_COLUMNS
from realtime.streaming import scheduler
from realtime.transports import websocket_sink
from realtime.transports.websocket_connection import WebSocketServerConnection
from signcast import save
from signcast.cli import main
from tests.support.rigs import add_skin, encode_skinned_glb
from tests.support.servers import open_udp_listener, run_test_server

DELAY_MS = 40


@pytest.fixture(autouse=True)
def short_warm_up(monkeypatch):
    monkeypatch.setattr(profiling, "WARM_UP_SECONDS", 0.2)


@pytest.mark.parametrize(
    ("stage", "owner", "name"),
    [
        ("decode", wire.SourceDecoder, "decode"),
        ("wait", scheduler.BatchScheduler, "_run_batch"),
        ("inference", scheduler, "retarget_batch"),
        ("encode", websocket_sink, "frame_message"),
        ("send", WebSocketServerConnection, "write"),
    ],
)
def test_injected_delay_appears_in_its_stage_and_in_p99_latency(avatar, monkeypatch, stage, owner, name):
    original, call_indices = getattr(owner, name), iter(range(10**6))

    def call_with_delay(*arguments):
        if next(call_indices) % 20 == 19:
            time.sleep(DELAY_MS / 1000)
        return original(*arguments)

    monkeypatch.setattr(owner, name, call_with_delay)
    with run_test_server({"a": avatar}) as server:
        profile = profiling.measure_profile(LoadTarget(f"ws://127.0.0.1:{server.port}"), 1, 1.5)
        assert f'signcast_stage_seconds_count{{stage="{stage}"}}' in server.fetch_text("/metrics")
    figures = profile.compute_figures()
    assert figures["stages_ms"][stage]["p99"] > 0.9 * DELAY_MS > figures["stages_ms"][stage]["p50"]
    assert figures["latency_ms"]["p99"] > 0.9 * DELAY_MS and figures["on_time_fraction"] < 0.99
    # Frames queued behind a delayed one accumulate wait time, whichever stage was delayed.
    for other_stage in set(STAGES) - {stage, "wait"}:
        assert (profile.stage_durations_ms[other_stage] > 0.9 * DELAY_MS).sum() <= 1


@pytest.mark.parametrize("transport_arguments", [[], ["--osc"]])
def test_the_command_writes_figures_a_report_and_a_trace(tmp_path, capsys, transport_arguments):
    output_arguments = ["--report", str(tmp_path / "report.html"), "--trace", str(tmp_path / "trace.json")]
    assert (
        main(
            ["profile", "--streams", "3", "--seconds", "1", "--json", *transport_arguments, *output_arguments]
        )
        == 0
    )
    figures = json.loads(capsys.readouterr().out)
    assert (figures["streams"], figures["frames"]) == (3, 180) and figures["dropped"] < 90
    assert figures["memory_mb"] > 20 and figures["cpu_percent"] > 0
    assert (tmp_path / "report.html").read_text().count("<svg") == 2
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert {event["name"] for event in events if event["ph"] == "X"} == set(STAGES)


def test_exceeded_budget_sets_the_exit_code(capsys):
    assert main(["profile", "--streams", "1", "--seconds", "0.3", "--budget-ms", "0.001"]) == 1
    output = capsys.readouterr()
    assert "end to end" in output.out and "over budget" in output.err
    assert "FAIL: 0.00% of frames arrived within the budget of 0.001 ms" in output.out


@pytest.mark.parametrize(
    ("options", "min_lag_ms"),
    [(["--fps=25"], 40), (["--window=6", "--stride=3"], 24), (["--window=4", "--osc"], 24)],
)
def test_the_users_clip_avatar_rate_and_windows_are_measured(
    tmp_path, capsys, short, avatar, options, min_lag_ms
):
    clip_path, avatar_path, report_path = (tmp_path / name for name in ("a<b.signcast", "b.glb", "c.html"))
    save(replace(short, face={"jawOpen": np.linspace(0, 1, len(short))}), clip_path)
    avatar_path.write_bytes(encode_skinned_glb(add_skin(avatar)))
    options = [*options, f"--clip={clip_path}", f"--avatar={avatar_path}", f"--report={report_path}"]
    assert main(["profile", "--streams=1", "--seconds=0.5", "--json", "--backend=onnx", *options]) == 0
    figures = json.loads(capsys.readouterr().out)
    # The server's buffering is a lower bound, whatever the machine's speed.
    assert figures["lag_ms"]["p50"] > min_lag_ms and figures["frames"] == 30 > 2 * figures["dropped"]
    assert (figures["passed"], figures["budget_ms"], figures["backend"]) == (False, 16.7, "onnx")
    assert "allow for" in " ".join(figures["advice"])
    page = report_path.read_text()
    assert all(figures[key] in page for key in ("date", "version", "machine"))
    assert "a&lt;b.signcast" in page and "b.glb" in page and "FAIL" in page


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        (["--fps=2"], "from 10 to 500, not 2"),
        (["--window=2", "--stride=3"], "--stride must be from 1 to --window (2), not 3"),
        (["--avatar=missing.glb"], "missing.glb"),
        (["--budget-ms=inf"], "--budget-ms must be finite"),
    ],
)
def test_invalid_workloads_are_reported(capsys, options, expected_message):
    assert main(["profile", *options]) == 1
    assert expected_message in capsys.readouterr().err


def test_a_servers_avatar_is_selected_by_name(avatar, capsys):
    with run_test_server({"a": avatar}) as server:
        arguments = ["profile", f"--url=ws://127.0.0.1:{server.port}", "--streams=1", "--seconds=0.2"]
        assert main([*arguments, "--avatar=a", "--budget-ms=5000"]) == 0
        assert "PASS" in capsys.readouterr().out
        assert main([*arguments, "--avatar=unknown"]) == 1
    assert "unknown" in capsys.readouterr().err


def test_interpolated_frames_are_matched_with_the_source_frame_after_them():
    timestamps = np.delete(np.arange(8) + 0.4, 3) / 60
    arrivals = np.column_stack([timestamps, timestamps + 0.042])
    times = FrameTimes(*match_frames(Workload(fps=25), 60, np.arange(1, 7) / 60, arrivals, np.zeros(9)))
    np.testing.assert_allclose(times.due, np.array([1, 1, 2, 2, 3, 3]) / 25)
    np.testing.assert_allclose(times.received - times.performed, [0.042, 0.042, np.nan, 0.042, 0.042, 0.042])


def test_the_report_uses_the_budget_and_does_not_plot_dropped_frames(capsys, monkeypatch, tmp_path):
    due = np.arange(10.0)[None]
    received = np.where((due > 3) & (due < 6), np.nan, due + 0.02)
    usage = ServerUsage(np.zeros((0, len(TIMING_COLUMNS))), 1, 0, 0, 0)
    profile = profiling.Profile(1, FrameTimes(due, due, received, due), usage)
    monkeypatch.setattr("signcast.commands.profile.measure_profile", lambda *_, **__: profile)
    assert main(["profile", "--budget-ms=40", "--json", f"--report={tmp_path / 'a.html'}"]) == 1
    assert json.loads(capsys.readouterr().out)["on_time_fraction"] == 0.8
    page = (tmp_path / "a.html").read_text()
    segments = re.findall(r'data-series="worst".*?points="(.*?)"', page)
    assert [{point.split(",")[1] for point in segment.split()} for segment in segments] == [{"113.0"}] * 2
    assert page.count("data-highlight") == 1 and "budget of 40 ms" in page


@pytest.mark.parametrize("capacity", [1, 5, 37])
def test_the_search_finds_the_capacity(capacity):
    class FakeProfile(int):
        generator_warning = None

        def compute_on_time_fraction(self, _):
            return 1.0 if self <= capacity else 0.9

    assert profiling.find_capacity(FakeProfile, 8, 16.7, print) == capacity


def test_each_stream_has_a_distinct_67_joint_signer_and_avatar():
    rigs = [rig for index in range(3) for rig in (generate_avatar(index), generate_source_clip(index).rig)]
    assert {len(rig) for rig in rigs} == {67}
    assert len({rig.body.arm_length for rig in rigs}) == len(rigs)
    assert all(np.median(np.abs(rig.rest_rotations[:, 3])) < 0.9 for rig in rigs)


def test_osc_sender_sends_complete_frames_and_repeats_its_skeleton_each_second():
    name, clip = "s" * STREAM_NAME_LENGTH, generate_source_clip(1)
    with open_udp_listener() as listener, ExitStack() as stack:
        sender = OscSender(*listener.getsockname(), name, 1, stack)
        values, joint_count = defaultdict(bytes), 0
        for frame_index in range(121):
            sender.send_frame(frame_index)
            while len(values[frame_index / 60]) < 4 * (3 + 4 * 67):
                for timed_message in OscPacket(listener.recv(2048)).messages:
                    assert timed_message.message.params[0] == name
                    if timed_message.message.address == "/signcast/1/joint":
                        joint_count += 1
                    else:
                        values[timed_message.message.params[4]] += timed_message.message.params[6]
    assert joint_count == 2 * 67
    np.testing.assert_allclose(np.frombuffer(values[1.0], ">f4")[3:], clip.rotations[60].ravel(), atol=1e-6)


def test_a_late_generator_is_reported(monkeypatch, capsys):
    def send_slowly(sender, frame_index, send_frame=WebSocketSender.send_frame):
        time.sleep(0.03)
        send_frame(sender, frame_index)

    monkeypatch.setattr(WebSocketSender, "send_frame", send_slowly)
    assert main(["profile", "--streams", "1", "--seconds", "0.3"]) == 0
    assert "the load generator sent 100.0% of frames over 2 ms late" in capsys.readouterr().err


def test_on_time_generator_is_not_reported():
    due_times = np.arange(100.0)[None]
    assert (
        profiling.Profile(
            1, FrameTimes(due_times, due_times + 0.001, due_times + 0.5, due_times), None
        ).generator_warning
        is None
    )


@contextmanager
def run_mock_server(handle_connection, **options):
    with serve(handle_connection, "127.0.0.1", 0, **options) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"ws://127.0.0.1:{server.socket.getsockname()[1]}"


def test_pings_do_not_extend_the_timeout_of_a_hello():
    with run_mock_server(list, ping_interval=0.05) as url, ExitStack() as stack, pytest.raises(TimeoutError):
        PollingWebSocket(url, messages.ReceiverHello(1), stack, timeout_seconds=0.5)


def test_the_websocket_client_reads_messages_of_each_length_and_answers_pings():
    expected = [bytes([size % 251]) * size for size in (0, 125, 126, 65535, 65536, 200_000)]

    def handle_connection(connection):
        connection.recv()
        connection.send(wire.encode_message(messages.Ready(1, [], 60)))
        connection.recv()
        assert connection.ping().wait(10)
        for payload in expected:
            connection.send(payload)
        connection.send(wire.encode_message(messages.Error("overloaded", retry=True)))

    with run_mock_server(handle_connection) as url, ExitStack() as stack:
        client, payloads = PollingWebSocket(url, messages.ReceiverHello(1), stack), []
        client.send(bytes(500_000))
        while not client.is_evicted:
            assert select.select([client.socket], [], [], 10)[0]
            payloads += client.receive()
    assert payloads == expected
