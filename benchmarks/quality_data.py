"""The public rigs and corpora of docs/quality.md, by their paths in the data directory."""

from pathlib import Path

import numpy as np

import signcast
from engines.motion import quaternion as quat
from signcast import Clip, Rig

ORDINARY_RIGS = {
    "male": "mesh2motion/human-male.glb",
    "female": "mesh2motion/human-female.glb",
    "sintel": "mesh2motion/human-sintel.glb",
    "VALID": "valid/Asian_F_1_Casual.glb",
}
STYLISED_RIGS = {"bunny": "mesh2motion/human-bunny.glb", "cool_loops": "vrm/cool_loops.vrm"}
ALL_RIGS = ORDINARY_RIGS | {"ananya": "rocketbox/ananya.glb"} | STYLISED_RIGS
CORPORA = {
    "NGT": ("ngt/*.bvh", "ngt-skin/*.fbx"),
    "3D-LEX": ("3dlex/*.glb", None),
    "Galt": ("galt/*.fbx", "galt-skin/*.fbx"),
}
"""The patterns of each corpus's clips, and of its signer's skin unless the clips contain it."""


def load_named_rig(data_directory: Path, name: str) -> Rig:
    """Load the rig `name` of `ALL_RIGS` from `data_directory`."""
    return signcast.load(data_directory / "rigs" / ALL_RIGS[name]).rig


def load_corpus(data_directory: Path, name: str, stride: int) -> tuple[dict[str, Clip], Rig | None]:
    """Load every `stride`th clip of the corpus `name`, with the signer's skin, and that skin's rig."""
    clip_pattern, skin_pattern = CORPORA[name]
    directory = data_directory / "signing"
    signer = signcast.load(next(directory.glob(skin_pattern))).rig if skin_pattern else None
    paths = sorted(directory.glob(clip_pattern))[::stride]
    return {path.name: signcast.load(path).wearing(signer) for path in paths}, signer


def convert_frame_rate(clip: Clip, fps: float) -> Clip:
    """Return `clip` linearly interpolated to `fps`."""
    fractional_indices = np.arange(0, len(clip) - 1, clip.fps / fps)
    indices, fractions = fractional_indices.astype(int), fractional_indices[:, None] % 1
    rotations = quat.slerp(clip.rotations[indices], clip.rotations[indices + 1], fractions)
    return Clip(
        clip.rig, fps, rotations, clip.root[indices] + np.diff(clip.root, axis=0)[indices] * fractions
    )
