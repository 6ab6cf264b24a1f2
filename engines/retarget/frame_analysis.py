"""Poses the signer and the avatar for one frame, and finds the signer's contacts."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from engines.geometry import segments as layout
from engines.geometry import tensor_ops
from engines.geometry.surface_distance import PosedSurface, SurfacePoser
from engines.geometry.tensor_ops import Bilinear, create_constant
from engines.geometry.two_bone_ik import ArmPose
from engines.motion import quaternion as quat
from engines.motion.humanoid import INDEX, PARENT, SIDE_SIGN, SPINE, UPPER_BODY
from engines.retarget.contact_types import Contacts
from engines.retarget.contacts import ContactDetector
from engines.retarget.network import JOINTS
from engines.retarget.pair_features import RigPairFeatures

_SEGMENT_COUNT = len(layout.SEGMENTS)


class FrameAnalysis(NamedTuple):
    """Both bodies in one frame, before any correction."""

    signer: Tensor
    """[B, segments, 3]: posed segments, as is `avatar`."""
    avatar: Tensor
    copied: Tensor
    """[B, segments, 3]: the avatar's directions."""
    surfaces: tuple[PosedSurface, ...]
    contacts: Contacts
    motion: Tensor
    """[B, JOINTS, 4]: the reference's local rotations."""
    arms: ArmPose
    """The avatar's."""
    segment_axes: tuple[Tensor, Tensor]
    """[B, segments, 9] for each body: the axes of the bone that rotates each segment."""
    proportional_offsets: Tensor
    """[B, 2, 3]: the wrist offsets that give the avatar the signer's positions, in arm lengths from the
    middle of the shoulders. They are linear in the pose, and so as smooth as it is."""


class FrameAnalyzer(nn.Module):
    """Computes `FrameAnalysis`."""

    def __init__(self) -> None:
        super().__init__()
        self.surface_poser, self.contact_detector = SurfacePoser(), ContactDetector()
        bone_count, spine = len(UPPER_BODY), np.arange(len(SPINE))
        parent_bones = np.hstack(
            [layout.SEGMENT_PARENT_BONES, layout.SEGMENT_PARENT_BONES + bone_count, spine, spine + bone_count]
        )
        self.parent_bones = create_constant(parent_bones, torch.int64)
        self.joint_bones = create_constant(layout.SEGMENT_PARENT_BONES[:JOINTS], torch.int64)
        grandparents = [INDEX[PARENT[PARENT[segment] or ""] or ""] for segment in layout.ROTATED_SEGMENTS]
        self.joint_parent_bones = create_constant(grandparents, torch.int64)
        self.to_axes = Bilinear(tensor_ops.build_axes_table())
        self.axis_sum = create_constant(np.tile(np.eye(3), (3, 1)))
        self.relative = Bilinear(tensor_ops.build_relative_table())
        self.broadcast_w = create_constant(np.outer(quat.IDENTITY, np.ones(4)))
        self.clavicles, self.upper_arms, self.forearms, self.palms = (
            create_constant(layout.build_side_selector(end))
            for end in ("UpperArm", "LowerArm", "Hand", "MiddleProximal")
        )
        self.side_signs = create_constant(np.c_[[*SIDE_SIGN.values()]])
        self.wrists_from_middle = create_constant(layout.build_wrists_from_middle_matrix())

    def forward(self, reference: Tensor, pose: Tensor, pair: RigPairFeatures) -> FrameAnalysis:
        """Analyse the signer in `reference` and the avatar in `pose`, both [B, upper body, 4]."""
        parent_bones = torch.cat([reference, pose], dim=1).index_select(1, self.parent_bones)
        axes = self.to_axes(parent_bones, parent_bones)
        segment_axes, spine_axes = axes.split([2 * _SEGMENT_COUNT, 2 * len(SPINE)], dim=1)
        signer, copied = ((segment_axes * pair.t_poses) @ self.axis_sum).split(_SEGMENT_COUNT, dim=1)
        avatar = copied * pair.lengths
        surfaces = self.surface_poser(spine_axes.reshape(-1, 2, 3 * len(SPINE), 3), pair.surfaces)
        signer_axes, avatar_axes = segment_axes.split(_SEGMENT_COUNT, dim=1)
        signer_t_pose, avatar_t_pose = pair.t_poses.split(_SEGMENT_COUNT, dim=1)
        scaled_signer = (avatar_axes * signer_t_pose) @ self.axis_sum * (1 + pair.arm_excess)
        chest_axes = spine_axes[:, len(SPINE) + INDEX["upperChest"], None]
        arms = ArmPose(
            clavicles=self.clavicles @ avatar,
            upper_arms=self.upper_arms @ avatar,
            forearms=self.forearms @ avatar,
            elbow_backs=-(self.upper_arms @ avatar_axes)[..., 6:],
            palms=(self.palms @ avatar_axes)[..., :3] * self.side_signs,
            clavicle_rests=(self.clavicles @ avatar_t_pose * chest_axes) @ self.axis_sum,
            chest_axes=chest_axes.reshape(-1, 3, 3),
        )
        return FrameAnalysis(
            signer,
            avatar,
            copied,
            surfaces,
            self.contact_detector(signer, avatar, surfaces, pair.conversions),
            self.compute_local_motion(reference),
            arms,
            (signer_axes, avatar_axes),
            self.wrists_from_middle @ (scaled_signer - avatar),
        )

    def compute_local_motion(self, pose: Tensor) -> Tensor:
        """Return the local rotations [B, JOINTS, 4] of canonical `pose` [B, upper body, 4], each times its
        w."""
        local = self.relative(
            pose.index_select(1, self.joint_parent_bones), pose.index_select(1, self.joint_bones)
        )
        return local * (local @ self.broadcast_w)  # q and -q are the same rotation, and give the same value.
