"""Quaternion [..., 4] (xyzw) and vector [..., 3] functions. Leading axes broadcast."""

import numpy as np
from numpy.typing import ArrayLike

from engines.common.types import Array

IDENTITY = np.array([0.0, 0.0, 0.0, 1.0])
X, Y, Z = np.eye(3)
_NEXT, _PREVIOUS = np.array([1, 2, 0]), np.array([2, 0, 1])
_CONJUGATE = np.array([-1.0, -1.0, -1.0, 1.0])


def _build_product_table() -> Array:
    """Return a table [4, 4, 4] whose entry [i, j] is the product of basis quaternions i and j."""
    table = np.zeros((4, 4, 4))
    table[3], table[:, 3] = np.eye(4), np.eye(4)
    for i in range(3):
        j, k = (i + 1) % 3, (i + 2) % 3
        table[i, i, 3], table[i, j, k], table[j, i, k] = -1, 1, -1
    return table


PRODUCT = _build_product_table()
# A product takes only eight multiplications (Howell and Lafon), of sums of each factor's components.
_SUMS = np.array([[1, 1, 1, 1], [1, -1, -1, 1], [-1, 1, -1, 1], [-1, -1, 1, 1]]).T
AS_LEFT, AS_RIGHT = (np.hstack([_SUMS, np.eye(4)[:, order]]) for order in ([3, 2, 0, 1], [3, 1, 2, 0]))
_TERMS = (AS_LEFT[:, None] * AS_RIGHT).reshape(16, 8)
FROM_TERMS = np.linalg.lstsq(_TERMS, PRODUCT.reshape(16, 4))[0].round(9)


def _multiply_by_matrix(rows: Array, matrix: Array) -> Array:
    """Return `rows @ matrix`. `dot` is a third faster on one frame, and far slower on a batch."""
    return rows.dot(matrix) if rows.ndim < 3 else rows @ matrix


def multiply(a: Array, b: Array) -> Array:
    """Return the product `a` `b`: the rotation `b`, followed by `a`."""
    # Four NumPy calls; written out by component it takes thirty.
    return _multiply_by_matrix(_multiply_by_matrix(a, AS_LEFT) * _multiply_by_matrix(b, AS_RIGHT), FROM_TERMS)


def inverse(q: Array) -> Array:
    """Return the conjugate of `q`, which is the inverse of a unit quaternion."""
    return q * _CONJUGATE


def length(v: Array) -> Array:
    """Return the norms [..., 1] of `v` along its last axis."""
    return np.sqrt(np.vecdot(v, v))[..., None]


def normalize(v: Array) -> Array:
    """Return `v` scaled to unit length along its last axis. A zero vector stays zero."""
    return v / np.maximum(length(v), 1e-30)


def reject(v: Array, unit: Array) -> Array:
    """Return the component of `v` perpendicular to the unit vector `unit`."""
    return v - unit * np.vecdot(v, unit)[..., None]


def cross(a: Array, b: Array) -> Array:
    """Return the cross product of `a` and `b`. `np.cross` takes ten times as long on one vector."""
    return a.take(_NEXT, -1) * b.take(_PREVIOUS, -1) - a.take(_PREVIOUS, -1) * b.take(_NEXT, -1)


def rotate(q: Array, v: Array) -> Array:
    """Return the vector `v` rotated by the unit quaternion `q`."""
    doubled_cross = 2 * cross(q[..., :3], v)
    return v + q[..., 3:] * doubled_cross + cross(q[..., :3], doubled_cross)


def from_axis_angle(axis: Array, radians: ArrayLike) -> Array:
    """Return the rotation by `radians` [...] about the unit vector `axis`."""
    half_angle = np.asarray(radians)[..., None] / 2
    vector = axis * np.sin(half_angle)
    return np.concatenate([vector, np.broadcast_to(np.cos(half_angle), (*vector.shape[:-1], 1))], axis=-1)


def from_rotation_vector(v: Array) -> Array:
    """Return the rotation about `v` by its length in radians."""
    return from_axis_angle(normalize(v), length(v)[..., 0])


