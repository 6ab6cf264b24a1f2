"""Converts poses between a rig's own joints and the canonical humanoid.

A canonical pose holds each bone's *world* rotation away from the T-pose, and the position of the
hips in hips heights. It is the same for every rig, so copying it is rest-aligned retargeting.
"""

import numpy as np

from engines.motion import quaternion as quat
from engines.motion.clip import Pose
from engines.motion.humanoid import BONES
from engines.motion.pose_algebra import NUMPY_ALGEBRA
from engines.motion.rig import Rig
from engines.motion.twist import assign_forearm_twist


class HumanoidAdapter:
    """One rig's tables for `PoseAlgebra`. Poses may have any leading shape.

    Args:
        spread_twist: distribute each hand's twist along its forearm in `from_humanoid`.
    """

    def __init__(self, rig: Rig, spread_twist: bool = False) -> None:
        self.tree, self.upright = rig.tree, rig.upright
        t_pose, is_owned = quat.multiply(rig.upright, rig.rest_world_rotations), rig.owners >= 0
        t_pose[is_owned] = quat.multiply(rig.body.rest_to_t_pose[rig.owners[is_owned]], t_pose[is_owned])
        self.t_pose = quat.append_row(t_pose, rig.upright)
        """[joints + 1, 4]: world rotations in canonical space. The last row is the root's parent."""
        self.bone_joints = np.array([rig.get_bone_joint(bone) for bone in BONES])
        self.inverse_t_pose = quat.inverse(t_pose[self.bone_joints])
        self.root_to_canonical = quat.to_matrix(rig.upright).T / rig.body.hips_height
        self.root_from_canonical = np.linalg.inv(self.root_to_canonical)
        self.drivers, self.twist_gains = np.append(rig.drivers, -1), None
        if spread_twist:
            self.drivers, self.twist_gains = assign_forearm_twist(rig)

    def to_humanoid(self, pose: Pose) -> Pose:
        """Return the canonical form of `pose`, which is on the rig."""
        world = quat.multiply(self.upright, self.tree.compute_world_rotations(pose.rotations))
        rotations = NUMPY_ALGEBRA.compute_canonical_pose(world, self.bone_joints, self.inverse_t_pose)
        return Pose(rotations, pose.root @ self.root_to_canonical)

    def from_humanoid(self, pose: Pose) -> Pose:
        """Return the canonical `pose` on the rig."""
        rotations = NUMPY_ALGEBRA.compute_local_rotations(
            pose.rotations, self.t_pose, self.drivers, self.tree.parents, self.twist_gains
        )
        return Pose(rotations, pose.root @ self.root_from_canonical)
