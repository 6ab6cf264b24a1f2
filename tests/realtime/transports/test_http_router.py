import json
import socket
from urllib.error import HTTPError

import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from realtime.runtime.auth import Tokens
from tests.support.servers import run_test_server


@pytest.fixture(scope="module")
def server(avatar, tmp_path_factory):
    page = tmp_path_factory.mktemp("site") / "page"
    page.mkdir()
    (page / "index.html").write_text("<p>page")
    (page.parent / "secret.html").write_text("secret")
    with run_test_server({"a": avatar}, pages={"/": page}, origins=["https://studio.example"]) as server:
        yield server


def test_health_metrics_and_page_are_served(server):
    assert json.loads(server.fetch_text("/healthz")) == {"status": "ok", "backend": "onnx"}
    assert server.fetch_metric("frames_received_total") == 0
    assert server.fetch_text("/?stream=x") == "<p>page"


@pytest.mark.parametrize("path", ["/../secret.html", "/%2e%2e/secret.html", "/streams"])
def test_other_paths_return_404(server, path):
    with pytest.raises(HTTPError, match="404"):
        server.fetch_text(path)


@pytest.mark.parametrize("origin", [None, "https://studio.example", "http://127.0.0.1:{}"])
def test_absent_same_and_allowed_origins_are_accepted(server, origin):
    with connect(server.get_url(), origin=origin and origin.format(server.port)) as client:
        assert client.response.status_code == 101


@pytest.mark.parametrize("origin", ["https://other.example", "null", "http://127.0.0.1:1"])
def test_other_origins_return_403(server, origin):
    with pytest.raises(InvalidStatus, match="403"), connect(server.get_url(), origin=origin):
        pass


def test_dns_rebinding_origin_returns_403(server):
    host, loopback = f"other.example:{server.port}", socket.create_connection(("127.0.0.1", server.port))
    with (
        pytest.raises(InvalidStatus, match="403"),
        connect(f"ws://{host}/streams/a", sock=loopback, origin=f"http://{host}"),
    ):
        pass


def test_portless_origin_is_accepted_only_without_a_user_agent(server):
    with connect(server.get_url(), origin="http://127.0.0.1", user_agent_header=None) as client:
        assert client.response.status_code == 101
    with pytest.raises(InvalidStatus, match="403"), connect(server.get_url(), origin="http://127.0.0.1"):
        pass


def test_host_without_a_default_port_is_accepted_only_without_a_user_agent(server):
    def connect_as_kiosk(**options):
        loopback = socket.create_connection(("127.0.0.1", server.port))
        return connect(
            "ws://kiosk.localhost/streams/a", sock=loopback, origin="http://kiosk.localhost", **options
        )

    with connect_as_kiosk(user_agent_header=None) as client:
        assert (client.request.headers["Host"], client.response.status_code) == ("kiosk.localhost", 101)
    with pytest.raises(InvalidStatus, match="403"), connect_as_kiosk():
        pass


@pytest.mark.parametrize("name", ["", "a/b", "x" * 65])
def test_invalid_stream_name_returns_400(server, name):
    with pytest.raises(InvalidStatus, match="400"), connect(server.get_url(name)):
        pass


@pytest.mark.parametrize(
    "headers",
    [
        {"X-Forwarded-For": "192.0.2.1"},
        {"X-Forwarded-Proto": "https"},
        {"Forwarded": "for=192.0.2.1"},
        {"X-Real-IP": "192.0.2.1"},
        {"Via": "1.1 proxy"},
        {"CDN-Loop": "cloudflare"},
        {"Sec-Fetch-Site": "same-origin", "Origin": "https://signs.example"},
        {"Sec-Fetch-Site": "same-origin", "Referer": "https://signs.example/stage/"},
        {"Host": "signs.example"},
        {"Host": "192.0.2.1:8765"},
        {"Host": "localhost.example"},
    ],
    ids=str,
)
def test_forwarded_request_is_rejected_with_the_remedy(server, headers):
    for method, path in [("GET", "/streams/a"), ("POST", "/streams/a/utterances"), ("GET", "/metrics")]:
        response = server.send_request(method, path, headers=headers)
        assert response.status == 403
        assert "set SIGNCAST_PUBLISH_TOKEN" in response.text


@pytest.mark.parametrize(
    "host", ["localhost", "LOCALHOST:1", "[::1]:8765", "127.0.0.2", socket.gethostname()]
)
def test_names_of_this_machine_are_accepted(server, host):
    assert server.send_request("GET", "/healthz", headers={"Host": host}).status == 200


def test_forwarded_request_is_accepted_once_a_token_is_set(avatar):
    headers = {"Host": "signs.example", "X-Forwarded-For": "192.0.2.1", "Authorization": "Bearer secret"}
    with run_test_server({"a": avatar}, tokens=Tokens("secret")) as server:
        assert server.send_request("GET", "/metrics", headers=headers).status == 200
