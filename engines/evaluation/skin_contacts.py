"""Gaps and penetration depths between the skinned hands and body. It shares no model with the retargeter."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from engines.common.types import Array
from engines.evaluation.metrics import MM_PER_BODY_HEIGHT, MM_PER_HAND_LENGTH
from engines.evaluation.outer_surface import OuterSurface, PosedSamples
from engines.evaluation.skinning import compute_joint_matrices
from engines.motion import humanoid
from engines.motion import quaternion as quat
from engines.motion.adapter import HumanoidAdapter
from engines.motion.clip import Clip, Pose
from engines.motion.humanoid import SIDES
from engines.motion.rig import Rig

BODY_PARTS = {
    "head": ["neck", "head", "jaw", "leftEye", "rightEye"],
    "torso": ["spine", "chest", "upperChest", "leftShoulder", "rightShoulder"],
    "hips": ["hips", "leftUpperLeg", "rightUpperLeg"],
}
_BODY_SAMPLE_COUNT, _HAND_SAMPLE_COUNT = 7000, 2800  # About 15 and 4 mm apart on an adult.
_FRAMES_PER_BATCH = 32
_FINGER_THICKNESS = 0.08  # In hand lengths. It is assumed for a hand with no skin.
_WRIST_LENGTH = 0.05  # In hand lengths, behind the wrist joint.
_POINTS_PER_BONE = 4


class SkinContacts(NamedTuple):
    """The contacts of one clip, in millimetres on an average adult. NaN marks what has no skin."""

    hand_gaps: Array
    """[T]: the least distance between the skins of the hands; the deepest penetration, if negative."""
    body_depths: Array
    """[T, 2, 3]: how deep the skin of each hand is inside each of `BODY_PARTS`; 0 if outside."""
    estimated_hand_gaps: Array
    """[T]: `hand_gaps`, or without them, the gaps between fingers of average thickness."""


class BodySurfaces:
    """The outer surfaces of the mesh of `rig`: `body` (head to thighs) and both `hands`, if it has them."""

    def __init__(self, rig: Rig) -> None:
        self.body: OuterSurface | None = None
        self.hands: list[OuterSurface] = []
        self.probe_indices: list[Array] = []
        """The samples of each hand that are tested against the body: cluster centres and fingertips."""
        if (mesh := rig.mesh) is None:
            return
        a, b, c = mesh.vertices[mesh.triangles.T]
        has_area, owners = np.cross(b - a, c - a).any(axis=1), np.maximum(rig.owners, 0)

        def select_triangles(bones: list[str]) -> Array:
            weights = (mesh.weights * np.isin(owners, humanoid.get_indices(bones))[mesh.joints]).sum(axis=1)
            return has_area & ((2 * weights > mesh.weights.sum(axis=1))[mesh.triangles].sum(axis=1) > 1)

        on_body = select_triangles([bone for bones in BODY_PARTS.values() for bone in bones])
        if on_body.any():
            self.body = OuterSurface(mesh, on_body, has_area, _BODY_SAMPLE_COUNT)
            samples = self.body.samples
            part_weights = [
                np.vecdot(samples.weights, np.isin(owners[samples.joints], humanoid.get_indices(bones)))
                for bones in BODY_PARTS.values()
            ]
            self.part_indices = np.argmax(part_weights, axis=0)
            """[N]: the index in `BODY_PARTS` of each sample of `body`."""
        points = rig.compute_points(rig.rest_world_rotations, rig.rest_positions)
        for side in SIDES:
            # A sleeve or a forearm can be weighted to the hand, but is not a part of it.
            forearm_axis = quat.normalize(points[side + "Hand"] - points[side + "LowerArm"])
            wrist_distances = ((a + b + c) / 3 - points[side + "Hand"]) @ forearm_axis
            on_hand = select_triangles(humanoid.list_hand_bones(side))
            on_hand &= wrist_distances > -_WRIST_LENGTH * rig.body.hand_length
            if not on_hand.any():
                self.hands.clear()
                return
            on_arm = select_triangles([side + "LowerArm", *humanoid.list_hand_bones(side)])
            self.hands.append(hand := OuterSurface(mesh, on_hand, on_arm, _HAND_SAMPLE_COUNT))
            tips = [points[name] for name in humanoid.list_hand_points(side)[4::4] if name in points]
            tip_indices = [quat.length(hand.samples.points - tip).argmin() for tip in tips]
            self.probe_indices.append(np.array([*hand.centres, *tip_indices]))


get_body_surfaces = lru_cache(maxsize=4)(BodySurfaces)


def select_skin_rig(rig: Rig, signer: Rig | None) -> Rig:
    """Return the rig whose mesh shows the motion of `rig`: `signer` if only it has a mesh, else `rig`."""
    return signer if signer and signer.mesh and not rig.mesh else rig


def measure_skin_contacts(clip: Clip, signer: Rig | None = None) -> SkinContacts:
    """Return the contacts of `clip` on its rig's mesh or, if it has none, on the mesh of `signer`."""
    rig = select_skin_rig(clip.rig, signer)
    surfaces = get_body_surfaces(rig)
    hand_gaps, estimated_gaps = np.full((2, len(clip)), np.nan)
    body_depths = np.full((len(clip), 2, len(BODY_PARTS)), np.nan)
    for start in range(0, len(clip), _FRAMES_PER_BATCH):
        batch = slice(start, start + _FRAMES_PER_BATCH)
        matrices = compute_skin_matrices(clip.rig, clip.rotations[batch], rig)
        if hands := [hand.pose_samples(matrices) for hand in surfaces.hands]:
            estimated_gaps[batch] = hand_gaps[batch] = np.minimum(
                _measure_hand_gaps(*hands), _measure_hand_gaps(*hands[::-1])
            )
            probes = [
                np.moveaxis(hand.positions[:, :, indices], 0, -1)
                for hand, indices in zip(hands, surfaces.probe_indices, strict=True)
            ]
        else:
            points = _compute_bone_points(rig, matrices)
            estimated_gaps[batch] = _measure_bone_gaps(points) - _FINGER_THICKNESS * rig.body.hand_length
            probes = [points[:, 0], points[:, 1]]
        if surfaces.body and rig.skin:
            body = surfaces.body.pose_samples(matrices)
            depths = [_measure_body_depths(body, surfaces.part_indices, points) for points in probes]
            body_depths[batch] = np.stack(depths, axis=1) * MM_PER_BODY_HEIGHT / rig.skin.height
    scale = MM_PER_HAND_LENGTH / rig.body.hand_length
    return SkinContacts(hand_gaps * scale, body_depths, estimated_gaps * scale)


