"""Generates motion with a given posture, for the shipped weights' training set and the built-in styles."""

from typing import NamedTuple

import numpy as np

from engines.common.easing import smoothstep
from engines.common.types import Array
from engines.motion import humanoid
from engines.motion import quaternion as quat
from engines.motion.humanoid import BONES, INDEX, SIDES, SPINE
from engines.motion.mirror import MIRROR_POINT, MIRROR_ROTATION
from engines.motion.rig import Rig
from engines.procedural.arm_ik import DEFAULT_ELBOW_POLE, solve_arm_ik
from engines.procedural.signing import generate_signing
from engines.style.layout import FPS

_HANDS = humanoid.get_indices([side + "Hand" for side in SIDES])
_SHOULDERS = humanoid.get_indices([side + "UpperArm" for side in SIDES])
_AS_LEFT_POINTS, _AS_LEFT_ROTATIONS = (
    np.array([[1, 1, 1], MIRROR_POINT]),
    np.array([[1] * 4, MIRROR_ROTATION]),
)
# From the shoulder, in arm lengths.
_HANGING_WRIST, _SIGNING_CENTRE = np.array([0.06, -0.96, 0.12]), np.array([-0.15, -0.35, 0.35])
_STOOP_BY_BONE = np.array([0.15, 0.3, 0.35, 0.35, 0.3, -0.5])
_HEAD_ROTATION_BY_BONE = np.array([0, 0, 0, 0, 0.45, 0.55])
_TRUNK_ROLL_BY_BONE = np.array([0, 0.5, 0.3, 0.2, -0.5, -0.5])
_HUNCH_BY_BONE = np.array([0, 0, 0, 0, 1, -1])
_SWAY_BY_BONE = np.array([0.3, 1, 1, 1, 0.6, 0.6])


class PostureParameters(NamedTuple):
    """The parameters of a generated style. Angles are in radians."""

    stoop: float = 0
    shrug: float = 0
    protraction: float = 0
    """The forward rotation of the shoulders."""
    elbow_abduction: float = 0
    """From -0.7, tucked in, to 2, held out."""
    amplitude: float = 1
    liveliness: float = 1
    """The gain of the trunk's sway, and of its response to the hands."""
    crouch: float = 0
    head_pitch: float = 0
    """Positive lowers the chin."""
    head_roll: float = 0
    """Positive tilts the head toward the right shoulder."""
    trunk_roll: float = 0
    hunch: float = 0
    """The forward rotation of the neck alone, which lowers the head."""

    @classmethod
    def draw_random(cls, rng: np.random.Generator) -> PostureParameters:
        """Return parameters drawn from `rng`."""
        stoop, shrug, protraction = rng.normal([0.08, 0, 0], [0.2, 0.16, 0.18])
        amplitude, liveliness = np.exp(rng.normal(0, [0.2, 0.6]))
        elbow_abduction, crouch = rng.uniform(-0.7, 2), rng.exponential(0.12)
        head_and_trunk = rng.normal(0, [0.16, 0.12, 0.05])
        return cls(stoop, shrug, protraction, elbow_abduction, amplitude, liveliness, crouch, *head_and_trunk)


class HandTrajectories(NamedTuple):
    """Both hands in the chest's frame, at `FPS`. The right hand is mirrored to a left hand."""

    wrists: Array
    """[T, 2, 3]: from the shoulder, in arm lengths."""
    palms: Array
    """[T, 2, 4]"""


def generate_signing_hands(rig: Rig, rng: np.random.Generator, sign_count: int) -> HandTrajectories:
    """Return the trajectories of `sign_count` generated signs on `rig`."""
    rotations = generate_signing(rig.body, rig.surface, rng, sign_count, FPS, noise_scale=0.7)
    points, from_chest = (
        rig.body.compute_positions(rotations),
        quat.inverse(rotations[:, INDEX["upperChest"], None]),
    )
    wrists = quat.rotate(from_chest, points[:, _HANDS] - points[:, _SHOULDERS]) / rig.body.arm_length
    return HandTrajectories(
        wrists * _AS_LEFT_POINTS, quat.multiply(from_chest, rotations[:, _HANDS]) * _AS_LEFT_ROTATIONS
    )


