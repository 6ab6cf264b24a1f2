"""Settings from a file and environment variables, and logging."""

import logging
import subprocess
import sys
import threading
import tomllib
from pathlib import Path

import pytest

from engines.common.errors import SigncastError
from signcast import save
from signcast.commands import serve
from signcast.config import MAX_FILE_BYTES, parse_settings
from signcast.logging_setup import MAX_RECORDS_PER_CALL_SITE, PERIOD_SECONDS, LogRateLimitFilter
from tests.support.servers import is_frame_returned, run_server_process
from tests.support.toolchains import ROOT

CONFIG_TEXT = """
port = 1
fps = 59.94
demo = true
avatar = ["a.vrm", "b.vrm"]
vmc-in = "39539,rig=suit.bvh"
publish_token = "from-file"
"""


def parse_config(tmp_path, content, *argv):
    (tmp_path / "s.toml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return parse_settings(
        serve.configure_parser, ["--config", str(tmp_path / "s.toml"), *argv], serve.SECRETS
    )


def test_precedence_is_command_line_then_environment_then_file(tmp_path, monkeypatch):
    settings = parse_config(tmp_path, CONFIG_TEXT)
    assert (settings.port, settings.fps, settings.demo, settings.publish_token) == (
        1,
        "59.94",
        True,
        "from-file",
    )
    assert [*settings.avatar, settings.vmc_in[0]["file"]] == [
        tmp_path / name for name in ("a.vrm", "b.vrm", "suit.bvh")
    ]
    for name, value in {"PORT": "2", "DEMO": "0", "AVATAR": "c.vrm;d.vrm"}.items():
        monkeypatch.setenv(f"SIGNCAST_{name}", value)
    settings = parse_config(tmp_path, CONFIG_TEXT)
    assert (settings.port, settings.demo, settings.avatar) == (2, False, [Path("c.vrm"), Path("d.vrm")])
    settings = parse_config(tmp_path, CONFIG_TEXT, "--port", "8765", "--avatar", "e.vrm")
    assert (settings.port, settings.avatar, settings.fps) == (8765, [Path("e.vrm")], "59.94")


def test_file_with_bom_and_crlf_or_at_the_size_limit_parses(tmp_path):
    assert parse_config(tmp_path, CONFIG_TEXT.replace("\n", "\r\n").encode("utf-8-sig")) == parse_config(
        tmp_path, CONFIG_TEXT
    )
    assert parse_config(tmp_path, CONFIG_TEXT.ljust(MAX_FILE_BYTES)) == parse_config(tmp_path, CONFIG_TEXT)


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        ("prot = 1", "did you mean port"),
        ("port = 'eighty'", "not a port number"),
        ("port = [1, 2]", "one string or number"),
        ("demo = 'no'", "true or false"),
        ("[server]\nport = 1", "unknown setting"),
        ("tls-key = 'a'\ntls_key = 'b'", "given twice"),
        ('signer = "C:\\new\\tim.glb"', "single quotes"),
        ('publish-token = "secret "', "space"),
        ("port 1", "not TOML"),
        pytest.param("port = 1".encode("utf-16"), "UTF-8", id="utf-16"),
        pytest.param(" " * (MAX_FILE_BYTES + 1), "exceeds the limit", id="large"),
    ],
)
def test_invalid_file_error_names_the_path_and_cause(tmp_path, content, expected_message):
    with pytest.raises(SigncastError, match=rf"s\.toml: .*{expected_message}"):
        parse_config(tmp_path, content)


def test_server_reads_its_token_from_the_file(tmp_path, short):
    (tmp_path / "s.toml").write_text("publish-token = 'key'")
    with run_server_process("--config", tmp_path / "s.toml") as server:
        with pytest.raises(SigncastError, match="token"):
            is_frame_returned(server.get_url(), short)
        assert is_frame_returned(server.get_url(), short, token="key")


def test_unencodable_avatar_name_does_not_stop_the_server(tmp_path, short, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    save(short, tmp_path / "手話.bvh")
    with run_server_process("--avatar", tmp_path / "手話.bvh") as server:
        assert is_frame_returned(server.get_url(), short)


def test_example_file_is_valid(tmp_path):
    text = (ROOT / "deploy" / "signcast.toml").read_text()
    assert parse_config(tmp_path, text).exit_if_stuck == tomllib.loads(text)["exit-if-stuck"]


def test_log_filter_escapes_control_characters_and_counts_suppressed_records():
    log_filter = LogRateLimitFilter()

    def filter_message(timestamp, text):
        record = logging.makeLogRecord({"msg": "bad: %s", "args": (text,), "created": timestamp})
        return log_filter.filter(record) and record.getMessage()

    assert filter_message(100, "a\nERROR \x1b[2J 100%s") == "bad: a\\nERROR \\x1b[2J 100%s"
    assert sum(bool(filter_message(101, "b")) for _ in range(50)) == MAX_RECORDS_PER_CALL_SITE - 1
    assert (
        filter_message(101 + PERIOD_SECONDS, "c")
        == f"bad: c ({51 - MAX_RECORDS_PER_CALL_SITE} similar messages suppressed)"
    )


def test_logging_does_not_block_on_a_full_pipe():
    program = """
import logging
from signcast.logging_setup import start_logging
start_logging()
for _ in range(5):
    logging.warning("x" * 100_000)
print("not blocked", flush=True)
"""
    with subprocess.Popen(
        [sys.executable, "-c", program], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        (kill_timer := threading.Timer(30, process.kill)).start()
        assert process.stdout.readline().strip() == b"not blocked"
        assert process.stderr.read().count(b"WARNING") == 5
        kill_timer.cancel()
