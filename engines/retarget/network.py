"""The retargeting network: motion, static and latent encoders, and a decoder with attention across joints.

Features are [B, rotated segments, channels]. The decoder's output weights the contact forces, so the
correction rotates with the signer, and is exactly zero between equal bodies. The attribute paths of
parameters are keys in users' weights files, and must not change.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu

from engines.geometry import segments as layout
from engines.geometry.tensor_ops import create_constant, split_frames
from engines.motion.humanoid import PARENT, SPINE, list_ancestors
from engines.motion.surface import NAMED_SURFACE_POINTS
from engines.retarget.contact_types import CUES, FORCES

WINDOW = 6
"""The number of frames that one output depends on, including the current one."""
JOINTS = len(layout.ROTATED_SEGMENTS)
MOTION_WIDTH = 8
WIDTH = 24
ATTENTION_WIDTH = 8
_SPEED_SECONDS = 0.1


def _build_adjacency_matrix() -> np.ndarray:
    """Return [JOINTS, JOINTS], with 1 between each rotated segment and its rotated parent and children."""
    parents = {
        s: next((a for a in list_ancestors(s) if a in layout.ROTATED_SEGMENTS), None)
        for s in layout.ROTATED_SEGMENTS
    }
    return np.array(
        [
            [parents[a] == b or parents[b] == a for b in layout.ROTATED_SEGMENTS]
            for a in layout.ROTATED_SEGMENTS
        ],
        float,
    )


class JointConvolution(nn.Module):
    """A convolution along the skeleton, over each joint, its parent and its children."""

    def __init__(self, input_width: int, output_width: int) -> None:
        super().__init__()
        adjacency = _build_adjacency_matrix()
        self.mask = create_constant(adjacency + np.eye(JOINTS))
        kernel = np.eye(JOINTS) + 0.5 * adjacency / adjacency.sum(axis=1, keepdims=True)
        self.kernel = nn.Parameter(torch.tensor(kernel, dtype=torch.float32))
        self.mix = nn.Linear(input_width, output_width, bias=False)

    def forward(self, features: Tensor, bias: Tensor) -> Tensor:
        """Return [..., JOINTS, output_width] from `features` [..., JOINTS, input_width], adding `bias` before
        the activation."""
        return leaky_relu(self.mix((self.kernel * self.mask) @ features) + bias, 0.1)


def _create_joint_bias(width: int) -> nn.Parameter:
    return nn.Parameter(0.1 * torch.randn(JOINTS, width))


class MotionEncoder(nn.Module):
    """Convolutions over joints, then over time.

    The state holds the newest features and their recent rates of change. The kernel is therefore independent
    of the frame rate, and zeros are a valid initial state.
    """

    def __init__(self) -> None:
        super().__init__()
        self.over_joints = JointConvolution(4 + CUES, MOTION_WIDTH)
        self.over_time = nn.Linear(WINDOW * MOTION_WIDTH, WIDTH, bias=False)
        self.joint_bias, self.time_bias = _create_joint_bias(MOTION_WIDTH), _create_joint_bias(WIDTH)

    def forward(self, motion: Tensor, rate: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Return the motion code [frames * B, JOINTS, WIDTH] and the next `state` [B, JOINTS, WINDOW *
        MOTION_WIDTH].

        `motion` [frames * B, JOINTS, 4 + CUES] and `rate` [frames * B, 1, 1], in Hz, have the earliest frame
        first.
        """
        features = self.over_joints(motion, self.joint_bias)
        windows = []
        for current, current_rate in split_frames(state, features, rate):
            previous, speeds, _ = state.split([MOTION_WIDTH, (WINDOW - 2) * MOTION_WIDTH, MOTION_WIDTH], -1)
            state = torch.cat(
                [current, ((current - previous) * (current_rate * _SPEED_SECONDS)).tanh(), speeds], dim=-1
            )
            windows.append(state)
        return leaky_relu(self.over_time(torch.cat(windows)) + self.time_bias, 0.1), state


class StaticEncoder(nn.Module):
    """Convolutions over a body's rest offsets, conditioned on the positions of its face, chest and flanks."""

    def __init__(self) -> None:
        super().__init__()
        self.first, self.second = JointConvolution(7, WIDTH), JointConvolution(WIDTH, WIDTH)
        self.first_bias, self.second_bias = _create_joint_bias(WIDTH), _create_joint_bias(WIDTH)
        # Finger joint positions are relative to the wrist, and arm joint positions to the chest.
        starts = layout.build_path_matrix([PARENT[segment] or "" for segment in layout.ROTATED_SEGMENTS])
        starts[
            len(layout.ARM_SEGMENTS) :,
            np.isin(layout.SEGMENTS, layout.ARM_SEGMENTS + layout.FIXED_SEGMENTS[:2]),
        ] = 0
        self.starts = create_constant(starts)
        self.rest_axes = create_constant(np.tile(np.eye(3), len(SPINE)))
        self.landmarks = create_constant([*NAMED_SURFACE_POINTS.values()], torch.int64)
        self.from_surface = nn.Linear(3 * len(NAMED_SURFACE_POINTS) + 1, WIDTH)

    def forward(self, segments: Tensor, surface: Tensor, scale: Tensor) -> Tensor:
        """Return the static code [B, JOINTS, WIDTH] of a `BodyShape`'s fields."""
        bones = segments[:, :JOINTS]
        log_lengths = ((bones * bones).sum(dim=-1, keepdim=True) + 1e-3).log()
        features = torch.cat([bones, self.starts @ segments, log_lengths], dim=-1)
        landmarks = (self.rest_axes @ surface.index_select(2, self.landmarks) / scale).flatten(1).unsqueeze(1)
        surface_code = self.from_surface(torch.cat([landmarks * 0.5, scale.log() - 2], dim=-1))
        return self.second(self.first(features, self.first_bias + surface_code), self.second_bias)


