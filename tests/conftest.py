"""Fixtures for all tests."""

import json
import subprocess
from pathlib import Path

import pytest
from hypothesis import settings

from engines.procedural.bodies import AVATAR, SIGNER, build_rig
from engines.procedural.signing import generate_clip
from signcast import Clip
from tests.support.rigs import A_POSE, convert_rig_convention, get_unreal_name, slice_clip
from tests.support.toolchains import require_tool

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def signing():
    """A generated clip of eight signs."""
    return generate_clip(build_rig(SIGNER), seed=11, sign_count=8)


@pytest.fixture(scope="session")
def short(signing):
    """72 frames (1.2 s) of `signing`."""
    return slice_clip(signing, 40, 112)


@pytest.fixture(scope="session")
def avatar():
    """A rig with different proportions, Unreal's joint names, an A-pose and arbitrary bone axes."""
    return convert_rig_convention(
        Clip.empty(build_rig(AVATAR)), get_unreal_name, axes_seed=1, rest=A_POSE
    ).rig


@pytest.fixture(scope="session")
def data():
    """The directory of real data. The test is skipped without it."""
    directory = Path(__file__).parents[2] / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("../shared/data does not exist")
    return directory


@pytest.fixture(scope="module")
def browser():
    """A headless Chromium."""
    from playwright.sync_api import sync_playwright

    from clients.web.browser import find_browser, launch_browser

    require_tool("Chromium on PATH", find_browser() or "chromium")
    with sync_playwright() as playwright:
        yield launch_browser(playwright)


@pytest.fixture(scope="session")
def peer():
    """A function that runs a script in tests/peers, and parses its last line of output as JSON."""
    directory = Path(__file__).parent / "peers"
    require_tool(
        "npm, with which `make test` installs three.js and the glTF validator", directory / "node_modules"
    )

    def run_script(script, *arguments):
        command = ["node", directory / script, *map(str, arguments)]
        return json.loads(subprocess.check_output(command, text=True).splitlines()[-1])

    return run_script
