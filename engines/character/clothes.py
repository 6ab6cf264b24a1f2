"""The character's top, trousers and shoes, and its neck."""

import numpy as np
from numpy.typing import ArrayLike

from engines.character import palette
from engines.character.meshing import (
    MeshPart,
    blend_union,
    build_ellipsoid,
    build_lathe,
    build_ring,
    compute_ramp,
    extract_surface,
    measure_capsule,
    measure_ellipsoid,
    mix_colours,
    smooth_values,
)
from engines.character.skeleton import ARM_ROTATION, JOINTS, TWIST_FRACTIONS, mirror_part
from engines.common.types import Array
from engines.motion import quaternion as quat

_SHOULDER, _ELBOW, _WRIST, _HIP, _KNEE, _ANKLE = (
    JOINTS["left" + part][1] for part in ("UpperArm", "LowerArm", "Hand", "UpperLeg", "LowerLeg", "Foot")
)
_ARM_DIRECTION = quat.normalize(_WRIST - _SHOULDER)
_HEM_HEIGHT = 0.885


def _fold_to_left(points: Array) -> Array:
    return np.concatenate([np.abs(points[..., :1]), points[..., 1:]], axis=-1)


def _distribute_weights(values: Array, knots: list[tuple[str, float]]) -> dict[str, Array]:
    """Return weights by joint name, linear in `values` between `knots`: (joint name, value), ascending."""
    names, positions = zip(*knots, strict=True)
    return {name: np.interp(values, positions, np.equal(names, name)) for name in names}


def _assign_sides(weights: dict[str, Array], on_left: Array) -> dict[str, ArrayLike]:
    """Split each "left" joint's `weights` [V] between both sides, by the fractions `on_left` [V]."""
    sided: dict[str, ArrayLike] = {**weights}
    for name in filter(lambda name: name.startswith("left"), weights):
        sided |= {name: weights[name] * on_left, name.replace("left", "right"): weights[name] * (1 - on_left)}
    return sided


def _measure_torso(points: Array) -> Array:
    torso = blend_union(
        0.06,
        measure_ellipsoid(points, [0, 1.215, 0.012], [0.128, 0.14, 0.097]),
        measure_ellipsoid(points, [0, 1.07, 0.008], [0.118, 0.18, 0.084]),
        measure_ellipsoid(points, [0, 0.88, 0], [0.16, 0.185, 0.104]),
    )
    trapezius = measure_capsule(points, [0.015, 1.358, -0.008], _SHOULDER - [0.022, 0.014, 0], (0.045, 0.043))
    return -blend_union(0.012, -blend_union(0.035, torso, trapezius), points[..., 1] - _HEM_HEIGHT)


def _measure_sleeve(points: Array) -> Array:
    return np.minimum(
        measure_capsule(points, _SHOULDER - [0.003, 0.017, 0], _ELBOW, (0.047, 0.042)),
        measure_capsule(points, _ELBOW, _WRIST - 0.065 * _ARM_DIRECTION, (0.042, 0.034)),
    )


def _measure_top(points: Array) -> Array:
    points = _fold_to_left(points)
    return blend_union(0.015, _measure_torso(points), _measure_sleeve(points))


def _build_top() -> MeshPart:
    vertices, triangles = extract_surface(_measure_top, [-0.56, 0.82, -0.14], [0.56, 1.45, 0.15], 0.014)
    left = _fold_to_left(vertices)
    along_arm = (left - _SHOULDER) @ _ARM_DIRECTION
    upper_length, forearm_length = np.linalg.norm([_ELBOW - _SHOULDER, _WRIST - _ELBOW], axis=1)
    arm_knots = [("leftUpperArm", upper_length - 0.05), ("leftLowerArm", upper_length + 0.05)]
    arm_knots += [
        ("left" + part, upper_length + forearm_length * (f - 0.07)) for part, f in TWIST_FRACTIONS.items()
    ]
    spine_knots = [("hips", 0.92), ("spine", 1.03), ("chest", 1.14), ("upperChest", 1.26)]
    on_sleeve = (_measure_sleeve(left) < _measure_torso(left)) * compute_ramp(along_arm, -0.03, 0.02)
    on_sleeve = smooth_values(on_sleeve[:, None], triangles, 8)[:, 0]
    on_clavicle = compute_ramp(left[:, 0], 0.04, 0.16) * compute_ramp(left[:, 1], 1.2, 1.33) * (1 - on_sleeve)
    weights = {"leftShoulder": on_clavicle}
    for values, knots, mask in (
        (along_arm, arm_knots, on_sleeve),
        (left[:, 1], spine_knots, 1 - on_sleeve - on_clavicle),
    ):
        weights |= {name: mask * weight for name, weight in _distribute_weights(values, knots).items()}
    return MeshPart(vertices, triangles, palette.TOP, "cloth", _assign_sides(weights, vertices[:, 0] > 0))


