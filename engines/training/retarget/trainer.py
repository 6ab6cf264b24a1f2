"""Trains the retargeting network from a seed, on generated signing or on a user's clips."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from engines.common.errors import MotionError
from engines.motion.humanoid import UPPER_BODY
from engines.retarget.contact_types import Contacts
from engines.retarget.frame_analysis import FrameAnalysis
from engines.retarget.graph import FrameGraph
from engines.retarget.loader import load_graph
from engines.training.loop import ProgressCallback, get_learning_rate_factor, run_training, seed_torch
from engines.training.retarget.cycle_losses import CycleLosses, prepare_sequences, retarget_sequences
from engines.training.retarget.dataset import RetargetDataset, SequenceBatch, TrainingClip
from engines.training.retarget.export import save_graph
from engines.training.retarget.sign_losses import SignLosses

LOSS_WEIGHTS = {
    "latent": 0.005,
    "reconstruction": 0.03,
    "adversarial": 0.002,
    "end_speed": 0.05,
    "contact": 4.0,
    "network_contact": 0.6,
    "near_pairs": 0.1,
    "body_gap": 0.08,
    "penetration": 0.8,
    "body_location": 0.02,
    "face_location": 0.15,
    "pinch": 1.0,
    "network_pinch": 1.3,
    "crossing": 0.1,
    "handshape": 0.17,
    "handshape_peak": 0.35,
    "location": 0.6,
    "timing": 0.2,
    "smoothness": 0.06,
    "lean_smoothness": 2.0,
    "finger_smoothness": 0.1,
}
SEQUENCE_COUNT, FRAME_COUNT = 16, 24
_MIN_CLIP_LENGTH = 9
_LEARNING_RATE, _FINE_TUNING_LEARNING_RATE, _DISCRIMINATOR_LEARNING_RATE = 5e-3, 1e-3, 1e-3
_WARM_UP_STEPS = 100
_STEPS_PER_BODY, _MAX_BODY_COUNT = 8, 1200


@dataclass(frozen=True)
class RetargetTrainingConfig:
    """The settings of one training run."""

    steps: int
    seed: int = 0
    clips: Sequence[TrainingClip] = ()
    """The training set. If it is empty, signing is generated."""
    initial_weights: Path | None = None
    ablated: Collection[str] = ()
    """The losses, or "attention", to omit in an ablation."""

    @property
    def fingerprint(self) -> str:
        """Identifies the run in its checkpoint."""
        frame_count = sum(len(clip.rotations) for clip in self.clips)
        return repr((self.steps, self.seed, frame_count, str(self.initial_weights), sorted(self.ablated)))


class _RetargetTrainer:
    """The `Trainer` of the retargeting network and its discriminator."""

    def __init__(self, config: RetargetTrainingConfig, device: torch.device) -> None:
        self._config = config
        if config.clips and all(len(clip.rotations) < _MIN_CLIP_LENGTH for clip in config.clips):
            max_length = max(len(clip.rotations) for clip in config.clips)
            raise MotionError(
                f"training needs clips of at least {_MIN_CLIP_LENGTH} frames; the longest has {max_length}"
            )
        seed_torch(config.seed)
        self.graph = (load_graph(config.initial_weights) if config.initial_weights else FrameGraph()).to(
            device
        )
        if "attention" in config.ablated:
            nn.init.zeros_(self.graph.network.decoder.attention.gain).requires_grad_(False)
        self._sign_losses, self._cycle = SignLosses().to(device), CycleLosses().to(device)
        self._network_parameters = [
            parameter for parameter in self.graph.network.parameters() if parameter.requires_grad
        ]
        self._smoother_parameters = list(self.graph.wrist_solver.parameters())
        self._discriminator_parameters = list(self._cycle.parameters())
        groups: list[dict[str, Any]] = [
            {"params": self._network_parameters},
            {"params": self._discriminator_parameters, "lr": _DISCRIMINATOR_LEARNING_RATE},
        ]
        self._optimizer = torch.optim.AdamW(groups, weight_decay=0.01, fused=True)
        self._smoother_optimizer = torch.optim.AdamW(self._smoother_parameters, weight_decay=0.01, fused=True)
        self.components: dict[str, Any] = {
            "graph": nn.ModuleDict({"network": self.graph.network}),
            "smoothers": self.graph.wrist_solver,
            "smoother_optimizer": self._smoother_optimizer,
            "cycle": self._cycle,
            "optimizer": self._optimizer,
        }
        rng = np.random.default_rng(config.seed)
        generated_clips = [
            TrainingClip.generate_random(rng)
            for _ in range(np.clip(config.steps // _STEPS_PER_BODY, 4, _MAX_BODY_COUNT))
        ]
        user_clips = [clip for clip in config.clips if len(clip.rotations) >= _MIN_CLIP_LENGTH]
        self._dataset = RetargetDataset(
            user_clips or generated_clips,
            [*generated_clips, *user_clips[: len(generated_clips) // 4]],
            device,
        )

    def run_step(self, step: int) -> dict[str, Tensor]:
        """Run the optimisation step with index `step`, and return its losses by name."""
        config = self._config
        factor = get_learning_rate_factor(step, config.steps, _WARM_UP_STEPS)
        for optimizer in (optimizers := (self._optimizer, self._smoother_optimizer)):
            optimizer.zero_grad()
            optimizer.param_groups[0]["lr"] = factor * (
                _FINE_TUNING_LEARNING_RATE if config.initial_weights else _LEARNING_RATE
            )
        signers, avatars = self._dataset.sample_batch(
            SEQUENCE_COUNT, FRAME_COUNT, np.random.default_rng([config.seed, step])
        )
        results, pair = retarget_sequences(self.graph, signers, avatars.shapes)
        terms, discriminator_loss = self._cycle(self.graph, results, signers, avatars)
        terms |= self._sign_losses(results, pair, signers, self._detect_true_contacts(signers, avatars))
        loss = torch.stack(
            [LOSS_WEIGHTS[name] * terms[name] for name in terms if name not in config.ablated]
        ).sum()
        parameters = self._network_parameters + self._smoother_parameters
        loss.backward(inputs=parameters)
        discriminator_loss.backward(inputs=self._discriminator_parameters)
        if nn.utils.clip_grad_norm_(parameters, 0.3).isfinite():
            for optimizer in optimizers:
                optimizer.step()
        return {"loss": loss.detach()} | {name: term.detach() for name, term in terms.items()}

    @torch.no_grad()
    def _detect_true_contacts(self, signers: SequenceBatch, avatars: SequenceBatch) -> Contacts:
        pair = prepare_sequences(self.graph, signers.shapes, avatars.shapes, FRAME_COUNT)
        upper_body = signers.rotations.flatten(0, 1)[:, : len(UPPER_BODY)]
        analysis: FrameAnalysis = self.graph.analyzer(upper_body, upper_body, pair)
        return analysis.contacts

    def save_weights(self, weights: Path) -> None:
        """Write the file `weights`, and its ONNX graphs beside it."""
        save_graph(self.graph, weights)


def train_retargeting(
    weights: Path, config: RetargetTrainingConfig, report_progress: ProgressCallback
) -> None:
    """Train as `config` specifies, and write the file `weights` and its graphs."""
    trainer = _RetargetTrainer(config, torch.device("cuda" if torch.cuda.is_available() else "cpu"))
    run_training(trainer, weights, config.steps, config.fingerprint, report_progress)
