"""The services that all of a server's streams share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from engines.backends.interface import Backend
from engines.retarget.pipeline import FrameCosts
from realtime.playback.pacing import Pacing
from realtime.runtime.admission import AdmissionController
from realtime.runtime.metrics import Metrics
from realtime.runtime.time_slicer import TimeSlicer
from realtime.streaming.idle_sampler import IdleSamplerCache


@dataclass(frozen=True, slots=True)
class StreamContext:
    """Services injected into each stream. `Any` is `Stream`, which depends on this module."""

    backend: Backend
    frame_costs: FrameCosts
    pacing: Pacing
    metrics: Metrics
    admission: AdmissionController[Any]
    setup_slicer: TimeSlicer
    """Builds pipelines, face maps and rest poses between frames."""
    idle_samplers: IdleSamplerCache
    wake_stream: Callable[[Any], None]
    """Asks the scheduler to poll a stream."""
