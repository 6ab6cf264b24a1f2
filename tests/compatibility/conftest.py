import select
import shutil
import socket
import tarfile

import pytest

import signcast
from tests.compatibility.support import FIXTURE_DIRECTORY, TIMEOUT_SECONDS, start_server


@pytest.fixture(scope="session")
def release_directory(tmp_path_factory):
    """A copy of the fixture directory, with its archives extracted and a lexicon in `signs`."""
    directory = shutil.copytree(FIXTURE_DIRECTORY, tmp_path_factory.mktemp("release"), dirs_exist_ok=True)
    for path in directory.glob("*.tar.xz"):
        with tarfile.open(path) as archive:
            archive.extractall(directory, filter="data")
    (directory / "signs").mkdir()
    shutil.copy(directory / "reference.signcast", directory / "signs" / "HELLO.signcast")
    return directory


@pytest.fixture(scope="session")
def release_clip():
    return signcast.load(FIXTURE_DIRECTORY / "signing.signcast")


@pytest.fixture(scope="session")
def release_avatar(release_directory):
    return signcast.load(release_directory / "avatar.glb").rig


@pytest.fixture(scope="module")
def vmc_socket():
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as listener:
        listener.bind(("127.0.0.1", 0))
        listener.settimeout(TIMEOUT_SECONDS)
        yield listener


@pytest.fixture
def vmc_listener(vmc_socket):
    """`vmc_socket`, without the idle frames that have filled its buffer since the server started."""
    while select.select([vmc_socket], [], [], 0)[0]:
        vmc_socket.recv(65535)
    return vmc_socket


@pytest.fixture(scope="module")
def endpoint(release_directory, vmc_socket):
    """A server with the release's weights, an avatar, a signer, a lexicon and an OSC port, which sends the
    stream `vmc` as VMC."""
    vmc_output = f"127.0.0.1:{vmc_socket.getsockname()[1]},stream=vmc,rig=avatar"
    with start_server(
        "--port=0",
        "--backend=onnx",
        f"--weights={release_directory / 'shipped' / 'retarget.safetensors'}",
        f"--avatar={release_directory / 'avatar.glb'}",
        f"--signer={release_directory / 'signing.signcast'}",
        f"--lexicon={release_directory / 'signs'}",
        "--vmc-in=0,stream=studio,rig=avatar",
        f"--vmc-out={vmc_output},bones=raw,thumbs=vrm1,face=arkit",
        has_osc=True,
    ) as server:
        yield server
