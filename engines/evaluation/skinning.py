"""Linear blend skinning of a rig's own mesh, as an engine draws it."""

import numpy as np

from engines.common.types import Array
from engines.motion import quaternion as quat
from engines.motion.rig import Rig

_POINTS_PER_BLOCK = 500


def compute_joint_matrices(rig: Rig, rotations: Array) -> Array:
    """Return the skinning matrices [..., J, 4, 3] of `rig` for the local `rotations` [..., J, 4].

    They take a rest point (x, y, z, 1) of the mesh to its posed position, upright and relative to the hips.
    """
    world_rotations = quat.multiply(rig.upright, rig.tree.compute_world_rotations(rotations))
    positions = rig.tree.compute_positions(world_rotations, rig.offsets)
    linear = quat.to_matrix(quat.multiply(world_rotations, quat.inverse(rig.rest_world_rotations))).mT
    translations = positions - positions[..., [rig.bones["hips"]], :] - np.vecmat(rig.rest_positions, linear)
    return np.concatenate([linear, translations[..., None, :]], axis=-2)


class SkinnedPoints:
    """Rest `points` [N, 3] with their `joints` and normalised `weights` [N, influences].

    Consecutive points should have joints in common: each block of points is skinned by one matrix product.
    """

    def __init__(self, points: Array, joints: Array, weights: Array) -> None:
        self.points, self.joints, self.weights = points, joints, weights.astype(np.float32)
        self._blocks = []
        for start in range(0, len(points), _POINTS_PER_BLOCK):
            block = slice(start, start + _POINTS_PER_BLOCK)
            block_joints = np.unique(joints[block][weights[block] > 0])
            dense_weights = np.vecmat(weights[block], joints[block, :, None] == block_joints)
            homogeneous = np.column_stack([points[block], np.ones(len(dense_weights))])
            matrix = (dense_weights[:, :, None] * homogeneous[:, None]).reshape(len(homogeneous), -1)
            self._blocks.append((block, block_joints, matrix.T.astype(np.float32)))

    def compute_positions(self, joint_matrices: Array) -> Array:
        """Return the positions [3, T, N] for the float32 `joint_matrices` [T, J, 4, 3]."""
        columns = np.moveaxis(joint_matrices, -1, 0)
        positions = np.empty((3 * len(joint_matrices), len(self.points)), np.float32)
        for block, block_joints, matrix in self._blocks:
            np.matmul(
                columns[:, :, block_joints].reshape(len(positions), -1), matrix, out=positions[:, block]
            )
        return positions.reshape(3, len(joint_matrices), -1)
