"""Build and check the TensorRT engines in advance, so that a server starts sooner."""

import argparse

from engines.backends.gpu.factory import is_installed
from engines.backends.gpu.runner import GpuBackend
from engines.retarget.backend_selection import TENSORRT_NAMES
from signcast.commands import options


def configure_parser(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    parser.add_argument("--backend", choices=TENSORRT_NAMES, help="default: the first that is installed")
    options.add_engine_arguments(parser)


def run_command(arguments: argparse.Namespace) -> None:
    """Fill the engine cache, and print the result of the start-up check."""
    arguments.backend = arguments.backend or next(filter(is_installed, TENSORRT_NAMES), TENSORRT_NAMES[0])
    backend = options.create_backend(arguments)
    assert isinstance(backend, GpuBackend)
    print(f"{backend.name} on {backend.device.name}: within {backend.error_degrees:.3f}° of the reference")
