"""The formulas that convert poses between a rig and the canonical humanoid.

They are written once. `PoseAlgebra` evaluates them with NumPy, and a subclass with PyTorch for the graphs.
Rotations are [..., rows, 4]. A row index equal to the row count selects the identity.
"""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from engines.motion import humanoid
from engines.motion import quaternion as quat

Values = Any
"""An array or a tensor."""

_ARMS = np.array([humanoid.get_indices(humanoid.list_arm_bones(side)[1:]) for side in humanoid.SIDES])
# From palm down, a forearm rotates half a circle one way and a little the other. Twist angles wrap
# opposite the middle of that range.
_MIDDLE_TWIST = np.radians(-70).item()


class PoseAlgebra:
    """`make_constant` converts an array to the type that the poses have."""

    namespace: Any = np

    def __init__(self, make_constant: Callable[[ArrayLike], Values] = np.asarray) -> None:
        bones, twist_frame = np.eye(len(humanoid.BONES)), quat.from_axis_angle(quat.X, -_MIDDLE_TWIST)
        self.conjugation = make_constant(quat.inverse(np.ones(4)))
        self.twist_parents = make_constant(bones[_ARMS[:, :2].ravel()])
        self.twist_children = make_constant(bones[_ARMS[:, 1:].ravel()])
        self.twist_frame = make_constant(quat.multiply(np.eye(4), twist_frame))
        self.twist_components = make_constant([1.0, 0, 0, 1])
        self.twist_phases = make_constant([0, 0, 0, np.pi / 2])

    def multiply(self, first: Values, second: Values) -> Values:
        """Return the quaternion product of `first` and `second`."""
        return quat.multiply(first, second)

    def take_rows(self, rotations: Values, indices: Values) -> Values:
        """Return `rotations[..., indices, :]`."""
        return rotations.take(indices, -2)

    def append_identity(self, rotations: Values) -> Values:
        """Return `rotations` with one more row, the identity."""
        return quat.append_row(rotations, quat.IDENTITY)

    def compose_rotations(self, local_rotations: Values, ancestor_tables: Iterable[Values]) -> Values:
        """Return world rotations [..., joints + 1, 4], by pointer jumping on a `Tree`'s ancestor tables."""
        rotations = self.append_identity(local_rotations)
        for ancestors in ancestor_tables:
            rotations = self.multiply(self.take_rows(rotations, ancestors), rotations)
        return rotations

    def compute_canonical_pose(
        self, world_rotations: Values, bone_joints: Values, inverse_t_pose: Values
    ) -> Values:
        """Return pose[b] = world[joint of b] t_pose[b]⁻¹, with both in canonical space."""
        return self.multiply(self.take_rows(world_rotations, bone_joints), inverse_t_pose)

    def compute_local_rotations(
        self,
        pose: Values,
        base_rotations: Values,
        drivers: Values,
        parents: Values,
        twist_gains: Values | None,
    ) -> Values:
        """Return local[j] = world[parent of j]⁻¹ world[j], for world[j] = pose[driver of j] twist[j] base[j].

        Args:
            pose: [..., bones, 4], each bone's world rotation away from the base pose.
            base_rotations: [..., joints + 1, 4], the base pose's world rotations in canonical space. The last
                row, the root's parent, is the rig's `upright`.
            drivers: [joints + 1], bone indices.
            parents: [joints], joint indices.
            twist_gains: [joints + 1, 4], the fraction of each elbow's and wrist's twist that a joint adds.
        """
        driving = self.take_rows(self.append_identity(pose), drivers)
        if twist_gains is not None:
            half_angles = twist_gains @ (self._measure_half_twists(pose) * self.twist_components)
            driving = self.multiply(driving, self.namespace.sin(half_angles + self.twist_phases))
        world = self.multiply(driving, base_rotations)
        return self.multiply(self.take_rows(world, parents) * self.conjugation, world[..., :-1, :])

    def _measure_half_twists(self, pose: Values) -> Values:
        """Return [..., 4, 1]: half the angle about X at the left elbow and wrist, and then at the right."""
        local = self.multiply(self.twist_parents @ pose * self.conjugation, self.twist_children @ pose)
        centred = local @ self.twist_frame
        return self.namespace.atan(centred[..., :1] / (centred[..., 3:] + 1e-7)) + _MIDDLE_TWIST / 2


NUMPY_ALGEBRA = PoseAlgebra()
