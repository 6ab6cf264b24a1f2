"""The actions that a timeline or a player returns to its stream."""

from msgspec import Struct

from realtime.protocols.types import Frame


class EmitAction(Struct, gc=False):
    """Send an output frame."""

    time: float
    """Seconds on the source's clock."""
    fraction: float
    """Interpolates from the previous retargeted frame (0) to the latest (1)."""
    arrived: float
    """When the latest retargeted frame arrived, on the server's clock."""


class RetargetAction(Struct, gc=False):
    """Retarget `frame`, and then execute `emit`, if there is one."""

    frame: Frame
    dt: float | None
    """Seconds since the previous frame; None after a discontinuity in the source's clock."""
    emit: EmitAction | None
    other_frames: tuple[Frame, ...] = ()
    """`frame` on each of a queue's rigs after the first."""
