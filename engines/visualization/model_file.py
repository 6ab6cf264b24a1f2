"""The file from which a browser draws a rig."""

import logging
from copy import copy

from engines.common.errors import FormatError
from engines.formats.fbx.reader import FbxOrigin
from engines.formats.gltf.builder import GlbBuilder
from engines.formats.gltf.reader import GltfOrigin
from engines.formats.gltf.writer import add_skeleton
from engines.motion import quaternion as quat
from engines.motion.rig import Rig
from engines.visualization.mannequin import build_mannequin

log = logging.getLogger("signcast")
_PLAIN_MATERIAL = {"pbrMetallicRoughness": {"baseColorFactor": [0.6, 0.48, 0.39, 1], "metallicFactor": 0}}


def encode_model_file(rig: Rig) -> bytes:
    """Return a self-contained GLB, VRM or FBX file with the joint names, units and axes of `rig`.

    It is the rig's own file if that has a mesh, and otherwise a mannequin.
    """
    if isinstance(rig.origin, FbxOrigin) and rig.mesh:
        return rig.origin.data
    if isinstance(rig.origin, GltfOrigin) and (rig.mesh or _has_mesh_on_joints(rig.origin)):
        try:
            return GlbBuilder.from_document(rig.origin.document).to_bytes()
        except FormatError as error:
            log.warning("The avatar is drawn without its materials: %s", error)
    plain_rig, builder = copy(rig), GlbBuilder()
    plain_rig.mesh = rig.mesh or build_mannequin(rig)
    add_skeleton(builder, plain_rig)
    builder.contents["meshes"][0]["primitives"][0]["material"] = builder.add_object(
        "materials", _PLAIN_MATERIAL
    )
    to_rig_space = {"rotation": quat.inverse(rig.upright).tolist(), "scale": [1 / rig.metres_per_unit] * 3}
    builder.contents["scenes"][0]["nodes"][0] = builder.add_object("nodes", {"children": [0], **to_rig_space})
    return builder.to_bytes()


def _has_mesh_on_joints(origin: GltfOrigin) -> bool:
    """Return whether unskinned meshes are attached to the joints, as a robot's are."""
    nodes, joints = origin.document.contents.nodes, set(origin.nodes)
    return any(
        node.mesh is not None and not joints.isdisjoint([index, *origin.scene.list_ancestors(index)])
        for index, node in enumerate(nodes)
    )
