"""Expresses joint translation, and the rotation of extra joints, as rotations of the humanoid bones.

Retargeting reads only those rotations, on bones of constant length. They are solved at load time, so that
the head, wrists and fingertips are where the file has them. The head and palms keep their orientations.
"""

from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise

import numpy as np

from engines.common.types import Array
from engines.motion import humanoid
from engines.motion import quaternion as quat
from engines.motion.clip import Clip
from engines.motion.humanoid import FINGERS, INDEX, SIDES, SPINE
from engines.motion.rig import Rig

_TOLERANCE, _MIN_BONE_LENGTH = 5e-4, 0.02  # In arm lengths; 0.3 and 11 mm on an adult.
_MAX_SWING_DEGREES = 45
_MAX_FINGER_SWING_DEGREES, _MAX_FINGER_BEND_CHANGE = 12, np.radians(15)
_STRAIGHT_ELBOW_RANGE = np.radians([10, 40])
_JOINT_FRAMES_PER_BLOCK = 2**17


def fit_rigid_motion(clip: Clip, offsets: Mapping[int, Array]) -> tuple[Clip, dict[str, float]]:
    """Return `clip` with `offsets` and its extra joints' rotations converted to bone rotations.

    `offsets` holds parent-relative positions [T, 3] by joint index, for joints that translate. The second
    result is the largest remaining distance by point name, in the rig's units. If neither moves the head or
    a hand, `clip` itself is returned.
    """
    rig = clip.rig
    tolerance = _TOLERANCE * rig.body.arm_length
    end_joints = [rig.bones[bone] for bone in ("head", "leftHand", "rightHand")]
    end_joints += [joint for joint, _ in rig.tips.values()]
    chain_joints = {joint for end in end_joints for joint in rig.tree.list_path_from_root(end)}
    chain_joints -= set(rig.tree.list_path_from_root(rig.bones["hips"]))
    extra_joints = sorted(chain_joints - set(rig.bones.values()))
    offsets = {joint: offsets[joint] for joint in chain_joints & offsets.keys()}
    max_translation = sum(quat.length(rows - rig.offsets[j]).max(initial=0) for j, rows in offsets.items())
    cosines = np.vecdot(clip.rotations[:, extra_joints], rig.rest_rotations[extra_joints])
    if max_translation < tolerance and (np.abs(cosines) > 1 - 1e-9).all():
        return clip, {}
    rotations, root = clip.rotations.copy(), clip.root.copy()
    initial_error, residuals = 0.0, dict[str, float]()
    for start in range(0, len(clip), block_size := _JOINT_FRAMES_PER_BLOCK // len(rig)):
        block = slice(start, start + block_size)
        frame_offsets = np.tile(rig.offsets, (len(root[block]), 1, 1))
        for joint, rows in offsets.items():
            frame_offsets[:, joint] = rows[block]
        solver = _RigidSolver(rig, rotations[block], frame_offsets)
        rotations[block, extra_joints] = rig.rest_rotations[extra_joints]
        unsolved = solver.compute_local_rotations(rotations[block])
        initial_error = max(initial_error, *solver.measure_errors(unsolved, np.zeros(3)).values())
        root[block] += (root_shift := solver.solve())
        rotations[block] = solver.compute_local_rotations(rotations[block])
        for name, error in solver.measure_errors(rotations[block], root_shift).items():
            residuals[name] = max(residuals.get(name, 0.0), error)
    if initial_error < tolerance:
        return clip, {}
    return replace(clip, rotations=rotations, root=root), residuals


class _RigidSolver:
    """Solves a block of frames, given the file's local `rotations` [T, J, 4] and `offsets` [T, J, 3]."""

    def __init__(self, rig: Rig, rotations: Array, offsets: Array) -> None:
        self._rig = rig
        world = rig.tree.compute_world_rotations(rotations)
        positions = rig.tree.compute_positions(world, offsets)
        self._targets = rig.compute_points(world, positions - positions[:, [rig.bones["hips"]]])
        self._rest_points = rig.compute_points(rig.rest_world_rotations, rig.rest_positions)
        world = quat.multiply(world, quat.inverse(rig.rest_world_rotations))
        self._rotations = {bone: world[:, joint] for bone, joint in rig.bones.items()}
        """By bone name: the world rotation [T, 4] away from the rest pose."""
        self._positions = {"hips": self._targets["hips"]}

    def solve(self) -> Array:
        """Solve the spine, arms and fingers, and return the displacement [T, 3] of the hips."""
        spine = [bone for bone in SPINE if bone in self._rotations]
        chest = self._find_parent_bone(self._list_bones(humanoid.list_arm_bones("left"))[0])
        for bone, child in pairwise(spine):
            if bone != "hips" and (bone != chest or child == "head"):
                self._aim_bone(bone, child, self._targets[child])
            self._update_position(child)
        # A nearly straight spine cannot change its length by bending, so the whole body moves instead.
        root_shift = self._targets["head"] - self._positions["head"]
        self._positions = {bone: position + root_shift for bone, position in self._positions.items()}
        for side in SIDES:
            self._solve_arm(side)
            for finger in FINGERS:
                self._solve_finger(side, finger)
        return root_shift

    def compute_local_rotations(self, rotations: Array) -> Array:
        """Return the local `rotations` [T, J, 4] with those of the humanoid bones replaced."""
        rig, rotations = self._rig, rotations.copy()
        bone_by_joint = {joint: bone for bone, joint in rig.bones.items()}
        world = {-1: quat.IDENTITY}
        for joint, parent in enumerate(rig.parents):
            if bone := bone_by_joint.get(joint):
                world[joint] = quat.multiply(self._rotations[bone], rig.rest_world_rotations[joint])
                rotations[:, joint] = quat.multiply(quat.inverse(world[parent]), world[joint])
            else:
                world[joint] = quat.multiply(world[parent], rotations[:, joint])
        return rotations

    def measure_errors(self, rotations: Array, root_shift: Array) -> dict[str, float]:
        """Return the largest distance from the file's head, wrists and fingertips, for local `rotations`."""
        points = self._rig.world_points(rotations, root_shift)
        return {
            name: float(quat.length(points[name] - self._targets[name]).max())
            for name in ("head", "leftHand", "rightHand", *self._rig.tips)
        }

    def _solve_arm(self, side: str) -> None:
        clavicle, upper, lower, hand = humanoid.list_arm_bones(side)
        target = self._targets[hand]
        if clavicle in self._rotations:
            start = self._update_position(clavicle)
            self._aim_bone(clavicle, upper, self._targets[upper])
            first, second = self._compute_vector(upper, lower), self._compute_vector(lower, hand)
            shoulder = self._update_position(upper)
            # A nearly straight elbow would bend far for a small change in reach, so the clavicle makes it.
            weight = np.interp(_measure_angle(first, second), _STRAIGHT_ELBOW_RANGE, [1, 0])
            weight *= np.sin(_measure_angle(shoulder - start, target - shoulder)) ** 2
            reach = quat.length(target - shoulder)
            reach += weight * (quat.length(first + second) - reach)
            reach = np.minimum(reach, quat.length(first) + quat.length(second))
            shoulder = _find_middle_joint(start, target, quat.length(shoulder - start), reach, shoulder)
            self._aim_bone(clavicle, upper, shoulder)
        self._update_position(upper)
        rig = self._rig
        t_pose = quat.multiply(rig.body.rest_to_t_pose[INDEX[upper]], rig.upright)
        elbow_direction = quat.rotate(self._rotations[upper], quat.rotate(quat.inverse(t_pose), -quat.Z))
        self._solve_chain([upper, lower, hand], target, elbow_direction)

    def _solve_finger(self, side: str, finger: str) -> None:
        *bones, tip = humanoid.list_finger_points(side, finger)
        if tip not in self._targets:
            return
        chain = [*self._list_bones(bones), tip]
        start, target = self._update_position(chain[0]), self._targets[tip]
        if not self._is_long_enough(chain[0], tip):
            return
        # A finger's direction and bend are the handshape, so both changes are limited.
        vector = np.sum([self._compute_vector(*pair) for pair in pairwise(chain)], axis=0)
        self._swing_bones(chain[:-1], vector, target - start, _MAX_FINGER_SWING_DEGREES)
        if len(chain) == 2:
            return
        first, second = self._compute_chain_vectors(chain)
        bend = _measure_angle(first, second)
        max_change = np.minimum(bend / 2, _MAX_FINGER_BEND_CHANGE)  # A straight finger stays straight.
        a, b = quat.length(first), quat.length(second)
        bounds = [
            np.sqrt(np.maximum(a * a + b * b + 2 * a * b * np.cos(np.minimum(angle, np.pi)), 0))
            for angle in (bend + max_change, bend - max_change)
        ]
        reach = quat.length(target - start).clip(*bounds)
        self._solve_chain(chain, start + quat.normalize(first + second) * reach, np.zeros(3))

    def _solve_chain(self, chain: list[str], target: Array, bend_direction: Array) -> None:
        """Move the last point of `chain` to `target` [T, 3], by rotating its first two bones.

        If the chain is straight, its second joint moves toward `bend_direction` [T, 3].
        """
        start = self._positions[chain[0]]
        first, second = self._compute_chain_vectors(chain)
        self._swing_bones(chain[:-1], first + second, target - start)
        first, second = self._compute_chain_vectors(chain)
        hint = start + first + 2 * bend_direction * quat.length(start + first + second - target)
        middle = _find_middle_joint(start, target, quat.length(first), quat.length(second), hint)
        self._swing_bones(chain[:1], first, middle - start)
        self._swing_bones(chain[1:-1], second, target - middle)
        for point in chain[1:]:
            self._update_position(point)

    def _aim_bone(self, bone: str, child: str, target: Array) -> None:
        """Rotate `bone` so that `child` lies in the direction of `target` [T, 3]."""
        if self._is_long_enough(bone, child):
            vector = self._compute_vector(bone, child)
            self._swing_bones([bone], vector, target - self._positions[bone], _MAX_SWING_DEGREES)

    def _is_long_enough(self, start: str, end: str) -> bool:
        """Return whether the points `start` and `end` are far enough apart at rest to give a direction."""
        length = quat.length(self._rest_points[end] - self._rest_points[start])[0]
        return bool(length > _MIN_BONE_LENGTH * self._rig.body.arm_length)

    def _swing_bones(self, bones: list[str], vector: Array, target: Array, max_degrees: float = 180) -> None:
        """Apply the shortest rotation from `vector` to `target` [T, 3] to `bones`, up to `max_degrees`."""
        angle = np.minimum(_measure_angle(vector, target), np.radians(max_degrees))
        swing = quat.from_rotation_vector(quat.normalize(quat.cross(vector, target)) * angle)
        for bone in bones:
            self._rotations[bone] = quat.multiply(swing, self._rotations[bone])

    def _compute_chain_vectors(self, chain: list[str]) -> tuple[Array, Array]:
        """Return the vectors [T, 3] from the first point of `chain` to the second, and on to the last."""
        first, *others = (self._compute_vector(bone, child) for bone, child in pairwise(chain))
        return first, np.sum(others, axis=0)

    def _compute_vector(self, bone: str, child: str) -> Array:
        return quat.rotate(self._rotations[bone], self._rest_points[child] - self._rest_points[bone])

    def _update_position(self, point: str) -> Array:
        """Compute, store and return the position [T, 3] of `point` from its parent bone."""
        parent = self._find_parent_bone(point)
        self._positions[point] = self._positions[parent] + self._compute_vector(parent, point)
        return self._positions[point]

    def _find_parent_bone(self, point: str) -> str:
        rig = self._rig
        joint = rig.tips[point][0] if point in rig.tips else rig.parents[rig.bones[point]]
        return humanoid.BONES[max(rig.owners[joint], 0)]

    def _list_bones(self, bones: list[str]) -> list[str]:
        return [bone for bone in bones if bone in self._rotations]


def _measure_angle(first: Array, second: Array) -> Array:
    """Return the angle [..., 1] in radians between the vectors `first` and `second`."""
    return np.arctan2(quat.length(quat.cross(first, second)), np.vecdot(first, second)[..., None])


def _find_middle_joint(
    start: Array, end: Array, first_length: Array, second_length: Array, hint: Array
) -> Array:
    """Return the point nearest `hint` that is `first_length` from `start` and `second_length` from `end`."""
    axis, distance = quat.normalize(end - start), np.maximum(quat.length(end - start), 1e-30)
    along = (first_length**2 - second_length**2 + distance**2) / (2 * distance)
    along = along.clip(-first_length, first_length)
    across = quat.normalize(quat.reject(hint - start, axis))
    return start + axis * along + across * np.sqrt(first_length**2 - along**2)
