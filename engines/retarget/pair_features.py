"""The retargeting graph's inputs that depend only on the signer and the avatar."""

from typing import NamedTuple

from torch import Tensor

from engines.retarget.contact_types import UnitConversions


class RigPairFeatures(NamedTuple):
    """The results of `FrameGraph.prepare_pair`. `tensor_names.PREPARE_OUTPUTS` has their ONNX names, in
    order."""

    t_poses: Tensor
    """[B, 2 * segments, 9]: the signer's segments, then the avatar's directions, with each component repeated
    3 times."""
    lengths: Tensor
    """[B, segments, 3]: the avatar's."""
    inverse_lengths: Tensor
    """[B, JOINTS, 3 * FORCES]: 1 / length, but 1 for forearms; 0 for a missing bone or with the network
    disabled."""
    surfaces: Tensor
    signer_to_surface: Tensor
    """The first of the fields of `UnitConversions`."""
    avatar_to_surface: Tensor
    surface_to_avatar: Tensor
    height_excess: Tensor
    arm_excess: Tensor
    dissimilarity: Tensor
    signer_radii: Tensor
    avatar_radii: Tensor
    signer_spheres: Tensor
    """The first of the fields from `SkinShape`s."""
    avatar_spheres: Tensor
    thigh_surface: Tensor
    neck: Tensor
    signer_is_measured: Tensor
    has_estimated_skin: Tensor
    """[B, 1, 1]: 1 unless both bodies were measured."""
    pinch_compliance: Tensor
    solver_strength: Tensor
    """[B, 1, 1]: 1, or 0 with the contact IK disabled."""
    hold_bias: Tensor
    signer_code: Tensor
    avatar_code: Tensor
    state: Tensor
    """[B, n]: the motion encoder's window of past frames, then the smoothers' states."""

    @property
    def conversions(self) -> UnitConversions:
        """The fields that convert between the two bodies' units."""
        return UnitConversions._make(getattr(self, name) for name in UnitConversions._fields)
