"""The character's left hand. It is modelled in the T-pose, around the wrist, with the palm facing down."""

import numpy as np

from engines.character import palette
from engines.character.meshing import (
    MeshPart,
    blend_union,
    build_ellipsoid,
    compute_normals,
    compute_ramp,
    extract_surface,
    measure_capsule,
    measure_ellipsoid,
    mix_colours,
    smooth_values,
)
from engines.character.skeleton import T_POSE_POINTS, lower_arm_points
from engines.common.types import Array
from engines.motion import humanoid
from engines.motion import quaternion as quat

_WRIST = T_POSE_POINTS["leftHand"]
_FINGER_RADII = {  # At the three joints and the tip.
    "Thumb": (0.018, 0.013, 0.0117, 0.0102),
    "Index": (0.0118, 0.0106, 0.0096, 0.0088),
    "Middle": (0.0118, 0.0107, 0.0097, 0.0089),
    "Ring": (0.0112, 0.0102, 0.0093, 0.0085),
    "Little": (0.0104, 0.0093, 0.0085, 0.0078),
}
# The fingers are meshed apart, so that they do not fuse, and then closed by skinning.
_SPREAD_ROTATIONS = {
    finger: quat.from_axis_angle(quat.Y, np.radians(degrees))
    for finger, degrees in zip(humanoid.FINGERS, (0, -10, 0, 10, 22), strict=True)
}


def _get_finger_points(finger: str) -> Array:
    return np.array([T_POSE_POINTS[point] for point in humanoid.list_finger_points("left", finger)]) - _WRIST


def _measure_bones(points: Array) -> dict[str, Array]:
    """Return the signed distances from `points` [..., 3] to each spread finger bone, by its name."""
    distances = {}
    for finger, radii in _FINGER_RADII.items():
        joints = _get_finger_points(finger)
        joints[3] -= quat.normalize(joints[3] - joints[2]) * radii[3]
        joints = joints[0] + quat.rotate(_SPREAD_ROTATIONS[finger], joints - joints[0])
        for index, bone in enumerate(humanoid.list_finger_bones("left", finger)):
            distances[bone] = measure_capsule(
                points, joints[index], joints[index + 1], (radii[index], radii[index + 1])
            )
    return distances


def _measure_palm(points: Array) -> Array:
    knuckles = [_get_finger_points(finger)[0] for finger in humanoid.FINGERS[1:]]
    metacarpals = [
        measure_capsule(points, [0.02, -0.002, 0.42 * knuckle[2] + 0.002], knuckle, (0.0145, 0.0112))
        for knuckle in knuckles
    ]
    wrist = measure_capsule(points * [1, 1.25, 1], [-0.045, 0, 0], [0.002, 0, 0], (0.028, 0.0255))
    heel = measure_ellipsoid(points, [0.046, -0.009, -0.023], [0.04, 0.015, 0.017])
    return blend_union(0.009, *metacarpals, heel, wrist)


def _measure_hand(points: Array) -> Array:
    bones, palm = _measure_bones(points), _measure_palm(points)
    thumb, *fingers = (
        np.min([bones[bone] for bone in humanoid.list_finger_bones("left", finger)], axis=0)
        for finger in humanoid.FINGERS
    )
    web = measure_capsule(points, _get_finger_points("Thumb")[1], [0.072, -0.003, 0.018], (0.006, 0.008))
    return blend_union(0.005, blend_union(0.012, palm, web, thumb), np.min(fingers, axis=0))


def _compute_weights(vertices: Array, triangles: Array) -> dict[str, Array]:
    """Assign each vertex to its nearest bone, and diffuse along the surface, so no finger moves another."""
    distances = _measure_bones(vertices) | {"leftHand": _measure_palm(vertices)}
    for finger in humanoid.FINGERS[1:]:  # A finger's first bone starts at the plane through its knuckle.
        distances[f"left{finger}Proximal"] += np.where(
            vertices[:, 0] < _get_finger_points(finger)[0, 0], 1, -0.003
        )
    nearest = np.eye(len(distances))[np.argmin([*distances.values()], axis=0)]
    on_palm = compute_ramp(vertices[:, :1], 0.115, 0.085) * (nearest[:, 1:3].sum(axis=1, keepdims=True) == 0)
    sharp, soft = (smooth_values(nearest, triangles, count) for count in (5, 14))
    on_hand = compute_ramp(vertices[:, 0], -0.022, 0.016)
    weights = dict(zip(distances, (sharp + (soft - sharp) * on_palm).T * on_hand, strict=True))
    return weights | {"leftLowerArmTwist2": 1 - on_hand}


def _build_nail(finger: str) -> MeshPart:
    *_, joint, tip = _get_finger_points(finger)
    radius, direction = _FINGER_RADII[finger][3], quat.normalize(tip - joint)
    normal = quat.normalize(np.array([-1, 0.8, 1])) if finger == "Thumb" else quat.Y
    vertices, triangles = build_ellipsoid(np.multiply(radius, [0.95, 0.42, 0.72]), 7)
    vertices = (vertices + np.multiply(radius, [-1.25, 0.66, 0])) @ [
        direction,
        normal,
        np.cross(direction, normal),
    ]
    vertices = lower_arm_points(_WRIST + tip + vertices)
    return MeshPart(vertices, triangles, palette.NAIL, "skin", {f"left{finger}Distal": 1})


def build_left_hand() -> list[MeshPart]:
    """Return the left hand and its nails, in the rest pose."""
    spread, triangles = extract_surface(_measure_hand, [-0.08, -0.04, -0.095], [0.21, 0.03, 0.12], 0.0039)
    weights, vertices = _compute_weights(spread, triangles), spread.copy()
    for finger, rotation in _SPREAD_ROTATIONS.items():
        relative = spread - _get_finger_points(finger)[0]
        finger_weights = sum(weights[bone] for bone in humanoid.list_finger_bones("left", finger))
        vertices += np.c_[finger_weights] * (quat.rotate(quat.inverse(rotation), relative) - relative)
    normals = compute_normals(vertices, triangles)
    colours = mix_colours(palette.SKIN, palette.PALM, compute_ramp(normals[:, 1], 0.1, -0.8))
    # Darker flanks separate adjacent fingers, which have the same lighting.
    on_flank = compute_ramp(np.abs(normals[:, 2]), 0.55, 1) * compute_ramp(vertices[:, 0], 0.09, 0.115)
    colours = mix_colours(colours, colours * [0.74, 0.62, 0.58], on_flank * (vertices[:, 2] < 0.045))
    hand = MeshPart(lower_arm_points(_WRIST + vertices), triangles, colours, "skin", weights)
    return [hand, *map(_build_nail, humanoid.FINGERS)]
