"""The range of the arm's joints. A correction never takes a joint beyond its limit, or, where the signer's
own joint is already beyond it, any further."""

import math

import torch
from torch import Tensor

from engines.geometry.tensor_ops import compute_dot

CLAVICLE_DEGREES = 40
"""From its rest direction in the chest."""
CLAVICLE_CORRECTION_DEGREES = 28
"""From the copied direction."""
SHOULDER_AXIS, SHOULDER_DEGREES = (0.7035, -0.1005, 0.7035), 115
"""The left upper arm stays within this angle of this unit axis of the chest."""
ELBOW_DEGREES = 150
"""Flexion from straight."""
WRIST_DEGREES = 90
"""Between the forearm and the palm."""
LEAN_DEGREES = 25
"""The rotation of the neck and the head toward a hand that cannot reach the face."""


def limit_to_cone(direction: Tensor, axis: Tensor, degrees: float, copied_cosine: Tensor) -> Tensor:
    """Return the unit vector [..., 3] nearest to the unit `direction` within `degrees` of the unit `axis`.

    The cone is widened to the angle whose cosine is `copied_cosine` [..., 1].
    """
    cosine = compute_dot(direction, axis)
    limited = torch.maximum(cosine, copied_cosine.clamp(max=math.cos(math.radians(degrees))))
    scale = (((1 - limited * limited).relu() + 1e-6) / ((1 - cosine * cosine).relu() + 1e-6)).sqrt()
    return axis * limited + (direction - axis * cosine) * scale


def limit_length(vectors: Tensor, max_length: float) -> Tensor:
    """Return `vectors` [..., 3], shortened smoothly to under `max_length`. Short ones are nearly
    unchanged."""
    return vectors / (1 + (compute_dot(vectors, vectors) * max_length**-2).square()).sqrt().sqrt()
