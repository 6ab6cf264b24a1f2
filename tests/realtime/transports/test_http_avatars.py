"""GET /avatars/NAME and GET /info."""

import json
from unittest.mock import Mock

import pytest

import signcast
from clients.web import PAGES
from realtime.runtime.auth import Tokens
from realtime.transports import http_avatars
from tests.support.pages import hold_pose
from tests.support.rigs import add_skin, build_skinned_gltf
from tests.support.servers import run_test_server


def request_status(server, path, **headers):
    return server.send_request("HEAD", path, headers=headers).status


@pytest.mark.parametrize("path", ["/avatars/a", "/info"])
def test_reading_requires_the_right_to_watch(path, avatar):
    with run_test_server({"a": avatar}, tokens=Tokens("publish", "watch")) as server:
        statuses = [
            request_status(server, path, Authorization=f"Bearer {token}")
            for token in ("", "wrong", "watch", "publish")
        ]
        assert statuses == [401, 401, 200, 200]
        assert request_status(server, "/avatars/unknown") == 401
    with run_test_server({"a": avatar}) as server:
        assert request_status(server, path) == 200
        assert request_status(server, path, Origin="https://other.example") == 403
        assert request_status(server, path, Host="other.example") == 403


def test_a_name_is_never_a_path(avatar):
    with run_test_server({"a": avatar}) as server:
        for name in ("", "a.glb", "../pyproject.toml", "%2e%2e%2fpyproject.toml", "%ff"):
            assert request_status(server, f"/avatars/{name}") == 404


def test_only_a_publisher_learns_stream_names(short, avatar):
    with (
        run_test_server({"a": avatar}, tokens=Tokens("publish", "watch")) as server,
        hold_pose(server, short, 0, "private", token="publish"),
    ):
        watcher, publisher = (json.loads(server.fetch_text("/info", token)) for token in ("watch", "publish"))
    assert (watcher["streams"], watcher["can_publish"]) == ([], False)
    assert (publisher["streams"], publisher["can_publish"]) == (["private"], True)


def test_gltf_with_a_missing_texture_is_still_served(avatar, tmp_path, caplog):
    contents, binary = build_skinned_gltf(add_skin(avatar))
    contents["buffers"][0]["uri"], contents["images"] = "a.bin", [{"uri": "missing.png"}]
    (tmp_path / "a.bin").write_bytes(binary)
    (tmp_path / "a.gltf").write_text(json.dumps(contents))
    with run_test_server({"a": signcast.load(tmp_path / "a.gltf").rig}) as server:
        assert request_status(server, "/avatars/a") == 200
    assert "without its materials" in caplog.text


def test_only_the_stage_can_be_embedded_and_only_by_allowed_origins(avatar):
    with run_test_server({"a": avatar}, pages=PAGES, origins=["https://studio.example"]) as server:
        console, stage = (
            server.send_request("HEAD", path).headers["Content-Security-Policy"] for path in ("/", "/stage/")
        )
    assert console.endswith("frame-ancestors 'none'")
    assert stage.endswith("frame-ancestors 'self' https://studio.example")


def test_equivalent_names_share_one_encoded_file(avatar, monkeypatch):
    monkeypatch.setattr(http_avatars, "encode_model_file", encode := Mock(return_value=b"glTF"))
    with run_test_server({"\u00e9": avatar}) as server:
        assert [request_status(server, f"/avatars/{name}") for name in ("%C3%A9", "e%CC%81")] == [200, 200]
    assert encode.call_count == 1


def test_unexpected_error_returns_500_without_its_text(avatar, monkeypatch, caplog):
    monkeypatch.setattr(http_avatars, "encode_model_file", Mock(side_effect=KeyError("private")))
    with run_test_server({"a": avatar}) as server:
        response = server.send_request("GET", "/avatars/a")
    assert (response.status, "private" in response.text, "private" in caplog.text) == (500, False, True)
