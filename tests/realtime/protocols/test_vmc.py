from contextlib import suppress
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pythonosc.osc_packet import OscPacket

from engines.evaluation.metrics import JointTrajectories
from realtime.protocols import osc
from realtime.protocols.types import Face
from realtime.protocols.vmc import UNITY_NAME
from realtime.protocols.vmc_layouts import VmcLayoutCache
from realtime.protocols.vmc_reader import VmcReader
from realtime.protocols.vmc_writer import Dialect, VmcWriter
from signcast import Clip, Pose, SigncastError, StreamError, retarget
from tests.support.rigs import compute_max_angle_degrees, convert_rig_convention, slice_clip

OK, APPLY = osc.build_message("/VMC/Ext/OK", "i", 1), osc.build_message("/VMC/Ext/Blend/Apply")


def build_time_message(seconds):
    return osc.build_message("/VMC/Ext/T", "f", seconds)


def build_bone_messages(clip, frame, name=UNITY_NAME.get, has_positions=True):
    """Return the bone messages of `frame` as Unity sends them, with X flipped."""
    offsets = np.vstack([clip.root[frame], clip.rig.offsets[1:]]) * has_positions
    rows = zip(clip.rig.names, offsets * [-1, 1, 1], clip.rotations[frame] * [1, -1, -1, 1], strict=True)
    return [
        osc.build_message("/VMC/Ext/Bone/Pos", "sfffffff", name(bone), *offset, *rotation)
        for bone, offset, rotation in rows
    ]


def read_frames(reader, *batches):
    """Return the frames decoded from `batches` of messages, which arrive 0.1 s apart."""
    return [
        frame
        for index, batch in enumerate(batches)
        for datagram in osc.pack_bundles(batch)
        for message in osc.read_messages(datagram)
        for frame in reader.decode_frames(reader.feed(message, index / 10))
    ]


def assert_same_pose(reader, frame, clip, index):
    actual = JointTrajectories(
        Clip(reader.get_skeleton().get_rig(), 60, frame.pose.rotations[None], frame.pose.root[None])
    )
    np.testing.assert_allclose(actual.points[0, :55], JointTrajectories(clip).points[index, :55], atol=1e-4)


def test_written_frame_is_parsed_by_python_osc(short):
    face = Face(("happy", "jawOpen"), np.array([0.5, 0.25]))
    datagrams = VmcWriter(short.rig).write(1.5, Pose(short.rotations[9], short.root[9]), face)
    messages = [
        timed_message.message for datagram in datagrams for timed_message in OscPacket(datagram).messages
    ]
    assert max(map(len, datagrams)) < 1200
    assert [(message.address.removeprefix("/VMC/Ext/"), *message.params) for message in messages[-5:]] == [
        *[("Blend/Val", "Joy", 0.5), ("Blend/Val", "jawOpen", 0.25)],
        *[("Blend/Apply",), ("OK", 1), ("T", 1.5)],
    ]
    arguments_by_name = {
        message.params[0]: message.params[1:] for message in messages if message.address.endswith("/Pos")
    }
    assert arguments_by_name["root"] == [0, 0, 0, 0, 0, 0, 1]
    assert arguments_by_name["LeftLowerArm"][:3] == pytest.approx([-0.286, 0, 0])
    second_thumb_joint = short.rotations[9, short.rig.bones["leftThumbProximal"]]
    assert arguments_by_name["LeftThumbIntermediate"][3:] == pytest.approx(
        second_thumb_joint * [1, -1, -1, 1], abs=1e-6
    )


@pytest.mark.parametrize(("yaw", "flip"), [(0, [-1, 1, 1, 1, -1, -1, 1]), (np.pi, [1, 1, -1, -1, -1, 1, 1])])
def test_raw_bones_match_the_file_under_the_importer_axis_flip(short, yaw, flip):
    raw_clip = convert_rig_convention(short, space=(0, yaw, 0), axes_seed=3)
    normalized = retarget(raw_clip, raw_clip.rig.normalized, "copy")
    writer = VmcWriter(raw_clip.rig, Dialect("raw", "vrm1", "arkit"))
    datagrams = writer.write(
        0, Pose(normalized.rotations[9], normalized.root[9]), Face(("jawOpen",), np.ones(1))
    )
    arguments_by_name = {
        timed_message.message.params[0]: timed_message.message.params[1:]
        for datagram in datagrams
        for timed_message in OscPacket(datagram).messages
        if timed_message.message.params
    }
    values = np.array([arguments_by_name[name[0].upper() + name[1:]] for name in raw_clip.rig.names]) * flip
    assert compute_max_angle_degrees(values[:, 3:], raw_clip.rotations[9]) < 0.01
    np.testing.assert_allclose(values[:, :3], [raw_clip.root[9], *raw_clip.rig.offsets[1:]], atol=1e-5)
    assert arguments_by_name["JawOpen"] == [1]


