"""The style graph as one PyTorch module: the flow, AdaIN, the inverse flow, then the sign constraints."""

import numpy as np
import torch
from torch import Tensor, nn

from engines.geometry.pose_merger import PoseMerger
from engines.geometry.tensor_ops import (
    Bilinear,
    RotationAlgebra,
    VectorNormalizer,
    build_quotient_table,
    compute_dot,
    create_constant,
)
from engines.motion import quaternion as quat
from engines.motion.humanoid import SIDES, SPINE
from engines.style.adain import MEMORY_SECONDS
from engines.style.forms import canonicalize_sign
from engines.style.layout import (
    CHANNELS,
    FPS,
    MEMORY_WIDTH,
    STEPS,
    STYLED_BONES,
    WINDOW,
    build_ancestor_matrix,
    build_channel_values,
)
from engines.style.movement import INPUT_SIZES
from engines.style.network import StyleNetwork
from engines.style.posture_limits import PostureLimiter
from engines.style.sharpness import compute_sharpness_offsets
from engines.style.sign_constraints import SignConstraintSolver, WristTargets
from engines.style.signing_space import SigningSpace, SpaceSize, WristMotion
from engines.style.skin_follower import AvatarSkin
from engines.style.sway import SwayScaler
from engines.style.transformer import MASKED_LOGIT, StreamingHistory

_ARM_HALF_WEIGHT_RADIANS, _KNOWN_MEAN_SECONDS = 0.15, (6.0, 14.0)


def _compute_novelty(posture: Tensor, half_weight_radians: Tensor | float) -> Tensor:
    """Return [B, 1, 1]: 0 if the change of `posture` shows that the signer has the style already, rising to
    1.

    It weights the changes that consecutive transfers would otherwise compound.
    """
    return 1 - 1 / (1 + (compute_dot(posture, posture) / half_weight_radians**2).square())


