"""Fuzz cases for the WebSocket fast path, and for the queue's OSC requests."""

import asyncio
from unittest.mock import Mock

from websockets.asyncio.connection import Connection
from websockets.frames import Frame, Opcode
from websockets.protocol import State
from websockets.server import ServerProtocol

from realtime.protocols import osc, websocket
from realtime.protocols.messages import Play
from realtime.runtime.time_slicer import TimeSlicer
from realtime.transports import osc_controls
from realtime.transports.websocket_connection import WebSocketServerConnection
from tests.fuzzing.campaign import Case

_MAX_MESSAGE_BYTES = 2**16


def _encode_masked_frame(opcode: Opcode, payload: bytes, fin: bool = True) -> bytes:
    """The mask is zero, so that the sample is the same in every run."""
    data = Frame(opcode, payload, fin).serialize(mask=False)
    header = data[: len(data) - len(payload)]
    return bytes([header[0], header[1] | 0x80]) + header[2:] + bytes(4) + payload


async def _compare_parsers(data: bytes) -> int:
    """Assert that `on_binary` gets the messages that websockets parses, however `data` is split."""
    reference, protocol = (ServerProtocol(state=State.OPEN, max_size=_MAX_MESSAGE_BYTES) for _ in range(2))
    reference.receive_data(data)
    expected = []
    for frame in reference.events_received():
        if frame.fin and frame.opcode is Opcode.BINARY:
            expected.append(bytes(frame.data))
        elif frame.fin and frame.opcode in (Opcode.TEXT, Opcode.CONT):
            break  # Later messages wait for `recv`.
    slicer, actual = TimeSlicer(), []
    connection = WebSocketServerConnection(protocol, Mock(), connection_slicer=slicer, message_slicer=slicer)
    Connection.connection_made(connection, Mock(is_closing=bool, get_write_buffer_size=int))
    connection.request = Mock()  # The handshake is complete.
    connection.on_binary, split_offset = actual.append, sum(data) % (len(data) + 1)
    for part in filter(None, (data[:split_offset], data[split_offset:])):
        connection.data_received(part)
        while connection._is_parsing:
            await asyncio.sleep(0)
    assert actual == expected, f"{len(actual)} messages differ from the {len(expected)} expected"
    return len(actual)


def build_websocket_framing_cases() -> list[Case]:
    """Return a case for a client's frames: whole, fragmented, and between control frames."""
    binary, ping = _encode_masked_frame(Opcode.BINARY, bytes(126)), _encode_masked_frame(Opcode.PING, b"a")
    fragments = _encode_masked_frame(Opcode.BINARY, b"a", False) + _encode_masked_frame(Opcode.CONT, b"b")
    sample = binary * 2 + ping + binary + fragments + binary
    return [Case("frames", sample, lambda data: asyncio.run(_compare_parsers(data)))]


def _read_controls(data: bytes) -> int:
    """Assert that an utterance that OSC accepts can be encoded for its events and markers."""
    requests = [
        osc_controls.parse_request(message)
        for message in osc.read_messages(data)
        if message.header.address in osc_controls.ADDRESSES
    ]
    for request in requests:
        if isinstance(request, Play):
            osc.build_message(osc_controls.EVENT, "s", request.id)
            websocket.encode_message(request)
    return len(requests)


def build_osc_control_cases() -> list[Case]:
    """Return cases for a captioned utterance and for a speed."""
    play = osc.build_message("/signcast/1/captioned/play", "sssss", "a", "id", "Hello " * 20, "A", "fs-ANNA")
    speed = osc.build_message("/signcast/1/speed", "sf", "a" * 40, 1.5)
    return [Case("play", play, _read_controls), Case("speed", speed, _read_controls)]
