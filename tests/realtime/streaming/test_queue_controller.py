"""The queue, over real sockets."""

import asyncio
import json
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pytest
from websockets.sync.client import connect

from engines.motion import quaternion as quat
from engines.procedural.bodies import SIGNER, build_rig
from engines.procedural.signing import generate_clip
from engines.synthesis.lexicon import Lexicon
from engines.synthesis.sign import Sign
from realtime.playback import player
from realtime.protocols import osc
from realtime.streaming.settings import VmcIn, VmcOut
from signcast import Director, FormatError, Marker, Receiver, Source, StreamError, retarget, save
from signcast.cli import main
from tests.support.rigs import compute_max_angle_degrees, convert_rig_convention, get_mixamo_name
from tests.support.sentences import get_clip, get_sign
from tests.support.servers import (
    list_markers,
    open_udp_listener,
    receive_until_marker,
    run_test_server,
    send_hello,
    wait_until,
)
from tests.support.toolchains import require_tool


@pytest.fixture(scope="module")
def clips(signing):
    return {
        gloss: generate_clip(signing.rig, seed, sign_count=1)
        for seed, gloss in enumerate(["HELLO", "CAFÉ", "BYE"])
    }


@pytest.fixture(scope="module")
def lexicon(clips, tmp_path_factory):
    directory = tmp_path_factory.mktemp("lexicon")
    save(clips["HELLO"], directory / "hello.bvh")
    save(convert_rig_convention(clips["CAFÉ"], get_mixamo_name, 100), directory / "cafe\u0301.glb")
    save(clips["BYE"], directory / "BYE.vrma")
    return Lexicon(directory)


@pytest.fixture
def server(avatar, lexicon):
    with run_test_server({"avatar": avatar}, lexicon=lexicon, vmc_in=[VmcIn(0)]) as server:
        yield server


def test_glosses_on_mixed_rigs_play_as_one_utterance(server):
    with Receiver(server.get_url()) as receiver, Director(server.get_url()) as director:
        director.set_speed(2)
        utterance_id = director.play(["Hello", "CAFÉ", "bye"], caption="Hello, café. Bye!")
        frames = receive_until_marker(receiver, "finished", utterance_id)
        assert [director.event(5).kind for _ in range(2)] == ["started", "finished"]
    glosses = [("gloss", gloss) for gloss in ("Hello", "CAFÉ", "bye")]
    assert list_markers(frames) == [
        ("started", utterance_id),
        ("caption", "Hello, café. Bye!"),
        *glosses,
        ("finished", utterance_id),
        ("caption", ""),
    ]
    np.testing.assert_allclose(np.diff([frame.time for frame in frames]), 1 / 60)


@pytest.mark.parametrize("normalized", [False, True])
def test_sign_is_retargeted_once_whichever_rig_comes_first(tmp_path, avatar, normalized):
    small_hands = build_rig(replace(SIGNER, hand=0.14, shoulder_width=0.28))
    save(retarget(get_clip("ONE-HAND"), small_hands), tmp_path / "first.bvh")
    save(get_clip("HANDS-TOUCH"), tmp_path / "second.bvh")
    with (
        run_test_server({"avatar": avatar}, lexicon=Lexicon(tmp_path)) as server,
        Receiver(server.get_url(), normalized=normalized) as receiver,
        Director(server.get_url()) as director,
    ):
        director.play([{"gloss": "first", "speed": 4}, "second"])
        frame = receive_until_marker(receiver, "gloss", "second")[-1]
    expected = retarget(get_clip("HANDS-TOUCH"), avatar.normalized if normalized else avatar)
    assert compute_max_angle_degrees(frame.rotations, expected.rotations[get_sign("HANDS-TOUCH").start]) < 0.1


