"""The stages that compute a frame, and the tensors that connect them.

    source_frame -> source -> [retarget] -> [style -> style_blend] -> avatar -> avatar_frame

The style stages of version 1 weights precede retargeting.

A frame is [3 + 4 * joints]: the root's position, then each joint's local rotation. Tables with a row for
each joint are padded to one of `JOINT_CAPACITIES`, so that a few graphs serve every rig.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from engines.backends.interface import WEIGHTS_DIRECTORY, Backend, ModelSpec, Stage, get_graph_path
from engines.backends.onnx_runtime import open_session
from engines.backends.weights_version import read_weights_version
from engines.common.errors import BackendError
from engines.common.types import Array
from engines.motion import quaternion as quat
from engines.motion.adapter import HumanoidAdapter
from engines.motion.humanoid import BONES, SIDES, UPPER_BODY
from engines.motion.rig import MAX_JOINTS, Rig
from engines.retarget.foot_table import build_foot_table
from engines.style.layout import STATE

if TYPE_CHECKING:
    from torch import nn

JOINT_CAPACITIES = {128: 5, 512: 6, MAX_JOINTS: 11}
"""Each with its number of ancestor tables, n, which covers a source that is 2^n joints deep."""

Tensors = dict[str, Array]


def _load_module(name: str, weights: Path | None = None) -> nn.Module:
    """PyTorch is optional, so it is imported only when a backend asks for a module."""
    from engines.retarget import adapter_graphs, loader
    from engines.style import loader as style_loader

    if weights:
        _require_current_graph(name, weights)
        return {"retarget": loader, "style": style_loader}[name].load_graph(weights)
    module_types: dict[str, Callable[[], nn.Module]] = {
        "source": adapter_graphs.SourceGraph,
        "style_blend": adapter_graphs.StyleBlendGraph,
        "avatar": adapter_graphs.AvatarGraph,
    }
    return module_types[name]().eval()


@cache
def has_version_1_style(style_weights: Path) -> bool:
    """Return whether the graph beside `style_weights` styles the signer's body, before retargeting."""
    return read_weights_version(style_weights, "style") == 1


def _require_current_graph(name: str, weights: Path) -> None:
    """Raise BackendError unless the graphs beside `weights` were exported from today's module."""
    is_current = (
        not has_version_1_style(weights)
        if name == "style"
        else "whole_pose" in open_session(get_graph_path(weights, "frame")).input_shapes
    )
    if not is_current:
        raise BackendError(
            f"{weights} has graphs of an older version, which a PyTorch backend cannot run. Export new ones "
            f"with: signcast train {name} --fine-tune {weights} --steps 0 -o NEW.safetensors"
        )


@cache
def get_adapter_model(name: str, joint_capacity: int | None = None) -> ModelSpec:
    """Return the model "source" or "avatar" for `joint_capacity` joints, or the model "style_blend"."""
    stem = f"{name}_{joint_capacity}" if joint_capacity else name
    return ModelSpec(WEIGHTS_DIRECTORY / f"adapter.{stem}.onnx", partial(_load_module, name))


@cache
def get_network_model(name: str, weights: Path) -> ModelSpec:
    """Return the model "retarget" or "style" that was exported beside `weights`."""
    return ModelSpec(get_graph_path(weights, "frame"), partial(_load_module, name, weights))


@cache
def get_prepare_model(weights: Path) -> ModelSpec:
    """Return the set-up model that computes the retargeting graph's constants for a pair of rigs."""
    return replace(get_network_model("retarget", weights), graph_path=get_graph_path(weights, "prepare"))


def list_models(backend: Backend) -> list[ModelSpec]:
    """Return every model that a stream on `backend` may run."""
    return [
        get_network_model("retarget", backend.weights),
        get_network_model("style", backend.style_weights),
        get_adapter_model("style_blend"),
        *(
            get_adapter_model(name, capacity)
            for name in ("source", "avatar")
            for capacity in JOINT_CAPACITIES
        ),
    ]


def select_joint_capacity(rig: Rig) -> int:
    """Return the smallest of `JOINT_CAPACITIES` that fits the joint count and the depth of `rig`."""
    return next(
        capacity
        for capacity, table_count in JOINT_CAPACITIES.items()
        if len(rig) <= capacity and len(rig.tree.ancestor_tables) <= table_count
    )


