"""Styles for each receiver."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from websockets.sync.client import connect

import signcast
from engines.character import GENERATED_AVATAR_PATH
from engines.motion.quaternion import compute_angle_degrees
from engines.synthesis.lexicon import Lexicon
from signcast import Director, Receiver, Source, StreamError, retarget
from tests.support.rigs import compute_max_angle_degrees, slice_clip
from tests.support.servers import (
    is_frame_returned,
    receive_live_frames,
    receive_until_marker,
    run_server_process,
    run_test_server,
    send_hello,
)


def send_as_window(source, clip):
    source.send(np.arange(len(clip)) / clip.fps, clip.rotations, clip.root)


def test_streamed_custom_style_matches_offline_retargeting(short, signing, tmp_path):
    signcast.save(signing, reference := tmp_path / "anna.bvh")
    with (
        run_server_process("--style", reference) as server,
        Receiver(server.get_url(), style="anna", style_strength=0.7) as receiver,
        Source(short.rig, server.get_url()) as source,
    ):
        assert receiver.styles[:2] == ("anna", "calm")
        send_as_window(source, short)
        last_frame = receive_live_frames(receiver, (len(short) - 1) / 60)[-1]
    default_avatar = signcast.load(GENERATED_AVATAR_PATH).rig  # Unlike `receiver.rig`, it has the skin.
    expected = retarget(short, default_avatar, style=signcast.load(reference), style_strength=0.7)
    assert compute_max_angle_degrees(last_frame.rotations, expected.rotations[-1]) < 0.05


@pytest.mark.parametrize("is_avatar_shared", [False, True])
def test_style_change_is_continuous_and_affects_no_other_receiver(signing, avatar, is_avatar_shared):
    clip = slice_clip(signing, 0, 200)
    with (
        run_test_server({"a": avatar, "b": avatar.normalized}) as server,
        Receiver(server.get_url()) as restyled_receiver,
        Receiver(server.get_url(), "a" if is_avatar_shared else "b") as other_receiver,
        Source(clip.rig, server.get_url()) as source,
        ThreadPoolExecutor() as pool,
    ):
        Receiver(server.get_url("warm"), style="elderly").close()
        other_future = pool.submit(receive_live_frames, other_receiver, 199 / 60)
        send_as_window(source, clip)
        frames = receive_live_frames(restyled_receiver, 0.5)
        restyled_receiver.set_style("elderly")
        frames += receive_live_frames(restyled_receiver, 199 / 60)
        other_frames = other_future.result()

    def compute_style_angles(frames, rig):
        unstyled = retarget(clip, rig).rotations[[round(frame.time * 60) for frame in frames]]
        return compute_angle_degrees(np.array([frame.rotations for frame in frames]), unstyled)

    assert compute_style_angles(other_frames, other_receiver.rig).max() < 0.01
    spine_angles = compute_style_angles(frames, avatar)[
        :, [avatar.bones[bone] for bone in ("spine", "chest", "neck")]
    ].sum(axis=1)
    assert spine_angles[:30].max() < 0.01 and spine_angles[-1] > 5
    assert np.abs(np.diff(spine_angles)).max() < spine_angles.max() / 8


@pytest.mark.parametrize(("other_style", "expected_tempo"), [("elderly", 0.72), (None, 1)])
def test_queue_takes_a_styles_tempo_only_if_all_receivers_share_it(avatar, other_style, expected_tempo):
    with (
        run_test_server({"a": avatar}, lexicon=Lexicon(None, alphabet="asl")) as server,
        Receiver(server.get_url(), style="elderly") as receiver,
        Receiver(server.get_url(), style=other_style),
        Director(server.get_url()) as director,
    ):
        director.play(["fs-ABC"])
        frames = receive_until_marker(receiver, "letter", "C")
    times = [marker.time for frame in frames for marker in frame.markers if marker.kind == "letter"]
    assert times[2] - times[0] == pytest.approx(2 / 3 / expected_tempo, abs=0.03)


def test_idle_avatar_fades_to_the_styles_posture(avatar):
    with run_test_server({"a": avatar}) as server, Receiver(server.get_url(), idle=True) as receiver:
        neck = [receiver.receive(10).rotations[avatar.bones["neck"]]]
        receiver.set_style("elderly")
        while compute_angle_degrees(neck[0], neck[-1]) < 8:
            assert len(neck) < 1200
            neck.append(receiver.receive(10).rotations[avatar.bones["neck"]])
    assert compute_angle_degrees(np.array(neck[1:]), np.array(neck[:-1])).max() < 1.5


def test_invalid_style_returns_an_error(short, avatar):
    with run_test_server({"a": avatar}) as server, connect(server.get_url("other")) as client:
        send_hello(client, type="receiver", style="calm", style_strength=0)
        client.recv(10), client.recv(10)
        for fields, expected_error in (
            ({"name": "loud"}, "unknown style"),
            ({"name": "calm", "strength": 2}, "<= 1"),
        ):
            client.send(json.dumps({"type": "style", **fields}))
            assert expected_error in client.recv(10)
        with Receiver(server.get_url()) as receiver, pytest.raises(StreamError, match="one of"):
            receiver.set_style("loud")
        assert is_frame_returned(server.get_url(), short)
