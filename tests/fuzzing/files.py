"""Fuzz cases for the file readers."""

import base64
import json
import re
import struct
from collections.abc import Callable
from functools import partial
from io import BytesIO, StringIO
from pathlib import Path
from typing import Any

import DracoPy
import meshopt
import msgspec
import numpy as np

from engines.formats.bone_map_file import read_map_file, write_map_file
from engines.formats.bvh.writer import write_bvh
from engines.formats.calibration import read_calibration
from engines.formats.gltf.vrma_writer import write_vrma
from engines.formats.gltf.writer import write_glb
from engines.formats.recording import write_recording
from engines.formats.registry import read_clip
from engines.motion.clip import Clip, Pose
from engines.motion.skeleton import BoneNameMap
from engines.tracking.calibrated_signer import CalibratedSigner
from engines.tracking.calibration import Calibration
from tests.fuzzing.campaign import Case
from tests.fuzzing.invariants import check_clip, check_finite, check_pose, check_rig
from tests.fuzzing.samples import (
    EXTENDED_RIG,
    MINIMAL_RIG,
    SIGNING_CLIP,
    add_minimal_skin,
    build_sample_clip,
    remove_joint_names,
)
from tests.support import fbx_files
from tests.support import mock_devices as devices
from tests.support.rigs import build_gltf_nodes, build_skinned_gltf, encode_glb, pack_accessors, slice_clip
from tests.support.suits import T_POSE

_DIRECTORY = Path(__file__).parent


def create_file_feed(suffix: str, wrap: Callable[[bytes], bytes] = bytes) -> Callable[[bytes], None]:
    """Return a function that reads and checks its input, after `wrap`, as a file with `suffix`."""
    path = _DIRECTORY / f"sample{suffix}"

    def feed(data: bytes) -> None:
        check_clip(clip := read_clip(wrap(data), path, {}))
        if clip.rig.origin:  # The writer parses the parts of a glTF file that the reader skips.
            write_glb(clip, "")

    return feed


def _encode_bvh(clip: Clip) -> bytes:
    write_bvh(clip, file := StringIO())
    return re.sub(r"\t|(?<=\.\d\d)\d+(?!\n.*\n.*\n\Z)", "", file.getvalue()).encode()


def build_bvh_cases() -> list[Case]:
    """Return cases for the BVH reader."""
    feed = create_file_feed(".bvh")
    minimal_sample = b"""HIERARCHY\nROOT a\n{
OFFSET 0 1.5 0\nCHANNELS 3 Xposition Zrotation Xscale\nJOINT b\n{
OFFSET 0 0.5 0\nCHANNELS 1 Yrotation\nEnd Site\n{\nOFFSET 0 1 0\n}\n}\n}
MOTION\nFrames: 0000000002\nFrame Time: 0.0333\n1.5 2 3 4\n5 6.5 7 8\n"""
    minimal_rig_text, extended_rig_text = (
        _encode_bvh(build_sample_clip(MINIMAL_RIG)),
        _encode_bvh(build_sample_clip(EXTENDED_RIG)),
    )
    # An invalid zero pose, so that the rest pose is recovered from the motion.
    invalid_rest_text = extended_rig_text.replace(b"OFFSET 0.00 -0.43", b"OFFSET 0.43 0.00")
    return [
        Case("no humanoid", minimal_sample, feed, 200),
        Case("eight joints", minimal_rig_text, feed, 6),
        Case("fingers and legs", extended_rig_text, feed),
        Case("no names", _encode_bvh(remove_joint_names(build_sample_clip(EXTENDED_RIG))), feed),
        Case("no rest pose", invalid_rest_text, feed),
    ]


def _encode_compact_json(contents: Any) -> bytes:
    rounded = json.loads(json.dumps(contents), parse_float=lambda number: round(float(number), 2))
    return json.dumps(rounded, separators=(",", ":")).encode()


