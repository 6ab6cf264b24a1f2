"""Reads FBX files. The rest pose is the skin's bind pose."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from engines.common.file_io import wrap_parse_errors
from engines.formats.fbx.animation import (
    CORRUPT_FILE_MESSAGE,
    FbxAnimationReader,
    index_blend_shapes,
)
from engines.formats.fbx.layers import AnimatedProperties
from engines.formats.fbx.objects import FbxObjectGraph
from engines.formats.fbx.skin import read_bind_matrices, read_face_meshes, read_skinned_meshes
from engines.formats.fbx.transforms import ModelTransforms
from engines.formats.ignored_content import add_ignored_content
from engines.formats.scene import Scene, SceneNode
from engines.motion.clip import Clip
from engines.motion.skeleton import BoneNameMap


class FbxOrigin(NamedTuple):
    """The FBX file that a rig was read from, so that a browser can draw it."""

    data: bytes


class FbxScene:
    """The scene graph of the FBX file in `data`, with its animation `animation_name` or the default one."""

    @wrap_parse_errors(CORRUPT_FILE_MESSAGE)
    def __init__(self, data: bytes, animation_name: str | None = None) -> None:
        self._graph = graph = FbxObjectGraph(data)
        self._node_indices = {model: index for index, model in enumerate(graph.list_objects("Model"))}
        self.nodes = _read_nodes(graph, self._node_indices)
        self.scene = Scene(self.nodes)
        self._animation_reader = FbxAnimationReader(graph, animation_name)
        self.animation = self._animation_reader.sample_animation(self._node_indices)
        self._start_timecode = self._animation_reader.read_start_timecode(self.animation)

    def build_clip(self, bone_map: BoneNameMap) -> Clip:
        """Return the humanoid's rig and motion, with the names of what is not played.

        `bone_map` overrides the automatic mapping.
        """
        with wrap_parse_errors(CORRUPT_FILE_MESSAGE):
            meshes = list(read_skinned_meshes(self._graph, self.scene, self._node_indices))
        clip, nodes = self.scene.build_clip({}, bone_map, meshes, self.animation)
        clip.rig.declare_unit(self._graph.metres_per_unit)
        clip.rig.face_names = tuple(dict.fromkeys(index_blend_shapes(self._graph).values()))
        if clip.rig.face_names:
            clip.rig.set_face_reader(partial(read_face_meshes, self._graph, self.scene, self._node_indices))
        models, reader = list(self._node_indices), self._animation_reader
        skeleton_models = {models[node] for node in (*nodes, *self.scene.list_ancestors(nodes[0]))}
        clip = add_ignored_content(clip, reader.list_ignored_content(skeleton_models, clip.face))
        return replace(
            clip,
            animation_names=reader.names,
            played_animation_names=reader.played_names,
            start_timecode=self._start_timecode,
        )


def read_fbx(data: bytes, bone_map: BoneNameMap, animation_name: str | None) -> Clip:
    """Return the clip in `data`, an FBX file, in the file's units and axes."""
    clip = FbxScene(data, animation_name).build_clip(bone_map)
    clip.rig.origin = FbxOrigin(data)
    return clip


def _read_nodes(graph: FbxObjectGraph, node_indices: Mapping[int, int]) -> list[SceneNode]:
    bind_matrices, times = read_bind_matrices(graph), np.zeros(1)
    transforms = ModelTransforms(graph, AnimatedProperties(graph))
    return [
        SceneNode(
            graph.names[model],
            [node_indices[child] for child in graph.list_children(model, "Model")],
            transforms.sample_local_matrices(model, times)[0],
            is_joint=model in bind_matrices or graph.subtypes[model] == "LimbNode",
            is_mesh=graph.subtypes[model] == "Mesh",
            world=bind_matrices.get(model),
        )
        for model in node_indices
    ]
