"""Local matrices of FBX models, from their transform properties and scale inheritance modes."""

from enum import IntEnum

import numpy as np

from engines.common.types import Array
from engines.formats.fbx.euler import convert_euler_to_quaternion, get_rotation_order, uses_rotation_space
from engines.formats.fbx.layers import AnimatedProperties
from engines.formats.fbx.objects import FbxObjectGraph
from engines.formats.scene import compose_matrices
from engines.motion import quaternion as quat

_PIVOT_PROPERTIES = ("RotationOffset", "RotationPivot", "ScalingOffset", "ScalingPivot")
TRANSFORM_PROPERTIES = frozenset(
    ("Lcl Translation", "Lcl Rotation", "Lcl Scaling", "PreRotation", "PostRotation", *_PIVOT_PROPERTIES)
)
_MIN_COMPENSATED_SCALE = 1e-12


class _InheritType(IntEnum):
    COMPONENTWISE = 0
    """RrSs: the parent's scale factors apply along the child's axes, so there is no shear."""
    MATRIX_PRODUCT = 1
    """RSrs: the ordinary product of the two matrices."""
    IGNORE_PARENT_SCALE = 2
    """Rrs, Maya's segment scale compensation: the parent's scale only moves the child."""


class ModelTransforms:
    """Evaluates the models of `graph` with the values in `properties`.

    Every inheritance mode is expressed as a local matrix, so that world = parent world @ local. For the
    modes other than the matrix product, local = T diag(parent scale)⁻¹ R diag(scale), where a model's
    scale is its Lcl Scaling times the scale of the ancestor that it inherits from, if any.
    """

    def __init__(self, graph: FbxObjectGraph, properties: AnimatedProperties) -> None:
        self._graph, self._properties = graph, properties
        self._compensated_parents: dict[int, int] = {}
        """By model: the parent whose scale its local matrix cancels."""
        self._scale_sources: dict[int, int] = {}
        """By model: the ancestor whose scale multiplies its Lcl Scaling."""
        self._ignored_parents: set[int] = set()
        self._cached_times, self._cached_scales = np.zeros(0), dict[int, Array]()
        self.animated_models = {
            m for m, tracks in properties.tracks.items() if TRANSFORM_PROPERTIES & {*tracks}
        }
        """Models whose local matrix depends on the animation, including through an ancestor's scale."""
        animated_scales = {model for model, tracks in properties.tracks.items() if "Lcl Scaling" in tracks}
        models = graph.list_objects("Model")
        unvisited = {child for model in models for child in graph.list_children(model, "Model")}
        queue = [model for model in models if model not in unvisited]
        for parent in queue:
            for model in filter(unvisited.__contains__, graph.list_children(parent, "Model")):
                unvisited.remove(model)
                queue.append(model)
                inherit_type = graph.get_properties(model).get("InheritType", [_InheritType.MATRIX_PRODUCT])[
                    0
                ]
                if inherit_type == _InheritType.COMPONENTWISE:
                    self._scale_sources[model] = parent
                elif inherit_type == _InheritType.IGNORE_PARENT_SCALE:
                    self._ignored_parents.add(parent)
                    if parent in self._scale_sources:
                        self._scale_sources[model] = self._scale_sources[parent]
                else:
                    continue
                self._compensated_parents[model] = parent
                if parent in animated_scales:
                    self.animated_models.add(model)
                if self._scale_sources.get(model) in animated_scales:
                    animated_scales.add(model)

    def sample_local_matrices(self, model: int, times: Array) -> Array:
        """Return the local matrices [T, 4, 4] of `model` at `times` [T], in seconds."""
        static = self._graph.get_properties(model)

        def sample_vectors(name: str) -> Array:
            return self._properties.sample_values(model, name, times, (0, 0, 0))

        def is_used(name: str) -> bool:
            return any(static.get(name, ())) or name in self._properties.tracks.get(model, ())

        rotation = convert_euler_to_quaternion(sample_vectors("Lcl Rotation"), get_rotation_order(static))
        if is_used("PreRotation") and uses_rotation_space(static):
            rotation = quat.multiply(convert_euler_to_quaternion(sample_vectors("PreRotation")), rotation)
        if is_used("PostRotation") and uses_rotation_space(static):
            post_rotation = convert_euler_to_quaternion(sample_vectors("PostRotation"))
            rotation = quat.multiply(rotation, quat.inverse(post_rotation))
        translation = sample_vectors("Lcl Translation")
        if any(map(is_used, _PIVOT_PROPERTIES)):
            rotation_offset, rotation_pivot, scale_offset, scale_pivot = map(
                sample_vectors, _PIVOT_PROPERTIES
            )
            scaled_origin = scale_offset + scale_pivot * (1 - self._sample_local_scale(model, times))
            rotated_origin = rotation_pivot + quat.rotate(rotation, scaled_origin - rotation_pivot)
            translation = translation + rotation_offset + rotated_origin
        matrices = compose_matrices(translation, rotation, self._sample_scale(model, times))
        if model in self._compensated_parents:
            parent_scale = self._sample_scale(self._compensated_parents[model], times)
            if (parent_scale != 1).any():
                matrices = np.broadcast_to(matrices, (len(times), 4, 4)).copy()
                matrices[:, :3, :3] /= np.where(parent_scale == 0, 1, parent_scale)[..., None]
        return np.broadcast_to(matrices, (len(times), 4, 4))

    def _sample_local_scale(self, model: int, times: Array) -> Array:
        scale = self._properties.sample_values(model, "Lcl Scaling", times, (1, 1, 1))
        # A child that ignores this scale must be able to divide by it.
        return (
            np.where(scale == 0, _MIN_COMPENSATED_SCALE, scale) if model in self._ignored_parents else scale
        )

    def _sample_scale(self, model: int, times: Array) -> Array:
        """Return the scale [T or 1, 3] of `model`, inherited scale included, cached per `times`."""
        if times is not self._cached_times:
            self._cached_times, self._cached_scales = times, {}
        chain = [model]
        while chain[-1] not in self._cached_scales and chain[-1] in self._scale_sources:
            chain.append(self._scale_sources[chain[-1]])
        scale = np.ones((1, 3))
        for member in reversed(chain):
            if member not in self._cached_scales:
                self._cached_scales[member] = scale * self._sample_local_scale(member, times)
            scale = self._cached_scales[member]
        return scale
