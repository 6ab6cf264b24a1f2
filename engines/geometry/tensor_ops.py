"""Vector and quaternion products, written as products with constant matrices.

These forms use only operators that TensorRT converts, and users' exported graphs contain them. Quaternions
are (x, y, z, w). A "table" is the coefficient array T of a bilinear map; see `Bilinear`.
"""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from engines.common.types import Array
from engines.motion import quaternion as quat


def create_constant(values: ArrayLike, dtype: torch.dtype = torch.float32) -> Tensor:
    """Return `values` as a buffer that moves with its module between devices but is not saved with the
    weights."""
    return nn.Buffer(torch.tensor(np.array(values), dtype=dtype), persistent=False)


def compute_dot(a: Tensor, b: Tensor) -> Tensor:
    """Return the dot products [..., 1] of `a` and `b` [..., n]."""
    return (a * b).sum(dim=-1, keepdim=True)


def compute_length(vectors: Tensor) -> Tensor:
    """Return the lengths [..., 1] of `vectors` [..., n], smoothed so that none is zero."""
    return (compute_dot(vectors, vectors) + 1e-7).sqrt()


def split_frames(state: Tensor, *tensors: Tensor) -> list[tuple[Tensor, ...]]:
    """Return each frame's part of `tensors` [frames * B, ...], where `state` has B rows.

    Training passes several frames; an exported graph has one.
    """
    if torch.compiler.is_exporting():
        return [tensors]
    return list(zip(*(tensor.split(len(state)) for tensor in tensors), strict=True))


class Bilinear(nn.Module):
    """The bilinear map out[k] = Σ a[i] b[j] T[i, j, k], summed over i and j, where T is `table`.

    It is evaluated as ((a S_a) * (b S_b)) C. The one-hot columns of S_a and S_b select the pairs (i, j) that
    have a nonzero coefficient, and the rows of C are those pairs' coefficients.
    """

    def __init__(self, table: Array) -> None:
        super().__init__()
        rows, columns = np.nonzero(table.any(axis=2))
        self.select_a = create_constant(np.eye(table.shape[0])[:, rows])
        self.select_b = create_constant(np.eye(table.shape[1])[:, columns])
        self.combine = create_constant(table[rows, columns])

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        """Return the map [..., k] of `a` [..., i] and `b` [..., j]."""
        return ((a @ self.select_a) * (b @ self.select_b)) @ self.combine


class VectorNormalizer(nn.Module):
    """Scales vectors of n = `size` components to length 1, as an RMS norm: v / sqrt(mean(v²) + ε) /
    sqrt(n)."""

    def __init__(self, size: int = 3) -> None:
        super().__init__()
        self.gain = create_constant(np.full(size, size**-0.5))

    def forward(self, vectors: Tensor) -> Tensor:
        """Return `vectors` [..., size] at unit length. A zero vector stays zero."""
        return vectors / (vectors.pow(2).mean(dim=-1, keepdim=True) + 1e-7).sqrt() * self.gain


class DirectionRotator(nn.Module):
    """Rotates a unit direction d toward a displacement p: normalize(d + p + max(-2 d·p, 0) d).

    The last term reflects a component of p that opposes d, so the rotation shrinks as p aligns with the bone.
    A limb that is extended therefore never overshoots, and one that is compressed bends further on the same
    side: an elbow cannot flip.
    """

    def __init__(self) -> None:
        super().__init__()
        self.negative_double_dot = create_constant(np.full((3, 3), -2.0))
        self.normalize = VectorNormalizer()

    def forward(self, directions: Tensor, displacement: Tensor) -> Tensor:
        """Return unit `directions` [..., 3], rotated toward `displacement` [..., 3]."""
        return self.normalize(
            directions
            + displacement
            + directions * ((directions * displacement) @ self.negative_double_dot).relu()
        )


class RotationAlgebra(nn.Module):
    """Operations on quaternions [..., 4] and vectors [..., 3]."""

    def __init__(self) -> None:
        super().__init__()
        self.multiply, self.normalize = Bilinear(quat.PRODUCT), VectorNormalizer(4)
        self.cross_and_dot = Bilinear(build_cross_and_dot_table())
        self.cross = Bilinear(build_cross_and_dot_table()[..., :3])
        self.identity = create_constant(quat.IDENTITY)

    def find_arc(self, start: Tensor, end: Tensor) -> Tensor:
        """Return the shortest rotation between the unit vectors `start` and `end`, not of unit length."""
        return self.cross_and_dot(start, end) + self.identity

    def rotate(self, rotations: Tensor, vectors: Tensor) -> Tensor:
        """Return `vectors` rotated by the unit quaternions `rotations`."""
        axis, w = rotations.split([3, 1], dim=-1)
        doubled = self.cross(axis, vectors) * 2
        return vectors + doubled * w + self.cross(axis, doubled)


def build_axes_table() -> Array:
    """Return the table [4, 4, 9] from (q, q) to the rotated axes q e q⁻¹, for e = X, Y and Z.

    It is upper triangular, so that each product q[i] q[j] is computed once.
    """
    table = np.einsum("acm,mbr,b->abcr", quat.PRODUCT[:, :3], quat.PRODUCT[..., :3], quat.inverse(np.ones(4)))
    table = table.reshape(4, 4, 9)
    upper = np.triu(np.ones((4, 4)), 1)[..., None]
    return (table + table.swapaxes(0, 1)) * upper + table * np.eye(4)[..., None]


def build_relative_table() -> Array:
    """Return the table [4, 4, 4] from unit quaternions (a, b) to a⁻¹ b."""
    return quat.PRODUCT * quat.inverse(np.ones(4))[:, None, None]


def build_quotient_table() -> Array:
    """Return the table [4, 4, 4] from unit quaternions (a, b) to a b⁻¹."""
    return quat.PRODUCT * quat.inverse(np.ones(4))[:, None]


def build_cross_and_dot_table() -> Array:
    """Return the table [3, 3, 4] from vectors (a, b) to (cross(a, b), a·b).

    For unit vectors, this plus the identity quaternion is the unnormalised shortest rotation from a to b.
    """
    return quat.PRODUCT[:3, :3] * [1, 1, 1, -1]
