"""A snapshot of a lexicon's directory that maps glosses to clip files."""

import os
import time
import unicodedata
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from engines.common.errors import FormatError
from engines.common.file_io import normalize_name
from engines.formats import recording
from engines.formats.bone_map_file import get_sidecar_path
from engines.formats.clip_search import CLIP_SUFFIXES, scan_directory
from engines.formats.smplx.layouts import SUFFIXES as SMPLX_SUFFIXES
from engines.formats.smplx.reader import SETTINGS_FILE_NAME

_TIMESTAMP_RESOLUTION_SECONDS = 2.0  # The coarsest among common file systems.

type _FileVersion = tuple[int, int, int, int] | None


class ClipFile(NamedTuple):
    """A clip's path, and the versions of the files that it is read from. A replaced clip compares unequal."""

    path: Path
    versions: tuple[_FileVersion, ...]


class GlossIndex:
    """The clips under `directory`. Of two files with one gloss, the one in `previous` is preferred.

    A gloss is only a key into the files that the scan found. It is never used as a path.
    """

    def __init__(self, directory: Path, previous: GlossIndex | None = None) -> None:
        scanned_at = time.time()
        scan = scan_directory(directory)
        self.directory, self.scan_errors = directory, scan.errors
        self._directory_versions = {path: _to_version(status) for path, status in scan.directories.items()}
        # A second change within one timestamp tick would leave a directory's version unchanged.
        self._is_reliable = bool(scan.directories) and all(
            abs(scanned_at - status.st_mtime) > _TIMESTAMP_RESOLUTION_SECONDS
            for status in scan.directories.values()
        )
        paths = _exclude_exported_recordings(scan.clip_paths)
        if previous:
            paths.sort(key=lambda path: path not in previous.glosses)
        self.glosses: dict[str, str] = {}
        """Each file's gloss, by path."""
        self.duplicates: list[tuple[str, str]] = []
        """The path of each ignored file, and that of the indexed file with its gloss."""
        self._paths_by_turkish_key: dict[str, str] = {}
        self._paths_by_key: dict[str, str] = {}
        self._add_files(paths)

    def validate(self, requires_clips: bool) -> None:
        """Raise FormatError if `directory` is not a directory, or has no clips and `requires_clips`."""
        if not self.directory.is_dir():
            raise FormatError(
                f"{self.directory}: no such directory; the lexicon must be a directory of clips"
            )
        if requires_clips and not self.glosses:
            suffixes = ", ".join(CLIP_SUFFIXES)
            raise FormatError(f"{self.directory}: no clips in the directory; expected {suffixes} files")

    def is_outdated(self) -> bool:
        """Return whether a file may have been added, renamed or removed since the scan."""
        return not self._is_reliable or any(
            _read_version(path) != version for path, version in self._directory_versions.items()
        )

    def describe_duplicate(self, ignored_path: str, path: str) -> str:
        """Return the message for an element of `duplicates`."""
        return f"{ignored_path} and {path} are both the gloss {self.glosses[path]!r}; glosses must be unique"

    def find_path(self, gloss: str) -> str | None:
        """Return the path of the clip for `gloss`, in any case. An I matches a dotless i before an i."""
        return self._paths_by_turkish_key.get(_fold_turkish_case(gloss)) or self._paths_by_key.get(
            _fold_case(gloss)
        )

    def find_file(self, gloss: str) -> ClipFile | None:
        """Return the current version of the clip for `gloss`; None if there is none or it was removed."""
        if (found_path := self.find_path(gloss)) is None:
            return None
        path = Path(found_path)
        sources = [path, get_sidecar_path(path), path.with_suffix(".csv"), path.with_suffix(".bin")]
        if path.suffix.lower() in SMPLX_SUFFIXES:
            sources.append(path.with_name(SETTINGS_FILE_NAME))
        versions = tuple(map(_read_version, sources))
        return ClipFile(path, versions) if versions[0] else None

    def _add_files(self, paths: list[str]) -> None:
        glosses = [normalize_name(Path(path).stem) for path in paths]
        is_turkish = any("\N{LATIN SMALL LETTER DOTLESS I}" in gloss or "İ" in gloss for gloss in glosses)
        for path, gloss in zip(paths, glosses, strict=True):
            key, turkish_key = _fold_case(gloss), _fold_turkish_case(gloss)
            other = self._paths_by_turkish_key.get(turkish_key) if is_turkish else self._paths_by_key.get(key)
            if other is None:
                self.glosses[path] = gloss
                self._paths_by_turkish_key[turkish_key] = path
                self._paths_by_key.setdefault(key, path)
            elif os.path.realpath(path) != os.path.realpath(other):
                self.duplicates.append((path, other))


def _exclude_exported_recordings(paths: list[str]) -> list[str]:
    """Return `paths` without each recording that has a clip of the same name in its directory."""
    exported = {path.rpartition(".")[0] for path in paths if not path.lower().endswith(recording.SUFFIX)}
    return [
        path
        for path in paths
        if not (path.lower().endswith(recording.SUFFIX) and path.rpartition(".")[0] in exported)
    ]


def _fold_case(gloss: str) -> str:
    """Return `gloss` case-folded and in NFC, because macOS stores file names in decomposed form."""
    return unicodedata.normalize("NFC", gloss).casefold()


def _fold_turkish_case(gloss: str) -> str:
    """Return `_fold_case(gloss)` under Turkish rules, in which I and İ are different letters."""
    composed = unicodedata.normalize("NFC", gloss)
    return composed.replace("I", "\N{LATIN SMALL LETTER DOTLESS I}").replace("İ", "i").casefold()


def _read_version(path: str | Path) -> _FileVersion:
    with suppress(OSError):
        return _to_version(os.stat(path))  # noqa: PTH116  # Building a Path takes longer than the call.
    return None


def _to_version(status: os.stat_result) -> _FileVersion:
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
