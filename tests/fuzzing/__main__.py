"""Fuzzes the parsers, in sequence, and exits with status 1 if any fails."""

import argparse
import sys
from pathlib import Path

from tests.fuzzing.campaign import apply_resource_limits, run_campaign
from tests.fuzzing.targets import TARGETS


def main() -> bool:
    """Run the command line, and return whether any target failed."""
    parser = argparse.ArgumentParser(prog="python -m tests.fuzzing", description=__doc__)
    add_argument = parser.add_argument
    add_argument("targets", nargs="*", metavar="TARGET", help=f"any of {', '.join(TARGETS)} (default: all)")
    add_argument("--inputs", type=int, default=1_000_000, help="inputs per target (default: %(default)s)")
    add_argument(
        "--seconds", type=float, default=600, help="CPU time limit per target (default: %(default)s)"
    )
    add_argument(
        "--seed", type=int, default=0, help="the same seed gives the same inputs (default: %(default)s)"
    )
    add_argument(
        "--uniform", action="store_true", help="ignore case weights: slower, but tests full rigs more"
    )
    add_argument("--save-failures", type=Path, metavar="DIRECTORY", help="where to save the failing inputs")
    arguments = parser.parse_args()
    if unknown_targets := set(arguments.targets) - TARGETS.keys():
        parser.error(f"{min(unknown_targets)} is not a target; expected one of {', '.join(TARGETS)}")
    apply_resource_limits()
    has_failures = False
    for target in arguments.targets or TARGETS:
        cases = [case._replace(weight=1) if arguments.uniform else case for case in TARGETS[target]()]
        result = run_campaign(cases, arguments.seed, arguments.inputs, arguments.seconds)
        case_rows = {f"  {name}": stats for name, stats in result.case_stats.items()}
        for name, stats in ({target: result.total} | case_rows).items():
            input_count = max(stats.input_count, 1)
            print(
                f"{name:28}{stats.input_count:>10,} inputs{stats.deep_count / input_count:6.0%} past the "
                f"first check{stats.accepted_count / input_count:6.0%} accepted{stats.seconds:8.1f} s"
            )
        for index, (report, data) in enumerate(result.failures.values()):
            print(f"FAILURE in {target}: {report}")
            if arguments.save_failures:
                (arguments.save_failures / f"{target}-{index}").write_bytes(data)
        sys.stdout.flush()
        has_failures |= bool(result.failures)
    return has_failures


sys.exit(main())
