"""The style network on complete windows, for training and for encoding a reference."""

import torch
from torch import Tensor, nn

from engines.style.adain import AdaptiveNormalisation, Moments
from engines.style.flow import Flow
from engines.style.forms import POSITIONS, PositionForm, QuaternionForm
from engines.style.layout import CHANNELS, compute_style_statistics


class StyleNetwork(nn.Module):
    """All learned parts of the style graph."""

    def __init__(self) -> None:
        super().__init__()
        self.quaternions, self.positions = QuaternionForm(), PositionForm()
        self.flow, self.adain = Flow(), AdaptiveNormalisation()

    def compute_forms(self, windows: Tensor) -> tuple[Tensor, Tensor]:
        """Return the channels and the positions [B, T, ...] of canonical rotations `windows` [B, T, bones,
        4]."""
        frame_count = windows.shape[1]
        world, heading = self.quaternions.select_bones(windows.flatten(0, 1))
        channels = self.quaternions.encode_channels(world, heading)
        return channels.reshape(-1, frame_count, CHANNELS), self.positions(world).reshape(
            -1, frame_count, POSITIONS
        )

    def compute_positions(self, channels: Tensor) -> Tensor:
        """Return the wrist positions [B, T, POSITIONS] of `channels` [B, T, channels]."""
        return self.positions(self.quaternions.decode_channels(channels)).reshape(
            *channels.shape[:2], POSITIONS
        )

    def encode_latent(self, channels: Tensor, positions: Tensor) -> Tensor:
        """Return the latent [B, T, channels] of the results of `compute_forms`."""
        return self.flow(channels, self.flow.read_positions(positions), self.flow.create_history(channels))[0]

    @torch.no_grad()
    def initialize_parameters(self, channels: Tensor) -> None:
        """Set the data-dependent initial parameters from `channels` [B, T, channels]."""
        positions = self.compute_positions(channels)
        self.flow.initialize_parameters(channels, positions)
        moments = self.adain.compute_moments(self.encode_latent(channels, positions), positions)
        self.adain.usual_mean.copy_(
            compute_style_statistics(*(moment.mean(dim=(0, 1)) for moment in moments))[0]
        )

    def forward(self, windows: Tensor) -> Moments:
        """Return the moments of each frame of a reference's `windows` [B, T, bones, 4]."""
        channels, positions = self.compute_forms(windows)
        return self.adain.compute_reference_moments(self.encode_latent(channels, positions), positions)
