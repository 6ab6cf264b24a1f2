"""The names and keywords of the `signcast` package that the user docs show."""

import inspect
from operator import attrgetter

import pytest

import signcast
from tests.compatibility.support import TIMEOUT_SECONDS, find_missing, receive_live_frame

# The parameters that can be passed by position, in order, and then the other keywords.
SIGNATURES = {
    "load": ("path", "animation bone_map"),
    "save": ("clip path", ""),
    "load_backend": ("weights name", "precision style_weights engine_cache"),
    "retarget": ("clip avatar method", "backend style style_strength plain_style rehearse_style"),
    "Retargeter": ("signer avatar method", "backend style style_strength plain_style"),
    "Retargeter.step": ("self rotations root dt", ""),
    "Retargeter.reset": ("self", ""),
    "Retargeter.rehearse": ("self clip", ""),
    "Retargeter.set_style": ("self style strength plain", ""),
    "Rig": ("names parents offsets rest_rotations", ""),
    "Rig.world_points": ("self rotations root", ""),
    "Clip": ("rig fps rotations root face markers", ""),
    "Pose": ("rotations root", ""),
    "Marker": ("time kind text", ""),
    "Source": ("rig url", "face binary token reconnect"),
    "Source.send": ("self time rotations root face", ""),
    "Source.mark": ("self time kind text", ""),
    "Source.play": ("self", "window stride loop"),
    "Receiver": (
        "url avatar",
        "original normalized method binary style style_strength plain_style token reconnect",
    ),
    "Receiver.receive": ("self timeout", ""),
    "Receiver.set_style": ("self name strength plain", ""),
    "Director": ("url rig", "token"),
    "Director.play": ("self signs", "caption interrupt id"),
    "Director.pause": ("self", ""),
    "Director.resume": ("self", ""),
    "Director.cancel": ("self", ""),
    "Director.set_speed": ("self", ""),
    "Director.event": ("self timeout", ""),
    "Director.wait": ("self timeout", ""),
}


def test_exported_names():
    names = """
        BackendError Clip Director FormatError Marker MotionError Pose Receiver Retargeter Rig RigError
        SigncastError Source StreamError load load_backend retarget save
    """
    assert not find_missing(names, signcast.__all__)
    assert not find_missing(names, dir(signcast))


@pytest.mark.parametrize("name", ["FormatError", "RigError", "MotionError", "BackendError", "StreamError"])
def test_error_is_a_signcast_error(name):
    assert issubclass(getattr(signcast, name), signcast.SigncastError)


@pytest.mark.parametrize("name", SIGNATURES)
def test_parameter_names(name):
    positional_names, keyword_names = SIGNATURES[name]
    parameters = inspect.signature(attrgetter(name)(signcast)).parameters
    positional = [key for key, value in parameters.items() if value.kind is value.POSITIONAL_OR_KEYWORD]
    assert positional[: len(positional_names.split())] == positional_names.split()
    assert not find_missing(keyword_names, parameters)


def test_clip_rig_and_pose_attributes(release_clip, release_avatar):
    assert not find_missing("rig fps rotations root face markers", dir(release_clip.wearing(release_avatar)))
    assert not find_missing("names parents offsets rest_rotations bones", dir(release_avatar))
    retargeter = signcast.Retargeter(release_clip.rig, release_avatar)
    pose = retargeter.step(release_clip.rotations[0], release_clip.root[0])
    rotations, root = pose
    assert isinstance(pose, signcast.Pose)
    assert pose.rotations.shape == rotations.shape == (len(release_avatar.names), 4)
    assert pose.root.shape == root.shape == (3,)


@pytest.mark.parametrize("binary", [True, False])
def test_receiver_and_frame_attributes(endpoint, release_clip, binary):
    url = endpoint.get_stream_url(f"frames-{binary}")
    with (
        signcast.Receiver(url, original=False, avatar="avatar", binary=binary) as receiver,
        signcast.Source(release_clip.rig, url, face=["jawOpen"], binary=binary) as source,
    ):
        source.mark(2.0, "timecode", "10:00:00:00")
        source.send(2.0, release_clip.rotations[0], release_clip.root[0], face=[0.5])
        frame = receive_live_frame(receiver)
        assert not find_missing("time rotations root face state latency_ms markers timecode", dir(frame))
        assert not find_missing("names weights lost", dir(frame.face))
        assert (frame.time, frame.timecode) == (2.0, "10:00:00:00")
        assert [(mark.time, mark.kind, mark.text) for mark in frame.markers] == [
            (2.0, "timecode", "10:00:00:00")
        ]
        assert frame.rotations.shape == (len(receiver.rig.names), 4)
        assert (receiver.status.state, receiver.status.mode) == ("live", "direct")
        assert receiver.status.delay_ms >= 0
        assert receiver.connected
        assert not find_missing("calm emphatic proud shy elderly", receiver.styles)
        assert not find_missing("body leftHand rightHand face", receiver.tracking)
        assert receiver.tracking["body"] == "live"
        assert next(iter(receiver)).state == "stalled"


def test_director_event_attributes(endpoint):
    with signcast.Director(endpoint.get_stream_url("director")) as director:
        director.set_speed(4)
        assert director.play(["HELLO"], caption="Hello", interrupt=False, id="greeting") == "greeting"
        director.wait(timeout=TIMEOUT_SECONDS)
        events = [director.event(timeout=TIMEOUT_SECONDS) for _ in range(2)]
    assert [(event.kind, event.id) for event in events] == [("started", "greeting"), ("finished", "greeting")]
