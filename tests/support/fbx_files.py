"""Generates binary and text FBX files."""

import struct
import zlib

import numpy as np
from scipy.spatial.transform import Rotation

from engines.formats.fbx.reader import FbxScene
from engines.visualization.mannequin import build_mannequin
from tests.support.rigs import compute_world_transforms

TICKS_PER_SECOND = 46_186_158_000
CONSTANT, CONSTANT_NEXT, LINEAR, AUTOMATIC, TCB, USER_TANGENTS = 0x2, 0x102, 0x4, 0x108, 0x208, 0x408
CLAMP, TIME_INDEPENDENT, CLAMP_PROGRESSIVE, WEIGHTED = 0x1000, 0x2000, 0x4000, 0x3000000
_ARRAY_CODES = {"float32": b"f", "float64": b"d", "int64": b"l"}


def encode_value(item):
    if isinstance(item, str):
        return b"S" + struct.pack("<I", len(item.encode())) + item.encode()
    if isinstance(item, bytes):
        return b"C" + item
    if isinstance(item, np.ndarray):
        item = item.astype("<i8") if item.dtype.kind == "i" else item
        compressed = zlib.compress(item.tobytes())
        return _ARRAY_CODES[item.dtype.name] + struct.pack("<III", item.size, 1, len(compressed)) + compressed
    return b"L" + struct.pack("<q", item) if isinstance(item, int) else b"D" + struct.pack("<d", item)


def encode_binary_fbx(records, version=7400):
    """Encode `records`, each a tuple of a name, a list of values and any child records."""
    header = struct.Struct("<QQQB" if version >= 7500 else "<IIIB")

    def encode_records(records, offset):
        data = b""
        for name, values, *children in records:
            body = b"".join(map(encode_value, values))
            start = offset + len(data) + header.size + len(name) + len(body)
            nested = encode_records(children, start) if children else b""
            data += header.pack(start + len(nested), len(values), len(body), len(name))
            data += name.encode() + body + nested
        return data + bytes(header.size)

    return b"Kaydara FBX Binary  \0\x1a\0" + struct.pack("<I", version) + encode_records(records, 27)


def encode_text_fbx(records, indent=""):
    def format_value(name, item):
        if isinstance(item, bytes):
            return item.decode()
        if isinstance(item, np.ndarray):
            item = item.astype("f4").view("i4") if name == "KeyAttrDataFloat" else item
            return f"*{item.size} {{\n{indent}\ta: {','.join(map(repr, item.ravel().tolist()))}\n{indent}}} "
        return '"{}"'.format("::".join(item.split("\0\1")[::-1])) if isinstance(item, str) else str(item)

    lines = []
    for name, values, *children in records:
        nested = f" {{\n{encode_text_fbx(children, indent + chr(9))}{indent}}}" if children else ""
        lines.append(f"{indent}{name}: {', '.join(format_value(name, item) for item in values)}{nested}\n")
    return "".join(lines)


def build_property_table(properties):
    """Return the Properties70 record of `properties`, whose values are numbers or sequences of numbers."""
    rows = (
        ("P", [name, "Vector3D" if np.size(values) == 3 else "", "", "", *np.ravel(values).tolist()])
        for name, values in properties.items()
    )
    return ("Properties70", [], *rows)


def build_skeleton_records(rig):
    """Return objects and connections. Each rest rotation is split into PreRotation and a ZXY rotation."""
    objects, connections = [], []
    pre_rotation = Rotation.from_euler("xyz", (20, -35, 50), degrees=True)
    for joint, name in enumerate(rig.names):
        angles = (pre_rotation.inv() * Rotation.from_quat(rig.rest_rotations[joint])).as_euler(
            "zxy", degrees=True
        )
        rows = {"Lcl Translation": rig.offsets[joint], "Lcl Rotation": angles[[1, 2, 0]]}
        rows |= {"PreRotation": (20.0, -35.0, 50.0), "RotationOrder": (4,)}
        table = build_property_table(rows)
        objects.append(("Model", [joint + 1, f"{name}\0\1Model", "LimbNode"], table))
        connections.append(("C", ["OO", joint + 1, rig.parents[joint] + 1]))
    return objects, connections


def build_skinned_records(rig):
    objects, connections = build_skeleton_records(rig)
    mesh, (world_rotations, world_positions) = (
        rig.mesh or build_mannequin(rig),
        compute_world_transforms(rig, rig.rest_rotations),
    )
    polygons = np.column_stack([mesh.triangles[:, :2], ~mesh.triangles[:, 2]])
    shape = ("Vertices", [mesh.vertices]), ("PolygonVertexIndex", [polygons])
    objects += [("Geometry", [1000, "Body", "Mesh"], *shape), ("Deformer", [1001, "Skin", "Skin"])]
    connections.append(("C", ["OO", 1001, 1000]))
    for joint in range(len(rig)):
        weights, bind_matrix = (mesh.weights * (mesh.joints == joint)).sum(axis=1), np.eye(4)
        bind_matrix[:3, :3], bind_matrix[:3, 3] = world_rotations[joint].as_matrix(), world_positions[joint]
        arrays = {"Indexes": np.flatnonzero(weights), "Weights": weights[weights > 0]}
        arrays |= {"Transform": np.linalg.inv(bind_matrix).T, "TransformLink": bind_matrix.T}
        objects.append(("Deformer", [2000 + joint, "", "Cluster"], *((k, [v]) for k, v in arrays.items())))
        connections += [("C", ["OO", 2000 + joint, 1001]), ("C", ["OO", joint + 1, 2000 + joint])]
    return objects, connections


