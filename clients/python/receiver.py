"""Receives a stream's frames."""

import math
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Self

from clients.python.connection import DEFAULT_URL, MAX_UNREAD_FRAMES, StreamConnection
from clients.python.reconnection import DisconnectedError, get_deadline, get_timeout, log
from engines.common.file_io import normalize_name
from engines.common.types import Method
from engines.motion.clip import Marker
from engines.motion.rig import Rig
from realtime.protocols import messages
from realtime.protocols import websocket as wire
from realtime.protocols.types import MAX_FACE_NAMES, PARTS, Mode, Output, State, StreamError

_DROP_WARNING_INTERVAL_SECONDS = 10


class Receiver:
    """Receives the frames of the stream at `url`, retargeted to an avatar.

    Args:
        avatar: the name of one of the server's avatars, or a rig; by default, the server's first avatar.
        original: receive the source's rig instead of an avatar. Blocks until the stream has a source.
        normalized: receive rotations for the avatar's normalised rig, instead of its local rotations.
        method: the retargeting method.
        binary: False requests JSON frames.
        style: the name of one of the server's styles. For it, `style_strength` and `plain_style`, see
            `set_style`.
        idle: receive idle motion from the moment of joining, and whenever nothing plays.
        anchor: keep a live source in place and facing forward.
        token: the watch or publish token; by default, the environment variable SIGNCAST_TOKEN.
        reconnect: False raises StreamError when the connection is lost.
    """

    def __init__(
        self,
        url: str = DEFAULT_URL,
        avatar: str | Rig | None = None,
        *,
        original: bool = False,
        normalized: bool = False,
        method: Method = "full",
        binary: bool = True,
        style: str | None = None,
        style_strength: float = 1.0,
        plain_style: bool = False,
        idle: bool = False,
        anchor: bool = False,
        token: str | None = None,
        reconnect: bool = True,
    ) -> None:
        self._hello = hello = messages.ReceiverHello(
            messages.VERSION,
            avatar=normalize_name(avatar) if isinstance(avatar, str) else None,
            skeleton=messages.to_skeleton(avatar) if isinstance(avatar, Rig) else None,
            skin=messages.to_skin(avatar) if isinstance(avatar, Rig) else None,
            rotations="normalized" if normalized else "local",
            encoding="binary" if binary else "json",
            method=method,
            original=original,
            face=avatar.face_names[:MAX_FACE_NAMES] if isinstance(avatar, Rig) else (),
            face_map=messages.to_face_map(avatar) if isinstance(avatar, Rig) else {},
            style=style,
            style_strength=float(style_strength),
            plain_style=plain_style,
            idle=bool(idle),
            anchor=bool(anchor),
        )
        self._connection, self._should_reconnect = StreamConnection(url, hello, token), reconnect
        self.fps, self.styles = self._connection.fps, self._connection.styles
        self._face_names = messages.FaceNames(())
        self._pending_markers: list[Marker] = []
        self._latest_marker_texts: dict[str, str] = {}
        self._reported_drop_count, self._drop_warning_time = 0, -math.inf
        self.status = messages.Status(State.WAITING, Mode.DIRECT, 0)
        """The stream's status at the last frame that was returned."""
        while not isinstance(message := self._receive_message(math.inf), messages.Avatar):
            self._handle_message(message)
        self.rig = messages.to_rig(message.skeleton)
        """The rig that the frames' rotations apply to."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[Output]:
        while True:
            yield self.receive()

    @property
    def connected(self) -> bool:
        """Whether the connection was open at the last call to `receive`."""
        return self._connection.reconnector.is_connected

    @property
    def dropped_frame_count(self) -> int:
        """The number of frames dropped so far because MAX_UNREAD_FRAMES were unread. No marker is dropped."""
        return self._connection.dropped_frame_count

    @property
    def tracking(self) -> dict[str, str]:
        """The tracking state of the body, each hand and the face: "live", "stalled" or "lost"."""
        stream_state = {State.LIVE: "live", State.STALLED: "stalled"}.get(self.status.state, "lost")
        part_states = {part: self._latest_marker_texts.get(part, "live") for part in PARTS}
        if not ("face" in self._latest_marker_texts or self._face_names.names or self._face_names.lost):
            part_states["face"] = "lost"
        return {
            part: stream_state if state == "live" or stream_state == "lost" else state
            for part, state in part_states.items()
        }

    def close(self) -> None:
        """Close the connection."""
        self._connection.close()

    def set_style(self, name: str | None, strength: float = 1.0, plain: bool = False) -> None:
        """Fade this receiver to the style `name` from `styles`, or to no style for None.

        Args:
            strength: from 0 to 1.
            plain: style the whole body, for motion that is not signing.
        """
        name = name and normalize_name(name)
        if name not in (None, *self.styles):
            raise StreamError(f"the style name must be None or one of {self.styles}, not {name!r}")
        if not 0 <= strength <= 1:
            raise StreamError(f"the style strength must be from 0 to 1, not {strength}")
        self._hello.style, self._hello.style_strength, self._hello.plain_style = name, float(strength), plain
        with suppress(DisconnectedError):  # The next hello includes the style.
            self._connection.send(wire.encode_message(messages.SetStyle(name, float(strength), plain)))

    def receive(self, timeout: float | None = None) -> Output:
        """Return the next frame, or raise TimeoutError after `timeout` seconds."""
        deadline = get_deadline(timeout)
        if self.dropped_frame_count > self._reported_drop_count:
            self._log_dropped_frames()
        while True:
            message = self._receive_message(deadline)
            if message is None:
                raise TimeoutError(f"no frame within the timeout of {timeout} s")
            if isinstance(message, Output):
                markers, self._pending_markers = tuple(self._pending_markers), []
                face = message.face._replace(lost=self._face_names.lost)
                return message._replace(
                    face=face, markers=markers, timecode=self._latest_marker_texts.get("timecode")
                )
            self._handle_message(message)

    def _log_dropped_frames(self) -> None:
        if (now := time.monotonic()) - self._drop_warning_time > _DROP_WARNING_INTERVAL_SECONDS:
            self._reported_drop_count, self._drop_warning_time = self.dropped_frame_count, now
            message = "%d frames have been dropped because %d were unread; call receive() more often"
            log.warning(message, self._reported_drop_count, MAX_UNREAD_FRAMES)

    def _receive_message(self, deadline: float) -> Output | messages.Message | None:
        reconnector = self._connection.reconnector
        while not self._should_reconnect or reconnector.reconnect(get_timeout(deadline)):
            try:
                return self._connection.receive(get_timeout(deadline), self._face_names.names)
            except DisconnectedError as error:
                if not self._should_reconnect:
                    raise
                reconnector.log_failure(error)
                self._face_names, self._latest_marker_texts = messages.FaceNames(()), {}
                self.status = messages.Status(State.WAITING, Mode.DIRECT, 0)
        return None

    def _handle_message(self, message: object) -> None:
        match message:
            case messages.Status():
                self.status = message
            case messages.FaceNames():
                self._face_names = message
            case messages.Avatar():
                self.rig = messages.to_rig(message.skeleton)
            case messages.MarkerMessage():
                self._pending_markers.append(Marker(message.time, message.kind, message.text))
                self._latest_marker_texts[message.kind] = message.text
