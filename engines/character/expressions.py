"""The face's rest expression and ARKit's 52 blend shapes, as displacement fields in face coordinates."""

from typing import NamedTuple

import numpy as np

from engines.character.head import HEAD_CENTRE, convert_face_coordinates
from engines.character.meshing import compute_ramp
from engines.common.types import Array
from engines.motion import quaternion as quat

EYE_U, EYE_V, EYE_HALF_WIDTH = 0.04, -0.002, 0.02
MOUTH_V, MOUTH_HALF_WIDTH = -0.054, 0.029
BROW_V = 0.028
_JAW_PIVOT = HEAD_CENTRE + np.array([0, -0.02, -0.015])
_JAW_ROTATION = quat.from_axis_angle(quat.X, np.radians(14))
_JAW_TRANSLATIONS = {"jawForward": (0, 0, 0.008), "jawLeft": (0.009, 0, 0), "jawRight": (-0.009, 0, 0)}
_GAZE_OFFSETS = {
    "eyeLookIn": (-9, 0, 0),
    "eyeLookOut": (9, 0, 0),
    "eyeLookUp": (0, 6, 0),
    "eyeLookDown": (0, -7, 0),
}
# In millimetres: the middle of the upper and of the lower eyelid, above EYE_V.
_REST_EYELIDS = (12.5, -9)
_EYELIDS = {
    "eyeBlink": (-5.6, -5.2),
    "eyeWide": (17, -11),
    "eyeSquint": (9, -3.5),
    "eyeLookUp": (15.5, -8),
    "eyeLookDown": (6.5, -10),
    "cheekSquint": (12.5, -6),
    "browDown": (10.5, -9),
}
# Gaussian displacements of the left side, in millimetres: (centre u, v), (radius u, v), (u, v, height) and
# the lip that they are limited to. A name without a side suffix in ARKit gets both sides' displacements.
_CORNER, _LIPS = (28, -54), (9, -54)
_BUMPS: dict[str, list[tuple[tuple[float, float], tuple[float, float], tuple[float, float, float], str]]] = {
    "browDown": [((22, 29), (28, 14), (-3, -8, 1), "")],
    "browInnerUp": [((18, 31), (20, 19), (0, 9, 0), "")],
    "browOuterUp": [((52, 29), (25, 19), (0, 9, 0), "")],
    "cheekPuff": [((46, -48), (24, 22), (0, 0, 11), ""), (_LIPS, (16, 16), (0, 0, 2), "")],
    "cheekSquint": [((46, -28), (22, 13), (0, 3, 2.5), "")],
    "noseSneer": [((14, -31), (13, 13), (0, 4, 1), "")],
    "mouthSmile": [((33, -54), (18, 20), (6, 8, 0), ""), ((46, -32), (20, 16), (0, 0, 3), "")],
    "mouthFrown": [(_CORNER, (16, 18), (0, -9, 0), "")],
    "mouthDimple": [(_CORNER, (14, 14), (4, 0, -2), "")],
    "mouthStretch": [(_CORNER, (20, 18), (7, -4, 0), "")],
    "mouthPress": [((13, -48), (16, 5), (0, -1.5, -1), "upper"), ((13, -61), (16, 6), (0, 2, -1), "lower")],
    "mouthUpperUp": [((11, -52), (16, 14), (0, 5, 0.5), "upper")],
    "mouthLowerDown": [((11, -56), (16, 16), (0, -6, 0.5), "lower")],
    "mouthPucker": [((30, -54), (20, 24), (-12, -2, 2), ""), (_LIPS, (18, 15), (0, 0, 5), "")],
    "mouthFunnel": [
        ((30, -54), (20, 24), (-8, -2, 2), ""),
        (_LIPS, (18, 14), (0, 3, 4), "upper"),
        (_LIPS, (18, 16), (0, -4, 4), "lower"),
    ],
    "mouthRollUpper": [((9, -49), (18, 7), (0, -2, -2), "upper")],
    "mouthRollLower": [((9, -60), (18, 8), (0, 2.5, -2.2), "lower")],
    "mouthShrugUpper": [(_LIPS, (18, 14), (0, 2, 1.5), "upper")],
    "mouthShrugLower": [((9, -64), (20, 20), (0, 2, 2.2), "lower")],
    "mouth": [((0, -54), (42, 22), (10, 0, 0), "")],
}
_REST_SMILE_WEIGHT = 0.5


