from copy import copy
from dataclasses import replace

import numpy as np
import pytest

from engines.formats.bvh.writer import IncrementalBvhWriter
from engines.formats.registry import WRITABLE_SUFFIXES
from engines.visualization.mannequin import build_mannequin
from signcast import FormatError, Pose, load, save
from tests.support.full_disk import limit_file_size
from tests.support.rigs import build_gltf_nodes, compute_max_angle_degrees, encode_glb, slice_clip


@pytest.mark.parametrize("suffix", WRITABLE_SUFFIXES)
def test_save_on_a_full_disk_reports_the_path_and_keeps_the_existing_file(short, tmp_path, suffix):
    save(slice_clip(short, 0, 2), path := tmp_path / f"a{suffix}")
    original_data = path.read_bytes()
    with (
        pytest.raises(FormatError, match=rf"a\{suffix}: File too large$"),
        limit_file_size(len(original_data) + 1000),
    ):
        save(short, path)
    assert ([*tmp_path.iterdir()], path.read_bytes()) == ([path], original_data)


def test_incremental_bvh_stays_valid_on_a_full_disk(short, tmp_path):
    with (path := tmp_path / "a.bvh").open("xb") as file:
        writer = IncrementalBvhWriter(file, short.rig, 60)
        for frame, pose in enumerate(map(Pose, short.rotations, short.root, strict=True)):
            writer.add(pose)
            if frame == 9:
                writer.flush()
        with pytest.raises(OSError, match="too large"), limit_file_size(path.stat().st_size + 5000):
            writer.flush()
        assert len(load(path)) == 10
        writer.flush()
    save(short, tmp_path / "expected.bvh")
    assert compute_max_angle_degrees(load(path).rotations, load(tmp_path / "expected.bvh").rotations) < 1e-6


@pytest.mark.parametrize(
    ("bones", "message"),
    [
        ('{"jaw": "head", "jaw": null}', "duplicate key 'jaw'"),
        ('{"Hips\\n": "nothing"}', "not VRM 1.0 bone names"),
        ('{}, "\\u001b[2J": 1', r"unknown field `\\x1b\[2J`"),
    ],
)
def test_invalid_bone_map_is_reported(avatar, tmp_path, bones, message):
    (tmp_path / "a.glb").write_bytes(encode_glb({"nodes": build_gltf_nodes(avatar)}))
    (tmp_path / "a.glb.map.json").write_text(f'{{"signcast_map": 1, "bones": {bones}}}', "utf-8")
    with pytest.raises(ValueError, match=message):
        load(tmp_path / "a.glb")


@pytest.mark.parametrize(
    ("original", "replacement", "message"),
    [
        (b'"head":5', b'"head":-5', "points head at joints that do not exist"),
        (b'"tips":{', b'"tips":{"99":[0,0,0],', "a tip is given for joint 99"),
    ],
)
def test_recording_with_an_invalid_joint_index_is_reported(short, tmp_path, original, replacement, message):
    save(slice_clip(short, 0, 0), path := tmp_path / "a.signcast")
    first_line, _, header = path.read_bytes().partition(b"\nH")
    header = header[4:].replace(original, replacement)
    path.write_bytes(first_line + b"\nH" + len(header).to_bytes(4, "little") + header)
    with pytest.raises(ValueError, match=message):
        load(path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"aliases": {}, "signcast_map": 3}', "signcast_map is 3; expected 1 or 2"),
        ('{"bones": {}}', "signcast_map is missing; expected 1"),
    ],
)
def test_bone_map_version_is_checked_before_its_fields(short, tmp_path, text, message):
    save(short, path := tmp_path / "a.bvh")
    (tmp_path / "a.bvh.map.json").write_text(text, "utf-8")
    with pytest.raises(FormatError, match=rf"a\.bvh\.map\.json: not a version 1 bone map: {message}"):
        load(path)


@pytest.mark.parametrize(
    ("first_line", "message"),
    [(b"signcast recording 12", "its version is '12'; expected '1'"), (b"HIERARCHY", "it starts with")],
)
def test_recording_version_is_checked(short, tmp_path, first_line, message):
    save(short, path := tmp_path / "a.signcast")
    path.write_bytes(path.read_bytes().replace(b"signcast recording 1", first_line))
    with pytest.raises(FormatError, match=rf"a\.signcast: not a version 1 recording: {message}"):
        load(path)


def test_mesh_without_triangles_is_omitted_from_a_glb(short, tmp_path):
    rig = copy(short.rig)
    rig.mesh = replace(build_mannequin(rig), triangles=np.zeros((0, 3), int))
    save(replace(short, rig=rig), tmp_path / "a.glb")
    assert (load(tmp_path / "a.glb").rig.mesh, len(load(tmp_path / "a.glb"))) == (None, len(short))
