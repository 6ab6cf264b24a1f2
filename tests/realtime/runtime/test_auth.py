"""Tokens, the OSC allowlist and TLS: the accepted and the rejected case of each."""

import logging
import os
import subprocess
from ipaddress import ip_network
from urllib.error import HTTPError

import pytest

from clients.web import PAGES
from realtime.protocols import osc
from realtime.runtime.auth import Tokens, check_exposure, is_address_allowed
from realtime.streaming.settings import VmcIn
from signcast import Receiver, Source, StreamError
from signcast.cli import main
from tests.support.servers import (
    is_frame_returned,
    open_udp_listener,
    receive_live_frames,
    run_server_process,
    run_test_server,
    wait_until,
)
from tests.support.toolchains import require_tool

ALLOWED_NETWORKS = [ip_network("192.0.2.0/24")]


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1"])
def test_non_loopback_host_requires_a_token_and_an_osc_allowlist(host):
    with pytest.raises(StreamError, match="SIGNCAST_PUBLISH_TOKEN"):
        check_exposure(host, Tokens(), False, [])
    with pytest.raises(StreamError, match="--osc-allow"):
        check_exposure(host, Tokens("secret"), True, [])
    assert check_exposure(host, Tokens("secret"), True, ALLOWED_NETWORKS) is None


@pytest.mark.parametrize("host", ["127.0.0.1", "127.0.0.2", "::1", "localhost"])
def test_loopback_host_requires_no_token_or_allowlist(host):
    assert check_exposure(host, Tokens(), True, []) is None


def test_serve_rejects_a_non_loopback_host_before_binding(capsys, monkeypatch):
    monkeypatch.delenv("SIGNCAST_PUBLISH_TOKEN", raising=False)
    assert main(["serve", "--host", "192.0.2.1", "--port", "0"]) == 1
    assert "needs a token" in capsys.readouterr().err


def test_allowlist_matches_ipv4_mapped_addresses():
    assert [
        is_address_allowed(host, ALLOWED_NETWORKS) for host in ("::ffff:192.0.2.7", "::ffff:198.51.100.7")
    ] == [True, False]


@pytest.mark.parametrize(("allowed_address", "is_accepted"), [("127.0.0.1", True), ("127.0.0.2", False)])
def test_osc_sender_outside_the_allowlist_is_dropped_without_a_reply(
    avatar, caplog, allowed_address, is_accepted
):
    with (
        run_test_server(
            {"a": avatar}, vmc_in=[VmcIn(0)], osc_senders=[ip_network(allowed_address)]
        ) as server,
        open_udp_listener() as sender,
    ):
        sender.sendto(
            osc.build_message("/signcast/1/speed", "sf", "default", 99), ("127.0.0.1", server.osc_ports[0])
        )
        if is_accepted:
            assert b"/signcast/1/error" in sender.recv(2048)
        else:
            wait_until(lambda: "--osc-allow" in caplog.text)
            sender.settimeout(0.2)
            with pytest.raises(TimeoutError):
                sender.recv(2048)


def test_metrics_require_a_token_and_no_output_contains_tokens(short, avatar, caplog):
    caplog.set_level(logging.INFO, "signcast")
    with run_test_server(
        {"a": avatar}, tokens=Tokens("s3cret-publish", "s3cret-watch"), pages=PAGES
    ) as server:
        for path in ("/metrics", "/timings"):
            for token in (None, "s3cret-wrong"):
                with pytest.raises(HTTPError, match="401"):
                    server.fetch_text(path, token)
        assert is_frame_returned(server.get_url(), short, token="s3cret-publish")
        with pytest.raises(StreamError) as error_info:
            Source(short.rig, server.get_url(), token="s3cret-watch")
        outputs = [
            server.fetch_text(path, "s3cret-watch") for path in ("/metrics", "/", "/assets/console.js")
        ]
        outputs += [server.fetch_text("/healthz"), str(error_info.value), repr(server.registry.settings)]
    assert "right to publish" in caplog.text
    assert "s3cret" not in "".join([*outputs, caplog.text])


def test_receiver_cannot_request_a_file_path(avatar, tmp_path):
    with run_test_server({"a": avatar}) as server:
        for options in ({"avatar": __file__}, {"style": __file__}):
            with pytest.raises(StreamError, match=r"unknown (avatar|style)"):
                Receiver(server.get_url(), **options)


def test_tls_connection_requires_a_trusted_certificate(short, tmp_path, monkeypatch, capsys):
    require_tool("OpenSSL", "openssl")
    certificate, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -addext"
    subprocess.run(
        [*command.split(), "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key], check=True
    )
    with run_server_process("--tls-cert", certificate, "--tls-key", key) as server:
        url = server.get_url().replace("ws:", "wss:")
        with pytest.raises(StreamError, match="CERTIFICATE_VERIFY_FAILED"):
            Receiver(url)
        with pytest.raises(StreamError):
            Receiver(server.get_url())
        monkeypatch.setenv("SSL_CERT_FILE", os.fspath(certificate))
        with Receiver(url) as receiver, Source(short.rig, url) as source:
            source.play(short, window=8, stride=8)
            assert len(receive_live_frames(receiver, 1)) > 30
        assert main(["profile", "--url", url, "--streams", "2", "--seconds", "0.2"]) == 0
    assert main(["serve", "--tls-cert", str(key)]) == 1
    assert "not a PEM certificate" in capsys.readouterr().err
