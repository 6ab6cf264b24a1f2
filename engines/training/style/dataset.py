"""Clips as channels, sampled as windows with synthetic style perturbations."""

from collections.abc import Sequence

import numpy as np
import torch

from engines.common.types import Array
from engines.procedural.bodies import generate_random_rig
from engines.style import posture
from engines.style.adain import build_mirror_matrix
from engines.style.layout import CHANNELS, WINDOW, build_channel_values, compute_style_statistics
from engines.style.network import StyleNetwork
from engines.training.style.losses import StyleBatch

# The deviations of a perturbation: each channel's shift in radians, and the log gain of its movement.
_SHIFTS = build_channel_values({"hips": 0.035, "Hand": 0.075, "Leg": 0.05, "Foot": 0.05}, default=0.05)
_LOG_GAIN = 0.3
_STRIDES = (1, 2, 4, 6, 8)  # Running statistics span seconds, which is longer than a window at stride 1.


def generate_training_motion(rng: np.random.Generator) -> Array:
    """Return canonical rotations [T, bones, 4] of signing or gestures, by a random body in a random
    posture."""
    rig = generate_random_rig(rng)
    hands = (
        posture.generate_signing_hands(rig, rng, sign_count=8)
        if rng.random() < 0.4
        else posture.generate_gesture_hands(rng, gesture_count=5)
    )
    return posture.generate_body_motion(rig, hands, posture.PostureParameters.draw_random(rng), rng).astype(
        np.float32
    )


class StyleDataset:
    """Samples training batches from clips and their mirror images."""

    @torch.no_grad()
    def __init__(self, clips: Sequence[Array], network: StyleNetwork) -> None:
        """Each of `clips` is canonical rotations [T, bones, 4], with T of at least `WINDOW`."""
        self._clips: list[Array] = []
        styles, mirror = [], torch.tensor(build_mirror_matrix(), dtype=torch.float32)
        for clip in clips:
            original, _ = network.compute_forms(torch.tensor(clip)[None])
            for channels in (original, original @ mirror):
                positions = network.compute_positions(channels)
                gates, *_ = network.adain.compute_moments(channels, positions)
                moments = network.adain.compute_reference_moments(channels, positions)
                styles.append(
                    torch.cat(compute_style_statistics(*(moment.mean(dim=1) for moment in moments))).numpy()
                )
                self._clips.append(torch.cat([channels, gates], dim=-1)[0].numpy())
        self._means, _, self._confidence = np.array(styles).swapaxes(0, 1)[:, :, None]

    def sample_batch(self, count: int, rng: np.random.Generator) -> StyleBatch:
        """Return a batch of `count` examples."""
        source_indices, unrelated_indices, target_indices = rng.integers(len(self._clips), size=(3, count))
        windows, strides = zip(
            *(_sample_window(self._clips[index], rng) for index in (*source_indices, *unrelated_indices)),
            strict=True,
        )
        channels, gates = np.split(np.array(windows), [CHANNELS], axis=-1)
        original, unrelated = np.split(channels, 2)
        reference = np.array([_sample_stratified(self._clips[index], rng) for index in source_indices])[
            ..., :CHANNELS
        ]
        # The perturbation moves toward another clip's mean pose, and scales the movement about the mean.
        mean_offsets = (
            (self._means[target_indices] - self._means[source_indices])
            * self._confidence[target_indices]
            * self._confidence[source_indices]
        )
        gains = np.exp(rng.normal(0, _LOG_GAIN, (count, 1, 1)))
        changes = mean_offsets * rng.uniform(0.7, 1, (count, 1, 1))
        changes = changes + (gains - 1) * (np.tile(original, 2) - self._means[source_indices])
        perturbed = original + np.add(*np.split(changes * gates[:count], 2, axis=-1))
        shared_shift, *separate_shifts = _SHIFTS * rng.normal(size=(3, count, 1, CHANNELS))
        parts = (
            original + shared_shift,
            perturbed + separate_shifts[0],
            reference + shared_shift,
            unrelated + separate_shifts[1],
        )
        return StyleBatch._make(
            torch.tensor(part, dtype=torch.float32) for part in (*parts, np.reshape(strides, (-1, 1, 1)))
        )


def _sample_window(clip: Array, rng: np.random.Generator) -> tuple[Array, int]:
    """Return a random window of `clip`, and its stride in frames."""
    stride = min(rng.choice(_STRIDES), len(clip) // WINDOW)
    start = rng.integers(len(clip) - (WINDOW - 1) * stride)
    return clip[start::stride][:WINDOW], stride


def _sample_stratified(clip: Array, rng: np.random.Generator) -> Array:
    """Return `WINDOW` frames, evenly spaced over all of `clip`."""
    return clip[((np.arange(WINDOW) + rng.random()) * len(clip) / WINDOW).astype(int)]
