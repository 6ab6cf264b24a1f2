"""The shipped HAProxy configuration, with two servers."""

import socket
import subprocess
from contextlib import ExitStack, suppress

from signcast import Director, Receiver, Source, StreamError
from tests.support.rigs import slice_clip
from tests.support.servers import Server, run_server_process, wait_until
from tests.support.toolchains import ROOT, require_tool

STREAM_NAMES = [f"room{index}" for index in range(8)]


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def test_source_and_receiver_reach_the_same_server_across_a_failover(short, tmp_path, monkeypatch):
    (settings_path := tmp_path / "settings.toml").write_text("publish-token = 'secret'")
    monkeypatch.setenv("SIGNCAST_TOKEN", "secret")
    require_tool("HAProxy", "haproxy")
    proxy, timestamps = Server(find_free_port(), []), iter(range(10**6))

    def is_frame_delivered(name):
        """Return whether a new source's frame reaches the existing receiver of the stream `name`."""
        with (
            suppress(StreamError, TimeoutError),
            Source(short.rig, proxy.get_url(name), reconnect=False) as source,
        ):
            source.send(timestamp := next(timestamps), short.rotations[0], short.root[0])
            while receivers[name].receive(0.5).time != timestamp:
                pass
            return True

    def start_server(port=0):
        return stack.enter_context(run_server_process("--config", settings_path, port=port))

    def get_proxy_health():
        with suppress(OSError):
            return proxy.fetch_text("/healthz")

    with ExitStack() as stack:
        first_server, second_server = start_server(), start_server()
        text = (ROOT / "deploy/haproxy.cfg").read_text()
        for configured_port, server in ((8765, proxy), (8771, first_server), (8772, second_server)):
            text = text.replace(f":{configured_port}\n", f":{server.port}\n")
        (tmp_path / "proxy.cfg").write_text(text)
        proxy_process = stack.enter_context(
            subprocess.Popen(
                ["haproxy", "-db", "-f", tmp_path / "proxy.cfg"], stderr=subprocess.PIPE, text=True
            )
        )
        stack.callback(proxy_process.kill)
        wait_until(get_proxy_health)
        receivers = {name: stack.enter_context(Receiver(proxy.get_url(name))) for name in STREAM_NAMES}
        assert all(map(is_frame_delivered, STREAM_NAMES))
        receiver_counts = [
            server.fetch_metric("receivers", "secret") for server in (first_server, second_server)
        ]
        assert sum(receiver_counts) == len(STREAM_NAMES) and all(receiver_counts)
        for name in STREAM_NAMES:
            with Director(proxy.get_url(name), short.rig) as director:
                director.play(slice_clip(short, 0, 70))
                path, headers = f"/streams/{name}/utterances", {"Authorization": "Bearer secret"}
                assert proxy.send_request("DELETE", path, headers=headers).status == 204
                wait_until(lambda director=director: director.event(10).kind == "cancelled")
        wait_until(lambda: all(map(is_frame_delivered, STREAM_NAMES)))

        first_server.process.kill()
        for name in STREAM_NAMES:
            wait_until(lambda name=name: is_frame_delivered(name))
        assert second_server.fetch_metric("receivers", "secret") == len(STREAM_NAMES)

        restarted_server = start_server(first_server.port)
        next(line for line in proxy_process.stderr if "servers/server1 is UP" in line)
        assert all(map(is_frame_delivered, STREAM_NAMES))

        second_server.process.kill()
        restarted_server.process.kill()
        next(line for line in proxy_process.stderr if "has no server available" in line)
        stack.enter_context(run_server_process(port=first_server.port))
        wait_until(lambda: proxy.send_request("GET", "/info").status != 503)
        assert "set SIGNCAST_PUBLISH_TOKEN" in proxy.send_request("GET", "/info").text
