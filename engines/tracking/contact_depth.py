"""Infers from the image where hands touch each other or the face, and moves the wrists to close the contacts.

One image does not give a wrist's depth. Parts that meet in it are, in signing, usually in contact.
"""

import math

import numpy as np

from engines.common.types import Array
from engines.motion import quaternion as quat
from engines.motion.body import T_POSE
from engines.motion.humanoid import INDEX
from engines.motion.rig import Rig
from engines.motion.surface import HEAD, NAMED_SURFACE_POINTS
from engines.tracking.landmarks import compute_falloff
from engines.tracking.solver import Torso

# Lengths are in hand lengths.
_APPROACH_RANGE = (0.25, 0.9)  # The hands' distance in the image at weight 1 and at weight 0.
_DEPTH_OFFSETS = np.linspace(-1, 1, 51)  # The histogram's bins.
_OFFSET_STEP, _OFFSET_JUMP_PROBABILITY = 0.12, 1e-3  # The offset's change in a frame.
# The prior offset is linear in the logarithm of the hands' size ratio, and in the tracker's depth ratio.
_SCALE_CUE_GAIN, _DEPTH_CUE_GAIN, _PRIOR_DEVIATION = 2.0, 0.8, 0.2
# The likelihood decays with the hands' distance above a finger's thickness, and faster below it.
_CONTACT_DECAY, _MIN_DISTANCE, _PENETRATION_SCALE = 0.3, 0.1, 0.05
_MODE_WIDTH = 0.25
_PAIR_COUNT = 48  # Only the pairs of points that are nearest in the image are considered.
_CLOSING_FRACTION, _CLOSING_WIDTH, _CLOSING_DEPTH_WEIGHT = 0.55, 0.08, 0.7
_FACE_RANGE = (1.0, 1.25)  # The distance from the head's centre, in its radii, at weight 1 and at weight 0.
_SKIN_THICKNESS = 0.04
_BLEND_WIDTH = 0.09  # Of the kernel that interpolates the face's depth.
_OUTSIDE_SLOPE = 3.0  # A point outside the face's outline counts as this much further away, per radius.
_SOFTNESS = 0.06  # Of the minimum that selects the points in contact.

_SQUARED_DIFFERENCES = np.square(_DEPTH_OFFSETS[:, None] - _DEPTH_OFFSETS)
_TRANSITIONS = np.exp(-_SQUARED_DIFFERENCES / (2 * _OFFSET_STEP**2)) + _OFFSET_JUMP_PROBABILITY
_MODE_WINDOWS = np.exp(-np.square(_SQUARED_DIFFERENCES / _MODE_WIDTH**2))
_PROBE_FROM_POINTS = np.vstack([np.eye(21), (np.eye(21)[0] + np.eye(21)[[5, 9, 17]]) / 2])
"""[24, 21]: the landmarks, and three points in the palm."""


class HandContactFilter:
    """Estimates the depth of the left wrist relative to the right, with a histogram filter.

    An offset is likely if the hands then touch without intersecting, and if it is near the previous frame's.
    """

    def __init__(self) -> None:
        self._probabilities = np.ones(len(_DEPTH_OFFSETS))
        self.weight = 0.0
        """From 0 for hands that were far apart in the last image to 1 for hands that met."""

    def reset(self) -> None:
        """Forget the previous frames."""
        self._probabilities[:], self.weight = 1, 0.0

    def compute_shifts(self, wrists: Array, hands: Array, scales: Array, depth_ratio: float) -> Array:
        """Return the displacements [2, 3] of `wrists` [2, 3] that close a contact between the hands.

        `hands` [2, 21, 3] are relative to the wrists, and appear `scales` [2] times as large in the image.
        Lengths are in hand lengths. `depth_ratio` is the frame's `wrist_depth_ratio`.
        """
        probes = _PROBE_FROM_POINTS @ hands
        left, right = (wrists[:, None, :2] + probes[..., :2] * scales[:, None, None]).view(complex)
        gaps = np.abs(left - right.T).ravel() * (2 / (scales[0] + scales[1]))
        min_gap = float(gaps.min())
        if min_gap >= _APPROACH_RANGE[1]:
            self.reset()
            return np.zeros((2, 3))
        self.weight = compute_falloff(min_gap, _APPROACH_RANGE)
        pairs = gaps.argpartition(_PAIR_COUNT)[:_PAIR_COUNT]
        left_indices, right_indices = np.divmod(pairs, len(left))
        left, right = probes[0].take(left_indices, axis=0), probes[1].take(right_indices, axis=0)
        squares = np.square(_DEPTH_OFFSETS[:, None] + (left[:, 2] - right[:, 2])) + np.square(gaps[pairs])
        distances = np.sqrt(squares.min(axis=1))
        arm_offset = wrists[0, 2] - wrists[1, 2]
        # The nearer hand appears larger.
        prior_offset = _SCALE_CUE_GAIN * math.log(scales[0] / scales[1]) + _DEPTH_CUE_GAIN * depth_ratio
        costs = (
            np.square((_DEPTH_OFFSETS - prior_offset) / _PRIOR_DEVIATION) / 2
            + np.maximum(distances - max(min_gap, _MIN_DISTANCE), 0) * (self.weight / _CONTACT_DECAY)
            + np.square(np.maximum(_MIN_DISTANCE - distances, 0) / _PENETRATION_SCALE) / 2
        )
        probabilities = _TRANSITIONS.dot(self._probabilities) * np.exp(costs.min() - costs)
        self._probabilities = probabilities / probabilities.sum()
        # The mean of two modes, with either hand in front, would put one hand inside the other.
        mode = probabilities * _MODE_WINDOWS[_MODE_WINDOWS.dot(probabilities).argmax()]
        offset = mode.dot(_DEPTH_OFFSETS) / mode.sum()
        # Depths within a hand are uncertain too, so close part of what remains between the nearest points.
        depth_gaps = offset + left[:, 2] - right[:, 2]
        squares = np.square(depth_gaps * _CLOSING_DEPTH_WEIGHT) + np.square(gaps[pairs])
        nearness = np.exp((squares.min() - squares) / _CLOSING_WIDTH**2)
        offset -= _CLOSING_FRACTION * nearness.dot(depth_gaps) / nearness.sum()
        pair_weights = np.exp((min_gap - gaps[pairs]) / _SOFTNESS)
        shifts = pair_weights @ np.array([left, right]) * ((scales[:, None] - 1) / pair_weights.sum())
        shifts[0, 2] = (offset - arm_offset) / 2
        shifts[1, 2] = -shifts[0, 2]
        return shifts * self.weight


