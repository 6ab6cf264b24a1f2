"""Reference-free checks for what a viewer sees at once. A severity is 1 at the limit."""

import numpy as np

from engines.common.types import Array
from engines.motion import humanoid
from engines.motion import quaternion as quat
from engines.motion.humanoid import FINGERS, INDEX, SIDE_SIGN, SIDES

NOT_UPRIGHT, JUMP, JOINT_RANGE = "not upright", "jump", "joint range"
_MAX_TILT_DEGREES = 60
_MIN_JUMP_DISTANCE, _MAX_SPEED = 0.2, 12  # In arm lengths, and arm lengths per second.
_MIN_JUMP_DEGREES, _MAX_PALM_DEGREES_PER_SECOND = 60, 2000
_MAX_BEND_DEGREES = {"LowerArm": 160, "LowerLeg": 165, "Hand": 105, "neck": 80}
_MAX_FINGER_FLEXION_DEGREES, _MAX_FINGER_EXTENSION_DEGREES = 135, 40


def compute_severities(points: Array, arm_length: float, fps: float) -> dict[str, Array]:
    """Return severities [joints, T] by check, for `points` [T, points, 3] in the unit of `arm_length`."""
    named = {name: points[:, index] for name, index in INDEX.items()}
    return {
        NOT_UPRIGHT: _measure_degrees(named["head"] - named["hips"], quat.Y)[None] / _MAX_TILT_DEGREES,
        JUMP: _compute_jump_severity(named, arm_length, fps),
        JOINT_RANGE: _compute_range_severity(named),
    }


def _compute_jump_severity(points: dict[str, Array], arm_length: float, fps: float) -> Array:
    names = ["hips", "head", *(side + part for side in SIDES for part in ("LowerArm", "Hand"))]
    distances = quat.length(np.diff([points[name] for name in names], axis=1))[..., 0]
    palms = np.array([quat.from_x_and_z_axes(*_compute_palm_axes(points, side)) for side in SIDES])
    degrees = quat.compute_angle_degrees(palms[:, 1:], palms[:, :-1])
    max_distance = arm_length * max(_MIN_JUMP_DISTANCE, _MAX_SPEED / fps)
    max_degrees = max(_MIN_JUMP_DEGREES, _MAX_PALM_DEGREES_PER_SECOND / fps)
    return np.insert(np.vstack([distances / max_distance, degrees / max_degrees]), 0, 0, axis=1)


def _compute_range_severity(points: dict[str, Array]) -> Array:
    def measure_bend(joint: str, start: str, middle: str, end: str) -> Array:
        degrees = _measure_degrees(points[middle] - points[start], points[end] - points[middle])
        return degrees / _MAX_BEND_DEGREES[joint]

    severities = [measure_bend("neck", "chest", "neck", "head")]
    for side in SIDES:
        severities += [
            measure_bend("LowerArm", *humanoid.list_arm_bones(side)[1:]),
            measure_bend("LowerLeg", *humanoid.list_leg_bones(side)[:3]),
            measure_bend("Hand", side + "LowerArm", side + "Hand", side + "MiddleProximal"),
        ]
        flexion_axis = -SIDE_SIGN[side] * _compute_palm_axes(points, side)[1]
        for finger in FINGERS[1:]:
            first, second = np.diff([points[b] for b in humanoid.list_finger_bones(side, finger)], axis=0)
            is_flexed = np.vecdot(quat.cross(first, second), flexion_axis) > 0
            limits = np.where(is_flexed, _MAX_FINGER_FLEXION_DEGREES, _MAX_FINGER_EXTENSION_DEGREES)
            severities.append(_measure_degrees(first, second) / limits)
    return np.array(severities)


def _compute_palm_axes(points: dict[str, Array], side: str) -> tuple[Array, Array]:
    """Return the palm's length axis, toward the knuckles, and width axis, toward the index; each [T, 3]."""
    return (
        points[side + "MiddleProximal"] - points[side + "Hand"],
        points[side + "IndexProximal"] - points[side + "LittleProximal"],
    )


def _measure_degrees(first: Array, second: Array) -> Array:
    """Return the angle [T] between the vectors `first` and `second`; 0 if either is zero."""
    return np.degrees(np.arctan2(quat.length(quat.cross(first, second))[..., 0], np.vecdot(first, second)))
