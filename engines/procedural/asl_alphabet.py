"""A generated, right-handed ASL manual alphabet with the digits. No Deaf signer has reviewed it.

Letters are described for a left hand, as in `handshapes`, and mirrored.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from engines.common.easing import smoothstep
from engines.common.types import Array
from engines.motion import humanoid
from engines.motion import quaternion as quat
from engines.motion.adapter import HumanoidAdapter
from engines.motion.clip import Clip, Pose
from engines.motion.mirror import mirror_pose
from engines.motion.resting import ARMS_DOWN
from engines.motion.rig import Rig
from engines.procedural.arm_ik import solve_arm_ik
from engines.procedural.bodies import SIGNER, build_rig
from engines.procedural.handshapes import compute_finger_positions, compute_finger_rotations, solve_thumb

type _Vector = tuple[float, float, float]

# The flexion of a finger's three joints, in degrees.
_FINGER_DEGREES = {
    "|": (0, 0, 0),  # straight
    "f": (86, 104, 60),  # folded into a fist
    "a": (80, 105, 30),  # folded, with its pad flat on the palm
    "d": (65, 85, 45),  # folded loosely, under the thumb
    "m": (52, 88, 28),  # draped over the thumb
    "t": (48, 90, 45),  # arched over the thumb
    "c": (18, 45, 28),  # curved
    "o": (46, 60, 35),  # rounded, to meet the thumb
    "p": (58, 55, 30),  # bent further, to meet the thumb across the palm
    "e": (22, 100, 68),  # curled onto the thumb
    "x": (12, 80, 60),  # hooked
    "g": (35, 5, 0),  # pointing, parallel to the thumb
    "k": (45, 5, 0),  # leaning on the thumb
    "K": (58, 5, 0),  # leaning further, to hang from a level hand
    "r": (10, 0, 0),  # crossed in front
    "R": (-8, 16, 12),  # crossed behind
}
# The abduction of the four fingers towards the thumb, in degrees.
_TOGETHER, _SPREAD, _VEE, _CROSSED = (-3, 0, 3, 6), (12, 0, -11, -24), (11, -11, 0, 3), (-12, 13, 0, 3)


class _Thumb(NamedTuple):
    """The thumb's angles in degrees, from which its tip is moved to `offset` from `anchor`, if given."""

    degrees: tuple[float, float, float, float]
    anchor: tuple[int, int] | None = None
    """A finger (1 is the index finger) and one of its points (0 is the knuckle and 3 the tip)."""
    offset: _Vector = (0, 0, 0)
    """In hand lengths."""


def _touch_fingertip(finger: int) -> _Thumb:
    return _Thumb((-20, 48, 15, 20), (finger, 3), (-0.015, -0.01, 0))


def _tuck_thumb(finger: int, offset: _Vector) -> _Thumb:
    return _Thumb((-35, 30, 25, 15), (finger, 0), offset)


_OUT = _Thumb((15, 5, -5, -10))
_OVER_FIST = _Thumb((-25, 52, 30, 30), (2, 2), (0.11, -0.15, -0.05))
_OVER_RING = _Thumb((-30, 45, 30, 25), (3, 2), (0.02, -0.12, -0.01))
_ACROSS_PALM = _Thumb((-40, 40, 35, 20), (3, 0), (-0.02, -0.19, 0))
_BETWEEN = _Thumb((-35, 25, 5, 0), (2, 1), (0.05, 0.02, 0.05))
_PARALLEL = _Thumb((-28, 40, 0, 0))


class _Placement(NamedTuple):
    """The directions of the hand and the palm, and the wrist's offset in metres, in chest space."""

    hand_direction: _Vector
    palm_direction: _Vector
    wrist_offset: _Vector = (0, 0, 0)