def _measure_trousers(points: Array) -> Array:
    points = _fold_to_left(points)
    thigh = measure_capsule(points, _HIP - [0.014, 0.04, 0], _KNEE, (0.076, 0.056))
    shin = measure_capsule(points, _KNEE, _ANKLE + 0.02 * quat.Y, (0.056, 0.043))
    pelvis = measure_ellipsoid(points, [0, 0.87, 0], [0.13, 0.1, 0.088])
    return blend_union(0.025, pelvis, np.minimum(thigh, shin))


def _build_trousers() -> MeshPart:
    vertices, triangles = extract_surface(_measure_trousers, [-0.21, 0, -0.13], [0.21, 1, 0.13], 0.021)
    knots = [("leftLowerLeg", _KNEE[1] - 0.05), ("leftUpperLeg", _KNEE[1] + 0.05), ("leftUpperLeg", 0.72)]
    weights = _distribute_weights(vertices[:, 1], [*knots, ("hips", _HEM_HEIGHT)])
    on_left = compute_ramp(vertices[:, 0], -0.015, 0.015)
    return MeshPart(vertices, triangles, palette.TROUSERS, "cloth", _assign_sides(weights, on_left))


def _build_neck() -> list[MeshPart]:
    heights = np.linspace(1.37, 1.5, 9)
    vertices, triangles = build_lathe(np.column_stack([0.038 + 1.2 * (heights - 1.44) ** 2, heights]))
    colours = mix_colours(
        palette.SKIN, palette.SKIN * [0.7, 0.6, 0.56], compute_ramp(vertices[:, 1], 1.39, 1.45)
    )
    weights = _distribute_weights(vertices[:, 1], [("upperChest", 1.39), ("neck", 1.43), ("head", 1.48)])
    collar, collar_triangles = build_ring(0.049, 0.018, 0.036)
    collar = quat.rotate(quat.from_axis_angle(quat.X, 0.24), collar * [1, 1, 1.08]) + np.array(
        [0, 1.385, 0.002]
    )
    return [
        MeshPart(vertices + 0.004 * quat.Z, triangles, colours, "skin", weights),
        MeshPart(collar, collar_triangles, palette.TRIM, "cloth", {"upperChest": 1}),
    ]


def build_clothes() -> list[MeshPart]:
    """Return every part but the head and the hands, in the rest pose."""
    cuff, cuff_triangles = build_ring(0.029, 0.013, 0.045)
    cuff = quat.rotate(ARM_ROTATION, cuff[:, [1, 2, 0]]) + _WRIST - 0.042 * _ARM_DIRECTION
    shoe, shoe_triangles = build_ellipsoid([0.052, 0.06, 0.125], 13)
    shoe = np.maximum(shoe + np.array([_ANKLE[0], 0.03, 0.05]), [-1, 0, -1])
    left_parts = [
        MeshPart(cuff, cuff_triangles, palette.TRIM, "cloth", {"leftLowerArmTwist2": 1}),
        MeshPart(shoe, shoe_triangles, palette.WHITE, "cloth", {"leftFoot": 1}),
    ]
    return [_build_top(), _build_trousers(), *_build_neck(), *left_parts, *map(mirror_part, left_parts)]
