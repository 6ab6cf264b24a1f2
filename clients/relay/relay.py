"""The relay's main loop."""

import select
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from clients.python.connection import DEFAULT_URL
from clients.relay.calibration_wizard import CalibrationWizard
from clients.relay.device_reader import DeviceReader
from clients.relay.devices.capture import Capture
from clients.relay.merger import CaptureMerger, MergedCapture
from clients.relay.publisher import Publisher
from clients.relay.status import SourceStatusPrinter
from engines.common.errors import SigncastError
from engines.face.names import mirror_face_name
from engines.formats.calibration import load_calibration, save_calibration
from engines.motion.mirror import mirror_bone_name
from engines.motion.rig import Rig
from engines.tracking.calibrated_signer import CalibratedSigner

_IDLE_TIMEOUT_SECONDS = 0.1
_MAX_FRAME_AGE_SECONDS = 0.5


@dataclass
class Relay:
    """Merges the `body`, `hands` and `face` devices into one signer, and publishes it to `url`.

    Args:
        mirror: swap left and right.
        smooth: low-pass filter the rotations.
        calibration_file: loaded if it exists, and written by each calibration.
        signer: a model of the signer, which supplies the skin and the fingertips.
        show_message: displays calibration prompts and results.
        show_status: displays a line with each device's state and rate.
    """

    body: DeviceReader
    hands: DeviceReader | None = None
    face: DeviceReader | None = None
    url: str = DEFAULT_URL
    mirror: bool = False
    smooth: bool = False
    calibration_file: Path | None = None
    signer: Rig | None = None
    show_message: Callable[[str], None] = print
    show_status: Callable[[str], None] = print

    def __post_init__(self) -> None:
        self.stop_event, self.calibrate_event = threading.Event(), threading.Event()
        """Any thread may set these events, to end `run` or to start a calibration."""
        self._merger, self._publisher = CaptureMerger(self.hands, self.face, self.smooth), Publisher(self.url)
        self._wizard: CalibrationWizard | None = None
        self._signer_cache: tuple[object, CalibratedSigner] | None = None
        path = self.calibration_file
        self._calibration = load_calibration(path) if path and path.exists() else None

    def run(self) -> None:
        """Publish a frame per body capture, delayed for the slowest device, until `stop_event` is set."""
        roles = {"body": self.body, "hands": self.hands, "face": self.face}
        devices_by_role = {role: device for role, device in roles.items() if device}
        devices, now = {*devices_by_role.values()}, time.perf_counter()
        reporter = SourceStatusPrinter(devices_by_role, self.show_status, now)
        delay_seconds = max(device.offset for device in devices) - self.body.offset
        pending: deque[tuple[float, float, Capture]] = deque()  # due time, timestamp, capture
        try:
            while not self.stop_event.is_set():
                for device in devices:
                    device.send_requests(now)
                timeout = max(pending[0][0] - time.perf_counter(), 0) if pending else _IDLE_TIMEOUT_SECONDS
                readable_devices, now = self._wait_for_data(devices, timeout), time.perf_counter()
                for device in readable_devices:
                    pending += [
                        (now + delay_seconds, *timed_capture)
                        for timed_capture in device.receive_captures(now)
                        if device is self.body
                    ]
                while pending and pending[0][0] <= now:
                    _, timestamp, capture = pending.popleft()
                    if now - timestamp < _MAX_FRAME_AGE_SECONDS + delay_seconds + self.body.offset:
                        self._publish_capture(timestamp, capture, now)
                reporter.report_status(now)
        finally:
            self._publisher.close()
            for device in devices:
                device.socket.close()

    def _wait_for_data(self, devices: set[DeviceReader], timeout: float) -> list[DeviceReader]:
        """Return the `devices` that have data, after waiting up to `timeout` seconds for one."""
        by_socket = {device.socket: device for device in devices if device.socket.fileno() >= 0}
        if not by_socket:  # On Windows, `select` rejects empty lists.
            self.stop_event.wait(timeout)
            return []
        return [by_socket[socket] for socket in select.select([*by_socket], [], [], timeout)[0]]

    def _publish_capture(self, timestamp: float, capture: Capture, now: float) -> None:
        merged = self._merger.merge_capture(timestamp, capture)
        cache_key = merged.body, merged.hands, self._calibration
        if self._signer_cache is None or self._signer_cache[0] != cache_key:
            try:
                self._signer_cache = cache_key, CalibratedSigner(*cache_key, self.mirror, self.signer)
            except SigncastError as error:
                self.body.log_error(error, now)
                return
        signer, face, markers = (
            self._signer_cache[1],
            merged.face,
            merged.states | {"timecode": merged.timecode},
        )
        if self.mirror:
            face = {mirror_face_name(name): weight for name, weight in face.items()}
            markers = {mirror_bone_name(part): state for part, state in markers.items()}
        self._publisher.send(signer.rig, capture.time, signer.convert_pose(merged.pose), face, markers)
        self._advance_calibration(timestamp, merged, signer)

    def _advance_calibration(self, timestamp: float, merged: MergedCapture, signer: CalibratedSigner) -> None:
        if self.calibrate_event.is_set():
            self.calibrate_event.clear()
            self._wizard = CalibrationWizard(self.show_message)
        if self._wizard is None or self.calibration_file is None:
            return
        try:
            tracks_hands = merged.states["leftHand"] == merged.states["rightHand"] == "live"
            calibration = self._wizard.process_frame(
                timestamp, signer.measured_body, merged.pose.rotations, tracks_hands
            )
            if calibration is None:
                return
            self._calibration = calibration
            save_calibration(calibration, self.calibration_file)
            self.show_message(f"Calibrated, and saved to {self.calibration_file}")
        except (SigncastError, OSError) as error:
            self.show_message(f"The calibration was not saved: {error}")
        self._wizard = None
