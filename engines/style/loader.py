"""Loads the style modules from their weights."""

from pathlib import Path

import torch

from engines.backends.export import load_weights
from engines.style.graph import StyleGraph
from engines.style.network import StyleNetwork


def load_network(weights: Path) -> StyleNetwork:
    """Return the network with the safetensors file `weights`."""
    network = StyleNetwork()
    load_weights(network, weights, "style")
    with torch.no_grad():
        network.flow.fold_matrices()
    return network


def load_graph(weights: Path) -> StyleGraph:
    """Return the module for live frames with the safetensors file `weights`, in evaluation mode."""
    return StyleGraph(load_network(weights)).eval()
