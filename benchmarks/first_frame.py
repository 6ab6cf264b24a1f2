"""Times the start of utterances whose signs are not cached, from a lexicon of 5,000 links to real clips.

python -m benchmarks.first_frame --avatar RIG CLIP_DIRECTORY...
"""

import argparse
import os
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, islice
from pathlib import Path
from statistics import median

from clients.profiler.server_process import run_server_process
from engines.formats.clip_search import find_clips
from signcast import Director, Receiver

_GLOSS_COUNT, _TIMEOUT_SECONDS, _SETTLING_SECONDS = 5000, 30, 0.2


def link_clips(directory: Path, corpora: Sequence[Path]) -> list[list[str]]:
    """Fill `directory` with `_GLOSS_COUNT` links to the clips of `corpora`. Return each corpus's glosses."""
    glosses: list[list[str]] = []
    for corpus_index, corpus in enumerate(corpora):
        paths = [*islice(cycle(find_clips(corpus)), -(-_GLOSS_COUNT // len(corpora)))]
        glosses.append([f"sign-{corpus_index}-{index}" for index in range(len(paths))])
        for gloss, path in zip(glosses[-1], paths, strict=True):
            (directory / (gloss + path.suffix)).symlink_to(path.resolve())
    os.utime(directory, (0, 0))  # A directory that has just changed is listed again for each request.
    return glosses


def measure_utterance(url: str, glosses: list[str]) -> tuple[float, float]:
    """Return the milliseconds from the request to the first frame, and to the "started" marker."""
    with Receiver(url) as receiver, Director(url) as director, ThreadPoolExecutor(1) as pool:
        time.sleep(_SETTLING_SECONDS)
        requested_at = time.perf_counter()
        request = pool.submit(director.play, glosses)
        frame = receiver.receive(_TIMEOUT_SECONDS)
        first_frame_at = time.perf_counter()
        while "started" not in (marker.kind for marker in frame.markers):
            frame = receiver.receive(_TIMEOUT_SECONDS)
        started_at = time.perf_counter()
        request.result()
        director.cancel()
    return 1000 * (first_frame_at - requested_at), 1000 * (started_at - requested_at)


def main() -> None:
    """Print a row for each corpus and utterance length, and one for the same utterance from the cache."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora", nargs="+", type=Path, metavar="CLIP_DIRECTORY")
    parser.add_argument("--avatar", type=Path, required=True, metavar="RIG")
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        corpus_glosses = link_clips(Path(directory), arguments.corpora)
        options = ("--avatar", arguments.avatar, "--lexicon", directory, "--log-level", "error")
        with run_server_process(*options) as server:
            print("Median (maximum) ms to the first frame, and to the start of the first sign")
            for corpus, glosses in zip(arguments.corpora, corpus_glosses, strict=True):
                unused = iter(glosses)
                singles, sentences = (
                    [[*islice(unused, n)] for _ in range(arguments.repeats)] for n in (1, 5)
                )
                for label, utterances in {
                    "1 sign": singles,
                    "5 signs": sentences,
                    "cached": sentences,
                }.items():
                    # A new stream has no rig or pipeline yet.
                    url = f"ws://127.0.0.1:{server.port}/streams/"
                    rows = [measure_utterance(f"{url}{time.monotonic_ns()}", each) for each in utterances]
                    cells = (f"{median(times):7.0f} ({max(times):4.0f})" for times in zip(*rows, strict=True))
                    print(f"{corpus.name:16}{label:8}", *cells, flush=True)


if __name__ == "__main__":
    main()
