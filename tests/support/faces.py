"""Generates a face with blend shapes, from other formulas than the matcher's reference."""

import numpy as np

from engines.face.mesh import FaceMesh, remove_noise
from engines.motion import quaternion as quat
from tests.support.gltf_files import append_accessor, write_glb_file
from tests.support.rigs import add_skin, build_skinned_gltf


def build_face_mesh(spacing_mm=2.5):
    """Return a face in metres, with ARKit's names, Y up and its origin between the eyes."""
    axes = np.arange(-70, 70.01, spacing_mm), np.arange(-120, 60, spacing_mm) + 0.3
    x, y = (grid.ravel() for grid in np.meshgrid(*axes))
    corners = np.arange(len(x)).reshape(len(axes[1]), -1)[:-1, :-1].reshape(-1, 1)
    width = len(axes[0])
    triangles = np.vstack([corners + [0, 1, width], corners + [1, width + 1, width]])  # noqa: RUF005

    def displace(centre, radii, delta, mask=1):
        falloff = np.exp(-(((x - centre[0]) / radii[0]) ** 2) - ((y - centre[1]) / radii[1]) ** 2)
        return np.outer(falloff * mask, delta)

    on_jaw, on_upper_lid = y < -66, (y > 0) & (y < 11)
    fields = {
        "jawOpen": displace((0, -92), (50, 60), (0, -24, -8), on_jaw),
        "jawForward": displace((0, -92), (50, 60), (0, 0, 6), on_jaw),
        "browInnerUp": displace((0, 22), (26, 14), (0, 7, 0)),
        "mouthPucker": sum(displace((20 * s, -66), (16, 10), (-8 * s, 0, 6)) for s in (1, -1)),
    }
    for side, s in (("Left", 1), ("Right", -1)):
        fields |= {
            "eyeBlink" + side: displace((30 * s, 3), (11, 7), (0, -10, 0), on_upper_lid),
            "eyeWide" + side: displace((30 * s, 3), (11, 7), (0, 3, 0), on_upper_lid),
            "eyeSquint" + side: displace((30 * s, -5), (11, 6), (0, 3, 0), y < 0),
            "browDown" + side: displace((24 * s, 22), (20, 10), (-1.5 * s, -6, 0)),
            "browOuterUp" + side: displace((46 * s, 23), (15, 12), (0, 7, 0)),
            "jaw" + side: displace((0, -92), (50, 60), (9 * s, 0, 0), on_jaw),
            "mouthSmile" + side: displace((28 * s, -64), (18, 18), (7 * s, 8, -5)),
            "mouthFrown" + side: displace((26 * s, -68), (12, 12), (0, -6, 0)),
        }
    shapes = {name: remove_noise(np.arange(len(x)), deltas / 1000) for name, deltas in fields.items()}
    return FaceMesh(np.column_stack([x, y, -(x**2) / 150]) / 1000, triangles, shapes)


def number_shapes(mesh, seed):
    """Return `mesh` with its shapes shuffled and named by number, and the number of each old name."""
    names = np.random.default_rng(seed).permutation([*mesh.shapes]).tolist()
    numbers = {name: str(index) for index, name in enumerate(names)}
    return FaceMesh(mesh.vertices, mesh.triangles, {numbers[n]: mesh.shapes[n] for n in names}), numbers


def write_face_glb(path, rig, mesh):
    """Write `rig`, with a skin and with the face `mesh` on its head joint, to `path`, and return `path`."""
    contents, binary = build_skinned_gltf(add_skin(rig))
    accessors, to_head = [], quat.inverse(rig.rest_world_rotations[rig.bones["head"]])
    for rows in (
        mesh.vertices[mesh.triangles.ravel()] + [0, 0.08, 0.1],
        *((mesh.deform_vertices({n: 1}) - mesh.vertices)[mesh.triangles.ravel()] for n in mesh.shapes),
    ):
        accessor, binary = append_accessor(contents, binary, quat.rotate(to_head, rows))
        accessors.append({"POSITION": accessor})
    primitive = {"attributes": accessors[0], "targets": accessors[1:]}
    contents["meshes"].append({"primitives": [primitive], "extras": {"targetNames": [*mesh.shapes]}})
    contents["nodes"][rig.bones["head"]].setdefault("children", []).append(len(contents["nodes"]))
    contents["nodes"].append({"name": "face", "mesh": len(contents["meshes"]) - 1})
    return write_glb_file(path, contents, binary)
