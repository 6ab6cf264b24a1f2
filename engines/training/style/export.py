"""Saves style weights, and the ONNX graphs that serve them without PyTorch."""

from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save

from engines.backends.export import export_onnx, write_files_atomically
from engines.backends.interface import get_graph_path
from engines.backends.weights_version import build_weights_metadata
from engines.common.types import Array
from engines.motion.humanoid import UPPER_BODY
from engines.procedural.bodies import SIGNER, build_rig
from engines.procedural.signing import generate_signing
from engines.style.graph import StyleGraph
from engines.style.layout import FPS, STATE, WINDOW, Controls, build_blank_inputs, split_into_windows
from engines.style.network import StyleNetwork


def build_sample_inputs(batch_size: int) -> dict[str, Array]:
    """Return the frame graph's inputs by name: `batch_size` first frames of generated signing in random
    styles, every third in plain mode."""
    rig, rng = build_rig(SIGNER), np.random.default_rng(1)
    signing = generate_signing(rig.body, rig.surface, rng, sign_count=4, fps=FPS, noise_scale=0.3)
    inputs = {name: value.repeat(batch_size, axis=0) for name, value in build_blank_inputs(rig).items()}
    inputs["pose"][:] = signing[np.linspace(0, len(signing) - 1, batch_size + 2, dtype=int)[1:-1]]
    inputs["retargeted"][:] = inputs["pose"][:, : len(UPPER_BODY)]
    inputs["controls"][:, 0] = [
        Controls(dt=0, is_first=1, strength=1, plain=row % 3 == 2) for row in range(batch_size)
    ]
    means, variances, confidence = inputs["style"].swapaxes(0, 1)
    means[:], variances[:], confidence[:] = rng.normal(0, 0.5, means.shape), 0.1, 1
    return inputs


def save_network(network: StyleNetwork, weights: Path) -> None:
    """Write the parameters of `network` to `weights`, and the `encode` and `frame` graphs beside it."""
    with torch.no_grad():
        network.eval().flow.fold_matrices()
    tensors = {name: tensor.contiguous() for name, tensor in network.state_dict().items()}
    frame_inputs = {name: torch.tensor(value) for name, value in build_sample_inputs(2).items()}
    windows = torch.tensor(split_into_windows(build_sample_inputs(2 * WINDOW)["pose"]))
    outputs = ["styled", *(f"next_{name}" for name in STATE)]
    write_files_atomically(
        {
            weights: save(tensors, metadata=build_weights_metadata("style")),
            get_graph_path(weights, "encode"): export_onnx(
                network, {"windows": windows}, ["gates", "firsts", "squares"]
            ),
            get_graph_path(weights, "frame"): export_onnx(StyleGraph(network).eval(), frame_inputs, outputs),
        }
    )
