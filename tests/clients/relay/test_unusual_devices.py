"""The decoders of partial senders and of optical systems, without sockets."""

import json
import struct
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from clients.relay.devices.capture import read_captures
from clients.relay.kinds import KINDS
from engines.motion import humanoid
from engines.motion import quaternion as quat
from engines.motion.adapter import HumanoidAdapter
from engines.motion.humanoid import INDEX
from engines.tracking.hand_dropout import HandDropoutFilter
from realtime.protocols import osc
from signcast import Pose, SigncastError, load
from tests.support import mock_devices as devices
from tests.support import mock_partial_senders as partial
from tests.support import mock_servers as servers
from tests.support.rigs import (
    A_POSE,
    compute_max_angle_degrees,
    convert_rig_convention,
    get_mixamo_name,
    slice_clip,
)


@pytest.fixture(scope="module")
def clip(signing):
    return slice_clip(signing, 326, 332)


def decode_datagrams(kind, datagrams, **settings):
    decoder = KINDS[kind].create_decoder(**settings)
    return [
        capture
        for index, data in enumerate(datagrams)
        for capture in read_captures(decoder, data, index / 600)
    ]


def flatten(frames):
    return [datagram for frame in frames for datagram in frame]


def compute_canonical_rotations(clip):
    return HumanoidAdapter(clip.rig).to_humanoid(Pose(clip.rotations, clip.root)).rotations


def compute_pose_error_degrees(captures, clip):
    """Compare the upper body, but for the distal bones, whose direction needs fingertips."""
    bones = [INDEX[bone] for bone in humanoid.UPPER_BODY if "Distal" not in bone]
    actual = np.array([capture.pose.rotations for capture in captures])
    return compute_max_angle_degrees(actual[:, bones], compute_canonical_rotations(clip)[:, bones])


def compute_finger_error_degrees(capture, clip, side):
    extract = HandDropoutFilter(side).extract_hand_pose
    return compute_max_angle_degrees(
        extract(capture.pose.rotations)[1:], extract(compute_canonical_rotations(clip)[-1])[1:]
    )


@pytest.mark.parametrize("has_positions", [True, False])
@pytest.mark.parametrize("has_time", [True, False])
def test_vmc_glove_gives_one_hand(clip, has_positions, has_time):
    frames = [*partial.encode_vmc_finger_frames(clip, ["Right"], has_positions, has_time)]
    capture = decode_datagrams("vmc", flatten([*frames, frames[-1]]))[-1]
    assert (capture.hands, capture.has_body) == ((False, True), False)
    assert compute_finger_error_degrees(capture, clip, "right") < 0.1


def test_vmc_fingers_in_their_own_axes_are_rejected():
    bone = osc.build_message("/VMC/Ext/Bone/Pos", "sfffffff", "LeftIndexDistal", 0, 0.03, 0, 0, 0, 0, 1)
    with pytest.raises(SigncastError, match="send normalised"):
        decode_datagrams("vmc", [bone] * 3)


def test_vmc_expressions_give_a_frame_at_each_apply():
    frames = [partial.encode_vmc_face_frame({"Joy": weight, "A": 1}) for weight in (0.25, 0.5)]
    captures = decode_datagrams("vmc", flatten(frames))
    assert [capture.face for capture in captures] == [{"Joy": 0.25, "A": 1}, {"Joy": 0.5, "A": 1}]


def test_vmc_body_without_positions_keeps_its_face():
    """iFacialMocap's desktop program sends every bone at position zero."""
    names = ["Hips", "Head", *(s + p for s in ("Left", "Right") for p in ("UpperArm", "LowerArm", "Hand"))]
    bones = [osc.build_message("/VMC/Ext/Bone/Pos", "sfffffff", name, *[0] * 6, 1) for name in names]
    (capture,) = decode_datagrams("vmc", [*bones, *partial.encode_vmc_face_frame({"A": 1})] * 3)
    assert (capture.face, capture.pose) == ({"A": 1}, None)
    assert "--signer" in capture.body_error


@pytest.mark.parametrize("has_body_joints", [True, False])
def test_rokoko_gloves_without_a_suit_give_fingers(clip, has_body_joints):
    capture = decode_datagrams("rokoko", flatten(partial.encode_rokoko_glove_frames(clip, has_body_joints)))[
        -1
    ]
    assert (capture.hands, capture.has_body) == ((True, True), has_body_joints)
    assert max(compute_finger_error_degrees(capture, clip, side) for side in humanoid.SIDES) < 0.1


