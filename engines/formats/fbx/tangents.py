"""Decodes the per-key attributes of an FBX curve into tangent slopes and weights."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from engines.common.types import Array

DEFAULT_WEIGHT = 1 / 3


class KeyFlag(IntEnum):
    """Bits of KeyAttrFlags. A key's interpolation applies to the segment that follows it."""

    CONSTANT = 0x2
    CUBIC = 0x8
    CONSTANT_NEXT = 0x100
    TCB = 0x200
    USER_TANGENTS = 0x400
    CLAMP = 0x1000
    TIME_INDEPENDENT = 0x2000
    CLAMP_PROGRESSIVE = 0x4000
    WEIGHTED_START = 0x1000000
    WEIGHTED_END = 0x2000000

    def test_bits(self, flags: Array) -> Array:
        """Return whether this bit is set in each of `flags`."""
        return flags & self.value != 0


class Tangents(NamedTuple):
    """The slope per second and the Bézier weight at both ends of each segment, all [K - 1].

    A weight is the length of a control point's handle along the time axis, as a fraction of the segment.
    """

    start_slopes: Array
    end_slopes: Array
    start_weights: Array
    end_weights: Array


def is_cubic_key(flags: Array) -> Array:
    """Return whether each of `flags` selects cubic interpolation."""
    return flags & (KeyFlag.CUBIC | KeyFlag.CONSTANT) == KeyFlag.CUBIC


def compute_tangents(times: Array, values: Array, flags: Array, attributes: Array) -> Tangents:
    """Return the tangents of the keys with `times`, `values`, `flags` [K] and float32 `attributes` [K, 4].

    The first three attributes of a key depend on its tangent mode:

    - user: the start and end slopes of the following segment, then their weights;
    - automatic: the bias at the start and the negated bias at the end, then the weights;
    - TCB: tension, continuity and bias.
    """
    durations, is_cubic = np.diff(times), is_cubic_key(flags)
    secants = np.diff(values) / np.where(durations > 0, durations, np.inf)
    is_tcb = is_cubic & KeyFlag.TCB.test_bits(flags)
    is_automatic = is_cubic & ~is_tcb & ~KeyFlag.USER_TANGENTS.test_bits(flags)

    # Two 16-bit counts of ten-thousandths share the bits of one float.
    packed = attributes[:, 2].view(np.uint32)
    has_start_weight = is_cubic & KeyFlag.WEIGHTED_START.test_bits(flags)
    has_end_weight = is_cubic & ~is_tcb & KeyFlag.WEIGHTED_END.test_bits(flags)
    start_weights = np.where(has_start_weight, (packed & 0xFFFF) / 1e4, DEFAULT_WEIGHT)[:-1]
    end_weights = np.where(has_end_weight, (packed >> 16) / 1e4, DEFAULT_WEIGHT)[:-1]

    implied = np.where(KeyFlag.CONSTANT.test_bits(flags[:-1]), 0, secants)
    outgoing = np.append(np.where(is_cubic[:-1], attributes[:-1, 0], implied), 0)
    incoming = np.append(0, np.where(is_cubic[:-1], np.where(is_tcb[:-1], 0, attributes[:-1, 1]), implied))
    slopes = np.array([incoming, outgoing])
    adjacent_secants = _pair_by_key(secants, secants)
    adjacent_durations = _pair_by_key(durations, durations)
    if is_automatic.any():
        weights, biases = _pair_by_key(end_weights, start_weights), slopes * [[-1], [1]]
        automatic = _compute_automatic_slopes(adjacent_secants, adjacent_durations, weights, biases, flags)
        slopes = np.where(is_automatic, automatic, slopes)
    if is_tcb.any():
        tcb = _compute_tcb_slopes(adjacent_secants, adjacent_durations, attributes)
        slopes = np.where(is_tcb, tcb, slopes)
    return Tangents(slopes[1, :-1], slopes[0, 1:], start_weights, end_weights)


def _pair_by_key(before: Array, after: Array) -> Array:
    """Return [2, K] from two per-segment arrays: the value before and after each key, 0 past the ends."""
    pairs = np.zeros((2, len(before) + 1))
    pairs[0, 1:], pairs[1, :-1] = before, after
    return pairs


def _compute_automatic_slopes(
    secants: Array, durations: Array, weights: Array, biases: Array, flags: Array
) -> Array:
    """Return the slopes [2 or 1, K] into and out of each key. The arguments but `flags` are [2, K]."""
    is_interior, total_duration = (durations > 0).all(axis=0), np.maximum(durations.sum(axis=0), 1e-12)
    # The chord joins the two adjacent keys. At the first and last key it equals the only secant.
    chord = (secants * durations).sum(axis=0) / total_duration
    slopes = chord[None]
    if not (is_time_independent := KeyFlag.TIME_INDEPENDENT.test_bits(flags)).all():
        # Other keys take the mean of their two secants. A bias, in percent, moves it toward one of them,
        # and adds a quadratic term beyond 500%.
        unbiased = np.where(is_interior, secants.mean(axis=0), chord)
        difference = is_interior * (np.where(biases > 0, secants[1], secants[0]) - unbiased)
        strength = np.abs(biases) / 100
        direction = np.sign(np.where(np.abs(difference) > 1e-5, difference, biases))
        biased = unbiased + strength * difference + 40 * direction * np.maximum(strength - 5, 0) ** 2
        slopes = np.where(is_time_independent, slopes, biased)
    if (is_progressive := KeyFlag.CLAMP_PROGRESSIVE.test_bits(flags)).any():
        # Progressive clamping keeps each Bézier control point between the values of its segment's keys.
        limits = (np.sign(slopes)[:, None] * secants / np.maximum(weights, 1e-12)).min(axis=1)
        clamped = np.sign(slopes) * np.minimum(np.abs(slopes), np.maximum(limits, 0))
        slopes = np.where(is_progressive, clamped, slopes)
    if (is_clamped := KeyFlag.CLAMP.test_bits(flags)).any():
        slopes = np.where(is_clamped & ((secants == 0) & (durations > 0)).any(axis=0), 0, slopes)
    return slopes


def _compute_tcb_slopes(secants: Array, durations: Array, attributes: Array) -> Array:
    """Return the Kochanek-Bartels slopes [2, K] into and out of each key."""
    tension, continuity, bias = attributes[:, :3].T.astype(float)
    continuity = np.stack([-continuity, continuity])
    blended = (1 + bias) * (1 + continuity) * secants[0] + (1 - bias) * (1 - continuity) * secants[1]
    return (1 - tension) * blended / np.maximum((durations > 0).sum(axis=0), 1)