def build_stages(
    backend: Backend, signer: Rig, avatar: Rig, *, is_corrected: bool, is_styled: bool, is_same_skeleton: bool
) -> list[Stage]:
    """Return a stream's stages. `is_corrected` includes the retargeting network and the closing step."""
    stages = [Stage(0, get_adapter_model("source", select_joint_capacity(signer)), {})]
    is_styled_first = is_styled and has_version_1_style(backend.style_weights)
    if is_styled:
        names = {"pose": "source_pose", "retargeted": "upper_body"} | {f"next_{name}": name for name in STATE}
        order = 1 if is_styled_first else 4
        stages.append(Stage(order, get_network_model("style", backend.style_weights), names))
        stages.append(Stage(order + 1, get_adapter_model("style_blend"), {"styled_hips": "hips"}))
    if is_corrected:
        names = {"pose": "upper_body", "corrected": "upper_body", "next_state": "state"}
        names["reference"] = "reference" if is_styled_first else "upper_body"
        names["whole_pose"] = "styled" if is_styled_first else "source_pose"
        stages.append(Stage(3, get_network_model("retarget", backend.weights), names))
    names = {"pose": "styled" if is_styled else "source_pose"}
    if is_same_skeleton:  # Start from the source's frame, so that its twist and helper joints are kept.
        names |= {"base_pose": "source_pose", "base_rotations": "source_rotations"}
    stages.append(Stage(6, get_adapter_model("avatar", select_joint_capacity(avatar)), names))
    return sorted(stages, key=lambda stage: stage.order)


def _pad_rows(rows: Array, row_count: int) -> Array:
    """Repeat the last of `rows`, which stands for "no joint", until there are `row_count`."""
    return rows[np.minimum(np.arange(row_count), len(rows) - 1)]


def build_source_tensors(signer: Rig) -> Tensors:
    """Return the source stage's tables, and the tensors that pass between stages."""
    adapter, capacity = HumanoidAdapter(signer), select_joint_capacity(signer)
    ancestor_tables = np.full((JOINT_CAPACITIES[capacity], capacity + 1), -1)
    for padded, ancestors in zip(ancestor_tables, signer.tree.ancestor_tables, strict=False):
        padded[: len(ancestors)] = ancestors
    return {
        "ancestor_tables": ancestor_tables % (capacity + 1),
        "upright": adapter.upright[None],
        "bone_joints": adapter.bone_joints,
        "inverse_t_pose": adapter.inverse_t_pose,
        "root_to_canonical": adapter.root_to_canonical,
        "signer_feet": build_foot_table(signer.body),
        "source_rotations": np.zeros((capacity + 1, 4)),
        "source_pose": np.zeros((len(BONES), 4)),
        "upper_body": np.zeros((len(UPPER_BODY), 4)),
        "reference": np.zeros((len(UPPER_BODY), 4)),
        "hips": np.zeros((1, 3)),
    }


def build_avatar_tensors(signer: Rig, avatar: Rig, *, adapts_to_body: bool) -> Tensors:
    """Return the avatar stage's tables. `adapts_to_body` spreads forearm twist and grounds the feet."""
    adapter, capacity = HumanoidAdapter(avatar, spread_twist=adapts_to_body), select_joint_capacity(avatar)
    twist_gains = np.zeros((1, 4)) if adapter.twist_gains is None else adapter.twist_gains
    has_feet = all(side + "Foot" in rig.bones for rig in (signer, avatar) for side in SIDES)
    return {
        "base_pose": np.tile(quat.IDENTITY, (len(BONES), 1)),
        "base_rotations": _pad_rows(adapter.t_pose, capacity + 1),
        "drivers": _pad_rows(adapter.drivers, capacity + 1) % (len(BONES) + 1),
        "parents": _pad_rows(np.append(avatar.tree.parents, -1), capacity) % (capacity + 1),
        "twist_gains": _pad_rows(twist_gains, capacity + 1),
        "avatar_feet": build_foot_table(avatar.body),
        "grounding": np.full((1, 1), float(adapts_to_body and has_feet)),
        "root_from_canonical": adapter.root_from_canonical,
    }
