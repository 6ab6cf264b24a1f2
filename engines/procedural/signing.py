"""Animates a body with random signs: a lead-in from rest, transitions, holds and a return to rest."""

import numpy as np

from engines.common.types import Array
from engines.motion import humanoid
from engines.motion import quaternion as quat
from engines.motion.adapter import HumanoidAdapter
from engines.motion.body import Body
from engines.motion.clip import Clip, Pose
from engines.motion.humanoid import BONES, INDEX, UPPER_BODY
from engines.motion.mirror import MIRROR_ROTATION
from engines.motion.rig import Rig
from engines.motion.surface import Surface
from engines.procedural.arm_ik import DEFAULT_ELBOW_POLE, solve_arm_ik
from engines.procedural.handshapes import compute_finger_rotations
from engines.procedural.keyframes import LEFT, RIGHT, KeyframeGenerator, SignKeyframe

_LEFT_ARM = slice(INDEX["leftShoulder"], INDEX["rightShoulder"])
_RIGHT_ARM = slice(INDEX["rightShoulder"], len(UPPER_BODY))


def generate_clip(rig: Rig, seed: int, sign_count: int = 6, fps: float = 60) -> Clip:
    """Return a loopable clip on `rig`, at `fps`, with `sign_count` signs. Equal `seed`s give equal clips."""
    rotations = generate_signing(rig.body, rig.surface, np.random.default_rng(seed), sign_count, fps, 0.3)
    pose = HumanoidAdapter(rig).from_humanoid(Pose(rotations, np.tile(quat.Y, (len(rotations), 1))))
    return Clip(rig, fps, *pose)


def generate_signing(
    body: Body, surface: Surface, rng: np.random.Generator, sign_count: int, fps: float, noise_scale: float
) -> Array:
    """Return canonical rotations [T, bones, 4] at `fps` that start and end in the same rest pose.

    Args:
        body: the skeleton to animate.
        surface: its head and torso, which the hands touch but do not penetrate.
        rng: the source of all randomness.
        sign_count: the number of signs to generate.
        fps: the frame rate.
        noise_scale: the factor on all noise: 1 for training, less for display.
    """
    generator = KeyframeGenerator(body, surface, rng, noise_scale)
    rest = generator.generate_rest_keyframe()
    keyframes = [rest, *(keyframe for _ in range(sign_count) for keyframe in generator.generate_sign()), rest]
    return animate_keyframes(generator, keyframes, fps)


def animate_keyframes(generator: KeyframeGenerator, keyframes: list[SignKeyframe], fps: float) -> Array:
    """Return canonical rotations [T, bones, 4] at `fps` for the `keyframes` of `generator`, with its
    noise."""
    body, rng, noise_scale = generator.body, generator.rng, generator.noise_scale
    handshapes, palms, wrists = _interpolate_keyframes(keyframes, fps)
    frame_count = len(wrists)

    def sample_periodic_noise(deviation: float, *shape: int) -> Array:
        """Return low-frequency noise [T, *shape] whose period is the clip, so that a loop is continuous."""
        phases = np.linspace(0, 2 * np.pi, frame_count, endpoint=False)[:, None]
        cycle_counts = np.ceil(rng.uniform(0.1, 0.9, 3) * frame_count / fps)
        waves = np.sin(phases * cycle_counts + rng.uniform(0, 2 * np.pi, 3))
        return np.tensordot(waves, rng.normal(0, deviation * noise_scale, (3, *shape)), 1)

    rotations = np.tile(quat.IDENTITY, (frame_count, len(BONES), 1))
    spine_count = len(humanoid.SPINE)
    spine_noise = sample_periodic_noise(0.04, spine_count, 3) * [[0], [1], [1], [1], [1], [1.2]]
    rotations[:, :spine_count] = quat.from_rotation_vector(np.cumsum(spine_noise, axis=1))
    rotations[:, INDEX["leftEye"] :] = rotations[:, INDEX["head"], None]

    wrists = wrists + sample_periodic_noise(0.003, 2, 3)
    elevation = 0.12 * (wrists[..., 1] / body.arm_length + 0.5)
    clavicles = quat.from_rotation_vector(elevation[..., None] * quat.Z + sample_periodic_noise(0.06, 2, 3))
    clavicle_offset = body.offsets[INDEX["leftUpperArm"]]
    shoulders = generator.shoulder_position + quat.rotate(clavicles, clavicle_offset) - clavicle_offset
    elbow_poles = DEFAULT_ELBOW_POLE + sample_periodic_noise(0.2, 2, 3)
    upper_arms, forearms = solve_arm_ik(body, wrists - shoulders, elbow_poles, palms)
    handshapes = handshapes + sample_periodic_noise(0.02, 2, 5, 4)
    fingers = compute_finger_rotations(handshapes).reshape(frame_count, 2, -1, 4)
    arms = np.stack([clavicles, upper_arms, forearms, palms], axis=2)
    arms = np.concatenate([arms, quat.multiply(palms[:, :, None], fingers)], axis=2)
    chest = rotations[:, INDEX["upperChest"], None]
    rotations[:, _LEFT_ARM] = quat.multiply(chest, arms[:, LEFT])
    rotations[:, _RIGHT_ARM] = quat.multiply(chest, arms[:, RIGHT] * MIRROR_ROTATION)
    return rotations


def _interpolate_keyframes(keyframes: list[SignKeyframe], fps: float) -> tuple[Array, Array, Array]:
    """Return each frame's handshapes, palm rotations and wrist positions, with minimum-jerk easing."""
    durations = [(keyframe.transition_seconds, keyframe.hold_seconds + 1e-6) for keyframe in keyframes]
    knots = np.cumsum(durations) - keyframes[0].transition_seconds
    timestamps = np.arange(0, knots[-1], 1 / fps)
    fractional_indices = np.interp(timestamps, knots, np.repeat(np.arange(len(keyframes)), 2))
    indices = np.minimum(fractional_indices.astype(int), len(keyframes) - 2)
    fractions = fractional_indices - indices
    weights = fractions**3 * (10 - 15 * fractions + 6 * fractions**2)

    def interpolate_linearly(values: Array) -> Array:
        return values[indices] + (np.diff(values, axis=0)[indices].T * weights).T

    palms = np.array([keyframe.palms for keyframe in keyframes])
    return (
        interpolate_linearly(np.array([keyframe.handshapes for keyframe in keyframes])),
        quat.slerp(palms[indices], palms[indices + 1], weights[:, None]),
        interpolate_linearly(np.array([keyframe.wrists for keyframe in keyframes])),
    )