@pytest.mark.parametrize(
    "name", [UNITY_NAME.get, lambda bone: bone[0].upper() + bone[1:]], ids=["0.x", "1.0"]
)
def test_both_thumb_naming_conventions_are_read(short, name):
    reader = VmcReader(None)
    (frame,) = read_frames(reader, [*build_bone_messages(short, 30, name), OK, build_time_message(2)])
    assert compute_max_angle_degrees(frame.pose.rotations, short.rotations[30]) < 1e-3
    assert_same_pose(reader, frame, short, 30)


@pytest.mark.parametrize(
    ("build_terminator", "times"),
    [
        (lambda i: [APPLY, OK, build_time_message(5 + i / 50)], [5, 5.02, 5.04, 5.06]),
        (lambda i: [build_time_message(5 + i / 50), OK], [5, 5.02, 5.04, 5.06]),
        (lambda i: [build_time_message(0.0)], [0, 0.1, 0.2, 0.3]),
        (lambda i: [build_time_message(1e6 + i / 50)], [0, 0.1, 0.2, 0.3]),
        (lambda i: [APPLY, OK], [0, 0.002, 0.102, 0.202]),
        (lambda i: [APPLY], [0, 0.1, 0.2]),
    ],
    ids=["OK then T", "T then OK", "stopped T", "coarse T", "OK alone", "a bone repeats"],
)
def test_frame_terminator_determines_frames_and_timestamps(short, build_terminator, times):
    frames = read_frames(
        VmcReader(None), *([*build_bone_messages(short, 9 * i), *build_terminator(i)] for i in range(4))
    )
    assert [frame.time for frame in frames] == pytest.approx(times, abs=1e-5)
    assert (
        compute_max_angle_degrees(
            [frame.pose.rotations for frame in frames], short.rotations[::9][: len(times)]
        )
        < 1e-3
    )


def test_root_transform_is_applied_to_the_hips(short):
    root = osc.build_message("/VMC/Ext/Root/Pos", "s" + "f" * 13, "root", 1, 0, 0, 0, 1, 0, 0, *[1] * 6)
    (frame,) = read_frames(VmcReader(None), [root, *build_bone_messages(short, 0), build_time_message(0)])
    assert frame.pose.root == pytest.approx(short.root[0] - [1, 0, 0], abs=1e-6)
    assert compute_max_angle_degrees(frame.pose.rotations[0], [0, 1, 0, 0]) < 1e-3


def test_zero_positions_require_a_signer(short, avatar):
    batch = [*build_bone_messages(short, 30, has_positions=False), build_time_message(0)]
    with pytest.raises(StreamError, match=r"no usable rest pose.*--signer"):
        read_frames(VmcReader(None), batch)
    reader = VmcReader(convert_rig_convention(slice_clip(short, 0, 0), scale=100, axes_seed=4).rig)
    assert_same_pose(reader, *read_frames(reader, batch), short, 30)


def test_raw_bones_are_read_through_the_signers_rest_rotations(short, avatar):
    raw = convert_rig_convention(short, axes_seed=8)
    batch = [*build_bone_messages(raw, 30), build_time_message(0)]
    with pytest.raises(StreamError, match="--signer"):
        read_frames(VmcReader(None), batch)
    with pytest.raises(StreamError, match="not those of the --signer"):
        read_frames(VmcReader(avatar), batch)
    reader = VmcReader(raw.rig)
    assert_same_pose(reader, *read_frames(reader, batch), short, 30)


@pytest.mark.parametrize("size", [-4, -1, 2**31 - 1])
def test_bundle_with_an_invalid_size_is_rejected(size):
    with pytest.raises(StreamError, match="truncated"):
        list(osc.read_messages(osc.pack_bundles([OK])[0][:16] + size.to_bytes(4, signed=True) + OK))


def test_bundles_nest_up_to_the_limit():
    datagram = OK
    for _ in range(osc.MAX_NESTING):
        (datagram,) = osc.pack_bundles([datagram])
    assert [message.header.address for message in osc.read_messages(datagram)] == ["/VMC/Ext/OK"]
    with pytest.raises(StreamError, match="nested"):
        list(osc.read_messages(osc.pack_bundles([datagram])[0]))