class FaceContactSolver:
    """Moves a hand that is over the face in the image onto the face of `rig`."""

    def __init__(self, rig: Rig) -> None:
        body, surface = rig.body, rig.surface
        positions = body.compute_positions(T_POSE)
        shoulder_centre = (positions[INDEX["leftUpperArm"]] + positions[INDEX["rightUpperArm"]]) / 2
        neck, head = positions[INDEX["neck"]], positions[INDEX["head"]]
        self._neck_offset, self._head_offset = neck - shoulder_centre, head - neck
        points, normals = surface.points[HEAD] - head, surface.normals[HEAD]
        self._radii = np.ptp(points, axis=0)[:2] / 2
        centre, nose = (points.min(axis=0) + points.max(axis=0)) / 2, points[NAMED_SURFACE_POINTS["nose"]]
        self._points = np.vstack([points[normals[:, 2] > -0.2], centre, nose])
        """The front half of the head, its centre and its nose, relative to the head joint."""
        self._hand_length = body.hand_length

    def compute_shift(
        self, torso: Torso, nose: Array, wrist: Array, hand: Array, scale: float
    ) -> tuple[Array, float]:
        """Return the displacement [3] of `wrist` [3] that puts `hand` [21, 3] on the face, and its weight.

        The weight is 1 for a hand over the face in the image, and 0 for one far from it. `nose` [3] is a
        landmark. `hand` is relative to the wrist, and appears `scale` times as large in the image.
        """
        chest, head = torso.matrices[1], torso.matrices[2]
        surface = self._points.dot(head.T)
        # The rig's neck is rigid, so its head is not exactly where the image shows the signer's.
        image_origin = nose - surface[-1]
        points = ((wrist - image_origin) + hand * scale)[:, :2]
        radii = quat.length((points - surface[-2, :2]) / self._radii)[:, 0]
        min_radius = float(radii.min())
        if not (weight := compute_falloff(min_radius, _FACE_RANGE)):
            return np.zeros(3), 0.0
        origin = (torso.shoulders[0] + torso.shoulders[1] + head.dot(self._head_offset)) / 2
        origin += chest.dot(self._neck_offset + self._head_offset / 2)
        outline, depths = surface[:-2, :2], surface[:-2, 2]
        squares = np.vecdot(outline, outline) - 2 * points.dot(outline.T)
        blend = np.exp(
            (squares.min(axis=1, keepdims=True) - squares) / (_BLEND_WIDTH * self._hand_length) ** 2
        )
        clearances = (
            hand[:, 2] - blend.dot(depths) / blend.sum(axis=1) + (wrist[2] - origin[2])
        ) / self._hand_length
        clearances += _OUTSIDE_SLOPE * np.maximum(radii - max(min_radius, 1), 0)
        min_clearance = clearances.min()
        nearest = np.exp((min_clearance - clearances) / _SOFTNESS)
        shift = nearest.dot(hand) * ((scale - 1) / nearest.sum()) + (origin - image_origin)
        shift[2] = (_SKIN_THICKNESS - min_clearance) * self._hand_length
        return shift, weight
