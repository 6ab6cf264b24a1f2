"""Download the tracker that the /camera/ page runs: MediaPipe Holistic, 53 MB."""

import argparse
from pathlib import Path

from clients.web.tracker_files import copy_tracker_files, download_tracker_files, get_tracker_directory


def configure_parser(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    parser.add_argument(
        "--from",
        dest="package_directory",
        type=Path,
        metavar="DIRECTORY",
        help="copy the tracker from an unpacked @mediapipe/holistic package, instead of downloading it",
    )


def run_command(arguments: argparse.Namespace) -> None:
    """Verify the tracker's files, and store them for `serve`."""
    output_directory = get_tracker_directory()
    if arguments.package_directory:
        copy_tracker_files(arguments.package_directory, output_directory)
    else:
        download_tracker_files(output_directory)
    print(f"Installed in {output_directory}. Start or restart `signcast serve`, and open /camera/.")