def test_rokoko_v4_decodes_like_v3(clip):
    frames = flatten(partial.encode_rokoko_v4_frames(clip, hasBody=False, hasRightHand=False))
    assert json.loads(frames[0])["scene"]["newtons"][0]["joints"][13]["name"] == "LeftFinger1Metacarpal"
    actual = decode_datagrams("rokoko", frames)[-1]
    expected = decode_datagrams("rokoko", flatten(devices.encode_rokoko_frames(clip)))[-1]
    np.testing.assert_allclose(actual.pose.rotations, expected.pose.rotations)
    assert actual.hands == (True, False)


@pytest.mark.parametrize("size", [1, 40, 1024, 1472, 4000])
@pytest.mark.parametrize("encode_frames", [devices.encode_axis_frames, partial.encode_axis_text_frames])
def test_axis_stream_may_be_split_anywhere(clip, encode_frames, size):
    frames = [*encode_frames(slice_clip(clip, 0, 3))]
    captures = decode_datagrams("axis", flatten(partial.split_datagrams([[b"".join(flatten(frames))]], size)))
    assert compute_pose_error_degrees(captures, slice_clip(clip, 0, 3)) < 0.5


@pytest.mark.parametrize("lost_index", [2, 3])
@pytest.mark.parametrize("encode_frames", [devices.encode_axis_frames, partial.encode_axis_text_frames])
def test_lost_axis_datagram_loses_only_its_frame(clip, encode_frames, lost_index):
    datagrams = flatten(partial.split_datagrams(encode_frames(clip), 1400))
    del datagrams[lost_index]
    decoder, captures = KINDS["axis"].create_decoder(), []
    for datagram in datagrams:
        with suppress(SigncastError):
            captures += read_captures(decoder, datagram, 0)
    kept_frames = np.delete(np.arange(len(clip)), 1)
    kept_clip = replace(clip, rotations=clip.rotations[kept_frames], root=clip.root[kept_frames])
    assert compute_pose_error_degrees(captures, kept_clip) < 0.5


def test_axis_second_neck_joint_moves_the_head(clip):
    (datagram,) = next(devices.encode_axis_frames(clip, studio=True))
    values = np.frombuffer(datagram[64:], "<f4").reshape(-1, 6).copy()
    values[11, 3:] = 0, 40, 0
    (capture,) = decode_datagrams("axis", [datagram[:64] + values.tobytes()])
    rotation, expected_head = Rotation.from_euler("YXZ", values[0, 3:], degrees=True), np.zeros(3)
    for row in values[7:13]:
        expected_head += rotation.apply(row[:3])
        rotation *= Rotation.from_euler("YXZ", row[3:], degrees=True)
    head = capture.rig.body.compute_positions(capture.pose.rotations)[INDEX["head"]]
    assert np.linalg.norm(head - expected_head) < 1  # In centimetres; ignoring the joint gives 4.
    assert compute_max_angle_degrees(capture.pose.rotations[INDEX["head"]], rotation.as_quat()) < 0.01


def test_real_axis_text_stream_decodes_to_a_standing_actor(data):
    stream = (data / "wire/axis/axis-studio-text-stream.txt").read_bytes()
    captures = decode_datagrams("axis", flatten(partial.split_datagrams([[stream]], 1472)), fps=60)
    assert (len(captures), captures[-1].actor, captures[-1].time) == (282, "chr00", pytest.approx(281 / 60))
    points = captures[0].rig.body.compute_positions(captures[0].pose.rotations)
    assert points[INDEX["head"], 1] == pytest.approx(68, abs=1)
    assert points[INDEX["leftFoot"], 1] == pytest.approx(-85, abs=3)


@pytest.mark.parametrize("heading_degrees", [0, 90, 180])
@pytest.mark.parametrize("up_axis", [servers.Z_UP, Rotation.identity()], ids=["Z up", "Y up"])
def test_vicon_subject_is_decoded_upright_and_facing_forward(clip, up_axis, heading_degrees):
    subject = convert_rig_convention(clip, get_mixamo_name, axes_seed=2, rest=A_POSE)
    space = up_axis * Rotation.from_euler("y", heading_degrees, degrees=True)
    stream = b"".join(servers.encode_vicon_frames(subject, space))
    captures = decode_datagrams("vicon", flatten(partial.split_datagrams([[stream]], 1460)))
    assert compute_pose_error_degrees(captures, clip) < 0.1
    assert (captures[5].actor, captures[5].timecode) == ("Signer", "10:00:00:05")
    assert captures[5].time == pytest.approx(5 / 60)
    np.testing.assert_allclose(captures[0].pose.root, quat.Y, atol=0.05)