@pytest.mark.parametrize("has_copy", [False, True])
def test_sign_is_retargeted_once_to_each_of_several_avatars(tmp_path, avatar, has_copy):
    avatars = {"a": avatar, "b": build_rig(replace(SIGNER, hand=0.22, shoulder_width=0.45))}
    small_hands = build_rig(replace(SIGNER, hand=0.14, shoulder_width=0.28))
    save(retarget(get_clip("ONE-HAND"), small_hands), tmp_path / "first.bvh")
    save(get_clip("HANDS-TOUCH"), tmp_path / "second.bvh")
    with run_test_server(avatars, lexicon=Lexicon(tmp_path)) as server, ExitStack() as stack:
        receivers = [stack.enter_context(Receiver(server.get_url(), avatar=name)) for name in avatars]
        if has_copy:
            receivers.append(stack.enter_context(Receiver(server.get_url(), avatar="b", method="copy")))
        stack.enter_context(Director(server.get_url())).play([{"gloss": "first", "speed": 4}, "second"])
        frames = [receive_until_marker(receiver, "gloss", "second")[-1] for receiver in receivers]
    assert len({frame.time for frame in frames}) == 1
    for rig, frame in zip(avatars.values(), frames[:2], strict=True):
        expected = retarget(get_clip("HANDS-TOUCH"), rig).rotations[get_sign("HANDS-TOUCH").start]
        assert compute_max_angle_degrees(frame.rotations, expected) < 0.1


def test_utterance_of_only_pauses_delays_the_next_one(server):
    with Receiver(server.get_url()) as receiver, Director(server.get_url()) as director:
        director.pause()
        director.play([{"pause": 0.5}], caption="...", id="a")
        director.play([{"pause": 0}], id="b")
        director.play(["hello"], id="c")
        director.resume()
        frames = receive_until_marker(receiver, "started", "c")
    times = {(marker.kind, marker.text): marker.time for frame in frames for marker in frame.markers}
    assert times["finished", "a"] - times["caption", "..."] > 0.35
    assert times["finished", "a"] < times["finished", "b"] < times["started", "c"]


def test_pauses_fill_the_queue(server):
    with connect(server.get_url()) as client:
        send_hello(client, type="director")
        client.send(json.dumps({"type": "control", "action": "pause"}))
        for _ in range(2):
            client.send(json.dumps({"type": "play", "id": "a", "glosses": [{"pause": 10}] * 7}))
        assert [json.loads(client.recv(10))["kind"] for _ in range(2)] == ["queued", "full"]


def test_unknown_gloss_is_reported_and_no_frame_is_sent(server):
    with Receiver(server.get_url()) as receiver, Director(server.get_url()) as director:
        with pytest.raises(StreamError, match=r"the lexicon has no 'nope', '\.\./hello'"):
            director.play(["hello", "nope", "../hello"])
        with pytest.raises(TimeoutError):
            receiver.receive(0.2)


def test_clip_marker_is_delivered_with_its_frame(server, clips, avatar):
    clip, frame = clips["CAFÉ"], Sign.from_clip(clips["CAFÉ"]).start + 11
    with Receiver(server.get_url()) as receiver, Director(server.get_url(), clip.rig) as director:
        director.play(clips["HELLO"])
        director.play(replace(clip, markers=[Marker(frame / 60, "gloss", "here")]))
        marked_frame = receive_until_marker(receiver, "gloss", "here")[-1]
    assert compute_max_angle_degrees(marked_frame.rotations, retarget(clip, avatar).rotations[frame]) < 0.01


def test_pause_holds_the_pose_and_cancel_and_interrupt_are_continuous(server):
    with Receiver(server.get_url()) as receiver, Director(server.get_url()) as director:
        first_id, second_id = director.play(["hello"] * 5), director.play(["bye"])
        frames = receive_until_marker(receiver, "started", first_id)
        director.pause()
        frames += [receiver.receive(5) for _ in range(40)]
        assert compute_max_angle_degrees(frames[-1].rotations, frames[-5].rotations) < 1e-4
        third_id = director.play(["café"] * 5, interrupt=True)
        frames += receive_until_marker(receiver, "started", third_id)
        director.cancel()
        director.wait(5)
        frames += [receiver.receive(5) for _ in range(30)]
    ended_ids = [text for kind, text in list_markers(frames) if kind in ("cancelled", "finished")]
    assert ended_ids == [first_id, second_id, third_id]
    rotations = np.array([frame.rotations for frame in frames])
    assert quat.compute_angle_degrees(rotations[1:], rotations[:-1]).max() < 15


