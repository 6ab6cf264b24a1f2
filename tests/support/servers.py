"""Real servers on loopback, and client helpers for them."""

import asyncio
import http.client
import json
import socket
import threading
import time
import urllib.request
from collections import namedtuple
from concurrent.futures import Future
from contextlib import closing, contextmanager
from dataclasses import dataclass

from clients.profiler import server_process
from clients.profiler.metrics_poller import parse_metrics
from realtime.server import run_server
from realtime.streaming.settings import Settings
from signcast import Receiver, Source

HttpResult = namedtuple("HttpResult", "status headers text")


@dataclass
class Server:
    """A running server: a `process`, or an in-process one with its components."""

    port: int
    osc_ports: list
    process: object = None
    registry: object = None
    admission: object = None
    health: object = None

    def get_url(self, stream="default"):
        """Return the WebSocket URL of `stream`."""
        return f"ws://127.0.0.1:{self.port}/streams/{stream}"

    def fetch_text(self, path, token=None):
        """Return the body of a GET request for `path`, with an optional bearer `token`."""
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        opener.addheaders = [("Authorization", f"Bearer {token}")] if token else []
        with opener.open(f"http://127.0.0.1:{self.port}{path}", timeout=10) as response:
            return response.read().decode()

    def send_request(self, method, path, body=None, headers=None):
        """Return the status, the headers and the text of the response. A dict `body` is sent as JSON."""
        if isinstance(body, dict):
            body, headers = json.dumps(body), {"Content-Type": "application/json"} | (headers or {})
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=20)) as connection:
            connection.request(method, path, body, headers or {})
            response = connection.getresponse()
            return HttpResult(response.status, response.headers, response.read().decode())

    def fetch_metric(self, name, token=None):
        """Return the current value of the metric `signcast_NAME`."""
        return parse_metrics(self.fetch_text("/metrics", token))[f"signcast_{name}"]


@contextmanager
def run_test_server(avatars, loop_factory=None, port=0, **settings):
    """Run a server on a thread. Fail the test if a callback on its event loop raised."""
    started, loop_errors = Future(), []

    async def serve_until_stopped():
        loop, stop = asyncio.get_running_loop(), asyncio.Event()
        loop.set_exception_handler(lambda _, context: loop_errors.append(context))
        try:
            async with run_server(Settings(avatars, port=port, **settings)) as server:
                started.set_result((server, lambda: loop.call_soon_threadsafe(stop.set)))
                await stop.wait()
        except Exception as error:
            started.set_exception(error)

    def run_event_loop():
        with asyncio.Runner(loop_factory=loop_factory) as runner:
            runner.run(serve_until_stopped())

    thread = threading.Thread(target=run_event_loop, daemon=True)
    thread.start()
    server, stop = started.result(120)  # The first one compiles the graphs.
    try:
        yield Server(server.port, server.osc_ports, None, server.registry, server.admission, server.health)
    finally:
        stop()
        thread.join()
    assert not loop_errors, loop_errors


@contextmanager
def run_server_process(*arguments, port=0):
    """Run `signcast serve` with `arguments` in a process, and kill it on exit."""
    with server_process.run_server_process("--port", port, *arguments) as started:
        try:
            yield Server(started.port, started.osc_ports, started.process)
        finally:
            started.process.kill()


def wait_until(predicate, timeout_seconds=20):
    """Poll `predicate` until it is true, and fail after `timeout_seconds`."""
    deadline = time.monotonic() + timeout_seconds
    while not predicate():
        assert time.monotonic() < deadline, f"predicate still false after {timeout_seconds} s"
        time.sleep(0.02)


def send_hello(client, **fields):
    """Send a hello with `fields`, and return the decoded reply."""
    client.send(json.dumps({"version": 1, **fields}))
    return json.loads(client.recv(10))


def is_frame_returned(url, clip, timestamp=0.0, **options):
    """Publish a frame of `clip` at `timestamp`, and return whether a receiver gets it."""
    with Receiver(url, **options) as receiver, Source(clip.rig, url, **options) as source:
        source.send(timestamp, clip.rotations[0], clip.root[0])
        return receive_live_frames(receiver, timestamp)[-1].time == timestamp


def open_udp_listener():
    """Return a UDP socket bound to a free loopback port."""
    listener = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**20)
    listener.bind(("127.0.0.1", 0))
    listener.settimeout(10)
    return listener


def receive_until_marker(receiver, kind, text):
    """Return the frames up to and including the one that has the marker `kind` with `text`."""
    frames = [receiver.receive(10)]
    while (kind, text) not in [marker[1:] for marker in frames[-1].markers]:
        assert len(frames) < 2000, f"no {kind} marker {text!r}"  # An idle receiver never times out.
        frames.append(receiver.receive(10))
    return frames


def list_markers(frames):
    """Return the kind and the text of each marker in `frames`."""
    return [marker[1:] for frame in frames for marker in frame.markers]


def receive_live_frames(receiver, end_timestamp):
    """Return the live frames up to and including `end_timestamp` seconds."""
    frames = []
    while not frames or frames[-1].time < end_timestamp - 1e-4:
        frame = receiver.receive(10)
        if frame.state == "live":
            frames.append(frame)
    return frames
