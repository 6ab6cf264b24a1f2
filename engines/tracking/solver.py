"""Converts landmarks to a rig with the signer's bone lengths, and to rotations within joint limits."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from engines.common.errors import MotionError
from engines.common.types import Array
from engines.motion import humanoid
from engines.motion import quaternion as quat
from engines.motion.body import T_POSE, Body
from engines.motion.humanoid import BONES, FINGERS, SIDES
from engines.motion.mirror import MIRROR_POINT, MIRROR_ROTATION
from engines.motion.rig import Rig, build_rig_from_points
from engines.procedural.arm_ik import solve_arm_ik
from engines.procedural.bodies import SIGNER, build_rig
from engines.procedural.handshapes import FINGER_DIRECTIONS
from engines.tracking.landmarks import (
    EARS,
    ELBOWS,
    FOREARM_LENGTH,
    HIPS,
    NOSE,
    POINT_MIRRORS,
    SHOULDERS,
    UPPER_ARM_LENGTH,
    WRISTS,
    compute_hand_bone_vectors,
)

# The limits of a finger's three joints, in radians.
_MAX_EXTENSION, _MAX_FLEXION, _MAX_ABDUCTION = np.radians([(50, 20, 40), (115, 125, 100), (40, 25, 25)])
_MAX_THUMB_SWING, _MAX_WRIST_SWING = np.radians([100, 110])
_NOSE_PITCH_RADIANS = np.radians(12)  # The nose is this far below the ears when the head is level.
_MIN_LENGTH_FRACTION = 0.05  # Of the arm's length.
_PITCH_CORRECTION = quat.to_matrix(quat.from_axis_angle(quat.X, -_NOSE_PITCH_RADIANS))
_HORIZONTAL, _HALF_SIDE_SIGNS = np.array([1.0, 0, 1]), np.array([[0.5], [-0.5]])
_POLE_BIASES = 0.02 * np.array([0.3, -0.3, -1]) * POINT_MIRRORS  # In arm lengths.
_ROTATION_MIRRORS = np.array([np.ones(4), MIRROR_ROTATION])[:, None]
_SOLVED_BONES = [
    *("hips", "spine", "head", "neck"),
    *(bone for side in SIDES for bone in humanoid.list_arm_bones(side)[1:3] + humanoid.list_hand_bones(side)),
]
_BONE_SOURCES = np.array(
    [
        next(_SOLVED_BONES.index(b) for b in (bone, *humanoid.list_ancestors(bone)) if b in _SOLVED_BONES)
        for bone in BONES
    ]
)
"""For each bone, the index in `_SOLVED_BONES` of itself or of its nearest ancestor."""


def measure_rig(points: Array, rest_hands: Sequence[Array | None], ear_height: float) -> Rig:
    """Return a T-posed rig with the median bone lengths of the body landmarks `points` [T, 33, 3].

    `rest_hands` are each side's T-pose finger points [20, 3], as a left hand's and relative to the wrist.
    A hand that is None mirrors the other hand, or is an average hand if both are.
    `ear_height` is the ears' height above the head joint, in metres on an average adult.
    Raises MotionError if the distances between the shoulders, elbows and wrists are degenerate.
    """
    shoulder_width = float(np.median(quat.length(np.diff(points[:, SHOULDERS], axis=1))))
    upper_length, lower_length = (
        _compute_median(quat.length(points[:, end] - points[:, start]), ratio * shoulder_width)
        for start, end, ratio in ((SHOULDERS, ELBOWS, UPPER_ARM_LENGTH), (ELBOWS, WRISTS, FOREARM_LENGTH))
    )
    arm_length = upper_length + lower_length
    if min(shoulder_width, upper_length, lower_length) <= _MIN_LENGTH_FRACTION * arm_length or not arm_length:
        raise MotionError(
            f"the landmarks' shoulder width ({shoulder_width:.3g}), upper arm ({upper_length:.3g}) and "
            f"forearm ({lower_length:.3g}) must each exceed {_MIN_LENGTH_FRACTION:.0%} of the arm's length"
        )
    scale = arm_length / SIGNER.arm
    ear_distances = quat.length(points[:, EARS].mean(axis=1) - points[:, SHOULDERS].mean(axis=1))
    neck_length = _compute_median(ear_distances - ear_height * scale, SIGNER.neck * scale)
    proportions = replace(
        SIGNER,
        leg=SIGNER.leg * scale,
        torso=SIGNER.torso * scale,
        hand=SIGNER.hand * scale,
        neck=max(neck_length, 0.04 * scale),
        shoulder_width=shoulder_width,
        arm=arm_length,
        upper_arm_fraction=upper_length / arm_length,
    )
    rig = build_rig(proportions)
    positions = rig.world_points(rig.rest_rotations, rig.standing_root)
    for index, side in enumerate(SIDES):
        if candidates := [hand for hand in (rest_hands[index], *rest_hands) if hand is not None]:
            hand_points = positions[side + "Hand"] + candidates[0] * (MIRROR_POINT if index else 1)
            positions |= zip(humanoid.list_hand_points(side)[1:], hand_points, strict=True)
    return build_rig_from_points(positions)


def _compute_median(values: Array, default: float) -> float:
    """Return the median of those `values` that are not NaN, or `default` if all are."""
    return default if np.isnan(values).all() else float(np.nanmedian(values))


def measure_rest_hand(hands: Array) -> Array | None:
    """Return the T-pose finger points [20, 3] of left `hands` [T, 21, 3], or None if never detected."""
    hands = hands[~np.isnan(hands).any(axis=(1, 2))]
    if not len(hands):
        return None
    bones = compute_hand_bone_vectors(hands)
    world_to_palm = quat.inverse(_compute_palm_rotations(hands))
    knuckles = np.median(quat.rotate(world_to_palm[:, None], bones[:, :, 0]), axis=0)
    straight_bones = np.median(quat.length(bones[:, :, 1:]), axis=0) * FINGER_DIRECTIONS[:, None]
    return np.cumsum(np.concatenate([knuckles[:, None], straight_bones], axis=1), axis=1).reshape(-1, 3)


def _compute_palm_rotations(hands: Array) -> Array:
    """Return rotations [T, 4] from the middle (9), index (5) and little (17) knuckles of `hands`."""
    return quat.from_x_and_z_axes(hands[:, 9], hands[:, 5] - hands[:, 17])


class Torso(NamedTuple):
    """The pose of a body without its arms."""

    rotations: Array
    """[4, 4]: the world rotations of the hips, the chest, the head and the neck."""
    matrices: Array
    """[3, 3, 3]: the first three as matrices."""
    shoulders: Array
    """[2, 3]: the positions of the rig's shoulder joints, in the landmarks' space."""


class PoseSolver:
    """Solves one frame's rotations for `body`. The right arm is solved as the mirror image of a left one."""

    def __init__(self, body: Body) -> None:
        self._body, self._arm_length = body, body.arm_length
        shoulders = body.compute_positions(T_POSE)[
            humanoid.get_indices([side + "UpperArm" for side in SIDES])
        ]
        self._shoulder_width = math.dist(*shoulders)

    def solve_torso(self, points: Array) -> Torso:
        """Return the torso that matches the landmarks `points` [33, 3]."""
        left, right = points[SHOULDERS[0]], points[SHOULDERS[1]]
        centre, shoulder_axis = (left + right) / 2, left - right
        spine_axis = centre - (points[HIPS[0]] + points[HIPS[1]]) / 2
        if math.isnan(spine_axis.sum()):
            spine_axis = quat.Y
        ear_axis = points[EARS[0]] - points[EARS[1]]
        nose_axis = points[NOSE] - points[EARS[1]] - ear_axis / 2
        has_head = not math.isnan(nose_axis.sum())
        x_axes = np.array(
            [shoulder_axis * _HORIZONTAL, shoulder_axis, ear_axis if has_head else shoulder_axis]
        )
        z_axes = quat.cross(x_axes, np.array([quat.Y, spine_axis, spine_axis]))
        if has_head:
            z_axes[2] = nose_axis
        matrices = quat.build_axes_matrix(x_axes, z_axes)
        if has_head:
            matrices[2] = matrices[2] @ _PITCH_CORRECTION
        rotations = quat.from_matrix(matrices)
        neck = quat.normalize(rotations[1] + rotations[2] * math.copysign(1, rotations[1] @ rotations[2]))
        shoulders = centre + _HALF_SIDE_SIGNS * (matrices[1, :, 0] * self._shoulder_width)
        return Torso(quat.append_row(rotations, neck), matrices, shoulders)

    def compute_reach_shifts(self, torso: Torso, wrists: Array) -> Array:
        """Return the displacements [2, 3] by which `solve_pose` brings `wrists` [2, 3] within reach."""
        reaches = wrists - torso.shoulders
        return reaches * (self._arm_length / np.maximum(quat.length(reaches), self._arm_length) - 1)

    def solve_pose(self, torso: Torso, arms: Array, hands: Array, has_hands: list[bool]) -> Array:
        """Return the canonical rotations [bones, 4] for `torso` and the elbows and wrists `arms` [2, 2, 3].

        `hands` [2, 16, 4] are the world rotations of the palm and the finger bones, with the right hand's
        mirrored. Where `has_hands` [2] is false the hand is instead flat and in line with its forearm.
        """
        elbows, wrists = (arms - torso.shoulders) * POINT_MIRRORS
        # A straight arm has no defined pole vector, so add a bias: elbows point backward, outward or down.
        poles = elbows + _POLE_BIASES @ torso.matrices[1].T * (POINT_MIRRORS * self._arm_length)
        hands = _clamp_wrists(hands, wrists - elbows)
        upper_arms, forearms = solve_arm_ik(self._body, wrists, poles, hands[:, 0], soft_limit=False)
        if not all(has_hands):
            directions = quat.rotate(np.array([upper_arms, forearms]), quat.X)
            neutral = quat.multiply(quat.from_two_vectors(*directions), upper_arms)
            is_missing, hands = np.logical_not(has_hands), hands.copy()
            forearms[is_missing], hands[is_missing] = neutral[is_missing], neutral[is_missing, None]
        rotations = (
            np.concatenate([upper_arms[:, None], forearms[:, None], hands], axis=1) * _ROTATION_MIRRORS
        )
        return np.concatenate([torso.rotations, *rotations]).take(_BONE_SOURCES, axis=0)


