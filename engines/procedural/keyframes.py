"""Keyframes of random signs: a handshape, a palm rotation and a wrist position for each hand.

Both hands are described as left hands. The right hand is mirrored when the keyframes are applied to a body.
"""

from dataclasses import dataclass, replace

import numpy as np

from engines.common.types import Array
from engines.motion import quaternion as quat
from engines.motion.body import Body
from engines.motion.humanoid import INDEX
from engines.motion.mirror import MIRROR_POINT
from engines.motion.surface import LOCATION_WEIGHTS, NAMED_SURFACE_POINTS, Surface, SurfaceAnchors
from engines.procedural.arm_ik import DEFAULT_ELBOW_POLE, solve_arm_ik
from engines.procedural.handshapes import (
    HANDSHAPE_COUNT,
    RELAXED_HANDSHAPE,
    compute_finger_positions,
    sample_handshapes,
)

LEFT, RIGHT = 0, 1
_INWARD, _UP, _FORWARD = -quat.X, quat.Y, quat.Z
# Comfortable hand orientations, as the finger direction and the palm normal.
_ORIENTATIONS = np.array(
    [
        (_FORWARD + 0.5 * _INWARD, -_UP),
        (_FORWARD + 0.4 * _INWARD, _UP),
        (_FORWARD + 0.3 * _UP, _INWARD),
        (_UP + 0.5 * _FORWARD, _INWARD),
        (_UP + 0.4 * _FORWARD + 0.3 * _INWARD, _FORWARD),
        (_UP + 0.7 * _INWARD, -_FORWARD),
        (_INWARD + 0.4 * _FORWARD + 0.2 * _UP, -_FORWARD),
        (_INWARD + 0.5 * _FORWARD, -_UP),
    ]
)
_RAISED_ORIENTATION_INDICES = (3, 4, 5, 5, 6, 7)


@dataclass(frozen=True)
class SignKeyframe:
    """The pose of both hands, and its timing."""

    handshapes: Array
    """[2, 5, 4] radians."""
    palms: Array
    """[2, 4] rotations in chest space."""
    wrists: Array
    """[2, 3] metres from the midpoint of the shoulders, in chest space."""
    transition_seconds: float = 0.4
    """The duration of the movement from the previous keyframe."""
    hold_seconds: float = 0.2


