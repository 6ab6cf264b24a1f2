"""Rokoko Studio's JSON v3 and v4, plain or in an LZ4 frame: world transforms in Unity's axes."""

from typing import Any

import lz4.frame
import msgspec
import numpy as np

from clients.relay.devices.capture import Capture, SkeletonCache, build_joint_chain, compute_local_transforms
from clients.relay.devices.glove_skeleton import GloveSkeleton
from engines.common.json_codec import decode_json
from engines.common.types import Array
from engines.face.names import ARKIT, MAX_WEIGHT
from engines.motion import humanoid
from engines.motion import quaternion as quat
from realtime.protocols.types import StreamError
from realtime.protocols.vmc import FLIP

_LZ4_MAGIC = b"\x04\x22\x4d\x18"
MAX_LZ4_BYTES = 2**20

JOINTS = build_joint_chain(
    "", ["hip", "spine", "chest", "neck", "head"], ["hips", "spine", "chest", "neck", "head"]
)
for _side in humanoid.SIDES:
    JOINTS += build_joint_chain("chest", humanoid.list_arm_bones(_side), humanoid.list_arm_bones(_side))
    JOINTS += build_joint_chain(
        "hip", [_side + part for part in ("UpLeg", "Leg", "Foot", "Toe")], humanoid.list_leg_bones(_side)
    )
    for _finger in humanoid.FINGERS:
        _names = [_side + _finger + part for part in ("Proximal", "Medial", "Distal", "Tip")]
        JOINTS += build_joint_chain(_side + "Hand", _names, [*humanoid.list_finger_bones(_side, _finger), ""])

# v4 streams the whole Newton skeleton, of which v3's joints are a subset under other names.
_V3_NAMES = {"Hips": "hip", "Spine1": "spine", "Spine4": "chest", "Neck": "neck", "Head": "head"}
_V3_PARTS = {"Shoulder": "Shoulder", "Arm": "UpperArm", "ForeArm": "LowerArm", "Hand": "Hand"}
_V3_PARTS |= {"Thigh": "UpLeg", "Shin": "Leg", "Foot": "Foot", "Toe": "Toe"}
_V3_PARTS |= {
    f"Finger{number}{part}": finger + part
    for number, finger in enumerate(humanoid.FINGERS, 1)
    for part in ("Proximal", "Medial", "Distal", "Tip")
}
_V3_PARTS |= {"Finger1Metacarpal": "ThumbProximal", "Finger1Proximal": "ThumbMedial"}
_V3_NAMES |= {side.title() + v4: side + v3 for side in humanoid.SIDES for v4, v3 in _V3_PARTS.items()}
_PARENTS = [next((i for i, joint in enumerate(JOINTS) if joint[0] == parent), -1) for _, parent, _ in JOINTS]
_MISSING_TRANSFORM = (np.nan,) * 7

# Rotations in Studio's T-pose, which are not the identity. A joint uses the first key that its name contains.
_LEFT_T_POSE = {
    "hip": (0, 0, 0, 1),
    "Shoulder": (-0.0923, 0.0923, 0.7011, -0.7011),
    "Leg": (0, 1, 0, 1),
    "Foot": (0, 1, -1, 0),
    "Toe": (0, 1, -1, 0),
    "ThumbProximal": (-0.5610, -0.7011, 0.4305, -0.0923),
    "Thumb": (-0.6533, -0.6533, 0.2706, -0.2706),
    "left": (-1, -1, 1, -1),
    "": (0, 0, 1, 0),
}
T_POSE = quat.normalize(
    np.array(
        [
            np.multiply(
                next(
                    rotation for key, rotation in _LEFT_T_POSE.items() if key in name.replace("right", "left")
                ),
                [-1, 1, 1, -1] if "right" in name else 1.0,
            )
            for name, _, _ in JOINTS
        ]
    )
)


class _RokokoVector(msgspec.Struct):
    x: float
    y: float
    z: float
    w: float = 0


class _RokokoJoint(msgspec.Struct):
    position: _RokokoVector
    rotation: _RokokoVector
    name: str = ""


