"""A rig's skinned mesh, and its head and torso bound to the canonical humanoid."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from engines.common.errors import RigError
from engines.common.types import Array
from engines.motion import humanoid
from engines.motion import quaternion as quat
from engines.motion.humanoid import INDEX, SPINE

_MAX_EXTENT_IN_HEIGHTS = 1000
_SORT_DIRECTION = np.array([0.137, 1, 0.291])
_THIGHS = humanoid.get_indices(["leftUpperLeg", "rightUpperLeg"])
_TRUNK_BONES = humanoid.get_indices([*SPINE, "leftShoulder", "rightShoulder", "leftEye", "rightEye", "jaw"])
# The nearest spine bone at or above each bone. The last entry is for joints above the hips.
_SPINE_ANCESTORS = np.array(
    [next(INDEX[b] for b in (bone, *humanoid.list_ancestors(bone)) if b in SPINE) for bone in humanoid.BONES]
    + [0]
)


@dataclass(frozen=True, eq=False)
class Mesh:
    """A rig's skin in its rest pose, in the space of its joints' rest positions."""

    vertices: Array
    """[V, 3]"""
    triangles: Array
    """[F, 3]"""
    joints: Array
    """[V, influences]"""
    weights: Array
    """[V, influences]"""
    height: float | None = None
    """The full body height, if the mesh covers only a part of the body."""

    @classmethod
    def join(cls, parts: list[Mesh]) -> Mesh:
        """Return the concatenation of `parts`."""
        vertex_offsets = np.cumsum([0, *(len(part.vertices) for part in parts)])
        return cls(
            np.vstack([part.vertices for part in parts]),
            np.vstack([part.triangles + offset for part, offset in zip(parts, vertex_offsets, strict=False)]),
            np.vstack([part.joints for part in parts]),
            np.vstack([part.weights for part in parts]),
        )

    def validate(self, joint_count: int) -> None:
        """Raise RigError unless the arrays are consistent and finite, for a rig of `joint_count` joints."""
        if not len(self.vertices) == len(self.joints) > 0 or self.joints.shape != self.weights.shape:
            raise RigError(
                f"a skin needs at least one vertex, and a row of joints and weights for each: "
                f"got {len(self.vertices)} vertices, joints {self.joints.shape}, weights {self.weights.shape}"
            )
        if not (np.abs(self.vertices) < 1e9).all() or not ((self.weights >= 0) & (self.weights < 1e9)).all():
            raise RigError(
                "the skin has an unusable vertex or weight: values must be finite and below 1e9, "
                "and weights non-negative"
            )
        if self.height is not None and not 0 < self.height < 1e9:
            raise RigError(f"the skin's height must be a positive length, not {self.height}")
        for indices, limit, element in (
            (self.triangles, len(self.vertices), "vertex"),
            (self.joints, joint_count, "joint"),
        ):
            if indices.min(initial=0) < 0 or indices.max(initial=0) >= limit:
                raise RigError(
                    f"the skin refers to a {element} that does not exist: indices must be below {limit}"
                )

    def find_dominant_joints(self, count: int) -> tuple[Array, Array]:
        """Return each vertex's `count` distinct joints of highest weight, and their normalised weights."""
        is_same_joint = self.joints[:, :, None] == self.joints[:, None]
        merged = (is_same_joint @ self.weights[..., None])[..., 0] * ~np.tril(is_same_joint, -1).any(axis=2)
        joints, merged = (np.pad(table, ((0, 0), (0, count))) for table in (self.joints, merged))
        order = np.argsort(-merged, axis=1)[:, :count]
        joints, weights = np.take_along_axis(joints, order, 1), np.take_along_axis(merged, order, 1)
        return joints * (weights > 0), weights / weights.sum(axis=1, keepdims=True)

    def select_joint_vertices(self, joint: int) -> Array:
        """Return the vertices [N, 3] that have over half of their weight on `joint`."""
        return self.vertices[
            (self.weights * (self.joints == joint)).sum(axis=1) > self.weights.sum(axis=1) / 2
        ]


class SkinSamples(NamedTuple):
    """Samples of a skin: `points` [N, 3], unit `normals` [N, 3] and `weights` [N, spine bones]."""

    points: Array
    normals: Array
    weights: Array


