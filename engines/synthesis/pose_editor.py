"""Measures poses of one rig, and edits them by rotating bones or translating the hands.

Positions are in arm lengths, relative to the hips, in canonical axes. An axis of size 2 is left, right.
"""

from functools import cached_property, lru_cache

import numpy as np

from engines.common.easing import smoothstep
from engines.common.types import Array
from engines.motion import humanoid
from engines.motion import quaternion as quat
from engines.motion.adapter import HumanoidAdapter
from engines.motion.body import TREE
from engines.motion.humanoid import BONES, SIDES
from engines.motion.pose_algebra import NUMPY_ALGEBRA
from engines.motion.rig import Rig
from engines.motion.skin import build_skinning_matrix, compute_spine_axes
from engines.motion.surface import HEAD
from engines.synthesis.anchoring import select_stance_joints

SHOULDERS, ELBOWS, WRISTS = (
    humanoid.get_indices([side + part for side in SIDES]) for part in ("UpperArm", "LowerArm", "Hand")
)
_HAND_POINTS = np.array([humanoid.get_indices(humanoid.list_hand_points(side)) for side in SIDES])
_OUTWARD = np.array([quat.X, -quat.X])
_THIGH_MARGIN = 0.03
MAX_REACH, MIN_REACH = 0.98, 0.25
"""The range of a translated wrist's distance from its shoulder, unless it was outside already."""


class PoseEditor:
    """The tables of `rig` that `EditablePose` needs. `get_pose_editor` caches them."""

    def __init__(self, rig: Rig) -> None:
        self.rig, self.adapter = rig, HumanoidAdapter(rig)
        body, surface, arm_length = rig.body, rig.surface, rig.body.arm_length
        is_fixed = np.append(select_stance_joints(rig), True)
        self.drivers = np.where(is_fixed, -1, self.adapter.drivers)
        self.waist_index = int(is_fixed[self.adapter.bone_joints].argmin())
        """The index of the lowest bone that is not part of the stance."""
        self.offsets = body.offsets / arm_length
        self.hand_length, self.hip_level = body.hand_length / arm_length, body.hip_level / arm_length
        self.point_matrix = build_skinning_matrix(surface.points, surface.weights, body.spine) / arm_length
        normals = surface.weights[..., None] * surface.normals[:, None]
        self.normal_matrix = normals.reshape(len(normals), -1)


@lru_cache(maxsize=8)
def get_pose_editor(rig: Rig) -> PoseEditor:
    """Return the editor of `rig`."""
    return PoseEditor(rig)


