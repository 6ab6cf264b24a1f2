"""The inputs and the results of contact detection. An axis of size 2 is left, then right."""

from typing import NamedTuple

from torch import Tensor

FORCES = 4
CUES = 6


class UnitConversions(NamedTuple):
    """Scale factors between the units of two bodies, and their other differences."""

    signer_to_surface: Tensor
    """[B, 3, 4]: from the signer's hand lengths to surface units."""
    avatar_to_surface: Tensor
    surface_to_avatar: Tensor
    """[B, 4, 3]: from surface units to the avatar's hand lengths."""
    height_excess: Tensor
    """[B, 1, 1]: the avatar's height over the signer's, each in its hand lengths, minus 1."""
    arm_excess: Tensor
    """[B, 1, 1]: the same for the arms."""
    dissimilarity: Tensor
    """[B, 1, 1]: from 0 for equal bodies to 1."""
    signer_radii: Tensor
    """`SkinShape.point_radii`, as is `avatar_radii`."""
    avatar_radii: Tensor


class Contacts(NamedTuple):
    """One frame's contacts. Every residual is zero between equal bodies."""

    hands_residual: Tensor
    """[B, 1, 3]: of the vector from the right arm's nearest point to the left arm's."""
    segment_weights: Tensor
    """[B, 1, segments]: each segment's coefficient in that vector."""
    nearest_segment_weights: Tensor
    """The same for nearly the single nearest pair, and fading to 0 beyond a touch."""
    contact_weight: Tensor
    """[B, 1, 1]: 1 when the hands touch, 0 when they are apart."""
    hands_gap: Tensor
    """[B, 1, 1]: the length of that vector on the signer."""
    offset_mixing: Tensor
    """[B, 2, 2]: mixes the hands' offsets, so that touching hands both get that of the one nearer the
    body."""
    follower_weights: Tensor
    """[B, 2, 1]: the signed fraction of `hands_residual` that each hand corrects."""
    location_residual: Tensor
    """[B, 2, 3]: the offset to the corresponding location on the avatar's skin."""
    location_strength: Tensor
    """[B, 2, 1]: the weight of `location_residual`, from 0 to 1."""
    location: Tensor
    """[B, 2, 3]: that location, from the avatar's upper chest."""
    head_weight: Tensor
    """[B, 2, 1]: 1 for a location on the head, and 0 for one on the trunk."""
    gap: Tensor
    """[B, 2, 1]: the signer's distance from the hand's skin to the body's."""
    gap_weight: Tensor
    """[B, 2, 1]: how strictly `gap` is enforced, from 0 to 1."""
    touch_weight: Tensor
    """[B, 2, 1]: 1 where a touch would be part of a sign, and 0 where a hand only rests."""
    pinch_gaps: Tensor
    """[B, pinches, 1]: the signer's distances from thumb tip to fingertip."""
    pinch_weights: Tensor
    """[B, pinches, 1]: 1 for a closed pinch, and 0 for an open one."""
    forces: Tensor
    """[B, rotated segments, 3 * FORCES]: the residuals that each segment can reduce."""
    cues: Tensor
    """[B, rotated segments, CUES]: the contacts that involve each segment, from the reference alone."""
