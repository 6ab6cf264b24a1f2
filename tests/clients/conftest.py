"""Fixtures for the tests of the C#, C++ and web clients."""

import pytest

import signcast
from engines.synthesis.lexicon import Lexicon
from signcast import Rig
from tests.clients.cores import IMPORT_CONVERSIONS, build_harness, run_harness
from tests.support.rigs import add_skin, slice_clip


@pytest.fixture(scope="session")
def harness_commands():
    """The command line of each harness that has been built, by language."""
    return {}


@pytest.fixture(params=IMPORT_CONVERSIONS)
def harness(request, harness_commands, tmp_path_factory):
    language = request.param
    if language not in harness_commands:
        harness_commands[language] = build_harness(language, tmp_path_factory.mktemp(language))
    return language, harness_commands[language]


@pytest.fixture
def core(harness):
    with run_harness(*harness) as core:
        yield core


@pytest.fixture(scope="session")
def character(avatar):
    """Return a skinned rig with a leaf node at each chain end, as game engines import it."""
    rig = add_skin(avatar)
    return Rig(
        [*rig.names, *(rig.names[joint] + "_end" for joint in rig.ends)],
        [*rig.parents, *rig.ends],
        [*rig.offsets, *rig.ends.values()],
        [*rig.rest_rotations, *[(0, 0, 0, 1)] * len(rig.ends)],
        mesh=rig.mesh,
    )


@pytest.fixture
def lexicon(short, tmp_path):
    for name in ("hello", "bye"):
        signcast.save(slice_clip(short, 0, 30), tmp_path / f"{name}.bvh")
    return Lexicon(tmp_path)
