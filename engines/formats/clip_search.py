"""Finds the clip files in a directory tree."""

import os
from collections import deque
from pathlib import Path
from typing import NamedTuple

from engines.common.errors import FormatError
from engines.formats.registry import READABLE_SUFFIXES
from engines.formats.smplx import layouts as smplx_layouts

CLIP_SUFFIXES = tuple(suffix for suffix in READABLE_SUFFIXES if suffix != ".vrm")


class DirectoryScan(NamedTuple):
    """The contents of a directory tree. Paths are strings, since thousands of `Path`s are slow to build."""

    clip_paths: list[str]
    directories: dict[str, os.stat_result]
    """Each directory's status just before it was listed."""
    errors: dict[str, str]
    """By path, the reason for skipping an unreadable directory or a broken link."""


def scan_directory(root: Path) -> DirectoryScan:
    """Return the clip files under `root`, following links and reading each directory once.

    VRM files, which are avatars, are excluded, and so are hidden files such as macOS's `._` metadata, and
    JSON and NumPy files that hold no SMPL-X motion.
    """
    scan, visited = DirectoryScan([], {}, {}), set()
    pending = deque([str(root)])
    while pending:
        directory = pending.popleft()
        try:
            status = Path(directory).stat()
            # Some network file systems report the inode number 0 for everything.
            identity = (status.st_dev, status.st_ino) if status.st_ino else os.path.realpath(directory)
            if identity in visited:
                continue
            visited.add(identity)
            scan.directories[directory] = status
            with os.scandir(directory) as iterator:
                entries = sorted(iterator, key=lambda entry: entry.name)
        except OSError as error:
            scan.errors[directory] = error.strerror or str(error)
            continue
        for entry in entries:
            if entry.name.startswith("."):
                continue
            if entry.is_symlink() and not Path(entry).exists():
                scan.errors[entry.path] = "the link's target does not exist"
            elif entry.is_dir():  # Links go last, so that a directory is listed under its own name.
                (pending.append if entry.is_symlink() else pending.appendleft)(entry.path)
            elif _is_clip_file(entry):
                scan.clip_paths.append(entry.path)
    return scan


def _is_clip_file(entry: os.DirEntry[str]) -> bool:
    if not ((name := entry.name.lower()).endswith(CLIP_SUFFIXES) and entry.is_file()):
        return False
    return not name.endswith(smplx_layouts.SUFFIXES) or smplx_layouts.has_smplx_motion(entry.path)


def find_clips(path: Path) -> list[Path]:
    """Return the sorted clip files under the directory `path`, or `[path]` if it is not a directory."""
    if not path.is_dir():
        return [path]
    clip_paths = sorted(map(Path, scan_directory(path).clip_paths))
    if not clip_paths:
        raise FormatError(f"{path}: no clips in the directory; expected {', '.join(CLIP_SUFFIXES)} files")
    return clip_paths
