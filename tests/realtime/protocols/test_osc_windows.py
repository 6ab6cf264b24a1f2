"""Assembly of `/signcast/1/frame` messages, which are parsed without python-osc."""

import sys

import numpy as np
import pytest

from realtime.protocols import osc
from realtime.protocols.osc_windows import FRAME, JOINT, WindowReader, write_skeleton
from signcast import StreamError
from tests.fuzzing.samples import MINIMAL_RIG

VALUES = np.append([0.5, 1, 0.25], MINIMAL_RIG.rest_rotations).astype(np.float32)


def encode_part(start, end, stream="s", time_type="d", is_blob=True):
    values = [VALUES[start:end].astype(">f4").tobytes()] if is_blob else VALUES[start:end].tolist()
    types = f"siii{time_type}i" + ("b" if is_blob else "f" * len(values))
    return osc.build_message(FRAME, types, stream, 1, 0, 1, 1.5, start, *values)


def read_frames(reader, datagrams):
    messages = [message for datagram in datagrams for message in osc.read_messages(datagram)]
    return [frame for message in messages for frame in reader.decode_frames(reader.feed(message, 0))]


@pytest.mark.parametrize("is_blob", [True, False])
@pytest.mark.parametrize("time_type", ["d", "f"])
@pytest.mark.parametrize("stream", ["a", "ab", "abc", "abcd"])
def test_parts_may_overlap_repeat_and_arrive_in_any_order(stream, time_type, is_blob):
    parts = [
        encode_part(*span, stream, time_type, is_blob) for span in ((9, None), (9, None), (0, 8), (6, 12))
    ]
    reader = WindowReader(MINIMAL_RIG)
    assert read_frames(reader, parts[:3]) == []
    (frame,) = read_frames(reader, parts[3:])
    assert frame.time == 1.5
    np.testing.assert_array_equal(frame.values, VALUES)


@pytest.mark.parametrize("is_blob", [True, False])
def test_every_truncation_of_a_frame_is_rejected(is_blob):
    message = encode_part(0, None, is_blob=is_blob)
    for size in range(len(message)):
        with pytest.raises(StreamError):
            read_frames(WindowReader(MINIMAL_RIG), [message[:size]])


def test_a_repeated_or_truncated_declaration_keeps_the_skeleton_and_a_changed_one_replaces_it():
    reader, declaration = WindowReader(None), write_skeleton("s", MINIMAL_RIG, ())
    read_frames(reader, declaration)
    skeleton = reader.get_skeleton()
    changed = osc.build_message(JOINT, "siisifffffff", "s", 0, len(MINIMAL_RIG), "other", -1, *[0.0] * 6, 1.0)
    read_frames(reader, declaration)
    with pytest.raises(StreamError, match="truncated"):
        read_frames(reader, [changed[:-40]])
    assert reader.get_skeleton() is skeleton
    read_frames(reader, [changed])
    assert reader.get_skeleton() is not skeleton


@pytest.mark.parametrize("early_count", [3, len(MINIMAL_RIG)])
def test_an_idle_reader_releases_its_messages_and_resumes_with_its_declarations(early_count):
    reader = WindowReader(None)
    datagrams = write_skeleton("s", MINIMAL_RIG, ())
    messages = [message for datagram in datagrams for message in osc.read_messages(datagram)]
    joints = [message for message in messages if message.header.address == JOINT]
    reference_counts = [*map(sys.getrefcount, joints)]
    for index in range(early_count):
        reader.feed(joints[index], 0)
    reader.release_memory()
    reader.release_memory()
    assert [*map(sys.getrefcount, joints)] == reference_counts
    for joint in joints[early_count:]:
        reader.feed(joint, 0)
    (frame,) = read_frames(reader, [encode_part(0, None)])
    np.testing.assert_array_equal(frame.values, VALUES)
    assert reader.get_skeleton().get_rig().names == MINIMAL_RIG.names
