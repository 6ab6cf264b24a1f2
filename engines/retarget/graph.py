"""The retargeting graph as one PyTorch module: contact detection, the network, then contact IK."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from engines.geometry import segments as layout
from engines.geometry.body_shape import BodyShape
from engines.geometry.skin_shape import SkinShape
from engines.geometry.tensor_ops import DirectionRotator, RotationAlgebra, create_constant
from engines.geometry.two_bone_ik import TwoBoneSolver, measure_reach
from engines.motion import humanoid
from engines.motion.humanoid import SIDES, UPPER_BODY
from engines.retarget.collision_surface import LEANING_BONES, CollisionSurfacePoser, select_thigh_surface
from engines.retarget.contact_types import FORCES
from engines.retarget.finger_solvers import PinchSolver, TouchSolver
from engines.retarget.frame_analysis import FrameAnalysis, FrameAnalyzer
from engines.retarget.network import JOINTS, MOTION_WIDTH, WINDOW, RetargetNetwork
from engines.retarget.pair_features import RigPairFeatures
from engines.retarget.wrist_solver import NetworkProposal, WristSolution, WristSolver

_SEGMENT_COUNT, _ARM_SEGMENT_COUNT = len(layout.SEGMENTS), len(layout.ARM_SEGMENTS)
_BODY_FIELD_COUNT = len(BodyShape._fields)
_MAX_TOUCH_RADIUS = 0.11  # In hand lengths. A cuff that brushes the body is not a touch.
_PINCH_ITERATIONS = 3


class FrameResults(NamedTuple):
    """A frame's output, with the intermediate results that training needs."""

    analysis: FrameAnalysis
    motion_code: Tensor
    corrected: Tensor
    """[B, segments, 3]: the avatar's segments after the network, with the wrist offsets added to the
    forearms."""
    solved: Tensor
    """[B, segments, 3]: its final segments."""
    wrists: WristSolution
    pose: Tensor
    state: Tensor