class KeyframeGenerator:
    """Draws keyframes from `rng` for `body` and its `surface`.

    `noise_scale` multiplies the deviation from each sign's nominal form: 1 for training, less for display.
    """

    def __init__(self, body: Body, surface: Surface, rng: np.random.Generator, noise_scale: float) -> None:
        self.body, self.rng, self.noise_scale = body, rng, noise_scale
        shoulder = SurfaceAnchors.from_body(body).shoulder
        self.shoulder_position = shoulder * quat.X
        self._surface = replace(surface, points=surface.points - (shoulder - self.shoulder_position))

    def generate_rest_keyframe(self) -> SignKeyframe:
        """Return a keyframe with both arms down and the hands relaxed."""
        arm_vector = np.array([0.06, -0.94, 0.14]) + self._sample_noise(0.05, 0.03, 0.1)
        wrist = self.shoulder_position + arm_vector * self.body.arm_length
        palm = self._sample_palm_rotation(-_UP + 0.25 * _FORWARD, _INWARD - 0.4 * _FORWARD)
        handshapes = self._sample_handshapes(RELAXED_HANDSHAPE, RELAXED_HANDSHAPE)
        hold_seconds = self.rng.uniform(0.1, 0.5)
        keyframe = SignKeyframe(
            handshapes, np.array([palm, palm]), np.array([wrist, wrist]), 0.6, hold_seconds
        )
        return self._resolve_penetration(keyframe, quat.X, self.rng.uniform(0.008, 0.04))

    def generate_sign(self) -> list[SignKeyframe]:
        """Return the two or three keyframes of a sign of a random type."""
        generators = (
            self._generate_one_handed_sign,
            self._generate_two_handed_sign,
            self._generate_hand_contact_sign,
            self._generate_forearm_contact_sign,
            self._generate_body_contact_sign,
        )
        generate = generators[self.rng.choice(len(generators), p=(0.1, 0.1, 0.45, 0.06, 0.29))]
        keyframes = [self._resolve_penetration(keyframe, _FORWARD, 0.005) for keyframe in generate()]
        first = replace(keyframes[0], transition_seconds=self.rng.uniform(0.25, 0.6))
        last = replace(keyframes[-1], hold_seconds=self.rng.uniform(0.05, 0.45))
        return [first, *keyframes[1:-1], last]

    def _generate_two_handed_sign(self) -> list[SignKeyframe]:
        start, min_x = self._sample_keyframe(is_symmetric=True), 0.9 * self.body.hand_length
        end_wrists = start.wrists + self.rng.normal(0, 0.12, 3) * self.body.arm_length
        end_wrists[:, 0] = np.maximum(end_wrists[:, 0], min_x)
        start = replace(start, wrists=np.maximum(start.wrists, [min_x, -9, -9]))
        index = self.rng.integers(HANDSHAPE_COUNT)
        return [start, replace(start, wrists=end_wrists, handshapes=self._sample_handshapes(index, index))]

    def _generate_one_handed_sign(self) -> list[SignKeyframe]:
        return [self._lower_left_hand(keyframe) for keyframe in self._generate_two_handed_sign()]

    def _generate_body_contact_sign(self) -> list[SignKeyframe]:
        """Return a sign in which one hand or both touch, or nearly touch, the face or the chest."""
        rng, surface = self.rng, self._surface
        reachable_indices = np.flatnonzero(
            (LOCATION_WEIGHTS > 0.5) & (surface.normals[:, 2] > -0.2) & (surface.points[:, 0] > -0.02)
        )
        index = rng.choice([*NAMED_SURFACE_POINTS.values()] if rng.random() < 0.5 else reachable_indices)
        reflection = np.where(surface.points[index, 0] < 0, MIRROR_POINT, 1)
        target = surface.points[index] * reflection
        normal = quat.normalize(surface.normals[index] * reflection + 0.2 * _FORWARD)
        keyframe = self._sample_keyframe(is_symmetric=True)
        if target[1] > 0:
            orientation = _ORIENTATIONS[rng.choice(_RAISED_ORIENTATION_INDICES)]
            keyframe.palms[:] = self._sample_palm_rotation(*orientation)
        points = self._compute_hand_points(keyframe)[RIGHT]
        noisy_heights = points @ normal + rng.normal(0, 0.1 * self.body.hand_length, len(points))
        keyframe.wrists[:] = target - points[noisy_heights.argmin()]
        if target[0] < 0.04 * surface.height or rng.random() < 0.6:
            keyframe = self._lower_left_hand(keyframe)
        clearance = 0.005 + rng.exponential(0.012 * self.noise_scale)
        contact = self._resolve_penetration(keyframe, normal, clearance)
        release = replace(contact, wrists=contact.wrists.copy(), hold_seconds=0)
        release_direction = quat.normalize(normal + _FORWARD + self._sample_noise(0.6, 0.6, 0))
        release.wrists[RIGHT] += release_direction * rng.uniform(0.03, 0.2)
        return [release, contact, release] if rng.random() < 0.6 else [contact, release, contact]

    def _generate_forearm_contact_sign(self) -> list[SignKeyframe]:
        rng, body = self.rng, self.body
        keyframe = self._sample_keyframe(is_symmetric=False)
        left_wrist = (np.array([0, -0.42, 0.5]) + self._sample_noise(0.06, 0.05, 0.04)) * body.arm_length
        keyframe.palms[LEFT] = self._sample_palm_rotation(*_ORIENTATIONS[-1])
        keyframe.palms[RIGHT] = self._sample_palm_rotation(*_ORIENTATIONS[rng.choice([0, 2])])
        _, forearm_rotation = solve_arm_ik(
            body, left_wrist - self.shoulder_position, DEFAULT_ELBOW_POLE, keyframe.palms[LEFT]
        )
        forearm = quat.rotate(forearm_rotation, body.offsets[INDEX["leftHand"]])
        points = self._compute_hand_points(keyframe)[RIGHT]
        keyframes = []
        for fraction in rng.uniform(0.1, 0.7, 2):
            target = left_wrist - forearm * fraction + _UP * 0.2 * body.hand_length
            wrists = np.array([left_wrist, target * MIRROR_POINT - points[points[:, 1].argmin()]])
            keyframes.append(replace(keyframe, wrists=wrists, transition_seconds=0.4))
        return keyframes

    def _generate_hand_contact_sign(self) -> list[SignKeyframe]:
        """Return a sign in which the hands touch, and then hold, tap, separate or slide."""
        rng = self.rng
        is_symmetric = rng.random() < 0.4
        keyframe = self._sample_keyframe(is_symmetric)
        # From the left hand to the right hand, which may also be above it or in front of it.
        direction = quat.normalize(-quat.X + (not is_symmetric) * rng.normal([0, 0.8, 0], [0.3, 0.9, 0.7]))
        contact = self._move_hands_into_contact(keyframe, direction, is_symmetric)
        separation = np.array([-direction * is_symmetric, direction * MIRROR_POINT]) * self.body.hand_length
        release = replace(
            contact, wrists=contact.wrists + separation * rng.uniform(0.15, 0.6), hold_seconds=0
        )
        movement = ("hold", "tap", "separate", "slide")[rng.choice(4)]
        if movement == "hold":
            return [contact, replace(contact, transition_seconds=0.1)]
        if movement == "tap":
            return [contact, release, contact]
        if movement == "separate" or is_symmetric:
            return [
                contact,
                replace(release, wrists=release.wrists + separation * 0.5, transition_seconds=0.4),
            ]
        end_direction = quat.normalize(direction + rng.normal(0, 0.3, 3))
        end = self._move_hands_into_contact(keyframe, end_direction, is_symmetric)
        return [contact, replace(end, transition_seconds=rng.uniform(0.3, 0.6))]

    def _lower_left_hand(self, keyframe: SignKeyframe) -> SignKeyframe:
        """Return `keyframe` with its left hand in a rest pose."""
        rest = self.generate_rest_keyframe()
        rest.handshapes[RIGHT] = keyframe.handshapes[RIGHT]
        rest.palms[RIGHT] = keyframe.palms[RIGHT]
        rest.wrists[RIGHT] = keyframe.wrists[RIGHT]
        return replace(keyframe, handshapes=rest.handshapes, palms=rest.palms, wrists=rest.wrists)

    def _compute_hand_points(self, keyframe: SignKeyframe) -> Array:
        """Return the hand points [2, 21, 3] of `keyframe`, relative to each wrist."""
        finger_points = compute_finger_positions(self.body, keyframe.handshapes).reshape(2, -1, 3)
        return quat.rotate(keyframe.palms[:, None], np.insert(finger_points, 0, 0, axis=1))

    def _resolve_penetration(
        self, keyframe: SignKeyframe, direction: Array, clearance: float
    ) -> SignKeyframe:
        """Move the raised hands along `direction` until they are `clearance` body heights off the skin."""
        offsets = np.linspace(0, 1, 24)[:, None] ** 2 * direction * 0.6 * self.body.arm_length
        heights = keyframe.wrists[:, 1]
        is_raised = heights >= min(-0.75 * self.body.arm_length, heights.max() - 1e-9)
        points = (self._compute_hand_points(keyframe) + keyframe.wrists[:, None])[is_raised].reshape(-1, 3)
        min_distance = clearance * self._surface.height
        if self._surface.compute_distances(points).min() >= min_distance:
            return keyframe
        distances = self._surface.compute_distances(points + offsets[:-1, None]).min(axis=1)
        offset = offsets[np.append(distances >= min_distance, True).argmax()]
        return replace(keyframe, wrists=keyframe.wrists + np.outer(is_raised, offset))

    def _move_hands_into_contact(
        self, keyframe: SignKeyframe, direction: Array, is_symmetric: bool
    ) -> SignKeyframe:
        """Move the right hand against `direction` until the nearest points are a finger's thickness apart."""
        rng, hand_length = self.rng, self.body.hand_length
        left, right = self._compute_hand_points(keyframe)
        right = right * MIRROR_POINT
        left_contact = left[(left @ direction + rng.normal(0, 0.15 * hand_length, len(left))).argmax()]
        right_contact = right[(right @ direction + rng.normal(0, 0.15 * hand_length, len(right))).argmin()]
        if is_symmetric:
            right_contact = left_contact * MIRROR_POINT
        offsets = left_contact - right_contact + np.linspace(1.5, 0, 100)[:, None] * direction * hand_length
        gaps = quat.length(left[:, None] - right - offsets[:, None, None]).min(axis=(1, 2, 3))
        min_gap = rng.uniform(0.04, 0.08 + 0.1 * self.noise_scale) * hand_length
        offset = offsets[max(np.append(gaps < min_gap, True).argmax() - 1, 0)]
        midpoint = keyframe.wrists[LEFT] * [0, 1, 1] + self._sample_noise(0.08, 0, 0) * self.body.arm_length
        wrists = np.array([midpoint - offset / 2, (midpoint + offset / 2) * MIRROR_POINT])
        return replace(keyframe, wrists=wrists)

    def _sample_keyframe(self, is_symmetric: bool) -> SignKeyframe:
        """Return a keyframe with both hands at random positions in the signing space."""
        rng = self.rng
        handshape_indices = rng.integers(HANDSHAPE_COUNT, size=2)
        orientations = rng.choice(_ORIENTATIONS, 2)
        palms = np.array([self._sample_palm_rotation(*orientation) for orientation in orientations])
        if is_symmetric:
            handshape_indices[RIGHT] = handshape_indices[LEFT]
            asymmetry = quat.from_rotation_vector(self._sample_noise(0.1, 0.1, 0.1))
            palms[RIGHT] = quat.multiply(asymmetry, palms[LEFT])
        wrist = rng.uniform([0.1, -0.48, 0.32], [0.5, -0.02, 0.58]) + self._sample_noise(0.05, 0.16, 0.1)
        wrists = np.array([wrist, wrist + self._sample_noise(0.04, 0.04, 0.04)]) * self.body.arm_length
        handshapes = self._sample_handshapes(*handshape_indices)
        return SignKeyframe(handshapes, palms, wrists, rng.uniform(0.13, 0.35), rng.uniform(0, 0.15))

    def _sample_handshapes(self, *indices: int | np.integer) -> Array:
        return sample_handshapes(self.body, np.array(indices), self.rng, self.noise_scale)

    def _sample_palm_rotation(self, finger_direction: Array, palm_normal: Array) -> Array:
        nominal = quat.from_x_and_z_axes(finger_direction, np.cross(palm_normal, finger_direction))
        return quat.multiply(quat.from_rotation_vector(self._sample_noise(0.3, 0.3, 0.3)), nominal)

    def _sample_noise(self, *deviations: float) -> Array:
        return self.rng.normal(0, deviations) * self.noise_scale
