"""Reads the layers of an FBX animation stack, and blends them into property values."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from engines.common.types import Array
from engines.formats.curves import Curve
from engines.formats.fbx.curve import read_curve
from engines.formats.fbx.euler import (
    AxisOrder,
    convert_euler_to_quaternion,
    convert_quaternion_to_euler,
    get_rotation_order,
)
from engines.formats.fbx.objects import FbxObjectGraph
from engines.motion import quaternion as quat

_Components = dict[int, Curve | float]
"""By axis index, which is 0 for a scalar property."""
_AXES = {"d|X": 0, "d|Y": 1, "d|Z": 2, "X": 0, "Y": 1, "Z": 2}


class _BlendMode(IntEnum):
    ADDITIVE = 0
    OVERRIDE = 1
    OVERRIDE_PASSTHROUGH = 2


@dataclass(frozen=True)
class _AnimationLayer:
    blend_mode: int
    weight_percent: Curve | float
    composes_rotations: bool
    """Blend rotations as quaternions, and not one Euler angle at a time."""
    multiplies_scales: bool

    def blend_values(self, name: str, base: Array, values: Array, times: Array, order: AxisOrder) -> Array:
        """Apply this layer's `values` of the property `name` to `base`. Both are [T or 1, components]."""
        is_additive = self.blend_mode == _BlendMode.ADDITIVE
        if not is_additive and self.blend_mode != _BlendMode.OVERRIDE_PASSTHROUGH:
            return values
        weight = (_sample_component(self.weight_percent, times)[:, None] / 100).clip(0, 1)
        base_weight = np.ones_like(weight) if is_additive else 1 - weight
        if name == "Lcl Rotation" and self.composes_rotations:
            start, end = convert_euler_to_quaternion(base, order), convert_euler_to_quaternion(values, order)
            blended = quat.slerp(quat.IDENTITY if is_additive else start, end, weight[:, 0])
            return convert_quaternion_to_euler(
                quat.multiply(start, blended) if is_additive else blended, order
            )
        if name == "Lcl Scaling" and self.multiplies_scales:
            return _compute_signed_power(base, base_weight) * _compute_signed_power(values, weight)
        return base * base_weight + values * weight


def _compute_signed_power(values: Array, exponent: Array) -> Array:
    return np.where(exponent > 0, np.sign(values) * np.abs(values) ** exponent, 1)


def _sample_component(component: Curve | float, times: Array) -> Array:
    return component.evaluate(times)[:, 0] if isinstance(component, Curve) else np.array([component])


class AnimatedProperties:
    """The values over time of the properties in `graph`, as the animation `stacks` (object IDs) set them."""

    def __init__(self, graph: FbxObjectGraph, stacks: Sequence[int] = ()) -> None:
        self._graph = graph
        self.tracks: dict[int, dict[str, list[tuple[_AnimationLayer, _Components]]]] = defaultdict(dict)
        """By object ID and property name: the layers that set it, lowest first, with their curves."""
        self.key_times: dict[tuple[int, str], list[Array]] = defaultdict(list)
        """By object ID and property name: the key times of each of its curves, in seconds."""
        self._curve_ids = index_curves(graph) if stacks else {}
        for stack in stacks:
            for index, layer in enumerate(graph.list_children(stack, "AnimationLayer")):
                self._read_layer(layer, is_base=index == 0, is_primary_stack=stack == stacks[0])

    def is_varying(self, object_id: int, name: str) -> bool:
        """Return whether a curve or a layer weight changes the property `name` of `object_id` over time."""
        return any(
            isinstance(component, Curve)
            for layer, components in self.tracks.get(object_id, {}).get(name, ())
            for component in (layer.weight_percent, *components.values())
        )

    def sample_values(self, object_id: int, name: str, times: Array, default: Sequence[float]) -> Array:
        """Return the values [T, len(default)] of a property at `times` [T], or one row if it is constant.

        `default` applies if `object_id` has no static value for the property `name`.
        """
        size, properties = len(default), self._graph.get_properties(object_id)
        static = np.array(properties.get(name, default)[:size], float)
        result = static.reshape(1, size)
        for layer, components in self.tracks.get(object_id, {}).get(name, ()):
            columns = [_sample_component(components.get(axis, static[axis]), times) for axis in range(size)]
            values = np.empty((len(times) if any(len(column) != 1 for column in columns) else 1, size))
            for axis, column in enumerate(columns):
                values[:, axis] = column
            result = layer.blend_values(name, result, values, times, get_rotation_order(properties))
        return result

    def _read_layer(self, layer_id: int, is_base: bool, is_primary_stack: bool) -> None:
        graph, properties = self._graph, self._graph.get_properties(layer_id)
        weight: Curve | float = float(properties.get("Weight", [100])[0])
        tracks = {}
        for curve_node in graph.list_children(layer_id, "AnimationCurveNode"):
            components, key_times = self._read_components(curve_node)
            if not key_times and not is_primary_stack:
                continue  # Its static values would override the curves of the primary stack.
            for target in graph.targets.get(curve_node, ()):
                self.key_times[target] += key_times
                if target == (layer_id, "Weight"):
                    weight = components.get(0, weight)
                else:
                    tracks[target] = components
        # The base layer replaces the static values, whatever its blend mode and weight.
        layer = _AnimationLayer(
            _BlendMode.OVERRIDE if is_base else int(properties.get("BlendMode", [0])[0]),
            weight,
            composes_rotations=properties.get("RotationAccumulationMode", [0])[0] == 0,
            multiplies_scales=properties.get("ScaleAccumulationMode", [0])[0] == 0,
        )
        for (object_id, name), components in tracks.items():
            self.tracks[object_id].setdefault(name, []).append((layer, components))

    def _read_components(self, curve_node: int) -> tuple[_Components, list[Array]]:
        """Return the curve or default value of each axis of `curve_node`, and its curves' key times."""
        components: _Components = {}
        key_times = []
        for name, curve_id in self._curve_ids.get(curve_node, {}).items():
            times, curve = read_curve(self._graph.records[curve_id], self._graph.tick_rate)
            if curve is not None:
                components[_AXES.get(name, 0)] = curve
                key_times.append(times)
        if len(components) < 3:
            for name, values in self._graph.get_properties(curve_node).items():
                if name.startswith("d|") and values and isinstance(values[0], int | float):
                    components.setdefault(_AXES.get(name, 0), float(values[0]))
        return components, key_times


def index_curves(graph: FbxObjectGraph) -> dict[int, dict[str, int]]:
    """Return the object ID of each curve, by curve node and then by component name, such as "d|X"."""
    curve_ids: dict[int, dict[str, int]] = defaultdict(dict)
    for curve_id in graph.list_objects("AnimationCurve"):
        for curve_node, name in graph.targets.get(curve_id, ()):
            curve_ids[curve_node][name] = curve_id
    return curve_ids
