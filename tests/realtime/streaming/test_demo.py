"""The demo source."""

from realtime.streaming.demo import compose_greeting
from signcast import Receiver, Source
from tests.support.servers import receive_live_frames, run_test_server


def test_each_sentence_is_spelled_and_its_caption_ends():
    for clip in compose_greeting():
        caption, caption_end = (marker.text for marker in clip.markers if marker.kind == "caption")
        letters = "".join(marker.text for marker in clip.markers if marker.kind == "letter")
        assert letters.upper().replace(" ", "") == "".join(filter(str.isalpha, caption)).upper()
        assert caption_end == ""


def test_real_source_replaces_demo_source(short, avatar):
    with run_test_server({"a": avatar}, demo=True) as server, Receiver(server.get_url()) as receiver:
        assert receiver.receive(20).state == "live"
        with Source(short.rig, server.get_url()) as source:
            source.send([5000 + i / 60 for i in range(30)], short.rotations[:30], short.root[:30])
            assert receive_live_frames(receiver, 5000.4)[-1].time < 5001