def build_animated_records(rig, flags, slopes=(0, 0)):
    """Animate the hips by 3 units along X and a blend shape to 80% over 1 s, after an empty stack."""
    objects, connections = build_skeleton_records(rig)
    keys = {
        "KeyTime": np.array([0, TICKS_PER_SECOND]),
        "KeyAttrFlags": np.array([flags]),
        "KeyAttrRefCount": np.array([2]),
    }
    keys["KeyAttrDataFloat"] = np.array([*slopes, 0, 0], float)
    objects += [
        ("AnimationStack", [object_id, name, ""]) for object_id, name in ((90, "Take 001"), (91, "sign"))
    ]
    objects += [("AnimationLayer", [92, "", ""]), ("Deformer", [93, "face.jawOpen", "BlendShapeChannel"])]
    connections.append(("C", ["OO", 92, 91]))
    for curve_node, end_value, target, property_path in (
        (94, 3, 1, ("Lcl Translation", "d|X")),
        (96, 80, 93, ("DeformPercent", "d|")),
    ):
        rows = (
            (name, [values])
            for name, values in (keys | {"KeyValueFloat": np.array([0.0, end_value])}).items()
        )
        objects += [
            ("AnimationCurveNode", [curve_node, "", ""]),
            ("AnimationCurve", [curve_node + 1, "", ""], *rows),
        ]
        connections += [("C", ["OO", curve_node, 92]), ("C", ["OP", curve_node, target, property_path[0]])]
        connections.append(("C", ["OP", curve_node + 1, curve_node, property_path[1]]))
    return objects, connections


def build_document(objects, connections):
    version = ("FBXHeaderExtension", [], ("FBXVersion", [7400]))
    return [version, ("Objects", [], *objects), ("Connections", [], *connections)]


def pack_tangent_weights(start_weight, end_weight):
    """Return the float32 whose two 16-bit halves hold a segment's tangent weights."""
    return np.uint32(round(start_weight * 1e4) | round(end_weight * 1e4) << 16).view(np.float32)


def build_curve_records(times, values, flags=LINEAR, attributes=(0, 0, 0, 0), **extrapolations):
    """Return the children of an AnimationCurve. `flags` and `attributes` are for all keys, or one per key.

    `extrapolations` are `Pre` and `Post`, each a mode's letter and a repeat count.
    """
    arrays = {
        "KeyTime": np.round(np.multiply(times, float(TICKS_PER_SECOND))).astype(np.int64),
        "KeyValueFloat": np.array(values, np.float32),
        "KeyAttrFlags": np.broadcast_to(flags, len(times)),
        "KeyAttrDataFloat": np.broadcast_to(np.array(attributes, np.float32), (len(times), 4)),
        "KeyAttrRefCount": np.ones(len(times), int),
    }
    return [(name, [array]) for name, array in arrays.items()] + [
        (f"{side}-Extrapolation", [], ("Type", [mode.encode()]), ("Repetition", [repeat_count]))
        for side, (mode, repeat_count) in extrapolations.items()
    ]


class FbxFileBuilder:
    """Assembles a file on the skeleton of `rig`, if given. Each `add_` method returns an object ID."""

    def __init__(self, rig=None):
        self.objects, self.connections = build_skeleton_records(rig) if rig else ([], [])
        self.model_defaults = {}

    def add_object(self, object_type, name, subtype="", properties=None, parent=None, children=()):
        object_id = 10_000 + len(self.objects)
        header = [object_id, f"{name}\0\1{object_type}", subtype]
        self.objects.append((object_type, header, build_property_table(properties or {}), *children))
        if parent is not None:
            self.connections.append(("C", ["OO", object_id, parent]))
        return object_id

    def add_joint(self, name, parent=0, properties=None):
        return self.add_object("Model", name, "LimbNode", properties, parent)

    def add_stack(self, name="take", stop_seconds=0):
        stop = round(stop_seconds * TICKS_PER_SECOND)
        return self.add_object("AnimationStack", name, "", {"LocalStart": 0, "LocalStop": stop})

    def add_layer(self, stack, **properties):
        return self.add_object("AnimationLayer", "layer", "", properties, stack)

    def add_curve_node(self, layer, target, property_name, **components):
        """Animate a property. Each of `components`, such as `X`, is a number or `build_curve_records`."""
        defaults = {f"d|{axis}": 0.0 if isinstance(c, list) else float(c) for axis, c in components.items()}
        curve_node = self.add_object("AnimationCurveNode", "", "", defaults, layer)
        self.connections.append(("C", ["OP", curve_node, target, property_name]))
        for axis, records in components.items():
            if isinstance(records, list):
                curve = self.add_object("AnimationCurve", "", children=records)
                self.connections.append(("C", ["OP", curve, curve_node, f"d|{axis}"]))
        return curve_node

    def encode_file(self, is_text=False):
        """Return the file's bytes."""
        header, *records = build_document(self.objects, self.connections)
        template = ("PropertyTemplate", ["FbxNode"], build_property_table(self.model_defaults))
        records = [header, ("Definitions", [], ("ObjectType", ["Model"], template)), *records]
        return encode_text_fbx(records).encode() if is_text else encode_binary_fbx(records)

    def write_file(self, directory):
        """Write the binary file into `directory`, and return its path."""
        (path := directory / "generated.fbx").write_bytes(self.encode_file())
        return path

    def compute_world_matrices(self, times, is_text=False):
        """Read the file back, and return each model's world matrices [T, 4, 4] at `times`, by name."""
        file = FbxScene(self.encode_file(is_text))
        matrices = file.scene.compute_world_matrices(
            range(len(file.nodes)), file.animation, np.array(times, float)
        )
        return {node.name: matrices[:, index] for index, node in enumerate(file.nodes)}
