"""Trains the flow from a seed, on generated motion or on a user's clips."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from engines.common.errors import MotionError
from engines.common.types import Array
from engines.style.layout import FPS, WINDOW
from engines.style.loader import load_network
from engines.style.network import StyleNetwork
from engines.training.loop import ProgressCallback, get_learning_rate_factor, run_training, seed_torch
from engines.training.style.dataset import StyleDataset, generate_training_motion
from engines.training.style.export import save_network
from engines.training.style.losses import LOSS_WEIGHTS, compute_losses

_BATCH_SIZE, _INITIALIZATION_BATCH_SIZE = 7, 128
_LEARNING_RATE, _FINE_TUNING_LEARNING_RATE = 3e-3, 2e-3
# A convolution's update affects every channel, and the priors' log durations start far from their optimum.
_LEARNING_RATE_FACTORS = {"convolution": 0.05, "normalisation": 0.1, "head": 0.25, "log_doubt_seconds": 8.0}
_FACTOR_KEY = "share"  # Stored in the optimiser's parameter groups in users' checkpoints.
_WARM_UP_STEPS = 50
_STEPS_PER_CLIP, _MAX_CLIP_COUNT = 4, 600


@dataclass(frozen=True)
class StyleTrainingConfig:
    """The settings of one training run."""

    steps: int
    seed: int = 0
    clips: Sequence[Array] = ()
    """The training set, from `resample_canonical_rotations`. If it is empty, motion is generated."""
    initial_weights: Path | None = None

    @property
    def fingerprint(self) -> str:
        """Identifies the run in its checkpoint."""
        return repr(("style", self.steps, self.seed, sum(map(len, self.clips)), str(self.initial_weights)))


class _StyleTrainer:
    """The `Trainer` of the style network."""

    def __init__(self, config: StyleTrainingConfig) -> None:
        self._config = config
        clips = [clip for clip in config.clips if len(clip) >= WINDOW]
        if config.clips and not clips:
            raise MotionError(
                f"training needs clips of at least {WINDOW / FPS:.1f} seconds; "
                f"the longest has {max(map(len, config.clips)) / FPS:.2f}"
            )
        seed_torch(config.seed)
        self.network = load_network(config.initial_weights) if config.initial_weights else StyleNetwork()
        rng = np.random.default_rng(config.seed)
        clip_count = np.clip(config.steps // _STEPS_PER_CLIP, 4, _MAX_CLIP_COUNT)
        self._dataset = StyleDataset(
            clips or [generate_training_motion(rng) for _ in range(clip_count)], self.network
        )
        if not config.initial_weights:
            self.network.initialize_parameters(
                self._dataset.sample_batch(_INITIALIZATION_BATCH_SIZE, rng).perturbed
            )
        groups: dict[float, list[Tensor]] = {}
        for name, parameter in self.network.named_parameters():
            factor = next(
                (factor for substring, factor in _LEARNING_RATE_FACTORS.items() if substring in name), 1.0
            )
            groups.setdefault(factor, []).append(parameter)
        self._optimizer = torch.optim.Adam(
            [{"params": group, _FACTOR_KEY: factor} for factor, group in groups.items()], fused=True
        )
        self.components: dict[str, Any] = {"network": self.network, "optimizer": self._optimizer}

    def run_step(self, step: int) -> dict[str, Tensor]:
        """Run the optimisation step with index `step`, and return its losses by name."""
        config = self._config
        schedule_factor = get_learning_rate_factor(step, config.steps, _WARM_UP_STEPS)
        for group in self._optimizer.param_groups:
            group["lr"] = (
                schedule_factor
                * group[_FACTOR_KEY]
                * (_FINE_TUNING_LEARNING_RATE if config.initial_weights else _LEARNING_RATE)
            )
        terms = compute_losses(
            self.network, self._dataset.sample_batch(_BATCH_SIZE, np.random.default_rng([config.seed, step]))
        )
        loss = torch.stack([LOSS_WEIGHTS[name] * term for name, term in terms.items()]).sum()
        self._optimizer.zero_grad()
        loss.backward()
        if nn.utils.clip_grad_norm_(self.network.parameters(), 1.0, foreach=True).isfinite():
            self._optimizer.step()
        return {"loss": loss.detach()} | {name: term.detach() for name, term in terms.items()}

    def save_weights(self, weights: Path) -> None:
        """Write the file `weights`, and its ONNX graphs beside it."""
        save_network(self.network, weights)


def train_style(weights: Path, config: StyleTrainingConfig, report_progress: ProgressCallback) -> None:
    """Train as `config` specifies, and write the file `weights` and its graphs."""
    trainer = _StyleTrainer(config)
    run_training(trainer, weights, config.steps, config.fingerprint, report_progress)
