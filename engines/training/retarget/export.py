"""Saves weights, and the ONNX graphs that serve them without PyTorch."""

from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save
from torch import Tensor, nn

from engines.backends.export import export_onnx, write_files_atomically
from engines.backends.interface import SHIPPED_WEIGHTS, get_graph_path
from engines.backends.weights_version import build_weights_metadata
from engines.common.types import Array
from engines.geometry.skin_shape import build_rig_shapes
from engines.motion.adapter import HumanoidAdapter
from engines.motion.clip import Pose
from engines.motion.humanoid import UPPER_BODY
from engines.procedural.bodies import AVATAR, SIGNER, build_rig
from engines.procedural.signing import generate_clip
from engines.retarget.graph import FrameGraph
from engines.retarget.loader import load_graph
from engines.retarget.tensor_names import PREPARE_INPUTS, PREPARE_OUTPUTS


class _PrepareGraph(nn.Module):
    def __init__(self, graph: FrameGraph) -> None:
        super().__init__()
        self.frame_graph = graph

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        field_count = len(inputs) // 2
        return tuple(self.frame_graph.prepare_pair(inputs[:field_count], inputs[field_count:-1], inputs[-1]))


def build_sample_inputs(batch_size: int) -> dict[str, Array]:
    """Return the frame graph's inputs by name: `batch_size` frames of generated signing, with the initial
    state."""
    bodies = _build_sample_bodies()
    with torch.no_grad():
        pair = _PrepareGraph(load_graph(SHIPPED_WEIGHTS))(*bodies)
    clip = generate_clip(build_rig(SIGNER), seed=1, sign_count=4)
    indices = np.linspace(0, len(clip) - 1, batch_size + 2, dtype=int)[1:-1]
    pose = HumanoidAdapter(clip.rig).to_humanoid(Pose(clip.rotations[indices], clip.root[indices])).rotations
    upper_body = pose[:, : len(UPPER_BODY)].astype(np.float32)
    inputs = {
        "reference": upper_body,
        "pose": upper_body.copy(),
        "whole_pose": pose.astype(np.float32),
        "rate": np.full((batch_size, 1, 1), 60, np.float32),
    }
    return inputs | {
        name: tensor.numpy().repeat(batch_size, 0) for name, tensor in zip(PREPARE_OUTPUTS, pair, strict=True)
    }


def _build_sample_bodies() -> tuple[Tensor, ...]:
    shapes = (build_rig_shapes(rig) for rig in map(build_rig, (SIGNER, AVATAR)))
    return (*(torch.tensor(tensor) for shape in shapes for tensor in shape), torch.ones(1, 2))


def save_graph(graph: FrameGraph, weights: Path) -> None:
    """Write the parameters of `graph` to `weights`, and the `prepare` and `frame` graphs beside it."""
    graph, bodies = graph.cpu().eval(), dict(zip(PREPARE_INPUTS, _build_sample_bodies(), strict=True))
    tensors = {name: tensor.contiguous() for name, tensor in graph.state_dict().items()}
    frame_inputs = {name: torch.tensor(value) for name, value in build_sample_inputs(2).items()}
    write_files_atomically(
        {
            weights: save(tensors, metadata=build_weights_metadata("retarget")),
            get_graph_path(weights, "prepare"): export_onnx(
                _PrepareGraph(graph).eval(), bodies, [*PREPARE_OUTPUTS], batched=False
            ),
            get_graph_path(weights, "frame"): export_onnx(graph, frame_inputs, ["corrected", "next_state"]),
        }
    )
