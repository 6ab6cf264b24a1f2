"""End-to-end tests from devices through a relay and a server to a receiver, over real sockets."""

import re
import select
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from ipaddress import ip_network

import numpy as np
import pytest

from clients.relay import calibration_wizard
from clients.relay.device_reader import DeviceClock
from engines.evaluation.metrics import JointTrajectories
from engines.formats.calibration import load_calibration
from engines.motion import quaternion as quat
from engines.motion.adapter import HumanoidAdapter
from signcast import Clip, Pose, Receiver
from signcast.cli import main
from tests.support import mock_devices as devices
from tests.support.relays import build_schedule, open_device, run_relay, send_schedule
from tests.support.rigs import compute_max_angle_degrees, slice_clip
from tests.support.servers import run_test_server
from tests.support.suits import build_calibration_poses


def send_and_receive(url, schedule):
    """Send `schedule`, and return the source rig's trajectories, live frames and tracking states."""
    sender = threading.Thread(target=send_schedule, args=(schedule,))
    sender.start()
    received = []
    with Receiver(url, original=True) as receiver:
        while not received or received[-1][0].state != "stalled" or sender.is_alive():
            received.append((receiver.receive(10), receiver.tracking))
    sender.join()
    live = [(frame, tracking) for frame, tracking in received if frame.state == "live"]
    clip = Clip(
        receiver.rig,
        60,
        *(np.array([getattr(frame, part) for frame, _ in live]) for part in ("rotations", "root")),
    )
    return JointTrajectories(clip), [frame for frame, _ in live], [tracking for _, tracking in live]


def get_frame_indices(frames):
    return [round(frame.time * 60) for frame in frames]


def test_relay_selects_one_actor_and_mirrors_it(url, short, signing):
    suit = open_device("rokoko", actor="B")
    schedule = build_schedule(suit, devices.encode_rokoko_frames(slice_clip(signing, 300, 372), "A"))
    schedule += build_schedule(suit, devices.encode_rokoko_frames(short, "B", compressed=True))
    with run_relay(suit, url=url, mirror=True):
        trajectories, frames, _ = send_and_receive(url, schedule)
    expected = JointTrajectories(short).wrists[get_frame_indices(frames)][:, ::-1] * [-1, 1, 1]
    assert np.abs(trajectories.wrists - expected).max() < 0.005


def test_delayed_face_and_gloves_are_synchronized_with_the_body(url, short, signing):
    suit, gloves, phone = (
        open_device("xsens"),
        open_device("rokoko", offset=0.03),
        open_device("livelink-face", offset=0.08),
    )
    fingers = slice_clip(signing, 300, 372)
    faces = (
        [devices.encode_live_link_face(216_000 + index, {"jawOpen": index / 100})] for index in range(72)
    )
    schedule = build_schedule(suit, devices.encode_xsens_frames(short)) + build_schedule(
        gloves, devices.encode_rokoko_frames(fingers), 0.03
    )
    with run_relay(suit, gloves, phone, url=url):
        trajectories, frames, tracking = send_and_receive(url, schedule + build_schedule(phone, faces, 0.08))
    frame_indices, tail = get_frame_indices(frames), slice(-40, -2)
    face_frames = [frame.face.weights[frame.face.names.index("jawOpen")] * 100 for frame in frames[tail]]
    np.testing.assert_allclose(face_frames, frame_indices[tail], atol=1)
    assert abs(int(frames[-30].timecode.removeprefix("01:00:00:")) - frame_indices[-30]) <= 1
    expected_directions = JointTrajectories(fingers).finger_directions[frame_indices]
    assert np.median(np.abs(trajectories.finger_directions - expected_directions)[tail]) < 0.01
    expected_palms = JointTrajectories(short).palms[frame_indices]
    assert compute_max_angle_degrees(trajectories.palms[tail], expected_palms[tail]) < 3
    assert set(tracking[-10].values()) == {"live"}


def test_hand_dropout_holds_the_pose_and_reports_each_state(url, signing):
    suit, clip = open_device("rokoko"), slice_clip(signing, 60, 180)
    with_gloves, without_gloves = (
        list(devices.encode_rokoko_frames(clip, gloves=has_gloves)) for has_gloves in (True, False)
    )
    with run_relay(suit, url=url):
        trajectories, frames, tracking = send_and_receive(
            url, build_schedule(suit, with_gloves[:30] + without_gloves[30:90] + with_gloves[90:])
        )
    states = [states["leftHand"] for states in tracking]
    assert [
        state for state, previous_state in zip(states, ["", *states], strict=False) if state != previous_state
    ] == [
        "live",
        "stalled",
        "lost",
        "live",
    ]
    assert np.ptp(trajectories.finger_directions[np.array(states) == "stalled"], axis=0).max() < 0.01
    assert (
        np.abs(
            trajectories.finger_directions
            - JointTrajectories(clip).finger_directions[get_frame_indices(frames)]
        )[-5:].max()
        < 0.01
    )