@given(st.integers(0, 4000), st.binary(min_size=1, max_size=8))
def test_corrupt_bytes_yield_a_finite_frame_or_signcast_error(short, start, random_bytes):
    data = (
        b"#bundle\0"
        + bytes(8)
        + b"".join(
            len(message).to_bytes(4) + message
            for message in [*build_bone_messages(short, 0), build_time_message(0)]
        )
    )
    reader = VmcReader(None)
    try:
        messages = osc.read_messages(data[:start] + random_bytes + data[start + len(random_bytes) :])
        frames = [frame for message in messages for frame in reader.decode_frames(reader.feed(message, 0))]
    except SigncastError as error:
        assert str(error)
    else:
        assert all(np.isfinite(frame.pose.rotations).all() for frame in frames)


@pytest.mark.parametrize(
    "invalid_messages",
    [
        [osc.build_message("/VMC/Ext/Bone/Pos", "sfffffff", "Jaw", *[np.nan] * 7)],
        [osc.build_message("/VMC/Ext/Root/Pos", "sfffffff", "root", *[np.inf] * 7)],
        [osc.build_message("/VMC/Ext/Blend/Val", "sf", "once", np.nan)],
        [osc.build_message("/VMC/Ext/Blend/Val", "sf", str(name), 0.0) for name in range(256)],
    ],
    ids=["bone", "root", "weight", "names"],
)
def test_invalid_message_does_not_affect_later_frames(short, invalid_messages):
    reader, frames = VmcReader(None), []
    for frame in range(4):
        messages = [
            *build_bone_messages(short, frame),
            osc.build_message("/VMC/Ext/Blend/Val", "sf", "A", 0.5),
            build_time_message(frame / 60),
        ]
        for message in invalid_messages * (frame == 0) + messages:
            with suppress(SigncastError), np.errstate(all="ignore"):
                frames += read_frames(reader, [message])
    assert len(frames) >= 2 and frames[-1].face.names == ("A",)
    assert_same_pose(reader, frames[-1], short, 3)


def test_corrupt_datagram_does_not_corrupt_the_layout_cache():
    (valid_datagram,), layouts = (
        osc.pack_bundles([osc.build_message("/VMC/Ext/Blend/Val", "sf", "A", 0.5)]),
        VmcLayoutCache(),
    )
    layouts.read(valid_datagram.replace(b",sf\0", bytes(4)))
    assert layouts.read(valid_datagram) == VmcLayoutCache().read(valid_datagram)


def test_invalid_skeleton_is_cached_until_its_offsets_change(short):
    reader, invalid_batch = (
        VmcReader(None),
        [*build_bone_messages(short, 30, has_positions=False), build_time_message(0)],
    )
    skeletons = set()
    for _ in range(3):
        with pytest.raises(StreamError, match="no usable rest pose"):
            read_frames(reader, invalid_batch)
        skeletons.add(reader.get_skeleton())
    assert len(skeletons) == 1
    assert_same_pose(
        reader, *read_frames(reader, [*build_bone_messages(short, 30), build_time_message(0)]), short, 30
    )


def test_stable_new_offsets_replace_the_skeleton(short):
    reader, scaled_clip = VmcReader(None), convert_rig_convention(short, scale=1.2)
    read_frames(reader, [*build_bone_messages(short, 0), build_time_message(0)])
    skeleton = reader.get_skeleton()
    read_frames(reader, *[[*build_bone_messages(scaled_clip, 0), build_time_message(0)]] * 30)
    assert reader.get_skeleton() is skeleton
    assert_same_pose(
        reader,
        *read_frames(reader, [*build_bone_messages(scaled_clip, 0), build_time_message(0)]),
        scaled_clip,
        0,
    )
    assert reader.get_skeleton() is not skeleton


def test_first_frame_with_distant_hips_does_not_block_later_frames(short):
    reader = VmcReader(None)
    distant = SimpleNamespace(rig=short.rig, rotations=short.rotations, root=np.array([[1e30, 1, 0]]))
    with pytest.raises(StreamError, match="beyond 10000"):
        read_frames(reader, [*build_bone_messages(distant, 0), build_time_message(0)])
    (frame,) = read_frames(reader, [*build_bone_messages(short, 1), build_time_message(0.1)])
    assert_same_pose(reader, frame, short, 1)


def test_silence_ends_a_frame_later_until_a_whole_body_has_arrived(short):
    reader, messages = VmcReader(None), build_bone_messages(short, 0)
    assert not read_frames(reader, messages[:5])
    assert reader.pending and reader.silence_timeout_seconds > 0.1
    assert not read_frames(reader, messages[5:])
    assert reader.pending and reader.silence_timeout_seconds < 1 / 120
