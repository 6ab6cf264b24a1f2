"""Non-manual grammar: the brows, head, trunk, gaze and mouth, on top of a sign's own pose and face."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from engines.common.types import Array
from engines.face.conventions import OCULUS_VISEMES
from engines.face.name_match import get_viseme, match_name
from engines.face.names import VRM_AS_ARKIT
from engines.motion import humanoid
from engines.motion import quaternion as quat
from engines.motion.body import T_POSE
from engines.motion.humanoid import INDEX
from engines.synthesis.idle import BLINK_NAMES
from engines.synthesis.pose_editor import EditablePose, PoseEditor, compute_ramp, measure_min_distances
from engines.synthesis.sign import Sign
from engines.synthesis.utterance import GrammarSpan

_SHAKE_DEGREES, _SHAKE_HERTZ = 13.0, 2.2
_NOD_DEGREES, _NOD_HERTZ = 8.0, 2.0
_GAZE_WEIGHT, _GAZE_HEAD_DEGREES = 0.7, 9.0
_TRUNK_SHIFTS = {
    "left": {"trunk_yaw": 14.0, "trunk_roll": -5.0},
    "right": {"trunk_yaw": -14.0, "trunk_roll": 5.0},
    "forward": {"trunk_pitch": 9.0},
    "back": {"trunk_pitch": -7.0},
}
_GAZE_DIRECTIONS = {
    "left": {"gaze_left": 1.0, "gaze_up": 0.0},
    "right": {"gaze_left": -1.0, "gaze_up": 0.0},
    "up": {"gaze_left": 0.0, "gaze_up": 1.0},
    "down": {"gaze_left": 0.0, "gaze_up": -1.0},
}
_VISEME_NAMES: dict[str | None, str] = {name.casefold(): f"viseme_{name}" for name in OCULUS_VISEMES}
_RAISED_BROWS = ("browInnerUp", "browOuterUpLeft", "browOuterUpRight")
_LOWERED_BROWS = ("browDownLeft", "browDownRight")
_TRUNK_BONES, _HEAD_BONES = map(humanoid.list_subtree_indices, ("spine", "head"))
_HEAD_CONTACT_RANGE, _HEAD_FREE_RANGE = 0.1, 0.25  # In arm lengths, from the nearest surface point.
_HAND_CONTACT_RANGE, _HAND_FREE_RANGE = 0.08, 0.25


class NonManualControls(NamedTuple):
    """The strength of each marker. Trunk angles are in degrees, about canonical axes."""

    brows: float = 0.0
    shake: float = 0.0
    nod: float = 0.0
    trunk_pitch: float = 0.0
    trunk_yaw: float = 0.0
    trunk_roll: float = 0.0
    gaze_left: float = 0.0
    gaze_up: float = 0.0

    @classmethod
    def from_spans(cls, spans: Iterable[GrammarSpan]) -> NonManualControls:
        """Return the combined controls of `spans`. Where two set the same key, the later one applies."""
        brows, head, trunk, gaze = 0.0, "", "", ""
        for span in spans:
            brows, head = span.brows or brows, span.head or head
            trunk, gaze = span.trunk or trunk, span.gaze or gaze
        shifts = _TRUNK_SHIFTS.get(trunk, {}) | _GAZE_DIRECTIONS.get(gaze, {})
        return cls(brows, float(head == "shake"), float(head == "nod"), **shifts)

    @property
    def moves_bones(self) -> bool:
        """Whether any control other than `brows` is active."""
        return any(self[1:])

    def interpolate(self, other: NonManualControls, fraction: float) -> NonManualControls:
        """Interpolate from these controls (`fraction` 0) to `other` (1)."""
        return NonManualControls(*(a + (b - a) * fraction for a, b in zip(self, other, strict=True)))

    def apply_to_face(self, face: dict[str, float]) -> dict[str, float]:
        """Return the blend shape weights `face` with the brows and gaze of these controls."""
        if self.brows:
            names, opposed_action = (
                (_RAISED_BROWS, "browDown") if self.brows > 0 else (_LOWERED_BROWS, "browUp")
            )
            face = _add_weights(face, dict.fromkeys(names, abs(self.brows)), opposed_action, abs(self.brows))
        if self.gaze_left or self.gaze_up:
            amounts = {"lookLeft" if self.gaze_left > 0 else "lookRight": abs(self.gaze_left)}
            amounts["lookUp" if self.gaze_up > 0 else "lookDown"] = abs(self.gaze_up)
            weights = {
                name: _GAZE_WEIGHT * amount
                for preset, amount in amounts.items()
                for name in VRM_AS_ARKIT[preset]
                if amount
            }
            face = _add_weights(face, weights, "gaze", min(sum(amounts.values()), 1))
        return face

    def apply_to_pose(self, editor: PoseEditor, rotations: Array, seconds: float) -> Array:
        """Return the local `rotations` [J, 4] with the head and trunk moved, `seconds` into a shake or nod.

        A hand that touches the head moves with it, and a hand that hangs by the hips stays there.
        """
        pitch = self.nod * _NOD_DEGREES * (0.4 + math.sin(math.tau * _NOD_HERTZ * seconds))
        yaw = self.shake * _SHAKE_DEGREES * math.sin(math.tau * _SHAKE_HERTZ * seconds)
        head_degrees = pitch - self.gaze_up * _GAZE_HEAD_DEGREES, yaw + self.gaze_left * _GAZE_HEAD_DEGREES, 0
        trunk_degrees = self.trunk_pitch, self.trunk_yaw, self.trunk_roll
        head, trunk = quat.from_rotation_vector(np.radians([head_degrees, trunk_degrees]))
        pose = EditablePose(editor, rotations[None])
        offsets = _compute_hand_offsets(pose, head, trunk)
        deltas = pose.solve_wrist_offsets(offsets[None]) if offsets.any() else T_POSE[None].copy()
        deltas[:, _HEAD_BONES] = head
        deltas[:, _TRUNK_BONES] = quat.multiply(trunk, deltas[:, _TRUNK_BONES])
        return pose.rotate_bones(deltas)[0]


def _compute_hand_offsets(pose: EditablePose, head: Array, trunk: Array) -> Array:
    """Return the hands' offsets [2, 3] in the one-frame `pose`, for the rotations `head` and `trunk`."""
    hands, offsets, head_weights = pose.hands[0], np.zeros((2, 3)), np.zeros((2, 1))
    distances = quat.length(hands[:, :, None] - pose.head_points[0]).min(axis=2)
    if distances.min() < _HEAD_FREE_RANGE:
        proximities = np.exp((distances.min(axis=1, keepdims=True) - distances) / 0.02)
        contacts = (hands * proximities).sum(axis=1) / proximities.sum(axis=1) - pose.points[0, INDEX["head"]]
        head_weights = compute_ramp(distances.min(axis=1), _HEAD_FREE_RANGE, _HEAD_CONTACT_RANGE)
        offsets += head_weights * (quat.rotate(head, contacts) - contacts)
    if trunk[:3].any():
        centres = hands.mean(axis=1) - pose.points[0, pose.editor.waist_index]
        offsets += compute_ramp(centres[:, 1:2], 0, -0.2) * (
            quat.rotate(quat.inverse(trunk), centres) - centres
        )
    if not offsets.any() or (hand_distance := measure_min_distances(*hands)) > _HAND_FREE_RANGE:
        return offsets
    # Hands that touch each other move as one, led by the hand that is nearer to the head.
    shared_offset = np.average(offsets, axis=0, weights=head_weights[:, 0] + 1e-3)
    coupling = compute_ramp(hand_distance, _HAND_FREE_RANGE, _HAND_CONTACT_RANGE)
    return offsets + (shared_offset - offsets) * coupling


