"""Encodes the character as a GLB file."""

from itertools import groupby
from operator import attrgetter

import numpy as np

from engines.character.clothes import build_clothes
from engines.character.face import build_face
from engines.character.hands import build_left_hand
from engines.character.head import build_hair_and_ears
from engines.character.meshing import MeshPart, compute_normals
from engines.character.skeleton import JOINTS, mirror_part
from engines.common.types import Array
from engines.formats.gltf.builder import ARRAY_BUFFER, ELEMENT_ARRAY_BUFFER, GlbBuilder, Json
from engines.motion.skin import Mesh

_ROUGHNESS_BY_MATERIAL = {"skin": 0.62, "cloth": 0.95, "hair": 0.62, "eye": 0.8}
_MIN_DISPLACEMENT = 1e-4


def encode_character() -> bytes:
    """Generate the character, and return its GLB file."""
    builder, hand = GlbBuilder(), build_left_hand()
    skin = _add_joints(builder)
    builder.contents["materials"] = [
        {"name": name, "pbrMetallicRoughness": {"metallicFactor": 0, "roughnessFactor": roughness}}
        for name, roughness in _ROUGHNESS_BY_MATERIAL.items()
    ]
    body = [*build_clothes(), *build_hair_and_ears(), *hand, *map(mirror_part, hand)]
    for name, parts in (("Body", body), ("Face", build_face())):
        groups = groupby(sorted(parts, key=attrgetter("material")), attrgetter("material"))
        mesh: Json = {"name": name, "primitives": [_add_primitive(builder, [*group]) for _, group in groups]}
        if parts[0].shapes:
            mesh["extras"] = {"targetNames": [*parts[0].shapes]}
        node = builder.add_object(
            "nodes", {"name": name, "mesh": builder.add_object("meshes", mesh), "skin": skin}
        )
        builder.contents["scenes"][0]["nodes"].append(node)
    return builder.to_bytes()


def _add_joints(builder: GlbBuilder) -> int:
    """Add `JOINTS` as the first nodes, and return the index of their skin."""
    names, inverse_binds = [*JOINTS], np.tile(np.eye(4), (len(JOINTS), 1, 1))
    for name, (parent, position) in JOINTS.items():
        offset = position - JOINTS[parent][1] if parent else position
        node = builder.add_object("nodes", {"name": name, "translation": offset.round(7).tolist()})
        inverse_binds[node, 3, :3] = -position
        if parent:
            builder.contents["nodes"][names.index(parent)].setdefault("children", []).append(node)
    builder.contents |= {"scene": 0, "scenes": [{"nodes": [0]}]}
    skin = {"joints": [*range(len(names))], "inverseBindMatrices": builder.add_accessor(inverse_binds)}
    return builder.add_object("skins", skin)


def _bind_part(part: MeshPart) -> Mesh:
    weights = np.column_stack(
        [np.broadcast_to(weight, len(part.vertices)) for weight in part.weights.values()]
    )
    joints = np.broadcast_to([[*JOINTS].index(name) for name in part.weights], weights.shape)
    weights = np.where(weights > 0.004, weights, 0.0)
    joints, weights = Mesh(part.vertices, part.triangles, joints, weights).find_dominant_joints(4)
    return Mesh(part.vertices, part.triangles, joints, weights)


def _add_primitive(builder: GlbBuilder, parts: list[MeshPart]) -> Json:
    mesh = Mesh.join([*map(_bind_part, parts)])

    def add_attribute(rows: Array, dtype: str = "<f4") -> int:
        return builder.add_accessor(rows, dtype, target=ARRAY_BUFFER)

    colours = np.vstack([np.broadcast_to(part.colours, part.vertices.shape) for part in parts])
    primitive: Json = {
        "attributes": {
            "POSITION": builder.add_accessor(mesh.vertices, has_bounds=True, target=ARRAY_BUFFER),
            "NORMAL": add_attribute(compute_normals(mesh.vertices, mesh.triangles)),
            "COLOR_0": add_attribute(colours),
            "JOINTS_0": add_attribute(mesh.joints, "<u2"),
            "WEIGHTS_0": add_attribute(mesh.weights),
        },
        "indices": builder.add_accessor(mesh.triangles.ravel(), "<u2", target=ELEMENT_ARRAY_BUFFER),
        "material": [*_ROUGHNESS_BY_MATERIAL].index(parts[0].material),
    }
    for shape in parts[0].shapes:
        displacements = np.vstack([part.shapes[shape] for part in parts])
        displacements[np.linalg.norm(displacements, axis=1) < _MIN_DISPLACEMENT] = 0
        primitive.setdefault("targets", []).append({"POSITION": builder.add_sparse_accessor(displacements)})
    return primitive
