"""MediaPipe Holistic landmarks, as one JSON datagram per frame; see docs/camera.md."""

from clients.relay.devices.capture import Capture
from engines.motion import quaternion as quat
from engines.motion.clip import Pose
from realtime.protocols.landmarks import LandmarkReader


class LandmarkDecoder:
    """Solves poses from landmarks."""

    def __init__(self) -> None:
        self._reader = LandmarkReader()

    def decode(self, datagram: bytes, now: float) -> list[Capture]:
        """Return the capture in `datagram`, or none if it has no pose or is out of order."""
        if (frame := self._reader.read_frame(datagram)) is None:
            return []
        pose = Pose(frame.rotations, quat.Y)
        return [Capture("", frame.time, frame.rig, pose, frame.face, frame.hands, knows_palms=False)]
