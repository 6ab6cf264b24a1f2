"""Closes with the fingers what is left of a pinch, or of a touch between the hands."""

import numpy as np
from torch import Tensor, nn

from engines.geometry import segments as layout
from engines.geometry.joint_limits import limit_length
from engines.geometry.segments import PINCHES, SEGMENTS
from engines.geometry.tensor_ops import compute_dot, create_constant
from engines.retarget.contact_types import Contacts

_LEVERAGE = 0.65
_MAX_TOUCH_CORRECTION = 0.06  # In hand lengths.


class PinchSolver(nn.Module):
    """One relaxation step on the distance from each thumb tip to the fingertips near it.

    For the vector v from fingertip to thumb tip, the signer's distance g, pinch weight w and compliance c:

        force = v (g / |v| - 1) w c / (1 + 0.4 Σ w')

    where w' are the same thumb's other pinches. The force acts on the thumb's segments, and its negative on
    the finger's.
    """

    def __init__(self) -> None:
        super().__init__()
        differences = layout.build_difference_matrix(PINCHES)
        self.differences = create_constant(differences)
        self.to_segment_forces = create_constant((differences * np.isin(SEGMENTS, layout.ROTATED_SEGMENTS)).T)
        self.component_sum = create_constant(np.ones((3, 1)))
        # The forces of several fingers add up on one thumb, so each is reduced.
        self.thumb_coupling = create_constant(np.kron(np.eye(2), 0.4 * (1 - np.eye(4))))

    def compute_compliance(self, lengths: Tensor) -> Tensor:
        """Return c [B, pinches, 1], the force that closes a pinch by one hand length, from segment `lengths`
        [B, segments, 3]."""
        return 1 / (_LEVERAGE * (self.to_segment_forces.T.abs() @ lengths[..., :1].square()) + 0.01)

    def forward(self, segments: Tensor, compliance: Tensor, contacts: Contacts) -> Tensor:
        """Return the force [B, segments, 3] on each of the posed `segments`. Times its length, it is a
        `DirectionRotator` displacement."""
        separation = self.differences @ segments
        gaps = ((separation * separation) @ self.component_sum + 1e-4).sqrt()
        gains = contacts.pinch_weights * compliance / (1 + self.thumb_coupling @ contacts.pinch_weights)
        return self.to_segment_forces @ (separation * ((contacts.pinch_gaps / gaps - 1) * gains))


class TouchSolver(nn.Module):
    """One relaxation step on the vector between the hands' nearest points, by the fingers that they are on.

    The wrists follow a smoothed contact, so they leave a few millimetres whenever the nearest points change.
    A finger in a pinch is not moved.
    """

    def __init__(self) -> None:
        super().__init__()
        self.is_finger = create_constant(np.isin(SEGMENTS, layout.FINGER_SEGMENTS)[:, None])
        self.pinch_segments = create_constant(np.abs(layout.build_difference_matrix(PINCHES)).T)

    def forward(self, difference: Tensor, separation: Tensor, lengths: Tensor, contacts: Contacts) -> Tensor:
        """Return a `DirectionRotator` displacement [B, segments, 3].

        Args:
            difference: [B, segments, 3], the signer's segments less the avatar's.
            separation: `WristSolution.separation`.
            lengths: [B, segments, 3], the avatar's.
        """
        weights = contacts.nearest_segment_weights
        residual = limit_length(weights @ difference + separation, _MAX_TOUCH_CORRECTION)
        is_free = (self.is_finger - self.pinch_segments @ contacts.pinch_weights).relu()
        levers = weights.transpose(1, 2) * is_free * lengths[..., :1]
        row = levers.transpose(1, 2)
        return levers * (residual / (_LEVERAGE * compute_dot(row, row) + 0.012))
