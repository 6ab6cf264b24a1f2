"""Xsens MVN's network stream: position and quaternion (type 02), with fingers, and time code (25)."""

import struct

import numpy as np

from clients.relay.devices.capture import Capture, SkeletonCache, build_finger_joints, build_joint_chain
from engines.motion import humanoid
from realtime.protocols.types import StreamError

_HEADER = struct.Struct(">4s2sIBBIBBBBHH")
_LAST_FRAGMENT_FLAG = 0x80
_MAX_PENDING_SAMPLES = 16

_BODY_JOINTS = build_joint_chain(
    "",
    ["Pelvis", "L5", "L3", "T12", "T8", "Neck", "Head"],
    ["hips", "spine", "", "chest", "upperChest", "neck", "head"],
)
for _parent, _list_bones in (("T8", humanoid.list_arm_bones), ("Pelvis", humanoid.list_leg_bones)):
    for _side in ("right", "left"):
        _BODY_JOINTS += build_joint_chain(_parent, _list_bones(_side), _list_bones(_side))
_HAND_JOINTS = []
for _side in humanoid.SIDES:
    _HAND_JOINTS += build_joint_chain(_side + "Hand", [_side + "Carpus"], [""])
    _HAND_JOINTS += build_finger_joints(_side, _side + "Carpus")


class XsensDecoder:
    """Reassembles and decodes Xsens MVN samples."""

    def __init__(self) -> None:
        self._skeletons = SkeletonCache()
        self._fragments: dict[tuple[int, int], dict[int, bytes]] = {}
        self._timecode = ""

    def decode(self, datagram: bytes, now: float) -> list[Capture]:
        """Return the capture that `datagram` completes, if any."""
        if len(datagram) < _HEADER.size or not datagram.startswith(b"MXTP"):
            raise StreamError("not an Xsens MVN datagram")
        (
            _,
            message_type,
            sample_index,
            fragment_index,
            segment_count,
            time_ms,
            actor,
            _,
            prop_count,
            has_hands,
            _,
            _,
        ) = _HEADER.unpack_from(datagram)
        payload = datagram[_HEADER.size :]
        if message_type == b"25":
            self._timecode = payload[-12:].decode("ascii", "replace")
        if message_type in (b"01", b"05"):
            raise StreamError('in MVN\'s network streamer, choose "Position + Orientation (Quaternion)"')
        if message_type != b"02":
            return []
        if len(payload) != 32 * segment_count:
            raise StreamError(
                f"an Xsens datagram of {segment_count} segments has {len(payload)} payload bytes; "
                f"expected {32 * segment_count}"
            )
        (fragments := self._fragments.setdefault((actor, sample_index), {}))[fragment_index] = payload
        if len(self._fragments) > _MAX_PENDING_SAMPLES:
            del self._fragments[next(iter(self._fragments))]
        if max(fragments) < _LAST_FRAGMENT_FLAG or len(fragments) <= max(fragments) - _LAST_FRAGMENT_FLAG:
            return []
        self._fragments.pop((actor, sample_index), None)
        # A row is an id, a position and w, x, y, z; X is forward and Z up. Props come before the hands.
        rows = np.frombuffer(b"".join(fragments[index] for index in sorted(fragments)), ">f4").reshape(-1, 8)
        joints = _BODY_JOINTS + _HAND_JOINTS if has_hands else _BODY_JOINTS
        if len(rows) != len(joints) + prop_count:
            return []  # A tracked object, not an actor.
        rows = np.delete(rows, np.s_[len(_BODY_JOINTS) : len(_BODY_JOINTS) + prop_count], axis=0).astype(
            float
        )
        rig, pose = self._skeletons.get_skeleton(str(actor), joints).convert_world_pose(
            rows[:, [2, 3, 1]], rows[:, [6, 7, 5, 4]]
        )
        return [
            Capture(
                str(actor), time_ms / 1000, rig, pose, hands=(bool(has_hands),) * 2, timecode=self._timecode
            )
        ]
