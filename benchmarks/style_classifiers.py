"""Classifiers that label a clip from its upper body. They are trained on real clips only."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from engines.common.types import Array
from engines.motion import humanoid
from engines.motion import quaternion as quat
from engines.style.encoding import resample_canonical_rotations
from engines.style.layout import WINDOW
from signcast import Clip

_STRIDE, _WIDTH, _FEATURE_COUNT, _STEP_COUNT, _BATCH_SIZE = 8, 48, 16, 400, 48
_SEED_COUNT = 3
_BONES = humanoid.get_indices(
    [*humanoid.SPINE, *(bone for side in humanoid.SIDES for bone in humanoid.list_arm_bones(side))]
)
_HAS_AXES = {"Hand": (False, False), "Arm": (True, False), "Shoulder": (True, False)}
_HAS_AXES |= {"hips": (True, True), "head": (True, True), "": (False, True)}
VIEWS = {
    "positions": np.array(
        [
            next(axes for end, axes in _HAS_AXES.items() if humanoid.BONES[bone].endswith(end))
            for bone in _BONES
        ]
    ),
    "orientations": np.ones((len(_BONES), 2), bool),
}
"""Which of each bone's X and Y axes a classifier sees. "positions" has those that position the joints, up to
the wrists, and the head. "orientations" adds the palms, and each bone's twist, which partly depends on the
rig."""


def extract_windows(clip: Clip, view: str) -> Tensor:
    """Return overlapping windows [N, inputs, WINDOW] of the axes in `VIEWS[view]`.

    Canonical rotations have no bone lengths, and the hips' heading is removed, so that neither a body's
    proportions nor the direction in which it was captured identifies a clip.
    """
    rotations = resample_canonical_rotations(clip)
    heading = quat.normalize(rotations[:, :1] * [0, 1, 0, 1])
    bones = quat.multiply(quat.inverse(heading), rotations[:, _BONES])
    inputs = quat.rotate(bones[:, :, None], np.eye(3)[:2])[:, VIEWS[view]].reshape(len(bones), -1)
    starts = np.arange(0, max(len(inputs) - WINDOW, 0) + 1, _STRIDE)
    frames = np.minimum(starts[:, None] + np.arange(WINDOW), len(inputs) - 1)
    return torch.tensor(inputs[frames].swapaxes(1, 2), dtype=torch.float32)


def _train_network(windows_by_label: Sequence[Tensor], seed: int) -> nn.Module:
    """Return a temporal convolutional network, trained with every label equally likely."""
    torch.manual_seed(seed)
    network = nn.Sequential(
        *(nn.Conv1d(windows_by_label[0].shape[1], _WIDTH, 4, stride=2), nn.ReLU()),
        *(nn.Conv1d(_WIDTH, _WIDTH, 5, stride=2), nn.ReLU()),
        *(nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(_WIDTH, _FEATURE_COUNT), nn.Tanh()),
        nn.Linear(_FEATURE_COUNT, len(windows_by_label)),
    )
    optimizer, rng = torch.optim.AdamW(network.parameters(), 2e-3), np.random.default_rng(seed)
    for _ in range(_STEP_COUNT):
        labels = torch.randint(len(windows_by_label), (_BATCH_SIZE,))
        choices = (windows_by_label[label] for label in labels.tolist())
        batch = torch.stack([windows[rng.integers(len(windows))] for windows in choices])
        optimizer.zero_grad()
        nn.functional.cross_entropy(network(batch), labels).backward()
        optimizer.step()
    return network


class _ViewClassifier:
    """One network for each of several seeds, trained on `clips` and their `labels`, which count from 0."""

    def __init__(self, clips: Sequence[Clip], labels: Sequence[int], view: str) -> None:
        self._extract_windows = partial(extract_windows, view=view)
        windows = [*map(self._extract_windows, clips)]
        self._mean = torch.cat(windows).mean(dim=(0, 2))[:, None]
        windows_by_label = [
            torch.cat([windows[index] for index in np.flatnonzero(np.equal(labels, label))]) - self._mean
            for label in range(max(labels) + 1)
        ]
        self._networks = [_train_network(windows_by_label, seed) for seed in range(_SEED_COUNT)]

    @torch.no_grad()
    def measure_accuracy(self, clips: Sequence[Clip], labels: Sequence[int]) -> float:
        """Return the percentage of `clips` that get their entry in `labels`, as the mean over the seeds."""
        matches = [
            int(network(windows - self._mean).softmax(dim=-1).mean(dim=0).argmax()) == label
            for windows, label in zip(map(self._extract_windows, clips), labels, strict=True)
            for network in self._networks
        ]
        return 100 * float(np.mean(matches))


class MotionClassifier:
    """Classifiers for each of `VIEWS`, trained on `clips` and their `labels`, which count from 0."""

    def __init__(self, clips: Sequence[Clip], labels: Sequence[int]) -> None:
        self._classifiers = [_ViewClassifier(clips, labels, view) for view in VIEWS]

    def measure_accuracies(self, clips: Sequence[Clip], labels: Sequence[int]) -> Array:
        """Return for each view the percentage of `clips` that get their entry in `labels`."""
        return np.array([classifier.measure_accuracy(clips, labels) for classifier in self._classifiers])


def format_accuracies(accuracies: Array) -> str:
    """Return a table cell for the result of `measure_accuracies`: by positions, then by orientations."""
    return "{:.0f} ({:.0f})".format(*accuracies)
