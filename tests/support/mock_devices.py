"""Encodes clips in each device's protocol, written from the devices' specifications."""

import json
import struct

import lz4.frame
import numpy as np
from scipy.spatial.transform import Rotation

from clients.relay.devices import rokoko
from engines.evaluation.metrics import JointTrajectories
from engines.face.names import ARKIT
from engines.motion import humanoid
from engines.motion.humanoid import FINGERS, INDEX, SIDES
from realtime.protocols.types import Face
from realtime.protocols.vmc_writer import VmcWriter
from signcast import Pose, retarget


def compute_world_transforms(clip):
    """Yield each frame's world positions in metres and rotations from the T-pose, by canonical name."""
    trajectories = JointTrajectories(clip)
    points = clip.rig.body.compute_positions(trajectories.rotations) + trajectories.points[:, :1]
    for positions, rotations in zip(points * clip.rig.metres_per_unit, trajectories.rotations, strict=True):
        yield (
            dict(zip(humanoid.POINTS, positions, strict=True)),
            dict(zip(humanoid.BONES, Rotation.from_quat(rotations), strict=True)),
        )


def encode_rokoko_frames(clip, actor="Signer", compressed=False, face=None, gloves=True):
    """Yield each frame's datagrams for `actor`, LZ4 if `compressed`, with `face` weights in percent.

    Rokoko has one chest joint, so `clip`'s chest and upper chest must rotate together.
    """
    for frame, (points, rotations) in enumerate(compute_world_transforms(clip)):
        body = {}
        for (name, _, bone), rest_rotation in zip(
            rokoko.JOINTS, Rotation.from_quat(rokoko.T_POSE), strict=True
        ):
            bone = "upperChest" if bone == "chest" else bone
            rotation = (
                Rotation.from_quat(rotations.get(bone, Rotation.identity()).as_quat() * [1, -1, -1, 1])
                * rest_rotation
            )
            values = {"position": points[bone or name] * [-1, 1, 1], "rotation": rotation.as_quat()}
            body[name] = {
                key: dict(zip("xyzw", value.tolist(), strict=False)) for key, value in values.items()
            }
        actor_fields = {"name": actor, "meta": {"hasGloves": gloves}, "body": body, "face": face or {}}
        text = json.dumps(
            {"version": "3,0", "scene": {"timestamp": frame / clip.fps, "actors": [actor_fields]}}
        ).encode()
        yield [lz4.frame.compress(text) if compressed else text]


def _list_hand_joints(side):
    """Return (bone, is_intermediate) for each joint of a hand. A metacarpal is intermediate."""
    rows = []
    for finger in FINGERS:
        bones = humanoid.list_finger_bones(side, finger)
        rows += [(bones[0], True)] * (finger != "Thumb") + [(bone, False) for bone in bones]
    return rows


def _get_joint_transform(points, rotations, bone, is_intermediate):
    """Return `bone`'s transform. An intermediate joint is midway to the parent, and has its rotation."""
    parent = humanoid.PARENT[bone]
    return (
        ((points[bone] + points[parent]) / 2, rotations[parent])
        if is_intermediate
        else (points[bone], rotations[bone])
    )


_TRUNK = [("hips", 0), ("spine", 0), ("chest", 1), ("chest", 0), ("upperChest", 0), ("neck", 0), ("head", 0)]


def encode_xsens_frames(clip, props=2):
    """Yield each frame of `clip` as two datagrams, with `props` prop segments."""
    limbs = [
        (bone, 0)
        for list_bones in (humanoid.list_arm_bones, humanoid.list_leg_bones)
        for side in ("right", "left")
        for bone in list_bones(side)
    ]
    hands = [row for side in SIDES for row in [(side + "Hand", 0), *_list_hand_joints(side)]]
    for frame, (points, rotations) in enumerate(compute_world_transforms(clip)):
        rows = []
        for segment_id, row in enumerate(_TRUNK + limbs + [("head", 0)] * props + hands, 1):
            (x, y, z), rotation = _get_joint_transform(points, rotations, *row)
            i, j, k, w = rotation.as_quat()
            rows.append(struct.pack(">I7f", segment_id, z, x, y, w, k, i, j))
        parts = {0x81: rows[40:], 0: rows[:40]}  # Out of order, to test reassembly.
        time_ms = round(frame / clip.fps * 1000)
        yield [
            struct.pack(
                ">6sIBBIBBBBHH",
                b"MXTP02",
                frame,
                part,
                len(fragment_rows),
                time_ms,
                0,
                23,
                props,
                40,
                0,
                32 * len(fragment_rows),
            )
            + b"".join(fragment_rows)
            for part, fragment_rows in parts.items()
        ]


