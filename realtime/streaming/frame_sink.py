"""What a transport implements to receive a stream, and what it may ask for."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from engines.common.types import Method
from engines.motion.clip import Marker
from engines.motion.rig import Rig
from realtime.protocols.types import Mode, OutputFrame, State
from realtime.streaming.style_cache import StyleSettings

FrameEncoder = Callable[[OutputFrame], Any]


class SinkCost(NamedTuple):
    """Estimated CPU seconds for each frame, for admission control."""

    encode_per_joint: float
    send: float


class FrameSink(Protocol):
    """One receiver of an avatar's frames. No method may block or raise."""

    @property
    def encode(self) -> FrameEncoder:
        """The encoder. It runs once a frame for all sinks that have the same one."""

    @property
    def cost(self) -> SinkCost:
        """The estimated cost, which is equal for all sinks with the same `encode`."""

    def send_avatar(self, avatar: Rig) -> None:
        """Announce the rig of the frames that follow."""

    def send_status(self, state: State, mode: Mode, delay_ms: int) -> None:
        """Announce the stream's status."""

    def send_marker(self, marker: Marker) -> None:
        """Send a marker that belongs to the next frame."""

    def send_frame(self, frame: OutputFrame, encoded: Any) -> None:
        """Send `encoded`, which is `encode(frame)`."""


class OutputConfig(NamedTuple):
    """What a receiver asks for. Receivers with equal configurations share one pipeline."""

    avatar: Rig | None
    """None for the source's own rig."""
    normalized: bool = False
    method: Method = "full"
    style: StyleSettings = StyleSettings()
    idle: bool = False
    anchor: bool = False
