"""Combines the components' health signals, for /healthz, /livez and the watchdog."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

HealthProbe = Callable[[], str | None]
"""Returns a description of the fault, or None if there is none."""


@dataclass(frozen=True)
class HealthCheck:
    """A restart may cure what `liveness_probes` report, but not what `readiness_probes` do."""

    liveness_probes: Sequence[HealthProbe]
    readiness_probes: Sequence[HealthProbe]

    def get_liveness_error(self) -> str | None:
        """Return the first fault that calls for a restart, or None."""
        return _get_first_error(self.liveness_probes)

    def get_health_error(self) -> str | None:
        """Return the first fault of either kind, or None."""
        return self.get_liveness_error() or _get_first_error(self.readiness_probes)


def _get_first_error(probes: Sequence[HealthProbe]) -> str | None:
    return next((error for probe in probes if (error := probe())), None)
