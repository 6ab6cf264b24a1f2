"""Simulates a full disk."""

from contextlib import contextmanager

import pytest


@contextmanager
def limit_file_size(max_bytes):
    """Make this process's writes fail beyond a file size of `max_bytes`."""
    resource = pytest.importorskip("resource")
    original_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, original_limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, original_limits)
