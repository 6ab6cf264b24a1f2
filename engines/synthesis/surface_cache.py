"""Shares one fitted body surface among the clips of a corpus, each of which embeds the signer's mesh."""

from collections import deque
from functools import cache
from typing import NamedTuple

import numpy as np

from engines.common.types import Array
from engines.face.anatomy import EYE_DISTANCE_MM
from engines.motion.face_anchors import FaceEvidence
from engines.motion.rig import Rig
from engines.motion.surface import Surface
from engines.motion.surface_fit import fit_surface

_MAX_SURFACE_COUNT = 4
_TOLERANCE = 1e-5  # In body heights, and as a skinning weight.


class _FittedSurface(NamedTuple):
    inputs: list[Array]
    landmarks: Array | None
    """None if the fit did not read the blend shapes. An equal fit would not either, and reading is slow."""
    surface: Surface


_recent_fits: deque[_FittedSurface] = deque(maxlen=_MAX_SURFACE_COUNT)


def reuse_fitted_surface(rig: Rig) -> None:
    """Set `rig.surface` to that of a recent rig with the same skin, body and face, or fit and remember it."""
    if rig.mesh is None or "surface" in vars(rig) or (skin := rig.skin) is None:
        return
    face = rig.face_evidence
    face = face._replace(find_landmarks=(find_landmarks := cache(face.find_landmarks)))
    lengths = (skin.vertices, rig.body.offsets, np.reshape(face.eye_joints, (-1, 3)) - face.hips)
    inputs = [np.log([skin.height]), skin.triangles, skin.weights, *(part / skin.height for part in lengths)]
    for fit in _recent_fits:
        if all(map(_are_close, inputs, fit.inputs, strict=True)) and (
            fit.landmarks is None or _are_close(_describe_landmarks(face, skin.height), fit.landmarks)
        ):
            rig.surface = fit.surface
            return
    rig.surface = fit_surface(skin, rig.body, face)
    landmarks = _describe_landmarks(face, skin.height) if find_landmarks.cache_info().currsize else None
    _recent_fits.append(_FittedSurface(inputs, landmarks, rig.surface))


def _describe_landmarks(face: FaceEvidence, height: float) -> Array:
    """Return what the fit uses of the blend shapes, with lengths over `height`; nothing if there are none."""
    if (landmarks := face.find_landmarks()) is None:
        return np.zeros(0)
    lengths = np.r_[
        landmarks.origin - face.hips,
        np.divide([EYE_DISTANCE_MM, landmarks.mouth_drop_mm], landmarks.millimetres_per_unit),
    ]
    return np.append(lengths / height, landmarks.jaw_weights is None)


def _are_close(first: Array, second: Array) -> bool:
    return first.shape == second.shape and np.allclose(first, second, rtol=0, atol=_TOLERANCE)
