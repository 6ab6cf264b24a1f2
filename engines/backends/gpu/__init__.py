"""The backends for NVIDIA GPUs, and the runner that they share."""