def to_rotation_vector(q: Array) -> Array:
    """Return the axis of the unit quaternion `q`, scaled by its angle from 0 to π radians."""
    q = np.where(q[..., 3:] < 0, -q, q)
    return normalize(q[..., :3]) * 2 * np.arctan2(length(q[..., :3]), q[..., 3:])


def from_two_vectors(a: Array, b: Array) -> Array:
    """Return the shortest rotation from direction `a` to direction `b`."""
    a = normalize(a)
    halfway = a + normalize(b)
    is_opposite = length(halfway) < 1e-9
    if is_opposite.any():
        halfway = np.where(is_opposite, cross(a, np.eye(3)[np.abs(a).argmin(axis=-1)]), halfway)
    halfway = normalize(halfway)
    return np.concatenate([cross(a, halfway), np.vecdot(a, halfway)[..., None]], axis=-1)


def build_axes_matrix(x: Array, toward_z: Array) -> Array:
    """Return the rotation matrix [..., 3, 3] that maps +X to `x`, and +Z nearest to `toward_z`."""
    x = normalize(x)
    z = normalize(reject(toward_z, x))
    matrix = np.empty((*z.shape, 3))
    matrix[..., 0], matrix[..., 1], matrix[..., 2] = x, cross(z, x), z
    return matrix


def from_x_and_z_axes(x: Array, toward_z: Array) -> Array:
    """Return the rotation that maps +X to `x`, and +Z as near as possible to `toward_z`."""
    return from_matrix(build_axes_matrix(x, toward_z))


def to_matrix(q: Array) -> Array:
    """Return the rotation matrix [..., 3, 3] of `q`, for column vectors."""
    return rotate(q[..., None, :], np.eye(3)).swapaxes(-1, -2)


def _build_outer_product_table() -> Array:
    """Return [9, 16], the linear map from a rotation's flat matrix to the flat 4 q q^T - I."""
    m = np.eye(9).reshape(9, 3, 3)
    trace, outer = np.trace(m, axis1=1, axis2=2), np.empty((9, 4, 4))
    outer[:, :3, :3] = m + m.mT - trace[:, None, None] * np.eye(3)
    outer[:, 3, :3] = outer[:, :3, 3] = m[:, _PREVIOUS, _NEXT] - m[:, _NEXT, _PREVIOUS]
    outer[:, 3, 3] = trace
    return outer.reshape(9, 16)


_OUTER_FROM_MATRIX, _FLAT_IDENTITY = _build_outer_product_table(), np.eye(4).ravel()


def from_matrix(m: Array) -> Array:
    """Return the unit quaternion of the rotation matrix `m` [..., 3, 3]."""
    outer = m.reshape(-1, 9).dot(_OUTER_FROM_MATRIX) + _FLAT_IDENTITY
    # The row with the largest diagonal element is the best conditioned.
    rows = outer[:, ::5].argmax(axis=1) + np.arange(0, 4 * len(outer), 4)
    return normalize(outer.reshape(-1, 4).take(rows, axis=0)).reshape(*m.shape[:-2], 4)


def slerp(start: Array, end: Array, fraction: ArrayLike) -> Array:
    """Interpolate from `start` (`fraction` 0) to `end` (1) along the shortest arc."""
    fraction = np.asarray(fraction)[..., None]
    cosine = np.vecdot(start, end)[..., None]
    arc = np.arccos(np.minimum(np.abs(cosine), 1 - 1e-12))
    return normalize(np.sin((1 - fraction) * arc) * start + np.copysign(np.sin(fraction * arc), cosine) * end)


def compute_angle_degrees(a: Array, b: Array) -> Array:
    """Return the angle [...] between the rotations `a` and `b`, from 0 to 180 degrees."""
    difference = multiply(inverse(a), b)
    return np.degrees(2 * np.arctan2(length(difference[..., :3])[..., 0], np.abs(difference[..., 3])))


def append_row(rows: Array, row: Array) -> Array:
    """Return `rows` [..., N, K] with `row` [K] appended, so that index -1 selects a default value."""
    if rows.ndim == 2:
        return np.concatenate((rows, row[None]), 0)
    result = np.empty((*rows.shape[:-2], rows.shape[-2] + 1, len(row)))
    result[..., :-1, :] = rows
    result[..., -1, :] = row
    return result
