"""The movement with which a signer begins an utterance whose first sign is still being read."""

from functools import cache

import numpy as np

from engines.motion import humanoid
from engines.motion import quaternion as quat
from engines.motion.clip import Clip
from engines.procedural.bodies import SIGNER, build_rig
from engines.synthesis.idle import compute_rest_pose
from engines.synthesis.pose_editor import EditablePose, get_pose_editor
from engines.synthesis.sign import Sign

_FPS, _FRAME_COUNT = 60, 24
_START_DEGREES, _END_DEGREES = 4.0, 25.0


@cache
def get_preparation_sign() -> Sign:
    """Return a slight lift of both forearms from rest, on a rig that no other sign has."""
    rig = build_rig(SIGNER).copy_for_streaming()
    rest = compute_rest_pose(rig)
    degrees = _START_DEGREES + (_END_DEGREES - _START_DEGREES) * np.sin(
        np.linspace(0, np.pi / 2, _FRAME_COUNT)
    )
    deltas = np.tile(quat.IDENTITY, (_FRAME_COUNT, len(humanoid.BONES), 1))
    forearms = [
        index for side in humanoid.SIDES for index in humanoid.list_subtree_indices(side + "LowerArm")
    ]
    deltas[:, forearms] = quat.from_axis_angle(-quat.X, np.radians(degrees))[:, None]
    poses = EditablePose(get_pose_editor(rig), np.tile(rest.rotations, (_FRAME_COUNT, 1, 1)))
    clip = Clip(rig, _FPS, poses.rotate_bones(deltas), np.tile(rest.root, (_FRAME_COUNT, 1)))
    return Sign.from_range(clip, 0, _FRAME_COUNT - 1)
