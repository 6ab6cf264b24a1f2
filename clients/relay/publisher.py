"""Sends the relay's frames to a stream."""

from collections.abc import Mapping
from contextlib import suppress

from clients.python.reconnection import Reconnector
from clients.python.source import Source
from engines.motion.clip import Pose
from engines.motion.rig import Rig
from realtime.protocols.types import StreamError

_RETRY_SECONDS = 0.5


class Publisher:
    """A source for `url` that connects at its first frame, and retries after any StreamError.

    Frames are dropped while it is disconnected, since a live frame is useless later.
    """

    def __init__(self, url: str) -> None:
        self._url = url
        self._source: Source | None = None
        self._declaration: tuple[Rig, tuple[str, ...]] | None = None  # the rig and the face names
        self._sent_markers: dict[str, str] = {}
        self._reconnector = Reconnector(
            url, self._open_source, self._close_source, StreamError, _RETRY_SECONDS
        )

    def close(self) -> None:
        """Close the connection permanently."""
        self._reconnector.close()

    def send(
        self, rig: Rig, time: float, pose: Pose, face: Mapping[str, float], markers: Mapping[str, str]
    ) -> None:
        """Send `pose` on `rig` and the `face` weights, at `time` in seconds.

        `markers` maps kinds to texts, each sent when it changes. A new rig or face name opens a new source.
        """
        previous_declaration, self._declaration = self._declaration, (rig, tuple(face))
        try:
            if self._source and self._declaration != previous_declaration:
                self._close_source()
                self._reconnector.connect()
            if not self._reconnector.reconnect(timeout=0):
                return
            assert self._source
            for kind, text in markers.items():
                if text and self._sent_markers.get(kind) != text:
                    self._source.mark(time, kind, text)
            self._sent_markers = dict(markers)
            self._source.send(time, *pose, [*face.values()])
        except StreamError as error:
            self._reconnector.disconnect()
            self._reconnector.log_failure(error)

    def _open_source(self) -> None:
        assert self._declaration
        rig, face_names = self._declaration
        self._source, self._sent_markers = Source(rig, self._url, face=face_names, reconnect=False), {}

    def _close_source(self) -> None:
        if self._source:
            with suppress(StreamError):
                self._source.close()
        self._source = None
