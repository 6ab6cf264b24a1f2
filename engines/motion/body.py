"""A rig's proportions on the canonical humanoid, and the alignment of its rest pose to a T-pose."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from engines.common.errors import RestPoseError, RigError
from engines.common.types import Array
from engines.motion import humanoid
from engines.motion import quaternion as quat
from engines.motion.humanoid import BONES, FINGERS, INDEX, PARENT, POINTS, SIDE_SIGN, SIDES
from engines.motion.kinematics import Tree

# An average left hand in hand lengths: each finger's first joint, and its three bone lengths.
AVERAGE_HAND = {
    "Thumb": ((0.15, -0.06, 0.14), (0.22, 0.18, 0.15)),
    "Index": ((0.49, 0.0, 0.12), (0.22, 0.13, 0.12)),
    "Middle": ((0.49, 0.0, 0.0), (0.24, 0.15, 0.12)),
    "Ring": ((0.47, 0.0, -0.11), (0.22, 0.14, 0.12)),
    "Little": ((0.44, -0.01, -0.21), (0.17, 0.11, 0.11)),
}
_HAND_TO_ARM_RATIO = 0.36
_HIPS_HEIGHT_TO_ARM_RATIO = 1.8
_MAX_BONE_TO_ARM_RATIO = 20
_MIN_ARM_LENGTH, _MIN_PART_TO_ARM_RATIO = 1e-6, 0.01
_SAME_PROPORTIONS_TOLERANCE = 0.002  # In arm lengths.
TREE = Tree(humanoid.PARENT_INDEX)
T_POSE = np.tile(quat.IDENTITY, (len(BONES), 1))
"""[bones, 4]: the T-pose as canonical rotations."""
T_POSE.flags.writeable = False


@dataclass(frozen=True, eq=False)
class Body:
    """A rig's proportions, in its units. A missing bone has zero length, and a missing finger is average."""

    offsets: Array
    """[points, 3]: each point's offset from its parent, in the T-pose."""
    rest_to_t_pose: Array
    """[bones, 4]: the world rotation that takes each bone from the rig's rest pose to the T-pose."""
    hips_height: float

    @property
    def hand_length(self) -> float:
        """The length from the wrist to the middle fingertip, as the mean of both sides."""
        return self._compute_mean_chain_length(
            [humanoid.list_finger_points(side, "Middle") for side in SIDES]
        )

    @property
    def arm_length(self) -> float:
        """The length from the shoulder to the wrist, as the mean of both sides."""
        return self._compute_mean_chain_length([humanoid.list_arm_bones(side)[2:] for side in SIDES])

    @property
    def spine(self) -> Array:
        """[spine bones, 3]: joint positions relative to the hips, in the T-pose."""
        return np.cumsum(self.offsets[: len(humanoid.SPINE)], axis=0)

    @property
    def hip_level(self) -> float:
        """The height of the hip joints above the hips bone."""
        return float(self.offsets[INDEX["leftUpperLeg"], 1])

    @property
    def rests_in_t_pose(self) -> bool:
        """Whether every arm bone rests within 25 degrees of the T-pose."""
        arms = humanoid.get_indices([bone for side in SIDES for bone in humanoid.list_arm_bones(side)[1:]])
        return bool(quat.compute_angle_degrees(self.rest_to_t_pose[arms], quat.IDENTITY).max() < 25)

    def has_same_proportions(self, other: Body) -> bool:
        """Return whether `other` has this upper body, apart from its scale."""
        upper_body = slice(len(humanoid.UPPER_BODY))
        own, others = (body.offsets[upper_body] / body.arm_length for body in (self, other))
        return np.allclose(own, others, atol=_SAME_PROPORTIONS_TOLERANCE)

    def compute_positions(self, world_rotations: Array) -> Array:
        """Return positions [..., points, 3] relative to the hips, from `world_rotations` [..., bones, 4]."""
        return TREE.compute_positions(world_rotations, self.offsets)

    def _compute_mean_chain_length(self, chains: list[list[str]]) -> float:
        return float(np.mean([quat.length(self.offsets[humanoid.get_indices(c)]).sum() for c in chains]))


