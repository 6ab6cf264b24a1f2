"""The signer between utterances: the rest pose, and the motion around it."""

import math
from functools import lru_cache

import numpy as np

from engines.common.easing import smoothstep
from engines.common.types import Array
from engines.motion import humanoid
from engines.motion import quaternion as quat
from engines.motion.clip import Pose
from engines.motion.humanoid import BONES, SIDE_SIGN
from engines.motion.resting import ARMS_DOWN
from engines.motion.rig import Rig
from engines.synthesis.pose_editor import ELBOWS, EditablePose, get_pose_editor
from engines.synthesis.sign import Sign

BLINK_NAMES = ("eyeBlinkLeft", "eyeBlinkRight")
_BLINK_SECONDS, _BLINK_PERIOD_SECONDS = 0.24, 3.8
_ABDUCTIONS = np.radians(np.arange(-6, 46, 2))  # Tried in this order, relative to `ARMS_DOWN`.
_HAND_CLEARANCE, _ELBOW_CLEARANCE = 0.08, 0.04  # In arm lengths.
_LOOP_FADE_SECONDS = 0.6

# Each oscillation: its period in seconds, and each moved bone's rotation vector in degrees.
_OSCILLATIONS: list[tuple[float, dict[str, tuple[float, float, float]]]] = [
    (
        4.2,  # Breathing.
        {"chest": (-0.9, 0, 0), "upperChest": (-0.3, 0, 0), "neck": (0.9, 0, 0)}
        | {"leftShoulder": (0, 0, 1.3), "leftUpperArm": (1, 0, -0.9)}
        | {"rightShoulder": (0, 0, -1.3), "rightUpperArm": (1, 0, 0.9)},
    ),
    (11.3, {"spine": (0, 0, 0.9), "neck": (0, 0, -0.6)}),
    (17.9, {"spine": (0.4, 1.4, 0), "head": (0, -1, 0)}),
    (7.1, {"head": (0, 1.6, 0.4)}),
    (9.7, {"head": (1.1, 0, 0), "leftLowerArm": (-1.2, 0, 0), "rightLowerArm": (0.8, 0, 0)}),
]
_ANGULAR_FREQUENCIES = np.array([math.tau / period for period, _ in _OSCILLATIONS])


@lru_cache(maxsize=8)
def compute_rest_pose(rig: Rig) -> Pose:
    """Return the anchored local pose of `rig` whose arms hang as close as they can outside its hips."""
    editor = get_pose_editor(rig)
    candidates = np.tile(ARMS_DOWN, (len(_ABDUCTIONS), 1, 1))
    for side, sign in SIDE_SIGN.items():
        # `ARMS_DOWN` has the T-pose's thumb, which stands 45 degrees away from the fingers.
        thumb = humanoid.get_indices(humanoid.list_finger_bones(side, "Thumb"))
        hand = ARMS_DOWN[humanoid.INDEX[side + "Hand"]]
        adduction = quat.from_axis_angle(quat.rotate(hand, quat.Y * sign), np.radians([10, 28, 36]))
        candidates[:, thumb] = quat.multiply(adduction, candidates[:, thumb])
        arm = humanoid.list_subtree_indices(side + "UpperArm")
        abductions = quat.from_axis_angle(quat.Z * sign, _ABDUCTIONS)
        candidates[:, arm] = quat.multiply(abductions[:, None], candidates[:, arm])
    rotations, root = editor.adapter.from_humanoid(Pose(candidates, quat.Y))
    poses = EditablePose(editor, rotations)
    is_clear = poses.measure_body_distances(poses.hands).min(axis=(1, 2)) > _HAND_CLEARANCE
    is_clear &= poses.measure_body_distances(poses.points[:, ELBOWS]).min(axis=1) > _ELBOW_CLEARANCE
    return Pose(rotations[is_clear.argmax() if is_clear.any() else -1], root)


