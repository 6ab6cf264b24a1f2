"""The interface between the frame pipeline and a device that runs its graphs.

A stream owns a `Slot`: named tensors on the device, and the `Stage`s that read and write them. Tensors
have no batch axis, and their elements are float32 or int32. A batch is a sequence of slots.
"""

import sys
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol

from engines.common.errors import FormatError
from engines.common.types import Array

if TYPE_CHECKING:
    from torch import nn

WEIGHTS_DIRECTORY = Path(__file__).parent.parent / "weights"
SHIPPED_WEIGHTS = WEIGHTS_DIRECTORY / "retarget.safetensors"
SHIPPED_STYLE_WEIGHTS = WEIGHTS_DIRECTORY / "style.safetensors"


def get_graph_path(weights: Path, graph_name: str) -> Path:
    """Return the path of the ONNX graph `graph_name` that was exported beside `weights`."""
    return weights.with_suffix(f".{graph_name}.onnx")


def require_graph(graph_path: Path) -> Path:
    """Return `graph_path`, or raise FormatError if there is no such file."""
    if not graph_path.is_file():
        raise FormatError(f"{graph_path}: no such graph; `signcast train` writes it beside the weights")
    return graph_path


@dataclass(frozen=True)
class ModelSpec:
    """One graph. Each of its inputs and outputs has a leading batch axis, and no other dynamic axis."""

    graph_path: Path
    load_module: Callable[[], nn.Module] = field(compare=False)
    """Returns the PyTorch module that `graph_path` was exported from. It takes the graph's inputs and returns
    a tuple of its outputs, both in the graph's order. Only the PyTorch backends call it."""


class Stage(NamedTuple):
    """A graph, connected to a slot's tensors."""

    order: int
    """In a batch, every stage of a lower `order` finishes first."""
    model: ModelSpec
    tensor_names: Mapping[str, str]
    """The slot tensor for each graph input and output whose name differs from that tensor's. An output may
    share a tensor with an input: the graph reads the old value."""


class _SizedTensor(Protocol):
    @property
    def size(self) -> int: ...


def select_stage_tensors[Tensor: _SizedTensor](
    stage: Stage, tensors: Mapping[str, Tensor], sizes: Mapping[str, int]
) -> list[Tensor]:
    """Return a slot's `tensors` for the graph's inputs and outputs, whose element counts are `sizes`."""
    selected = []
    for name, size in sizes.items():
        tensor = tensors.get(stage.tensor_names.get(name, name))
        if tensor is None or tensor.size != size:
            raise FormatError(
                f"{stage.model.graph_path}: not a graph for this stage: it has a tensor {name!r} of "
                f"{size} elements, and the stream has {'none' if tensor is None else tensor.size}"
            )
        selected.append(tensor)
    return selected


class Slot(ABC):
    """One stream's tensors. Their memory is released with the slot."""

    @abstractmethod
    def write_tensors(self, tensors: Mapping[str, Array]) -> None:
        """Copy `tensors` to the device by name. The first write of a name allocates it and fixes its size."""

    @abstractmethod
    def map_tensor(self, name: str, size: int) -> Array:
        """Allocate `size` zeroed float32 elements, and return them as a flat array that the host shares.

        Stages see what the host writes before `Backend.run_batch`, and the host sees their output after it.
        """

    @abstractmethod
    def bind_stages(self, stages: Sequence[Stage]) -> None:
        """Replace the stages that a frame runs. All of their tensors must exist, with the graph's sizes."""


class Backend(ABC):
    """Runs batches on one device. `run_batch` and the slots' methods are for one thread at a time."""

    name: str
    reason = ""
    """Why it was chosen, if it was not requested by name."""
    max_useful_batch_size = sys.maxsize
    """A batch of more streams saves no time for each, and only delays the first one's result."""

    def __init__(self, weights: Path | None = None, style_weights: Path | None = None) -> None:
        self.weights, self.style_weights = weights or SHIPPED_WEIGHTS, style_weights or SHIPPED_STYLE_WEIGHTS

    def __str__(self) -> str:
        return f"{self.name}, since {self.reason}" if self.reason else self.name

    def precompile_models(self, models: Sequence[ModelSpec]) -> None:  # noqa: B027
        """Optionally compile `models` ahead, in a way that suits a long-running process."""

    @abstractmethod
    def load_model(self, model: ModelSpec) -> None:
        """Compile `model`, unless that is done already. `Slot.bind_stages` calls this too."""

    @abstractmethod
    def run_setup_model(self, model: ModelSpec, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """Run `model`'s graph once on the CPU, for a batch of one, and return its float32 outputs."""

    @abstractmethod
    def allocate_slot(self) -> Slot:
        """Return an empty slot."""

    @abstractmethod
    def run_batch(self, slots: Sequence[Slot]) -> None:
        """Run the stages of each of `slots`, which are distinct, and return when all have finished."""


def group_by_model[Call](calls: Sequence[tuple[Stage, Call]]) -> list[tuple[ModelSpec, list[Call]]]:
    """Group a batch's `calls` into one launch for each model, in the order in which they must run."""
    groups: defaultdict[tuple[int, ModelSpec], list[Call]] = defaultdict(list)
    for stage, call in calls:
        groups[stage.order, stage.model].append(call)
    return [(key[1], groups[key]) for key in sorted(groups, key=lambda key: key[0])]
