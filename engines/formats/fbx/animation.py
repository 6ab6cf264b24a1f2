"""Reads the animation stacks of an FBX file: node transforms and face curves."""

import heapq
from collections.abc import Collection, Mapping, Sequence
from functools import partial

import numpy as np

from engines.common.file_io import wrap_parse_errors
from engines.common.types import Array
from engines.face.names import strip_name_prefix
from engines.formats.animation_selection import select_concurrent_animations
from engines.formats.curves import compute_frame_times
from engines.formats.fbx.layers import AnimatedProperties, index_curves
from engines.formats.fbx.objects import FbxObjectGraph
from engines.formats.fbx.transforms import TRANSFORM_PROPERTIES, ModelTransforms
from engines.formats.scene import NO_ANIMATION, Animation

CORRUPT_FILE_MESSAGE = "the FBX file is truncated or corrupt"
_JOINT_SUBTYPES = ("LimbNode", "Root")
_MAX_PROPERTY_WEIGHT = 2.0
_MAX_PROPERTY_CURVES = 256  # As many face curves as a stream can carry.
_TIMECODE_PROPERTIES = ("TCHour", "TCMinute", "TCSecond", "TCFrame", "TCSubframe")
_WRINKLE_MAP_PREFIX = "head_wm"  # Material parameters that Unreal computes from the face curves.
_NON_FACE_PROPERTIES = {"Visibility", *_TIMECODE_PROPERTIES, *TRANSFORM_PROPERTIES}

_Target = tuple[int, str]
"""An object ID and the name of one of its properties."""


def _index_stack_targets(graph: FbxObjectGraph) -> dict[int, set[_Target]]:
    """Return the properties that have curves, by stack ID. Empty stacks, which are common, are omitted."""
    curve_ids = index_curves(graph)
    targets = {
        stack: {
            target
            for layer in graph.list_children(stack, "AnimationLayer")
            for curve_node in graph.list_children(layer, "AnimationCurveNode")
            if curve_node in curve_ids
            for target in graph.targets.get(curve_node, ())
        }
        for stack in graph.list_objects("AnimationStack")
    }
    return {stack: stack_targets for stack, stack_targets in targets.items() if stack_targets}


def index_blend_shapes(graph: FbxObjectGraph) -> dict[int, str]:
    """Return the name of each blend shape channel, by object ID."""
    channels = graph.list_objects("Deformer", "BlendShapeChannel")
    return {channel: strip_name_prefix(graph.names[channel]) for channel in channels}


