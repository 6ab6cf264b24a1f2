"""Parses a hello and fits its rig. Worker processes import this, so it must not import asyncio."""

from dataclasses import dataclass

from engines.face.names import ARKIT
from engines.motion.rig import Rig
from realtime.protocols import messages
from realtime.protocols import websocket as wire
from realtime.protocols.messages import Hello, ReceiverHello
from realtime.protocols.types import StreamError
from realtime.runtime.auth import Tokens


@dataclass(eq=False)
class Handshake:
    """An authorized hello."""

    hello: Hello
    """Without its skeleton, skin and face data, which have become `rig`."""
    rig: Rig | None


def parse_hello(data: str | bytes, tokens: Tokens) -> Handshake:
    """Decode the hello in `data`, check its token against `tokens`, and fit the rig that it declares."""
    hello = wire.decode_hello(data)
    tokens.require_permission(hello.token, "watch" if isinstance(hello, ReceiverHello) else "publish")
    if hello.skeleton is None:
        if hello.skin:
            raise StreamError('a "skin" needs the "skeleton" that it is bound to')
        if isinstance(hello, ReceiverHello) and hello.face:
            raise StreamError('"face" lists the shapes of your own "skeleton"')
        if hello.face_map or hello.face_mesh:
            raise StreamError('a "face_map" or a "face_mesh" needs the "skeleton" that it belongs to')
        return Handshake(hello, None)
    rig = messages.to_rig(hello.skeleton, hello.skin)
    if hello.face_mesh:
        face_mesh = messages.to_face_mesh(hello.face_mesh)
        rig.face_names = tuple(face_mesh.shapes)
        rig.set_face_reader(lambda: [face_mesh])
    rig.face_semantics = rig.face_semantics.with_overrides(hello.face_map)
    rig = rig.copy_for_streaming()
    if isinstance(hello, ReceiverHello):
        rig.face_names = ARKIT if hello.face == "arkit" else hello.face
    hello.skeleton = hello.skin = hello.face_mesh = None
    hello.face_map = {}
    return Handshake(hello, rig)
