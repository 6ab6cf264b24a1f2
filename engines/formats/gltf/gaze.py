"""Converts gaze to and from the rotation of a VRMA's `lookAt` node.

The rotation is a yaw about Y (positive to the left) after a pitch about X (positive down), relative to
the head. It applies to both eyes.
"""

from collections.abc import Mapping

import numpy as np

from engines.common.types import Array
from engines.face.name_match import match_name
from engines.face.names import GAZE_PITCH, GAZE_YAW, VRM_AS_ARKIT
from engines.motion import quaternion as quat
from engines.motion.humanoid import INDEX
from engines.motion.rig import Rig

GAZE_PRESETS = ("lookLeft", "lookRight", "lookDown", "lookUp")
"""The VRM presets that a VRMA must express as `lookAt`, not as expressions."""
_MIN_EYE_RADIANS = np.radians(0.1)


def compute_look_at_rotations(rig: Rig, humanoid_rotations: Array, face: Mapping[str, Array]) -> Array | None:
    """Return `lookAt` rotations [T, 4], or None if there is no gaze.

    They follow the eye bones of `rig` in the canonical `humanoid_rotations` [T, bones, 4] if those move, and
    otherwise the gaze weights [T] in `face`.
    """
    eyes = [INDEX[eye] for eye in ("leftEye", "rightEye") if eye in rig.bones]
    world_to_head = quat.inverse(humanoid_rotations[:, [INDEX["head"]]])
    yaw = pitch = np.zeros(len(humanoid_rotations))
    if eyes:
        directions = quat.rotate(quat.multiply(world_to_head, humanoid_rotations[:, eyes]), quat.Z)
        yaw, pitch = _compute_yaw_and_pitch(directions.mean(axis=1))
    if np.abs([yaw, pitch]).max() < _MIN_EYE_RADIANS:
        if not (weights := _extract_gaze_weights(face)):
            return None
        left, right, down, up = (weights.get(preset, np.zeros(len(yaw))) for preset in GAZE_PRESETS)
        yaw, pitch = (left - right) * GAZE_YAW, (down - up) * GAZE_PITCH
    return quat.multiply(quat.from_axis_angle(quat.Y, yaw), quat.from_axis_angle(quat.X, pitch))


def add_gaze_weights(face: Mapping[str, Array], look_at_rotations: Array) -> dict[str, Array]:
    """Return `face` with VRM's gaze presets for `look_at_rotations` [T, 4], unless it has gaze weights."""
    if _extract_gaze_weights(face):
        return dict(face)
    yaw, pitch = _compute_yaw_and_pitch(quat.rotate(quat.normalize(look_at_rotations), quat.Z))
    weights = np.array([yaw / GAZE_YAW, -yaw / GAZE_YAW, pitch / GAZE_PITCH, -pitch / GAZE_PITCH])
    return {**face, **dict(zip(GAZE_PRESETS, weights.clip(0, 1), strict=True))}


def _compute_yaw_and_pitch(directions: Array) -> tuple[Array, Array]:
    x, y, z = directions.T
    return np.arctan2(x, z), np.arctan2(-y, np.hypot(x, z))


def _extract_gaze_weights(face: Mapping[str, Array]) -> dict[str, Array]:
    """Return non-zero weights [T] by gaze preset, from the names of any convention."""
    gaze_weights = {}
    for preset in GAZE_PRESETS:
        channels, by_convention = VRM_AS_ARKIT[preset], dict[str, Array]()
        for name, weights in face.items():
            if weights.any() and (meaning := match_name(name)) and meaning.weights.keys() & channels:
                gain = sum(meaning.weights.get(channel, 0) for channel in channels) / len(channels)
                by_convention[meaning.convention] = by_convention.get(meaning.convention, 0) + gain * weights
        if by_convention:
            gaze_weights[preset] = by_convention.get("VRM", next(iter(by_convention.values()))).clip(0, 1)
    return gaze_weights
