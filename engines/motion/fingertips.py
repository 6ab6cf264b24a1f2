"""Finds a rig's fingertips, from its end joints, its skin and its bone axes."""

from collections.abc import Iterable

import numpy as np

from engines.common.types import Array
from engines.motion import quaternion as quat

# Lengths of the distal bone, relative to the bone before it.
_MIN_LENGTH_RATIO, _DEFAULT_LENGTH_RATIO, _MAX_LENGTH_RATIO = 0.05, 0.85, 2
_MAX_SKIN_DEVIATION_COSINE = np.cos(np.radians(20))


def select_fingertip(candidates: Iterable[Array], previous_bone: Array) -> Array | None:
    """Return the first offset [3] in `candidates` whose length is plausible for `previous_bone` [3]."""
    previous_length = max(quat.length(previous_bone)[0], 1e-30)
    for tip in candidates:
        if _MIN_LENGTH_RATIO < quat.length(tip)[0] / previous_length <= _MAX_LENGTH_RATIO:
            return tip
    return None


def estimate_fingertip(previous_bone: Array, offset: Array | None, vertices: Array) -> Array:
    """Return the fingertip [3] of a finger with no usable end joint, in the distal joint's frame.

    The skeleton gives the direction and the skin the length, since joints are seldom centred in the skin.

    Args:
        previous_bone: [3], the vector from the previous finger joint, in the distal joint's frame.
        offset: [3], that vector in the previous joint's frame; None if there are joints between the two.
        vertices: [N, 3], the distal joint's skin in its frame. N is 0 if the rig has no skin.
    """
    bone = previous_bone
    if offset is not None:
        # If bones are aligned with a local axis, that axis gives the distal bone's direction at rest.
        length = quat.length(offset)[0]
        if np.abs(offset).max() > 0.99 * length and previous_bone @ offset > 0.5 * length**2:
            bone = offset
    if len(vertices):
        direction = _correct_direction(quat.normalize(bone), vertices)
        if (tip := select_fingertip([direction * max((vertices @ direction).max(), 0)], bone)) is not None:
            return tip
    return bone * _DEFAULT_LENGTH_RATIO


def _correct_direction(direction: Array, vertices: Array) -> Array:
    """Return `direction`, or the direction of `vertices` if they are modelled curled away from it.

    A skin that is only offset from the bone has its centre off `direction`, but its long axis along it.
    """
    centre_direction = quat.normalize(vertices.min(axis=0) + vertices.max(axis=0))
    distances = vertices @ centre_direction
    is_distal = distances > (distances.min() + distances.max()) / 2
    if is_distal.all() or not is_distal.any():
        return direction
    long_axis = quat.normalize(vertices[is_distal].mean(axis=0) - vertices[~is_distal].mean(axis=0))
    is_curled = max(centre_direction @ direction, long_axis @ direction) < _MAX_SKIN_DEVIATION_COSINE
    return centre_direction if is_curled else direction