def compute_skin_matrices(rig: Rig, rotations: Array, skin_rig: Rig) -> Array:
    """Return the float32 skinning matrices [T, J, 4, 3] of `skin_rig`, for `rotations` [T, J, 4] on `rig`.

    If the skeletons differ, the rotations are copied, and the head and hand joints are moved to `rig`'s.
    """
    if skin_rig.has_same_skeleton(rig):
        return compute_joint_matrices(rig, rotations).astype(np.float32)
    pose = Pose(rotations, np.zeros((len(rotations), 3)))
    copied = HumanoidAdapter(skin_rig).from_humanoid(HumanoidAdapter(rig).to_humanoid(pose))
    matrices = compute_joint_matrices(skin_rig, copied.rotations)
    expected = rig.world_points(*pose)
    scale = quat.length(skin_rig.body.spine[-1]) / quat.length(rig.body.spine[-1])
    for bone in ("head", *(bone for side in SIDES for bone in humanoid.list_hand_bones(side))):
        if bone in rig.bones and (joint := skin_rig.bones.get(bone)) is not None:
            actual = np.vecmat(np.append(skin_rig.rest_positions[joint], 1), matrices[:, joint])
            shift = quat.rotate(rig.upright, expected[bone]) * scale - actual
            matrices[:, [joint, *skin_rig.tree.list_descendants(joint)], 3] += shift[:, None]
    return matrices.astype(np.float32)


def _flatten_points(points: Array) -> tuple[Array, Array]:
    """Return `points` [T, P, 3] as a query: the points [T * P, 3] and their frame indices."""
    return points.reshape(-1, 3), np.repeat(np.arange(len(points)), points.shape[1])


def _measure_hand_gaps(hand: PosedSamples, other: PosedSamples) -> Array:
    """Return the least signed distance [T] from a sample of `hand` to `other`, in the rig's units."""
    spacing = other.surface.cluster_spacing
    _, distances = other.find_nearest_clusters(*_flatten_points(hand.centres))
    distances = distances.reshape(len(hand.centres), -1)
    gaps = distances.min(axis=1).astype(float)
    # Refine only the clusters that can hold the nearest or the deepest sample.
    is_near = (distances < np.maximum(gaps[:, None] + spacing / 2, 1.5 * spacing)) & (
        gaps[:, None] < 3 * spacing
    )
    frames, samples = np.nonzero(is_near[:, hand.surface.clusters])
    points = hand.positions[:, frames, samples].T
    clusters, _ = other.find_nearest_clusters(points, frames)
    nearest = other.find_nearest_samples(points, frames, clusters)
    np.minimum.at(gaps, frames, other.compute_signed_distances(points, frames, nearest))
    return gaps


def _measure_body_depths(body: PosedSamples, part_indices: Array, probes: Array) -> Array:
    """Return the greatest depth [T, parts] of `probes` [T, P, 3] inside each part of `body`."""
    points, frames = _flatten_points(probes)
    clusters, distances = body.find_nearest_clusters(points, frames)
    is_candidate = distances < body.surface.cluster_spacing
    # Further from a centre, a point can be inside only if it is behind that centre.
    far = np.flatnonzero(~is_candidate & (distances < 5 * body.surface.cluster_spacing))
    centres = body.surface.centres[clusters[far]]
    offsets = body.compute_rest_offsets(points[far], frames[far], centres)
    is_candidate[far] = np.einsum("pc,pc->p", offsets, body.surface.normals[centres]) < 0
    points, frames = points[is_candidate], frames[is_candidate]
    samples = body.find_nearest_samples(points, frames, clusters[is_candidate])
    depths = np.zeros((len(probes), len(BODY_PARTS)))
    np.maximum.at(
        depths, (frames, part_indices[samples]), -body.compute_signed_distances(points, frames, samples)
    )
    return depths


def _compute_bone_points(rig: Rig, joint_matrices: Array) -> Array:
    """Return points [T, 2, P, 3] along the bones of each hand, posed by `joint_matrices` [T, J, 4, 3]."""
    rest_points = rig.compute_points(rig.rest_world_rotations, rig.rest_positions)
    joints, points = [], []
    for name in (name for side in SIDES for name in humanoid.list_hand_points(side)[1:]):
        joints.append(joint := rig.get_bone_joint(str(humanoid.PARENT[name])))
        start = rig.rest_positions[joint]
        points.append(np.linspace(rest_points.get(name, start), start, _POINTS_PER_BONE, endpoint=False))
    posed = np.array(points, np.float32) @ joint_matrices[:, joints, :3] + joint_matrices[:, joints, 3:]
    return posed.reshape(len(posed), 2, -1, 3)


def _measure_bone_gaps(points: Array) -> Array:
    """Return the least distance [T] between the left and the right `points` [T, 2, P, 3]."""
    return quat.length(points[:, 0, :, None] - points[:, 1, None]).min(axis=(1, 2, 3))
