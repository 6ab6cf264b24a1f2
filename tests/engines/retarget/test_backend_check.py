"""The start-up check, and the selection of a backend, with the GPU runner on an emulated device."""

import numpy as np
import pytest
import torch

from engines.backends.gpu.cuda import load_module
from engines.backends.gpu.runner import BATCH_SIZES
from engines.common.errors import BackendError
from engines.retarget import backend_selection
from engines.retarget.backend_check import check_backend
from engines.retarget.frame_stages import list_models
from signcast import load_backend
from signcast.cli import main
from tests.support.emulated_gpu import EmulatedGpuBackend


class TorchBackend(EmulatedGpuBackend):
    """Runs the modules that `cuda` runs, on the CPU."""

    def load_function(self, model, signature):
        module = load_module(model, self.precision)
        return lambda inputs: [output.numpy() for output in module(*map(torch.from_numpy, inputs))]


class FaultyBackend(EmulatedGpuBackend):
    """Applies `corrupt` to the output `output_name`, at the batch size 16 only."""

    def __init__(self, output_name, corrupt):
        super().__init__()
        self.output_name, self.corrupt = output_name, corrupt

    def load_function(self, model, signature):
        function = super().load_function(model, signature)
        return lambda inputs: [
            self.corrupt(output) if tensor.name == self.output_name and len(output) == 16 else output
            for tensor, output in zip(signature.outputs, function(inputs), strict=True)
        ]


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_the_pytorch_modules_pass_a_check_that_runs_each_model_at_each_batch_size(precision):
    backend = TorchBackend(precision)
    assert check_backend(backend, precision) > 0
    assert set(backend.launches) == {(model, size) for model in list_models(backend) for size in BATCH_SIZES}


@pytest.mark.parametrize(
    ("output_name", "corrupt"),
    [
        pytest.param("avatar_frame", lambda frames: frames * (np.arange(frames.shape[1]) < 3), id="zeros"),
        pytest.param("corrected", lambda poses: poses * np.nan, id="NaN"),
        pytest.param("corrected", lambda poses: np.roll(poses, 1, axis=0), id="another stream's row"),
        pytest.param("hips", lambda hips: hips + 0.01, id="root"),
        pytest.param("next_state", lambda states: states * 0, id="lost state"),
        pytest.param("styled", lambda poses: np.roll(poses, 1, axis=0), id="style"),
    ],
)
def test_the_check_rejects_a_wrong_output(output_name, corrupt):
    with pytest.raises(BackendError, match=r"from the reference, and fp32 allows 0\.1°"):
        check_backend(FaultyBackend(output_name, corrupt), "fp32")


@pytest.mark.parametrize(
    ("failing_names", "expected"),
    [
        ([], "tensorrt fp16, since tensorrt passed"),
        (
            ["tensorrt"],
            "tensorrt-rtx fp32, since the tensorrt backend cannot run: wrong; tensorrt-rtx passed",
        ),
        (
            ["tensorrt", "tensorrt-rtx"],
            "onnx, since the tensorrt backend cannot run: wrong; the tensorrt-rtx",
        ),
    ],
)
def test_auto_takes_the_first_backend_that_passes_its_check(monkeypatch, failing_names, expected):
    def create_backend(name, weights, style_weights, precision, cache_directory):
        backend = EmulatedGpuBackend(precision)
        backend.name = f"{name} {precision}"
        return backend

    def check(backend, precision):
        if backend.name.split()[0] in failing_names:
            raise BackendError("wrong")

    monkeypatch.setattr(backend_selection, "is_installed", lambda name: True)
    monkeypatch.setattr(backend_selection, "create_gpu_backend", create_backend)
    monkeypatch.setattr(backend_selection, "check_backend", check)
    assert str(load_backend(name="auto", precision="fp16")).startswith(expected)


@pytest.mark.parametrize("name", ["onnx", "onnxruntime", "tensorrt-rtx"])
def test_fp16_is_rejected_where_it_is_not_supported(name):
    with pytest.raises(BackendError, match=f"fp16 needs .*; {name} supports only fp32"):
        load_backend(name=name, precision="fp16")


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_with_no_gpu_a_named_backend_is_an_error_and_only_auto_falls_back(capsys):
    for name in ("cuda", "tensorrt", "tensorrt-rtx"):
        with pytest.raises(BackendError, match=r"(needs an NVIDIA GPU|is not installed).*--backend onnx"):
            load_backend(name=name)
    assert main(["build-engine"]) == 1
    assert "docs/performance.md" in capsys.readouterr().err
    assert str(load_backend(name="auto")).startswith("onnx, since ")
