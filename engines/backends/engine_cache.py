"""Compiled graphs on disk. Each fits one processor, one set of library versions and one set of weights."""

import hashlib
import logging
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

import platformdirs

from engines.common.file_io import write_atomically

log = logging.getLogger("signcast")
_DIGEST_BYTES = 32


def get_engine_path(
    cache_directory: Path | None, files: Iterable[Path], facts: Iterable[object], suffix: str = ".engine"
) -> Path:
    """Return a path that changes with the content of `files` and with `facts`.

    A `cache_directory` of None stands for the user's cache directory.
    """
    key = hashlib.sha256(repr([*facts]).encode())
    for file in files:
        key.update(file.read_bytes())
    directory = cache_directory or platformdirs.user_cache_path("signcast", appauthor=False)
    return directory / f"{key.hexdigest()[:24]}{suffix}"


def load_or_build_engine(path: Path, build_engine: Callable[[], bytes]) -> bytes:
    """Return the engine stored at `path`, or call `build_engine` and store its result if that is possible.

    A damaged engine could crash the process, so a digest is stored before it.
    """
    with suppress(OSError):
        stored = path.read_bytes()
        if hashlib.sha256(stored[_DIGEST_BYTES:]).digest() == stored[:_DIGEST_BYTES]:
            return stored[_DIGEST_BYTES:]
        log.warning("%s: the cached engine is damaged, so it is being built again", path)
    engine = build_engine()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(hashlib.sha256(engine).digest() + engine)
    except OSError as error:
        log.warning("Cannot write the engine cache, so each start compiles again: %s", error)
    return engine