def _wrap_in_glb(text: bytes, binary: bytes) -> bytes:
    body = struct.pack("<I4s", len(text), b"JSON") + text + struct.pack("<I4s", len(binary), b"BIN") + binary
    return struct.pack("<4sII", b"glTF", 2, 12 + len(body)) + body


def build_glb_cases(name: str, contents: Any, binary: bytes, weight: float) -> list[Case]:
    """Return a case for the JSON `contents` of a GLB, and one for its `binary` buffer."""
    text = _encode_compact_json(contents)
    return [
        Case(f"{name}: JSON", text, create_file_feed(".glb", partial(_wrap_in_glb, binary=binary)), weight),
        Case(f"{name}: buffer", binary, create_file_feed(".glb", partial(_wrap_in_glb, text)), weight / 8),
    ]


def _build_animated_avatar() -> tuple[Any, bytes]:
    """Return a glTF with a skin, a morph target, VRM 0.x tables, an image and each interpolation type."""
    contents, binary = build_skinned_gltf(add_minimal_skin(MINIMAL_RIG), ["smile"])
    keys = [np.arange(2) / 30, np.eye(4)[2:], np.ones((6, 3)), np.ones(2)]
    animation_buffer, entries = pack_accessors([key.astype("<f4") for key in keys])
    contents["buffers"] += [{"uri": "data:;base64," + base64.b64encode(animation_buffer).decode()}]
    contents["bufferViews"] += [view | {"buffer": 1} for view in entries["bufferViews"]]
    contents["accessors"] += [row | {"bufferView": row["bufferView"] + 5} for row in entries["accessors"]]
    sparse = {"indices": {"bufferView": 1, "componentType": 5123}, "values": {"bufferView": 5}, "count": 1}
    contents["accessors"][8]["sparse"] = sparse
    for accessor in contents["accessors"]:
        del accessor["min"], accessor["max"]
    curves = [(3, "rotation", "LINEAR"), (0, "translation", "CUBICSPLINE"), (8, "weights", "STEP")]
    samplers = [
        {"input": 5, "output": 6 + index, "interpolation": curve[2]} for index, curve in enumerate(curves)
    ]
    channels = [
        {"sampler": index, "target": {"node": curve[0], "path": curve[1]}}
        for index, curve in enumerate(curves)
    ]
    group = {"presetName": "a", "binds": [{"mesh": 0, "index": 0, "weight": 100}]}
    vrm = {"humanoid": {"humanBones": [{"bone": "head", "node": 1}]}}
    contents["nodes"][1] = {"name": "head", "matrix": [*np.eye(4)[:3].ravel(), 0.0, 0.6, 0.0, 1.0]}
    contents["meshes"][0]["weights"] = [0.0]
    return contents | {
        "animations": [{"samplers": samplers, "channels": channels}],
        "images": [{"uri": "__init__.py"}],
        "extensions": {"VRM": vrm | {"blendShapeMaster": {"blendShapeGroups": [group]}}},
    }, binary


def _build_compressed_mesh() -> tuple[Any, bytes]:
    """Return a glTF with a meshopt primitive and a Draco primitive, skinned to a single joint."""
    vertices, joints, weights = np.eye(3, dtype="f4"), np.zeros((3, 4), "u2"), np.ones((3, 4), "f4")
    rows = meshopt.encode_gltf_buffer(np.arange(3, dtype="u4"), "TRIANGLES")
    draco = DracoPy.encode(vertices, np.array([[0, 1, 2]]), generic_attributes={1: joints, 2: weights})
    position = DracoPy.decode(draco).get_attribute_by_type(0)["unique_id"]
    meshopt_view = {"buffer": 0, "byteLength": len(rows), "byteStride": 4, "count": 3, "mode": "TRIANGLES"}
    names = {"POSITION": position, "JOINTS_0": 1, "WEIGHTS_0": 2}
    draco_extension = {"KHR_draco_mesh_compression": {"bufferView": 1, "attributes": names}}
    attributes = {"POSITION": 0, "JOINTS_0": 1, "WEIGHTS_0": 1}
    primitives: list[dict[str, Any]] = [{"indices": 2}, {"extensions": draco_extension}]
    return {
        "nodes": [{"children": [1]}, {"mesh": 0, "skin": 0}],
        "skins": [{"joints": [0]}],
        "meshes": [{"primitives": [primitive | {"attributes": attributes} for primitive in primitives]}],
        "accessors": [
            {"componentType": 5126, "count": 3, "type": "VEC3"},
            {"componentType": 5121, "count": 3, "type": "VEC4"},
            {"componentType": 5125, "count": 3, "type": "SCALAR", "bufferView": 0},
        ],
        "bufferViews": [
            {"buffer": 0, "extensions": {"EXT_meshopt_compression": meshopt_view}},
            {"buffer": 0, "byteOffset": len(rows), "byteLength": len(draco)},
        ],
        "buffers": [{}],
    }, rows + draco


