"""External programs that only some tests need."""

import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def require_tool(description, *programs_or_paths):
    """Skip the test unless all `programs_or_paths` exist, citing `description`. In CI, fail it instead."""
    if not all(tool.exists() if isinstance(tool, Path) else shutil.which(tool) for tool in programs_or_paths):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {description}")
