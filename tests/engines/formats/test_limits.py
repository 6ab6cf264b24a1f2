"""Tests each limit at and just past its value. Limits too large for a test are set to the sample's size."""

import json
import struct
import tracemalloc
import zlib
from dataclasses import replace

import DracoPy
import meshopt
import numpy as np
import pytest
from scipy.spatial import Delaunay

from engines.common.nesting import MAX_NESTING
from engines.formats import limits
from engines.formats.gltf.document import Document
from engines.formats.gltf.draco import decode_draco
from engines.formats.gltf.draco_header import charge_declared_size
from engines.motion.rig import MAX_JOINTS
from signcast import FormatError, RigError, load, save
from tests.support import mock_devices as devices
from tests.support.fbx_files import build_document, build_skeleton_records, encode_binary_fbx, encode_text_fbx
from tests.support.rigs import build_gltf_nodes, encode_glb, slice_clip


@pytest.fixture
def assert_limit(monkeypatch):
    """Asserts that `read_input` succeeds with the limit `name` set to `size`, and fails at `size - 1`."""

    def assert_boundary(name, size, read_input, message):
        monkeypatch.setattr(limits, name, size)
        read_input()
        monkeypatch.setattr(limits, name, size - 1)
        with pytest.raises(FormatError, match=message):
            read_input()

    return assert_boundary


def assert_rejected_before_allocation(read_input, message):
    tracemalloc.start()
    try:
        with pytest.raises(FormatError, match=message):
            read_input()
        assert tracemalloc.get_traced_memory()[1] < 2**23
    finally:
        tracemalloc.stop()


def write_file(path, data):
    path.write_bytes(data)
    return path


def test_file_size_is_limited(short, tmp_path, assert_limit):
    save(short, path := tmp_path / "a.bvh")
    assert_limit(
        "MAX_FILE_BYTES", path.stat().st_size, lambda: load(path), r"a\.bvh: file size .* exceeds the limit"
    )


def test_bone_map_size_is_limited(avatar, tmp_path):
    path, text = (
        write_file(tmp_path / "a.glb", encode_glb({"nodes": build_gltf_nodes(avatar)})),
        b'{"signcast_map":1,"bones":{}}',
    )
    write_file(tmp_path / "a.glb.map.json", text.ljust(limits.MAX_SETTINGS_BYTES))
    load(path)
    write_file(tmp_path / "a.glb.map.json", text.ljust(limits.MAX_SETTINGS_BYTES + 1))
    with pytest.raises(FormatError, match=r"map\.json: file size .* limit of 1,048,576 bytes"):
        load(path)


def test_bvh_joint_count_is_limited(short, tmp_path):
    save(slice_clip(short, 0, 1), path := tmp_path / "a.bvh")
    text = path.read_text("utf-8")

    def write_bvh_with_joints(count):
        extra_joints = "JOINT x\n{\n}\n" * (count - len(short.rig))
        return write_file(path, text.replace("\tJOINT", extra_joints + "JOINT", 1).encode())

    assert len(load(write_bvh_with_joints(MAX_JOINTS)).rig) == MAX_JOINTS
    with pytest.raises(FormatError, match="more than 2048 joints"):
        load(write_bvh_with_joints(MAX_JOINTS + 1))


def test_gltf_joint_and_node_counts_are_limited(avatar, tmp_path):
    def load_gltf(joint_count, node_count):
        nodes = build_gltf_nodes(avatar)
        nodes[0]["children"] += range(len(nodes), joint_count)
        return load(
            write_file(tmp_path / "a.glb", encode_glb({"nodes": nodes + [{}] * (node_count - len(nodes))}))
        )

    assert len(load_gltf(MAX_JOINTS, limits.MAX_NODES).rig) == MAX_JOINTS
    with pytest.raises(RigError, match="1 to 2048 joints, not 2049"):
        load_gltf(MAX_JOINTS + 1, MAX_JOINTS + 1)
    with pytest.raises(FormatError, match="1 to 20000 nodes, not 20001"):
        load_gltf(0, limits.MAX_NODES + 1)


