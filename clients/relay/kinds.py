"""The table of device kinds."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from clients.relay.devices.axis import AxisDecoder
from clients.relay.devices.capture import CaptureDecoder
from clients.relay.devices.ifacialmocap import IFacialMocapClient
from clients.relay.devices.landmarks import LandmarkDecoder
from clients.relay.devices.livelink_face import LiveLinkFaceDecoder
from clients.relay.devices.rokoko import RokokoDecoder
from clients.relay.devices.vicon import ViconClient
from clients.relay.devices.vmc import VmcDecoder
from clients.relay.devices.xsens import XsensDecoder
from engines.common.errors import SigncastError


class DeviceKind(NamedTuple):
    """How the relay connects to one kind of device, and decodes it."""

    create_decoder: Callable[..., CaptureDecoder]
    listen_port: int | None
    """The default local UDP port, or None if the device is a server that replies to any port."""
    no_frame_reason: str
    """Why valid packets may yield no frame."""
    host_port: int | None = None
    """The device's default port for requests, or None if it takes none."""
    protocol: Literal["UDP", "TCP"] = "UDP"


def _create_natnet_client() -> CaptureDecoder:
    try:
        from clients.relay.devices.natnet import NatNetClient
    except ModuleNotFoundError:
        raise SigncastError(
            "the device kind natnet needs the natnet extra: pip install '.[natnet]'"
        ) from None
    return NatNetClient()


KINDS = {
    "vmc": DeviceKind(VmcDecoder, 39539, "they have no tracked humanoid bone, and no Blend/Apply"),
    "rokoko": DeviceKind(RokokoDecoder, 14043, "the scene has no actor with a suit, a glove or a face"),
    "xsens": DeviceKind(
        XsensDecoder, 9763, 'they have no complete "Position + Orientation (Quaternion)" sample of an actor'
    ),
    "axis": DeviceKind(AxisDecoder, 7001, "the frames are incomplete, or their index does not advance"),
    "vicon": DeviceKind(ViconClient, None, "no subject with a skeleton is tracked", 801, "TCP"),
    "natnet": DeviceKind(
        _create_natnet_client,
        None,
        "no skeleton is tracked; in Motive's streaming settings, enable NatNet and Skeletons",
        1510,
    ),
    "livelink-face": DeviceKind(LiveLinkFaceDecoder, 11111, "no face is in view"),
    "ifacialmocap": DeviceKind(IFacialMocapClient, 49983, "no face is in view", 49983),
    "landmarks": DeviceKind(LandmarkDecoder, 39560, "`pose` is null, or `time` does not advance"),
}
