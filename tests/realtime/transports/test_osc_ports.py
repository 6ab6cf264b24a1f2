"""OSC in and out, over real sockets."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from pythonosc.osc_message import OscMessage

from realtime.protocols import osc, osc_windows
from realtime.protocols.types import Face, Frame
from realtime.protocols.vmc import UNITY_NAME
from realtime.protocols.vmc_writer import VmcWriter
from realtime.streaming.settings import VmcIn, VmcOut
from signcast import Pose, Receiver, Source, StreamError, retarget
from tests.support.rigs import compute_max_angle_degrees, slice_clip
from tests.support.servers import open_udp_listener, receive_live_frames, run_test_server
from tests.support.wire_messages import receive_vmc_frames


def test_vmc_round_trip_is_unaffected_by_a_closed_destination(short, avatar):
    with open_udp_listener() as closed_listener:
        closed_port = closed_listener.getsockname()[1]
    with open_udp_listener() as listener, ThreadPoolExecutor() as pool:
        vmc_outputs = [VmcOut("127.0.0.1", port, "cam") for port in (closed_port, listener.getsockname()[1])]
        with run_test_server(
            {"a": avatar}, vmc_in=[VmcIn(0, "cam", short.rig)], vmc_out=vmc_outputs
        ) as server:
            frames_future = pool.submit(receive_vmc_frames, listener, 20)
            with Source(short.rig, f"vmc://127.0.0.1:{server.osc_ports[0]}", face=["aa"]) as source:
                source.send(0, short.rotations[0], short.root[0], [0.5])
                for index in range(1, 20):
                    source.send(index / 60, short.rotations[index], short.root[index], [index / 32])
            frames = frames_future.result()
    expected = retarget(short, avatar.normalized)
    actual = np.array([[frame[UNITY_NAME[bone]] for bone in expected.rig.names] for frame in frames])
    assert compute_max_angle_degrees(actual[..., 3:] * [1, -1, -1, 1], expected.rotations[:20]) < 0.01
    np.testing.assert_allclose(actual[-1, 1:, :3] * [-1, 1, 1], expected.rig.offsets[1:], atol=1e-6)
    assert (frames[16]["A"], frames[16]["/VMC/Ext/T"]) == ([0.5], [pytest.approx(16 / 60)])


@pytest.fixture(scope="module")
def server(avatar):
    with run_test_server({"a": avatar}, vmc_in=[VmcIn(0)]) as server:
        yield server


@pytest.mark.parametrize("stride", [1, 8, 32])
def test_osc_windows_match_offline_retargeting(server, short, avatar, stride):
    url = f"osc://127.0.0.1:{server.osc_ports[0]}/streams/w{stride}"
    with (
        Receiver(server.get_url(f"w{stride}")) as receiver,
        Source(short.rig, url) as source,
        ThreadPoolExecutor() as pool,
    ):
        frames_future = pool.submit(receive_live_frames, receiver, (len(short) - 1) / 60)
        source.play(short, window=32, stride=stride)
        frames = frames_future.result()
    np.testing.assert_allclose([frame.time for frame in frames], np.arange(len(short)) / 60)
    assert (
        compute_max_angle_degrees([frame.rotations for frame in frames], retarget(short, avatar).rotations)
        < 0.01
    )


def test_split_float_frames_are_assembled_and_a_lost_frame_is_interpolated(server, sender, short, avatar):
    with Receiver(server.get_url("plain")) as receiver:
        for datagram in osc_windows.write_skeleton("plain", short.rig, ()):
            sender.send(datagram)
        for index in (2, 0):
            values = [*short.root[index], *short.rotations[index].ravel()]
            for first_index, part in ((100, values[100:]), (0, values[:100])):
                header = ("plain", 7, index, 3, index / 60, first_index)
                sender.send(
                    osc.build_message("/signcast/1/frame", "siiifi" + "f" * len(part), *header, *part)
                )
        frames = receive_live_frames(receiver, 2 / 60)
    assert len(frames) == 3
    assert compute_max_angle_degrees(frames[0].rotations, retarget(short, avatar).rotations[0]) < 0.01


def test_datagrams_stay_small_for_a_large_rig(avatar):
    frame = Frame.from_pose(0, Pose(np.ones((300, 4)), np.ones(3)))
    datagrams = osc_windows.write_skeleton("s", avatar, ("a",) * 52) + osc_windows.write_window(
        "s" * 64, 1, [frame] * 2
    )
    assert max(map(len, datagrams)) < 1200


def test_frame_of_67_joints_is_one_datagram():
    frame = Frame.from_pose(0, Pose(np.ones((67, 4)), np.ones(3)))
    assert len(osc_windows.write_window("s" * 20, 1, [frame])) == 1


def test_timeout_ends_an_unterminated_vmc_frame(server, sender, short):
    datagrams = VmcWriter(short.rig).write(0, Pose(short.rotations[0], short.root[0]), Face())
    with Receiver(server.get_url()) as receiver:
        bones = [
            message.data
            for datagram in datagrams
            for message in osc.read_messages(datagram)
            if message.header.address.endswith("Bone/Pos")
        ]
        sender.send(
            b"#bundle\0" + bytes(8) + b"".join(len(message).to_bytes(4) + message for message in bones)
        )
        assert receiver.receive(10).state == "live"


@pytest.mark.parametrize(
    ("datagram", "expected_error"),
    [
        (b"hello", "not an OSC message"),
        (osc.build_message("/VMC/Ext/Bone/Pos", "si", "Hips", 1), "expects arguments sfffffff"),
        (
            osc.build_message("/signcast/1/frame", "siiidif", "x", 0, 0, 1, 0.0, 0, 1.0),
            "before the complete skeleton",
        ),
        (osc.build_message("/signcast/2/frame", "s", "x"), "unknown address"),
        (osc.build_message("/signcast/1/joint", "s", "a/b"), "invalid stream name"),
    ],
    ids=range(5),
)
def test_invalid_datagram_returns_an_error_to_its_sender(sender, caplog, datagram, expected_error):
    sender.send(datagram)
    reply = OscMessage(sender.recv(2048))
    assert reply.address == "/signcast/1/error"
    assert expected_error in reply.params[0]
    assert expected_error in caplog.text


def test_osc_sender_cannot_preempt_a_live_source(server, short):
    with Source(short.rig, server.get_url("occupied")) as first_source:
        first_source.send(np.arange(60) * 0.4, short.rotations[:60], short.root[:60])
        url = f"osc://127.0.0.1:{server.osc_ports[0]}/streams/occupied"
        with (
            pytest.raises(StreamError, match="already has a live source"),
            Source(short.rig, url) as second_source,
        ):
            second_source.play(slice_clip(short, 0, 72))


def test_output_is_evenly_spaced_under_loss_and_jitter(signing, avatar):
    rng, clip = np.random.default_rng(7), slice_clip(signing, 0, 300)
    schedule = sorted((i / 60 + rng.uniform(0, 0.02), i) for i in range(len(clip)) if rng.random() > 0.05)
    with (
        run_test_server({"a": avatar}, vmc_in=[VmcIn(0)]) as server,
        Receiver(server.get_url()) as receiver,
        ThreadPoolExecutor() as pool,
    ):
        frames = pool.submit(receive_live_frames, receiver, 290 / 60)
        with Source(clip.rig, f"osc://127.0.0.1:{server.osc_ports[0]}") as source:
            started = time.perf_counter()
            for send_time, index in schedule:
                time.sleep(max(started + send_time - time.perf_counter(), 0))
                source.send(index / 60, clip.rotations[index], clip.root[index])
        steps = np.diff([frame.time for frame in frames.result()])
    assert steps.min() > 0
    np.testing.assert_allclose(steps[60:], 1 / 60, atol=1e-6)
