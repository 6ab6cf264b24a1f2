"""The glTF and VRM keys that the reader decodes. Most have defaults, so a rename would fail silently."""

import msgspec.inspect
import pytest

from tests.compatibility.internals import GltfSchemaRoot
from tests.compatibility.support import find_missing

MESHOPT_KEYS = "buffer byteLength byteOffset byteStride count filter mode"
# By the path of an object from the root, where arrays and maps add no segment.
KEYS = {
    "accessors": "bufferView byteOffset componentType count normalized type",
    "accessors.sparse": "count",
    "accessors.sparse.indices": "bufferView byteOffset componentType",
    "accessors.sparse.values": "bufferView byteOffset",
    "animations": "name",
    "animations.channels": "sampler",
    "animations.channels.target": "node path",
    "animations.samplers": "input interpolation output",
    "bufferViews": "buffer byteLength byteOffset byteStride",
    "bufferViews.extensions.EXT_meshopt_compression": MESHOPT_KEYS,
    "bufferViews.extensions.KHR_meshopt_compression": MESHOPT_KEYS,
    "buffers": "uri",
    "images": "uri",
    "meshes": "extras weights",
    "meshes.primitives": "attributes extras indices mode targets",
    "meshes.primitives.extensions.KHR_draco_mesh_compression": "attributes bufferView",
    "nodes": "children matrix mesh name rotation scale skin translation",
    "skins": "inverseBindMatrices joints",
    "extensions.VRM.humanoid.humanBones": "bone node",
    "extensions.VRM.blendShapeMaster.blendShapeGroups": "name presetName",
    "extensions.VRM.blendShapeMaster.blendShapeGroups.binds": "index mesh weight",
    "extensions.VRMC_vrm.humanoid.humanBones": "node",
    "extensions.VRMC_vrm.expressions.preset.morphTargetBinds": "index node weight",
    "extensions.VRMC_vrm.expressions.custom.morphTargetBinds": "index node weight",
    "extensions.VRMC_vrm_animation.humanoid.humanBones": "node",
    "extensions.VRMC_vrm_animation.expressions.preset": "node",
    "extensions.VRMC_vrm_animation.expressions.custom": "node",
}


def find_keys(schema, path):
    """Yield the JSON keys of the objects at `path`, a list of keys, below the msgspec type `schema`."""
    match schema:
        case msgspec.inspect.StructType(fields=fields):
            for field in fields:
                if not path:
                    yield field.encode_name
                elif field.encode_name == path[0]:
                    yield from find_keys(field.type, path[1:])
        case msgspec.inspect.UnionType(types=members):
            for member in members:
                yield from find_keys(member, path)
        case msgspec.inspect.CollectionType(item_type=item) | msgspec.inspect.DictType(value_type=item):
            yield from find_keys(item, path)


@pytest.mark.parametrize("path", KEYS)
def test_schema_keys(path):
    assert not find_missing(KEYS[path], find_keys(msgspec.inspect.type_info(GltfSchemaRoot), path.split(".")))
