"""File reading and writing, and error reporting for the format readers."""

import os
import re
import stat
import struct
import unicodedata
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath

from engines.common.errors import FormatError, SigncastError

_MAX_MESSAGE_LENGTH = 300
_PARSE_ERRORS = LookupError, TypeError, ValueError, OverflowError, struct.error, zlib.error

_ESCAPED_BYTE = re.compile(r"[\ud800-\udfff]")  # How Python holds the bytes of a file name that is not UTF-8.


def read_file(path: Path, max_bytes: int) -> bytes:
    """Return the contents of `path`. Raise FormatError unless it is a regular file of at most `max_bytes`."""
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):  # Reading a pipe or a device may block indefinitely.
        raise FormatError("not a regular file")
    if status.st_size > max_bytes:
        raise FormatError(f"file size {status.st_size:,} exceeds the limit of {max_bytes:,} bytes")
    return path.read_bytes()


def decode_text(data: bytes) -> str:
    """Return `data` decoded as UTF-8 without a byte order mark, or raise FormatError."""
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise FormatError(f"not UTF-8 text (byte {error.start})") from None


def normalize_name(name: str) -> str:
    """Return a file's `name` as clients ask for it: in NFC, and read as Windows-1252 if it is not UTF-8."""
    if not name.isascii():
        name = _ESCAPED_BYTE.sub(lambda match: bytes([ord(match[0]) % 256]).decode("cp1252", "replace"), name)
    return unicodedata.normalize("NFC", name)


def resolve_contained_file(directory: Path, name: str) -> Path:
    """Return the real path of the relative `name`, which must be a regular file inside `directory`.

    Both slash and backslash are path separators.
    """
    relative = PureWindowsPath(name)
    # Reject absolute names before any file access: Windows authenticates to the host of a UNC path.
    if not relative.anchor and ":" not in name and "\0" not in name:
        path = Path(os.path.realpath(directory.joinpath(*relative.parts)))
        if path.is_relative_to(os.path.realpath(directory)) and os.path.isfile(path):  # noqa: PTH113
            return path
    raise FormatError(
        f"the reference {name[:200]!r} is not a regular file inside the referring file's directory"
    )


@contextmanager
def prefix_errors(path: Path) -> Iterator[None]:
    """Prefix the block's error messages with `path`, and convert OSError to FormatError."""
    try:
        yield
    except SigncastError as error:
        raise type(error)(f"{path}: {error}") from None
    except OSError as error:
        raise FormatError(f"{path}: {error.strerror}") from None


@contextmanager
def wrap_parse_errors(message_prefix: str) -> Iterator[None]:
    """Convert errors from a file's invalid indices, lengths or types to FormatError with `message_prefix`."""
    try:
        yield
    except SigncastError:
        raise
    except _PARSE_ERRORS as error:
        raise FormatError(f"{message_prefix}: {sanitize_error_message(error)}") from None


def sanitize_error_message(error: Exception) -> str:
    """Return the message of `error`, which may quote input, truncated and with control characters escaped."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(error)[:_MAX_MESSAGE_LENGTH])


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, and rename it to `path` unless the block raises."""
    temporary_path = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        yield temporary_path
        with temporary_path.open("r+b") as file:
            os.fsync(file.fileno())  # Some file systems report a full disk only on fsync.
        temporary_path.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from None
    finally:
        temporary_path.unlink(missing_ok=True)
