"""The stages around the networks, as PyTorch modules. They have no weights; rigs reach them as tables.

`frame_stages.py` builds the tables, and gives the shapes. Positions are in hips heights.
"""

import numpy as np
import torch
from torch import Tensor, nn

from engines.geometry import tensor_ops
from engines.geometry.pose_merger import PoseMerger
from engines.geometry.tensor_ops import Bilinear, create_constant
from engines.motion import quaternion as quat
from engines.motion.humanoid import UPPER_BODY
from engines.motion.pose_algebra import PoseAlgebra
from engines.retarget.foot_table import FOOT_PARENT_BONES

# Suits and files misplace the floor by some centimetres, which is not a jump.
_STANDING_HEIGHT, _AIRBORNE_HEIGHT = 0.08, 0.25
_UPPER_BONE_COUNT = len(UPPER_BODY)


class TensorAlgebra(PoseAlgebra, nn.Module):
    """`PoseAlgebra` on tensors [B, rows, 4]. Each stream of the batch has its own int32 row indices."""

    namespace = torch

    def __init__(self) -> None:
        nn.Module.__init__(self)
        PoseAlgebra.__init__(self, create_constant)
        self.as_left, self.as_right = create_constant(quat.AS_LEFT), create_constant(quat.AS_RIGHT)
        self.from_terms, self.identity = create_constant(quat.FROM_TERMS), create_constant(quat.IDENTITY)
        self.sum_components = create_constant(np.ones((4, 4)))

    def multiply(self, first: Tensor, second: Tensor) -> Tensor:
        return ((first @ self.as_left) * (second @ self.as_right)) @ self.from_terms

    def take_rows(self, rotations: Tensor, indices: Tensor) -> Tensor:
        return rotations.gather(1, indices.long().unsqueeze(-1).expand(-1, -1, 4))

    def append_identity(self, rotations: Tensor) -> Tensor:
        return torch.cat([rotations, rotations[:, :1] * 0.0 + self.identity], dim=1)

    def normalize(self, rotations: Tensor) -> Tensor:
        """Scale each of `rotations` to unit length."""
        return rotations / (rotations.square() @ self.sum_components).sqrt()


class FootLocator(nn.Module):
    """Positions of ankles and toes from the hips, which are linear in the leg bones' rotation matrices."""

    def __init__(self) -> None:
        super().__init__()
        self.bones = create_constant(FOOT_PARENT_BONES, torch.int64)
        self.to_axes = Bilinear(tensor_ops.build_axes_table())
        self.rest_axes = create_constant(np.tile(np.eye(3).ravel(), len(FOOT_PARENT_BONES)))

    def forward(self, pose: Tensor, foot_table: Tensor, from_rest: bool = False) -> Tensor:
        """Return [B, 4, 3]; with `from_rest`, less the positions in the T-pose."""
        rotations = pose.index_select(1, self.bones)
        axes = self.to_axes(rotations, rotations).reshape(-1, 1, len(self.rest_axes))
        return ((axes - self.rest_axes if from_rest else axes) @ foot_table).reshape(-1, 4, 3)


def _find_lowest(feet: Tensor) -> Tensor:
    """Return [B, 1, 1], the least height among `feet` [B, 4, 3]."""
    pairs = torch.minimum(feet[:, :2, 1:2], feet[:, 2:, 1:2])
    return torch.minimum(pairs[:, :1], pairs[:, 1:])


