"""Builds humanoid rigs and body surfaces from a few proportions."""

from dataclasses import dataclass, replace

import numpy as np

from engines.common.types import Array
from engines.motion import humanoid
from engines.motion import quaternion as quat
from engines.motion.body import AVERAGE_HAND, Body
from engines.motion.limbs import AVERAGE_LIMBS, LimbThickness
from engines.motion.rig import Rig, build_rig_from_points
from engines.motion.surface import Surface, SurfaceProportions, estimate_surface


@dataclass(frozen=True)
class Proportions:
    """Body dimensions. The defaults are an average adult's, and `leg` to `hand` are lengths in metres."""

    leg: float = 0.86
    torso: float = 0.47
    neck: float = 0.14
    shoulder_width: float = 0.35
    arm: float = 0.55
    hand: float = 0.19
    upper_arm_fraction: float = 0.52
    """Of `arm`."""
    clavicle_fraction: float = 0.8
    """Of half of `shoulder_width`."""
    palm_length_scale: float = 1.0
    palm_width_scale: float = 1.0


SIGNER = Proportions()
AVATAR = Proportions(leg=0.72, torso=0.46, shoulder_width=0.46, arm=0.5, hand=0.215, palm_width_scale=1.15)


def build_rig(
    proportions: Proportions, rng: np.random.Generator | None = None, noise_scale: float = 1.0
) -> Rig:
    """Return a T-posed rig with the given `proportions`, in metres.

    With `rng`, joint positions get Gaussian noise, multiplied by `noise_scale`, to imitate hand-made rigs.
    """

    def sample_noise(*deviations: float) -> Array:
        return rng.normal(0, deviations) * noise_scale if rng else np.zeros(len(deviations))

    hips = np.array([0, proportions.leg + 0.09, 0])
    shoulder_centre = hips + quat.Y * proportions.torso
    positions = {"hips": hips}
    for bone, fraction in (("spine", 0.2), ("chest", 0.45), ("upperChest", 0.7), ("neck", 1.06)):
        positions[bone] = hips + quat.Y * proportions.torso * fraction + sample_noise(0, 0.01, 0.012)
    positions["head"] = shoulder_centre + np.array([0, proportions.neck, 0.02]) + sample_noise(0, 0.01, 0.015)

    left = {"UpperLeg": hips + np.array([0.09, -0.01, 0])}
    left["LowerLeg"] = left["UpperLeg"] - quat.Y * proportions.leg / 2
    left["Foot"] = left["LowerLeg"] - quat.Y * proportions.leg / 2
    left["Toes"] = left["Foot"] + [0, -0.06, 0.13]
    left["UpperArm"] = shoulder_centre + quat.X * proportions.shoulder_width / 2 + sample_noise(0, 0, 0.02)
    clavicle_length = proportions.shoulder_width / 2 * proportions.clavicle_fraction
    left["Shoulder"] = left["UpperArm"] - np.add([clavicle_length, 0, -0.02], sample_noise(0, 0.012, 0.035))
    left["LowerArm"] = left["UpperArm"] + quat.X * proportions.arm * proportions.upper_arm_fraction
    left["Hand"] = left["UpperArm"] + quat.X * proportions.arm

    finger_points, palm_scale = {}, [proportions.palm_length_scale, 1, proportions.palm_width_scale]
    for finger, (average_knuckle, average_lengths) in AVERAGE_HAND.items():
        knuckle_deviations = (0.05, 0.035, 0.055) if finger == "Thumb" else (0.018, 0.01, 0.012)
        knuckle = np.multiply(average_knuckle, palm_scale) + sample_noise(*knuckle_deviations)
        size_deviation = {"Thumb": 0.11, "Little": 0.1 * noise_scale**3}.get(finger, 0.05)
        bone_noise = sample_noise(0.22 if finger == "Thumb" else 0.13, 0.12, 0.16)
        bone_lengths = average_lengths * np.exp(bone_noise + sample_noise(size_deviation))
        direction = humanoid.get_t_pose_direction("left", finger)
        finger_points[finger] = knuckle + np.cumsum([0, *bone_lengths])[:, None] * direction
    hand_scale = proportions.hand / quat.length(np.diff(finger_points["Middle"], axis=0, prepend=0)).sum()
    for finger, points in finger_points.items():
        left |= zip(humanoid.list_finger_points("", finger), left["Hand"] + points * hand_scale, strict=True)

    for side, sign in humanoid.SIDE_SIGN.items():
        positions |= {side + part: position * [sign, 1, 1] for part, position in left.items()}
    return build_rig_from_points(positions)