def generate_gesture_hands(rng: np.random.Generator, gesture_count: int) -> HandTrajectories:
    """Return `gesture_count` reaches toward one region above the waist, with one arm or both, some of them
    oscillating."""
    trajectories, mean_direction = [], rng.uniform([-0.1, -0.5, 0.15], [0.8, 1.4, 0.9])
    extent, swing_deviation = rng.uniform(0.5, 0.98), rng.exponential(0.1)
    for _ in range(gesture_count):
        times = np.arange(0, rng.uniform(1.5, 4), 1 / FPS)[:, None, None]
        ramp = np.clip(np.minimum(times, times[-1] - times) / rng.uniform(0.4, 0.9), 0, 1)
        lift_weights = smoothstep(ramp) * rng.choice([[[1], [1]], [[1], [0]], [[0], [1]]], p=(0.4, 0.3, 0.3))
        target = quat.normalize(mean_direction + rng.normal(0, 0.1, 3)) * extent
        swing = rng.normal(0, swing_deviation, 3) * np.sin(2 * np.pi * rng.uniform(0.5, 2.5) * times)
        arc = 1.6 * lift_weights * (1 - lift_weights) * quat.normalize(target * [1, 0, 1])
        trajectories.append(
            _HANGING_WRIST
            + lift_weights * (target + swing + rng.normal(0, 0.04, (2, 3)) - _HANGING_WRIST)
            + arc
        )
    wrists = np.concatenate(trajectories)
    hand_directions = quat.normalize(
        wrists - 0.25 * quat.normalize(quat.reject(DEFAULT_ELBOW_POLE, quat.normalize(wrists)))
    )
    roll = quat.from_axis_angle(quat.X, rng.uniform(-1.2, 0) * np.clip(wrists[..., 1] + 0.9, 0, 1))
    return HandTrajectories(wrists, quat.multiply(quat.from_two_vectors(quat.X, hand_directions), roll))


def generate_body_motion(
    rig: Rig, hands: HandTrajectories, posture: PostureParameters, rng: np.random.Generator
) -> Array:
    """Return the canonical rotations [T, bones, 4] with which `rig` follows `hands` in `posture`. Only the
    styled bones move."""
    times = np.arange(len(hands.wrists))[:, None] / FPS

    def generate_sway(deviation: float, *shape: int) -> Array:
        waves = np.sin(2 * np.pi * (times * rng.uniform(0.15, 0.9, 4) + rng.random(4)))
        return np.tensordot(waves, rng.normal(0, deviation * posture.liveliness, (4, *shape)), 1)

    raised = np.clip((hands.wrists[..., 1:2] + 0.9) / 0.4, 0, 1)
    wrists = hands.wrists + raised * (posture.amplitude - 1) * (hands.wrists - _SIGNING_CENTRE)
    height = wrists[..., 1] + 0.6
    trunk_response = np.outer(height[:, 0] - height[:, 1], quat.Z - quat.Y) - np.outer(
        height.mean(axis=1), quat.X
    )
    bends = (0.015 * posture.liveliness * trunk_response + generate_sway(0.007, 3))[:, None] * _SWAY_BY_BONE[
        :, None
    ]
    bends += np.outer(posture.stoop * _STOOP_BY_BONE + posture.hunch * _HUNCH_BY_BONE, quat.X)
    bends += generate_sway(0.004, len(SPINE), 3)
    bends += np.outer(_HEAD_ROTATION_BY_BONE, [posture.head_pitch, 0, posture.head_roll])
    bends += np.outer(posture.trunk_roll * _TRUNK_ROLL_BY_BONE, quat.Z)
    rotations = np.tile(quat.IDENTITY, (len(times), len(BONES), 1))
    rotations[:, : len(SPINE)] = quat.from_rotation_vector(np.cumsum(bends, axis=1))

    elevation = posture.shrug + 0.14 * posture.liveliness**0.5 * height[..., None]
    clavicles = quat.from_rotation_vector(
        elevation * quat.Z - posture.protraction * quat.Y + generate_sway(0.01, 2, 3)
    )
    elbow_poles = (
        DEFAULT_ELBOW_POLE + posture.elbow_abduction * np.array([0.8, 0.35, 0.15]) + generate_sway(0.05, 2, 3)
    )
    # An elbow moves forward as its hand rises above the shoulder.
    elbow_poles += np.maximum(wrists[..., 1:2], 0) * [0.6, 0.3, 1]
    upper_arms, forearms = solve_arm_ik(rig.body, wrists * rig.body.arm_length, elbow_poles, hands.palms)
    arms = np.stack([clavicles, upper_arms, forearms, hands.palms], axis=2) * _AS_LEFT_ROTATIONS[:, None]
    knees = posture.crouch + np.abs(generate_sway(0.015, 1, 1))
    for index, side in enumerate(SIDES):
        arm, leg = (
            humanoid.get_indices(list_bones(side))
            for list_bones in (humanoid.list_arm_bones, humanoid.list_leg_bones)
        )
        rotations[:, arm] = quat.multiply(rotations[:, INDEX["upperChest"], None], arms[:, index])
        rotations[:, leg] = quat.from_rotation_vector(knees * np.outer([-1, 1, 0, 0], quat.X))
    return rotations