def find_upright_rotation(points: Mapping[str, Array]) -> Array:
    """Return the rotation [4] from a rig's axes to Y up and facing +Z.

    `points` are rest positions by bone name. Raise RestPoseError unless they form a standing pose.
    """
    trunk = points["head"] - points["hips"]
    axis = np.abs(trunk).argmax()
    up = np.eye(3)[axis] * np.sign(trunk[axis])
    lateral_axis = points["leftUpperArm"] - points["rightUpperArm"]
    left = quat.reject(lateral_axis, up)
    if not up.any() or quat.length(left)[0] <= 0.9 * quat.length(lateral_axis)[0]:
        raise RestPoseError("the rest pose is not a standing pose: the shoulders do not lie across the spine")
    left = quat.normalize(left)
    if np.abs(left).max() > np.cos(np.radians(5)):  # Treat a small heading as asymmetry, not rotation.
        left = np.round(left)
    for side in SIDES:
        hip, knee = (points.get(bone) for bone in humanoid.list_leg_bones(side)[:2])
        if hip is not None and knee is not None and quat.normalize(knee - hip) @ up > -0.5:
            raise RestPoseError(f"the rest pose is not a standing pose: the {side} leg does not point down")
        clavicle, shoulder = (points.get(bone) for bone in humanoid.list_arm_bones(side)[:2])
        if clavicle is not None and (shoulder - clavicle) @ left * SIDE_SIGN[side] < 0.2 * quat.length(
            shoulder - clavicle
        ):
            raise RestPoseError(
                f"the rest pose is not a standing pose: the {side} clavicle does not point outward"
            )
    return quat.inverse(quat.from_x_and_z_axes(left, np.cross(left, up)))


def measure_body(rest_points: Mapping[str, Array], has_rigid_neck: bool) -> Body:
    """Return the body for `rest_points`, the upright rest positions [3] of a rig's bones and fingertips.

    With `has_rigid_neck`, the neck joint is the parent of the arms and cannot rotate independently.
    """
    points = dict(rest_points)
    if has_rigid_neck or "neck" not in points:
        points["neck"] = points["head"]  # Rotating the neck then moves no joint.
    rotations = {bone: quat.IDENTITY for bone in BONES if bone in points}
    for side in SIDES:
        _align_arm(side, points, rotations)
        _align_leg(side, points, rotations)
        for finger in FINGERS:
            _align_finger(side, finger, points, rotations)
    offsets = np.zeros((len(POINTS), 3))
    for point, parent in PARENT.items():
        if parent is None:
            continue
        if point not in points:
            # A missing clavicle coincides with the upper arm, so rotating it moves no joint.
            points[point] = points[point.replace("Shoulder", "UpperArm") if "Shoulder" in point else parent]
        rotations.setdefault(point, rotations[parent])
        offsets[INDEX[point]] = quat.rotate(rotations[parent], points[point] - points[parent])
    rest_to_t_pose = np.array([rotations[bone] for bone in BONES])
    body = Body(offsets, rest_to_t_pose, _estimate_hips_height(rest_points, offsets))
    _validate_body(body)
    return body


def _validate_body(body: Body) -> None:
    """Raise RigError for degenerate lengths, which poses are divided by and which give no direction."""
    if not (arm_length := body.arm_length) > _MIN_ARM_LENGTH:
        raise RigError(
            f"the arms have no length in the rest pose: got {arm_length:g} units, "
            f"expected over {_MIN_ARM_LENGTH:g}"
        )
    if (ratios := quat.length(body.offsets)[:, 0] / arm_length).max() > _MAX_BONE_TO_ARM_RATIO:
        raise RigError(
            f"{POINTS[ratios.argmax()]} is {ratios.max():.0f} arm lengths from its parent bone; "
            f"the limit is {_MAX_BONE_TO_ARM_RATIO}"
        )
    parts = {"hands": body.hand_length, "legs": body.hips_height, "spine": quat.length(body.spine[-1])[0]}
    if short_parts := [
        part for part, length in parts.items() if not length > _MIN_PART_TO_ARM_RATIO * arm_length
    ]:
        raise RigError(
            f"the rest pose gives its {short_parts[0]} no length: "
            f"expected over {_MIN_PART_TO_ARM_RATIO} arm lengths"
        )
    if not (is_aligned := np.abs(quat.length(body.rest_to_t_pose)[:, 0] - 1) < 1e-6).all():
        raise RigError(f"{BONES[is_aligned.argmin()]} has no direction in the rest pose")


