from dataclasses import replace

import numpy as np
import pytest

from engines.common.errors import FormatError
from signcast import Marker, load, save
from tests.support.fbx_files import FbxFileBuilder, build_curve_records
from tests.support.rigs import slice_clip

HEADER = "Timecode,BlendShapeCount,EyeBlinkLeft,JawOpen,HeadYaw\n"


@pytest.fixture
def clip_path(signing, tmp_path):
    save(slice_clip(signing, 0, 60), path := tmp_path / "take.bvh")
    return path


@pytest.mark.parametrize("rate", [30, 60])
def test_take_is_resampled_by_timecode_across_midnight(clip_path, rate):
    rows = []
    for index in range(rate + 2):
        second, frame = divmod(index + rate // 2, rate)
        timecode = f"{'23:59:59' if second == 0 else f'00:00:{second - 1:02}'}:{frame:02}.000"
        rows.append(f"{timecode},0" if index % 7 == 3 else f"{timecode},61,0,{index / rate / 2},0.3")
    clip_path.with_suffix(".csv").write_text(HEADER + "\n".join(rows))
    clip = load(clip_path)
    assert [*clip.face] == ["eyeBlinkLeft", "jawOpen"]
    np.testing.assert_allclose(clip.face["jawOpen"], np.arange(60) / clip.fps / 2, atol=1e-4)


def test_other_csv_file_is_ignored(clip_path):
    clip_path.with_suffix(".csv").write_text("gloss,start\nHELLO,0\n")
    assert not load(clip_path).face


@pytest.mark.parametrize("row", ["", "noon,61,0,0,0", "00:00:00:00,61,nan,0,0", "00:00,61,0,0,0"])
def test_invalid_take_raises_an_error_that_names_it(clip_path, row):
    clip_path.with_suffix(".csv").write_text(HEADER + row)
    with pytest.raises(FormatError, match=r"take\.csv: .*Live Link Face take"):
        load(clip_path)


def write_take(path, frame_count, empty_count=0):
    """Write a take from 10:00:00 at 60 fps whose JawOpen is a tenth of the seconds since then."""
    rows = [
        f"10:00:{index // 60:02}:{index % 60:02}.000,"
        + ("0" if index < empty_count else f"61,0,{index / 600},0")
        for index in range(frame_count)
    ]
    path.with_suffix(".csv").write_text(HEADER + "\n".join(rows))


def test_take_starts_at_its_first_row_even_without_a_face(clip_path):
    write_take(clip_path, 60, empty_count=20)
    np.testing.assert_allclose(load(clip_path).face["jawOpen"], np.arange(60).clip(20) / 600, atol=1e-4)


def test_take_of_another_length_is_rejected_without_a_shared_timecode(clip_path):
    write_take(clip_path, 240)
    with pytest.raises(FormatError, match=r"take\.csv: .*4\.0 s and the body 1\.0 s.*trim"):
        load(clip_path)


def test_take_is_aligned_with_a_recordings_timecode(signing, tmp_path):
    markers = [Marker(i / 30, "timecode", f"10:00:{(45 + i) // 30:02}:{(45 + i) % 30:02}") for i in range(30)]
    save(replace(slice_clip(signing, 0, 60), markers=markers), path := tmp_path / "take.signcast")
    write_take(path, 240)
    np.testing.assert_allclose(load(path).face["jawOpen"], (90 + np.arange(60)) / 600, atol=1e-4)


@pytest.mark.parametrize("is_unreal", [True, False])
def test_take_is_aligned_with_an_fbx_timecode(signing, tmp_path, is_unreal):
    file, start = FbxFileBuilder(signing.rig), 0 if is_unreal else 36_001.5
    layer, root_id = file.add_layer(file.add_stack()), file.objects[0][1][0]
    file.add_curve_node(layer, root_id, "Lcl Rotation", X=build_curve_records([start, start + 1], [0, 1]))
    timecode = {"TCHour": 10, "TCSecond": 1, "TCFrame": 15, "TCRate": 30} if is_unreal else {}
    for name, value in timecode.items():
        file.add_curve_node(layer, root_id, name, **{name: build_curve_records([0], [value])})
    write_take(path := file.write_file(tmp_path), 240)
    np.testing.assert_allclose(load(path).face["jawOpen"][[0, -1]], [0.15, 0.25], atol=1e-4)
