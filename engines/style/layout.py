"""The dimensions, bones and inputs of the style graphs."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from engines.common.types import Array
from engines.geometry.body_shape import BodyShape, build_body_shape, build_chest_matrix
from engines.geometry.skin_shape import SkinShape, build_rig_shapes
from engines.motion import humanoid
from engines.motion import quaternion as quat
from engines.motion.humanoid import BONES, SIDES, SPINE, UPPER_BODY
from engines.motion.rig import Rig

WINDOW, FPS = 32, 30
"""A window's frame count and frame rate. At any other rate, a window has the same duration."""
STEPS = 16
MEMORY_WIDTH = 16
"""The number of values that a coupling stores for each past frame."""

STYLED_BONES = [
    *SPINE,
    *(b for limb in (humanoid.list_arm_bones, humanoid.list_leg_bones) for s in SIDES for b in limb(s)),
]
"""Fingers, eyes and jaw are not styled; they rotate with their parents."""
CHANNELS = 3 * len(STYLED_BONES)
WEIGHT_EPSILON = 1e-4
_HALF_CONFIDENCE_WEIGHT = 0.03
ARM_SEGMENT_LENGTHS = (0.26, 0.52, 0.48)
"""The clavicle, the upper arm and the forearm of a standard body, in arm lengths."""
RESTING_HEIGHT, RAISED_HEIGHT = -0.85, -0.45
"""A wrist's height above the shoulders, in arm lengths."""
STATE = ("memory", "sums", "hands", "extents", "trunk", "posture")
"""The inputs that the frame graph returns, in this order, after the styled pose."""


class Controls(NamedTuple):
    """The values in the frame graph's `controls` input. `dt` is in seconds."""

    dt: float
    is_first: float
    """1 for a first frame, else 0."""
    strength: float
    plain: float
    """From 0, with the sign constraints, to 1, without them."""


def compute_style_statistics(weight: Any, first_moments: Any, second_moments: Any) -> tuple[Any, Any, Any]:
    """Return a style's mean, variance and confidence, from its reference's mean moments (arrays or tensors).

    Channels with a low `weight`, such as raised arms in a walk, get a low confidence and are barely styled.
    """
    mean = first_moments / (weight + WEIGHT_EPSILON)
    variance = abs(second_moments / (weight + WEIGHT_EPSILON) - mean * mean)
    return mean, variance, weight * weight / (weight * weight + _HALF_CONFIDENCE_WEIGHT**2)


def build_channel_values(values: Mapping[str, ArrayLike], default: ArrayLike) -> Array:
    """Return [channels]: for each bone, the entry of `values` whose key is a suffix of its name, or else
    `default`. An entry is one value, or one for each axis."""
    bone_values = (
        next((v for suffix, v in values.items() if bone.endswith(suffix)), default) for bone in STYLED_BONES
    )
    return np.concatenate([np.broadcast_to(value, 3) for value in bone_values], dtype=float)


def split_into_windows(rotations: Array) -> Array:
    """Split `rotations` [T, bones, 4] into [N, WINDOW, bones, 4], padding the last window with the last
    frame."""
    indices = np.minimum(np.arange(-(-len(rotations) // WINDOW) * WINDOW), len(rotations) - 1)
    return rotations[indices.reshape(-1, WINDOW)].astype(np.float32)


def resample_to_window_rate(rotations: Array, fps: float) -> Array:
    """Resample `rotations` [T, bones, 4] from `fps` to `FPS`, by nearest frame."""
    indices = np.arange(0, len(rotations) - 0.5, fps / FPS).round().astype(int)
    return rotations[indices].astype(np.float32)


def build_blank_inputs(avatar: Rig) -> dict[str, Array]:
    """Return the frame graph's inputs for `avatar`, as a batch of one, in argument order.

    The keys are tensor names in users' ONNX files, and must not change.
    """
    shapes, body_field_count = build_rig_shapes(avatar), len(BodyShape._fields)
    body, skin = BodyShape(*shapes[:body_field_count]), SkinShape(*shapes[body_field_count:])
    inputs = {
        "pose": np.tile(quat.IDENTITY, (len(BONES), 1)),
        "retargeted": np.tile(quat.IDENTITY, (len(UPPER_BODY), 1)),
        "controls": np.zeros((1, len(Controls._fields))),
        "style": np.zeros((3, 2 * CHANNELS)),
        "movement": np.ones((1, 9)),
        # The small offset gives a zero-length bone a direction.
        "segments": np.repeat(body.segments[0] + np.float32(1e-4), 3, axis=-1),
        "surface": np.stack([skin.collision_surface[0]] * 2),
        "samples": (avatar.touch_matrix - build_chest_matrix(avatar.body)).T / avatar.body.hand_length,
        "radii": skin.point_radii[0],
        "scale": body.scale[0],
        "memory": np.zeros((WINDOW - 1, 2 * STEPS * MEMORY_WIDTH)),
        "sums": np.zeros((3, 2 * CHANNELS)),
        "hands": np.zeros((2, 6)),
        "extents": np.zeros((1, 3)),
        "trunk": np.zeros((1, CHANNELS)),
        "posture": np.zeros((1, CHANNELS)),
        "posture_rate": np.zeros((1, 1)),
    }
    return {name: value[None].astype(np.float32) for name, value in inputs.items()}


def build_version_1_inputs(signer: Rig) -> dict[str, Array]:
    """Return `build_blank_inputs` for the graph of version 1 weights, which styles the signer's body."""
    surface = build_body_shape(signer.body, signer.surface).surface
    return build_blank_inputs(signer) | {
        "surface": np.stack([surface, surface], axis=1),
    }


def build_ancestor_matrix() -> Array:
    """Return [bones, styled], with 1 at each bone's nearest styled ancestor, which may be the bone itself."""
    ancestors = [
        next(b for b in (bone, *humanoid.list_ancestors(bone)) if b in STYLED_BONES) for bone in BONES
    ]
    return np.array([[ancestor == bone for bone in STYLED_BONES] for ancestor in ancestors], float)
