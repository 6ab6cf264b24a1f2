"""Test rigs as other programs export them. Rotations use SciPy, to be independent of the product code."""

import json
import re
import struct
from copy import copy
from unittest.mock import patch

import numpy as np
from scipy.spatial.transform import Rotation

from engines.motion import humanoid
from engines.motion.surface import estimate_surface
from engines.visualization.mannequin import build_mannequin
from signcast import Clip, Rig

_MIXAMO_NAMES = {
    "UpperArm": "Arm",
    "LowerArm": "ForeArm",
    "UpperLeg": "UpLeg",
    "LowerLeg": "Leg",
    "Toes": "ToeBase",
}
_MIXAMO_NAMES |= {"chest": "Spine1", "upperChest": "Spine2", "Little": "Pinky"}
_UNREAL_NAMES = {"hips": "pelvis", "spine": "spine_01", "chest": "spine_02", "upperChest": "spine_03"}
_UNREAL_NAMES |= {"neck": "neck_01", "Shoulder": "clavicle", "UpperLeg": "thigh", "LowerLeg": "calf"}
_UNREAL_NAMES |= {"Toes": "ball", "Little": "pinky"}


def _split_bone_name(bone):
    """Return the side, the part and the 1-based finger joint number (0 for other bones) of `bone`."""
    side, part = re.fullmatch("(left|right|)(.*)", bone).groups()
    finger = next((finger for finger in humanoid.FINGERS if part.startswith(finger)), None)
    return (
        (side, finger, humanoid.list_finger_bones(side, finger).index(bone) + 1)
        if finger
        else (side, part, 0)
    )


def get_mixamo_name(bone):
    """Return Mixamo's joint name for the VRM `bone`."""
    side, part, number = _split_bone_name(bone)
    part = _MIXAMO_NAMES.get(part, part[0].upper() + part[1:])
    return f"mixamorig:{side.title()}" + (f"Hand{part}{number}" if number else part)


def get_unreal_name(bone):
    """Return the Unreal mannequin's joint name for the VRM `bone`."""
    side, part, number = _split_bone_name(bone)
    return (
        _UNREAL_NAMES.get(part, part.lower())
        + (f"_0{number}" if number else "")
        + (f"_{side[0]}" if side else "")
    )


def compute_world_transforms(rig, rotations):
    """Return world rotations and positions [J, 3] for one frame's local `rotations` [J, 4]."""
    world_rotations, positions = [], []
    for parent, offset, local in zip(rig.parents, rig.offsets, Rotation.from_quat(rotations), strict=True):
        world_rotations.append(world_rotations[parent] * local if parent >= 0 else local)
        positions.append(positions[parent] + world_rotations[parent].apply(offset) if parent >= 0 else offset)
    return Rotation.concatenate(world_rotations), np.array(positions)


def convert_rig_convention(clip, rename=str, scale=1.0, space=(0, 0, 0), axes_seed=None, rest=None):
    """Return `clip` with other joint names, units, world axes, bone axes or rest pose.

    `clip.rig` must have no rest rotations. `space` is the world rotation and `rest` the new rest pose by
    bone, as rotation vectors. `axes_seed` seeds random bone axes.
    """
    rig, space = clip.rig, Rotation.from_rotvec(space)
    axes = Rotation.identity(len(rig)) if axes_seed is None else Rotation.random(len(rig), rng=axes_seed)
    parent_axes = Rotation.concatenate(
        [axes[parent] if parent >= 0 else space.inv() for parent in rig.parents]
    )

    def convert_rotations(rotations):
        return (parent_axes.inv() * Rotation.from_quat(rotations) * axes).as_quat()

    rest_rotations = Rotation.from_rotvec([(rest or {}).get(name, (0, 0, 0)) for name in rig.names])
    ends = {joint: axes[joint].inv().apply(end) * scale for joint, end in rig.ends.items()}
    offsets = parent_axes.inv().apply(rig.offsets) * scale
    converted_rig = Rig(
        [*map(rename, rig.names)],
        rig.parents,
        offsets,
        convert_rotations(rest_rotations.as_quat()),
        ends=ends,
    )
    rotations = np.array([convert_rotations(frame) for frame in clip.rotations]).reshape(-1, len(rig), 4)
    return Clip(converted_rig, clip.fps, rotations, clip.root @ space.as_matrix().T * scale)


A_POSE = {"leftUpperArm": (0, 0, -0.9), "rightUpperArm": (0, 0, 0.9)}


def build_gltf_nodes(rig, tips=True):
    """Return the glTF nodes of `rig`, and with `tips` an end node for each of `rig.ends`."""
    nodes = [
        {"name": name, "translation": offset.tolist(), "rotation": rotation.tolist()}
        for name, offset, rotation in zip(rig.names, rig.offsets, rig.rest_rotations, strict=True)
    ]
    parents = list(rig.parents)
    for joint, end in rig.ends.items() if tips else ():
        nodes.append({"name": rig.names[joint] + "_end", "translation": end.tolist()})
        parents.append(joint)
    for child, parent in enumerate(parents[1:], 1):
        nodes[parent].setdefault("children", []).append(child)
    return nodes


