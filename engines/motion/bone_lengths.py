"""Gives a skeleton the proportions in which its animation plays it."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from engines.common.types import Array
from engines.motion import quaternion as quat
from engines.motion.skin import Mesh

_MAX_SAMPLE_COUNT = 256
_MAX_DISPLACEMENT, _MIN_LENGTH_RATIO = 0.5, 0.01  # In arm lengths, and of the rest offset's length.
_SPREAD_PERCENTILE, _MIN_DISPLACEMENT_TO_SPREAD_RATIO = 90, 1.5


def fit_offsets(
    rest_offsets: Array, translations: Mapping[int, Array], arm_length: float, tolerance: float
) -> tuple[Array, dict[int, Array], list[int]]:
    """Split `translations`, parent-relative positions [T, 3] by joint index, into proportions and motion.

    A joint that is held more than `tolerance` from its row of `rest_offsets` [J, 3], by more than it moves,
    gets its median position as its offset. Return the offsets [J, 3], the valid `translations`, and the
    joints whose translations are invalid: zero, or over half of `arm_length` from the rest offset.
    """
    offsets, joints = rest_offsets.copy(), np.array([*translations], int)
    if not len(joints):
        return offsets, {}, []
    samples = np.stack([rows[:: -(-len(rows) // _MAX_SAMPLE_COUNT)] for rows in translations.values()], 1)
    medians = np.median(samples, axis=0)
    spreads = np.percentile(quat.length(samples - medians)[..., 0], _SPREAD_PERCENTILE, axis=0)
    displacements, lengths, rest_lengths = quat.length(
        np.array([medians - offsets[joints], medians, offsets[joints]])
    )[..., 0]
    is_valid = (displacements <= _MAX_DISPLACEMENT * arm_length) & (
        lengths >= _MIN_LENGTH_RATIO * rest_lengths
    )
    is_held = is_valid & (displacements > tolerance + _MIN_DISPLACEMENT_TO_SPREAD_RATIO * spreads)
    offsets[joints[is_held]] = medians[is_held]
    valid_translations = {joint: translations[joint] for joint in joints[is_valid].tolist()}
    return offsets, valid_translations, joints[~is_valid].tolist()


def deform_mesh(mesh: Mesh, scale: float, displacements: Array) -> Mesh:
    """Return `mesh` scaled about the origin, and then skinned with the joints' `displacements` [J, 3]."""
    weights = mesh.weights / np.maximum(mesh.weights.sum(axis=1, keepdims=True), 1e-30)
    vertices = mesh.vertices * scale + np.einsum("vi,vic->vc", weights, displacements[mesh.joints])
    return replace(mesh, vertices=vertices)
