"""Lists the motion in a file that retargeting does not carry over to an avatar."""

from collections.abc import Mapping

import numpy as np

from engines.common.types import Array
from engines.motion import humanoid
from engines.motion import quaternion as quat
from engines.motion.clip import Clip

_MAX_UNREPORTED_RESIDUAL_METRES, _MAX_UNREPORTED_METRES, _MAX_UNREPORTED_DEGREES = 0.002, 0.005, 5
_FACE_BONES = humanoid.get_indices(["head", "leftEye", "rightEye", "jaw"])
_TRUNK_BONES = humanoid.get_indices([*humanoid.SPINE[:-1]])
_LEG_BONES = [bone for side in humanoid.SIDES for bone in humanoid.list_leg_bones(side)]


def list_ignored_motion(
    clip: Clip, translations: Mapping[int, Array], residuals: Mapping[str, float]
) -> dict[str, list[str]]:
    """Return names by category, for the arguments and the results of `fit_rigid_motion`.

    Extra joints on the limbs are omitted: they are twist and corrective joints, which follow the bones.
    """
    rig = clip.rig

    def is_translated(joint: int) -> bool:
        extent = np.ptp(translations[joint], axis=0).max() if joint in translations else 0
        return bool(extent * rig.metres_per_unit > _MAX_UNREPORTED_METRES)

    def is_rotated(joint: int) -> bool:
        degrees = quat.compute_angle_degrees(clip.rotations[:, joint], clip.rotations[:1, joint])
        return bool(degrees.max(initial=0) > _MAX_UNREPORTED_DEGREES)

    def list_moving_joints(owners: list[int]) -> list[str]:
        joints = {*np.flatnonzero(np.isin(rig.owners, owners)).tolist()} - played_joints
        return [rig.names[joint] for joint in sorted(joints) if is_translated(joint) or is_rotated(joint)]

    played_joints = {*rig.bones.values()}
    for joint in reversed(range(len(rig))):
        if joint in played_joints:
            played_joints.add(rig.parents[joint])
    leg_joints = [rig.bones[bone] for bone in _LEG_BONES if bone in rig.bones]
    return {
        "face joints": list_moving_joints(_FACE_BONES),
        "extra joints": list_moving_joints(_TRUNK_BONES),
        "translation of leg joints": [rig.names[joint] for joint in leg_joints if is_translated(joint)],
        "displacement beyond the bones' reach": [
            f"{point} {metres * 1000:.0f} mm"
            for point in sorted(residuals, key=residuals.__getitem__, reverse=True)
            if (metres := residuals[point] * rig.metres_per_unit) > _MAX_UNREPORTED_RESIDUAL_METRES
        ],
    }
