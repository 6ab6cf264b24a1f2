"""Retarget clip files, or directories of them, to an avatar."""

import argparse
from contextlib import closing
from functools import partial
from pathlib import Path

from engines.common.errors import SigncastError
from engines.common.types import METHODS
from engines.formats.registry import WRITABLE_SUFFIXES, check_writable
from engines.retarget.file_conversion import (
    MAX_DEFAULT_PROCESSES,
    ClipConverter,
    ConversionJob,
    convert_files,
    plan_jobs,
)
from engines.retarget.retargeter import retarget
from signcast.commands import options


def configure_parser(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    add = parser.add_argument
    add("clips", nargs="+", type=Path, metavar="CLIP", help="a clip file, or a directory of clips")
    options.add_avatar_arguments(parser)
    add("-o", "--output", required=True, type=Path, metavar="OUT", help="a file or, for several, a directory")
    formats = [suffix[1:] for suffix in WRITABLE_SUFFIXES]
    add("--format", choices=formats, help="the file format in an output directory (default: bvh)")
    add("--method", choices=METHODS, default="full", help="full runs network and solver (default: full)")
    processes = f"worker processes (default: one per CPU, up to {MAX_DEFAULT_PROCESSES})"
    add("--jobs", type=int, metavar="N", help=processes)
    options.add_style_arguments(parser)
    add("--plain-style", action="store_true", help="style the whole body, for motion that is not signing")
    add("--rehearse-style", action="store_true", help="estimate each clip's style before restyling it")
    options.add_style_weights_argument(parser)
    options.add_clip_arguments(parser)
    options.add_weights_argument(parser)


def run_command(arguments: argparse.Namespace) -> None:
    """Convert every clip, and then raise SigncastError if any failed."""
    if not arguments.style and (arguments.plain_style or arguments.rehearse_style):
        raise SigncastError("--plain-style and --rehearse-style need --style")
    clips, output = arguments.clips, arguments.output
    is_single_file = len(clips) == 1 and not clips[0].is_dir() and not output.is_dir()
    if is_single_file:
        check_writable(output)
        if arguments.format not in (None, output.suffix.lower()[1:]):
            raise SigncastError(f"{output}: the suffix does not match --format {arguments.format}")
        jobs = [ConversionJob(clips[0], output)]
    elif output.is_file() or (output.suffix.lower() in WRITABLE_SUFFIXES and not output.is_dir()):
        raise SigncastError(f"{output}: with several clips, --output must be a directory")
    else:
        jobs = plan_jobs(clips, output, f".{arguments.format or 'bvh'}", arguments.avatar)
    style_path = Path(arguments.style) if arguments.style else None
    input_paths = [*(job.input_path for job in jobs), arguments.avatar, arguments.signer, style_path]
    options.check_no_overwrite((job.output_path for job in jobs), input_paths)
    if not is_single_file:
        _convert_with_progress(jobs, arguments)
    elif failure := _create_converter(arguments).convert_file(jobs[0], create_directory=False):
        raise SigncastError(failure)


def _create_converter(arguments: argparse.Namespace) -> ClipConverter:
    avatar, backend = options.load_avatar(arguments), options.create_backend(arguments)
    retarget_clip = partial(
        retarget,
        avatar=avatar,
        method=arguments.method,
        backend=backend,
        style=options.load_style(arguments.style, backend) if arguments.style else None,
        style_strength=arguments.style_strength,
        plain_style=arguments.plain_style,
        rehearse_style=arguments.rehearse_style,
    )
    return ClipConverter(options.create_clip_reader(arguments), retarget_clip, backend)


def _convert_with_progress(jobs: list[ConversionJob], arguments: argparse.Namespace) -> None:
    from tqdm import tqdm  # Imported here, so that the server does not load it.

    failures = []
    with (
        closing(convert_files(partial(_create_converter, arguments), jobs, arguments.jobs)) as results,
        tqdm(results, total=len(jobs), unit="clip", leave=False, disable=None) as bar,
    ):
        for failure in filter(None, bar):
            failures.append(failure)
            bar.set_postfix(failed=len(failures))
    print(f"Wrote {len(jobs) - len(failures)} of {len(jobs)} clips to {arguments.output}")
    if failures:
        raise SigncastError("\n  ".join([f"{len(failures)} of {len(jobs)} clips failed:", *failures]))
