"""Fingerspelling, a changing lexicon and the start of an utterance, through a real server."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from engines.synthesis.lexicon import Lexicon
from signcast import Director, Receiver, StreamError, retarget, save
from tests.support.letters import build_letter_take
from tests.support.rigs import compute_max_angle_degrees
from tests.support.servers import list_markers, receive_until_marker, run_test_server


class BlockedLexicon(Lexicon):
    """Reads no sign until `is_released` is set."""

    def __init__(self, directory):
        super().__init__(directory)
        self.is_released = threading.Event()

    async def load_sign_async(self, entry, run_blocking):
        await asyncio.to_thread(self.is_released.wait, 20)
        return await super().load_sign_async(entry, run_blocking)


def compute_wrist_positions(avatar, frames):
    rotations, root = (
        np.array([frame.rotations for frame in frames]),
        np.array([frame.root for frame in frames]),
    )
    return avatar.world_points(rotations, root)["rightHand"] * avatar.metres_per_unit


@pytest.mark.parametrize(
    ("gloss_speed", "playback_speed", "expected_rate"), [(1, 1, 3), (4, 1, 5), (1.2, 4, 5)]
)
def test_letters_arrive_at_their_rate(avatar, gloss_speed, playback_speed, expected_rate):
    with (
        run_test_server({"avatar": avatar}, lexicon=Lexicon(None, alphabet="asl")) as server,
        Receiver(server.get_url()) as receiver,
        Director(server.get_url()) as director,
    ):
        director.set_speed(playback_speed)
        director.play([{"gloss": "fs-ABC", "speed": gloss_speed}])
        frames = receive_until_marker(receiver, "letter", "C")
    assert list_markers(frames)[1:] == [("gloss", "fs-ABC"), *(("letter", name) for name in "ABC")]
    times = [marker.time for frame in frames for marker in frame.markers if marker.kind == "letter"]
    assert times[2] - times[0] == pytest.approx(2 / expected_rate, abs=0.02)


def test_clip_added_while_the_server_runs_is_listed_and_played(avatar, tmp_path):
    with (
        run_test_server({"avatar": avatar}, lexicon=Lexicon(tmp_path, alphabet="asl")) as server,
        Director(server.get_url()) as director,
    ):
        with pytest.raises(StreamError, match="has no 'NEW'"):
            director.play(["NEW"])
        save(build_letter_take("A"), tmp_path / "new.bvh")
        director.play(["NEW"])
        assert director.event(10).kind == "started" and '"new"' in server.fetch_text("/lexicon")


def test_avatar_moves_before_the_first_sign_is_read_and_continues_into_it(avatar, tmp_path):
    save(take := build_letter_take("B"), tmp_path / "sign.bvh")
    with (
        run_test_server({"avatar": avatar}, lexicon=(lexicon := BlockedLexicon(tmp_path))) as server,
        Receiver(server.get_url()) as receiver,
        Director(server.get_url()) as director,
        ThreadPoolExecutor(1) as pool,
    ):
        request = pool.submit(director.play, ["sign"], id="a")
        frames = [receiver.receive(10) for _ in range(20)]
        assert not request.done() and not list_markers(frames)
        assert np.ptp(compute_wrist_positions(avatar, frames)[:, 2]) > 0.02
        lexicon.is_released.set()
        frames += receive_until_marker(receiver, "finished", "a")
    assert (np.diff([frame.time for frame in frames]) > 0).all()
    hold = retarget(take, avatar).rotations[len(take) // 2]
    assert min(compute_max_angle_degrees(frame.rotations, hold) for frame in frames) < 2


def test_avatar_returns_to_rest_if_the_first_sign_is_unreadable(avatar, tmp_path):
    (tmp_path / "sign.bvh").write_text("HIERARCHY")
    with (
        run_test_server({"avatar": avatar}, lexicon=(lexicon := BlockedLexicon(tmp_path))) as server,
        Receiver(server.get_url()) as receiver,
        Director(server.get_url()) as director,
        ThreadPoolExecutor(1) as pool,
    ):
        request = pool.submit(director.play, ["sign"])
        frames = [receiver.receive(10) for _ in range(20)]
        lexicon.is_released.set()
        with pytest.raises(StreamError, match=r"sign\.bvh"):
            request.result(20)
        while (frame := receiver.receive(10)).state in ("live", "resuming"):
            frames.append(frame)
    wrists = compute_wrist_positions(avatar, frames)
    assert np.linalg.norm(wrists[-1] - wrists[0]) < 0.02 < np.ptp(wrists[:, 2])
