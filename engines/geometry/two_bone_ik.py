"""Moves the wrists by given offsets, in closed form and within the joint limits.

The clavicle takes a small part of each offset, and whatever the arm cannot reach. The arm's plane then swings
to the target, and the elbow bends in that plane. Every formula is a difference from the copied pose, so a
zero offset changes nothing, even at full reach. Lengths are in hand lengths, and an axis of size 2 is the
left arm and the right.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from engines.geometry import joint_limits
from engines.geometry.joint_limits import limit_length, limit_to_cone
from engines.geometry.tensor_ops import RotationAlgebra, compute_dot, compute_length, create_constant

_CLAVICLE_FRACTION = 0.15
_SOFT_REACH = 0.015  # In arm lengths. Within this of full reach, the elbow straightens asymptotically.
_STRAIGHT_ELBOW_OFFSET = 0.12  # In arm lengths. Nearer to its chord, an elbow's bend direction is unreliable.
_MIN_CHORD_FRACTION = 0.2
_COUPLING_ITERATIONS = 2


class ArmPose(NamedTuple):
    """Both arms in the copied pose. Each field is [B, 2, 3], except as noted."""

    clavicles: Tensor
    upper_arms: Tensor
    forearms: Tensor
    elbow_backs: Tensor
    """The unit direction in which each elbow points when it bends."""
    palms: Tensor
    """The unit direction from the wrist to the knuckles."""
    clavicle_rests: Tensor
    """The unit rest direction of each clavicle, rotated with the chest."""
    chest_axes: Tensor
    """[B, 3, 3]"""


class ArmReach(NamedTuple):
    """The arms' geometry, which no offset changes. Scalars are [B, 2, 1]."""

    chords: Tensor
    """[B, 2, 3]: from the shoulder to the wrist."""
    distances: Tensor
    """The lengths of `chords`."""
    lengths: Tensor
    """The distances at full reach."""
    free_extension: Tensor
    """How much further each wrist may extend before the soft limit begins."""
    soft_extension: Tensor
    """The rest of the way to full reach."""
    upper_squares: Tensor
    forearm_squares: Tensor
    clavicle_lengths: Tensor
    clavicle_directions: Tensor
    """[B, 2, 3]: of unit length."""


class ArmSolution(NamedTuple):
    """Both arms after the solve."""

    segments: Tensor
    """[B, 6, 3], in the order of `ARM_SEGMENTS`."""
    rotations: Tensor
    """[B, 8, 4]: for each arm, the world rotations of the clavicle, upper arm, forearm and hand, relative to
    the copied pose. They are not of unit length."""


def measure_reach(arms: ArmPose) -> ArmReach:
    """Return the reach of `arms`."""
    chords = arms.upper_arms + arms.forearms
    upper_squares, forearm_squares = (compute_dot(bone, bone) for bone in (arms.upper_arms, arms.forearms))
    distances, lengths = compute_length(chords), upper_squares.sqrt() + forearm_squares.sqrt()
    slack = (lengths - distances).relu()
    soft_extension = torch.minimum(slack, lengths * _SOFT_REACH)
    clavicle_lengths = compute_length(arms.clavicles)
    return ArmReach(
        chords,
        distances,
        lengths,
        slack - soft_extension,
        soft_extension,
        upper_squares,
        forearm_squares,
        clavicle_lengths,
        arms.clavicles / clavicle_lengths,
    )


def compute_overreach(reach: ArmReach, offsets: Tensor) -> Tensor:
    """Return the part [B, 2, 3] of the wrist `offsets` that lies beyond the start of the soft limit."""
    targets = reach.chords + offsets
    distances = compute_length(targets)
    return targets * ((distances - reach.distances - reach.free_extension).relu() / distances)