class JointAttention(nn.Module):
    """Self-attention across joints, added to its input with a learned gain."""

    def __init__(self) -> None:
        super().__init__()
        self.query = nn.Linear(WIDTH, ATTENTION_WIDTH, bias=False)
        self.key = nn.Linear(WIDTH, ATTENTION_WIDTH, bias=False)
        self.value = nn.Linear(WIDTH, WIDTH, bias=False)
        self.gain = nn.Parameter(torch.tensor(0.3))
        limbs = [layout.get_limb_ends(segment) for segment in layout.ROTATED_SEGMENTS]
        self.affinity = nn.Parameter(torch.tensor([[2.0 * (a == b) for a in limbs] for b in limbs]))

    def forward(self, features: Tensor) -> Tensor:
        """Return the attended `features` [B, JOINTS, WIDTH]."""
        scores = (self.query(features) @ self.key(features).transpose(1, 2) + self.affinity).softmax(dim=-1)
        return leaky_relu(scores @ (features @ (self.value.weight.T * self.gain)) + features, 0.1)


class Decoder(nn.Module):
    """Predicts two gains for each force f: correction = Σ (a f + b (f·c) c).

    c is the limb's scaled chord. The component along it has a separate gain, because it needs the limb to
    bend and not to swing.
    """

    def __init__(self) -> None:
        super().__init__()
        self.chords = create_constant(
            0.4
            * layout.build_difference_matrix(
                [layout.get_limb_ends(s) for s in layout.ROTATED_SEGMENTS], layout.ROTATED_SEGMENTS
            )
        )
        self.tile = create_constant(np.tile(np.eye(3), FORCES))
        self.sum_within_force = create_constant(np.kron(np.eye(FORCES), np.ones((3, 3))))
        sizes = 3 * FORCES + 2
        self.sum_vectors = create_constant(np.kron(np.eye(sizes), np.ones((3, 1))))
        self.from_sizes = nn.Parameter(torch.randn(sizes, WIDTH) * 0.3)
        self.convolution = JointConvolution(WIDTH, WIDTH)
        self.bias = _create_joint_bias(WIDTH)
        self.from_latent = nn.Linear(WIDTH, WIDTH, bias=False)
        self.attention = JointAttention()
        self.to_gains = nn.Parameter(torch.zeros(WIDTH, 2 * FORCES))
        self.base_gains = nn.Parameter(torch.zeros(JOINTS, 2 * FORCES))
        self.base_gains.data[:, :2] = torch.tensor(layout.FOREARM_SELECTOR.sum(axis=0)[:JOINTS, None])
        self.forearms = create_constant(layout.FOREARM_SELECTOR[:, :JOINTS])
        self.to_hold = nn.Parameter(torch.zeros(WIDTH, 1))
        self.repeat_gains = create_constant(np.kron(np.eye(2 * FORCES), np.ones((1, 3))))
        self.sum_forces = create_constant(np.tile(np.eye(3), (2 * FORCES, 1)))

    def forward(
        self, latent: Tensor, avatar_code: Tensor, forces: Tensor, directions: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Decode `latent` and `avatar_code` [B, JOINTS, WIDTH], given `forces` [B, JOINTS, 3 * FORCES] and
        unit `directions` [B, JOINTS, 3].

        Returns:
            The corrections [B, JOINTS, 3]: a displacement of each direction, or for a forearm its wrist's
                offset.
            The hold logit [B, 2, 1]: whether each hand's location on the body is intended, and not transient.
        """
        chords = self.chords @ directions
        tiled_chords = chords @ self.tile
        along_chord = forces * tiled_chords
        products = [forces * forces, forces * (directions @ self.tile), along_chord]
        products += [chords * chords, chords * directions]
        mix = torch.cat([self.from_latent.weight.T, self.sum_vectors @ self.from_sizes])
        features = leaky_relu(torch.cat([latent, *products], dim=-1) @ mix + avatar_code, 0.1)
        features = self.attention(self.convolution(features, self.bias))
        gains = features @ (self.to_gains @ self.repeat_gains) + self.base_gains @ self.repeat_gains
        corrections = (
            torch.cat([forces, (along_chord @ self.sum_within_force) * tiled_chords], dim=-1) * gains
        ) @ self.sum_forces
        return corrections, self.forearms @ (features @ self.to_hold)


class RetargetNetwork(nn.Module):
    """All learned parts of the retargeting graph."""

    def __init__(self) -> None:
        super().__init__()
        self.motion_encoder = MotionEncoder()
        self.static_encoder = StaticEncoder()
        self.signer_projection = nn.Linear(WIDTH, WIDTH)
        self.avatar_projection = nn.Linear(WIDTH, WIDTH)
        self.latent_encoder = JointConvolution(WIDTH, WIDTH)
        self.latent_bias = _create_joint_bias(WIDTH)
        self.decoder = Decoder()

    def encode_latent(self, motion_code: Tensor, signer_code: Tensor) -> Tensor:
        """Return the skeleton-independent latent of `motion_code` and `signer_code`, all [B, JOINTS,
        WIDTH]."""
        return self.latent_encoder(motion_code + signer_code, self.latent_bias)
