"""What a transport holds while it is a stream's source."""

from collections.abc import Callable
from dataclasses import dataclass

from engines.motion.rig import Rig
from realtime.protocols.types import StreamError


@dataclass(eq=False)
class SourceHandle:
    """A transport's claim to publish frames on `rig`."""

    rig: Rig
    on_evicted: Callable[[StreamError], None] = lambda _: None
    """Called with the reason why it is no longer the source."""
    is_preemptible: bool = False
    """Whether any other source may replace it at once."""
    is_anchored: bool = False
    """Whether its frames already stay in place and face forward."""
    other_rigs: tuple[Rig, ...] = ()
    """The rigs of its actions' `other_frames`."""
