"""The flow's two representations of a pose: local quaternions, and wrist positions."""

import numpy as np
import torch
from torch import Tensor, nn

from engines.common.types import Array
from engines.geometry import tensor_ops
from engines.geometry.tensor_ops import Bilinear, VectorNormalizer, create_constant
from engines.motion import humanoid
from engines.motion import quaternion as quat
from engines.motion.humanoid import PARENT, SIDE_SIGN, SIDES
from engines.style.layout import ARM_SEGMENT_LENGTHS, CHANNELS, STYLED_BONES

POSITIONS = 6


def _build_mid_range_rotations() -> Array:
    """Return each bone's mid-range local rotation [styled, 4], far from the channels' discontinuity at
    180°."""
    rotations = np.tile(quat.IDENTITY, (len(STYLED_BONES), 1))
    for side, sign in SIDE_SIGN.items():
        forward, down = -sign * quat.Y, -sign * quat.Z
        upper = quat.multiply(
            quat.from_axis_angle(forward, np.radians(45)), quat.from_axis_angle(down, np.radians(20))
        )
        rotations[STYLED_BONES.index(side + "UpperArm")] = upper
        rotations[STYLED_BONES.index(side + "LowerArm")] = quat.from_axis_angle(forward, np.radians(70))
    return rotations


class QuaternionForm(nn.Module):
    """Local quaternions (v, w), projected stereographically to 4 v / (1 + w): three channels a bone, roughly
    in radians.

    Any channel values are a valid pose, so the flow's output needs no lossy renormalisation.
    """

    def __init__(self) -> None:
        super().__init__()
        self.bones = create_constant(humanoid.get_indices(STYLED_BONES), torch.int64)
        parents = np.array(
            [STYLED_BONES.index(parent) if (parent := PARENT[b]) else len(STYLED_BONES) for b in STYLED_BONES]
        )
        self.parents = create_constant(parents, torch.int64)
        # Pointer jumping: each table doubles the distance to the ancestor. The padding row is the identity.
        ancestors = np.append(parents, len(STYLED_BONES))
        self.ancestors_1, self.ancestors_2, self.ancestors_4 = (
            create_constant(rows, torch.int64)
            for rows in (ancestors, ancestors[ancestors], ancestors[ancestors][ancestors[ancestors]])
        )
        self.pad = create_constant(np.eye(len(STYLED_BONES) + 1, len(STYLED_BONES)))
        self.padding = create_constant(
            np.outer(np.arange(len(STYLED_BONES) + 1) == len(STYLED_BONES), quat.IDENTITY)
        )
        self.mid_range = create_constant(_build_mid_range_rotations())
        self.yaw_mask, self.identity_epsilon = (
            create_constant([0.0, 1, 0, 1]),
            create_constant(1e-3 * quat.IDENTITY),
        )
        self.component_sum = create_constant(np.full((3, 1), 1 / 16))
        self.multiply, self.relative = Bilinear(quat.PRODUCT), Bilinear(tensor_ops.build_relative_table())
        self.normalize = VectorNormalizer(4)

    def select_bones(self, pose: Tensor) -> tuple[Tensor, Tensor]:
        """Return the styled bones [B, styled, 4] of canonical `pose` [B, bones, 4], and its heading [B, 1,
        4], which is not styled."""
        return pose.index_select(1, self.bones), self.normalize(
            pose[:, :1] * self.yaw_mask + self.identity_epsilon
        )

    def encode_channels(self, world: Tensor, heading: Tensor) -> Tensor:
        """Return the channels [B, 1, channels] of the results of `select_bones`."""
        parents = torch.cat([world, heading], dim=1).index_select(1, self.parents)
        local = self.relative(self.mid_range, self.relative(parents, world))
        vector, scalar = canonicalize_sign(local).split([3, 1], dim=-1)
        return (vector / (0.25 + 0.25 * scalar)).reshape(-1, 1, CHANNELS)

    def decode_channels(self, channels: Tensor) -> Tensor:
        """Return the world rotations [B, styled, 4] of `channels`, facing +Z."""
        vector = channels.reshape(-1, len(STYLED_BONES), 3)
        local = self.normalize(torch.cat([0.5 * vector, 1 - (vector * vector) @ self.component_sum], dim=-1))
        world = self.pad @ self.multiply(self.mid_range, local) + self.padding
        for ancestors in (self.ancestors_1, self.ancestors_2, self.ancestors_4):
            world = self.multiply(world.index_select(1, ancestors), world)
        return world[:, :-1]


class PositionForm(nn.Module):
    """Both wrists in the chest's frame, on a standard body, so that a style fits any skeleton."""

    def __init__(self) -> None:
        super().__init__()
        arms = [STYLED_BONES.index(bone) for side in SIDES for bone in humanoid.list_arm_bones(side)[:3]]
        self.arms, self.chest = create_constant(arms, torch.int64), STYLED_BONES.index("upperChest")
        self.relative = Bilinear(tensor_ops.build_relative_table())
        self.to_x_axis = Bilinear(tensor_ops.build_axes_table()[..., :3])
        self.to_wrists = create_constant(np.kron(np.diag([*SIDE_SIGN.values()]), ARM_SEGMENT_LENGTHS))

    def forward(self, world: Tensor) -> Tensor:
        """Return the positions [B, 1, POSITIONS] in arm lengths, from the rotations `world` [B, styled,
        4]."""
        return self.locate_wrists(world, world[:, self.chest : self.chest + 1]).reshape(-1, 1, POSITIONS)

    def locate_wrists(self, world: Tensor, frame: Tensor) -> Tensor:
        """Return the positions [B, 2, 3] in the axes of the rotation `frame` [B, 1, 4]."""
        arms = self.relative(frame, world.index_select(1, self.arms))
        return self.to_wrists @ self.to_x_axis(arms, arms)


def canonicalize_sign(rotations: Tensor) -> Tensor:
    """Return, of q and -q, the one nearer the identity, for each q of `rotations` [..., 4]."""
    return rotations * (rotations[..., 3:] * 1e4).clamp(-1.0, 1.0)
