"""`pytest -m gpu` tests every GPU backend. To select some, add for example `-k rtx`."""

import numpy as np
import pytest

import signcast
from engines.motion.quaternion import compute_angle_degrees
from engines.retarget.backend_check import TOLERANCE_DEGREES, check_backend
from engines.retarget.frame_stages import list_models
from tests.support.gpu import create_gpu_backend_or_skip
from tests.support.servers import receive_live_frames, run_server_process

pytestmark = pytest.mark.gpu
CASES = ["cuda fp32", "cuda fp16", "tensorrt fp32", "tensorrt fp16", "tensorrt-rtx fp32"]


@pytest.fixture(scope="module")
def cache_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("engines")


@pytest.fixture(scope="module", params=CASES, ids=lambda case: case.replace(" ", "-"))
def backend(request, cache_directory):
    backend = create_gpu_backend_or_skip(request, *request.param.split(), cache_directory)
    for model in list_models(backend):
        backend.load_model(model)
    return backend


def test_the_start_up_check_passes(backend):
    assert check_backend(backend, backend.precision) <= TOLERANCE_DEGREES[backend.precision]


@pytest.mark.parametrize("style", [None, "emphatic"])
def test_a_whole_clip_agrees_with_the_cpu(backend, signing, avatar, style):
    actual, expected = (
        signcast.retarget(signing, avatar, backend=one, style=style) for one in (backend, None)
    )
    error = compute_angle_degrees(actual.rotations, expected.rotations).max()
    print(f"{backend.name} {backend.precision}, style {style}: {error:.4f} degrees")
    assert error < TOLERANCE_DEGREES[backend.precision]


def test_a_server_reuses_the_cached_engines_and_streams_the_same_poses(
    backend, cache_directory, short, avatar
):
    def list_engines():
        return {path: path.stat().st_mtime_ns for path in cache_directory.glob("*.engine")}

    engines = list_engines()
    assert backend.name == "cuda" or len(engines) >= len(list_models(backend))
    arguments = "--backend", backend.name, "--precision", backend.precision, "--engine-cache", cache_directory
    with (
        run_server_process(*arguments) as server,
        signcast.Receiver(server.get_url(), avatar) as receiver,
        signcast.Source(short.rig, server.get_url()) as source,
    ):
        assert backend.name in server.fetch_text("/healthz")
        source.play(short, window=32, stride=32)
        frames = receive_live_frames(receiver, (len(short) - 1) / short.fps)
    indices = [round(frame.time * short.fps) for frame in frames]
    expected = signcast.retarget(short, avatar).rotations[indices]
    actual = np.array([frame.rotations for frame in frames])
    assert compute_angle_degrees(actual, expected).max() < TOLERANCE_DEGREES[backend.precision]
    assert list_engines() == engines