class FbxAnimationReader:
    """Reads the stack `requested_name` of `graph`, or the first, and the stacks that play with it.

    Attributes:
        names: the names of all stacks that have curves.
        played_names: the names of those that are read.
    """

    def __init__(self, graph: FbxObjectGraph, requested_name: str | None) -> None:
        self._graph, targets = graph, _index_stack_targets(graph)
        stacks = list(targets)
        self.names = [graph.names[stack] for stack in stacks]

        def read_duration(index: int) -> float:
            start, stop = _read_time_range(graph, [stacks[index]]) or (0, 0)
            return stop - start

        selected = select_concurrent_animations(
            self.names, [*targets.values()], read_duration, requested_name
        )
        self.played_names = [self.names[index] for index in selected]
        self._other_names = [name for index, name in enumerate(self.names) if index not in selected]
        self._stacks = [stacks[index] for index in selected]
        self._properties = AnimatedProperties(graph, self._stacks)

    def sample_animation(self, node_indices: Mapping[int, int]) -> Animation:
        """Return the node samplers and face weights. `node_indices` maps model IDs to scene nodes."""
        graph, properties = self._graph, self._properties
        key_times = [
            times
            for (object_id, _), curves in properties.key_times.items()
            if graph.records[object_id].name in ("Model", "Deformer", "AnimationLayer")
            for times in curves
        ]
        if not key_times:
            return NO_ANIMATION
        fps, times = compute_frame_times(key_times, _read_time_range(graph, self._stacks))
        transforms = ModelTransforms(graph, properties)
        # The scene calls the samplers later, outside the reader's own error handling.
        sample_matrices = wrap_parse_errors(CORRUPT_FILE_MESSAGE)(transforms.sample_local_matrices)
        models = transforms.animated_models & node_indices.keys()
        samplers = {node_indices[model]: partial(sample_matrices, model) for model in models}
        return Animation(fps, times, samplers, _sample_face_curves(graph, properties, times))

    def read_start_timecode(self, animation: Animation) -> float | None:
        """Return the timecode of the first frame of `animation` in seconds; None if it is 0 or unstated.

        Unreal stores it in properties of the root joint, and other programs as the animation's start time.
        """
        times, properties = animation.times[:1], self._properties
        if not len(times):
            return None
        for joint in _list_root_joints(self._graph):
            if "TCSecond" in properties.tracks.get(joint, ()):
                hours, minutes, seconds, frames, subframes, rate = (
                    float(properties.sample_values(joint, name, times, [0])[0, 0])
                    for name in (*_TIMECODE_PROPERTIES, "TCRate")
                )
                return (
                    hours * 3600 + minutes * 60 + seconds + (frames + subframes) / (rate or animation.fps)
                    or None
                )
        return float(times[0]) or None

    def list_ignored_content(
        self, skeleton_models: Collection[int], face_names: Collection[str]
    ) -> dict[str, list[str]]:
        """Return the names of what is not played, by category.

        Only `skeleton_models` move the rig. A property named in `face_names` is played as a face curve.
        """
        graph, moving_models, unsupported = self._graph, [], []
        for object_id, name in self._properties.key_times:
            if not self._properties.is_varying(object_id, name) or strip_name_prefix(name) in face_names:
                continue
            if name in TRANSFORM_PROPERTIES:
                moving_models += [] if object_id in skeleton_models else [object_id]
            elif name.startswith(_WRINKLE_MAP_PREFIX):
                continue
            elif name != "DeformPercent" and graph.records[object_id].name != "AnimationLayer":
                unsupported.append(name)
        # A "Character" constraint is only a HumanIK definition.
        constraints = [c for c in graph.list_objects("Constraint") if graph.subtypes[c] != "Character"]
        links = [
            f"{graph.names[model]}.{name}"
            for model, name in graph.linked_properties
            if model in skeleton_models and name in TRANSFORM_PROPERTIES
        ]
        return {
            "other animations (select one with --animation)": self._other_names,
            "unsupported animation targets": [*dict.fromkeys(unsupported)],
            "motion of nodes outside the skeleton": [graph.names[m] for m in dict.fromkeys(moving_models)],
            "constraints (bake them before exporting)": [graph.names[c] for c in constraints] + links,
        }


def _sample_face_curves(
    graph: FbxObjectGraph, properties: AnimatedProperties, times: Array
) -> dict[str, Array]:
    """Return weights [T] by name, from the blend shape channels or else from the root joint's properties."""

    def sample_scalar(object_id: int, name: str) -> Array:
        graph.budget.charge_numbers(len(times))
        return np.resize(properties.sample_values(object_id, name, times, [0])[:, 0], len(times))

    face = {
        name: sample_scalar(channel, "DeformPercent") / 100
        for channel, name in index_blend_shapes(graph).items()
        if properties.key_times.get((channel, "DeformPercent"))
    }
    if any(weights.any() for weights in face.values()):
        return face
    # Unreal exports face curves as custom properties of the root joint, with weights of about 0 to 1.
    for joint in _list_root_joints(graph):
        names = [name for name in properties.tracks.get(joint, ()) if name not in _NON_FACE_PROPERTIES]
        names = [name for name in names if not name.startswith(_WRINKLE_MAP_PREFIX)]
        if any(properties.is_varying(joint, name) for name in names):
            curves = {name: sample_scalar(joint, name) for name in names}
            peaks = {name: np.abs(weights).max() for name, weights in curves.items()}
            names = [name for name in names if 0 < peaks[name] <= _MAX_PROPERTY_WEIGHT]
            largest = set(heapq.nlargest(_MAX_PROPERTY_CURVES, names, key=peaks.__getitem__))
            face |= {name: curves[name] for name in names if name in largest}
    return face


def _read_time_range(graph: FbxObjectGraph, stacks: Sequence[int]) -> tuple[float, float] | None:
    """Return the start and stop, in seconds, that cover `stacks`; None if any of them declares no range."""
    ticks = [
        [graph.get_properties(s).get(name, [0])[0] for s in stacks] for name in ("LocalStart", "LocalStop")
    ]
    starts, stops = np.array(ticks, float) / graph.tick_rate
    return (float(starts.min()), float(stops.max())) if (stops > starts).all() else None


def _list_root_joints(graph: FbxObjectGraph) -> list[int]:
    joints = [model for model in graph.list_objects("Model") if graph.subtypes[model] in _JOINT_SUBTYPES]
    children = {child for joint in joints for child in graph.list_children(joint, "Model")}
    return [joint for joint in joints if joint not in children]
