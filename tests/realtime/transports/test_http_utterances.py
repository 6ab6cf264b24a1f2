"""The queue's HTTP endpoints, and the connection that reads their requests."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest

from engines.procedural.signing import generate_clip
from engines.synthesis.lexicon import Lexicon
from realtime.playback import player
from realtime.protocols import websocket as wire
from realtime.runtime import rate_limiter
from realtime.runtime.admission import Limits
from realtime.runtime.auth import Tokens
from realtime.transports import http_connection, utterance_outcomes
from signcast import Receiver, Source, save
from tests.support.servers import list_markers, receive_until_marker, run_test_server, wait_until

HELLO = {"glosses": ["HELLO"]}
ALLOWED_ORIGIN = "https://studio.example"


@pytest.fixture(scope="module")
def lexicon(signing, tmp_path_factory):
    directory = tmp_path_factory.mktemp("lexicon")
    for name in ("HELLO", "cafe\u0301"):
        save(generate_clip(signing.rig, 0, sign_count=1), directory / f"{name}.bvh")
    return Lexicon(directory)


@pytest.fixture(scope="module")
def server(avatar, lexicon, signing):
    settings = {"lexicon": lexicon, "origins": [ALLOWED_ORIGIN], "signer": signing.rig}
    with run_test_server({"a": avatar}, **settings) as server:
        yield server


def post_utterance(server, stream, body=HELLO, headers=None):
    return server.send_request("POST", f"/streams/{stream}/utterances", body, headers)


def exchange_bytes(server, request):
    with socket.create_connection(("127.0.0.1", server.port), 10) as client:
        client.sendall(request)
        return client.makefile("rb").read().decode()


def test_post_plays_and_delete_cancels(server):
    with Receiver(server.get_url("play")) as receiver:
        response = post_utterance(server, "play", {"glosses": ["HELLO"] * 9, "caption": "Hi"})
        assert response.status == 202
        first_id = json.loads(response.text)["id"]
        assert (
            json.loads(post_utterance(server, "play", HELLO | {"type": "play", "id": "b"}).text)["id"] == "b"
        )
        assert ("caption", "Hi") in list_markers(receive_until_marker(receiver, "started", first_id))
        assert server.send_request("DELETE", "/streams/play/utterances").status == 204
        markers = list_markers(receive_until_marker(receiver, "cancelled", "b"))
    assert markers[-3:] == [("cancelled", first_id), ("caption", ""), ("cancelled", "b")]


def test_frames_play_on_the_servers_signer(server, short):
    body = {"id": "clip", "frames": msgspec.to_builtins(wire.to_json_frames(short))}
    with Receiver(server.get_url("frames")) as receiver:
        assert post_utterance(server, "frames", body).status == 202
        assert len(receive_until_marker(receiver, "started", "clip")) > 1


def test_lexicon_lists_glosses_in_nfc(server):
    assert sorted(json.loads(server.fetch_text("/lexicon"))["glosses"]) == ["HELLO", "caf\u00e9"]


def test_chunked_body_with_a_byte_order_mark_is_accepted_after_100_continue(server):
    with socket.create_connection(("127.0.0.1", server.port), 10) as client, client.makefile("rb") as reader:
        client.sendall(
            b"POST /streams/chunks/utterances HTTP/1.1\r\nHost: localhost\r\n"
            b"Transfer-Encoding: chunked\r\nExpect: 100-continue\r\n\r\n"
        )
        assert reader.readline().startswith(b"HTTP/1.1 100")
        body = json.dumps(HELLO).encode("utf-8-sig")
        client.sendall(b"".join(b"1\r\n%c\r\n" % byte for byte in body) + b"0\r\n\r\n")
        assert b"HTTP/1.1 202" in reader.read()


@pytest.mark.parametrize(
    ("body", "expected_text"),
    [
        ("{", "truncated"),
        ({}, 'either "glosses" or "frames"'),
        ({"glosses": ["NOPE"]}, "the lexicon has no 'NOPE'"),
        ({"glosses": [{"gloss": "HELLO", "speed": 9}]}, "$.glosses[0].speed"),
        (HELLO | {"spans": [{"start": 0, "end": 1}]}, '"end" is 1'),
        (HELLO | {"type": "control"}, "$.type"),
        (HELLO | {"captions": "x"}, "captions"),
    ],
)
def test_invalid_utterance_returns_400_with_the_cause(server, body, expected_text):
    response = post_utterance(server, "invalid", body)
    assert response.status == 400
    assert expected_text in response.text


@pytest.mark.parametrize(
    ("headers", "expected_status"),
    [
        ({"Origin": "https://other.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": "http://127.0.0.1"}, 403),
        ({"Origin": "http://other.example", "Host": "other.example"}, 403),
        ({"Content-Type": "text/plain;charset=UTF-8"}, 415),
    ],
)
def test_another_page_cannot_queue(server, headers, expected_status):
    response = post_utterance(server, "page", headers=headers)
    assert response.status == expected_status
    assert "Access-Control-Allow-Origin" not in response.headers
    assert "page" not in server.registry.streams


@pytest.mark.parametrize(("method", "path"), [("DELETE", "/streams/a/utterances"), ("GET", "/lexicon")])
def test_another_page_cannot_cancel_or_list(server, method, path):
    for sent_method in ("OPTIONS", method):
        assert (
            server.send_request(sent_method, path, headers={"Origin": "https://other.example"}).status == 403
        )


def test_own_and_allowed_pages_can_queue(server):
    assert post_utterance(server, "own", headers={"Origin": f"http://127.0.0.1:{server.port}"}).status == 202
    preflight = server.send_request("OPTIONS", "/streams/a/utterances", headers={"Origin": ALLOWED_ORIGIN})
    assert "Authorization" in preflight.headers["Access-Control-Allow-Headers"]
    response = post_utterance(server, "allowed", headers={"Origin": ALLOWED_ORIGIN})
    assert (response.status, response.headers["Access-Control-Allow-Origin"]) == (202, ALLOWED_ORIGIN)


def test_tokens_are_required(avatar, lexicon):
    with run_test_server({"a": avatar}, lexicon=lexicon, tokens=Tokens("publish", "watch")) as server:
        for token, expected in [("", [401] * 3), ("watch", [403, 403, 200]), ("publish", [202, 204, 200])]:
            headers = {"Authorization": f"Bearer {token}"}
            responses = [
                post_utterance(server, "a", headers=headers),
                server.send_request("DELETE", "/streams/a/utterances", headers=headers),
                server.send_request("GET", "/lexicon", headers=headers),
            ]
            assert [response.status for response in responses] == expected


def test_full_queue_returns_429_and_a_live_source_409(server, short, monkeypatch):
    monkeypatch.setattr(player, "MAX_QUEUED_SIGNS", 1)
    assert post_utterance(server, "full", {"glosses": ["HELLO"] * 9}).status == 202
    response = post_utterance(server, "full")
    assert (response.status, response.headers["Retry-After"]) == (429, "1")
    with Source(short.rig, server.get_url("live")) as source:
        source.send([0, 9], short.rotations[:2], short.root[:2])
        assert post_utterance(server, "live").status == 409


def test_stream_and_connection_limits_return_503(avatar, lexicon):
    with (
        run_test_server({"a": avatar}, lexicon=lexicon, limits=Limits(2, 1)) as server,
        Receiver(server.get_url("a")),
    ):
        assert post_utterance(server, "b")[::2] == (
            503,
            "stream limit reached (--max-streams=1); try again later\n",
        )
        with Receiver(server.get_url("a")):
            assert "--max-connections=2" in post_utterance(server, "a").text


def test_request_rate_is_limited_across_connections(avatar, monkeypatch):
    monkeypatch.setattr(rate_limiter, "_MESSAGE_SECONDS", 100)
    monkeypatch.setattr(rate_limiter, "_BURST_SECONDS", 250)
    with run_test_server({"a": avatar}) as server:
        statuses = [server.send_request("DELETE", "/streams/a/utterances").status for _ in range(3)]
    assert statuses == [204, 204, 429]


@pytest.mark.parametrize("is_chunked", [False, True])
def test_oversized_body_returns_413(server, is_chunked):
    body = b" " * (wire.MAX_MESSAGE_BYTES + 1)
    assert post_utterance(server, "large", iter([body]) if is_chunked else body).status == 413


@pytest.mark.parametrize(
    ("request_bytes", "expected_status"),
    [
        (b"not HTTP\r\n\r\n", 400),
        (b"GET /streams/a/utterances HTTP/1.0\r\n\r\n", 405),
        (b"POST /healthz HTTP/1.0\r\n\r\n", 405),
        (b"POST /streams/a/b/utterances HTTP/1.0\r\n\r\n", 400),
        (b"GET / HTTP/1.0\r\n" + b"A: b\r\n" * 200 + b"\r\n", 431),
        (b"GET / HTTP/1.0\r\nA: " + b"b" * 2**16, 431),
        (b"POST /streams/a/utterances HTTP/1.0\r\nContent-Length: 9\r\n\r\n{", 408),
        (b"DELETE /streams/a/utterances HTTP/1.0\r\nHost: 127.0.0.1:8765\r\n\r\n", 403),
    ],
    ids=range(8),
)
def test_malformed_request_gets_its_status(server, monkeypatch, request_bytes, expected_status):
    monkeypatch.setattr(http_connection, "BODY_TIMEOUT_SECONDS", 0.1)
    assert exchange_bytes(server, request_bytes).startswith(f"HTTP/1.1 {expected_status} ")


def test_response_to_head_has_no_body(server):
    head, _, body = exchange_bytes(server, b"HEAD /healthz HTTP/1.0\r\n\r\n").partition("\r\n\r\n")
    assert (head.split()[1], body) == ("200", "")


def test_incomplete_head_times_out(server, monkeypatch):
    monkeypatch.setattr(http_connection, "HEAD_TIMEOUT_SECONDS", 0.1)
    assert exchange_bytes(server, b"GET / HT") == ""


def fetch_state(server, stream, query):
    response = server.send_request("GET", f"/streams/{stream}/utterances?{query}")
    return json.loads(response.text)["state"] if response.status == 200 else response.status


def test_poster_learns_each_outcome(avatar, lexicon, monkeypatch):
    monkeypatch.setattr(utterance_outcomes, "MAX_ENDED_UTTERANCES", 2)
    with run_test_server({"a": avatar}, lexicon=lexicon) as server:
        post_utterance(server, "s", {"glosses": [{"gloss": "HELLO", "speed": 4}], "id": "a/b é"})
        for utterance_id in "bc":
            post_utterance(server, "s", {"glosses": ["HELLO", {"pause": 10}], "id": utterance_id})
        assert fetch_state(server, "s", "id=a%2Fb+%C3%A9&wait=60") == "finished"
        assert fetch_state(server, "s", "id=c&wait=0.05") == "queued"
        assert [fetch_state(server, "other", query) for query in ("id=b", "wait=1", "id=b&wait=nan")] == [
            404,
            400,
            400,
        ]
        post_utterance(server, "s", {"glosses": ["HELLO", {"pause": 10}], "id": "b", "interrupt": True})
        assert fetch_state(server, "s", "id=c") == "cancelled"
        assert fetch_state(server, "s", "id=b") in ("queued", "started")
        assert fetch_state(server, "s", "id=a%2Fb+%C3%A9") == 404


def test_shutdown_reports_unfinished_utterances(avatar, lexicon, caplog):
    with ThreadPoolExecutor() as pool, run_test_server({"a": avatar}, lexicon=lexicon) as server:
        post_utterance(server, "s", {"glosses": ["HELLO", {"pause": 10}], "id": "a"})
        state = pool.submit(fetch_state, server, "s", "id=a&wait=15")
        wait_until(lambda: server.fetch_metric("connections") == 1)
    assert state.result() == "lost"
    assert "unfinished utterances, by stream: {'s': ['a']}" in caplog.text