@dataclass(frozen=True, eq=False)
class Skin:
    """The head and torso mesh: upright, relative to the hips, in the rig's units."""

    vertices: Array
    """[V, 3]"""
    triangles: Array
    """[F, 3]"""
    weights: Array
    """[V, spine bones]"""
    height: float
    """The full body height."""

    @classmethod
    def from_mesh(
        cls, mesh: Mesh, bone_by_joint: Array, upright_vertices: Array, hip_level: float
    ) -> Skin | None:
        """Return the triangles of `mesh` that are weighted to the trunk; None without a head and a torso.

        `bone_by_joint` [J] holds bone indices. `upright_vertices` [V, 3] and `hip_level`, the height of the
        hip joints, are relative to the hips.
        """
        bones = bone_by_joint[mesh.joints]
        fractions = mesh.weights / np.maximum(mesh.weights.sum(axis=1, keepdims=True), 1e-30)
        # The flanks are often weighted to the thighs, but vertices above the hip joints are torso.
        on_flank = np.isin(bones, _THIGHS) & (upright_vertices[:, 1:2] > hip_level)
        on_trunk = (fractions * (np.isin(bones, _TRUNK_BONES) | on_flank)).sum(axis=1) >= 0.5
        trunk_triangles = mesh.triangles[on_trunk[mesh.triangles].all(axis=1)]
        vertex_indices, triangles = np.unique(trunk_triangles, return_inverse=True)
        weights = np.einsum(
            "vi,vib->vb",
            fractions[vertex_indices],
            np.eye(len(SPINE))[_SPINE_ANCESTORS[bones[vertex_indices]]],
        )
        height = mesh.height or float(np.ptp(upright_vertices[:, 1]))
        skin = cls(upright_vertices[vertex_indices], triangles.reshape(-1, 3), weights, height)
        if not all(skin.areas[part].sum() > 0 for part in (skin.on_head, ~skin.on_head)):
            return None
        if not np.abs(skin.vertices).max() < _MAX_EXTENT_IN_HEIGHTS * height:
            raise RigError(f"the skin's height, {height:g}, is far too small for its vertex positions")
        return skin

    @cached_property
    def _area_vectors(self) -> Array:
        a, b, c = self.vertices[self.triangles.T]
        return np.cross(b - a, c - a) / 2

    @property
    def areas(self) -> Array:
        """[F]: the area of each triangle."""
        return quat.length(self._area_vectors)[:, 0]

    @property
    def on_head(self) -> Array:
        """[F]: whether each triangle has over half of its weight on the head."""
        return self.weights[self.triangles, INDEX["head"]].mean(axis=1) > 0.5

    def transfer_to_spine(self, spine: Array, target_spine: Array) -> Skin:
        """Return this skin transferred from the joint positions `spine` to `target_spine`."""
        vertices, scale = transfer_points(self.vertices, self.weights, spine, target_spine)
        return Skin(vertices, self.triangles, self.weights, self.height * scale)

    def decimate(self, max_vertices: int) -> Skin:
        """Return this skin with at most `max_vertices`, by vertex clustering on a grid."""
        skin, cell_size = self, self.height / (3 * max_vertices**0.5)
        while len(skin.vertices) > max_vertices:
            cells = np.floor(self.vertices / cell_size)
            _, first_indices, merged = np.unique(cells, return_index=True, return_inverse=True, axis=0)
            triangles = merged[self.triangles]
            triangles = triangles[(triangles != np.roll(triangles, 1, axis=1)).all(axis=1)]
            skin, cell_size = (
                Skin(self.vertices[first_indices], triangles, self.weights[first_indices], self.height),
                cell_size * 1.4,
            )
        return skin

    def sample(self, count: int, density: Array | float = 1.0) -> SkinSamples:
        """Return `count` samples, distributed in proportion to triangle area times `density` [F]."""
        sample_indices = np.arange(count) + 0.5
        # Sort by position, since triangle order differs between engines' importers.
        sort_keys = (self.vertices @ _SORT_DIRECTION)[self.triangles]
        order = sort_keys.sum(axis=1).argsort()
        cumulative_area = np.cumsum((self.areas * density)[order])
        triangle_indices = order[
            np.searchsorted(cumulative_area, sample_indices / count * cumulative_area[-1])
        ]
        corners = np.take_along_axis(
            self.triangles[triangle_indices], sort_keys[triangle_indices].argsort(axis=1), axis=1
        )
        u, v = (sample_indices[:, None] * [0.7548776662, 0.5698402910] % 1).T  # a low-discrepancy sequence
        u, v = np.where(u + v > 1, [1 - u, 1 - v], [u, v])
        fractions = np.stack([u, v, 1 - u - v], axis=1)[:, None]
        points, weights = ((fractions @ values[corners])[:, 0] for values in (self.vertices, self.weights))
        return SkinSamples(points, quat.normalize(self._area_vectors[triangle_indices]), weights)


def transfer_points(points: Array, weights: Array, spine: Array, target_spine: Array) -> tuple[Array, float]:
    """Return `points` [N, 3] transferred from `spine` to `target_spine`, and the scale factor.

    Both spines are joint positions [spine bones, 3], and `weights` is [N, spine bones].
    """
    scale = float(quat.length(target_spine[-1])[0] / quat.length(spine[-1])[0])
    # Only the head is shifted to its joint, since rigs differ in where the other spine joints are.
    return points * scale + weights[:, -1:] * (target_spine[-1] - spine[-1] * scale), scale


def build_skinning_matrix(points: Array, weights: Array, spine: Array) -> Array:
    """Return the matrix M [N, 3 * spine bones] for linear blend skinning of `points` [N, 3].

    M @ `compute_spine_axes(rotations)` gives the posed points relative to the hips. `weights` is
    [N, spine bones], and `spine` holds the joint positions [spine bones, 3].
    """
    matrix = weights[..., None] * (points[:, None] - spine)
    descendant_weights = 1 - np.cumsum(weights, axis=1)
    matrix[:, :-1] += descendant_weights[:, :-1, None] * np.diff(spine, axis=0)
    return matrix.reshape(len(points), -1)


def compute_spine_axes(rotations: Array) -> Array:
    """Return the spine bones' stacked axes [..., 3 * spine bones, 3], from canonical `rotations`."""
    axes = quat.rotate(rotations[..., : len(SPINE), None, :], np.eye(3))
    return axes.reshape(*axes.shape[:-3], -1, 3)
