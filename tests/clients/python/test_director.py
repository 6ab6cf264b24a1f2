"""Each grammar control, from `Director.play` to a receiver's frames."""

from concurrent.futures import ThreadPoolExecutor
from copy import copy

import numpy as np
import pytest

from clients.python import connection
from engines.face.names import ARKIT
from engines.motion import quaternion as quat
from engines.procedural.signing import generate_clip
from engines.synthesis.lexicon import Lexicon
from realtime import server as server_module
from realtime.protocols.messages import Play
from realtime.protocols.websocket import encode_message
from signcast import Director, Receiver, StreamError, save
from tests.support.servers import receive_until_marker, run_test_server, wait_until

CONTROLS = {
    "plain": {},
    "speed": {"speed": 2},
    "hold": {"hold": 0.5},
    "repeat": {"repeat": 2},
    "left": {"place": "left"},
    "offset": {"place": [0, 0.08, 0]},
    "visemes": {"visemes": ["PP", "aa"]},
}
SPANS = {"brows": 1, "head": "shake", "trunk": "forward", "gaze": "left"}
REQUESTS = {name: {"signs": [{"gloss": "A", **keys}]} for name, keys in CONTROLS.items()}
REQUESTS |= {key: {"signs": ["A"], "spans": [{"start": 0, "end": 0, key: SPANS[key]}]} for key in SPANS}
REQUESTS["pause"] = {"signs": ["A", {"pause": 0.5}]}


@pytest.fixture(scope="module")
def lexicon(signing, tmp_path_factory):
    directory = tmp_path_factory.mktemp("lexicon")
    save(generate_clip(signing.rig, 0, sign_count=1), directory / "A.bvh")
    return Lexicon(directory)


@pytest.fixture(scope="module")
def takes(avatar, lexicon):
    """For each of REQUESTS, the frames from its "started" marker to its "finished" marker."""

    def play_request(name):
        with Receiver(server.get_url(name)) as receiver, Director(server.get_url(name)) as director:
            receive_until_marker(receiver, "started", director.play(**REQUESTS[name], id="a"))
            return receive_until_marker(receiver, "finished", "a")

    rig = copy(avatar)
    rig.face_names = ARKIT
    with run_test_server({"a": rig}, lexicon=lexicon) as server, ThreadPoolExecutor(4) as pool:
        return dict(zip(REQUESTS, pool.map(play_request, REQUESTS), strict=True))


def compute_mean_point(rig, frames, bone):
    rotations, roots = (
        np.array([frame.rotations for frame in frames]),
        np.array([frame.root for frame in frames]),
    )
    return rig.world_points(rotations, roots)[bone].mean(axis=0)


def get_peak_weight(frames, name):
    return max(dict(zip(*frame.face[:2], strict=True)).get(name, 0) for frame in frames)


def test_timing_controls_change_the_duration(takes):
    frame_counts = {name: len(frames) - len(takes["plain"]) for name, frames in takes.items()}
    assert frame_counts["speed"] < -3
    assert frame_counts["repeat"] > 10
    assert frame_counts["hold"] == pytest.approx(30, abs=3)
    assert frame_counts["pause"] == pytest.approx(30, abs=3)


@pytest.mark.parametrize(
    ("name", "bone", "axis"), [("left", "rightHand", 0), ("offset", "rightHand", 1), ("trunk", "head", 2)]
)
def test_spatial_controls_move_the_body(takes, avatar, name, bone, axis):
    offset = compute_mean_point(avatar, takes[name], bone) - compute_mean_point(avatar, takes["plain"], bone)
    assert offset[axis] > 0.02


def test_head_shakes(takes, avatar):
    def compute_path_degrees(frames):
        rotations = np.array([frame.rotations[avatar.bones["head"]] for frame in frames])
        return quat.compute_angle_degrees(rotations[1:], rotations[:-1]).sum()

    assert compute_path_degrees(takes["head"]) > compute_path_degrees(takes["plain"]) + 15


@pytest.mark.parametrize(
    ("name", "shape"), [("brows", "browInnerUp"), ("gaze", "eyeLookOutLeft"), ("visemes", "jawOpen")]
)
def test_face_controls_drive_the_blend_shapes(takes, name, shape):
    assert get_peak_weight(takes[name], shape) > get_peak_weight(takes["plain"], shape) + 0.2


def test_invalid_controls_raise_and_the_director_stays_usable(avatar, lexicon, short):
    with run_test_server({"a": avatar}, lexicon=lexicon) as server, Director(server.get_url()) as director:
        with pytest.raises(StreamError, match="speed"):
            director.play([{"gloss": "A", "speed": 5}])
        with pytest.raises(StreamError, match='"end" is 1'):
            director.play(["A"], spans=[{"start": 0, "end": 1}])
        with pytest.raises(StreamError, match="signs is a clip"):
            director.play(short, spans=[{"start": 0, "end": 0}])
        assert director.play(["A"], id="a") == director.event(10).id


def test_clients_that_are_not_polled_stay_connected(avatar, lexicon, monkeypatch):
    monkeypatch.setattr(server_module, "PING_SECONDS", 0.5)
    monkeypatch.setattr(connection, "MAX_UNREAD_FRAMES", 20)
    with (
        run_test_server({"a": avatar}, lexicon=lexicon) as server,
        Receiver(server.get_url(), idle=True, reconnect=False) as receiver,
        Director(server.get_url()) as director,
        Director(server.get_url()) as other_director,
    ):
        director.pause()
        utterance_ids = [director.play(["A"]) for _ in range(45)]
        other_director.cancel()
        sent_count = server.registry.metrics.frames_sent
        wait_until(lambda: server.registry.metrics.frames_sent > sent_count + 120)
        assert server.fetch_metric("connections") == 3
        events = [director.event(10) for _ in utterance_ids]
        assert [(event.kind, event.id) for event in events] == [("cancelled", id) for id in utterance_ids]
        assert len(receive_until_marker(receiver, "cancelled", utterance_ids[-1])) < 60


def test_utterances_that_ended_before_a_restart_are_not_reported_lost(avatar, lexicon):
    with run_test_server({"a": avatar}, lexicon=lexicon) as server, Receiver(server.get_url()) as receiver:
        director = Director(server.get_url())
        director.set_speed(4)
        receive_until_marker(receiver, "finished", director.play(["A"], id="a"))
    with run_test_server({"a": avatar}, port=server.port, lexicon=lexicon), director:
        director.play(["A"], id="b")
        assert [director.event(10).kind for _ in range(2)] == ["started", "finished"]


def test_invalid_speed_raises_at_once(avatar, lexicon):
    with run_test_server({"a": avatar}, lexicon=lexicon) as server, Director(server.get_url()) as director:
        with pytest.raises(StreamError, match="the speed must be from"):
            director.set_speed(9)
        assert director.play(["A"], id="a") == director.event(10).id


def test_reply_to_an_interrupted_play_is_not_taken_for_the_next(avatar, lexicon):
    with run_test_server({"a": avatar}, lexicon=lexicon) as server, Director(server.get_url()) as director:
        director._connection.send(encode_message(Play("interrupted", ("A",))))
        with pytest.raises(StreamError, match="UNKNOWN"):
            director.play(["UNKNOWN"])