def build_gltf_cases() -> list[Case]:
    """Return cases for the glTF reader and the GLB writer."""
    vrma = write_vrma(build_sample_clip(MINIMAL_RIG), "a")
    text_end = 20 + int.from_bytes(vrma[12:16], "little")
    minimal_sample = {"nodes": [{"children": [1]}, {"name": "a", "scale": [1.0, 1.0, 1.0]}]}
    # No skin to fit, plus objects that only the writer parses.
    bare_rig = {
        "nodes": build_gltf_nodes(MINIMAL_RIG),
        "images": [{"uri": "data:,AAAA"}],
        "buffers": [{}, {"byteLength": 4}],
    }
    bare_rig["bufferViews"] = _build_compressed_mesh()[0]["bufferViews"]
    return [
        *build_glb_cases("bare rig", bare_rig, bytes(8), 4)[:1],
        Case("no humanoid", encode_glb(minimal_sample, bytes(8)), create_file_feed(".glb"), 300),
        *build_glb_cases("compressed", *_build_compressed_mesh(), 40),
        *build_glb_cases("avatar", *_build_animated_avatar(), 1),
        *build_glb_cases("VRMA", json.loads(vrma[20:text_end]), vrma[text_end + 8 :], 2),
    ]


def _build_fbx_document_cases(encode: Callable[[Any], bytes]) -> list[Case]:
    feed = create_file_feed(".fbx")
    animated_records = fbx_files.build_animated_records(MINIMAL_RIG, 0x408)
    skinned_records = fbx_files.build_skinned_records(add_minimal_skin(MINIMAL_RIG))
    # Only the hips, with their curves.
    hips_records = (
        [row for row in part if not any(object_id in range(2, 9) for object_id in row[1][:2])]
        for part in animated_records
    )
    minimal_sample = [("Model", [1, "a", "LimbNode"], ("Vertices", [np.arange(3.0)]))], [("C", ["OO", 1, 0])]
    documents = {
        "one record": (minimal_sample, 300),
        "one joint": (hips_records, 10),
        "curves": (animated_records, 2),
        "skin": (skinned_records, 0.5),
    }
    return [
        Case(name, encode(fbx_files.build_document(*records)), feed, weight)
        for name, (records, weight) in documents.items()
    ]


def build_fbx_cases() -> list[Case]:
    """Return cases for the binary FBX reader."""
    wide_offsets = fbx_files.encode_binary_fbx(
        fbx_files.build_document([("Model", [1, "a", "Mesh"])], []), 7700
    )
    return [
        *_build_fbx_document_cases(fbx_files.encode_binary_fbx),
        Case("wide offsets", wide_offsets, create_file_feed(".fbx"), 100),
    ]


def build_fbx_text_cases() -> list[Case]:
    """Return cases for the text FBX reader."""
    return _build_fbx_document_cases(
        lambda records: re.sub(r"(?<=\.\d\d)\d+", "", fbx_files.encode_text_fbx(records)).encode()
    )


