"""Reports each device's rate and state, and why its packets yield no frames."""

import math
from collections.abc import Callable

from clients.relay.device_reader import DeviceReader
from clients.relay.devices.capture import Capture
from clients.relay.kinds import KINDS

MEASUREMENT_SECONDS = 1.0
_REPEAT_SECONDS = 10.0


class SourceStatusPrinter:
    """Passes a line to `show_status` when a device's state changes, and otherwise every 10 s.

    `devices` are by role: "body", "hands" or "face". `start_time` is in seconds.
    """

    def __init__(
        self, devices: dict[str, DeviceReader], show_status: Callable[[str], None], start_time: float
    ) -> None:
        self._devices, self._show_status = devices, show_status
        self._measurement_time, self._report_time = start_time, -math.inf
        self._states: list[str] = []

    def report_status(self, now: float) -> None:
        """Measure the devices if a measurement interval has ended by `now`, and log their faults."""
        if (duration := now - self._measurement_time) < MEASUREMENT_SECONDS:
            return
        activities = {device: device.take_activity() for device in dict.fromkeys(self._devices.values())}
        states, rates = [], []
        for role, device in self._devices.items():
            activity = activities[device]
            if capture := activity.latest_capture:
                state, rate = f"live ({_list_parts(capture)})", f"{activity.frame_count / duration:.0f} fps"
                reason = _explain_missing_part(role, capture)
            elif activity.packet_count:
                state, rate = "no frames", f"{activity.packet_count / duration:.0f} packets/s"
                reason = activity.actor_mismatch or KINDS[device.kind].no_frame_reason
                reason = "" if activity.error_count else f"packets arrive, but {reason}"
            else:
                state, rate, reason = "no data", "0 fps", ""
            if reason:
                device.log_error(reason, now)
            states.append(f"{device.kind if role == 'body' else f'--{role} {device.kind}'}: {state}")
            rates.append(rate)
        if states != self._states or now - self._report_time >= _REPEAT_SECONDS:
            self._show_status("; ".join(map(", ".join, zip(states, rates, strict=True))))
            self._report_time = now
        self._measurement_time, self._states = now, states


def _list_parts(capture: Capture) -> str:
    left, right = capture.hands if capture.pose else (False, False)
    parts = {"body": capture.has_body, "left hand": left, "right hand": right, "face": capture.face}
    return ", ".join(part for part, is_tracked in parts.items() if is_tracked)


def _explain_missing_part(role: str, capture: Capture) -> str:
    """Return why `capture` does not supply the part `role`, or an empty string if it does."""
    if role == "hands" and not (capture.pose and any(capture.hands)):
        return "its frames have no tracked fingers, which --hands needs"
    if role == "face" and not capture.face:
        return "its frames have no blend shape weights, which --face needs"
    return f"the body rests: {capture.body_error}" if role == "body" and capture.body_error else ""