_FORWARD = _Placement((-0.05, 1, 0.15), (-0.15, 0, 1))
_ANGLED = _Placement((-0.05, 1, 0.2), (-0.8, 0, 0.9))
_POINTING_ACROSS = _Placement((-0.75, 0.3, 0.6), (-0.6, 0, -0.8), (0, -0.03, 0))
_LEVEL_ACROSS = _Placement((-0.9, 0.1, 0.42), (-0.4, 0, -0.9), (0, -0.03, 0))
_LEVEL_DOWN = _Placement((-0.6, -0.15, 0.8), (0, -1, 0), (0, 0.01, 0))
_POINTING_DOWN = _Placement((-0.4, -0.55, 0.75), (0, -0.8, -0.6), (0, 0.02, 0))
_TRACING = _Placement((-0.05, 0.6, 0.8), (0, -0.8, 0.6))
_J_PATH = (
    _FORWARD,
    _Placement((-0.25, 0.55, 0.8), (-0.5, -0.7, 0.4), (0.01, -0.035, 0.01)),
    _Placement((-0.3, 0.3, 0.9), (-0.95, 0, -0.3), (0, -0.06, 0.01)),
    _Placement((-0.5, 0.6, 0.6), (-0.3, 0.5, -0.8), (-0.03, -0.04, 0)),
)
# A right-handed signer draws Z as they read it, so the first stroke moves outwards.
_Z_PATH = tuple(_TRACING._replace(wrist_offset=(x, y, 0)) for y in (0.04, -0.05) for x in (-0.045, 0.055))


class _LetterForm(NamedTuple):
    fingers: str
    thumb: _Thumb
    abduction: tuple[int, int, int, int] = _TOGETHER
    placements: tuple[_Placement, ...] = (_FORWARD,)


_FORMS = {
    "A": _LetterForm("aaaa", _Thumb((-25, 14, 5, -8), (1, 0), (0.16, -0.14, 0.1))),
    "B": _LetterForm("||||", _ACROSS_PALM),
    "C": _LetterForm("cccc", _Thumb((-30, 52, 5, 20)), placements=(_ANGLED,)),
    "D": _LetterForm("|ooo", _touch_fingertip(2)),
    "E": _LetterForm("eeee", _Thumb((-40, 40, 35, 30), (3, 3), (-0.07, -0.03, 0))),
    "F": _LetterForm("o|||", _touch_fingertip(1), (0, 2, -9, -20)),
    "G": _LetterForm("gfff", _PARALLEL, placements=(_POINTING_ACROSS,)),
    "H": _LetterForm("||dd", _OVER_RING, placements=(_LEVEL_ACROSS,)),
    "I": _LetterForm("fff|", _OVER_FIST, (-3, 0, 3, -5)),
    "J": _LetterForm("fff|", _OVER_FIST, (-3, 0, 3, -5), _J_PATH),
    "K": _LetterForm("|kff", _BETWEEN, (4, -4, 0, 3)),
    "L": _LetterForm("|fff", _OUT, (0, 0, 3, 6)),
    "M": _LetterForm("mmmf", _tuck_thumb(4, (0.08, -0.22, 0.04))),
    "N": _LetterForm("mmff", _tuck_thumb(3, (0.11, -0.24, 0.04))),
    "O": _LetterForm(
        "oooo", _Thumb((-20, 48, 15, 20), (1, 3), (-0.015, -0.01, -0.02)), placements=(_ANGLED,)
    ),
    "P": _LetterForm("|Kff", _BETWEEN, (4, -4, 0, 3), (_LEVEL_DOWN,)),
    "Q": _LetterForm("gfff", _PARALLEL, placements=(_POINTING_DOWN,)),
    "R": _LetterForm("rRdd", _OVER_RING, _CROSSED),
    "S": _LetterForm("ffff", _OVER_FIST),
    "T": _LetterForm("tfff", _tuck_thumb(2, (0.17, -0.21, 0.03)), (3, 0, 3, 6)),
    "U": _LetterForm("||dd", _OVER_RING),
    "V": _LetterForm("||dd", _OVER_RING, _VEE),
    "W": _LetterForm("|||d", _Thumb((-35, 45, 30, 20), (4, 3), (0.02, -0.07, 0.02)), (13, 0, -13, 14)),
    "X": _LetterForm("xfff", _OVER_FIST),
    "Y": _LetterForm("fff|", _OUT, (-3, 0, 3, -24)),
    "Z": _LetterForm("|fff", _OVER_FIST, placements=_Z_PATH),
    "1": _LetterForm("|fff", _OVER_FIST),
    "3": _LetterForm("||ff", _OUT, _VEE),
    "4": _LetterForm("||||", _ACROSS_PALM, _SPREAD),
    "5": _LetterForm("||||", _OUT, _SPREAD),
    "6": _LetterForm("|||p", _touch_fingertip(4), (13, 0, -13, 16)),
    "7": _LetterForm("||p|", _touch_fingertip(3), (12, 0, 6, -20)),
    "8": _LetterForm("|p||", _touch_fingertip(2), (12, 0, -9, -22)),
}
_FORMS |= {"0": _FORMS["O"], "2": _FORMS["V"], "9": _FORMS["F"]}
NAMES = frozenset(_FORMS)
_WRIST_FROM_SHOULDER, _ELBOW_POLE = np.array([0.02, -0.06, 0.26]), np.array([0.3, -1.0, -0.1])
_PATH_SECONDS = {"J": 0.45, "Z": 0.65}


