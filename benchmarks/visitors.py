"""Well-behaved visitors of a server on loopback: stage pages, and programs that post utterances."""

import json
import re
import time
from collections import Counter
from contextlib import closing
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException
from itertools import count

import numpy as np

import signcast
from benchmarks.pinned_server import LOOPBACK

_TIMEOUT_SECONDS, _INTERVAL_SECONDS, _MAX_VISIT_SECONDS = 10, 0.5, 30
_ABANDONED_DOWNLOAD_BYTES = 1000


class StageVisitors:
    """Makes the stage page's requests to `port`. A browser would take the load generator's core to draw."""

    def __init__(self, port: int, visitor_index: int) -> None:
        self._port, self._visitor_index, self._rng = port, visitor_index, np.random.default_rng(visitor_index)

    def run(self, seconds: float) -> Counter[str]:
        """Open pages in sequence for `seconds`, each on a new stream, and count the outcomes."""
        deadline, outcomes, indices = time.monotonic() + seconds, Counter[str](), count()
        while time.monotonic() < deadline:
            try:
                outcomes[self._visit_stage(next(indices))] += 1
            except (OSError, HTTPException, signcast.StreamError) as error:
                outcomes[f"failed: {re.sub(r'stage[0-9-]+', 'NAME', str(error))}"] += 1
            time.sleep(_INTERVAL_SECONDS)
        return outcomes

    def _visit_stage(self, index: int) -> str:
        """Load the page and post an utterance. Wait for its end, cancel it, or leave early, by `index`."""
        stream_name = f"stage{self._visitor_index}-{index}"
        html = self._send_request("GET", f"/stage/?stream={stream_name}").decode()
        for path in re.findall(r'"(/assets/[^"]+)"', html):
            self._send_request("GET", path)
        avatar = json.loads(self._send_request("GET", f"/info?stream={stream_name}"))["avatars"][0]
        if index % 4 == 3:
            self._send_request("GET", f"/avatars/{avatar}", max_bytes=_ABANDONED_DOWNLOAD_BYTES)
            return "left during the download"
        self._send_request("GET", f"/avatars/{avatar}")
        url, path = (
            f"ws://{LOOPBACK}:{self._port}/streams/{stream_name}",
            f"/streams/{stream_name}/utterances",
        )
        with signcast.Receiver(url, avatar, idle=True, anchor=True, reconnect=False) as receiver:
            word = "".join(self._rng.choice([*"ABCDEFGHIJKLMNOPQRSTUVWXYZ"], 4))
            self._send_request("POST", path, json.dumps({"glosses": [f"fs-{word}"], "caption": word}))
            _wait_for_marker(receiver, "started")
            if index % 4 == 2:
                return "left during the utterance"
            if index % 4 == 1:
                self._send_request("DELETE", path)
            kind = _wait_for_marker(receiver, "finished", "cancelled")
        return f"saw the utterance {kind}" + " by the server" * (kind == "cancelled" and index % 4 != 1)

    def _send_request(
        self, method: str, path: str, body: str | None = None, max_bytes: int | None = None
    ) -> bytes:
        with closing(HTTPConnection(LOOPBACK, self._port, timeout=_TIMEOUT_SECONDS)) as connection:
            connection.request(method, path, body)
            with connection.getresponse() as response:
                if response.status >= HTTPStatus.BAD_REQUEST:
                    raise HTTPException(f"{method} {path}: HTTP {response.status}")
                return response.read(max_bytes)


def _wait_for_marker(receiver: signcast.Receiver, *kinds: str) -> str:
    """Return the kind of the next marker that has one of `kinds`."""
    deadline = time.monotonic() + _MAX_VISIT_SECONDS
    while time.monotonic() < deadline:
        for marker in receiver.receive(_TIMEOUT_SECONDS).markers:
            if marker.kind in kinds:
                return marker.kind
    raise TimeoutError(f"no {' or '.join(kinds)} marker within {_MAX_VISIT_SECONDS} s")
