"""Letter clips as a capture has them, and measurements of spelled words."""

from dataclasses import replace

import numpy as np

from engines.common.easing import smoothstep
from engines.evaluation.metrics import JointTrajectories
from engines.motion import quaternion as quat
from engines.motion.adapter import HumanoidAdapter
from engines.motion.clip import Pose
from engines.motion.resting import ARMS_DOWN
from engines.procedural.asl_alphabet import generate_letter_clip
from engines.synthesis.utterance import GlossSpec


def build_letter_take(name, fps=60):
    """Return a clip that rises from rest, holds the generated letter `name`, and returns to rest."""
    letter = generate_letter_clip(name, fps)
    rest = HumanoidAdapter(letter.rig).from_humanoid(Pose(ARMS_DOWN, quat.Y)).rotations
    weights = np.pad(smoothstep(np.linspace(0, 1, fps // 2)), fps // 4, "edge")[:, None]
    first, last = letter.rotations[[0, -1]]
    rotations = np.concatenate(
        [quat.slerp(rest, first, weights), letter.rotations, quat.slerp(last, rest, weights)]
    )
    return replace(letter, rotations=rotations, root=np.tile(letter.root[0], (len(rotations), 1)))


def load_gloss(lexicon, gloss):
    """Return the sign that `lexicon` has for `gloss`."""
    return lexicon.load_sign(*lexicon.resolve_items([GlossSpec(gloss)]))


def compute_handshape_errors(clip, reference, side=1):
    """Return each frame's worst finger bone angle [T], in degrees, from the first frame of `reference`."""
    actual, expected = (JointTrajectories(c).finger_directions[:, side] for c in (clip, reference))
    return np.degrees(np.arccos(np.vecdot(actual, expected[0]).clip(-1, 1))).max(axis=(1, 2))


def list_letter_frames(sign):
    """Return the index of the frame at which each letter of `sign` is reached."""
    return [round(marker.time * sign.clip.fps) for marker in sign.clip.markers]
