"""Mock devices that stream on request, on loopback, written from the makers' sources and specifications."""

import select
import socket
import struct
import threading
from contextlib import contextmanager, suppress
from itertools import cycle

import numpy as np
from scipy.spatial.transform import Rotation

from engines.face.names import ARKIT
from tests.support.rigs import compute_world_transforms

Z_UP = Rotation.from_euler("x", 90, degrees=True)
VICON_PACKET, VICON_OBJECT_TYPES, VICON_REQUEST_FRAME = 0x1A2B0001, 100001, 100002
IFACIALMOCAP_REQUEST = b"iFacialMocap_sahuasouryya9218sauhuiayeta91555dy3719"


def _compute_volume_transforms(clip, frame, space):
    """Return world rotations and positions in metres, after the rotation `space`."""
    rotations, positions = compute_world_transforms(clip.rig, clip.rotations[frame])
    positions = positions - positions[clip.rig.bones["hips"]] + clip.root[frame]
    return space * Rotation.concatenate(rotations), space.apply(positions * clip.rig.metres_per_unit)


def encode_vicon_block(block_type, *parts):
    """Return a block of `block_type` that holds `parts`."""
    return struct.pack("<II", block_type, sum(map(len, parts))) + b"".join(parts)


VICON_GREETING = encode_vicon_block(
    VICON_PACKET, encode_vicon_block(VICON_OBJECT_TYPES, struct.pack("<9I", 8, 1, 2, 5, 6, 9, 23, 28, 100004))
)


def encode_vicon_frames(clip, space=Z_UP, occluded=(), actor="Signer"):
    """Yield a packet for each frame. The first also describes the subject, and a prop.

    The joints whose names contain a string in `occluded` are left out after the first frame.
    """
    rig = clip.rig

    def encode_string(text):
        return struct.pack("<I", len(text)) + text.encode()

    def encode_segments(block_type, joints, rotations, positions):
        rows = [
            struct.pack("<I12d", j + 1, *positions[j] * 1000, *rotations[j].as_matrix().flat) for j in joints
        ]
        return encode_vicon_block(block_type, struct.pack("<II", 7, len(rows)), *rows)

    def encode_subject(subject_id, name, names, parents):
        segments = [
            struct.pack("<II24x", parent + 1, joint + 1) + encode_string(joint_name)
            for joint, (joint_name, parent) in enumerate(zip(names, parents, strict=True))
        ]
        header = struct.pack("<I", subject_id), encode_string(name), struct.pack("<I", len(segments))
        return encode_vicon_block(2, *header, *segments[::-1], bytes(8))

    descriptions = [
        encode_vicon_block(1, struct.pack("<q", round(135e6 / clip.fps))),
        encode_subject(3, "Wand", ["Wand"], [-1]),
        encode_subject(7, actor, rig.names, rig.parents),
        encode_segments(
            28, range(len(rig)), Rotation.from_quat(rig.rest_rotations), rig.offsets * rig.metres_per_unit
        ),
    ]
    for frame in range(len(clip)):
        joints = [j for j, name in enumerate(rig.names) if not (frame and any(s in name for s in occluded))]
        unchanged_types = struct.pack("<4I", 3, 1, 2, 28) if frame else bytes(4)
        blocks = [
            encode_vicon_block(100004, bytes(4), unchanged_types),
            *descriptions * (frame == 0),
            encode_vicon_block(5, struct.pack("<I", frame)),
            encode_vicon_block(23, struct.pack("<4BHHIIB", 10, 0, 0, frame % 30, 0, 2, 5, 0, 0)),
            encode_segments(9, joints, *_compute_volume_transforms(clip, frame, space)),
        ]
        yield encode_vicon_block(VICON_PACKET, *blocks)


@contextmanager
def _run_thread(serve):
    stop_event = threading.Event()
    thread = threading.Thread(target=serve, args=(stop_event,))
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join()


@contextmanager
def run_vicon_server(packets, port=0):
    """Yield the address of a server that loops `packets` at 60 fps, once a client requests streaming."""

    def serve_client(connection, stop_event):
        connection.sendall(VICON_GREETING)
        received = b""
        while encode_vicon_block(VICON_REQUEST_FRAME, b"\1") not in received or (
            struct.pack("<I", VICON_OBJECT_TYPES) not in received
        ):
            if not (data := connection.recv(4096)):
                return
            received += data
        for packet in cycle(packets):
            connection.sendall(packet)
            if stop_event.wait(1 / 60):
                return

    def serve(stop_event):
        while not stop_event.is_set():
            if select.select([listener], [], [], 0.02)[0]:
                with listener.accept()[0] as connection, suppress(OSError):
                    connection.settimeout(5)
                    serve_client(connection, stop_event)

    with socket.create_server(("127.0.0.1", port)) as listener, _run_thread(serve):
        yield listener.getsockname()


