"""The training loop of both networks: seeding, the learning rate schedule, checkpoints and progress."""

import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

import torch
from torch import Tensor

from engines.common.file_io import write_atomically

ProgressCallback = Callable[[int, float, dict[str, float]], None]
"""Receives the completed step count, the remaining seconds, and each loss's recent mean."""
CHECKPOINT_INTERVAL_STEPS = 100


class Trainer(Protocol):
    """One network, with its optimiser and its data."""

    components: dict[str, Any]
    """The objects whose `state_dict` is saved, by checkpoint key."""

    def run_step(self, step: int) -> dict[str, Tensor]:
        """Run the optimisation step with index `step`, and return its losses by name."""

    def save_weights(self, weights: Path) -> None:
        """Write the file `weights`, and its ONNX graphs beside it."""


def seed_torch(seed: int) -> None:
    """Seed PyTorch with `seed`, and configure it for reproducible results."""
    torch.manual_seed(seed)
    torch.set_num_threads(1)  # Otherwise the rounding of sums, and so the weights, depend on the core count.
    torch.backends.mkldnn.set_flags(False)  # Its overhead exceeds the cost of products this small.


def get_learning_rate_factor(step: int, step_count: int, warm_up_steps: int) -> float:
    """Return the factor (0 to 1) at `step` of `step_count`: a linear warm-up over `warm_up_steps`, then a
    cosine decay."""
    return min((step + 1) / warm_up_steps, (1 + math.cos(math.pi * step / step_count)) / 2)


def run_training(
    trainer: Trainer, weights: Path, step_count: int, fingerprint: str, report_progress: ProgressCallback
) -> None:
    """Train for `step_count` steps, and write `weights`. An interrupted run with the same `fingerprint`
    resumes from its checkpoint."""
    checkpoint, initial_step = weights.with_suffix(".checkpoint"), 0
    saved_state = torch.load(checkpoint, "cpu", weights_only=True) if checkpoint.exists() else {}
    if saved_state.get("recipe") == fingerprint:
        initial_step = saved_state["step"]
        for name in trainer.components.keys() & saved_state.keys():  # An earlier release had fewer.
            trainer.components[name].load_state_dict(saved_state[name])
    start_time, recent_losses = time.perf_counter(), []
    for completed_steps in range(initial_step + 1, step_count + 1):
        recent_losses.append(trainer.run_step(completed_steps - 1))
        if completed_steps % CHECKPOINT_INTERVAL_STEPS == 0 or completed_steps == step_count:
            state = {name: component.state_dict() for name, component in trainer.components.items()}
            with write_atomically(checkpoint) as temporary_path:
                torch.save(state | {"recipe": fingerprint, "step": completed_steps}, temporary_path)
            remaining_seconds = (
                (time.perf_counter() - start_time)
                / (completed_steps - initial_step)
                * (step_count - completed_steps)
            )
            means = {
                name: float(sum(terms[name] for terms in recent_losses)) / len(recent_losses)
                for name in recent_losses[0]
            }
            report_progress(completed_steps, remaining_seconds, means)
            recent_losses = []
    trainer.save_weights(weights)
    checkpoint.unlink(missing_ok=True)
