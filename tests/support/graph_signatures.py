"""Reads the interface of exported ONNX graphs."""

import onnx

from engines.backends.interface import get_graph_path


def read_tensor_names(weights, graph_name):
    """Return the input names and the output names of the graph `graph_name` beside `weights`, in order."""
    graph = onnx.load(get_graph_path(weights, graph_name)).graph
    return [tensor.name for tensor in graph.input], [tensor.name for tensor in graph.output]
