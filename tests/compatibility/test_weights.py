"""Version 1 weights keep their results, and the shipped files keep their tensor names."""

import json
import struct
import sys

import numpy as np
import onnxruntime
import pytest

import signcast
from tests.compatibility.support import (
    FIXTURE_DIRECTORY,
    POSITION_TOLERANCE_METRES,
    REPOSITORY_ROOT,
    ROTATION_TOLERANCE_DEGREES,
    compute_max_angle_degrees,
    find_missing,
    receive_live_frame,
    start_server,
)

SHIPPED_DIRECTORY = REPOSITORY_ROOT / "engines" / "weights"
STORED_FRAMES = slice(0, None, 3)
CASES = {
    "full": {"method": "full"},
    "network": {"method": "network"},
    "solver": {"method": "solver"},
    "copy": {"method": "copy"},
    "full_styled": {"method": "full", "style_strength": 1},
    "network_styled": {"method": "network", "style_strength": 1},
    "solver_styled": {"method": "solver", "style_strength": 1},
    "copy_styled": {"method": "copy", "style_strength": 1},
    "full_plain": {"method": "full", "style_strength": 0.7, "plain_style": True},
    "full_rehearsed": {"method": "full", "style_strength": 1, "rehearse_style": True},
}
# Makes `import torch` and `import onnx` raise ModuleNotFoundError, as in the default install.
COMMAND_WITHOUT_TORCH = (
    sys.executable,
    "-c",
    "import runpy, sys; sys.modules.update(torch=None, onnxscript=None, safetensors=None);"
    "runpy.run_module('signcast', run_name='__main__')",
)
GRAPH_NAMES = {
    "retarget.prepare.onnx": (
        "signer.segments signer.surface signer.scale avatar.segments avatar.surface avatar.scale strengths",
        "t_poses lengths per_length surfaces signer_lift avatar_lift drop height_excess arm_excess unlike "
        "pinch_softness closing_lengths hold_bias signer_code avatar_code state",
    ),
    "retarget.frame.onnx": (
        "reference pose rate t_poses lengths per_length surfaces signer_lift avatar_lift drop "
        "height_excess arm_excess unlike pinch_softness closing_lengths hold_bias signer_code avatar_code "
        "state",
        "corrected next_state",
    ),
    "style.encode.onnx": (
        "windows",
        "gates firsts squares",
    ),
    "style.frame.onnx": (
        "pose controls style segments surface scale memory sums hands",
        "styled next_memory next_sums next_hands",
    ),
}


@pytest.fixture(scope="module")
def backend(release_directory):
    return signcast.load_backend(
        release_directory / "retarget.safetensors", style_weights=release_directory / "style.safetensors"
    )


@pytest.fixture(scope="module")
def expected():
    with np.load(FIXTURE_DIRECTORY / "retargeted.expected.npz") as arrays:
        return dict(arrays)


def get_options(case):
    reference = signcast.load(FIXTURE_DIRECTORY / "reference.signcast")
    return CASES[case] | ({"style": reference} if "style_strength" in CASES[case] else {})


def read_safetensors_header(path):
    data = path.read_bytes()
    return json.loads(data[8 : 8 + struct.unpack_from("<Q", data)[0]])


@pytest.mark.parametrize("case", CASES)
def test_release_weights_give_the_release_result(case, release_clip, release_avatar, backend, expected):
    result = signcast.retarget(release_clip, release_avatar, backend=backend, **get_options(case))
    angle = compute_max_angle_degrees(result.rotations[STORED_FRAMES], expected[f"{case}.rotations"])
    assert angle < ROTATION_TOLERANCE_DEGREES
    assert result.root[STORED_FRAMES] == pytest.approx(
        expected[f"{case}.root"], abs=POSITION_TOLERANCE_METRES
    )


@pytest.mark.parametrize("case", ["full", "network", "full_styled"])
def test_release_weights_give_it_frame_by_frame(case, release_clip, release_avatar, backend, expected):
    retargeter = signcast.Retargeter(release_clip.rig, release_avatar, backend=backend, **get_options(case))
    rotations = [
        retargeter.step(rotations, root, dt=1 / release_clip.fps).rotations
        for rotations, root in zip(release_clip.rotations, release_clip.root, strict=True)
    ]
    angle = compute_max_angle_degrees(rotations[STORED_FRAMES], expected[f"{case}.rotations"])
    assert angle < ROTATION_TOLERANCE_DEGREES


def test_release_weights_serve_without_torch(release_directory, release_clip, expected):
    with (
        start_server(
            "--port=0",
            f"--avatar={release_directory / 'avatar.glb'}",
            f"--style={release_directory / 'reference.signcast'}",
            f"--weights={release_directory / 'retarget.safetensors'}",
            f"--style-weights={release_directory / 'style.safetensors'}",
            command=COMMAND_WITHOUT_TORCH,
        ) as server,
        signcast.Receiver(url := server.get_stream_url("default")) as unstyled,
        signcast.Receiver(url, style="reference") as styled,
        signcast.Source(release_clip.rig, url) as source,
    ):
        source.send(0.0, release_clip.rotations[0], release_clip.root[0])
        for case, receiver in (("full", unstyled), ("full_styled", styled)):
            rotations = receive_live_frame(receiver).rotations
            angle = compute_max_angle_degrees(rotations, expected[f"{case}.rotations"][0])
            assert angle < ROTATION_TOLERANCE_DEGREES, case


@pytest.mark.parametrize("file_name", GRAPH_NAMES)
def test_shipped_graph_keeps_its_input_and_output_names(file_name):
    session = onnxruntime.InferenceSession(SHIPPED_DIRECTORY / file_name, providers=["CPUExecutionProvider"])
    input_names, output_names = GRAPH_NAMES[file_name]
    assert not find_missing(input_names, (tensor.name for tensor in session.get_inputs()))
    assert not find_missing(output_names, (tensor.name for tensor in session.get_outputs()))


@pytest.mark.parametrize(
    ("network", "metadata_key", "version"),
    [("retarget", "signcast.retarget", "1"), ("style", "signcast.style", "2")],
)
def test_shipped_weights_keep_their_keys(network, metadata_key, version):
    header = read_safetensors_header(SHIPPED_DIRECTORY / f"{network}.safetensors")
    assert header["__metadata__"][metadata_key] == version
    assert not find_missing((FIXTURE_DIRECTORY / f"{network}.keys.txt").read_text(), header)