def generate_letter_clip(name: str, fps: float) -> Clip:
    """Return the letter or digit `name`, one of `NAMES`: a single frame, or a path at `fps` for J and Z."""
    form, rig = _FORMS[name], get_signer_rig()
    palms, wrists = _sample_placements(name, fps)
    upper_arms, forearms = solve_arm_ik(rig.body, wrists, _ELBOW_POLE, palms)
    fingers = compute_finger_rotations(_solve_handshape(form, rig)).reshape(-1, 4)
    rotations = np.tile(ARMS_DOWN, (len(palms), 1, 1))
    arm_indices = humanoid.get_indices(humanoid.list_arm_bones("left")[1:])
    rotations[:, arm_indices] = np.stack([upper_arms, forearms, palms], axis=1)
    finger_indices = humanoid.get_indices(humanoid.list_hand_bones("left")[1:])
    rotations[:, finger_indices] = quat.multiply(palms[:, None], fingers)
    pose = mirror_pose(Pose(rotations, np.tile(quat.Y, (len(palms), 1))))
    return Clip(rig, fps, *HumanoidAdapter(rig).from_humanoid(pose))


@cache
def get_signer_rig() -> Rig:
    """Return the rig that the letters are on."""
    return build_rig(SIGNER).copy_for_streaming()


def _solve_handshape(form: _LetterForm, rig: Rig) -> Array:
    """Return the angles [5, 4] of `form` on the hand of `rig`, in radians."""
    fingers = [
        (angle, *_FINGER_DEGREES[code]) for angle, code in zip(form.abduction, form.fingers, strict=True)
    ]
    handshape = np.radians([form.thumb.degrees, *fingers])
    if form.thumb.anchor is None:
        return handshape
    anchor = compute_finger_positions(rig.body, handshape)[form.thumb.anchor]
    return solve_thumb(rig.body, handshape, anchor + np.multiply(form.thumb.offset, rig.body.hand_length))


def _sample_placements(name: str, fps: float) -> tuple[Array, Array]:
    """Return each frame's palm rotation [T, 4] and wrist position [T, 3] relative to the shoulder."""
    directions, normals, offsets = np.array(_FORMS[name].placements, float).swapaxes(0, 1)
    palms = quat.from_x_and_z_axes(directions, np.cross(normals, directions))
    if name not in _PATH_SECONDS:
        return palms, _WRIST_FROM_SHOULDER + offsets
    stroke_count = len(palms) - 1
    progress = np.linspace(0, 1, round(_PATH_SECONDS[name] * fps) + 1)
    positions = stroke_count * (smoothstep(progress) if name == "J" else progress)
    indices = np.minimum(positions.astype(int), stroke_count - 1)
    # J is one curve, and Z stops at each corner.
    weights = positions - indices if name == "J" else smoothstep(positions - indices)
    offsets = offsets[indices] + np.diff(offsets, axis=0)[indices] * weights[:, None]
    return quat.slerp(palms[indices], palms[indices + 1], weights), _WRIST_FROM_SHOULDER + offsets
