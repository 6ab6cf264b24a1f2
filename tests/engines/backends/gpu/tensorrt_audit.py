"""Runs our torch-tensorrt compile call with no GPU: `python -m tests.engines.backends.gpu.tensorrt_audit`.

It needs the `tensorrt` extra's PyTorch, and torch-tensorrt's wheel unpacked on PYTHONPATH: less its native
libraries, and named torch-tensorrt-rtx in its metadata, so that it builds with tensorrt-rtx. Its makers do
not support that, so this is an occasional audit and no part of the tests.
"""

from unittest import mock

import torch

from engines.backends.factory import get_default_backend
from engines.backends.gpu.signature import read_signature
from engines.backends.gpu.tensorrt import build_compile_arguments, compile_program
from engines.retarget.backend_selection import PRECISIONS
from engines.retarget.frame_stages import list_models

CAPABILITY = (8, 9)


def audit_model(model, precision):
    import tensorrt_rtx

    signature = read_signature(model.graph_path)
    build, networks = tensorrt_rtx.Builder.build_serialized_network, []

    def build_and_record(builder, network, config):
        networks.append(network)
        return build(builder, network, config)

    # The builder is real. Only deserialization, which needs a driver, is mocked.
    with (
        mock.patch.object(tensorrt_rtx.Builder, "build_serialized_network", build_and_record),
        mock.patch.object(
            tensorrt_rtx.Runtime, "deserialize_cuda_engine", lambda _, data: mock.Mock(serialize=lambda: data)
        ),
    ):
        arguments = build_compile_arguments(model, signature, precision, "cpu")
        engine = compile_program(arguments | {"target_compute_capabilities": [CAPABILITY]})
    (network,) = networks
    tensors = [
        *map(network.get_input, range(network.num_inputs)),
        *map(network.get_output, range(network.num_outputs)),
    ]
    for tensor, expected in zip(tensors, signature.tensors, strict=True):
        assert tensor.dtype == getattr(tensorrt_rtx, expected.dtype)
        sizes = zip(tuple(tensor.shape)[1:], expected.shape, strict=True)
        assert all(size in (-1, expected_size) for size, expected_size in sizes)
    print(f"{model.graph_path.name}, {precision}: one engine of {len(engine):,} bytes", flush=True)


if __name__ == "__main__":
    gpu_queries = {
        "get_device_capability": lambda *_: CAPABILITY,
        "current_device": lambda: 0,
        "mem_get_info": lambda *_: (2**34, 2**34),
    }
    with (
        mock.patch.multiple(torch.cuda, **gpu_queries),
        mock.patch.object(torch._C, "_CudaDeviceProperties", object, create=True),
    ):
        for model in list_models(get_default_backend()):
            for precision in PRECISIONS:
                audit_model(model, precision)