class FacePoints(NamedTuple):
    """Points in face coordinates, with the eyes and the mouth closed. Each array is [V]."""

    u: Array
    v: Array
    height: Array
    layer: str
    """What moves them: "skin", "iris", "jaw", "tongue", or "skull" for nothing."""


def compute_opening_profile(offsets: Array, half_width: float) -> Array:
    """Return an eye's or the mouth's opening at `offsets` from its middle: 1 there, 0 at a corner."""
    return np.clip(1 - (offsets / half_width) ** 2, 0, 1) ** 0.6


def pose_face_points(points: FacePoints, shape: str = "") -> Array:
    """Return the positions [V, 3] of `points` with the ARKit blend shape `shape` at 1; "" for none."""
    action = shape.removesuffix("Left").removesuffix("Right")
    signs = [1] if shape.endswith("Left") else [-1] if shape.endswith("Right") else [1, -1]
    offsets_mm = np.zeros((len(points.u), 3))
    for sign in (1, -1):
        side_action = action if sign in signs else ""
        offsets_mm += _displace_left_side(points._replace(u=sign * points.u), side_action) * [sign, 1, 1]
    positions = convert_face_coordinates(*(np.array(points[:3]) + offsets_mm.T / 1000))
    on_jaw = np.full(len(positions), float(points.layer in ("jaw", "tongue")))
    if points.layer == "skin":
        on_jaw = _weigh_lower_lip(points) * compute_ramp(np.abs(points.u), 0.15, 0.04)
    jaw_opening = quat.rotate(_JAW_ROTATION, positions - _JAW_PIVOT) + _JAW_PIVOT - positions
    if shape == "jawOpen":
        positions += on_jaw[:, None] * jaw_opening
    elif shape == "mouthClose" and points.layer == "skin":  # Closes the lips over an open jaw.
        positions += ((0.3 - on_jaw) * _compute_bump(points, (0, -54), (45, 20)))[:, None] * jaw_opening
    elif shape == "tongueOut" and points.layer == "tongue":
        positions += [0, -0.008, 0.025]
    return positions + on_jaw[:, None] * _JAW_TRANSLATIONS.get(shape, (0, 0, 0))


def _displace_left_side(points: FacePoints, action: str) -> Array:
    """Return the displacements [V, 3], in millimetres, of the left side's rest expression and `action`."""
    if points.layer == "iris":
        return np.outer(points.u > 0, _GAZE_OFFSETS.get(action, (0, 0, 0)))
    offsets = np.zeros((len(points.u), 3))
    if points.layer != "skin":
        return offsets
    lower_lip = _weigh_lower_lip(points)
    masks = {"": 1, "lower": lower_lip, "upper": 1 - lower_lip}
    for name, weight in (("mouthSmile", _REST_SMILE_WEIGHT), (action, 1)):
        for centre, radii, displacement, lip in _BUMPS.get(name, []):
            offsets += weight * np.outer(_compute_bump(points, centre, radii) * masks[lip], displacement)
    upper, lower = _EYELIDS.get(action, _REST_EYELIDS)
    above_eye = points.v - EYE_V
    eyelids = np.where(above_eye > 0, upper, lower) * np.clip(1 - np.abs(above_eye) / 0.024, 0, 1)
    profile = compute_opening_profile(points.u - EYE_U, EYE_HALF_WIDTH)
    offsets[:, 1] += eyelids * profile
    return offsets


def _compute_bump(points: FacePoints, centre_mm: tuple[float, float], radii_mm: tuple[float, float]) -> Array:
    return np.exp(-(((1000 * np.column_stack(points[:2]) - centre_mm) / radii_mm) ** 2).sum(axis=1))


def _weigh_lower_lip(points: FacePoints) -> Array:
    """Return weights [V] from 0 above the mouth to 1 below it. They are discontinuous between the lips."""
    profile, below_mouth = compute_opening_profile(points.u, MOUTH_HALF_WIDTH), MOUTH_V - points.v
    beside_mouth = np.where(
        below_mouth > 0, 0.3 + 0.7 * np.tanh(below_mouth / 0.025), 0.3 * np.exp(below_mouth / 0.012)
    )
    return profile * (below_mouth > 0) + (1 - profile) * beside_mouth
