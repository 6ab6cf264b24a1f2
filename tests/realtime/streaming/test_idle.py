"""Idle motion and anchoring for the receivers that ask, over real sockets."""

from dataclasses import replace

import numpy as np
import pytest

from engines.motion import quaternion as quat
from engines.procedural.signing import generate_clip
from engines.synthesis.sign import Sign
from realtime.protocols import osc
from realtime.streaming import avatar_pipeline
from signcast import Director, Receiver, Source, StreamError
from signcast.commands.vmc_options import build_output, parse_output
from tests.support.rigs import compute_max_angle_degrees, slice_clip
from tests.support.servers import (
    open_udp_listener,
    receive_live_frames,
    receive_until_marker,
    run_test_server,
    wait_until,
)


@pytest.fixture(scope="module")
def server(avatar):
    with run_test_server({"a": avatar}) as server:
        yield server


@pytest.fixture(scope="module")
def turned_clip(signing):
    """A second of signing, 1 m from the origin and rotated by 120° about the vertical."""
    clip = slice_clip(signing, 40, 100)
    rotations = clip.rotations.copy()
    rotations[:, 0] = quat.multiply(quat.from_axis_angle(quat.Y, np.radians(120)), rotations[:, 0])
    return replace(clip, rotations=rotations, root=clip.root + quat.X)


def receive_frames(receiver, frame_count):
    return [receiver.receive(10) for _ in range(frame_count)]


def compute_points(rig, frames):
    return rig.world_points(
        np.array([frame.rotations for frame in frames]), np.array([frame.root for frame in frames])
    )


def compute_max_wrist_step(rig, frames):
    points = compute_points(rig, frames)
    return max(quat.length(np.diff(points[bone], axis=0)).max() for bone in ("leftHand", "rightHand"))


def test_idle_receiver_breathes_and_blinks_with_arms_down_and_others_get_nothing(server, avatar):
    url = server.get_url("join")
    with Receiver(url) as other_receiver, Receiver(url, idle=True) as receiver:
        frames = receive_frames(receiver, 30)
        while max(frames[-1].face.weights) < 0.9:
            assert len(frames) < 400
            frames.append(receiver.receive(10))
        with pytest.raises(TimeoutError):
            other_receiver.receive(0)
    points = compute_points(avatar, frames)
    assert (points["leftUpperArm"] - points["leftHand"])[:, 1].min() > 0.7 * avatar.body.arm_length
    assert 0.05 < compute_max_angle_degrees(frames[0].rotations, frames[29].rotations) < 5
    assert frames[-1].face.names == ("eyeBlinkLeft", "eyeBlinkRight")
    assert {frame.state for frame in frames} == {"resting"}


def test_idle_blends_into_and_out_of_an_utterance_on_a_steady_clock(server, avatar, signing):
    url, clip = server.get_url("queue"), generate_clip(signing.rig, 0, sign_count=1)
    with (
        Receiver(url, idle=True) as receiver,
        Receiver(url) as other_receiver,
        Director(url, clip.rig) as director,
    ):
        frames = receive_frames(receiver, 10)
        frames += receive_until_marker(receiver, "finished", director.play(clip))
        assert frames[-1].markers[0].time == frames[-1].time
        frames += receive_frames(receiver, 120)
        other_frames = [other_receiver.receive(10)]
        while other_frames[-1].state != "resting":
            other_frames.append(other_receiver.receive(10))
        receive_frames(receiver, 10)
        with pytest.raises(TimeoutError):
            other_receiver.receive(0)
    assert other_frames[0].time == 0
    assert compute_max_wrist_step(avatar, frames) < 0.08
    assert np.diff([frame.time for frame in frames]).min() == pytest.approx(1 / 60)
    assert {frame.state for frame in frames} == {"resting", "resuming", "live"}
    assert compute_max_angle_degrees(frames[0].rotations, frames[-1].rotations) < 8


