import io
import itertools
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from engines.evaluation.metrics import JointTrajectories
from engines.formats.bvh.reader import read_bvh
from engines.formats.bvh.writer import write_bvh
from engines.formats.registry import load_rig
from signcast import Clip, FormatError, SigncastError, load, retarget, save
from tests.support.rigs import (
    A_POSE,
    compute_max_angle_degrees,
    convert_rig_convention,
    get_mixamo_name,
    slice_clip,
)

ORDERS = ["".join(order) for order in itertools.permutations("XYZ")] + ["ZX", "Y", ""]


def encode_bvh(clip):
    write_bvh(clip, file := io.StringIO())
    return file.getvalue()


@pytest.fixture(scope="module")
def bvh_text(short):
    return encode_bvh(slice_clip(short, 0, 3))


def test_reader_supports_per_joint_channel_order_and_count(bvh_text):
    hierarchy, *joints = bvh_text[: bvh_text.index("MOTION")].split(
        "CHANNELS 3 Zrotation Xrotation Yrotation"
    )
    rng, values, expected = np.random.default_rng(0), [1, 2, 3, 0, 0, 0], [[0, 0, 0, 1]]
    for index, remainder in enumerate(joints):
        order = ORDERS[index % len(ORDERS)]
        angles = rng.uniform(-170, 170, len(order))
        channels = ["Xposition", "Yposition", "Zposition"] * (index % 2) + [f"{a}rotation" for a in order]
        hierarchy += f"CHANNELS {len(channels)} {' '.join(channels)}{remainder}"
        values += [9, 9, 9] * (index % 2) + [*angles]
        expected.append(Rotation.from_euler(order, angles, degrees=True).as_quat() if order else [0, 0, 0, 1])
    clip = read_bvh(f"{hierarchy}MOTION\nFrames: 1\nFrame Time: 0.0333\n{' '.join(map(str, values))}\n")
    assert compute_max_angle_degrees(clip.rotations[0], expected) < 1e-6
    assert (clip.fps, clip.root.tolist()) == (30, [[1, 2, 3]])


def test_writer_outputs_y_up_and_preserves_joints(short):
    converted = convert_rig_convention(short, get_mixamo_name, 100, (np.pi / 2, 0, 0), 5, A_POSE)
    reloaded = read_bvh(encode_bvh(converted))
    assert sorted(reloaded.rig.names) == sorted(converted.rig.names)
    assert (reloaded.fps, len(reloaded)) == (short.fps, len(short))
    assert compute_max_angle_degrees(reloaded.rig.upright, [0, 0, 0, 1]) < 1e-6
    assert not reloaded.rig.body.rests_in_t_pose
    np.testing.assert_allclose(
        JointTrajectories(reloaded).points, JointTrajectories(short).points * 100, atol=2e-3
    )


@pytest.mark.parametrize("pitch", [90, -90, 89.9999])
def test_round_trip_preserves_rotation_at_gimbal_lock(short, pitch):
    rotations = short.rotations[:1].copy()
    rotations[0, 0] = Rotation.from_euler("ZXY", [30, pitch, 50], degrees=True).as_quat()
    reloaded = read_bvh(encode_bvh(Clip(short.rig, 60, rotations, short.root[:1])))
    assert compute_max_angle_degrees(reloaded.rotations[0, 0], rotations[0, 0]) < 1e-3


@pytest.mark.parametrize(
    "transform",
    [
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.replace("\n", " \n\n"),
        lambda text: text.replace(" ", "\t"),
        lambda text: text.replace("\t", "").replace("\n{", " {"),
        lambda text: text.replace("JOINT", "joint").replace("rotation", "Rotation").replace("Site", "site"),
        str.rstrip,
    ],
    ids=["bom", "crlf", "cr", "blank lines", "tabs", "braces", "case", "no last newline"],
)
def test_reader_ignores_whitespace_case_and_byte_order_mark(bvh_text, tmp_path, transform):
    (path := tmp_path / "sign.BVH").write_bytes(transform(bvh_text).encode())
    clip, expected = load(path), read_bvh(bvh_text)
    assert clip.rig.names == expected.rig.names
    np.testing.assert_array_equal(clip.rotations, expected.rotations)