@pytest.mark.parametrize("suffix", ["bvh", "glb", "signcast", "pose"])
@pytest.mark.parametrize("limit", ["MAX_FRAMES", "MAX_ROTATIONS"])
def test_clip_length_is_limited(short, tmp_path, assert_limit, suffix, limit):
    path, clip = tmp_path / f"a.{suffix}", slice_clip(short, 0, 5)
    if suffix == "pose":
        path.write_bytes(devices.encode_pose_file(*devices.compute_landmarks(clip), 60))
    else:
        save(clip, path)
    joint_count = 55 if suffix == "pose" else len(load(path).rig)
    assert_limit(
        limit,
        5 if limit == "MAX_FRAMES" else 5 * joint_count,
        lambda: load(path),
        r"frame count [\d.]+ is over",
    )


def test_json_nesting_is_limited(avatar, tmp_path):
    def write_nested_file(depth):
        extras = json.loads("[" * (depth - 1) + json.dumps('[\\"[{' * 99) + "]" * (depth - 1))
        return write_file(
            tmp_path / "a.glb", encode_glb({"nodes": build_gltf_nodes(avatar), "extras": extras})
        )

    save(load(write_nested_file(MAX_NESTING)), tmp_path / "copy.glb")
    with pytest.raises(FormatError, match="nested more than 64 deep"):
        load(write_nested_file(MAX_NESTING + 1))
    with pytest.raises(FormatError, match="not a glTF file"):
        load(write_file(tmp_path / "a.gltf", b'{"extras":' + b"[" * 10**6))


def test_fbx_nesting_is_limited(avatar, tmp_path):
    def write_nested_file(depth):
        text = (
            encode_text_fbx(build_document(*build_skeleton_records(avatar)))
            + "A: {\n" * depth
            + "}\n" * depth
        )
        return write_file(tmp_path / "a.fbx", text.encode())

    load(write_nested_file(MAX_NESTING))
    with pytest.raises(FormatError, match="nested more than 64 deep"):
        load(write_nested_file(MAX_NESTING + 1))


def test_fbx_array_size_is_limited(avatar, tmp_path, assert_limit):
    objects, links = build_skeleton_records(avatar)
    path = write_file(
        tmp_path / "a.fbx",
        data := encode_binary_fbx(build_document([*objects, ("A", [99, "", "", np.zeros(1000)])], links)),
    )
    sizes = struct.pack("<III", 1000, 1, len(zlib.compress(bytes(8000))))
    oversized_path = write_file(
        tmp_path / "b.fbx", data.replace(sizes, struct.pack("<I", 2**27 + 1) + sizes[4:])
    )
    assert_rejected_before_allocation(lambda: load(oversized_path), "unpack to over 1,024 MiB")
    assert_limit("MAX_UNPACKED_BYTES", 8000, lambda: load(path), "unpack to over")


def test_accessor_is_charged_for_each_use(tmp_path, assert_limit):
    def read_input(count, use_count):
        accessor = {"componentType": 5126, "type": "VEC4", "count": count}
        document = Document(encode_glb({"accessors": [accessor]}), tmp_path)
        return [document.read_accessor(0) for _ in range(use_count)]

    assert_rejected_before_allocation(lambda: read_input(2**26 + 1, 1), "unpack to over 1,024 MiB")
    assert_limit("MAX_UNPACKED_BYTES", 3 * 1600, lambda: read_input(100, 3), "unpack to over")


def test_meshopt_decoded_size_is_limited(tmp_path, assert_limit):
    rows = np.arange(400, dtype="f4").reshape(100, 4)
    compressed = meshopt.encode_gltf_buffer(rows, "ATTRIBUTES")

    def read_input(count):
        source = {
            "buffer": 0,
            "byteLength": len(compressed),
            "byteStride": 16,
            "count": count,
            "mode": "ATTRIBUTES",
        }
        view = {"buffer": 0, "extensions": {"EXT_meshopt_compression": source}}
        accessor = {"componentType": 5126, "type": "VEC4", "count": 1, "bufferView": 0}
        document = Document(
            encode_glb({"accessors": [accessor], "bufferViews": [view], "buffers": [{}]}, compressed),
            tmp_path,
        )
        np.testing.assert_array_equal(document.read_accessor(0), rows[:1])

    assert_rejected_before_allocation(lambda: read_input(2**26), "unpack to over 1,024 MiB")
    assert_limit("MAX_UNPACKED_BYTES", 1600 + 16, lambda: read_input(100), "unpack to over")