def _distribute_offsets(
    arms: ArmPose, reach: ArmReach, offsets: Tensor, coupling: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the clavicles' unit directions, the offsets that are left to the elbows, and the parts of
    `offsets` that are given up because the hands are coupled. The arguments are those of `TwoBoneSolver`."""
    lengths, copied = reach.clavicle_lengths, reach.clavicle_directions
    shifts = offsets * _CLAVICLE_FRACTION
    shifts = shifts + compute_overreach(reach, offsets - shifts)
    tangents = (shifts - copied * compute_dot(shifts, copied)) * (lengths / (lengths * lengths + 0.01))
    tangents = limit_length(tangents, math.tan(math.radians(joint_limits.CLAVICLE_CORRECTION_DEGREES)))
    clavicles = limit_to_cone(
        (copied + tangents) / (1 + compute_dot(tangents, tangents)).sqrt(),
        arms.clavicle_rests,
        joint_limits.CLAVICLE_DEGREES,
        compute_dot(copied, arms.clavicle_rests),
    )
    remaining = requested = offsets - (clavicles - copied) * lengths
    for _ in range(_COUPLING_ITERATIONS):
        remaining = remaining - coupling * compute_overreach(reach, remaining).sum(dim=1, keepdim=True)
    return clavicles, remaining, requested - remaining


def compute_shortfall(arms: ArmPose, reach: ArmReach, offsets: Tensor, coupling: Tensor) -> Tensor:
    """Return the part [B, 2, 3] of `offsets` that `TwoBoneSolver` would not apply, given these arguments."""
    _, remaining, given_up = _distribute_offsets(arms, reach, offsets, coupling)
    return given_up + compute_overreach(reach, remaining)


def bend_elbows(arms: ArmPose, reach: ArmReach, offsets: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the upper arms, the forearms and the chords' unit directions for the wrist `offsets` [B, 2, 3],
    with the shoulders fixed."""
    targets, distances = reach.chords + offsets, reach.distances
    start = reach.chords / distances
    # A target that passed through the shoulder would flip the arm, so the chord swings by under 90°.
    targets = targets + start * (distances * _MIN_CHORD_FRACTION - compute_dot(targets, start)).relu()
    target_distances = compute_length(targets)
    end = targets / target_distances
    excess = (target_distances - distances - reach.free_extension).relu()
    extension = target_distances - distances - excess * excess / (excess + reach.soft_extension + 1e-6)
    bone_product = (reach.upper_squares * reach.forearm_squares).sqrt()
    flexed_cosine = math.cos(math.radians(joint_limits.ELBOW_DEGREES))
    min_distances = (reach.upper_squares + reach.forearm_squares + 2 * flexed_cosine * bone_product).sqrt()
    extension = torch.maximum(extension, (min_distances - distances).clamp(max=0.0))
    solved_distances = distances + extension

    # The law of cosines gives the elbow's position along the chord, and its distance from the chord.
    axial = compute_dot(arms.upper_arms, start)
    imbalance = (reach.upper_squares - reach.forearm_squares) / (distances * solved_distances)
    axial_change = 0.5 * extension * (1 - imbalance)
    radial = arms.upper_arms - start * axial
    radial_square = compute_dot(radial, radial) + 1e-7
    radius = radial_square.sqrt()
    solved_radius = ((radial_square - axial_change * (2 * axial + axial_change)).relu() + 1e-12).sqrt()
    straightness = (1 - radius / (reach.lengths * _STRAIGHT_ELBOW_OFFSET)).relu()
    elbow_backs = arms.elbow_backs - start * compute_dot(arms.elbow_backs, start)
    pole = radial + elbow_backs * ((solved_radius - radius).relu() * straightness * 2)
    pole = pole * (solved_radius / (compute_dot(pole, pole) + 1e-7).sqrt())
    # The shortest rotation from `start` to `end`, applied to a vector perpendicular to `start`.
    pole = pole - (start + end) * (compute_dot(pole, end) / (1.0001 + compute_dot(start, end)))
    upper_arms = end * (axial + axial_change) + pole
    return upper_arms, end * solved_distances - upper_arms, end


class TwoBoneSolver(nn.Module):
    """Solves both arms."""

    def __init__(self) -> None:
        super().__init__()
        self.algebra = RotationAlgebra()
        self.shoulder_axes = create_constant(np.multiply(joint_limits.SHOULDER_AXIS, [[1, 1, 1], [-1, 1, 1]]))

    def forward(self, arms: ArmPose, reach: ArmReach, offsets: Tensor, coupling: Tensor) -> ArmSolution:
        """Return `arms` with their wrists moved by `offsets` [B, 2, 3].

        `coupling` [B, 1, 1] is 1 for touching hands, which then fall short together if either is out of
        reach.
        """
        algebra = self.algebra
        clavicles, offsets, _ = _distribute_offsets(arms, reach, offsets, coupling)
        upper_arms, forearms, chord_directions = bend_elbows(arms, reach, offsets)

        upper_lengths, forearm_lengths = reach.upper_squares.sqrt(), reach.forearm_squares.sqrt()
        copied = torch.cat([arms.upper_arms / upper_lengths, arms.forearms / forearm_lengths], dim=1)
        solved = torch.cat([upper_arms / upper_lengths, forearms / forearm_lengths], dim=1)
        shoulder_axes = self.shoulder_axes @ arms.chest_axes
        limited_upper_arms = limit_to_cone(
            solved[:, :2],
            shoulder_axes,
            joint_limits.SHOULDER_DEGREES,
            compute_dot(copied[:, :2], shoulder_axes),
        )
        plane_swings, shoulder_swings = (
            algebra.normalize(torch.cat([swing, swing], dim=1))
            for swing in (
                algebra.find_arc(reach.chords / reach.distances, chord_directions),
                algebra.find_arc(solved[:, :2], limited_upper_arms),
            )
        )
        bends = algebra.find_arc(algebra.rotate(plane_swings, copied), solved)
        bone_rotations = algebra.multiply(shoulder_swings, algebra.multiply(bends, plane_swings))
        solved = algebra.rotate(shoulder_swings, solved)
        palms = limit_to_cone(
            arms.palms, solved[:, 2:], joint_limits.WRIST_DEGREES, compute_dot(arms.palms, copied[:, 2:])
        )
        segments = [
            clavicles * reach.clavicle_lengths,
            solved[:, :2] * upper_lengths,
            solved[:, 2:] * forearm_lengths,
        ]
        rotations = [
            algebra.find_arc(reach.clavicle_directions, clavicles),
            bone_rotations[:, :2],
            bone_rotations[:, 2:],
            algebra.find_arc(arms.palms, palms),
        ]
        return ArmSolution(
            torch.cat(segments, dim=-1).reshape(-1, 6, 3), torch.cat(rotations, dim=-1).reshape(-1, 8, 4)
        )
