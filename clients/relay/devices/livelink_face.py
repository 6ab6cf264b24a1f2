"""The Live Link Face app's ARKit packets."""

import math
import struct

from clients.relay.devices.capture import Capture
from engines.face.names import ARKIT
from realtime.protocols.types import StreamError

_VERSION = 6
_FRAME = struct.Struct(f">ifiiB{len(ARKIT)}f")


class LiveLinkFaceDecoder:
    """Decodes blend shape weights. It ignores the head and eye angles, since the weights include gaze."""

    def decode(self, datagram: bytes, now: float) -> list[Capture]:
        """Return the capture in `datagram`, or none if no face is tracked."""
        subject_offset = 9 + int.from_bytes(datagram[1:5])
        frame_offset = subject_offset + int.from_bytes(datagram[subject_offset - 4 : subject_offset])
        if datagram[:1] != bytes([_VERSION]) or frame_offset > len(datagram):
            raise StreamError("not a Live Link Face packet: set the app's capture mode to Live Link (ARKit)")
        if len(datagram) < frame_offset + _FRAME.size:
            return []  # No face is in view.
        frame_index, subframe, numerator, denominator, _, *weights = _FRAME.unpack_from(
            datagram, frame_offset
        )
        if not (
            denominator > 0
            and 1 <= numerator / denominator <= 1000
            and math.isfinite(subframe + sum(weights))
        ):
            raise StreamError(
                f"a Live Link Face packet needs finite weights and 1 to 1,000 fps; "
                f"its rate is {numerator}/{denominator}"
            )
        seconds, timecode_frames = divmod(frame_index, round(numerator / denominator))
        timecode = f"{seconds // 3600 % 24:02}:{seconds // 60 % 60:02}:{seconds % 60:02}:{timecode_frames:02}"
        subject, face = (
            datagram[subject_offset:frame_offset].decode(errors="replace"),
            dict(zip(ARKIT, weights, strict=True)),
        )
        return [
            Capture(subject, (frame_index + subframe) * denominator / numerator, face=face, timecode=timecode)
        ]
