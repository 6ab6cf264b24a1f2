"""Loads a PyTorch module's weights, and exports the module in the forms that backends run."""

import logging
import warnings
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from engines.backends.weights_version import NetworkName, read_weights_version
from engines.common.errors import FormatError
from engines.common.file_io import write_atomically


def load_weights(
    module: nn.Module, weights: Path, network_name: NetworkName, optional_prefix: str | None = None
) -> None:
    """Load the safetensors file `weights` into `module`; raise FormatError unless it is for
    `network_name`. Keys that start with `optional_prefix` keep their values if the file lacks them."""
    read_weights_version(weights, network_name)
    try:
        optional = {
            k: v for k, v in module.state_dict().items() if optional_prefix and k.startswith(optional_prefix)
        }
        module.load_state_dict(optional | load_file(weights))
    except (OSError, RuntimeError, SafetensorError) as error:
        raise FormatError(f"{weights}: invalid {network_name} weights: {str(error)[:200]}") from None


def export_program(
    module: nn.Module, inputs: Sequence[Tensor], batched: bool, max_batch_size: int | None = None
) -> torch.export.ExportedProgram:
    """Trace `module` with the example `inputs`.

    With `batched`, the first axis is dynamic, up to `max_batch_size`. The examples' batch size must then
    exceed 1, or the exporter makes it a constant.
    """
    shapes, batch = torch.export.ShapesCollection(), torch.export.Dim("batch", min=1, max=max_batch_size)
    for tensor in inputs if batched else ():
        shapes[tensor] = {0: batch}
    return torch.export.export(
        module, tuple(inputs), dynamic_shapes=shapes.dynamic_shapes(module, tuple(inputs))
    )


def export_onnx(
    module: nn.Module, inputs: Mapping[str, Tensor], outputs: list[str], batched: bool = True
) -> bytes:
    """Return `module` as a serialized ONNX model. `inputs` are examples by name, and `outputs` are names."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        exported = export_program(module, [*inputs.values()], batched)
        program = torch.onnx.export(exported, input_names=[*inputs], output_names=outputs, verbose=False)
    assert program is not None
    model = program.model_proto
    # The exporter's metadata contains stack traces, with the exporting machine's paths.
    graph = model.graph
    graph.ClearField("metadata_props")
    for parts in (graph.node, graph.input, graph.output, graph.value_info, graph.initializer):
        for part in parts:
            part.ClearField("metadata_props")
    return model.SerializeToString()


def write_files_atomically(contents: Mapping[Path, bytes]) -> None:
    """Write all files in `contents` or none, since a graph is invalid with another run's weights."""
    with ExitStack() as stack:
        for path, content in contents.items():
            stack.enter_context(write_atomically(path)).write_bytes(content)
