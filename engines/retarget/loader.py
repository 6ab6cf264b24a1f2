"""Loads the retargeting module from its weights."""

from pathlib import Path

from engines.backends.export import load_weights
from engines.backends.interface import SHIPPED_WEIGHTS
from engines.retarget.graph import FrameGraph


def load_graph(weights: Path) -> FrameGraph:
    """Return the module with the safetensors file `weights`, in evaluation mode.

    Weights from before the smoothers get the shipped ones.
    """
    graph = FrameGraph()
    for path in dict.fromkeys((SHIPPED_WEIGHTS, weights)):
        load_weights(graph, path, "retarget", optional_prefix="wrist_solver.")
    return graph.eval()
