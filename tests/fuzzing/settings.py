"""Fuzz cases for the server's settings file."""

from pathlib import Path
from tempfile import TemporaryDirectory

from signcast.commands import serve
from signcast.config import parse_settings
from tests.fuzzing.campaign import Case

_SAMPLE = b"""avatar = ["anna.vrm"]
port = 8765
demo = true
delay-ms = 20.5
max-streams = 8
publish-token = "a"
osc-allow = ["192.0.2.0/24"]
vmc-in = ["39540,stream=a,rig=anna"]
vmc-out = ["[::1]:39539,bones=raw,idle=0,anchor=1"]
"""


def _read_settings(data: bytes) -> None:
    with TemporaryDirectory() as directory:
        (path := Path(directory, "settings.toml")).write_bytes(data)
        settings = parse_settings(serve.configure_parser, ["--config", str(path)], serve.SECRETS)
    assert 0 <= settings.port < 2**16 and settings.max_streams > 0


def build_settings_cases() -> list[Case]:
    """Return a case for a TOML file with each type of value."""
    return [Case("file", _SAMPLE, _read_settings)]
