"""Variants of the datagrams in `mock_devices`, as partial and unusual senders write them."""

import json
import re
import struct

from pythonosc.osc_packet import OscPacket

from engines.motion.humanoid import FINGERS
from realtime.protocols import osc
from tests.support import mock_devices

_NEWTON_NAMES = {
    "Hip": "Hips",
    "Spine": "Spine1",
    "Chest": "Spine4",
    "UpperArm": "Arm",
    "LowerArm": "ForeArm",
}
_NEWTON_NAMES |= {"UpLeg": "Thigh", "Leg": "Shin", "ThumbProximal": "Finger1Metacarpal"}
_NEWTON_NAMES |= {"ThumbMedial": "Finger1Proximal"}
_NEWTON_NAMES |= {finger: f"Finger{number}" for number, finger in enumerate(FINGERS, 1)}


def encode_vmc_finger_frames(clip, sides=("Left", "Right"), has_positions=True, has_time=True):
    """Yield each frame as one message for each finger bone of `sides`, and no other bone."""
    for frame, datagrams in enumerate(mock_devices.encode_vmc_frames(clip)):
        messages = [timed.message for datagram in datagrams for timed in OscPacket(datagram).messages]
        yield [
            osc.build_message(
                message.address,
                "sfffffff",
                message.params[0],
                *(value * has_positions for value in message.params[1:4]),
                *message.params[4:],
            )
            for message in messages
            if message.address.endswith("Bone/Pos")
            and message.params[0].startswith(tuple(side + finger for side in sides for finger in FINGERS))
        ] + [osc.build_message("/VMC/Ext/T", "f", frame / clip.fps)] * has_time


def encode_vmc_face_frame(weights):
    """Return the datagrams of one frame of expression `weights`, by name."""
    values = [osc.build_message("/VMC/Ext/Blend/Val", "sf", *item) for item in weights.items()]
    return [*values, osc.build_message("/VMC/Ext/Blend/Apply")]


def encode_rokoko_glove_frames(clip, has_body_joints=True):
    """Yield each frame's datagrams for an actor with gloves and no suit."""
    for (datagram,) in mock_devices.encode_rokoko_frames(clip):
        frame = json.loads(datagram)
        (actor,) = frame["scene"]["actors"]
        actor["meta"]["hasBody"] = False
        actor["body"] = {
            name: joint
            for name, joint in actor["body"].items()
            if has_body_joints or any(part in name for part in ("Hand", *FINGERS))
        }
        yield [json.dumps(frame).encode()]


def encode_rokoko_v4_frames(clip, **meta):
    """Yield each frame's datagrams as JSON v4, with the flags `meta`."""

    def get_newton_name(name):
        return re.sub(
            "|".join(_NEWTON_NAMES), lambda part: _NEWTON_NAMES[part[0]], name[0].upper() + name[1:]
        )

    for (datagram,) in mock_devices.encode_rokoko_frames(clip):
        frame = json.loads(datagram)
        body = frame["scene"]["actors"].pop()["body"]
        joints = [{"name": get_newton_name(name), "parent": -1, **joint} for name, joint in body.items()]
        joints.append({"name": "LeftFinger2Metacarpal", "parent": 0, **body["leftHand"]})
        flags = {"hasBody": True, "hasHands": True, "hasFace": False} | meta
        frame["scene"]["newtons"] = [{"name": "Signer", "meta": flags, "joints": joints}]
        yield [json.dumps(frame).encode()]


def encode_axis_text_frames(clip, name="Actor 1"):
    """Yield each frame's datagrams in Axis Studio's text format."""
    for (datagram,) in mock_devices.encode_axis_frames(clip, studio=True):
        values = " ".join(f"{value:.2f}" for value in struct.unpack("<354f", datagram[64:]))
        yield [f"0 {name} {values} ||\n".encode()]


def split_datagrams(frames, size):
    """Yield each of `frames`, which has one datagram, as datagrams of up to `size` bytes."""
    for (datagram,) in frames:
        yield [datagram[start : start + size] for start in range(0, len(datagram), size)]
