"""Writes the style weights of the baseline, which matches each channel's mean and deviation.

Its flow is untrained, so it only normalises each channel. The running statistics, their priors' durations and
the sign constraints are the shipped ones.
"""

import argparse
from pathlib import Path

import numpy as np
import torch

from engines.backends.interface import SHIPPED_STYLE_WEIGHTS
from engines.style.loader import load_network
from engines.style.network import StyleNetwork
from engines.training.style.dataset import StyleDataset, generate_training_motion
from engines.training.style.export import save_network

_CLIP_COUNT, _WINDOW_COUNT = 60, 128


def main() -> None:
    """Write the weights file named on the command line, and its graphs."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, metavar="WEIGHTS")
    output = parser.parse_args().output
    torch.manual_seed(0)
    network, rng = StyleNetwork(), np.random.default_rng(0)
    dataset = StyleDataset([generate_training_motion(rng) for _ in range(_CLIP_COUNT)], network)
    network.initialize_parameters(dataset.sample_batch(_WINDOW_COUNT, rng).perturbed)
    network.adain.log_doubt_seconds = load_network(SHIPPED_STYLE_WEIGHTS).adain.log_doubt_seconds
    save_network(network, output)


if __name__ == "__main__":
    main()
