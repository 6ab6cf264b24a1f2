"""Windows that were sent early all play, over real sockets."""

import numpy as np
import pytest

from realtime.streaming import take_queue
from signcast import Director, Receiver, Source, StreamError
from tests.support.rigs import slice_clip
from tests.support.servers import list_markers, receive_until_marker, run_test_server, wait_until


@pytest.fixture(scope="module")
def server(avatar):
    with run_test_server({"a": avatar}) as server:
        yield server


def send_window(source, clip, start_seconds, frame_count):
    times, indices = start_seconds + np.arange(frame_count) / 60, np.arange(frame_count) % len(clip)
    source.send(times, clip.rotations[indices], clip.root[indices])
    return times.tolist()


def receive_played_frames(receiver, frame_count):
    frames = []
    while len(frames) < frame_count:
        frames += [frame for frame in [receiver.receive(10)] if frame.state in ("live", "resuming")]
    return frames


def send_and_disconnect(server, name, clip, frame_count):
    with Source(clip.rig, server.get_url(name)) as source:
        times = send_window(source, clip, 0, frame_count)
    wait_until(lambda: server.registry.streams[name].source is None)
    return times


def test_departed_sources_frames_play_before_those_of_later_sources(server, short):
    url = server.get_url("sources")
    with Receiver(url) as receiver:
        expected_times = send_and_disconnect(server, "sources", short, 90)
        Source(short.rig, url).close()
        wait_until(lambda: server.registry.streams["sources"].source is None)
        with Source(short.rig, url) as source:
            source.mark(0, "gloss", "NEXT")
            expected_times += send_window(source, short, 0, 10)
            frames = receive_played_frames(receiver, 100)
    np.testing.assert_allclose([frame.time for frame in frames], expected_times, atol=1e-6)
    assert (list_markers(frames[:90]), list_markers(frames[90:91])) == ([], [("gloss", "NEXT")])


def test_frames_play_before_a_jump_in_the_sources_clock(server, short):
    url = server.get_url("jumps")
    with Receiver(url) as receiver, Source(short.rig, url) as source:
        expected_times = send_window(source, short, 50, 30)
        expected_times += send_window(source, short, 61.5, 30)
        frames = receive_played_frames(receiver, 31)
        expected_times += send_window(source, short, 0, 10)
        frames += receive_played_frames(receiver, 39)
    np.testing.assert_allclose([frame.time for frame in frames], expected_times, atol=1e-6)


def test_utterance_waits_for_a_short_backlog_and_is_refused_by_a_long_one(server, short):
    with (
        Receiver(server.get_url("short")) as receiver,
        Director(server.get_url("short"), short.rig) as director,
    ):
        send_and_disconnect(server, "short", short, 30)
        frames = receive_until_marker(receiver, "started", director.play(slice_clip(short, 0, 5)))
    assert [round(frame.time * 60) for frame in frames[:30]] == [*range(30)]
    with Receiver(server.get_url("long")), Director(server.get_url("long"), short.rig) as director:
        send_and_disconnect(server, "long", short, 3000)
        with pytest.raises(StreamError, match="frames of its last source"):
            director.play(slice_clip(short, 0, 5))


def test_sender_is_told_when_too_many_takes_wait(server, short, monkeypatch):
    monkeypatch.setattr(take_queue, "MAX_WAITING_TAKES", 1)
    with (
        pytest.raises(StreamError, match="more than 1 takes"),
        Source(short.rig, server.get_url("limit")) as source,
    ):
        for start_seconds in range(0, 60_000, 100):
            send_window(source, short, start_seconds, 600)


@pytest.mark.parametrize("played_count", [0, 5, 30])
def test_markers_sent_before_a_backward_clock_jump_play_with_their_frames(server, short, played_count):
    url = server.get_url(f"markers{played_count}")
    with Receiver(url) as receiver, Source(short.rig, url) as source:
        source.mark(50, "gloss", "OLD")
        send_window(source, short, 50, 30)
        frames = receive_played_frames(receiver, played_count)
        source.mark(0, "gloss", "FIRST")
        source.mark(15 / 60, "gloss", "SECOND")
        send_window(source, short, 0, 10)
        send_window(source, short, 10 / 60, 10)
        frames += receive_played_frames(receiver, 50 - played_count)
    indices = {marker.text: index for index, frame in enumerate(frames) for marker in frame.markers}
    assert indices == {"OLD": 0, "FIRST": 30, "SECOND": 45}


def test_marker_sent_after_its_queued_window_plays_with_its_frame(server, short):
    url = server.get_url("late")
    with Receiver(url) as receiver, Source(short.rig, url) as source:
        send_window(source, short, 0, 60)
        source.mark(59 / 60, "gloss", "LAST")
        assert receive_until_marker(receiver, "gloss", "LAST")[-1].time == pytest.approx(59 / 60)
