"""Exits the process when the frame loop stays broken, so that a service manager restarts it."""

import asyncio
import faulthandler

from realtime.runtime.health import HealthCheck

_HEARTBEAT_SECONDS = 0.5


async def run_watchdog(health: HealthCheck, timeout_seconds: float) -> None:
    """Until cancelled, dump all stacks and exit with 1 after `timeout_seconds` without liveness.

    faulthandler's timer is a native thread, so it fires even if the event loop is blocked.
    """
    try:
        while True:
            if not health.get_liveness_error():
                faulthandler.dump_traceback_later(timeout_seconds + _HEARTBEAT_SECONDS, exit=True)
            await asyncio.sleep(_HEARTBEAT_SECONDS)
    finally:
        faulthandler.cancel_dump_traceback_later()