def test_full_queue_blocks_the_director(server, monkeypatch):
    monkeypatch.setattr(player, "MAX_QUEUED_SIGNS", 1)
    with Director(server.get_url()) as director:
        director.set_speed(4)
        utterance_ids = [director.play(["hello"]) for _ in range(4)]
        assert director.event(0).id == utterance_ids[0]
        assert director.event(0).kind == "finished"
        director.wait(10)


def test_queue_and_live_source_cannot_preempt_each_other(server, short):
    with Director(server.get_url("a")) as director:
        director.play(["hello"] * 9)
        with pytest.raises(StreamError, match="playing its queue"):
            Source(short.rig, server.get_url("a"))
    with (
        Director(server.get_url()) as director,
        Source(short.rig, server.get_url()) as source,
        ThreadPoolExecutor() as pool,
    ):
        pool.submit(source.play, short)
        with pytest.raises(StreamError, match="live source"):
            director.play(["hello"])


def test_osc_controls_are_answered_with_events(server):
    with open_udp_listener() as client:
        for message in (
            ("speed", "sf", 4),
            ("play", "sss", "x", "nope"),
            ("play", "ssss", "y", "hello", "bye"),
        ):
            client.sendto(
                osc.build_message(f"/signcast/1/{message[0]}", message[1], "default", *message[2:]),
                ("127.0.0.1", server.osc_ports[0]),
            )
        events = [osc.read_messages(client.recv(2048))[0].parse_arguments("ssss")[1:3] for _ in range(4)]
    assert events == [["refused", "x"], ["queued", "y"], ["started", "y"], ["finished", "y"]]


def test_liblo_tools_interoperate_with_the_server(avatar, lexicon):
    require_tool("liblo's tools", "oscsend")
    with open_udp_listener() as probe:
        port = probe.getsockname()[1]
    outputs = {"vmc_in": [VmcIn(0)], "vmc_out": [VmcOut("127.0.0.1", port)]}
    command = ["timeout", "20", "oscdump", "-L", str(port)]
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as dump,
        run_test_server({"a": avatar}, lexicon=lexicon, **outputs) as server,
    ):
        try:
            time.sleep(0.3)
            request = ["/signcast/1/play", "sss", "default", "test-id", "hello"]
            subprocess.run(["oscsend", "127.0.0.1", str(server.osc_ports[0]), *request], check=True)
            lines = []
            while (line := dump.stdout.readline()) and '"finished" "test-id"' not in line:
                lines.append(line)
        finally:
            dump.terminate()
    assert any('/signcast/1/marker ss "gloss" "hello"' in line for line in lines)
    assert len({line.split(maxsplit=1)[1] for line in lines if 'sfffffff "RightLowerArm"' in line}) > 30


def send_osc_requests(server, client, *requests):
    for action, types, *arguments in requests:
        message = osc.build_message(f"/signcast/1/{action}", types, *arguments)
        client.sendto(message, ("127.0.0.1", server.osc_ports[0]))


def test_osc_caption_is_shown_and_speed_outlives_an_unused_stream(server):
    def count_frames(stream):
        with Receiver(server.get_url(stream)) as receiver:
            send_osc_requests(server, client, ("captioned/play", "ssss", stream, "x", "Hi, é", "hello"))
            frames = receive_until_marker(receiver, "finished", "x")
        assert [text for kind, text in list_markers(frames) if kind == "caption"] == ["Hi, é", ""]
        return len(frames)

    with open_udp_listener() as client:
        send_osc_requests(server, client, ("speed", "sf", "fast", 4), ("play", "sss", "other", "x", "nope"))
        client.recv(2048)
        wait_until(lambda: not server.registry.streams)
        assert count_frames("fast") < count_frames("normal") / 2


def test_caption_ends_with_its_utterance_for_present_and_late_receivers(server):
    url = server.get_url()
    with Receiver(url) as receiver, Director(url) as director:
        director.play(["hello"], caption="Take two pills", id="a")
        director.play(["bye"] * 9, id="b")
        receive_until_marker(receiver, "started", "a")
        director.pause()
        with Receiver(url) as late_receiver:
            assert ("caption", "Take two pills") in list_markers([late_receiver.receive(10)])
        director.set_speed(4)
        director.resume()
        assert ("caption", "") in list_markers(receive_until_marker(receiver, "started", "b"))
        with Receiver(url) as late_receiver:
            assert "caption" not in dict(list_markers([late_receiver.receive(10)]))


