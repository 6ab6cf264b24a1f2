"""Grammar controls, captions, idle motion and anchoring in the C#, C++ and web clients."""

import time

import msgspec
import numpy as np
import pytest

from realtime.protocols import websocket as wire
from realtime.protocols.messages import Play
from signcast import Source
from tests.clients.cores import restrict_to_language, send_static_pose
from tests.support.servers import run_test_server, wait_until

# 25 cm to the signer's right, 12.5 cm up and 50 cm forward, in each client's axes and units.
OFFSETS = {"web": [-0.25, 0.125, 0.5], "csharp": [0.25, 0.125, 0.5], "cpp": [50, 25, 12.5]}
SPANS = [
    {"start": 0, "end": 2, "brows": -0.5, "head": "shake", "trunk": "forward", "gaze": "right"},
    {"start": 3, "end": 3, "head": "nod"},
]


def build_items(offset):
    """Return items that use every control, with `offset` as one sign's place."""
    return [
        "HELLO",
        {"gloss": "BYE", "speed": 1.5, "hold": 0.1, "repeat": 2, "place": "left", "visemes": ["PP", "aa"]},
        {"pause": 0.1},
        {"gloss": "HELLO", "place": offset},
    ]


def test_every_control_reaches_the_server(core, character, lexicon, monkeypatch):
    requests, decode_request = [], wire.decode_request

    def record_request(*arguments):
        requests.append(decode_request(*arguments))
        return requests[-1]

    monkeypatch.setattr(wire, "decode_request", record_request)
    with run_test_server({"a": character}, lexicon=lexicon) as server:
        core.connect(server.get_url(), character)
        core.wait_for_message("state", kind="waiting")
        core.send_command("speed", speed=4)
        core.send_command("play", glosses=build_items(OFFSETS[core.language]), spans=SPANS, caption="Hello")
        core.wait_for_message("marker", kind="caption", text="Hello")
        core.wait_for_message("marker", kind="finished")
        core.wait_for_message("marker", kind="caption", text="")
        core.send_command("play", glosses=[{"gloss": "HELLO", "speed": 9}])
        assert "speed" in core.wait_for_message("utterance", kind="refused", id="2")["text"]
    (request,) = (request for request in requests if isinstance(request, Play))
    first_item, *other_items = msgspec.json.decode(msgspec.json.encode(request.glosses))
    assert first_item in ("HELLO", {"gloss": "HELLO"})
    assert other_items == build_items(OFFSETS["web"])[1:]
    assert msgspec.json.decode(msgspec.json.encode(request.spans)) == SPANS


def test_idle_motion_is_requested_by_default(core, character):
    with run_test_server({"a": character}) as server:
        core.connect(server.get_url(), character)
        wait_until(lambda: "rotations" in core.request_pose("pose"))
        assert core.request_pose("pose")["state"] == "resting"


def test_client_can_decline_idle_motion_and_anchor_a_source(core, character, short):
    with run_test_server({"a": character}) as server, Source(short.rig, server.get_url()) as source:
        core.connect(server.get_url(), character, idle=False, anchor=True)
        core.wait_for_message("state", kind="waiting")
        time.sleep(0.2)
        assert core.request_pose("pose") == {"type": "pose"}
        pose = send_static_pose(core, source, short.rotations[40], short.root[40] + [1, 0, 0.5])
    distance = np.linalg.norm(pose["root"] - core.axes.convert_positions(character.standing_root))
    assert distance < np.linalg.norm(core.axes.convert_positions([0.02, 0, 0]))


@restrict_to_language("web")
def test_web_clip_is_sampled_over_the_rest_pose(core, character):
    with run_test_server({"a": character}) as server:
        core.connect(server.get_url(), character)
        core.send_command("partial_clip")
        result = core.wait_for_message("partial_clip")
    assert result["sampled"] == pytest.approx(result["rest"], abs=1e-5)
    assert result["displayed"] == [1, 0, 0, 0]
