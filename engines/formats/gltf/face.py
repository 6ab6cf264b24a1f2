"""Maps blend shape names to the morph targets of a glTF or VRM file."""

from collections import defaultdict
from typing import NamedTuple

from engines.face.names import get_vrm_preset
from engines.formats.gltf.schema import Contents


class MorphBinding(NamedTuple):
    """The morph `target` of the mesh on `node`, whose weight is `gain` times the face weight."""

    node: int
    target: int
    gain: float


def find_morph_bindings(contents: Contents) -> dict[str, list[MorphBinding]]:
    """Return the morph targets in `contents` that each morph target name or VRM expression name drives."""
    meshes = {index: node.mesh for index, node in enumerate(contents.nodes) if node.mesh is not None}
    target_names = {node: contents.meshes[mesh].target_names for node, mesh in meshes.items()}
    bindings: dict[str, list[MorphBinding]] = defaultdict(list)
    for node, names in target_names.items():
        for target, name in enumerate(names):
            bindings[name].append(MorphBinding(node, target, 1))
    expressions = {}
    if vrm := contents.extensions.VRMC_vrm:
        for name, expression in (vrm.expressions.preset | vrm.expressions.custom).items():
            expressions[name] = [
                MorphBinding(bind.node, bind.index, bind.weight) for bind in expression.morph_target_binds
            ]
    elif vrm := contents.extensions.VRM:
        for group in vrm.blend_shape_master.blend_shape_groups:
            expressions[get_vrm_preset(group.preset_name) or group.name] = [
                MorphBinding(node, bind.index, bind.weight / 100)
                for bind in group.binds
                for node, mesh in meshes.items()
                if mesh == bind.mesh
            ]
    for name, morphs in expressions.items():
        if valid_morphs := [
            morph for morph in morphs if 0 <= morph.target < len(target_names.get(morph.node, []))
        ]:
            bindings[name] = valid_morphs
    return dict(bindings)
