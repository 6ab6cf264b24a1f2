"""The web client's `failure`, from which a page explains why it shows no signing."""

from realtime.runtime.auth import Tokens
from tests.clients.cores import restrict_to_language
from tests.support.servers import run_test_server

pytestmark = restrict_to_language("web")


def test_rejections_have_distinct_reasons(core, avatar):
    cases = [
        ({}, "token_missing", "token"),
        ({"token": "wrong"}, "token_invalid", "token"),
        ({"token": "watch", "avatar": "ana"}, "unknown_avatar", "anna"),
        ({"token": "watch", "style": "absent"}, "rejected", "absent"),
    ]
    with run_test_server({"anna": avatar}, tokens=Tokens("publish", "watch")) as server:
        for hello, expected_reason, expected_text in cases:
            core.send_command("watch", url=server.get_url(), hello=hello)
            failure = core.wait_for_message("failure")
            assert failure["reason"] == expected_reason
            assert expected_text in failure["message"]


def test_absent_server_differs_from_stopped_server(core, avatar):
    with run_test_server({"anna": avatar}) as server:
        url = server.get_url()
    core.send_command("watch", url=url, hello={})
    assert core.wait_for_message("failure")["reason"] == "unreachable"
    with run_test_server({"anna": avatar}, port=server.port):
        assert core.wait_for_message("failure")["reason"] is None
    assert core.wait_for_message("failure")["reason"] == "disconnected"
