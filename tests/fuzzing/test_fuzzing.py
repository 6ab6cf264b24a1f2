import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the fuzzer needs Linux's limits and timers")


def run_python(*arguments: str) -> subprocess.CompletedProcess[str]:
    """Run Python with `arguments` in a subprocess, since the memory limit cannot be removed."""
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, encoding="utf-8")


@pytest.mark.parametrize("options", [["--inputs", "8000"], ["--inputs", "200", "--uniform"]], ids=" ".join)
def test_parsers_pass_fuzzing(options: list[str]) -> None:
    result = run_python("-m", "tests.fuzzing", "--seconds", "3", *options)
    assert result.returncode == 0, result.stdout + result.stderr


def test_campaign_detects_each_failure_type() -> None:
    script = """
import numpy
from tests.fuzzing import campaign, invariants
campaign.TIMEOUT_SECONDS = 0.2
campaign.apply_resource_limits()
def reject_input(data): raise campaign.SigncastError("no")
def reject_with_newline(data): raise campaign.SigncastError("no\\n")
def loop_forever(data):
    while True: pass
feeds = [len, reject_input, reject_with_newline, lambda _: {}[0], lambda _: bytes(2**30), loop_forever]
feeds.append(lambda _: invariants.check_rotations(numpy.zeros(4)))
cases = [campaign.Case(str(index), b"1", feed) for index, feed in enumerate(feeds)]
result = campaign.run_campaign(cases, 0, len(feeds), 60)
print(result.total.accepted_count, *(location.split()[0] for location in result.failures))
"""
    output = run_python("-c", script).stdout.split()
    assert output == ["1", "AssertionError", "KeyError", "MemoryError", "ParserTimeout", "AssertionError"]


def test_campaign_counts_the_inputs_that_get_past_the_first_check() -> None:
    script = """
from tests.fuzzing import campaign
def check_magic(data):
    if not data.startswith(b"magic"): raise campaign.SigncastError("no magic")
    with_magic.append(data)
    raise campaign.SigncastError("invalid body")
with_magic = []
cases = [campaign.Case("magic", b"magic 1 2 3", check_magic), campaign.Case("ignored", b"1", lambda _: 0)]
total = campaign.run_campaign(cases, 0, 200, 60).total
print(total.accepted_count, total.deep_count == len(with_magic), 0 < total.deep_count < 100)
"""
    assert run_python("-c", script).stdout.split() == ["0", "True", "True"]
