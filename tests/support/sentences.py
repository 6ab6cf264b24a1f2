"""Generated signs with known contacts, and sentences played from them."""

from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from engines.evaluation.metrics import JointTrajectories
from engines.motion import quaternion as quat
from engines.motion.clip import Clip
from engines.motion.humanoid import INDEX
from engines.procedural.bodies import SIGNER, build_rig
from engines.procedural.signing import generate_clip
from engines.synthesis.cues import build_cues
from engines.synthesis.sequencer import Sequencer
from engines.synthesis.sign import Sign
from engines.synthesis.utterance import UtteranceSpec, normalize_items

RIG = build_rig(SIGNER)
"""In metres and canonical axes."""
_SEEDS = {"ONE-HAND": 6, "HANDS-TOUCH": 15, "HEAD-TOUCH": 7, "TWO-HANDS": 2}


@cache
def get_clip(gloss):
    """Return the generated clip on `RIG` that `gloss` describes."""
    return generate_clip(RIG, _SEEDS[gloss], sign_count=1)


@cache
def get_sign(gloss):
    """Return the sign of `get_clip(gloss)`."""
    return Sign.from_clip(get_clip(gloss))


def move_clip(clip, heading_degrees, offset=(0, 0, 0)):
    """Return `clip`, on `RIG`, turned by `heading_degrees` (a number or [T]) and translated by `offset`."""
    rotations = clip.rotations.copy()
    rotations[:, 0] = quat.multiply(
        quat.from_axis_angle(quat.Y, np.radians(heading_degrees)), rotations[:, 0]
    )
    return replace(clip, rotations=rotations, root=clip.root + offset)


class PlayedSentence(NamedTuple):
    """The frames of a sentence at 60 fps."""

    trajectories: JointTrajectories
    faces: list[dict[str, float]]
    marker_frames: dict[str, list[int]]
    """By the marker's kind."""

    def get_weights(self, name):
        """Return the curve [T] of the blend shape `name`."""
        return np.array([face.get(name, 0) for face in self.faces])

    def get_angles(self, bone):
        """Return the world rotation [T, 3] of `bone` as a rotation vector in degrees."""
        rotations = self.trajectories.rotations[:, INDEX[bone]]
        return np.degrees(2 * np.arcsin(rotations[:, :3] * np.sign(rotations[:, 3:])))

    def get_sign_frames(self, index, frame_count=25):
        """Return the slice of the first `frame_count` frames after gloss marker `index`."""
        return slice(start := self.marker_frames["gloss"][index], start + frame_count)


def play_cues(cues, rig=RIG):
    """Return the frames of `cues` on `rig`."""
    sequencer, frames, marker_frames = Sequencer(rig), [], {}
    sequencer.queued_cues += cues
    while sequencer.is_busy:
        frames.append(sequencer.advance(1 / 60))
        for marker in frames[-1].markers:
            marker_frames.setdefault(marker.kind, []).append(len(frames) - 1)
    clip = Clip(rig, 60, *map(np.array, zip(*(frame.pose for frame in frames), strict=True)))
    return PlayedSentence(JointTrajectories(clip), [frame.face for frame in frames], marker_frames)


def build_sentence_cues(glosses, spans=(), signs=None):
    """Return the cues of a `play` message's `glosses` and `spans`. `signs` replaces those of `get_sign`."""
    utterance = UtteranceSpec.from_values(glosses, spans)
    items = normalize_items(utterance.glosses, utterance.spans)
    return build_cues(items, signs or [get_sign(item.gloss) for item in items if item.gloss], utterance.spans)


def play_sentence(glosses, spans=(), signs=None):
    """Return the frames of `build_sentence_cues` on `RIG`."""
    return play_cues(build_sentence_cues(glosses, spans, signs))
