"""Assembles a signer's rig from a body rig, a hand rig and a calibration."""

from dataclasses import replace

import numpy as np

from engines.common.types import Array
from engines.motion import humanoid
from engines.motion import quaternion as quat
from engines.motion.body import T_POSE
from engines.motion.clip import Pose
from engines.motion.humanoid import INDEX, POINTS, SIDES
from engines.motion.mirror import MIRROR_POINT, MIRRORED_BONE_INDICES, mirror_bone_name, mirror_pose
from engines.motion.rig import Rig, build_rig_from_points
from engines.motion.skin import Mesh
from engines.motion.surface import NAMED_SURFACE_POINTS
from engines.motion.surface_mesh import build_body_meshes
from engines.tracking.calibration import SURFACE_POINT_BONES, Calibration

_FINGER_POINTS = [point for side in SIDES for point in humanoid.list_hand_points(side)[1:]]


class CalibratedSigner:
    """A signer's `rig` in metres, and the conversion of measured poses to it.

    Args:
        body: the rig that the body tracker reports.
        hands: the rig that supplies the finger lengths. It may be `body`.
        calibration: corrections to the lengths, the sensor rotations and the skin, or None.
        mirror: swap left and right.
        signer_model: a model of the signer, which supplies the skin and the fingertips that a device omits.
    """

    def __init__(
        self,
        body: Rig,
        hands: Rig,
        calibration: Calibration | None,
        mirror: bool,
        signer_model: Rig | None = None,
    ) -> None:
        offsets = body.body.offsets * body.metres_per_unit
        finger_indices = humanoid.get_indices(_FINGER_POINTS)
        offsets[finger_indices] = hands.body.offsets[finger_indices] * hands.metres_per_unit
        for tip, (joint, _) in hands.tips.items():
            if (
                signer_model
                and tip in signer_model.tips
                and joint not in hands.ends
                and not hands.tree.list_children(joint)
            ):
                offsets[INDEX[tip]] = signer_model.body.offsets[INDEX[tip]] * signer_model.metres_per_unit
        self._hips_height = body.body.hips_height * body.metres_per_unit
        self.measured_body = replace(body.body, offsets=offsets, hips_height=self._hips_height)
        """The body in metres, before calibration and mirroring."""
        self._corrections = calibration.bone_corrections if calibration else quat.IDENTITY
        self._mirror = mirror
        offsets = offsets * (calibration.point_scales if calibration else 1)
        point_names = {*body.bones, *_FINGER_POINTS}
        if mirror:
            offsets = offsets[MIRRORED_BONE_INDICES] * MIRROR_POINT
            point_names = {*map(mirror_bone_name, point_names)}
        positions = (
            replace(self.measured_body, offsets=offsets).compute_positions(T_POSE)
            + quat.Y * self._hips_height
        )
        rig = build_rig_from_points({name: positions[INDEX[name]] for name in POINTS if name in point_names})
        self.rig = (
            _add_calibrated_skin(rig, calibration) if calibration else rig.wearing(body).wearing(signer_model)
        )
        self._bone_indices = rig.drivers

    def convert_pose(self, measured_pose: Pose) -> Pose:
        """Return the local pose on `rig` for `measured_pose`, which has canonical rotations [bones, 4]."""
        corrected = Pose(quat.multiply(measured_pose.rotations, self._corrections), measured_pose.root)
        rotations, root = mirror_pose(corrected) if self._mirror else corrected
        world_rotations = quat.append_row(rotations[self._bone_indices], quat.IDENTITY)
        parent_rotations = world_rotations[self.rig.tree.parents]
        return Pose(
            quat.multiply(quat.inverse(parent_rotations), world_rotations[:-1]), root * self._hips_height
        )


def _add_calibrated_skin(rig: Rig, calibration: Calibration) -> Rig:
    """Return `rig` with an average head and torso, transformed to pass through the calibrated points."""
    targets = {
        name: rig.body.spine[INDEX[bone]] + np.multiply(calibration.surface_points[name], [0, 1, 1])
        for name, bone in SURFACE_POINT_BONES.items()
    }
    head, torso = build_body_meshes(rig.surface)

    def find_head_vertex(point_name: str) -> Array:
        """Return the vertex nearest to the surface point `point_name`, projected onto the plane x = 0."""
        distances = quat.length(head.vertices - rig.surface.points[NAMED_SURFACE_POINTS[point_name]])
        return head.vertices[distances.argmin()] * [0, 1, 1]

    chin = find_head_vertex("chin")
    face_axis, target_axis = find_head_vertex("forehead") - chin, targets["forehead"] - targets["chin"]
    head_scale = np.clip(quat.length(target_axis) / quat.length(face_axis), 0.7, 1.4)
    head_rotation = quat.from_two_vectors(face_axis, target_axis)
    head_vertices = quat.rotate(head_rotation, head.vertices - chin) * head_scale + targets["chin"]
    midline = torso.vertices[np.abs(torso.vertices[:, 0]) < 0.03]
    sternum = midline[midline[:, 2] > midline[:, 2].mean()]
    z_offset = targets["chest"][2] - sternum[np.abs(sternum[:, 1] - targets["chest"][1]).argmin(), 2]
    parts = replace(head, vertices=head_vertices), replace(torso, vertices=torso.vertices + quat.Z * z_offset)
    mesh = replace(Mesh.join([*map(rig.bind_skin, parts)]), height=rig.surface.height)
    return Rig(rig.names, rig.parents, rig.offsets, rig.rest_rotations, rig.bones, rig.ends, mesh)
