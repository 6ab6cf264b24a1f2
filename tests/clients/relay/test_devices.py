import gzip
import json
import struct
from contextlib import suppress
from functools import partial

import numpy as np
import pytest

from clients.relay.devices.capture import read_captures
from clients.relay.kinds import KINDS
from engines.evaluation.metrics import JointTrajectories
from engines.motion import humanoid
from engines.motion.adapter import HumanoidAdapter
from engines.tracking.calibrated_signer import CalibratedSigner
from signcast import Clip, Pose, SigncastError, load, retarget
from tests.support import mock_devices as devices
from tests.support.rigs import add_skin, compute_max_angle_degrees, slice_clip

ENCODERS = {
    "rokoko": devices.encode_rokoko_frames,
    "rokoko LZ4": partial(devices.encode_rokoko_frames, compressed=True),
    "xsens": devices.encode_xsens_frames,
    "axis Neuron": devices.encode_axis_frames,
    "axis Studio": partial(devices.encode_axis_frames, studio=True),
    "vmc": devices.encode_vmc_frames,
}


def decode_clip(kind, frames, fps, signer_model=None):
    decoder = KINDS[kind][0]()
    captures = [
        capture
        for index, frame in enumerate(frames)
        for datagram in frame
        for capture in decoder.decode(datagram, index / fps)
    ]
    signer = CalibratedSigner(captures[-1].rig, captures[-1].rig, None, False, signer_model)
    return Clip(
        signer.rig,
        fps,
        *map(np.array, zip(*(signer.convert_pose(capture.pose) for capture in captures), strict=True)),
    )


@pytest.fixture(params=["generated", "real"])
def clip(request, short):
    if request.param == "generated":
        return slice_clip(short, 20, 40)
    return slice_clip(load(request.getfixturevalue("data") / "signing/ngt/zin2_250507_6.bvh"), 60, 100)


@pytest.mark.parametrize("sender", ENCODERS)
def test_decoded_clip_retargets_like_the_original(clip, avatar, sender):
    """Rokoko has one spine joint fewer and Axis no toes, and only Rokoko sends fingertips."""
    clip = clip.wearing(add_skin(clip.rig))
    decoded_clip = decode_clip(sender.split()[0], ENCODERS[sender](clip), clip.fps, signer_model=clip.rig)
    compared_joints = [
        joint for bone, joint in avatar.bones.items() if bone != "chest" and "Toes" not in bone
    ]
    world_rotations = (
        avatar.tree.compute_world_rotations(retarget(source, avatar, "copy").rotations)[:, compared_joints]
        for source in (decoded_clip, clip)
    )
    assert compute_max_angle_degrees(*world_rotations) < 1
    # A nearly straight elbow turns by degrees for a millimetre, so the corrected arms are compared by
    # position.
    actual, expected = (JointTrajectories(retarget(source, avatar)) for source in (decoded_clip, clip))
    assert np.abs(actual.wrists - expected.wrists).max() < 0.01


def test_landmark_decoder_preserves_fingertip_positions(clip):
    def compute_fingertip_offsets(trajectories):
        shoulders = trajectories.points[:, humanoid.get_indices(["leftUpperArm", "rightUpperArm"])].mean(
            axis=1, keepdims=True
        )
        return (trajectories.points[:, len(humanoid.BONES) :] - shoulders) * trajectories.rig.metres_per_unit

    result = decode_clip("landmarks", devices.encode_landmark_frames(clip), clip.fps)
    assert (
        np.linalg.norm(
            compute_fingertip_offsets(JointTrajectories(result))
            - compute_fingertip_offsets(JointTrajectories(clip)),
            axis=-1,
        ).mean()
        < 0.005
    )


def test_real_rokoko_frame_decodes_to_a_t_pose(data):
    (capture,) = KINDS["rokoko"][0]().decode((data / "wire/rokoko/tposeStudio.json").read_bytes(), 0)
    assert (capture.actor, capture.time, capture.hands) == ("DemoProfile", 2.04233, (False, False))
    limbs = [humanoid.list_arm_bones(side)[:2] + humanoid.list_leg_bones(side) for side in humanoid.SIDES]
    assert (
        compute_max_angle_degrees(
            capture.pose.rotations[humanoid.get_indices([*humanoid.SPINE, *limbs[0], *limbs[1]])],
            [0, 0, 0, 1],
        )
        < 0.2
    )
    points = capture.rig.world_points(*HumanoidAdapter(capture.rig).from_humanoid(Pose(*capture.pose)))
    np.testing.assert_allclose(
        [points["leftHand"], points["leftThumbTip"]],
        [[0.818, 1.478, -0.035], [0.949, 1.477, 0.018]],
        atol=0.002,
    )


def test_real_live_link_face_packets_decode(data):
    packets, offset, captures = (
        gzip.decompress((data / "wire/livelinkface/dao.gesichter").read_bytes()),
        5,
        [],
    )
    while offset < len(packets):
        packet = packets[offset + 4 : (offset := offset + 4 + int.from_bytes(packets[offset : offset + 4]))]
        (capture,) = KINDS["livelink-face"][0]().decode(packet, 0)
        assert capture.face["jawOpen"] == struct.unpack(">61f", packet[-244:])[17]
        captures.append(capture)
    assert (len(captures), captures[0].timecode) == (180, "00:53:15:35")
    assert np.median(np.diff([capture.time for capture in captures])) == pytest.approx(1 / 60, rel=0.05)
    assert all(0 <= weight <= 1 for capture in captures for weight in capture.face.values())


def test_rokoko_face_weights_are_converted_from_percent(short):
    (datagram,) = next(devices.encode_rokoko_frames(short, face={"faceId": "a", "jawOpen": 40}))
    assert KINDS["rokoko"][0]().decode(datagram, 0)[0].face == {"jawOpen": 0.4}


def test_vmc_decoder_recovers_after_a_partial_frame(short):
    frames = [datagram for frame in devices.encode_vmc_frames(slice_clip(short, 0, 3)) for datagram in frame]
    decoder, captures = KINDS["vmc"][0](), []
    for datagram in [frames[0], *frames]:
        with suppress(SigncastError):
            captures += decoder.decode(datagram, 0)
    assert len(captures) == 3


def test_landmark_rig_is_remeasured_after_all_zero_frames(short):
    frames = [json.loads(frame) for (frame,) in devices.encode_landmark_frames(short)]
    for frame in frames[1:60]:
        frame["pose"] = [[0, 0, 0]] * 33
    decoder, captures = KINDS["landmarks"][0](), []
    for frame in frames:
        with suppress(SigncastError):
            captures += read_captures(decoder, json.dumps(frame).encode(), 0)
    assert captures[-1].time == frames[-1]["time"]
    assert captures[-1].rig.body.arm_length == pytest.approx(0.55, abs=0.02)
