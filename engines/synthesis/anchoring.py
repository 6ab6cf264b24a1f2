"""Keeps a signer at the origin, facing forward, on the floor and in one stance.

The hips and legs are fixed. The bones above them keep their world rotations, less the signer's heading, so
the movement of the trunk and head and every contact of the hands is unchanged.
"""

import math
from dataclasses import replace

import numpy as np

from engines.common.types import Array
from engines.motion import humanoid
from engines.motion import quaternion as quat
from engines.motion.adapter import HumanoidAdapter
from engines.motion.clip import Clip, Pose
from engines.motion.rig import Rig

_MAX_TWIST = math.radians(25)  # The largest rotation of the source's hips that passes to the spine.
_HEADING_TIME_CONSTANT = 3.0  # In seconds.
_LEG_BONES = [bone for side in humanoid.SIDES for bone in humanoid.list_leg_bones(side)]


def select_stance_joints(rig: Rig) -> Array:
    """Return a mask [J] of the joints that anchoring fixes: the legs, the hips and all their ancestors."""
    is_fixed = np.isin(rig.owners, [-1, *humanoid.get_indices(_LEG_BONES)])
    # A 3ds Max biped's thighs are children of its first spine joint.
    pelvis = rig.tree.list_path_from_root(rig.get_bone_joint("leftUpperLeg"))
    if rig.get_bone_joint("upperChest") not in pelvis:  # Otherwise the trunk has no joint of its own.
        is_fixed |= np.isin(rig.owners, rig.owners[pelvis])
    return is_fixed


class _Stance:
    """The tables that fix the hips and legs of `rig`."""

    def __init__(self, rig: Rig) -> None:
        adapter = HumanoidAdapter(rig)
        self._rig, self._hips = rig, rig.bones["hips"]
        self._inverse_hips_t_pose = adapter.inverse_t_pose[0]
        self._is_fixed = select_stance_joints(rig)[:, None]
        self._fixed_rotations = adapter.t_pose[:-1]

    def measure_heading(self, rotations: Array) -> tuple[Array, Array]:
        """Return world rotations [..., J, 4] in canonical axes, and the hips' heading [...] in radians."""
        world = quat.multiply(self._rig.upright, self._rig.tree.compute_world_rotations(rotations))
        hips = quat.multiply(world[..., self._hips, :], self._inverse_hips_t_pose)
        return world, 2 * np.arctan2(hips[..., 1], hips[..., 3])

    def compute_rotations(self, world: Array, heading: Array | float, twist: Array | float) -> Array:
        """Return local rotations for `world`, whose hips face `heading`, of which `twist` is movement."""
        yaw = quat.from_axis_angle(quat.Y, _MAX_TWIST * np.tanh(twist / _MAX_TWIST) - heading)
        world = np.where(self._is_fixed, self._fixed_rotations, quat.multiply(yaw[..., None, :], world))
        parents = quat.append_row(world, self._rig.upright).take(self._rig.tree.parents, -2)
        return quat.multiply(quat.inverse(parents), world)


def anchor_clip(clip: Clip) -> Clip:
    """Return `clip` in place and in one stance, with its median heading as forward."""
    stance = _Stance(clip.rig)
    world, headings = stance.measure_heading(clip.rotations)
    headings = np.unwrap(headings)
    rotations = stance.compute_rotations(world, headings, headings - np.median(headings))
    return replace(clip, rotations=rotations, root=np.tile(clip.rig.standing_root, (len(clip), 1)))


class LiveAnchor:
    """Anchors a stream of poses on `rig`, with no delay. Forward follows the heading of recent frames."""

    def __init__(self, rig: Rig) -> None:
        self._stance, self._root = _Stance(rig), rig.standing_root
        self._forward: float | None = None

    def anchor_pose(self, pose: Pose, dt: float | None) -> Pose:
        """Return the local `pose` anchored. `dt` is the seconds since the last pose; None starts a take."""
        world, heading = self._stance.measure_heading(pose.rotations)
        twist = 0.0
        if dt is not None and self._forward is not None:
            twist = math.remainder(heading - self._forward, math.tau) * math.exp(-dt / _HEADING_TIME_CONSTANT)
            twist = min(max(twist, -_MAX_TWIST), _MAX_TWIST)
        self._forward = float(heading) - twist
        return Pose(self._stance.compute_rotations(world, heading, twist), self._root)
