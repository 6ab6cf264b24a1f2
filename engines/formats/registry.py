"""Loads and saves clips in the format that the file suffix selects. Every error names the file."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from engines.common.errors import FormatError
from engines.common.file_io import decode_text, prefix_errors, read_file, write_atomically
from engines.face.names import MAX_WEIGHT
from engines.formats import bone_map_file, limits, recording
from engines.formats.bvh.reader import read_bvh
from engines.formats.bvh.writer import write_bvh
from engines.formats.fbx.reader import read_fbx
from engines.formats.gltf.reader import read_gltf
from engines.formats.gltf.vrma_writer import write_vrma
from engines.formats.gltf.writer import write_glb
from engines.formats.ignored_content import log_ignored_content
from engines.formats.livelink_csv import add_face_take
from engines.formats.pose import read_pose
from engines.formats.smplx import layouts as smplx_layouts
from engines.formats.smplx.arrays import PICKLE_ADVICE
from engines.formats.smplx.reader import read_smplx
from engines.motion import quaternion as quat
from engines.motion.clip import Clip, check_motion
from engines.motion.rig import Rig
from engines.motion.skeleton import BoneNameMap

FilePath = str | os.PathLike[str]
READABLE_SUFFIXES = (
    ".bvh",
    ".fbx",
    ".glb",
    ".gltf",
    ".vrm",
    ".vrma",
    ".pose",
    recording.SUFFIX,
    *smplx_layouts.SUFFIXES,
)
WRITABLE_SUFFIXES = (".bvh", ".glb", ".vrma", recording.SUFFIX)
_PICKLE_SUFFIXES = (".pkl", ".pickle", ".pt", ".pth")


def load(
    path: FilePath,
    *,
    animation: str | None = None,
    bone_map: FilePath | None = None,
    smplx_model: FilePath | None = None,
) -> Clip:
    """Read the rig and the motion at `path`. A file without motion gives a clip of zero frames.

    A Live Link Face take of the same name, with the suffix .csv, supplies the face.

    Args:
        animation: the name of the animation to read; by default, the first. Animations on other targets,
            such as the face, play with it.
        bone_map: the path of a map file; by default FILE.map.json, if it exists.
        smplx_model: for SMPL-X motion, a model file or a directory of them; by default, a model in the
            directory of `path`, or else an average skeleton.
    """
    clip = _load_clip(Path(path), animation, bone_map, smplx_model)
    log_ignored_content(Path(path), clip)
    return clip


def load_rig(path: FilePath, bone_map: FilePath | None = None) -> Rig:
    """Return `load(path).rig`, with no warning about the file's motion, which the caller does not play."""
    return _load_clip(Path(path), None, bone_map).rig


def _load_clip(
    path: Path, animation: str | None, bone_map: FilePath | None, smplx_model: FilePath | None = None
) -> Clip:
    with prefix_errors(path):
        if path.suffix.lower() in _PICKLE_SUFFIXES:
            raise FormatError(PICKLE_ADVICE)
        if path.suffix.lower() not in READABLE_SUFFIXES:
            raise FormatError(f"can read only {', '.join(READABLE_SUFFIXES)} files, not {path.suffix!r}")
        map_file = _load_map_file(path, bone_map)
        clip = read_clip(read_file(path, limits.MAX_FILE_BYTES), path, map_file.bones, animation, smplx_model)
        clip = add_face_take(clip, path)
        clip.rig.face_semantics = clip.rig.face_semantics.with_overrides(map_file.face)
        return clip


@np.errstate(all="ignore")  # Overflow is reported by the validation below, with the joint or curve name.
def read_clip(
    data: bytes,
    path: Path,
    joint_names: BoneNameMap,
    animation: str | None = None,
    smplx_model: FilePath | None = None,
) -> Clip:
    """Parse and validate `data`, the contents of the file at `path`, with the bone map `joint_names`."""
    match path.suffix.lower():
        case ".bvh":
            clip = read_bvh(decode_text(data).replace("\r\n", "\n").replace("\r", "\n"), joint_names, path)
        case ".fbx":
            clip = read_fbx(data, joint_names, animation)
        case ".pose":
            clip = read_pose(data)
        case recording.SUFFIX:
            clip = recording.read_recording(data)
        case suffix if suffix in smplx_layouts.SUFFIXES:
            clip = read_smplx(data, path, Path(smplx_model) if smplx_model else None)
        case _:
            clip = read_gltf(data, path, joint_names, animation)
    check_motion(clip.rig, quat.length(clip.rotations), clip.root)
    for name, weights in clip.face.items():
        if not (np.abs(weights) < MAX_WEIGHT).all():
            raise FormatError(f"the face curve {name!r} has a value that is NaN or beyond {MAX_WEIGHT:g}")
    return clip


def _load_map_file(path: Path, bone_map: FilePath | None) -> bone_map_file.MapFile:
    map_path = Path(bone_map) if bone_map else bone_map_file.get_sidecar_path(path)
    with prefix_errors(map_path):
        if not bone_map and not map_path.exists():
            return bone_map_file.MapFile(1)
        return bone_map_file.read_map_file(read_file(map_path, limits.MAX_SETTINGS_BYTES))


@dataclass(frozen=True)
class ClipReader:
    """Loads clips for playback: a file with no frames is an error."""

    signer: Rig | None = None
    """The rig whose skin is used for clips that have none."""
    animation: str | None = None
    bone_map: FilePath | None = None
    smplx_model: FilePath | None = None

    def __call__(self, path: FilePath) -> Clip:
        clip = load(path, animation=self.animation, bone_map=self.bone_map, smplx_model=self.smplx_model)
        if not len(clip):
            raise FormatError(f"{path}: no frames to play")
        return clip.wearing(self.signer)


def check_writable(path: Path) -> None:
    """Raise FormatError unless `save` supports the suffix of `path`."""
    if path.suffix.lower() not in WRITABLE_SUFFIXES:
        raise FormatError(f"{path}: can write only {', '.join(WRITABLE_SUFFIXES)} files, not {path.suffix!r}")


def save(clip: Clip, path: FilePath) -> None:
    """Write `clip` to `path` atomically, as a BVH, GLB or VRMA file or a recording."""
    path = Path(path)
    check_writable(path)
    with prefix_errors(path), write_atomically(path) as temporary_path:
        if path.suffix.lower() == ".bvh":
            with temporary_path.open("w", encoding="utf-8", newline="\n") as file:
                write_bvh(clip, file)
        elif path.suffix.lower() == recording.SUFFIX:
            with temporary_path.open("wb") as binary_file:
                recording.write_recording(clip, binary_file)
        else:
            write = write_glb if path.suffix.lower() == ".glb" else write_vrma
            temporary_path.write_bytes(write(clip, path.stem))