class StyleGraph(nn.Module):
    """Styles one frame of each stream in a batch."""

    def __init__(self, network: StyleNetwork) -> None:
        super().__init__()
        self.network, self.constraint_solver = network, SignConstraintSolver()
        # Each maps a window, including the current frame, to the next window's past frames.
        retain, advance = np.eye(WINDOW - 1, WINDOW), np.eye(WINDOW - 1, WINDOW, 1)
        restart = np.tile(np.eye(WINDOW)[-1], (WINDOW - 1, 1))
        self.retain, self.advance, self.restart = map(
            create_constant, (retain, advance - retain, restart - advance)
        )
        self.first_frame_mask = create_constant((np.arange(WINDOW) < WINDOW - 1) * MASKED_LOGIT)
        self.limit_posture, self.to_all_bones = PostureLimiter(), create_constant(build_ancestor_matrix())
        self.signing_space, self.algebra = SigningSpace(), RotationAlgebra()
        self.scale_sway, self.merge_pose = SwayScaler(), PoseMerger()
        self.filtered_mask = create_constant(
            build_channel_values({"Shoulder": 0, "Arm": 0, "Hand": 0}, default=1)
        )
        upper_arms = [3 * STYLED_BONES.index(side + "UpperArm") for side in SIDES]
        self.to_raised_seconds = create_constant(
            np.eye(2 * CHANNELS)[:, upper_arms].mean(axis=1, keepdims=True)
        )
        self.posture_mask = create_constant(
            build_channel_values(dict.fromkeys([*SPINE, "Shoulder"], 1), default=0)
        )
        self.identity = create_constant(quat.IDENTITY)
        self.multiply, self.normalize = Bilinear(quat.PRODUCT), VectorNormalizer(4)
        self.divide = Bilinear(build_quotient_table())

    def forward(
        self,
        pose: Tensor,
        retargeted: Tensor,
        controls: Tensor,
        style: Tensor,
        movement: Tensor,
        segments: Tensor,
        surface: Tensor,
        samples: Tensor,
        radii: Tensor,
        scale: Tensor,
        memory: Tensor,
        sums: Tensor,
        wrist_state: Tensor,
        extents: Tensor,
        trunk: Tensor,
        posture: Tensor,
        posture_rate: Tensor,
    ) -> tuple[Tensor, ...]:
        """Return the avatar's styled pose, and the next value of each input in `layout.STATE`.

        The flow reads the signer's `pose`, and its changes are applied to the avatar's upper body,
        `retargeted`. `layout.build_blank_inputs` gives the shapes. The state of a first frame is zeros.
        """
        dt, is_first, strength, plain = controls.split(1, dim=-1)
        form = self.network.quaternions
        source, heading = form.select_bones(pose)
        channels = form.encode_channels(source, heading)
        positions = self.network.positions(source)
        styled, memory, sums = self._transfer_style(channels, positions, style, memory, sums, dt, is_first)

        # The change of posture is low-pass filtered, so that nods, leans and steps are the source's.
        changes = styled - channels
        posture = posture + (dt * posture_rate + is_first).clamp(max=1.0) * (changes - posture)
        limited_posture = self.limit_posture(posture) * self.posture_mask
        growth, bounds, log_sharpness, log_sway, half_weight_radians = movement.split(INPUT_SIZES, dim=-1)
        weight = _compute_novelty(limited_posture, half_weight_radians)
        sway, trunk = self.scale_sway(channels, log_sway * weight, controls, trunk)
        limited = self.limit_posture(changes + self.filtered_mask * (posture - changes)) + sway
        plain_changes = self._weight_arms(changes, limited_posture, sums)
        world = form.decode_channels(channels + limited + plain * (plain_changes - limited))
        proposed = canonicalize_sign(self.divide(self.multiply(heading, world), source))
        proposed = self.normalize(self.identity + strength * (proposed - self.identity))

        raised_weights = self.network.adain.compute_raised_weights(positions).transpose(1, 2)
        wrists = self.network.positions.locate_wrists(source, heading)
        previous_wrists, lags = wrist_state.split(3, dim=-1)
        steps = (wrists - previous_wrists) * (1 - is_first)
        size = SpaceSize(limited_posture, growth * weight, bounds)
        offsets, extents = self.signing_space(WristMotion(wrists, raised_weights, steps), size, extents)
        sharpness_offsets, lags = compute_sharpness_offsets(steps, dt, log_sharpness * weight, lags)

        unstyled = self.merge_pose(retargeted, pose)
        constrained = self.constraint_solver(
            unstyled,
            proposed,
            WristTargets(
                self.algebra.rotate(heading, (offsets + sharpness_offsets) * strength), raised_weights
            ),
            segments,
            AvatarSkin(surface, samples, radii, scale),
        )
        delta_rotations = self.to_all_bones @ (constrained + plain * (proposed - constrained))
        styled_pose = self.normalize(self.multiply(delta_rotations, unstyled))
        return styled_pose, memory, sums, torch.cat([wrists, lags], dim=-1), extents, trunk, posture

    def _weight_arms(self, changes: Tensor, posture: Tensor, sums: Tensor) -> Tensor:
        """Return `changes`, less the arms' while the signer's mean is unknown and their posture is the
        style's.

        Until that mean has converged, the flow adds motion to a raised arm.
        """
        start, end = _KNOWN_MEAN_SECONDS
        confidence = ((sums[:, :1] @ self.to_raised_seconds - start) * (1 / (end - start))).clamp(0.0, 1.0)
        weights = torch.maximum(confidence, _compute_novelty(posture, _ARM_HALF_WEIGHT_RADIANS))
        return changes * (weights + self.filtered_mask * (1 - weights))

    def _transfer_style(
        self,
        channels: Tensor,
        positions: Tensor,
        style: Tensor,
        memory: Tensor,
        sums: Tensor,
        dt: Tensor,
        is_first: Tensor,
    ) -> tuple[Tensor, Tensor, Tensor]:
        flow, adain = self.network.flow, self.network.adain
        context = flow.read_positions(positions)
        biases = (flow.age_biases + is_first * self.first_frame_mask).split(1, dim=1)
        past_windows = memory.split(MEMORY_WIDTH, dim=-1)
        forward_history, inverse_history = (
            StreamingHistory(biases, past_windows[:STEPS]),
            StreamingHistory(biases, past_windows[STEPS:]),
        )
        seconds = dt + is_first * (1 / FPS - dt)

        latent, _ = flow(channels, context, forward_history)
        moments, statistics = adain.compute_moments(latent, positions), style.split(1, dim=1)
        gates = moments[0]
        is_unrehearsed = (is_first - sums[:, :1]).relu()
        sums = sums + is_unrehearsed * torch.cat(adain.compute_initial_sums(moments, statistics[1]), dim=1)
        decay = (gates * (seconds / -MEMORY_SECONDS)).exp()
        sums = sums * decay + seconds * torch.cat(moments, dim=1)
        latent = adain(latent, gates, sums.split(1, dim=1), statistics)
        styled = flow.inverse(latent, context, inverse_history)

        # Above `FPS`, a frame advances the window by a fraction of a row, so the window's duration is
        # constant.
        shift = self.retain + (seconds * FPS).clamp(max=1.0) * self.advance + is_first * self.restart
        return styled, shift @ torch.cat(forward_history.windows + inverse_history.windows, dim=-1), sums
