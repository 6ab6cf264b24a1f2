"""The keys of the TOML settings file, and the environment variables."""

import json
import shutil
import ssl
import subprocess

import pytest
from websockets.sync.client import connect

import signcast
from tests.compatibility.internals import run_cli
from tests.compatibility.support import TIMEOUT_SECONDS, read_until, receive_until, send_json, start_process

ENVIRONMENT_VARIABLES = """
    SIGNCAST_CONFIG SIGNCAST_AVATAR SIGNCAST_SIGNER SIGNCAST_STYLE SIGNCAST_LEXICON SIGNCAST_DEMO
    SIGNCAST_VIEWER SIGNCAST_HOST SIGNCAST_PORT SIGNCAST_VMC_IN SIGNCAST_VMC_OUT SIGNCAST_ALLOW_ORIGIN
    SIGNCAST_OSC_ALLOW SIGNCAST_TLS_CERT SIGNCAST_TLS_KEY SIGNCAST_FPS SIGNCAST_DELAY_MS SIGNCAST_MAX_STREAMS
    SIGNCAST_MAX_CONNECTIONS SIGNCAST_EXIT_IF_STUCK SIGNCAST_LOG_LEVEL SIGNCAST_BACKEND SIGNCAST_PRECISION
    SIGNCAST_ENGINE_CACHE SIGNCAST_WEIGHTS SIGNCAST_STYLE_WEIGHTS SIGNCAST_PUBLISH_TOKEN SIGNCAST_WATCH_TOKEN
"""


@pytest.fixture(scope="module")
def configured_url(release_directory, vmc_socket):
    """The default stream's URL on a server that was given only the settings file, which has every key."""
    if not shutil.which("openssl"):
        pytest.skip("needs openssl on PATH, to create a TLS certificate")
    options = "-x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out certificate.pem"
    subject = "-subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    command = ["openssl", "req", *options.split(), *subject.split()]
    subprocess.run(command, cwd=release_directory, check=True, capture_output=True)
    (release_directory / "viewer").mkdir()
    path = release_directory / "settings.toml"
    path.write_text(path.read_text().replace("39539", str(vmc_socket.getsockname()[1])))
    with start_process("serve", environment={"SIGNCAST_CONFIG": str(path)}) as process:
        yield read_until(process, r"wss://127\.0\.0\.1:\d+/streams/default")[0]
        process.terminate()
        process.wait(TIMEOUT_SECONDS)


def test_settings_file_with_every_key(configured_url, release_directory, vmc_listener):
    context = ssl.create_default_context(cafile=release_directory / "certificate.pem")
    with connect(
        configured_url, ssl=context, origin="https://example.org", proxy=None, max_queue=None
    ) as websocket:
        send_json(websocket, type="receiver", version=1, token="example-watch-token", encoding="json")
        ready = json.loads(websocket.recv(TIMEOUT_SECONDS))
        assert (ready["avatars"], ready["fps"]) == (["avatar"], 50)
        assert "reference" in ready["styles"]
        receive_until(websocket, type="frame", state="live")
    assert b"/signcast/1/status" in vmc_listener.recv(65535)


def test_clients_read_the_token_variable(configured_url, release_directory, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(release_directory / "certificate.pem"))
    monkeypatch.delenv("SIGNCAST_TOKEN", raising=False)
    with pytest.raises(signcast.StreamError, match="token"):
        signcast.Director(configured_url)
    monkeypatch.setenv("SIGNCAST_TOKEN", "example-publish-token")
    with signcast.Director(configured_url) as director:
        assert director.play(["HELLO"], id="greeting") == "greeting"


@pytest.mark.parametrize("variable", ENVIRONMENT_VARIABLES.split())
def test_environment_variable_is_read(variable, tmp_path, monkeypatch, capsys):
    """An unknown variable is ignored, so an invalid value must change the error that `serve` exits with."""
    arguments = ["serve", "--port=0", f"--avatar={tmp_path / 'missing.glb'}"]
    assert run_cli(arguments) == 1
    baseline_error = capsys.readouterr().err
    monkeypatch.setenv(variable, "invalid\x01value")
    assert run_cli(arguments) == 1
    assert capsys.readouterr().err != baseline_error