def _clamp_wrists(hands: Array, forearm_vectors: Array) -> Array:
    """Return `hands` [2, 16, 4], each rotated as a whole to within the wrist's range of its forearm."""
    directions, axes = quat.rotate(hands[:, 0], quat.X), quat.normalize(forearm_vectors)
    if np.vecdot(directions, axes).min() >= math.cos(_MAX_WRIST_SWING):
        return hands
    corrections = quat.from_two_vectors(directions, _clamp_to_cone(directions, axes, _MAX_WRIST_SWING))
    return quat.multiply(corrections[:, None], hands)


def read_hand_rotations(hands: Array) -> Array:
    """Return the world rotations [N, 16, 4] of the palms and finger bones of left `hands` [N, 21, 3].

    This is exact for landmarks with true depth, which are relative to the wrist.
    """
    palms = _compute_palm_rotations(hands)
    return np.concatenate([palms[:, None], _solve_fingers(hands, palms)], axis=1)


def _solve_fingers(hand: Array, palms: Array) -> Array:
    """Return the finger bones' world rotations [T, 15, 4] for a left `hand` [T, 21, 3] and its `palms`."""
    parents = np.repeat(palms[:, None], len(FINGERS), axis=1)
    bones, thumb_axis = compute_hand_bone_vectors(hand)[:, :, 1:], FINGER_DIRECTIONS[0]
    world_rotations = []
    for joint in range(3):
        directions = quat.normalize(quat.rotate(quat.inverse(parents), bones[:, :, joint]))
        x, y, z = np.moveaxis(directions, -1, 0)
        flexion = np.arctan2(-y, x).clip(-_MAX_EXTENSION[joint], _MAX_FLEXION[joint])
        abduction = np.arcsin(z.clip(-1, 1)).clip(-_MAX_ABDUCTION[joint], _MAX_ABDUCTION[joint])
        local_rotations = quat.multiply(
            quat.from_axis_angle(-quat.Z, flexion), quat.from_axis_angle(-quat.Y, abduction)
        )
        thumb_directions = _clamp_to_cone(directions[:, 0], thumb_axis, _MAX_THUMB_SWING)
        local_rotations[:, 0] = quat.from_two_vectors(thumb_axis, thumb_directions)
        world_rotations.append(parents := quat.multiply(parents, local_rotations))
    return np.stack(world_rotations, axis=2).reshape(len(hand), -1, 4)


def _clamp_to_cone(directions: Array, axis: Array, max_radians: float) -> Array:
    angles = np.arccos(np.vecdot(directions, axis).clip(-1, 1)).clip(0, max_radians)[..., None]
    return axis * np.cos(angles) + quat.normalize(quat.reject(directions, axis)) * np.sin(angles)
