"""The causal Transformer of a coupling, and its two sources of past frames."""

from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn

from engines.style.layout import CHANNELS, MEMORY_WIDTH, WINDOW

CONTEXT_WIDTH = 24
MASKED_LOGIT = -1e4
_WIDTH, _HIDDEN_WIDTH = 32, 48


class AttentionHistory(Protocol):
    """Supplies the frames that each flow step attends to."""

    def get_window(self, step_index: int, memories: Tensor) -> tuple[Tensor, Tensor]:
        """Return the memories to attend to in step `step_index`, including the current `memories`, and a bias
        for each score."""


class BatchHistory:
    """For complete windows [B, T, ...]. Frames before a window's start are treated as copies of its first
    frame."""

    def __init__(self, age_biases: Tensor, frame_count: int) -> None:
        indices = np.arange(frame_count + WINDOW - 1) - np.arange(frame_count)[:, None]
        indices = np.where((indices >= 0) & (indices < WINDOW), indices, WINDOW)
        padded = nn.functional.pad(age_biases, (0, 1), value=MASKED_LOGIT)
        first_frame, later_frames = padded[:, torch.tensor(indices)].split([WINDOW, frame_count - 1], dim=-1)
        self._biases = torch.cat([first_frame.logsumexp(dim=-1, keepdim=True), later_frames], dim=-1).unbind()

    def get_window(self, step_index: int, memories: Tensor) -> tuple[Tensor, Tensor]:
        """Return `memories` [B, T, MEMORY_WIDTH] and the step's causal bias [T, T]."""
        return memories, self._biases[step_index]


class StreamingHistory:
    """For one frame [B, 1, ...], with the rest of its window stored from previous frames."""

    def __init__(self, biases: tuple[Tensor, ...], past_windows: tuple[Tensor, ...]) -> None:
        self._biases = biases
        self.windows = list(past_windows)
        """One for each step. `get_window` appends the current frame."""

    def get_window(self, step_index: int, memories: Tensor) -> tuple[Tensor, Tensor]:
        """Append `memories` [B, 1, MEMORY_WIDTH] to the step's window, and return the window and its bias."""
        self.windows[step_index] = torch.cat([self.windows[step_index], memories], dim=1)
        return self.windows[step_index], self._biases[step_index]


class Transformer(nn.Module):
    """One encoder layer with one head.

    A frame's memory is both its key and its value, which halves the state. The linear layers have no bias.
    """

    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Linear(CHANNELS // 2 + CONTEXT_WIDTH, _WIDTH, bias=False)
        self.query_and_memory = nn.Linear(_WIDTH, 2 * MEMORY_WIDTH, bias=False)
        self.attended = nn.Linear(MEMORY_WIDTH, _WIDTH, bias=False)
        self.norm = nn.LayerNorm(_WIDTH)
        self.widen, self.narrow = (
            nn.Linear(_WIDTH, _HIDDEN_WIDTH, False),
            nn.Linear(_HIDDEN_WIDTH, _WIDTH, False),
        )
        self.head = nn.Linear(_WIDTH, CHANNELS, bias=False)
        nn.init.zeros_(self.head.weight)  # Each coupling starts as the identity.

    def forward(
        self, conditioning: Tensor, context: Tensor, history: AttentionHistory, step_index: int
    ) -> tuple[Tensor, Tensor]:
        """Return the scale (0.5 to 1.5) and the shift for one half of the channels, from the other half,
        `conditioning` [B, T, channels / 2]."""
        tokens = self.embed(torch.cat([conditioning, context], dim=-1))
        queries, memories = self.query_and_memory(tokens).split(MEMORY_WIDTH, dim=-1)
        memories, bias = history.get_window(step_index, memories)
        weights = (queries @ memories.transpose(1, 2) + bias).softmax(dim=-1)
        tokens = self.norm(tokens + self.attended(weights @ memories))
        tokens = tokens + self.narrow(self.widen(tokens).relu())
        scale, shift = self.head(tokens).split(CHANNELS // 2, dim=-1)
        return scale.sigmoid() + 0.5, shift