def test_joint_names_preserve_spaces_and_accents(short, tmp_path):
    save(
        convert_rig_convention(slice_clip(short, 0, 2), lambda bone: f"Señal 01 {bone}"),
        tmp_path / "sign.bvh",
    )
    assert "Señal 01 leftHand" in load(tmp_path / "sign.bvh").rig.names


def test_file_without_frames_loads_as_empty_clip(short, avatar):
    clip = read_bvh(encode_bvh(slice_clip(short, 0, 0)))
    assert (clip.rotations.shape, clip.root.shape) == ((0, len(short.rig), 4), (0, 3))
    assert len(retarget(clip, avatar)) == 0


@pytest.mark.parametrize(
    ("frame_time", "fps"), [("0.008333", 120), ("0.0167", 60), ("0.033367", 29.97), ("0.04", 25)]
)
def test_rounded_frame_time_gives_exact_frame_rate(bvh_text, frame_time, fps):
    assert read_bvh(bvh_text.replace("0.0166666667", frame_time)).fps == pytest.approx(fps, abs=1e-3)


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda text: text[:-200], r"the frame has \d+ values, not 159"),
        (lambda text: text.replace("Frames: 3", "Frames: 4"), "ends after 3 frames but declares 4"),
        (lambda text: text.rstrip().rpartition(" ")[0] + " nan", "not a number"),
    ],
)
def test_corrupt_motion_error_names_file_and_line(bvh_text, tmp_path, corrupt, message):
    (path := tmp_path / "bad.bvh").write_text(corrupt(bvh_text))
    with pytest.raises(FormatError, match=f"bad.bvh: line {bvh_text.count(chr(10))}: .*{message}"):
        load(path)


@given(
    st.floats(0, 1),
    st.integers(0, 60),
    st.sampled_from(["", "}", "{", " 1e999 ", "\nROOT x\n", "\0", "End "]),
)
def test_random_corruption_gives_clip_or_signcast_error(bvh_text, start_fraction, length, replacement):
    start = int(start_fraction * len(bvh_text))
    try:
        clip = read_bvh(bvh_text[:start] + replacement + bvh_text[start + length :])
    except SigncastError as error:
        assert str(error)
    else:
        assert np.isfinite(clip.rotations).all()


def test_round_trip_does_not_shift_frames(short, avatar, tmp_path):
    save(
        retarget(replace(short, rotations=short.rotations[::30], root=short.root[::30]), avatar, "copy"),
        tmp_path / "a.bvh",
    )
    palms = JointTrajectories(load(tmp_path / "a.bvh")).palms
    assert (
        compute_max_angle_degrees(palms, JointTrajectories(short).palms[::30])
        < 0.001
        < 5
        < compute_max_angle_degrees(palms[0], palms[2])
    )


def test_truncated_hierarchy_error_names_line(bvh_text):
    with pytest.raises(FormatError, match=r"line 40: .*"):
        read_bvh("\n".join(bvh_text.split("\n")[:40]))


@pytest.mark.parametrize(
    ("declared_count", "trailer", "row_count"), [(2, "", 3), (0, "", 3), (3, "0.5 1.5", 4), (2, "\x1a", 4)]
)
def test_rows_beyond_declared_count_play_with_one_warning(
    bvh_text, tmp_path, caplog, declared_count, trailer, row_count
):
    expected = read_bvh(bvh_text)
    (path := tmp_path / "sign.bvh").write_text(
        bvh_text.replace("Frames: 3", f"Frames: {declared_count}") + trailer
    )
    np.testing.assert_array_equal(load(path).rotations, expected.rotations)
    assert [(record.name, record.getMessage()) for record in caplog.records] == [
        ("signcast", f"{path}: declares {declared_count} frames but has {row_count} rows; playing 3")
    ]


@pytest.mark.parametrize(("scale", "warning_count"), [(1, 0), (1.5, 1)])
def test_scale_channel_other_than_one_logs_warning(bvh_text, caplog, tmp_path, scale, warning_count):
    header, rows = bvh_text.replace("CHANNELS 6", "CHANNELS 7 Xscale").split("0.0166666667\n")
    path = tmp_path / "sign.bvh"
    path.write_text(f"{header}0.0166666667\n" + "".join(f"{scale} {row}\n" for row in rows.splitlines()))
    load_rig(path)
    assert not caplog.text
    load(path)
    assert caplog.text.count("not played: scale channels of joints: 'hips'") == warning_count
