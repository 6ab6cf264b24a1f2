"""The tensor names in the retargeting graphs. Users' ONNX files contain them, so they must not change.

A graph from an earlier release has only some of them.
"""

_SHAPE_FIELDS = (
    "segments",
    "surface",
    "scale",
    "spheres",
    "radii",
    "collision_surface",
    "neck",
    "is_measured",
)
PREPARE_INPUTS = (
    *(f"{body}.{field}" for body in ("signer", "avatar") for field in _SHAPE_FIELDS),
    "strengths",
)
"""Each body's `BodyShape` and `SkinShape` fields, then the strengths of the network and of the contact IK."""

PREPARE_OUTPUTS = (
    "t_poses",
    "lengths",
    "per_length",
    "surfaces",
    "signer_lift",
    "avatar_lift",
    "drop",
    "height_excess",
    "arm_excess",
    "unlike",
    "signer_radii",
    "avatar_radii",
    "signer_spheres",
    "avatar_spheres",
    "thigh_surface",
    "neck_offset",
    "signer_is_measured",
    "has_estimated_skin",
    "pinch_softness",
    "closing_lengths",
    "hold_bias",
    "signer_code",
    "avatar_code",
    "state",
)
"""One for each field of `RigPairFeatures`, in order. They are also the frame graph's last inputs."""