def _encode_natnet_message(message_type, *parts):
    return struct.pack("<HH", message_type, sum(map(len, parts))) + b"".join(parts)


def encode_natnet_server_info(version=(4, 1), multicast=False):
    """Return Motive's reply to a connection request."""
    return _encode_natnet_message(
        1, struct.pack("<256s8BQH?4x", b"Motive", 3, 1, 0, 0, *version, 0, 0, 10**7, 1511, multicast)
    )


def encode_natnet_descriptions(rig, version=(4, 1), actor="Left Signer"):
    """Return the descriptions of a marker set, and of `rig`, which must have no rest rotations."""
    bones = [
        f"{actor}_{name}\0".encode()
        + struct.pack("<ii3f", joint + 1, rig.parents[joint] + 1, *rig.offsets[joint] * rig.metres_per_unit)
        + struct.pack("<4f", 0, 0, 0, 1) * (version >= (4, 2))
        + bytes(4)
        for joint, name in enumerate(rig.names)
    ]
    descriptions = {
        0: b"all\0\1\0\0\0Marker1\0",
        2: f"{actor}\0".encode() + struct.pack("<II", 3, len(bones)) + b"".join(bones),
    }
    return _encode_natnet_message(
        5,
        struct.pack("<I", len(descriptions)),
        *(
            struct.pack("<I", kind) + struct.pack("<I", len(data)) * (version >= (4, 1)) + data
            for kind, data in descriptions.items()
        ),
    )


def encode_natnet_frames(clip, version=(4, 1), local=False, space=None):
    """Yield a datagram for each frame of `clip`, with parent-relative transforms if `local`."""
    has_sizes = version >= (4, 1)

    def encode_section(*records):
        data = b"".join(records)
        return struct.pack("<I", len(records)) + struct.pack("<I", len(data)) * has_sizes + data

    def encode_rigid_body(body_id, position, rotation):
        return struct.pack("<I8fH", body_id, *position, *rotation, 0.001, 1)

    for frame in range(len(clip)):
        rotations, positions = _compute_volume_transforms(clip, frame, space or Rotation.identity())
        rotations = rotations.as_quat()
        if local:
            rotations[1:] = clip.rotations[frame, 1:]
            positions[1:] = clip.rig.offsets[1:] * clip.rig.metres_per_unit
        bones = [
            encode_rigid_body(3 << 16 | joint + 1, positions[joint], rotations[joint])
            for joint in range(len(clip.rig))
        ]
        yield _encode_natnet_message(
            7,
            struct.pack("<I", frame),
            encode_section(b"all\0" + struct.pack("<I3f", 1, 0, 1, 0)),
            encode_section(bytes(12)),
            encode_section(encode_rigid_body(1, np.zeros(3), (0, 0, 0, 1))),
            encode_section(struct.pack("<II", 3, len(bones)) + b"".join(bones)),
            encode_section() * has_sizes,  # Assets.
            encode_section(bytes(26)),  # Labelled markers.
            encode_section()
            * (4 if version >= (4, 5) else 2),  # Force plates and devices, then IMUs and GPIO.
            struct.pack("<IId24x", 10 << 24 | frame % 30, 0, frame / clip.fps),
            bytes(8) * has_sizes,
            bytes(6),
        )


@contextmanager
def run_udp_device(replies, datagrams):
    """Yield the address of a device that answers the request prefixes in `replies`.

    After the first such request, it loops `datagrams` to that client at 60 fps.
    """

    def serve(stop_event):
        client, frames = None, cycle(datagrams)
        while not stop_event.wait(1 / 60):
            while select.select([device], [], [], 0)[0]:
                request, sender = device.recvfrom(4096)
                for reply in (reply for prefix, reply in replies.items() if request.startswith(prefix)):
                    client = sender
                    device.sendto(reply, client)
            if client:
                device.sendto(next(frames), client)

    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as device:
        device.bind(("127.0.0.1", 0))
        with _run_thread(serve):
            yield device.getsockname()


def run_natnet_server(clip, **settings):
    """Return `run_udp_device` for a Motive that streams `clip`."""
    replies = {b"\0\0": encode_natnet_server_info(), b"\4\0": encode_natnet_descriptions(clip.rig)}
    return run_udp_device(replies, [*encode_natnet_frames(clip, **settings)])


def encode_ifacialmocap_frame(percentages, separator="-"):
    """Return a text frame with `percentages` by ARKit name."""
    fields = []
    for name in ARKIT:
        is_sided = name.removesuffix("Left").removesuffix("Right") not in (name, "jaw", "mouth")
        key = name.replace("Left", "_L").replace("Right", "_R") if is_sided else name
        fields.append(f"{key}{separator}{percentages.get(name, 0)}|")
    return ("".join(fields) + "=head#-21.5,-6,-6.6,0,-0.1,-0.6|rightEye#6,2,0|leftEye#6,-1,0|").encode()
