"""iFacialMocap's UDP text: `name-percent|...|=head#...|`, with `&` for `-` in its version 2."""

import math
import re

from clients.relay.devices.capture import Capture, DeviceClient
from engines.face.names import ARKIT
from realtime.protocols.types import StreamError

_START_REQUEST = b"iFacialMocap_sahuasouryya9218sauhuiayeta91555dy3719"
_REQUEST_INTERVAL_SECONDS = 1.0
_FIELD = re.compile(rb"(?:^|\|)(\w{1,40})[-&](-?\d{1,4}(?:\.\d+)?)(?=\|)")
_ARKIT_NAMES = {
    spelling.encode(): name
    for name in ARKIT
    for spelling in (name, name.replace("Left", "_L").replace("Right", "_R"))
}


class IFacialMocapClient(DeviceClient):
    """Decodes blend shape weights, timestamped on arrival. It ignores the head and eye angles."""

    def reset(self) -> None:
        self._request_time = -math.inf

    def take_requests(self, now: float) -> list[bytes]:
        """Return the start request, once a second while the phone is silent."""
        if now < self._request_time:
            return []
        self._request_time = now + _REQUEST_INTERVAL_SECONDS
        return [_START_REQUEST]

    def decode(self, datagram: bytes, now: float) -> list[Capture]:
        """Return the capture in `datagram`, received at `now`, or none if no face is tracked."""
        fields = dict(_FIELD.findall(datagram))
        face = {_ARKIT_NAMES[key]: float(value) / 100 for key, value in fields.items() if key in _ARKIT_NAMES}
        if not face:
            raise StreamError("not an iFacialMocap text frame: set the app to protocol v1 or v2, over UDP")
        self._request_time = now + _REQUEST_INTERVAL_SECONDS
        return [] if fields.get(b"trackingStatus") == b"0" else [Capture("", now, face=face)]