@pytest.mark.parametrize("is_replaced", [False, True])
def test_caption_ends_with_its_source(server, short, is_replaced):
    url = server.get_url()
    with Receiver(url) as receiver, Director(url) as director:
        with Source(short.rig, url) as source:
            source.mark(0, "caption", "Take two pills")
            source.send(0, short.rotations[0], short.root[0])
            receive_until_marker(receiver, "caption", "Take two pills")
        if is_replaced:
            wait_until(lambda: server.registry.streams["default"].source is None)
            director.play(["hello"])
        assert receive_until_marker(receiver, "caption", "")


def test_unknown_glosses_are_spelled_and_reported(avatar, caplog):
    lexicon = Lexicon(None, alphabet="asl", spell_unknown=True)
    with run_test_server({"a": avatar}, lexicon=lexicon) as server, Receiver(server.get_url()) as receiver:
        response = server.send_request("POST", "/streams/b/utterances", {"glosses": ["AL", "fs-LA", "AL"]})
        assert json.loads(response.text)["spelled"] == ["AL"]
        with Director(server.get_url()) as director:
            frames = receive_until_marker(receiver, "finished", director.play(["LA"]))
    assert [text for kind, text in list_markers(frames) if kind == "letter"] == ["L", "A"]
    assert "fingerspelling 'LA', which the lexicon lacks" in caplog.messages


def test_invalid_control_is_refused_by_id(server):
    with connect(server.get_url()) as client:
        send_hello(client, type="director")
        client.send(json.dumps({"type": "play", "id": "a", "glosses": [{"gloss": "hello", "repeat": 0}]}))
        event = json.loads(client.recv(10))
    assert (event["kind"], event["id"]) == ("refused", "a")
    assert "repeat" in event["message"]


@pytest.mark.parametrize("is_readable", [True, False])
def test_hands_rise_while_later_signs_load_and_nothing_is_signed_before(server, monkeypatch, is_readable):
    is_loaded, load_sign = threading.Event(), Lexicon.load_sign_async

    async def load_sign_slowly(self, entry, run_blocking):
        if entry.item.gloss == "bye" and await asyncio.to_thread(is_loaded.wait, 20) and not is_readable:
            raise FormatError("BYE.vrma: unreadable")
        return await load_sign(self, entry, run_blocking)

    monkeypatch.setattr(Lexicon, "load_sign_async", load_sign_slowly)
    url = server.get_url()
    with Receiver(url) as receiver, Director(url) as director, ThreadPoolExecutor() as pool:
        result = pool.submit(director.play, ["hello", "bye"], id="a")
        frames = [receiver.receive(10) for _ in range(45)]
        is_loaded.set()
        assert compute_max_angle_degrees(frames[0].rotations, frames[-1].rotations) > 30
        while not (frames[-1].markers or frames[-1].state == "resting"):
            frames.append(receiver.receive(10))
        assert len(frames) > 45
        assert list_markers(frames) == [("started", "a"), ("gloss", "hello")] * is_readable
        assert isinstance(result.exception(10), StreamError) != is_readable


def test_play_command_queues_and_waits(server, capsys, tmp_path):
    (path := tmp_path / "utterance.json").write_text('{"glosses": [{"gloss": "bye", "speed": 4}]}')
    url_option = f"--url={server.get_url()}"
    with Receiver(server.get_url()) as receiver:
        assert main(["play", "hello", "hello", "--caption=Hi", url_option]) == 0
        receive_until_marker(receiver, "caption", "Hi")
        assert main(["play", f"--utterance={path}", "--interrupt", "--wait", url_option]) == 0
        first_id, second_id = capsys.readouterr().out.split()
        assert ("cancelled", first_id) in list_markers(receive_until_marker(receiver, "finished", second_id))
    assert main(["play", "nope", url_option]) == 1
    assert "the lexicon has no 'nope'" in capsys.readouterr().err