def generate_random_rig(rng: np.random.Generator, stylised: bool = False) -> Rig:
    """Return a rig with proportions drawn from `rng`: an adult's, or a cartoon's if `stylised`."""
    arm_length = rng.uniform(0.42, 0.66) if stylised else rng.uniform(0.47, 0.6)
    proportions = Proportions(
        leg=rng.uniform(0.4, 1.1) if stylised else rng.uniform(0.72, 0.95),
        torso=arm_length * (rng.uniform(0.5, 2.0) if stylised else rng.uniform(0.78, 1.25)),
        neck=rng.uniform(0.07, 0.2),
        shoulder_width=arm_length * (rng.uniform(0.4, 1.7) if stylised else rng.uniform(0.45, 0.82)),
        arm=arm_length,
        hand=arm_length * (rng.uniform(0.2, 0.72) if stylised else rng.uniform(0.31, 0.52)),
        upper_arm_fraction=rng.uniform(0.44, 0.57),
        clavicle_fraction=rng.uniform(0.6, 0.9),
        palm_length_scale=rng.uniform(0.6, 1.6) if stylised else rng.uniform(0.78, 1.3),
        palm_width_scale=rng.uniform(0.8, 2.0) if stylised else rng.uniform(0.75, 1.3),
    )
    return build_rig(proportions, rng, noise_scale=1.4 if stylised else 1.0)


def generate_random_surface(body: Body, rng: np.random.Generator, stylised: bool = False) -> Surface:
    """Return a surface for `body` with proportions drawn from `rng`, from wider ranges if `stylised`.

    Its points and normals are as noisy as those of a surface fitted to hair and clothes.
    """

    def sample_scales(low: float, high: float, deviation: float) -> tuple[float, float, float]:
        x, y, z = np.exp(rng.uniform(np.log(low), np.log(high)) + rng.normal(0, deviation, 3))
        return x, y, z

    proportions = SurfaceProportions(
        head=sample_scales(0.9, 2.6, 0.25) if stylised else sample_scales(0.92, 1.2, 0.06),
        head_shift=(0, rng.normal(0.04, 0.06), rng.normal(0, 0.15 if stylised else 0.08)),
        widths=sample_scales(0.8, 1.8, 0.15) if stylised else sample_scales(0.78, 1.1, 0.09),
        depths=sample_scales(0.7, 3.0, 0.2) if stylised else sample_scales(0.82, 1.3, 0.1),
        nose=rng.uniform(-0.5, 1.6),
        boxiness=rng.uniform(0, 4 if stylised else 2),
    )
    surface = estimate_surface(body, proportions)
    points = surface.points + rng.normal(0, 0.0025 * surface.height, surface.points.shape)
    normals = quat.normalize(surface.normals + rng.normal(0, 0.1, surface.normals.shape))
    return replace(surface, points=points, normals=normals)


def generate_random_limbs(rng: np.random.Generator, stylised: bool = False) -> LimbThickness:
    """Return limbs drawn from `rng`: an adult's, or from thin to very thick if `stylised`."""
    hand_scale, thigh_scale = np.exp(rng.uniform(-0.4, 0.8, 2) if stylised else rng.normal(0, 0.12, 2))

    def vary(values: Array, scale: float) -> Array:
        return np.asarray(values * scale * np.exp(rng.normal(0, 0.1, values.shape)))

    offsets = AVERAGE_LIMBS.sphere_offsets * hand_scale
    return LimbThickness(
        vary(AVERAGE_LIMBS.sphere_radii, hand_scale),
        offsets + rng.normal(0, 0.008, 3) + rng.normal(0, 0.005, offsets.shape),
        vary(AVERAGE_LIMBS.thigh_extents, 1.1 * thigh_scale),
    )
