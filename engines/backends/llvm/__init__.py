"""Compiles an ONNX graph to machine code for this CPU, for one frame at a time.

A frame's tensors are so small that an interpreter spends its time between nodes. Here every shape is
fixed, so each node becomes a few vector loops, and the graph becomes one function that allocates nothing.
"""