def build_pose_cases() -> list[Case]:
    """Return cases for the `.pose` reader."""
    feed, (body, hands) = (
        create_file_feed(".pose"),
        devices.compute_landmarks(slice_clip(SIGNING_CLIP, 0, 60)),
    )
    image_landmarks = body[::30] * [1, 1, 0] * 400, hands[::30] * 400
    face_point_names = ["454", "234", "0", "13", "14"]
    face = dict(zip(face_point_names, np.swapaxes(image_landmarks[1][:, 0, :5], 0, 1), strict=True))
    minimal_sample = (
        struct.pack("<fHHHH", 0.2, 1, 1, 0, 1) + b"\1\0a\3\0XYC" + struct.pack("<HHH", 1, 0, 0) + b"\1\0b"
    )
    return [
        Case("no body", minimal_sample + struct.pack("<fIH3f", 30, 1, 1, 0.5, 0.5, 1), feed, 500),
        Case("in metres", devices.encode_pose_file(body[::30], hands[::30], 30), feed),
        Case("in pixels", devices.encode_pose_file(*image_landmarks, 30, version=0.1, face=face), feed),
    ]


def build_recording_cases() -> list[Case]:
    """Return cases for the recording reader."""
    write_recording(build_sample_clip(MINIMAL_RIG), file := BytesIO())
    data, feed = file.getvalue(), create_file_feed(".signcast")
    start = data.index(b"{")
    end = start + int.from_bytes(data[start - 4 : start], "little")

    def replace_header(header: bytes) -> bytes:
        return data[: start - 4] + struct.pack("<I", len(header)) + header + data[end:]

    header = json.loads(data[start:end]) | {"tips": {"4": [0.1, 0, 0]}}
    minimal_sample = header | {key: value[:1] for key, value in header.items() if isinstance(value, list)}
    return [
        Case(
            "one joint",
            _encode_compact_json(minimal_sample | {"bones": {"hips": 0}}),
            create_file_feed(".signcast", replace_header),
            60,
        ),
        Case("header", _encode_compact_json(header), create_file_feed(".signcast", replace_header), 6),
        Case("records", data, feed, 1),
    ]


def build_bone_map_cases() -> list[Case]:
    """Return cases for the map file reader, alone and applied to a rig."""
    rig = _encode_bvh(build_sample_clip(EXTENDED_RIG))

    def apply_bone_map(table: BoneNameMap) -> None:
        check_clip(read_clip(rig, _DIRECTORY / "sample.bvh", table))

    partial_map = b'{"signcast_map": 1, "bones": {"hips": "hips", "leftHand": "leftHand", "neck": null}}'
    return [
        Case("read", partial_map, read_map_file, 200),
        Case("partial", partial_map, lambda data: apply_bone_map(read_map_file(data).bones), 4),
        Case(
            "complete", write_map_file(EXTENDED_RIG), lambda data: apply_bone_map(read_map_file(data).bones)
        ),
    ]


def build_calibration_cases() -> list[Case]:
    """Return cases for the calibration reader, alone and applied to a signer."""
    surface_points = {"chest": (0.0, 0.05, 0.12), "chin": (0.0, -0.06, 0.1), "forehead": (0.0, 0.1, 0.1)}
    sample = msgspec.json.encode(
        Calibration(1, {"leftHand": (0.1, 0.0, 0.0)}, {"leftHand": 1.1}, surface_points)
    )

    def parse_calibration(data: bytes) -> None:
        calibration = read_calibration(data)
        check_finite(
            *np.array([*calibration.rotation_offsets.values(), *calibration.surface_points.values()]),
            *calibration.length_scales.values(),
        )

    def apply_calibration(data: bytes) -> None:
        signer = CalibratedSigner(SIGNING_CLIP.rig, SIGNING_CLIP.rig, read_calibration(data), mirror=False)
        check_rig(signer.rig)
        check_pose(signer.convert_pose(Pose(T_POSE, np.ones(3))))

    return [Case("read", sample, parse_calibration, 1000), Case("applied", sample, apply_calibration)]
