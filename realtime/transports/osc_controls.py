"""The queue's controls over OSC; see docs/synthesis.md."""

import asyncio
from typing import Any

from engines.common.errors import SigncastError
from engines.synthesis.utterance import MAX_GLOSSES
from realtime.protocols import osc
from realtime.protocols.messages import MAX_CAPTION_LENGTH, MAX_NAME_LENGTH, Control, Event, Play
from realtime.protocols.types import StreamError, validate_stream_name
from realtime.streaming.queue_controller import QueueController
from realtime.transports.osc_session import PortContext

_PREFIX = "/signcast/1/"
EVENT = _PREFIX + "event"
_PLAY_ACTIONS = ("play", "interrupt", "captioned/play", "captioned/interrupt")
ADDRESSES = {_PREFIX + name for name in (*_PLAY_ACTIONS, "pause", "resume", "cancel", "speed")}
_MAX_PENDING_REQUESTS = 64
_MAX_EVENT_MESSAGE_LENGTH = 600


class OscControls:
    """Executes the requests that arrive on `port`, in order."""

    def __init__(self, port: PortContext) -> None:
        self._port = port
        self._tasks: set[asyncio.Task[None]] = set()
        self._lock = asyncio.Lock()

    def close(self) -> None:
        """Cancel the pending requests."""
        for task in self._tasks:
            task.cancel()

    def submit_request(self, message: osc.RawMessage, address: Any) -> None:
        """Queue the request in `message`. Its events and errors are sent to `address`."""
        stream_name = validate_stream_name(message.get_name())
        if len(self._tasks) >= _MAX_PENDING_REQUESTS:
            raise StreamError(f"more than {_MAX_PENDING_REQUESTS} requests are waiting")
        task = asyncio.create_task(self._execute_request(stream_name, parse_request(message), address))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _execute_request(self, stream_name: str, request: Play | Control, address: Any) -> None:
        def send_event(event: Event) -> None:
            text = event.message[:_MAX_EVENT_MESSAGE_LENGTH]
            self._port.send_datagram(
                osc.build_message(EVENT, "ssss", stream_name, event.kind, event.id, text), address
            )

        async with self._lock:
            try:
                await QueueController(self._port.registry, stream_name, send_event).execute(request)
            except SigncastError as error:
                self._port.send_error(error, address)


def parse_request(message: osc.RawMessage) -> Play | Control:
    """Return the request in `message`, whose address is in ADDRESSES, or raise StreamError."""
    address, types = message.header.address, message.header.types
    action = address.removeprefix(_PREFIX)
    if action not in _PLAY_ACTIONS:
        speed = message.parse_arguments("sf", "si")[1] if action == "speed" else 1
        return Control(action, speed)  # type: ignore[arg-type]
    has_caption = action.startswith("captioned/")
    _, request_id, *glosses = message.parse_arguments("ssss" if has_caption else "sss")
    caption = glosses.pop(0) if has_caption else None
    if set(types) != {"s"} or len(glosses) > MAX_GLOSSES:
        raise StreamError(
            f"{address} expects strings (stream, id,{' caption,' * has_caption} up to {MAX_GLOSSES} "
            f"glosses), not {types[:40]!r}"
        )
    if caption and len(caption) > MAX_CAPTION_LENGTH:
        raise StreamError(f"a caption has up to {MAX_CAPTION_LENGTH} characters, not {len(caption)}")
    interrupt = action.endswith("interrupt")
    return Play(request_id[:MAX_NAME_LENGTH], tuple(glosses), caption=caption, interrupt=interrupt)