def _swing_to_direction(start: Array, bone: Array, direction: Array) -> Array:
    """Return the rotation `start`, followed by the shortest rotation that aligns `bone` with `direction`."""
    if not bone.any():
        return start
    return quat.multiply(quat.from_two_vectors(quat.rotate(start, bone), direction), start)


def _align_arm(side: str, points: dict[str, Array], rotations: dict[str, Array]) -> None:
    _, upper, lower, hand = humanoid.list_arm_bones(side)
    for start, end in ((upper, lower), (lower, hand)):
        if np.array_equal(points[start], points[end]):
            raise RigError(f"{start} has no length in the rest pose")
    outward = humanoid.get_t_pose_direction(side)
    rotations[upper] = _swing_to_direction(quat.IDENTITY, points[lower] - points[upper], outward)
    rotations[hand] = _swing_to_direction(rotations[upper], points[hand] - points[lower], outward)
    knuckles = {f: points[side + f + "Proximal"] for f in FINGERS[1:] if side + f + "Proximal" in points}
    knuckle_row = list(knuckles.values())
    if knuckle_row:
        palm_axis = knuckles.get("Middle", np.mean(knuckle_row, axis=0)) - points[hand]
        lateral_axis = knuckle_row[0] - knuckle_row[-1]
        if np.cross(palm_axis, lateral_axis).any():
            rotations[hand] = quat.inverse(quat.from_x_and_z_axes(palm_axis * SIDE_SIGN[side], lateral_axis))
        else:
            rotations[hand] = _swing_to_direction(rotations[hand], palm_axis, outward)
    # The forearm rolls with the palm: the skin was bound with the wrist untwisted.
    rotations[lower] = _swing_to_direction(rotations[hand], points[hand] - points[lower], outward)


def _align_leg(side: str, points: dict[str, Array], rotations: dict[str, Array]) -> None:
    """Align the leg with -Y. The foot is not rotated, since it rests flat on the floor."""
    for start, end in pairwise(humanoid.list_leg_bones(side)[:3]):
        if start in points and end in points:
            rotations[start] = _swing_to_direction(quat.IDENTITY, points[end] - points[start], -quat.Y)


def _align_finger(side: str, finger: str, points: dict[str, Array], rotations: dict[str, Array]) -> None:
    names = humanoid.list_finger_points(side, finger)
    direction = humanoid.get_t_pose_direction(side, finger)
    rotation = rotations[side + "Hand"]
    existing_names = [name for name in names if name in points]
    if len(existing_names) < 2:
        _add_average_finger(side, finger, points, rotation)
        return
    for start, end in pairwise(existing_names):
        rotation = rotations[start] = _swing_to_direction(rotation, points[end] - points[start], direction)
    for point, child in reversed(list(pairwise(names))):
        points.setdefault(point, points[child])


def _add_average_finger(side: str, finger: str, points: dict[str, Array], hand_rotation: Array) -> None:
    _, upper, lower, hand = (points.get(bone, np.zeros(3)) for bone in humanoid.list_arm_bones(side))
    hand_length = _HAND_TO_ARM_RATIO * (quat.length(lower - upper) + quat.length(hand - lower))
    base, lengths = AVERAGE_HAND[finger]
    finger_offsets = np.cumsum([0, *lengths])[:, None] * humanoid.get_t_pose_direction(side, finger)
    shape = np.multiply(base, [SIDE_SIGN[side], 1, 1]) + finger_offsets
    positions = hand + quat.rotate(quat.inverse(hand_rotation), shape * hand_length)
    points.update(zip(humanoid.list_finger_points(side, finger), positions, strict=True))


def _estimate_hips_height(rest_points: Mapping[str, Array], offsets: Array) -> float:
    arm_length = float(quat.length(offsets[humanoid.get_indices(humanoid.list_arm_bones("left")[2:])]).sum())
    leg_length = float(-offsets[humanoid.get_indices(humanoid.list_leg_bones("left")), 1].sum())
    if "leftFoot" not in rest_points or leg_length <= 0:
        return _HIPS_HEIGHT_TO_ARM_RATIO * arm_length
    # Use the file's floor if the feet are on it; many BVH rigs rest with the hips at zero.
    height = float(rest_points["hips"][1])
    return (
        height
        if 0.98 * leg_length <= height <= 1.2 * leg_length
        else leg_length * (1.02 if "leftToes" in rest_points else 1.09)
    )
