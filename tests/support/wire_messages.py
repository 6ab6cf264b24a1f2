"""Builds and reads wire messages, for tests that bypass the Python client."""

from pythonosc.osc_packet import OscPacket

from realtime.protocols import messages
from realtime.protocols import websocket as wire
from realtime.protocols.types import Frame
from signcast import Pose


def build_source_hello(clip):
    """Return the hello of a source on `clip.rig`."""
    return messages.SourceHello(1, messages.to_skeleton(clip.rig))


def encode_clip_frame(clip, index):
    """Return frame `index` of `clip` as a binary message, with a 60 fps timestamp."""
    return wire.encode_frames([Frame.from_pose(index / 60, Pose(clip.rotations[index], clip.root[index]))])


def receive_vmc_frames(listener, frame_count):
    """Read `frame_count` frames from `listener`. Each maps a bone, expression or address to its arguments."""
    frames, frame = [], {}
    while len(frames) < frame_count:
        for timed_message in OscPacket(listener.recv(2048)).messages:
            address, arguments = timed_message.message.address, timed_message.message.params
            has_name = address.endswith(("/Pos", "/Val"))
            frame[arguments[0] if has_name else address] = arguments[has_name:]
            if address == "/VMC/Ext/T":
                frames, frame = [*frames, frame], {}
    return frames