@pytest.mark.parametrize("options", [{}, {"preserve_order": True}, {"create_metadata": True}], ids=str)
def test_draco_decoded_size_is_limited(assert_limit, options):
    vertices, faces = np.vstack([np.eye(3), np.ones(3)]), np.array([[0, 1, 2], [2, 1, 3]])
    compressed = DracoPy.encode(vertices, faces, **options)

    def read_input():
        assert len(decode_draco(compressed, limits.MemoryBudget()).faces) == 2

    assert_limit("MAX_UNPACKED_BYTES", 4 * (4 * 16 + 2 * 3), read_input, "unpack to over")


@pytest.mark.parametrize("grid_size", [3, 30])
@pytest.mark.parametrize(
    "options", [{"compression_level": 1}, {"compression_level": 10}, {"preserve_order": True}], ids=str
)
def test_draco_attributes_are_counted_before_decoding(monkeypatch, options, grid_size):
    vertices = np.random.default_rng(0).random((grid_size**2, 3))
    extra_attribute = {7: np.zeros((len(vertices), 100), np.float32)}
    faces = Delaunay(vertices[:, :2]).simplices
    compressed = DracoPy.encode(vertices, faces, generic_attributes=extra_attribute, **options)
    assert len(decode_draco(compressed, limits.MemoryBudget()).faces) == len(faces)
    monkeypatch.setattr(limits, "MAX_UNPACKED_BYTES", 4 * (103 * len(vertices) + faces.size) - 1)
    monkeypatch.delattr(DracoPy, "decode")
    with pytest.raises(FormatError, match="unpack to over"):
        decode_draco(compressed, limits.MemoryBudget())


def test_draco_attributes_are_found_after_tagged_symbols():
    """The encoder uses tagged symbols for large integers, so its coding of an attribute serves as indices."""
    rng = np.random.default_rng(0)
    values = (rng.integers(2**28, size=(300, 1)) >> rng.integers(24, size=(300, 1))).astype(np.uint32)
    vertices, faces = np.tile(np.eye(3), (100, 1)), np.arange(300).reshape(-1, 3)
    mesh = DracoPy.encode(vertices, faces, preserve_order=True, generic_attributes={7: values})
    # The symbols lie between the prediction's header and the range of the values.
    value_range = np.array([values.min(), values.max()], "<i4").tobytes()
    symbols = mesh[mesh.index(b"\0\1\1\0") + 3 : mesh.index(value_range)]
    attribute = bytes([1, 1, 4, 9, 200, 0, 0, 0])  # One decoder, of one attribute of 200 floats.
    data = b"DRACO\2\2\1\0\0\0" + bytes([100, 100, 0]) + symbols + attribute
    charge_declared_size(data, budget := limits.MemoryBudget())
    budget.charge_numbers(limits.MAX_UNPACKED_BYTES // 4 - 200 * 100 - 300)
    with pytest.raises(FormatError, match="unpack to over"):
        budget.charge_numbers(1)


def test_oversized_draco_header_is_rejected_before_allocation():
    header = b"DRACO\2\2\1\1\0\0\0" + b"\xff\xff\xff\xff\7" * 2
    assert_rejected_before_allocation(
        lambda: decode_draco(header, limits.MemoryBudget()), "unpack to over 1,024 MiB"
    )


def test_external_gltf_file_size_is_limited(tmp_path, assert_limit):
    write_file(tmp_path / "a.bin", bytes(100))
    assert_limit(
        "MAX_UNPACKED_BYTES", 100, lambda: Document(b"{}", tmp_path).read_uri("a.bin"), "unpack to over"
    )


@pytest.mark.parametrize("suffix", ["signcast", "vrma"])
def test_face_curves_are_charged_to_the_memory_budget(short, tmp_path, monkeypatch, suffix):
    faceless_clip = slice_clip(short, 0, 10)
    save(faceless_clip, tmp_path / f"plain.{suffix}")
    save(
        replace(faceless_clip, face={f"f{index}": np.zeros(10) for index in range(999)}),
        tmp_path / f"face.{suffix}",
    )
    assert len(load(tmp_path / f"face.{suffix}").face) == 999
    monkeypatch.setattr(limits, "MAX_UNPACKED_BYTES", 30_000)
    load(tmp_path / f"plain.{suffix}")
    with pytest.raises(FormatError, match="unpack to over"):
        load(tmp_path / f"face.{suffix}")
