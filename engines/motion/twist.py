"""Distributes a hand's twist along its forearm, so that the skin at the wrist does not collapse."""

import numpy as np

from engines.common.types import Array
from engines.motion import quaternion as quat
from engines.motion.humanoid import INDEX, SIDES
from engines.motion.rig import Rig

_MAX_AXIS_DISTANCE, _MAX_AXIS_DISTANCE_IN_CHAIN = 0.08, 0.01  # in forearm lengths


def assign_forearm_twist(rig: Rig) -> tuple[Array, Array]:
    """Return the `drivers` and `twist_gains` of `PoseAlgebra.compute_local_rotations`.

    With twist joints, each takes its fraction of the distance to the wrist, and the elbow is a hinge.
    Without any, the forearm takes half of the hand's twist. Other joints follow their parents rigidly.
    """
    drivers, gains = np.append(rig.drivers, -1), np.zeros((len(rig) + 1, len(SIDES), 2))
    for side_index, side in enumerate(SIDES):
        fractions = _measure_axis_fractions(rig, side)
        has_twist_joints = max(fractions.values(), default=0) > 0.25
        for joint in np.flatnonzero(rig.owners == INDEX[side + "LowerArm"]).tolist():
            if has_twist_joints and joint in fractions:
                gains[joint, side_index] = fractions[joint] - 1, fractions[joint]
            elif joint == rig.bones[side + "LowerArm"]:
                gains[joint, side_index] = 0, 0.5
            else:
                drivers[joint], gains[joint] = drivers[rig.parents[joint]], gains[rig.parents[joint]]
    return drivers, gains.reshape(-1, 4)


def _measure_axis_fractions(rig: Rig, side: str) -> dict[int, float]:
    """Return the position of each joint on the forearm's axis, from 0 at the elbow to 1 at the wrist."""
    elbow, wrist = (rig.bones[side + part] for part in ("LowerArm", "Hand"))
    axis = rig.rest_positions[wrist] - rig.rest_positions[elbow]
    joints = np.flatnonzero(rig.owners == rig.owners[elbow])
    positions = (rig.rest_positions[joints] - rig.rest_positions[elbow]) / quat.length(axis)
    fractions = positions @ quat.normalize(axis)
    distances = quat.length(quat.reject(positions, quat.normalize(axis)))[:, 0]
    # Twisting an ancestor of the hand that is off the axis would move the hand.
    is_in_chain = np.isin(joints, rig.tree.list_path_from_root(wrist))
    if (distances[is_in_chain] > _MAX_AXIS_DISTANCE_IN_CHAIN).any():
        return {elbow: 0.0}
    is_on_axis = (distances < _MAX_AXIS_DISTANCE) & (fractions > -0.01) & (fractions < 1.05)
    return dict(zip(joints[is_on_axis].tolist(), fractions[is_on_axis].clip(0, 1).tolist(), strict=True))
