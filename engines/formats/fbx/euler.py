"""FBX's Euler angles: degrees about X, Y and Z, applied about the fixed axes in a given order."""

import numpy as np

from engines.common.types import Array
from engines.formats.fbx.objects import Properties
from engines.motion import quaternion as quat

AxisOrder = tuple[int, int, int]
_ROTATION_ORDERS: tuple[AxisOrder, ...] = (
    *((0, 1, 2), (0, 2, 1), (1, 2, 0), (1, 0, 2), (2, 0, 1), (2, 1, 0)),
    (0, 1, 2),
)
"""By the value of the RotationOrder property. The last, spherical XYZ, is evaluated as XYZ."""


def uses_rotation_space(properties: Properties) -> bool:
    """Return whether a model's PreRotation, PostRotation and RotationOrder apply to its transform.

    They can be disabled, or define only the axes of the joint's limits, as MotionBuilder rigs do.
    """
    is_active = properties.get("RotationActive", [1])[0]
    return bool(is_active) and not properties.get("RotationSpaceForLimitOnly", [0])[0]


def get_rotation_order(properties: Properties) -> AxisOrder:
    """Return the axis order of the Lcl Rotation in a model's `properties`."""
    return _ROTATION_ORDERS[properties.get("RotationOrder", [0])[0] if uses_rotation_space(properties) else 0]


def convert_euler_to_quaternion(degrees: Array, order: AxisOrder = _ROTATION_ORDERS[0]) -> Array:
    """Return the rotations [T, 4] of the angles `degrees` [T, 3], or one row if all are zero."""
    if not degrees.any():
        return quat.IDENTITY[None]
    axis_rotations = quat.from_axis_angle(np.eye(3), np.radians(degrees))
    first, second, third = (axis_rotations[:, axis] for axis in order)
    return quat.multiply(third, quat.multiply(second, first))


def convert_quaternion_to_euler(rotations: Array, order: AxisOrder) -> Array:
    """Return the angles [T, 3] of `rotations` [T, 4], with the second of `order` within ±90 degrees."""
    (i, j, k), matrices, radians = order, quat.to_matrix(rotations), np.empty((len(rotations), 3))
    parity = 1 if j == (i + 1) % 3 else -1
    radians[:, k] = np.arctan2(parity * matrices[:, j, i], matrices[:, i, i])
    radians[:, j] = np.arctan2(-parity * matrices[:, k, i], np.hypot(matrices[:, j, i], matrices[:, i, i]))
    # The first angle is solved after undoing the third, so that the result is exact at gimbal lock.
    row = np.cos(radians[:, [k]]) * matrices[:, j] - parity * np.sin(radians[:, [k]]) * matrices[:, i]
    radians[:, i] = np.arctan2(-parity * row[:, k], row[:, j])
    return np.degrees(radians)