def encode_axis_frames(clip, studio=False):
    """Yield each frame's datagrams, with Axis Studio's skeleton if `studio` and otherwise Neuron's."""
    trunk = [*[row for row in _TRUNK if not row[1]][1:-1], ("head", 1), ("head", 0)] if studio else _TRUNK[1:]
    rows = [
        ("hips", 0),
        *((bone, 0) for side in ("right", "left") for bone in humanoid.list_leg_bones(side)[:3]),
        *trunk,
    ]
    for side in ("right", "left"):
        rows += [(bone, 0) for bone in humanoid.list_arm_bones(side)] + _list_hand_joints(side)
    for frame, (points, rotations) in enumerate(compute_world_transforms(clip)):
        values = []
        for bone, is_intermediate in rows:
            position, rotation = _get_joint_transform(points, rotations, bone, is_intermediate)
            parent_joint = (
                (bone, 1) if not is_intermediate and (bone, 1) in rows else (humanoid.PARENT[bone], 0)
            )
            origin, parent = (
                _get_joint_transform(points, rotations, *parent_joint)
                if parent_joint[0]
                else (np.zeros(3), Rotation.identity())
            )
            values += [
                *parent.inv().apply(position - origin) * 100,
                *(parent.inv() * rotation).as_euler("YXZ", degrees=True),
            ]
        header = struct.pack("<H4xHBBI32sI12xH", 0xDDFF, len(values), 1, 0, 0, b"Chr00", frame, 0xEEFF)
        yield [header + struct.pack(f"<{len(values)}f", *values)]


def encode_vmc_frames(clip):
    """Yield the VMC datagrams of each frame of `clip`."""
    normalized_clip = retarget(clip, clip.rig.normalized, "copy")
    writer = VmcWriter(normalized_clip.rig)
    for frame, pose in enumerate(map(Pose, normalized_clip.rotations, normalized_clip.root, strict=True)):
        yield [bytes(datagram) for datagram in writer.write(frame / clip.fps, pose, Face())]


def encode_live_link_face(frame, weights, subject=b"iPhone"):
    """Return the packet for frame index `frame` at 60 fps, with ARKit `weights` by name."""
    values = [weights.get(name, 0) for name in ARKIT] + [0] * 9
    texts = b"".join(struct.pack(">i", len(text)) + text for text in (b"ID" * 18, subject))
    return b"\6" + texts + struct.pack(">ifiiB61f", frame, 0, 60, 1, 61, *values)


def compute_landmarks(clip):
    """Return body [T, 33, 3] and hand [T, 2, 21, 3] landmarks, in metres and MediaPipe's axes."""
    trajectories = JointTrajectories(clip)
    points, head = (
        trajectories.points * clip.rig.metres_per_unit,
        Rotation.from_quat(trajectories.rotations[:, INDEX["head"]]),
    )
    body = np.zeros((len(points), 33, 3))
    for index, offset in {0: (0, 0.019, 0.1), 7: (0.075, 0.04, 0), 8: (-0.075, 0.04, 0)}.items():
        body[:, index] = points[:, INDEX["head"]] + head.apply(offset)
    for index, part in {11: "UpperArm", 13: "LowerArm", 15: "Hand", 23: "UpperLeg"}.items():
        body[:, [index, index + 1]] = points[:, humanoid.get_indices([side + part for side in SIDES])]
    hands = points[:, [humanoid.get_indices(humanoid.list_hand_points(side)) for side in SIDES]]
    return body * [1, -1, -1], hands * [1, -1, -1]


def encode_landmark_frames(clip):
    """Yield each frame of `clip` as a list of one JSON datagram of world landmarks."""
    for frame, (body, (left, right)) in enumerate(
        zip(*(part.tolist() for part in compute_landmarks(clip)), strict=True)
    ):
        yield [
            json.dumps(
                {"time": frame / clip.fps, "pose": body, "left_hand": left, "right_hand": right}
            ).encode()
        ]


def encode_pose_file(body, hands, fps, version=0.2, face=None):
    """Return a .pose file of `compute_landmarks`' arrays. NaN becomes zeros with zero confidence."""

    def encode_string(value):
        return struct.pack("<H", len(value)) + value.encode()

    joints = ("SHOULDER", "ELBOW", "WRIST")
    names = [f"{side}_{joint}" for joint in joints for side in ("LEFT", "RIGHT")] + ["LEFT_HIP", "RIGHT_HIP"]
    components = {"POSE_LANDMARKS": names} | {
        f"{side}_HAND_LANDMARKS": [*map(str, range(21))] for side in ("LEFT", "RIGHT")
    }
    components |= {"FACE_LANDMARKS": [*face]} if face else {}
    data = struct.pack("<fHHHH", version, 640, 480, 0, len(components))
    for component, point_names in components.items():
        data += (
            encode_string(component)
            + encode_string("XYZC")
            + struct.pack("<HHH", len(point_names), 1, 1)
            + b"".join(map(encode_string, point_names))
            + bytes(10)
        )
    parts = [body[:, [*range(11, 17), 23, 24]], hands[:, 0], hands[:, 1]]
    points = np.concatenate([*parts, *(point[:, None] for point in (face or {}).values())], axis=1).astype(
        "<f4"
    )
    data += struct.pack("<fIH" if version == 0.2 else "<HHH", fps, len(points), 1)
    return data + np.nan_to_num(points).tobytes() + np.isfinite(points[..., 0]).astype("<f4").tobytes()