def test_relay_connects_late_and_reconnects_after_a_server_restart(avatar, short):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    suit, url = open_device("vmc"), f"ws://127.0.0.1:{port}/streams/default"
    schedule = build_schedule(suit, list(devices.encode_vmc_frames(short)) * 4)
    with run_relay(suit, url=url), ThreadPoolExecutor() as pool:
        pool.submit(send_schedule, schedule)
        for _ in range(2):
            time.sleep(0.2)
            with run_test_server({"avatar": avatar}, port=port), Receiver(url) as receiver:
                assert receiver.receive(5).state == "live"


def test_calibration_runs_while_relaying_and_is_saved(url, signing, tmp_path, monkeypatch):
    monkeypatch.setattr(calibration_wizard, "PREPARE_SECONDS", 0.15)
    monkeypatch.setattr(calibration_wizard, "STILL_SECONDS", 0.05)
    rig, suit, prompts = signing.rig, open_device("rokoko"), []
    poses = HumanoidAdapter(rig).from_humanoid(Pose(build_calibration_poses(rig), np.tile(quat.Y, (11, 1))))
    frames = list(devices.encode_rokoko_frames(Clip(rig, 60, *poses)))
    with run_relay(
        suit, url=url, calibration_file=tmp_path / "me.json", show_message=prompts.append
    ) as relay:
        relay.calibrate_event.set()
        for tick in range(1200):  # Hold the pose of the latest prompt.
            (datagram,) = frames[min(max(len(prompts) - 1, 0), 10)]
            send_schedule(
                [
                    (
                        0.016,
                        suit.socket.getsockname(),
                        [re.sub(rb'(?<="timestamp": )[^,]+', b"%f" % (tick / 60), datagram)],
                    )
                ]
            )
            if len(prompts) > 11:
                break
    assert prompts[-1].startswith("Calibrated")
    assert np.abs(load_calibration(tmp_path / "me.json").point_scales - 1).max() < 0.03


def test_device_clock_tracks_drift_a_burst_and_a_backward_jump():
    clock, rng = DeviceClock(), np.random.default_rng(0)
    for frame in range(20_000):
        now = frame / 60
        device_time = now * 0.9998 - 0.5 * (frame > 15_000)
        arrival = max(now, 100.4 if 100 <= now < 100.4 else 0) + rng.uniform(0, 0.02)
        error = clock.to_local_time(device_time, arrival) - now
        assert abs(error) < 0.003 or frame < 60 or 15_000 < frame < 15_080


@pytest.mark.parametrize("take_frame_count", [20, 40, 70, 100, 130])
def test_device_clock_follows_a_looped_take_from_its_second_frame(take_frame_count):
    clock = DeviceClock()
    for frame in range(600):
        index = frame % take_frame_count
        assert clock.to_local_time(index / 60, frame / 60) == pytest.approx(frame / 60) or index == 0


def test_relay_plays_the_start_of_a_short_looped_take_again(url, short):
    suit, frames = open_device("rokoko"), []
    schedule = build_schedule(suit, [*devices.encode_rokoko_frames(slice_clip(short, 0, 40))] * 5)
    with run_relay(suit, url=url), ThreadPoolExecutor() as pool:
        sender = pool.submit(send_schedule, schedule)
        with Receiver(url, original=True) as receiver:
            while not (frames and frames[-1].state == "stalled" and sender.done()):
                frames.append(receiver.receive(10))
    indices = get_frame_indices(frame for frame in frames if frame.state in ("live", "resuming"))
    assert min(indices.count(index) for index in range(5, 20)) >= 2


@pytest.mark.parametrize(("allowed_network", "expected_count"), [("127.0.0.0/30", 1), ("127.0.0.2", 0)])
def test_device_reader_accepts_only_allowed_senders(allowed_network, expected_count):
    phone = open_device("livelink-face", senders=[ip_network(allowed_network)])
    with phone.socket:
        send_schedule(build_schedule(phone, [[devices.encode_live_link_face(1, {})]]))
        assert select.select([phone.socket], [], [], 5)[0]
        assert len([*phone.receive_captures(0)]) == expected_count


def test_non_loopback_host_requires_an_allowlist(capsys):
    """The unknown device kind makes the command exit previous_state it binds a socket."""
    assert main(["relay", "none", "--host", "0.0.0.0"]) == 1
    assert "list the devices with --allow" in capsys.readouterr().err
    for options in (["--host", "0.0.0.0", "--allow", "127.0.0.1"], ["--host", "127.0.0.1"]):
        assert main(["relay", "none", *options]) == 1
        assert re.search("the device kind must be one of .*, not 'none'", capsys.readouterr().err)
