"""Runs clips through the shipped flow and its inverse, and prints the maximum error in any channel."""

import argparse
from pathlib import Path

import torch

import signcast
from engines.backends.factory import get_default_backend
from engines.formats.clip_search import find_clips
from engines.style.encoding import resample_canonical_rotations
from engines.style.layout import split_into_windows
from engines.style.loader import load_network

_REPEAT_COUNT = 20


@torch.no_grad()
def main() -> None:
    """Print the round-trip error for each directory on the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directories", nargs="+", type=Path, metavar="DIRECTORY")
    torch.set_num_threads(1)
    network = load_network(get_default_backend().style_weights)
    for directory in parser.parse_args().directories:
        clips = (resample_canonical_rotations(signcast.load(path)) for path in find_clips(directory))
        channels, positions = network.compute_forms(
            torch.cat([torch.tensor(split_into_windows(clip)) for clip in clips])
        )
        context, history = network.flow.read_positions(positions), network.flow.create_history(channels)
        values, errors = channels, []
        for _ in range(_REPEAT_COUNT):
            values = network.flow.inverse(network.flow(values, context, history)[0], context, history)
            errors.append((values - channels).abs().max())
        print(
            f"{directory}: {len(channels)} windows, {errors[0]:.1e} once, "
            f"{errors[-1]:.1e} after {_REPEAT_COUNT}"
        )


if __name__ == "__main__":
    main()
