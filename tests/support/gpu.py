"""Lets a test skip a GPU backend that this machine lacks, unless `-m gpu` asked for it."""

import pytest

from engines.backends.gpu.factory import create_gpu_backend
from engines.common.errors import BackendError


def create_gpu_backend_or_skip(request, name, precision="fp32", cache_directory=None):
    """Return the backend `name`, with no model loaded or checked."""
    try:
        return create_gpu_backend(name, None, None, precision, cache_directory)
    except BackendError as error:
        if request.config.option.markexpr != "gpu":
            pytest.skip(f"{name}: {error}")
        raise
