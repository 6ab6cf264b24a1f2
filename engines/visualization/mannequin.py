"""Builds a placeholder mesh for a rig: its body surface for the head and torso, and capsules for limbs."""

from itertools import pairwise

import numpy as np

from engines.common.types import Array
from engines.motion import humanoid
from engines.motion import quaternion as quat
from engines.motion.humanoid import FINGERS, SIDES, SPINE
from engines.motion.rig import Rig
from engines.motion.skin import Mesh
from engines.motion.surface_mesh import build_body_meshes, build_unit_sphere

_CAPSULE_RING_COUNT = 6
_FINGER_RADIUS, _PALM_RADIUS = 0.045, 0.07  # In hand lengths.
_ARM_RADIUS, _LEG_RADIUS, _NECK_RADIUS = 0.018, 0.035, 0.026  # In body heights.


def build_mannequin(rig: Rig) -> Mesh:
    """Return a mesh skinned to `rig`, in its rest pose and units."""
    positions = rig.world_points(rig.rest_rotations, rig.rest_positions[rig.bones["hips"]])
    hand_length, height = rig.body.hand_length, rig.surface.height
    chains = [(["neck", "head"], _NECK_RADIUS * height)]
    for side in SIDES:
        chains.append((humanoid.list_arm_bones(side), _ARM_RADIUS * height))
        chains.append((humanoid.list_leg_bones(side), _LEG_RADIUS * height))
        for finger in FINGERS:
            finger_points = humanoid.list_finger_points(side, finger)
            chains.append(([side + "Hand", finger_points[0]], _PALM_RADIUS * hand_length))
            chains.append((finger_points, _FINGER_RADIUS * hand_length))
    capsules = [
        _build_capsule(positions[start], positions[end], radius, rig.bones[start])
        for chain, radius in chains
        for start, end in pairwise(point for point in chain if point in positions)
    ]
    head_and_torso = [rig.skin] if rig.skin else build_body_meshes(rig.surface)
    return Mesh.join([*map(rig.bind_skin, head_and_torso), *capsules])


def _build_capsule(start: Array, end: Array, radius: float, joint_index: int) -> Mesh:
    directions, triangles = build_unit_sphere(_CAPSULE_RING_COUNT)
    axis = end - start if (end - start).any() else quat.Y * radius
    sphere_vertices = start + quat.rotate(quat.from_two_vectors(quat.Y, axis), directions * radius)
    vertices = sphere_vertices + (directions[:, 1:2] > 0) * axis
    weights = np.tile(np.eye(len(SPINE))[0], (len(vertices), 1))
    return Mesh(vertices, triangles, np.full(weights.shape, joint_index), weights)