def test_idle_blends_to_a_distant_live_source_and_resumes_where_it_stopped(server, avatar, turned_clip):
    url = server.get_url("live")
    with Receiver(url, idle=True) as receiver, Source(turned_clip.rig, url) as source:
        frames = receive_frames(receiver, 5)
        times = np.arange(100) / 60
        indices = np.minimum(np.arange(100), 59)
        source.send(times, turned_clip.rotations[indices], turned_clip.root[indices])
        while frames[-1].state != "stalled":
            frames.append(receiver.receive(10))
        assert compute_max_wrist_step(avatar, frames) < 0.08
        while frames[-1].state != "resting":
            frames.append(receiver.receive(10))
        idle_frames = receive_frames(receiver, 45)
    assert compute_max_wrist_step(avatar, [frames[-1], *idle_frames]) < 0.02
    np.testing.assert_allclose(idle_frames[-1].root, frames[-1].root, atol=1e-5)
    assert idle_frames[-1].root[0] > 0.5
    assert compute_max_angle_degrees(idle_frames[-1].rotations, idle_frames[-10].rotations) > 0.01


def test_anchor_keeps_a_live_source_in_place_for_that_receiver_only(server, avatar, turned_clip):
    url, clip = server.get_url("anchor"), slice_clip(turned_clip, 0, 10)
    with Receiver(url, anchor=True) as anchored, Receiver(url) as plain, Source(clip.rig, url) as source:
        source.send(np.arange(10) / 60, clip.rotations, clip.root)
        anchored_points, points = (
            compute_points(avatar, receive_live_frames(r, 9 / 60)) for r in (anchored, plain)
        )
    assert np.abs(anchored_points["hips"] - avatar.standing_root).max() < 0.01
    assert (anchored_points["leftUpperArm"] - anchored_points["rightUpperArm"])[:, 0].min() > 0.1
    assert points["hips"][:, 0].min() > 0.5
    assert (points["leftUpperArm"] - points["rightUpperArm"])[:, 0].max() < 0


def test_idle_continues_through_a_style_change_and_starts_on_a_sources_own_rig(server, short):
    url = server.get_url("style")
    with Receiver(url, idle=True) as receiver, Receiver(url, idle=True), Source(short.rig, url):
        receiver.set_style("calm")
        wait_until(lambda: len(server.registry.streams["style"].group.avatars) == 2)
        with Receiver(url, original=True, idle=True) as original_receiver:
            frames = receive_frames(original_receiver, 5)
        assert frames[-1].rotations.shape == short.rotations[0].shape
        subscription = next(iter(server.registry.streams["style"].group.subscriptions.values()))
        end_time = subscription.avatar.last_output.time + 0.2
        while receiver.receive(10).time < end_time:
            pass


def test_idle_clip_loops_without_a_jump(avatar, signing):
    sign = Sign.from_clip(slice_clip(signing, 40, 130))
    with (
        run_test_server({"a": avatar}, idle=sign) as server,
        Receiver(server.get_url(), idle=True) as receiver,
    ):
        frames = receive_frames(receiver, 70)
    assert compute_points(avatar, frames)["rightHand"][:, 1].max() > avatar.standing_root[1] + 0.15
    by_index = {round(frame.time * 60): frame for frame in frames}
    pairs = [[frame, by_index[index + 1]] for index, frame in by_index.items() if index + 1 in by_index]
    assert 0.002 < max(compute_max_wrist_step(avatar, pair) for pair in pairs) < 0.08


def test_vmc_output_is_idle_unless_it_opts_out(avatar):
    with open_udp_listener() as listener, open_udp_listener() as quiet_listener:
        options = [
            f"127.0.0.1:{listener.getsockname()[1]}",
            f"127.0.0.1:{quiet_listener.getsockname()[1]},idle=0",
        ]
        outputs = [build_output(parse_output(option), {}) for option in options]
        with run_test_server({"a": avatar}, vmc_out=outputs):
            assert b"/VMC/Ext/Bone/Pos" in b"".join(listener.recv(2048) for _ in range(20))
            assert osc.read_messages(quiet_listener.recv(2048))[0].header.address == "/signcast/1/status"
            quiet_listener.setblocking(False)
            with pytest.raises(BlockingIOError):
                quiet_listener.recv(2048)


def test_idle_receivers_count_against_the_capacity(avatar, monkeypatch):
    monkeypatch.setattr(avatar_pipeline, "_IDLE_SECONDS", 0.4 / 60)
    with run_test_server({"a": avatar}) as server:
        monkeypatch.setattr(server.admission, "_update_capacity", lambda _: 0.0)
        with Receiver(server.get_url("a"), idle=True), Receiver(server.get_url("b"), idle=True):
            with pytest.raises(StreamError, match="overloaded"):
                Receiver(server.get_url("c"), idle=True)
            Receiver(server.get_url("c")).close()
        wait_until(lambda: not (server.admission.idle_loads or server.registry.streams))