def compute_blink_weight(seconds: float) -> float:
    """Return the eyelids' closure, from 0 to 1, at `seconds` from the start of a blink."""
    return min(1.2 * math.sin(math.pi * seconds / _BLINK_SECONDS) ** 2, 1) * (0 < seconds < _BLINK_SECONDS)


class IdleMotion:
    """Endless anchored motion on `rig`: breathing, small shifts and blinks, or `sign`'s whole clip in a loop.

    Construction takes a few milliseconds, plus the retargeting of `sign` if it is on another rig.

    Attributes:
        face_names: the names of the weights that `sample_frame` returns. They need no face map.
    """

    def __init__(self, rig: Rig, sign: Sign | None = None) -> None:
        self.rig, self._rest_pose = rig, compute_rest_pose(rig)
        self._loop = _Loop(sign if sign.is_on_rig(rig) else sign.retarget_to(rig)) if sign else None
        self._clip_face_names = tuple(sign.clip.face) if sign else ()
        self.face_names = self._clip_face_names or BLINK_NAMES
        deltas = np.zeros((len(_OSCILLATIONS), len(BONES), 3))
        for row, (_, vectors) in zip(deltas, _OSCILLATIONS, strict=True):
            for bone, vector in vectors.items():
                row[humanoid.list_subtree_indices(bone)] += np.radians(vector)
        rest_rotations = self._rest_pose.rotations
        poses = EditablePose(get_pose_editor(rig), np.tile(rest_rotations, (len(deltas), 1, 1)))
        extremes = poses.rotate_bones(quat.from_rotation_vector(deltas))
        extremes *= np.sign(np.vecdot(extremes, rest_rotations))[..., None]
        # The angles are small, so their quaternions add linearly.
        self._basis = (extremes - rest_rotations).reshape(len(deltas), -1)

    def sample_frame(self, seconds: float) -> tuple[Pose, Array]:
        """Return the local pose and the weights of `face_names` at `seconds`, on any steady clock."""
        if self._loop:
            rotations, weights = self._loop.sample_frame(seconds)
        else:
            offsets = np.sin(_ANGULAR_FREQUENCIES * seconds).dot(self._basis).reshape(-1, 4)
            rotations = quat.normalize(self._rest_pose.rotations + offsets)
        if not self._clip_face_names:
            # One blink in each period, at an irregular time: multiples of the golden ratio never repeat.
            index, phase = divmod(seconds, _BLINK_PERIOD_SECONDS)
            weights = np.full(2, compute_blink_weight(phase - 0.5 - 2.2 * (index * 0.618034 % 1)))
        return Pose(rotations, self._rest_pose.root), weights


class _Loop:
    """The clip of `sign`, with its end cross-faded into its start."""

    def __init__(self, sign: Sign) -> None:
        clip = sign.clip
        fade_count = min(round(_LOOP_FADE_SECONDS * clip.fps), len(clip) // 2)
        frame_count = len(clip) - fade_count
        weights = np.reshape([*clip.face.values()], (len(clip.face), len(clip))).T
        self._fps = clip.fps
        self._rotations, self._weights = clip.rotations[:frame_count].copy(), weights[:frame_count].copy()
        fade = smoothstep(np.arange(fade_count) / max(fade_count, 1))[:, None]
        self._rotations[:fade_count] = quat.slerp(
            clip.rotations[frame_count:], clip.rotations[:fade_count], fade
        )
        self._weights[:fade_count] = weights[frame_count:] * (1 - fade) + weights[:fade_count] * fade

    def sample_frame(self, seconds: float) -> tuple[Array, Array]:
        """Return the rotations [J, 4] and face weights at `seconds`."""
        position, fraction = divmod(seconds * self._fps, 1)
        index, next_index = (int(position + step) % len(self._rotations) for step in (0, 1))
        weights = self._weights[index] * (1 - fraction) + self._weights[next_index] * fraction
        return quat.slerp(self._rotations[index], self._rotations[next_index], fraction), weights
