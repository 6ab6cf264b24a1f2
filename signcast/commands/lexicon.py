"""Check a lexicon for unreadable, duplicate and doubtful clips."""

import argparse
import json
from collections import Counter
from functools import partial
from pathlib import Path

from tqdm import tqdm

from engines.common.errors import SigncastError
from engines.synthesis.gloss_index import GlossIndex
from engines.synthesis.lexicon_check import check_lexicon


def configure_parser(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    parser.add_argument("action", choices=("check",))
    parser.add_argument("directory", type=Path, metavar="DIR", help="clips named after their glosses")
    parser.add_argument("--json", action="store_true", help="print JSON")


def run_command(arguments: argparse.Namespace) -> None:
    """Print each finding and a summary. Raise SigncastError if a clip is unreadable or a duplicate."""
    index = GlossIndex(arguments.directory)
    index.validate(requires_clips=True)
    gloss_count = len(index.glosses)
    findings = check_lexicon(index, partial(tqdm, total=gloss_count, unit="clip", leave=False, disable=None))
    counts = Counter(kind for kind, _ in {(finding.kind, finding.path) for finding in findings})
    summary = ", ".join(f"{counts[kind]} {kind}" for kind in ("unreadable", "duplicate", "doubtful"))
    if arguments.json:
        rows = [{"kind": kind, "path": path, "message": message} for kind, path, message in findings]
        print(json.dumps({"glosses": gloss_count, "findings": rows}, indent=2))
    else:
        for kind, path, message in findings:  # A file's name must not send escape codes to the terminal.
            line = f"{kind:11}{path}: {message}"
            print("".join(c if c.isprintable() else ascii(c)[1:-1] for c in line))
        print(f"{gloss_count} glosses: {summary}")
    if counts["unreadable"] or counts["duplicate"]:
        raise SigncastError(f"{arguments.directory}: the lexicon has clips that cannot be played")
