"""The projection flow: sixteen invertible steps between a pose's channels and its latent.

The attribute paths of parameters are keys in users' weights files, and must not change.
"""

import numpy as np
import torch
from torch import Tensor, nn

from engines.geometry.tensor_ops import create_constant
from engines.style.forms import POSITIONS
from engines.style.layout import CHANNELS, STEPS, WINDOW
from engines.style.transformer import CONTEXT_WIDTH, AttentionHistory, BatchHistory, Transformer

_HALF_CHANNELS = CHANNELS // 2
_MIN_DEVIATION = 0.02


class ActivationNormalisation(nn.Module):
    """A learned shift and scale for each channel, initialised from data."""

    def __init__(self, channel_count: int) -> None:
        super().__init__()
        self.mean = nn.Parameter(torch.zeros(channel_count))
        self.log_deviation = nn.Parameter(torch.zeros(channel_count))

    @torch.no_grad()
    def initialize_parameters(self, values: Tensor) -> None:
        """Set the mean and the deviation to those of `values` [B, T, channels]."""
        self.mean.copy_(values.mean(dim=(0, 1)))
        self.log_deviation.copy_(values.std(dim=(0, 1)).clamp(min=_MIN_DEVIATION).log())

    def forward(self, values: Tensor) -> Tensor:
        """Return (`values` - mean) / deviation."""
        return (values - self.mean) * (-self.log_deviation).exp()


class FlowStep(nn.Module):
    """Activation normalisation, an invertible 1x1 convolution and an affine coupling."""

    def __init__(self, index: int, order: Tensor) -> None:
        super().__init__()
        self.index = index
        self.normalisation, self.transformer = ActivationNormalisation(CHANNELS), Transformer()
        self.convolution = nn.Parameter(torch.eye(CHANNELS)[:, order].contiguous())
        self.matrix, self.inverse_matrix = (
            create_constant(np.eye(CHANNELS)),
            create_constant(np.eye(CHANNELS)),
        )

    def fold_matrices(self) -> None:
        """Combine the normalisation's scale and the convolution into one matrix, and invert it."""
        self.matrix = (-self.normalisation.log_deviation).exp()[:, None] * self.convolution
        self.inverse_matrix = torch.linalg.inv(self.matrix.double()).float()

    def forward(self, values: Tensor, context: Tensor, history: AttentionHistory) -> tuple[Tensor, Tensor]:
        """Return the transformed `values` [B, T, channels], and the coupling's scales [B, T, channels /
        2]."""
        conditioning, transformed = ((values - self.normalisation.mean) @ self.matrix).split(
            _HALF_CHANNELS, dim=-1
        )
        scale, shift = self.transformer(conditioning, context, history, self.index)
        return torch.cat([conditioning, transformed * scale + shift], dim=-1), scale

    def inverse(self, values: Tensor, context: Tensor, history: AttentionHistory) -> Tensor:
        """Return the input from which `forward` gives `values`."""
        conditioning, transformed = values.split(_HALF_CHANNELS, dim=-1)
        scale, shift = self.transformer(conditioning, context, history, self.index)
        values = torch.cat([conditioning, (transformed - shift) / scale], dim=-1)
        return values @ self.inverse_matrix + self.normalisation.mean


def _generate_permutations() -> list[Tensor]:
    """Return each convolution's initial permutation.

    Every second one swaps the halves, so that all channels are coupled. The last restores the order, so that
    an arm's latent starts as that arm's channels.
    """
    orders, composed = [], torch.arange(CHANNELS)
    for index in range(STEPS - 1):
        orders.append(torch.arange(CHANNELS).roll(_HALF_CHANNELS) if index % 2 else torch.randperm(CHANNELS))
        composed = composed[orders[-1]]
    return [*orders, composed.argsort()]


class Flow(nn.Module):
    """Maps values [B, T, channels] to a latent of the same shape. Call `fold_matrices` after the weights
    change."""

    def __init__(self) -> None:
        super().__init__()
        self.steps = nn.ModuleList(map(FlowStep, range(STEPS), _generate_permutations(), strict=True))
        self.read_positions = nn.Sequential(
            ActivationNormalisation(POSITIONS),
            nn.Linear(POSITIONS, 64),
            nn.Tanh(),
            nn.Linear(64, CONTEXT_WIDTH),
        )
        # Each step starts with a different attention span. The current frame is last.
        ages = torch.arange(WINDOW - 1.0, -1, -1)
        self.age_biases = nn.Parameter(-ages * torch.logspace(0, -1.5, STEPS)[:, None])

    def list_steps(self) -> list[FlowStep]:
        """Return `steps` as a typed list."""
        return [step for step in self.steps if isinstance(step, FlowStep)]

    def fold_matrices(self) -> None:
        """Recompute every step's matrix and its inverse from the parameters."""
        for step in self.list_steps():
            step.fold_matrices()

    @torch.no_grad()
    def initialize_parameters(self, values: Tensor, positions: Tensor) -> None:
        """Normalise `positions`, and every step's input for `values`, to a mean of 0 and a deviation of 1."""
        normalisation = self.read_positions[0]
        assert isinstance(normalisation, ActivationNormalisation)
        normalisation.initialize_parameters(positions)
        context, history = self.read_positions(positions), self.create_history(values)
        for step in self.list_steps():
            step.normalisation.initialize_parameters(values)
            step.fold_matrices()
            values, _ = step(values, context, history)

    def create_history(self, values: Tensor) -> AttentionHistory:
        """Return the history in which the frames of `values` [B, T, channels] attend to each other."""
        return BatchHistory(self.age_biases, values.shape[1])

    def forward(
        self, values: Tensor, context: Tensor, history: AttentionHistory
    ) -> tuple[Tensor, list[Tensor]]:
        """Return the latent of `values`, and each coupling's scales. `context` is the output of
        `read_positions`."""
        scales = []
        for step in self.list_steps():
            values, scale = step(values, context, history)
            scales.append(scale)
        return values, scales

    def inverse(self, latent: Tensor, context: Tensor, history: AttentionHistory) -> Tensor:
        """Return the values from which `forward` gives `latent`."""
        for step in reversed(self.list_steps()):
            latent = step.inverse(latent, context, history)
        return latent

    def compute_log_determinant(self, scales: list[Tensor]) -> Tensor:
        """Return log |det| [B, T] of the Jacobian, which is block triangular in time, from the `scales` of
        `forward`."""
        matrices = torch.stack([step.matrix for step in self.list_steps()])
        return torch.stack(scales).prod(dim=0).log().sum(dim=-1) + torch.linalg.slogdet(matrices)[1].sum()