class _RokokoActor(msgspec.Struct):
    name: str
    meta: dict[str, Any] = {}
    body: dict[str, _RokokoJoint] = {}
    joints: list[_RokokoJoint] = []
    face: dict[str, Any] | None = None


class _RokokoScene(msgspec.Struct):
    timestamp: float
    actors: list[_RokokoActor] = []
    newtons: list[_RokokoActor] = []


class _RokokoFrame(msgspec.Struct):
    scene: _RokokoScene


class RokokoDecoder:
    """Decodes the bodies, gloves and faces of Rokoko actors."""

    def __init__(self) -> None:
        self._skeletons, self._gloves = SkeletonCache(), GloveSkeleton()

    def decode(self, datagram: bytes, now: float) -> list[Capture]:
        """Return a capture for each actor in `datagram` that has a suit, a glove or a face."""
        text = _decompress_lz4(datagram) if datagram.startswith(_LZ4_MAGIC) else datagram
        scene: _RokokoScene = decode_json(
            text, _RokokoFrame, StreamError, "not a Rokoko JSON v3 or v4 frame"
        ).scene
        captures = (self._build_capture(actor, scene.timestamp) for actor in scene.newtons or scene.actors)
        return [capture for capture in captures if capture.pose or capture.face]

    def _build_capture(self, actor: _RokokoActor, time: float) -> Capture:
        percentages = actor.face if actor.face and actor.meta.get("hasFace", True) else {}
        face = {
            name: percentages[name] / 100
            for name in ARKIT
            if isinstance(percentages.get(name), int | float) and abs(percentages[name]) < MAX_WEIGHT
        }
        body = actor.body or {_V3_NAMES.get(joint.name, ""): joint for joint in actor.joints}
        has_suit, device = bool(actor.meta.get("hasBody", True)), "Hand" if actor.joints else "Glove"
        has_gloves = actor.meta.get("hasHands", actor.meta.get("hasGloves", has_suit))
        gloves = tuple(bool(actor.meta.get(f"has{side}{device}", has_gloves)) for side in ("Left", "Right"))
        if not body or not (has_suit or any(gloves)):
            return Capture(actor.name, time, face=face)
        positions, rotations = _read_transforms(body)
        if not (missing := [name for name, _, _ in JOINTS if name not in body]):
            # Without a suit, Studio poses the arms from the gloves' own sensors.
            rig, pose = self._skeletons.get_skeleton(actor.name, JOINTS).convert_world_pose(
                positions, rotations
            )
            return Capture(actor.name, time, rig, pose, face, gloves)
        if has_suit:
            raise StreamError(f"the Rokoko actor {actor.name[:80]!r} has no joint {missing[0]}")
        rows = zip(JOINTS, np.hstack(compute_local_transforms(_PARENTS, positions, rotations)), strict=True)
        transforms = {
            bone: row
            for (_, _, bone), row in rows
            if gloves[bone.startswith("right")] and np.isfinite(row).all()
        }
        return self._gloves.build_capture(actor.name, time, transforms)._replace(face=face)


def _read_transforms(body: dict[str, _RokokoJoint]) -> tuple[Array, Array]:
    """Return the world positions [J, 3] of `JOINTS`, and their rotations from the T-pose, or NaN."""
    values = np.array(
        [
            (*msgspec.structs.astuple(joint.position)[:3], *msgspec.structs.astuple(joint.rotation))
            if (joint := body.get(name))
            else _MISSING_TRANSFORM
            for name, _, _ in JOINTS
        ]
    )
    return values[:, :3] * FLIP[:3], quat.multiply(values[:, 3:], quat.inverse(T_POSE)) * FLIP[3:]


def _decompress_lz4(datagram: bytes) -> bytes:
    try:
        text = lz4.frame.LZ4FrameDecompressor().decompress(datagram, MAX_LZ4_BYTES + 1)
    except RuntimeError as error:
        raise StreamError(f"a Rokoko frame's LZ4 data is corrupt: {error}") from None
    if len(text) > MAX_LZ4_BYTES:
        raise StreamError(f"a Rokoko frame unpacks to over {MAX_LZ4_BYTES >> 20} MiB")
    return text
