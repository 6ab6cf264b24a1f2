"""Signing on many bodies, sampled as short sequences, each with an unrelated body to retarget to."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from engines.common.types import Array
from engines.geometry.skin_shape import build_graph_shapes, build_rig_shapes
from engines.motion import humanoid
from engines.motion import quaternion as quat
from engines.motion.adapter import HumanoidAdapter
from engines.motion.body import Body
from engines.motion.clip import Clip, Pose
from engines.motion.humanoid import SIDES
from engines.motion.limbs import AVERAGE_LIMBS
from engines.motion.surface import estimate_surface
from engines.procedural.bodies import generate_random_limbs, generate_random_rig, generate_random_surface
from engines.procedural.variations import generate_varied_signing

_FRAME_RATES = (24, 30, 60, 90)
_FRAME_RATE_PROBABILITIES = (0.35, 0.15, 0.45, 0.05)
_STYLISED_PROBABILITY, _UNSKINNED_PROBABILITY = 0.25, 0.4
_STYLISED_SIGNER_WEIGHT = 0.1
_GENERATED_SIGN_COUNT = 5
_WRISTS, _SHOULDERS = (humanoid.get_indices([side + end for side in SIDES]) for end in ("Hand", "UpperArm"))


class TrainingClip(NamedTuple):
    """One clip and its signer's body."""

    rotations: Array
    """[T, bones, 4], canonical."""
    fps: float
    shape: tuple[Array, ...]
    """From `build_graph_shapes`."""
    observed_shape: tuple[Array, ...]
    """The signer as the graph sees it: `shape`, or its estimate for a source that has no skin."""
    motion_scales: tuple[float, float]
    """The RMS first and third differences of the wrists' positions, in arm lengths."""
    sampling_weight: float
    """The relative probability that it is drawn as a signer."""

    @classmethod
    def from_clip(cls, clip: Clip) -> TrainingClip:
        """Convert `clip`, with a sampling weight proportional to its frame count."""
        rotations = HumanoidAdapter(clip.rig).to_humanoid(Pose(clip.rotations, clip.root)).rotations
        shape, scales = build_rig_shapes(clip.rig), _measure_motion_scales(clip.rig.body, rotations)
        return cls(rotations.astype(np.float32), clip.fps, shape, shape, scales, len(clip))

    @classmethod
    def generate_random(cls, rng: np.random.Generator) -> TrainingClip:
        """Generate signing on a random body, at a random frame rate."""
        stylised = rng.random() < _STYLISED_PROBABILITY
        body = generate_random_rig(rng, stylised).body
        fps = rng.choice(_FRAME_RATES, p=_FRAME_RATE_PROBABILITIES)
        surface = generate_random_surface(body, rng, stylised)
        rotations = generate_varied_signing(body, surface, rng, _GENERATED_SIGN_COUNT, fps)
        observed_shape = shape = build_graph_shapes(body, surface, generate_random_limbs(rng, stylised), True)
        if not stylised and rng.random() < _UNSKINNED_PROBABILITY:
            observed_shape = build_graph_shapes(body, estimate_surface(body), AVERAGE_LIMBS, False)
        scales, weight = _measure_motion_scales(body, rotations), _STYLISED_SIGNER_WEIGHT if stylised else 1
        return cls(rotations.astype(np.float32), fps, shape, observed_shape, scales, weight)


def _measure_motion_scales(body: Body, rotations: Array) -> tuple[float, float]:
    positions = body.compute_positions(rotations) / body.arm_length
    wrists = positions[:, _WRISTS] - positions[:, _SHOULDERS].mean(axis=1, keepdims=True)
    speed, jerk = (np.linalg.norm(np.diff(wrists, n, axis=0)) / (2 * len(wrists)) ** 0.5 for n in (1, 3))
    return float(speed) + 1e-4, float(jerk) + 1e-5


class SequenceBatch(NamedTuple):
    """Sequences of consecutive frames, all of the same length. The fields are `TrainingClip`'s."""

    rotations: Tensor
    """[frames, sequences, bones, 4]"""
    fps: Tensor
    """[sequences]"""
    shapes: list[Tensor]
    """Each has a row for each sequence, as do `observed_shapes`."""
    observed_shapes: list[Tensor]
    motion_scales: Tensor
    """[sequences, 2]"""

    def select_first(self, frame_count: int, count: int) -> SequenceBatch:
        """Return the first `frame_count` frames of the first `count` sequences."""
        shapes, observed = (
            [field[:count] for field in fields] for fields in (self.shapes, self.observed_shapes)
        )
        rotations = self.rotations[:frame_count, :count]
        return SequenceBatch(rotations, self.fps[:count], shapes, observed, self.motion_scales[:count])


class RetargetDataset:
    """Samples sequences from the clips `signers` and `avatars`, as tensors on `device`."""

    def __init__(
        self, signers: Sequence[TrainingClip], avatars: Sequence[TrainingClip], device: torch.device
    ) -> None:
        self._signers, self._avatars, self._device = signers, avatars, device
        sampling_weight = np.array([clip.sampling_weight for clip in signers], float)
        self._probabilities = sampling_weight / sampling_weight.sum()

    def sample_batch(
        self, sequence_count: int, frame_count: int, rng: np.random.Generator
    ) -> tuple[SequenceBatch, SequenceBatch]:
        """Return `sequence_count` signers and avatars, of `frame_count` frames. An avatar's motion is the
        discriminator's real example."""
        signers = [
            self._signers[i]
            for i in rng.choice(len(self._signers), sequence_count, p=self._probabilities).tolist()
        ]
        avatars = [self._avatars[i] for i in rng.integers(len(self._avatars), size=sequence_count).tolist()]
        return self._extract_sequences(signers, frame_count, rng), self._extract_sequences(
            avatars, frame_count, rng
        )

    def _extract_sequences(
        self, clips: list[TrainingClip], frame_count: int, rng: np.random.Generator
    ) -> SequenceBatch:
        starts = [rng.integers(max(len(clip.rotations) - frame_count, 0) + 1) for clip in clips]
        # A short clip holds its last frame.
        rotations = np.stack(
            [
                clip.rotations.take(range(start, start + frame_count), axis=0, mode="clip")
                for clip, start in zip(clips, starts, strict=True)
            ],
            axis=1,
        )
        headings = quat.from_axis_angle(quat.Y, rng.uniform(0, 2 * np.pi, (len(clips), 1)))
        to_tensor = partial(torch.tensor, dtype=torch.float32, device=self._device)
        _, fps, shapes, observed_shapes, scales, _ = zip(*clips, strict=True)
        fields, observed_fields = (
            [to_tensor(np.concatenate(field)) for field in zip(*bodies, strict=True)]
            for bodies in (shapes, observed_shapes)
        )
        rotated = to_tensor(quat.multiply(headings, rotations))
        return SequenceBatch(rotated, to_tensor(fps), fields, observed_fields, to_tensor(scales))