def encode_glb(contents, binary=b""):
    """Return a GLB file with the JSON `contents` and the buffer `binary`."""
    text = json.dumps({"asset": {"version": "2.0"}, **contents}).encode()
    text += b" " * (-len(text) % 4)
    chunks = (
        struct.pack("<I4s", len(text), b"JSON") + text + struct.pack("<I4s", len(binary), b"BIN") + binary
    )
    return struct.pack("<4sII", b"glTF", 2, 12 + len(chunks)) + chunks


def compute_max_angle_degrees(a, b):
    """Return the largest angle between corresponding quaternions of `a` and `b`."""
    a, b = (Rotation.from_quat(np.reshape(q, (-1, 4))) for q in (a, b))
    return np.degrees((a.inv() * b).magnitude()).max()


def slice_clip(clip, start, stop):
    """Return frames `start` to `stop` of `clip`, without face weights or markers."""
    return Clip(clip.rig, clip.fps, clip.rotations[start:stop], clip.root[start:stop])


def add_skin(rig, proportions=None):
    """Return `rig` with a mannequin mesh of the given surface `proportions`."""
    rig_with_surface = copy(rig)
    rig_with_surface.surface = estimate_surface(rig.body, proportions)
    return Rig(
        rig.names,
        rig.parents,
        rig.offsets,
        rig.rest_rotations,
        rig.bones,
        rig.ends,
        build_mannequin(rig_with_surface),
    )


def thicken_fingers(rig, radius):
    """Return `add_skin(rig)` with fingers of `radius` hand lengths."""
    with patch("engines.visualization.mannequin._FINGER_RADIUS", radius):
        return add_skin(rig)


def pack_accessors(arrays):
    """Return a buffer holding `arrays`, and the glTF entries that define an accessor for each."""
    component_types = {"float32": 5126, "uint32": 5125, "uint16": 5123, "int16": 5122}
    binary, accessors, views = b"", [], []
    for rows in (np.reshape(rows, (len(rows), -1)) for rows in arrays):
        accessor_type = {1: "SCALAR", 2: "VEC2", 3: "VEC3", 4: "VEC4", 16: "MAT4"}[rows.shape[1]]
        accessor = {"bufferView": len(views), "count": len(rows), "type": accessor_type}
        bounds = {"min": rows.min(axis=0).tolist(), "max": rows.max(axis=0).tolist()}
        accessors.append(accessor | bounds | {"componentType": component_types[rows.dtype.name]})
        views.append({"buffer": 0, "byteOffset": len(binary), "byteLength": rows.nbytes})
        binary += rows.tobytes() + bytes(-rows.nbytes % 4)
    return binary, {"accessors": accessors, "bufferViews": views, "buffers": [{"byteLength": len(binary)}]}


def build_skinned_gltf(rig, morphs=()):
    """Return the glTF JSON and buffer of `rig`. Each morph target named in `morphs` moves every vertex."""
    mesh, (world_rotations, positions) = rig.mesh, compute_world_transforms(rig, rig.rest_rotations)
    bind_matrices = np.tile(np.eye(4), (len(rig), 1, 1))
    bind_matrices[:, :3, :3], bind_matrices[:, :3, 3] = world_rotations.as_matrix(), positions
    (joints, weights), inverse_bind_matrices = mesh.find_dominant_joints(4), np.linalg.inv(bind_matrices).mT
    inverse_bind_matrices[..., 3] = 0, 0, 0, 1
    arrays = [mesh.vertices, joints, weights, mesh.triangles.ravel(), inverse_bind_matrices]
    binary, contents = pack_accessors(
        map(np.ascontiguousarray, arrays, ["<f4", "<u2", "<f4", "<u4", "<f4"], strict=True)
    )
    primitive = {"attributes": {"POSITION": 0, "JOINTS_0": 1, "WEIGHTS_0": 2}, "indices": 3}
    primitive |= {"targets": [{"POSITION": 0}] * len(morphs)} if morphs else {}
    nodes = [*build_gltf_nodes(rig), {"mesh": 0, "skin": 0}]
    return contents | {
        "asset": {"version": "2.0"},
        "scenes": [{"nodes": [0, len(nodes) - 1]}],
        "scene": 0,
        "nodes": nodes,
        "skins": [{"joints": [*range(len(rig))], "inverseBindMatrices": 4}],
        "meshes": [{"primitives": [primitive], "extras": {"targetNames": [*morphs]}}],
    }, binary


def encode_skinned_glb(rig):
    """Return a GLB file of `rig` with its mesh."""
    return encode_glb(*build_skinned_gltf(rig))