class EditablePose:
    """The local `rotations` [T, J, 4] on the rig of `editor`. Each measurement is computed on first use."""

    def __init__(self, editor: PoseEditor, rotations: Array) -> None:
        self.editor, adapter = editor, editor.adapter
        self._world = quat.multiply(adapter.upright, adapter.tree.compute_world_rotations(rotations))
        self.canonical = NUMPY_ALGEBRA.compute_canonical_pose(
            self._world, adapter.bone_joints, adapter.inverse_t_pose
        )
        """[T, bones, 4]"""

    @cached_property
    def points(self) -> Array:
        """[T, points, 3]"""
        return TREE.compute_positions(self.canonical, self.editor.offsets)

    @cached_property
    def hands(self) -> Array:
        """[T, 2, 21, 3]: each hand's joints and fingertips, the wrist first."""
        return self.points[:, _HAND_POINTS]

    @cached_property
    def surface(self) -> tuple[Array, Array]:
        """The posed surface's points and normals, each [T, surface points, 3]."""
        axes = compute_spine_axes(self.canonical)
        return self.editor.point_matrix @ axes, self.editor.normal_matrix @ axes

    @property
    def head_points(self) -> Array:
        """[T, head points, 3]: the part of `surface` that is on the head."""
        return self.editor.point_matrix[HEAD] @ compute_spine_axes(self.canonical)

    def measure_body_distances(self, points: Array) -> Array:
        """Return the signed distances [T, ...] of `points` [T, ..., 3] from the head, torso and thighs."""
        centres, normals = self.surface
        flat = points.reshape(len(points), -1, 3).copy()
        # The surface ends at the hip joints. Anchored thighs continue it downward, and are a little thicker.
        depths = (self.editor.hip_level - flat[..., 1]).clip(0)
        flat[..., 1] += depths
        # With a fourth coordinate, one product ranks the surface points by distance.
        rows = np.concatenate([flat, np.ones_like(flat[..., :1])], axis=-1, dtype=np.float32)
        columns = np.concatenate([centres, -np.vecdot(centres, centres)[..., None] / 2], -1, dtype=np.float32)
        nearest = np.arange(len(points))[:, None], (rows @ columns.swapaxes(1, 2)).argmax(axis=-1)
        distances = np.vecdot(flat - centres[nearest], normals[nearest])
        return (distances - np.minimum(depths / 3, _THIGH_MARGIN)).reshape(points.shape[:-1])

    def solve_wrist_offsets(self, offsets: Array) -> Array:
        """Return the bone rotations [T, bones, 4] that translate the hands by `offsets` [T, 2, 3].

        Only the upper arms and forearms rotate. An offset that is out of reach is shortened.
        """
        shoulders, elbows, wrists = (self.points[:, indices] for indices in (SHOULDERS, ELBOWS, WRISTS))
        upper_arms, forearms, reaches = elbows - shoulders, wrists - elbows, wrists - shoulders
        upper_length, lower_length, reach = map(quat.length, (upper_arms, forearms, reaches))
        distance = quat.length(reaches + offsets).clip(
            np.minimum(reach, MIN_REACH), np.maximum(reach, MAX_REACH * (upper_length + lower_length))
        )
        direction = quat.normalize(reaches + offsets)
        # A straight arm has no elbow direction, so it bends as the joint does.
        backward = quat.rotate(self.canonical[:, SHOULDERS], -quat.Z) * quat.length(offsets)
        # An elbow swings outward as its hand crosses the body, so that the upper arm clears the chest.
        outward = _OUTWARD * np.vecdot(offsets, -_OUTWARD).clip(0)[..., None]
        poles = quat.reject(upper_arms + 0.1 * backward + outward, quat.normalize(reaches))
        poles = quat.normalize(quat.rotate(quat.from_two_vectors(reaches, direction), poles))
        axial = (upper_length**2 - lower_length**2 + distance**2) / (2 * np.maximum(distance, 1e-9))
        new_upper_arms = direction * axial + poles * np.sqrt(np.maximum(upper_length**2 - axial**2, 0))
        deltas = np.tile(quat.IDENTITY, (len(offsets), len(BONES), 1))
        deltas[:, ELBOWS] = quat.from_two_vectors(forearms, direction * distance - new_upper_arms)
        # The upper arm follows the forearm's swing, so that the elbow stays a hinge.
        swung = quat.rotate(deltas[:, ELBOWS], upper_arms)
        deltas[:, SHOULDERS] = quat.multiply(quat.from_two_vectors(swung, new_upper_arms), deltas[:, ELBOWS])
        return deltas

    def rotate_bones(self, deltas: Array) -> Array:
        """Return local rotations [T, J, 4] after the world-space bone rotations `deltas` [T, bones, 4]."""
        adapter = self.editor.adapter
        base_rotations = quat.append_row(self._world, adapter.upright)
        return NUMPY_ALGEBRA.compute_local_rotations(
            deltas, base_rotations, self.editor.drivers, adapter.tree.parents, None
        )


def measure_min_distances(first: Array, second: Array) -> Array:
    """Return the least distance [...] between the points `first` [..., N, 3] and `second` [..., M, 3]."""
    squared = np.vecdot(second, second)[..., None, :] - 2 * first @ second.swapaxes(-1, -2)
    return np.sqrt((squared.min(axis=-1) + np.vecdot(first, first)).min(axis=-1).clip(0))


def compute_ramp(values: Array, zero_at: float, one_at: float) -> Array:
    """Return a smoothstep of `values` that is 0 at `zero_at` and 1 at `one_at`."""
    return smoothstep(((values - zero_at) / (one_at - zero_at)).clip(0, 1))