def clear_face_actions(sign: Sign, actions: Sequence[str]) -> Sign:
    """Return `sign` with zeros in its face curves for `actions`, such as "mouth" and "blink"."""
    face = {name: curve * (_get_action(name) not in actions) for name, curve in sign.clip.face.items()}
    return replace(sign, clip=replace(sign.clip, face=face))


def add_visemes(sign: Sign, visemes: Sequence[str]) -> Sign:
    """Return `sign` with the Oculus `visemes` spread evenly over it, in place of its own mouth curves."""
    clip = sign.clip
    fractions = (np.arange(len(clip)) - sign.start) / max(sign.end - sign.start, 1)
    positions = (fractions * len(visemes) - 0.5).clip(0, len(visemes) - 1)
    face = dict(clear_face_actions(sign, ["mouth"]).clip.face)
    for index, viseme in enumerate(visemes):
        name = _VISEME_NAMES[get_viseme(f"viseme_{viseme}")]
        face[name] = face.get(name, 0) + compute_ramp(np.abs(positions - index), 0.8, 0.2)
    return replace(sign, clip=replace(clip, face=face))


def _add_weights(
    face: dict[str, float], weights: dict[str, float], opposed_action: str, strength: float
) -> dict[str, float]:
    """Return `face` with `weights` added, after its curves of `opposed_action` fade out by `strength`."""
    face = {
        name: weight * (1 - strength) if _get_action(name) == opposed_action else weight
        for name, weight in face.items()
    }
    spellings = {name.casefold(): name for name in face}
    for name, weight in weights.items():
        name = spellings.get(name.casefold(), name)
        face[name] = min(face.get(name, 0) + weight, 1)
    return face


@lru_cache(1024)
def _get_action(name: str) -> str | None:
    """Return "blink", "browDown" or "browUp" for the curve `name`, or else its region, if known."""
    if not (meaning := match_name(name)):
        return None
    if (region := meaning.get_region()) == "lids" and not meaning.weights.keys().isdisjoint(BLINK_NAMES):
        return "blink"
    if region != "brows":
        return region
    return "browDown" if any(channel.startswith("browDown") for channel in meaning.weights) else "browUp"
