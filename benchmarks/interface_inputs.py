"""Generates the small and large inputs of `benchmarks.interfaces`."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import cycle, islice
from pathlib import Path
from string import ascii_uppercase
from typing import NamedTuple

import numpy as np

import signcast
from benchmarks.landmark_noise import project_landmarks
from benchmarks.landmarks import encode_frames, select_frames
from engines.character import GENERATED_AVATAR_PATH
from engines.evaluation.metrics import JointTrajectories
from engines.face.names import ARKIT
from engines.procedural.bodies import SIGNER, build_rig
from engines.procedural.signing import generate_clip

FPS, LANDMARK_FPS = 60, 30
_SIGN_COUNT, _SIGN_FRAME_COUNT = 10, 60


class InputSize(NamedTuple):
    """The length of each kind of input."""

    file_seconds: int
    queued_seconds: int
    live_seconds: int
    gloss_count: int
    letter_count: int
    lexicon_count: int


SMALL, LARGE = InputSize(2, 2, 1, 2, 3, 10), InputSize(60, 30, 4, 50, 100, 100)

type Operation = Callable[[], object]


class InterfaceCase(NamedTuple):
    """One `feature` through one `interface`. `operation` does it once, on an input of `size`."""

    feature: str
    interface: str
    size: str
    operation: Operation
    is_real_time: bool = False


def list_glosses(count: int) -> list[str]:
    """Return a sentence of `count` glosses, which every generated lexicon has."""
    return [f"S{index % _SIGN_COUNT}" for index in range(count)]


@dataclass(frozen=True)
class Inputs:
    """The inputs of one `size`, with their files in `directory`."""

    size: InputSize
    directory: Path
    signing: signcast.Clip

    @classmethod
    def generate(cls, size: InputSize, directory: Path) -> Inputs:
        """Write `body.bvh`, `face.signcast`, the avatar and the lexicon to the new `directory`."""
        inputs = cls(size, directory, generate_clip(build_rig(SIGNER), seed=1, sign_count=12, fps=FPS))
        inputs.lexicon_directory.mkdir(parents=True)
        signcast.save(inputs.build_clip(size.file_seconds), directory / "body.bvh")
        signcast.save(inputs.build_clip(size.file_seconds, has_face=True), directory / "face.signcast")
        avatar = signcast.load(GENERATED_AVATAR_PATH).rig
        signcast.save(signcast.retarget(inputs.build_clip(size.file_seconds), avatar), inputs.avatar_path)
        for index in range(size.lexicon_count):
            path = inputs.lexicon_directory / f"S{index}.bvh"
            if index < _SIGN_COUNT:
                start = index * _SIGN_FRAME_COUNT // 2
                signcast.save(select_frames(inputs.signing, slice(start, start + _SIGN_FRAME_COUNT)), path)
            else:
                os.link(path.with_stem(f"S{index % _SIGN_COUNT}"), path)
        return inputs

    @property
    def name(self) -> str:
        """The name of these inputs' avatar and VMC stream."""
        return self.directory.name

    @property
    def avatar_path(self) -> Path:
        """The generated avatar. An animation sets the size of its file."""
        return self.directory / f"{self.name}.glb"

    @property
    def lexicon_directory(self) -> Path:
        """A directory of `size.lexicon_count` clips."""
        return self.directory / "signs"

    @property
    def spelled_glosses(self) -> list[str]:
        """One fingerspelled word of `size.letter_count` letters."""
        return ["fs-" + "".join(islice(cycle(ascii_uppercase), self.size.letter_count))]

    def build_clip(self, seconds: int, has_face: bool = False) -> signcast.Clip:
        """Return `signing`, looped to `seconds`. `has_face` adds ARKit's 52 curves."""
        frames = np.arange(seconds * FPS)
        indices = frames % len(self.signing)
        face = {name: np.sin(frames / 20 + phase) ** 2 for phase, name in enumerate(ARKIT) if has_face}
        rotations, root = self.signing.rotations[indices], self.signing.root[indices]
        return replace(self.signing, rotations=rotations, root=root, face=face)

    def encode_landmarks(self) -> list[bytes]:
        """Return `size.live_seconds` of JSON landmark frames, at `LANDMARK_FPS`."""
        clip = select_frames(self.build_clip(self.size.live_seconds), slice(0, None, FPS // LANDMARK_FPS))
        landmarks = project_landmarks(JointTrajectories(clip), LANDMARK_FPS, np.random.default_rng(1))
        return [*encode_frames(landmarks, LANDMARK_FPS)]
