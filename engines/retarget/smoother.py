"""A causal low-pass filter whose bandwidth a small network sets for each signal, in each frame.

Each signal x, a 3-vector, passes through three first-order stages:

    y1 += a (x - y1);  y2 += a (y1 - y2);  y3 += a (y2 - y3);  a = ω / (ω + frame rate)
    output = y3 + lead (y2 - y3)

Each stage is a convex combination, so the filter is stable for any sequence of ω, and a constant input gives
exactly that output. The network sees only lengths and dot products, so the result rotates with the signer.
Both hands share its weights.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu

from engines.geometry.tensor_ops import create_constant, split_frames

_STAGE_COUNT, _WIDTH = 3, 40
_MAX_LEAD = 3.0  # At this lead, the output follows a constant velocity with no lag.
_MIN_BANDWIDTH, _MAX_BANDWIDTH = 6.0, 1500.0  # ω, in radians per second.
_LOG_BANDWIDTH_RANGE = math.log(_MAX_BANDWIDTH / _MIN_BANDWIDTH)
_TYPICAL_RATE, _SPEED_SECONDS = 40.0, 0.1
_LENGTH_FLOOR = 0.004  # In hand lengths: the network does not distinguish shorter vectors.


class AdaptiveSmoother(nn.Module):
    """Filters rows of signals for each hand, and one more row of controls that the network predicts.

    Args:
        bandwidths: the initial ω of each row of signals, and then of the controls.
        cue_count: the number of scalars that describe each hand's situation.
        initial_controls: the initial logits of the controls.
    """

    def __init__(
        self, bandwidths: Sequence[float], cue_count: int, initial_controls: Sequence[float]
    ) -> None:
        super().__init__()
        row_count, signal_count = len(bandwidths), len(bandwidths) - 1
        self._signal_count = signal_count
        repeat_rows = np.repeat(np.eye(row_count), [3] * signal_count + [len(initial_controls)], axis=1)
        self._state_sizes = [repeat_rows.shape[1]] * _STAGE_COUNT + [cue_count]
        self.state_width = sum(self._state_sizes)
        """The state is [B, 2, state_width]. Any finite values are a valid initial state."""
        self.sum_components = create_constant(np.kron(np.eye(6 * signal_count), np.ones((3, 1))))
        self.swap_hands = create_constant(1 - np.eye(2))
        self.first = nn.Linear(2 * cue_count + 1 + 6 * signal_count, _WIDTH)
        self.second = nn.Linear(2 * _WIDTH, _WIDTH)
        self.to_outputs = nn.Linear(_WIDTH, 2 * row_count + len(initial_controls))
        self._output_sizes = [row_count, row_count, len(initial_controls)]
        self.repeat_rows = create_constant(repeat_rows)
        # The controls stay between 0 and 1 only if they have no lead.
        self.to_leads = create_constant(repeat_rows * np.c_[[_MAX_LEAD] * signal_count + [0]])
        fractions = np.log(np.divide(bandwidths, _MIN_BANDWIDTH)) / _LOG_BANDWIDTH_RANGE
        biases = np.r_[np.log(fractions / (1 - fractions)), np.zeros(row_count), initial_controls]
        nn.init.zeros_(self.to_outputs.weight)
        self.to_outputs.bias.data = torch.tensor(biases, dtype=torch.float32)

    def forward(
        self, signals: Tensor, cues: Tensor, floors: Tensor, rate: Tensor, state: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the filtered signals followed by the controls, [frames * B, 2, ...], and the next state.

        Args:
            signals: [frames * B, 2, 3 * signal rows], the earliest frame first.
            cues: [frames * B, 2, cue_count], of about unit size.
            floors: [frames * B, 2, controls], each control's least value, from 0 to 1.
            rate: [frames * B, 1, 1] in Hz. A first frame has 0, and passes through unfiltered.
            state: [B, 2, state_width].
        """
        outputs = []
        for frame in split_frames(state, signals, cues, floors, rate):
            output, state = self._filter_frame(*frame, state=state)
            outputs.append(output)
        return torch.cat(outputs), state

    def _filter_frame(self, *frame: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        signals, cues, floors, rate = frame
        *stages, previous_cues = state.split(self._state_sizes, dim=-1)
        speeds = ((cues - previous_cues) * (rate * _SPEED_SECONDS)).tanh()
        interval = (_TYPICAL_RATE / (_TYPICAL_RATE + rate)).expand(-1, 2, -1)
        features = torch.cat([cues, speeds, interval, self._describe_history(signals, stages, rate)], dim=-1)
        hidden = leaky_relu(self.first(features), 0.1)
        hidden = leaky_relu(self.second(torch.cat([hidden, self.swap_hands @ hidden], dim=-1)), 0.1)
        bandwidths, leads, controls = self.to_outputs(hidden).sigmoid().split(self._output_sizes, dim=-1)
        bandwidths = (bandwidths * _LOG_BANDWIDTH_RANGE).exp() * _MIN_BANDWIDTH
        retention = (rate / (bandwidths + rate)) @ self.repeat_rows
        values = torch.cat([signals, floors + (1 - floors) * controls], dim=-1)
        for index, stage in enumerate(stages):
            stages[index] = values = values + (stage - values) * retention
        output = values + (stages[-2] - values) * (leads @ self.to_leads)
        return output, torch.cat([*stages, cues], dim=-1)

    def _describe_history(self, signals: Tensor, stages: list[Tensor], rate: Tensor) -> Tensor:
        """Return [B, 2, 6 * signal rows]: the sizes of each signal, its change, its lag and its velocity, and
        the cosines of the lag with the signal and with the velocity."""
        first, second, third = (stage[..., : 3 * self._signal_count] for stage in stages)
        history = torch.cat([signals - third, second - third, signals - first], dim=-1) * rate.clamp(max=1.0)
        lag, velocity, _ = history.chunk(3, dim=-1)
        products = torch.cat([history * history, signals * signals, lag * signals, lag * velocity], dim=-1)
        squares, dots = (products @ self.sum_components).split(
            [4 * self._signal_count, 2 * self._signal_count], dim=-1
        )
        lengths = (squares + _LENGTH_FLOOR**2).sqrt()
        lag_length, speed, _, size = lengths.chunk(4, dim=-1)
        cosines = dots / torch.cat([lag_length * size, lag_length * speed], dim=-1)
        return torch.cat([lengths.log() * 0.7 + 2.5, cosines], dim=-1)
