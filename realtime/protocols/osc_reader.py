"""The interface that the readers of VMC and of `/signcast/1/*` share.

Reading has two stages, so that a server can fit a rig in another process between them. `feed` assembles
messages into `RawFrames`, which needs no rig, and `decode_frames` converts those to frames.
"""

from abc import ABC, abstractmethod
from typing import Any

from msgspec import Struct

from engines.common.errors import SigncastError
from engines.motion.rig import Rig
from realtime.protocols.types import Frame


class SenderSkeleton(ABC):
    """A picklable snapshot of a sender's skeleton. A reader creates a new one when the skeleton changes."""

    joint_count: int
    result: Rig | SigncastError | None = None
    """The outcome of `build_rig`, once it is known."""

    @abstractmethod
    def build_rig(self) -> Rig:
        """Build the rig, which takes milliseconds."""

    def get_rig(self) -> Rig:
        """Return the rig in `result` or raise its error, after calling `build_rig` if it is None."""
        if self.result is None:
            try:
                self.result = self.build_rig()
            except SigncastError as error:
                self.result = error
        if isinstance(self.result, SigncastError):
            raise self.result.with_traceback(None)
        return self.result


def fit_rig(skeleton: SenderSkeleton) -> Rig | SigncastError:
    """Return a `result` for `skeleton` in which the rig's surface is already fitted."""
    try:
        return skeleton.build_rig().copy_for_streaming()
    except SigncastError as error:
        return error


class RawFrames(Struct):
    """A frame or a window that has not been validated."""

    skeleton: SenderSkeleton
    face_names: tuple[str, ...]
    times: list[float]
    """Seconds on the sender's clock, one for each frame."""
    data: bytes | bytearray
    """Big-endian float32 values, in an order that the reader defines."""


class OscFrameReader(ABC):
    """Reads the messages of one sender for one stream."""

    @property
    @abstractmethod
    def silence_timeout_seconds(self) -> float:
        """If `pending` is true and no message arrives for this long, the caller should call `close`."""

    @property
    @abstractmethod
    def pending(self) -> bool:
        """Whether a frame or a window is partly received."""

    @abstractmethod
    def feed(self, message: Any, now: float) -> RawFrames | None:
        """Consume `message`, which arrived at `now` seconds, and return the frames that it completes."""

    @abstractmethod
    def close(self, now: float) -> RawFrames | None:
        """End the partly received frame or window at `now` seconds, and return it."""

    @abstractmethod
    def decode_frames(self, raw: RawFrames | None) -> list[Frame]:
        """Validate a result of `feed` or `close`, and return frames on `raw.skeleton.get_rig()`."""

    @abstractmethod
    def get_skeleton(self) -> SenderSkeleton:
        """Return the current skeleton, or raise StreamError if it is incomplete."""

    @abstractmethod
    def release_memory(self) -> None:
        """Free what can be rebuilt when an idle sender resumes."""
