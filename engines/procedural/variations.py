"""Generated signing with what real captures add to it: other rest poses, reference poses, stances, tempos and
tracker noise."""

from dataclasses import replace

import numpy as np

from engines.common.types import Array
from engines.motion import humanoid
from engines.motion import quaternion as quat
from engines.motion.body import Body
from engines.motion.humanoid import INDEX, SIDE_SIGN, UPPER_BODY
from engines.motion.surface import Surface
from engines.procedural.keyframes import KeyframeGenerator, SignKeyframe
from engines.procedural.signing import animate_keyframes

_REST_TYPES = {"relaxed": 0.4, "hanging": 0.4, "raised": 0.2}
_REFERENCE_POSE_PROBABILITY, _RETURN_PROBABILITY, _SEATED_PROBABILITY = 0.12, 0.35, 0.08
_NOISY_PROBABILITY, _NOISE_RADIANS = 0.35, 0.003


class VariedKeyframeGenerator(KeyframeGenerator):
    """Rests in one of several ways, chosen once: relaxed, with the arms hanging, or with the hands at the
    belly."""

    def __init__(self, body: Body, surface: Surface, rng: np.random.Generator, noise_scale: float) -> None:
        super().__init__(body, surface, rng, noise_scale)
        self._rest_type = rng.choice([*_REST_TYPES], p=[*_REST_TYPES.values()])
        self._rest_keyframe: SignKeyframe | None = None

    def generate_rest_keyframe(self) -> SignKeyframe:
        """Return a copy of the signer's rest pose."""
        rest = self._rest_keyframe = self._rest_keyframe or self._sample_rest_keyframe()
        return replace(
            rest, handshapes=rest.handshapes.copy(), palms=rest.palms.copy(), wrists=rest.wrists.copy()
        )

    def generate_reference_keyframe(self) -> SignKeyframe:
        """Return a T-pose or an A-pose."""
        drop = self.rng.choice([0.0, 0.8])
        rotation = quat.from_axis_angle(quat.Z, -drop)
        wrist = self.shoulder_position + quat.rotate(rotation, quat.X) * 1.3 * self.body.arm_length
        rest = self.generate_rest_keyframe()
        return SignKeyframe(rest.handshapes * 0, np.array([rotation] * 2), np.array([wrist] * 2), 0.8, 0.4)

    def _sample_rest_keyframe(self) -> SignKeyframe:
        rest, rng, arm_length = super().generate_rest_keyframe(), self.rng, self.body.arm_length
        if self._rest_type == "hanging":  # A signer's own hands often graze or enter the hips.
            arm = np.array([0.1, -1.05, 0.05]) + rng.normal(0, [0.06, 0.06, 0.08], (2, 3))
            return replace(rest, wrists=self.shoulder_position + arm * arm_length)
        if self._rest_type == "raised":
            wrists = (np.array([0.22, -0.68, 0.4]) + rng.normal(0, 0.05, (2, 3))) * arm_length
            palms = [
                self._sample_palm_rotation(np.array([-0.8, -0.3, 0.5]), np.array([-0.4, 0, -1]))
                for _ in wrists
            ]
            return self._resolve_penetration(
                replace(rest, palms=np.array(palms), wrists=wrists), quat.Z, 0.005
            )
        return rest


def generate_varied_signing(
    body: Body, surface: Surface, rng: np.random.Generator, sign_count: int, fps: float
) -> Array:
    """Return canonical rotations [T, bones, 4] at `fps`, of `sign_count` signs by `body` with its
    `surface`."""
    generator = VariedKeyframeGenerator(body, surface, rng, rng.uniform(0.5, 1.2))
    rest = generator.generate_rest_keyframe()
    keyframes = [generator.generate_reference_keyframe()] * (rng.random() < _REFERENCE_POSE_PROBABILITY) + [
        rest
    ]
    for _ in range(sign_count):
        keyframes += generator.generate_sign() + [rest] * (rng.random() < _RETURN_PROBABILITY)
    duration_scale, hold_scale = rng.uniform(0.8, 1.4), rng.uniform(0.1, 1.2)
    keyframes = [
        replace(
            keyframe,
            transition_seconds=keyframe.transition_seconds * duration_scale,
            hold_seconds=keyframe.hold_seconds * hold_scale,
        )
        for keyframe in (*keyframes, rest)
    ]
    rotations = animate_keyframes(generator, keyframes, fps)
    flexion = 1.45 * (rng.random() < _SEATED_PROBABILITY)
    for side, sign in SIDE_SIGN.items():
        stance = np.array([-flexion, 0, 0.06 * sign]) + rng.normal(0, [0.1, 0.15, 0.05])
        rotations[:, humanoid.get_indices(humanoid.list_leg_bones(side))] = quat.from_rotation_vector(stance)
    if rng.random() < _NOISY_PROBABILITY:
        tracked = slice(INDEX["spine"], len(UPPER_BODY))
        noise = rng.normal(0, rng.uniform(0, _NOISE_RADIANS), (*rotations[:, tracked].shape[:2], 3))
        rotations[:, tracked] = quat.multiply(quat.from_rotation_vector(noise), rotations[:, tracked])
    return rotations