def test_real_vicon_skeleton_is_decoded(data):
    subject = slice_clip(load(data / "signing/other/AFBROKKELEN_241220_0.glb"), 80, 83)
    captures = decode_datagrams("vicon", servers.encode_vicon_frames(subject))
    # The file's motion faces away from its rest pose.
    rotations = np.array([capture.pose.rotations for capture in captures])
    expected = quat.multiply(quat.from_axis_angle(quat.Y, np.pi), compute_canonical_rotations(subject))
    assert compute_max_angle_degrees(rotations, expected) < 1


def test_occluded_vicon_segments_are_not_tracked(clip):
    captures = decode_datagrams("vicon", servers.encode_vicon_frames(clip, occluded=["leftIndex"]))
    assert [capture.hands for capture in captures[:2]] == [(True, True), (False, True)]
    assert len(decode_datagrams("vicon", servers.encode_vicon_frames(clip, occluded=["hips"]))) == 1


def test_vicon_client_subscribes_to_offered_types_only():
    client = KINDS["vicon"].create_decoder()
    client.decode(servers.VICON_GREETING, 0)
    types = struct.pack("<12I", 0x1A2B0001, 40, 100001, 32, 7, 1, 2, 5, 9, 23, 28, 100004)
    assert client.take_requests(0) == [types + struct.pack("<4I?", 0x1A2B0001, 9, 100002, 1, True)]


def test_oversized_vicon_packet_is_rejected():
    with pytest.raises(SigncastError, match="up to 4 MiB"):
        decode_datagrams("vicon", [struct.pack("<II", 0x1A2B0001, 2**31)])


def get_motive_name(bone):
    name = bone.replace("UpperArm", "UArm").replace("LowerArm", "FArm")
    if name == bone:
        name = (
            get_mixamo_name(bone).removeprefix("mixamorig:").replace("UpLeg", "Thigh").replace("Leg", "Shin")
        )
    name = name.replace("Left", "L").replace("Right", "R").replace("left", "L").replace("right", "R")
    return {"Hips": "Hip", "Spine": "Ab"}.get(
        name, name if name.endswith("Hand") else name.replace("Hand", "")
    )


@pytest.mark.parametrize(
    ("version", "local", "space", "rename"),
    [
        ((3, 0), True, None, get_motive_name),
        ((4, 0), False, servers.Z_UP, get_motive_name),
        ((4, 1), True, servers.Z_UP, get_mixamo_name),
        ((4, 2), False, None, get_mixamo_name),
        ((4, 5), False, None, get_motive_name),
    ],
)
def test_natnet_skeleton_is_decoded(clip, version, local, space, rename):
    subject = convert_rig_convention(clip, rename)
    greeting = (
        servers.encode_natnet_server_info(version),
        servers.encode_natnet_descriptions(subject.rig, version),
    )
    captures = decode_datagrams(
        "natnet", [*greeting, *servers.encode_natnet_frames(subject, version, local, space)]
    )
    assert compute_pose_error_degrees(captures, clip) < 0.1
    assert (captures[5].actor, captures[5].time, captures[5].timecode) == (
        "Left Signer",
        5 / 60,
        "10:00:00:05",
    )


def test_natnet_client_requests_what_it_lacks(clip):
    client = KINDS["natnet"].create_decoder()

    def list_request_types(now):
        return [request[0] for request in client.take_requests(now)]

    assert (list_request_types(0), list_request_types(0.1)) == ([0], [])
    client.decode(servers.encode_natnet_server_info(), 0.2)
    assert list_request_types(0.2) == [10, 4]
    client.decode(servers.encode_natnet_descriptions(clip.rig), 0.3)
    assert list_request_types(1) == [10]
    client.decode(next(servers.encode_natnet_frames(clip))[:-6] + b"\2" + bytes(5), 1.1)
    assert (list_request_types(2), list_request_types(5)) == ([10, 4], [0])


@pytest.mark.parametrize(
    ("settings", "message"), [({"multicast": True}, "to Unicast"), ({"version": (2, 10)}, "3.0 or later")]
)
def test_unsupported_motive_setting_is_named(settings, message):
    with pytest.raises(SigncastError, match=message):
        decode_datagrams("natnet", [servers.encode_natnet_server_info(**settings)])


@pytest.mark.parametrize(("separator", "jaw_percent"), [("-", 30), ("&", -30)])
def test_ifacialmocap_names_become_arkit_weights(separator, jaw_percent):
    percentages = {"eyeBlinkLeft": 7, "mouthSmileRight": 100, "jawLeft": jaw_percent}
    (capture,) = decode_datagrams("ifacialmocap", [servers.encode_ifacialmocap_frame(percentages, separator)])
    assert len(capture.face) == 52
    assert {name: round(weight * 100) for name, weight in capture.face.items() if weight} == percentages