class FrameGraph(nn.Module):
    """Corrects copied upper-body rotations, so that the avatar makes the signer's contacts."""

    def __init__(self) -> None:
        super().__init__()
        self.network = RetargetNetwork()
        self.analyzer, self.pinch_solver, self.touch_solver = FrameAnalyzer(), PinchSolver(), TouchSolver()
        self.wrist_solver, self.arm_solver = WristSolver(), TwoBoneSolver()
        self.collision_poser = CollisionSurfacePoser()
        self.algebra, self.rotate = RotationAlgebra(), DirectionRotator()
        self._state_sizes = [JOINTS * WINDOW * MOTION_WIDTH, len(SIDES) * sum(self.wrist_solver.state_widths)]
        is_finger = np.isin(layout.SEGMENTS, layout.FINGER_SEGMENTS)
        self.to_fingers = create_constant(np.eye(_SEGMENT_COUNT, JOINTS) * is_finger[:, None])
        self.to_wrist_offsets = create_constant(layout.FOREARM_SELECTOR[:, :JOINTS])
        self.to_forearms = create_constant(layout.FOREARM_SELECTOR.T)
        self.finger_to_bone = create_constant(
            np.eye(len(UPPER_BODY))[:, layout.SEGMENT_PARENT_BONES] * is_finger
        )
        self.rigid_rotation_rows = create_constant(_list_rigid_rotation_rows(), torch.int64)
        self.to_homogeneous = create_constant(np.eye(3, 4))

    def prepare_pair(
        self, signer: Sequence[Tensor], avatar: Sequence[Tensor], strengths: Tensor
    ) -> RigPairFeatures:
        """Return the features of two bodies, each from `build_graph_shapes`. `strengths` [B, 2] enable the
        network and the contact IK (1), or disable them (0)."""
        signer_body, avatar_body = signer[:_BODY_FIELD_COUNT], avatar[:_BODY_FIELD_COUNT]
        signer_skin, avatar_skin = (SkinShape._make(body[_BODY_FIELD_COUNT:]) for body in (signer, avatar))
        (signer_segments, signer_surface, signer_scale), (segments, surface, scale) = signer_body, avatar_body
        network_strength, solver_strength = strengths.unsqueeze(1).split(1, dim=-1)
        # Gives a zero-length bone a direction. The exporter would drop 1e-8 as zero.
        offset_segments = segments + 1e-6
        lengths = offset_segments.norm(dim=-1, keepdim=True).repeat(1, 1, 3)
        on_forearm = self.to_wrist_offsets.sum(dim=0)[:, None]
        inverse_lengths = (lengths / (lengths * lengths + 0.002))[:, :JOINTS] * (1 - on_forearm) + on_forearm
        difference = sum(
            (a - b).abs().mean(dim=(1, 2), keepdim=True)
            for a, b in zip(signer_body, avatar_body, strict=True)
        )
        return RigPairFeatures(
            t_poses=torch.cat([signer_segments, offset_segments / lengths], dim=1).repeat_interleave(
                3, dim=-1
            ),
            lengths=lengths,
            inverse_lengths=inverse_lengths.repeat(1, 1, FORCES) * network_strength,
            surfaces=torch.stack([signer_surface, surface], dim=1),
            signer_to_surface=self.to_homogeneous * signer_scale,
            avatar_to_surface=self.to_homogeneous * scale,
            surface_to_avatar=self.to_homogeneous.T / scale,
            height_excess=signer_scale / scale - 1,
            arm_excess=compute_arm_length(segments) / compute_arm_length(signer_segments) - 1,
            dissimilarity=(torch.as_tensor(difference) * 50 - 0.05).clamp(0, 1),
            signer_radii=torch.minimum(
                torch.as_tensor(signer_skin.point_radii), signer_scale * _MAX_TOUCH_RADIUS
            ),
            avatar_radii=torch.as_tensor(avatar_skin.point_radii),
            signer_spheres=torch.as_tensor(signer_skin.spheres),
            avatar_spheres=torch.as_tensor(avatar_skin.spheres),
            thigh_surface=select_thigh_surface(torch.as_tensor(avatar_skin.collision_surface), surface),
            neck=torch.as_tensor(avatar_skin.neck),
            signer_is_measured=torch.as_tensor(signer_skin.is_measured),
            has_estimated_skin=torch.as_tensor(1 - signer_skin.is_measured * avatar_skin.is_measured),
            pinch_compliance=self.pinch_solver.compute_compliance(lengths) * solver_strength,
            solver_strength=solver_strength,
            hold_bias=1 + (1 - network_strength) * 100,
            signer_code=self.network.signer_projection(self.network.static_encoder(*signer_body)),
            avatar_code=self.network.avatar_projection(self.network.static_encoder(*avatar_body)),
            state=segments.new_zeros(len(segments), sum(self._state_sizes)),
        )

    def forward(
        self, reference: Tensor, pose: Tensor, whole_pose: Tensor, rate: Tensor, *pair: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the corrected pose and the next state.

        Args:
            reference: [B, upper body, 4], the signer's canonical rotations; contacts are read from it.
            pose: the same shape, the rotations to correct.
            whole_pose: [B, bones, 4], for the thighs.
            rate: [B, 1, 1], 1 / the seconds since the previous frame; 0 for a first frame.
            pair: the fields of `RigPairFeatures`.
        """
        results = self.run_stages(reference, pose, whole_pose, rate, RigPairFeatures(*pair))
        return results.pose, results.state

    def run_stages(
        self, reference: Tensor, pose: Tensor, whole_pose: Tensor, rate: Tensor, pair: RigPairFeatures
    ) -> FrameResults:
        """Compute `forward` with its intermediate results. In training, the batch holds several consecutive
        frames of each row of `pair.state`, earliest first."""
        analysis, algebra = self.analyzer(reference, pose, pair), self.algebra
        window, smoother_state = pair.state.split(self._state_sizes, dim=-1)
        motion_code, window = self.network.motion_encoder(
            torch.cat([analysis.motion, analysis.contacts.cues], dim=-1),
            rate,
            window.reshape(-1, JOINTS, WINDOW * MOTION_WIDTH),
        )
        corrections, hold = self.network.decoder(
            self.network.encode_latent(motion_code, pair.signer_code),
            pair.avatar_code,
            analysis.contacts.forces * pair.inverse_lengths,
            analysis.copied[:, :JOINTS],
        )
        directions = self.rotate(analysis.copied, self.to_fingers @ corrections)
        segments = directions * pair.lengths
        for _ in range(_PINCH_ITERATIONS):
            pinch_forces = self.pinch_solver(
                directions * pair.lengths, pair.pinch_compliance, analysis.contacts
            )
            directions = self.rotate(directions, pinch_forces * pair.lengths)
        proposal = NetworkProposal(
            directions * pair.lengths, self.to_wrist_offsets @ corrections, (hold + pair.hold_bias).sigmoid()
        )
        pose_surface = self.collision_poser(pose, whole_pose, analysis.surfaces[1], pair)
        reach = measure_reach(analysis.arms)
        timing = rate, smoother_state.reshape(-1, len(SIDES), sum(self.wrist_solver.state_widths))
        wrists = self.wrist_solver(proposal, analysis, reach, pair, pose_surface, timing)
        arms = self.arm_solver(analysis.arms, reach, wrists.offsets, wrists.coupling)
        solved = torch.cat([arms.segments, proposal.segments[:, _ARM_SEGMENT_COUNT:]], dim=1)
        touches = self.touch_solver(
            analysis.signer - solved, wrists.separation, pair.lengths, analysis.contacts
        )
        directions = self.rotate(directions, touches * pair.solver_strength)
        finger_rotations = (
            self.finger_to_bone @ algebra.cross_and_dot(analysis.copied, directions) + algebra.identity
        )
        rigid_rotations = torch.cat([arms.rotations, wrists.lean, wrists.lean * 0 + algebra.identity], dim=1)
        rotations = algebra.multiply(
            rigid_rotations.index_select(1, self.rigid_rotation_rows), finger_rotations
        )
        return FrameResults(
            analysis,
            motion_code,
            segments + self.to_forearms @ proposal.offsets,
            torch.cat([arms.segments, (directions * pair.lengths)[:, _ARM_SEGMENT_COUNT:]], dim=1),
            wrists,
            algebra.normalize(algebra.multiply(rotations, pose)),
            torch.cat([window.flatten(1), wrists.state.flatten(1)], dim=-1),
        )


def _list_rigid_rotation_rows() -> list[int]:
    """Return, for each upper-body bone, its row in `ArmSolution.rotations`, then the lean, then the
    identity."""
    arm_bones = [bone for side in SIDES for bone in humanoid.list_arm_bones(side)]
    rows = dict.fromkeys(LEANING_BONES, len(arm_bones)) | {bone: row for row, bone in enumerate(arm_bones)}
    rows |= {bone: rows[side + "Hand"] for side in SIDES for bone in humanoid.list_hand_bones(side)}
    return [rows.get(bone, len(arm_bones) + 1) for bone in UPPER_BODY]


def compute_arm_length(segments: Tensor) -> Tensor:
    """Return the length [..., 1, 1] of the left upper arm plus forearm in `segments` [..., segments, 3]."""
    return segments[..., 1:3, :].norm(dim=-1, keepdim=True).sum(dim=-2, keepdim=True)
