"""Joins letters into one sign, in which the hand stays up and holds each handshape."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from engines.common.easing import smoothstep
from engines.common.types import Array
from engines.evaluation.metrics import JointTrajectories
from engines.motion import humanoid
from engines.motion import quaternion as quat
from engines.motion.clip import Clip, Marker
from engines.motion.humanoid import SIDE_SIGN, SIDES
from engines.motion.rig import Rig
from engines.retarget.retargeter import retarget
from engines.synthesis.idle import compute_rest_pose
from engines.synthesis.letter import FPS, Letter
from engines.synthesis.orthography import WORD_BREAK
from engines.synthesis.pose_editor import EditablePose, get_pose_editor
from engines.synthesis.sign import Sign

LETTERS_PER_SECOND, MAX_LETTERS_PER_SECOND = 3, 5
_TRANSITION_FRAMES = 10
_HOLD_FRAMES = FPS // LETTERS_PER_SECOND - _TRANSITION_FRAMES
_PATH_HOLD_FRAMES, _WORD_BREAK_FRAMES, _BOUNCE_FRAMES = 4, 18, 12
# Between doubled letters, a left hand moves this far, in arm lengths, while its fingers relax this much.
_BOUNCE_OFFSET, _BOUNCE_RELAXATION = np.array([0.09, 0, 0.03]), 0.3
_STABILIZATION_FRACTION = 0.75
_MAX_STABILIZED_DISTANCE = (
    0.3  # In arm lengths. A letter that is farther from the others has its own location.
)


def spell_word(names: Sequence[str], letters: Mapping[str, Letter]) -> Sign:
    """Return the sign that spells `names` at `LETTERS_PER_SECOND`, on the first letter's rig.

    Each of `names` is `WORD_BREAK` or a key of `letters`. A "letter" marker starts each letter's hold.
    """
    first_clip = letters[names[0]].clip
    rig, rotations = first_clip.rig, _align_letters(letters, first_clip)
    poses: list[Array] = []
    markers = []
    for name in names:
        if name == WORD_BREAK:
            poses += poses[-1:] * _WORD_BREAK_FRAMES
            continue
        first_pose, *path = rotations[name]
        if not poses:
            poses.append(first_pose)
        elif not path and np.allclose(poses[-1], first_pose):
            poses += [*_build_bounce(rig, first_pose, letters[name].sides[0])]
        else:
            weights = smoothstep(np.linspace(0, 1, _TRANSITION_FRAMES + 1)[1:, None])
            poses += [*quat.slerp(poses[-1], first_pose, weights)]
        markers.append(Marker((len(poses) - 1) / FPS, "letter", name))
        if path:
            poses += [first_pose] * _PATH_HOLD_FRAMES + path + path[-1:] * _PATH_HOLD_FRAMES
        else:
            poses += [first_pose] * _HOLD_FRAMES
    clip = Clip(rig, FPS, np.array(poses), np.tile(first_clip.root[0], (len(poses), 1)), markers=markers)
    return Sign.from_range(clip, 0, len(clip) - 1)


def get_max_speed(sign: Sign) -> float:
    """Return the speed at which `sign` has `MAX_LETTERS_PER_SECOND`; infinity unless it is spelled."""
    is_spelled = sign.start < sign.end and any(marker.kind == "letter" for marker in sign.clip.markers)
    return MAX_LETTERS_PER_SECOND / LETTERS_PER_SECOND if is_spelled else math.inf


def _align_letters(letters: Mapping[str, Letter], first_clip: Clip) -> dict[str, Array]:
    """Return each letter's local rotations [T, J, 4] on the rig of `first_clip`, and with its trunk."""
    rig = first_clip.rig
    sides = {side for letter in letters.values() for side in letter.sides}
    signing_bones = [index for side in sides for index in humanoid.list_subtree_indices(side + "Shoulder")]
    is_signing_joint = np.isin(rig.owners, signing_bones)[:, None]
    rotations = {}
    for name, letter in letters.items():
        clip = letter.clip if letter.clip.rig.has_same_skeleton(rig) else retarget(letter.clip, rig)
        rotations[name] = np.where(is_signing_joint, clip.rotations, first_clip.rotations[0])
    return _stabilize_wrist(rig, rotations, sides.pop()) if len(sides) == 1 else rotations


def _stabilize_wrist(rig: Rig, rotations: dict[str, Array], side: str) -> dict[str, Array]:
    """Return `rotations` with the wrist on `side` moved towards its median, since separate takes differ.

    Each hand keeps its orientation, handshape and path. A letter at the head keeps its position too.
    """
    first_poses = np.array([poses[0] for poses in rotations.values()])
    trajectories = JointTrajectories(Clip(rig, FPS, first_poses, np.zeros((len(first_poses), 3))))
    wrists = trajectories.wrists[:, SIDES.index(side)]
    offsets = np.median(wrists, axis=0) - wrists
    is_stabilized = quat.length(offsets) < _MAX_STABILIZED_DISTANCE
    is_stabilized &= trajectories.is_far_from_head[:, SIDES.index(side), None]
    return {
        name: _translate_hand(rig, poses, side, offset)
        for (name, poses), offset in zip(
            rotations.items(), offsets * _STABILIZATION_FRACTION * is_stabilized, strict=True
        )
    }


def _build_bounce(rig: Rig, pose: Array, side: str) -> Array:
    """Return the poses [T, J, 4] in which the hand on `side` releases `pose` [J, 4] and forms it again."""
    weights = np.sin(np.linspace(0, np.pi, _BOUNCE_FRAMES + 1)[1:, None]) ** 2
    is_finger = np.isin(rig.owners, humanoid.get_indices(humanoid.list_hand_bones(side)[1:]))
    relaxed = quat.slerp(pose, compute_rest_pose(rig).rotations, weights * _BOUNCE_RELAXATION * is_finger)
    return _translate_hand(rig, relaxed, side, weights * _BOUNCE_OFFSET * [SIDE_SIGN[side], 1, 1])


def _translate_hand(rig: Rig, rotations: Array, side: str, offsets: Array) -> Array:
    """Return `rotations` [T, J, 4] with the hand on `side` moved by `offsets` [..., 3], in arm lengths."""
    both_offsets = np.zeros((len(rotations), len(SIDES), 3))
    both_offsets[:, SIDES.index(side)] = offsets
    poses = EditablePose(get_pose_editor(rig), rotations)
    return poses.rotate_bones(poses.solve_wrist_offsets(both_offsets))
