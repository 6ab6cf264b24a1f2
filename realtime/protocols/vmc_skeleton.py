"""Infers a VMC sender's rig from its bones' local positions, and maps its transforms onto that rig."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from engines.common.errors import RigError
from engines.common.types import Array
from engines.motion import humanoid
from engines.motion import quaternion as quat
from engines.motion.rig import Rig, build_rig_from_points
from realtime.protocols.osc_reader import SenderSkeleton
from realtime.protocols.types import FLOAT32, StreamError
from realtime.protocols.vmc import FLIP

_OFFSET_TOLERANCE_METRES = 0.002
_MAX_TILT_DEGREES = 45


class VmcSkeleton(SenderSkeleton):
    """A sender's bones.

    Args:
        rows: by bone, its row in `transforms`.
        transforms: [rows, 7], local positions and rotations in Unity's axes. Row 0 is VMC's root.
        signer: the model that the sender may have loaded.
    """

    def __init__(self, rows: Mapping[str, int], transforms: Array, signer: Rig | None) -> None:
        self.rows, self._transforms, self._signer = rows, transforms, signer
        self.joint_count = len(rows)

    def build_rig(self) -> Rig:
        """Return the rig whose joints the sender's rotations belong to."""
        offsets = {bone: self._transforms[row, :3] * FLIP[:3] for bone, row in self.rows.items()}
        signer = self._signer
        if missing := [bone for bone in humanoid.REQUIRED if bone not in offsets]:
            raise StreamError(f"the VMC sender lacks {', '.join(missing)}")
        # The signer's file has the fingertips, and the rest rotations behind raw VRM 1.0 bones.
        for rig in (signer.normalized, signer) if signer else ():
            if _offsets_match(offsets, rig):
                return rig
        if standing_rig := _build_standing_rig(offsets):
            return standing_rig.wearing(signer)
        if signer is None:
            raise StreamError(
                "the VMC sender has no usable rest pose (its bone positions are zero, or in the bones' own "
                "axes): start the server with --signer and the model file that the sender has loaded"
            )
        if any(offsets[bone].any() for bone in ("leftHand", "rightHand")):
            raise StreamError(
                "the VMC sender's bones are in their own axes, and are not those of the --signer rig"
            )
        return signer.normalized

    def map_values(self, sent: Array) -> Array:
        """Return a frame's float32 values in wire order from `sent`: flat transforms, then face weights."""
        rig, (rest_values, indices, signs) = self.get_rig(), self._gather_tables
        transform_size = self._transforms.size
        values = np.concatenate((rest_values, sent), dtype=FLOAT32).take(indices)
        values *= signs
        root_x, root_y, root_z, *root_rotation = sent[:7].tolist()
        if any(values[:3].tolist()):
            matrix, translation = self._hips_transform
            hips = values[:3] @ matrix + translation
        else:
            hips = rig.standing_root
        if any(root_rotation[:3]):
            rotation = quat.normalize(root_rotation * FLIP[3:])
            values[3:7], hips = quat.multiply(rotation, values[3:7]), quat.rotate(rotation, hips)
        if root_x or root_y or root_z:
            hips = hips + np.array((-root_x, root_y, root_z)) / rig.metres_per_unit
        values[:3] = hips
        if len(sent) > transform_size:
            return np.concatenate((values, sent[transform_size:]), dtype=FLOAT32)
        return values

    @cached_property
    def _gather_tables(self) -> tuple[Array, Array, Array]:
        """The rig's flat rest rotations, and each value's index and sign in those followed by `sent`."""
        rig = self.get_rig()
        rest_values = rig.rest_rotations.astype(FLOAT32).ravel()
        indices, signs = np.arange(rest_values.size).reshape(-1, 4), np.ones((len(rig), 4))
        for bone, row in self.rows.items():
            if (joint := rig.bones.get(bone)) is not None:
                indices[joint], signs[joint] = rest_values.size + 7 * row + np.arange(3, 7), FLIP[3:]
        hips_indices = rest_values.size + 7 * self.rows["hips"] + np.arange(3)
        return rest_values, np.append(hips_indices, indices), np.append(FLIP[:3], signs).astype(FLOAT32)

    @cached_property
    def _hips_transform(self) -> tuple[Array, Array]:
        """The matrix [3, 3] and translation [3] from the hips' local position in metres to rig space."""
        rig = self.get_rig()
        joint = rig.bones["hips"]
        if (parent := rig.parents[joint]) < 0:
            return np.eye(3) / rig.metres_per_unit, np.zeros(3)
        axes = quat.rotate(rig.rest_world_rotations[parent], np.eye(3))
        return axes / rig.metres_per_unit, rig.rest_positions[joint] - rig.offsets[joint] @ axes


def _offsets_match(offsets: Mapping[str, Array], rig: Rig) -> bool:
    common_bones = [bone for bone in offsets if bone in rig.bones and bone != "hips"]
    expected = rig.offsets[[rig.bones[bone] for bone in common_bones]] * rig.metres_per_unit
    return np.allclose([offsets[bone] for bone in common_bones], expected, atol=_OFFSET_TOLERANCE_METRES)


def _build_standing_rig(offsets: Mapping[str, Array]) -> Rig | None:
    """Return the rig of `offsets` if, with identity rotations, it is upright with an arm to each side."""
    positions: dict[str, Array] = {}
    for bone in (bone for bone in humanoid.BONES if bone in offsets):
        parent = next((positions[name] for name in humanoid.list_ancestors(bone) if name in positions), 0)
        positions[bone] = offsets[bone] + parent
    for side, sign in humanoid.SIDE_SIGN.items():
        _, upper, lower, hand = (positions.get(bone, np.zeros(3)) for bone in humanoid.list_arm_bones(side))
        for direction in quat.normalize(np.array([lower - upper, hand - lower])):
            if direction[0] * sign < 0.3 and direction[1] > -0.5:
                return None
    try:
        rig = build_rig_from_points(positions)
    except RigError:
        return None
    return rig if quat.compute_angle_degrees(rig.upright, quat.IDENTITY) < _MAX_TILT_DEGREES else None
