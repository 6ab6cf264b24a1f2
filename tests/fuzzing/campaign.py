"""Runs a parser on mutated samples and collects its failures. Needs Linux's resource limits and timers."""

import faulthandler
import logging
import resource
import signal
import time
import traceback
from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass, field
from itertools import accumulate
from random import Random
from typing import NamedTuple

import numpy as np
import psutil

from engines.common.errors import SigncastError
from engines.formats import limits
from tests.fuzzing.mutation import Mutator

TIMEOUT_SECONDS = 2.0
"""The CPU time limit per input. Wall time would give false positives on a loaded machine."""
MAX_MEMORY_BYTES = 2**29
_ACCEPTED, _IGNORED = "accepted", "ignored"


class Case(NamedTuple):
    """A `sample` to mutate, and the parser that receives the mutations."""

    name: str
    sample: bytes
    feed: Callable[[bytes], object]
    """Parses an input, and asserts the invariants of the result. It returns 0 if it ignored the input."""
    weight: float = 1
    """The sampling weight. Small samples that are rejected early are cheap, so theirs is high."""


class ParserTimeout(BaseException):
    """An input exceeded `TIMEOUT_SECONDS`."""


@dataclass
class CaseStats:
    """Input counts and CPU seconds."""

    input_count: int = 0
    accepted_count: int = 0
    deep_count: int = 0
    """Inputs that got past the first check: accepted, or rejected at another line than garbage is."""
    seconds: float = 0


@dataclass
class CampaignResult:
    """The statistics of each case, by name, and the failures."""

    case_stats: dict[str, CaseStats]
    failures: dict[str, tuple[str, bytes]] = field(default_factory=dict)
    """By exception type and source line: the first traceback and input."""

    @property
    def total(self) -> CaseStats:
        return CaseStats(*map(sum, zip(*map(astuple, self.case_stats.values()), strict=True)))


def apply_resource_limits() -> None:
    """Limit this process's memory permanently, and install the timeout handlers.

    The file limits are lowered, so that any slow or large parse indicates a missing limit.
    """
    limits.MAX_FRAMES, limits.MAX_ROTATIONS, limits.MAX_UNPACKED_BYTES = 2000, 40_000, 2**23
    address_space_limit = psutil.Process().memory_info().vms + MAX_MEMORY_BYTES
    resource.setrlimit(resource.RLIMIT_AS, (address_space_limit, address_space_limit))
    logging.disable(logging.WARNING)
    np.seterr(all="ignore")
    signal.signal(signal.SIGPROF, _raise_timeout)
    faulthandler.enable()
    faulthandler.register(signal.SIGVTALRM, chain=True)


def run_campaign(cases: Sequence[Case], seed: int, max_inputs: int, max_seconds: float) -> CampaignResult:
    """Fuzz `cases` for `max_inputs` inputs or `max_seconds` of CPU time, starting with one input each."""
    rng, result = Random(seed), CampaignResult({case.name: CaseStats() for case in cases})
    pool = [(case, Mutator(case.sample), _find_first_checks(case, result)) for case in cases]
    weights, total_seconds = [*accumulate(case.weight for case in cases)], 0.0
    for index in range(max_inputs):
        entry = pool[index] if index < len(pool) else rng.choices(pool, cum_weights=weights)[0]
        case, mutate, first_checks = entry
        start_time, stats = time.process_time(), result.case_stats[case.name]
        outcome = _run_input(case, mutate(rng), f"input {index}", result)
        stats.input_count += 1
        stats.accepted_count += outcome == _ACCEPTED
        stats.deep_count += outcome not in first_checks
        stats.seconds += (elapsed_seconds := time.process_time() - start_time)
        if (total_seconds := total_seconds + elapsed_seconds) > max_seconds:
            break
    return result


def _find_first_checks(case: Case, result: CampaignResult) -> set[str]:
    """Return the outcomes of inputs that have none of the structure of the sample of `case`."""
    garbage = (b"", b"?" * len(case.sample), bytes(byte ^ 0xFF for byte in case.sample))
    return {_run_input(case, data, "garbage", result) for data in garbage} - {_ACCEPTED} | {_IGNORED}


def _run_input(case: Case, data: bytes, label: str, result: CampaignResult) -> str:
    """Return _ACCEPTED, _IGNORED, or the location of the error. Add a failure to `result`, as `label`."""
    try:
        return _feed_with_timeout(case, data)
    except (Exception, ParserTimeout) as error:
        frame = traceback.extract_tb(error.__traceback__)[-1 - isinstance(error, ParserTimeout)]
        location = f"{type(error).__name__} at {frame.filename}:{frame.lineno}"
        if location not in result.failures:
            result.failures[location] = f"{case.name}, {label}\n{traceback.format_exc()}", data
        return location


def _feed_with_timeout(case: Case, data: bytes) -> str:
    signal.setitimer(signal.ITIMER_PROF, TIMEOUT_SECONDS)
    signal.setitimer(signal.ITIMER_VIRTUAL, 5 * TIMEOUT_SECONDS)  # Kills a hang in native code.
    try:
        count = case.feed(data)
        return _IGNORED if isinstance(count, int) and not count else _ACCEPTED
    except SigncastError as error:
        assert str(error).isprintable(), "the error message contains control characters"
        return _locate_root_cause(error)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)


def _locate_root_cause(error: BaseException) -> str:
    while error.__context__ and error.__context__.__traceback__:
        error = error.__context__
    *_, (frame, line_number) = traceback.walk_tb(error.__traceback__)
    return f"{frame.f_code.co_filename}:{line_number}"


def _raise_timeout(*_: object) -> None:
    raise ParserTimeout