class SourceGraph(nn.Module):
    """From a frame on the signer's rig to the canonical pose."""

    def __init__(self) -> None:
        super().__init__()
        self.algebra = TensorAlgebra()

    def forward(
        self,
        source_frame: Tensor,
        ancestor_tables: Tensor,
        upright: Tensor,
        bone_joints: Tensor,
        inverse_t_pose: Tensor,
        root_to_canonical: Tensor,
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return the joints' world rotations, the canonical pose, its upper body, and the hips' position."""
        algebra, joint_count = self.algebra, ancestor_tables.shape[2] - 1
        local = algebra.normalize(source_frame[:, 3:].reshape(-1, joint_count, 4))
        world = algebra.multiply(upright, algebra.compose_rotations(local, ancestor_tables.unbind(1)))
        pose = algebra.compute_canonical_pose(world, bone_joints, inverse_t_pose)
        return world, pose, pose[:, :_UPPER_BONE_COUNT], source_frame[:, None, :3] @ root_to_canonical


class StyleBlendGraph(nn.Module):
    """Passes a styled pose on to the next stage."""

    def __init__(self) -> None:
        super().__init__()
        self.algebra, self.locate_feet, self.up = TensorAlgebra(), FootLocator(), create_constant(quat.Y)

    def forward(
        self, source_pose: Tensor, styled: Tensor, controls: Tensor, hips: Tensor, signer_feet: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the upper body to read contacts from, the styled upper body, and the hips' position.

        A style bends the legs, so the hips move to keep the lowest foot at its height. The first result is
        for version 1 weights, which are retargeted afterwards: contacts are the source's, unless the style is
        plain.
        """
        source_upper, styled_upper = source_pose[:, :_UPPER_BONE_COUNT], styled[:, :_UPPER_BONE_COUNT]
        reference = self.algebra.normalize(source_upper + (styled_upper - source_upper) * controls[..., 3:])
        before, after = (_find_lowest(self.locate_feet(pose, signer_feet)) for pose in (source_pose, styled))
        return reference, styled_upper, hips + (before - after) * self.up


class AvatarGraph(nn.Module):
    """From the corrected canonical pose to a frame on the avatar's rig."""

    def __init__(self) -> None:
        super().__init__()
        self.algebra, self.locate_feet = TensorAlgebra(), FootLocator()
        self.up, self.horizontal = create_constant(quat.Y), create_constant(quat.X + quat.Z)
        self.mean_of_feet, self.merge_pose = create_constant(np.full((1, 4), 0.25)), PoseMerger()

    def forward(
        self,
        upper_body: Tensor,
        pose: Tensor,
        hips: Tensor,
        base_pose: Tensor,
        base_rotations: Tensor,
        drivers: Tensor,
        parents: Tensor,
        twist_gains: Tensor,
        signer_feet: Tensor,
        avatar_feet: Tensor,
        grounding: Tensor,
        root_from_canonical: Tensor,
    ) -> tuple[Tensor]:
        """Return the frame. `upper_body` replaces that of `pose`; `base_pose` is `base_rotations`' pose."""
        algebra = self.algebra
        corrected = self.merge_pose(upper_body, pose)
        from_base = algebra.multiply(corrected, base_pose * algebra.conjugation)
        local = algebra.compute_local_rotations(from_base, base_rotations, drivers, parents, twist_gains)
        hips = hips + grounding * self._ground_feet(pose, hips, signer_feet, avatar_feet)
        return (torch.cat([(hips @ root_from_canonical).flatten(1), local.flatten(1)], dim=1),)

    def _ground_feet(self, pose: Tensor, hips: Tensor, signer_feet: Tensor, avatar_feet: Tensor) -> Tensor:
        """Return the hips' move that keeps standing feet on the floor without sliding. Jumps are kept."""
        signer, avatar = (
            self.locate_feet(pose, table, from_rest=True) for table in (signer_feet, avatar_feet)
        )
        height = hips[..., 1:2] - 1
        above_floor = height + _find_lowest(signer)
        ramp = (above_floor - _STANDING_HEIGHT).relu() * (
            _AIRBORNE_HEIGHT / (_AIRBORNE_HEIGHT - _STANDING_HEIGHT)
        )
        rise = torch.minimum(ramp, above_floor.abs()) - _find_lowest(avatar) - height
        return rise * self.up + self.mean_of_feet @ (signer - avatar) * self.horizontal
