"""Exports the graphs that have no weights. Run it as a module after changing `adapter_graphs.py`."""

import inspect

import numpy as np
import torch

from engines.backends.export import export_onnx, write_files_atomically
from engines.backends.interface import ModelSpec
from engines.motion.rig import Rig
from engines.procedural.bodies import SIGNER, build_rig
from engines.retarget import frame_stages
from engines.retarget.frame_stages import JOINT_CAPACITIES, get_adapter_model
from engines.style.layout import build_blank_inputs

_OUTPUT_NAMES = {
    "source": ["source_rotations", "source_pose", "upper_body", "hips"],
    "style_blend": ["reference", "upper_body", "styled_hips"],
    "avatar": ["avatar_frame"],
}


def _build_example_rig(joint_count: int) -> Rig:
    rig = build_rig(SIGNER)
    extra_count = joint_count - len(rig)
    names = [*rig.names, *(f"extra{index}" for index in range(extra_count))]
    offsets = np.vstack([rig.offsets, np.zeros((extra_count, 3))])
    return Rig(names, [*rig.parents, *[0] * extra_count], offsets, bones=rig.bones)


def export_adapter(name: str, joint_capacity: int | None = None) -> tuple[ModelSpec, bytes]:
    """Return the model that `get_adapter_model` gives for these arguments, and its ONNX graph."""
    model, rig = get_adapter_model(name, joint_capacity), _build_example_rig(joint_capacity or 128)
    tensors = {key: rows[0] for key, rows in build_blank_inputs(rig).items()}
    tensors |= frame_stages.build_source_tensors(rig) | frame_stages.build_avatar_tensors(
        rig, rig, adapts_to_body=True
    )
    tensors |= {"source_frame": np.ones(3 + 4 * len(rig)), "styled": tensors["pose"]}
    module = model.load_module()
    inputs = {
        key: torch.tensor(
            np.stack([tensors[key]] * 2),
            dtype=torch.float32 if tensors[key].dtype.kind == "f" else torch.int32,
        )
        for key in inspect.signature(module.forward).parameters
    }
    return model, export_onnx(module, inputs, _OUTPUT_NAMES[name])


if __name__ == "__main__":
    exports = [
        export_adapter(name, capacity) for name in ("source", "avatar") for capacity in JOINT_CAPACITIES
    ]
    write_files_atomically(
        {model.graph_path: graph for model, graph in [*exports, export_adapter("style_blend")]}
    )
