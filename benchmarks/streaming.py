"""Plays a clip through a server process by each route, and measures the output."""

import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import signcast
from clients.profiler.server_process import run_server_process
from engines.character import GENERATED_AVATAR_PATH
from engines.motion.quaternion import compute_angle_degrees
from engines.procedural.bodies import SIGNER, build_rig
from engines.procedural.signing import generate_clip
from realtime.protocols.types import Output

SECONDS = 4
# Scheme, the source's frame rate, window, stride, binary.
ROUTES = [("ws", fps, 1, 1, True) for fps in (24, 30, 60, 120)] + [("ws", 60, 1, 1, False)]
ROUTES += [(scheme, 60, 1, 1, True) for scheme in ("vmc", "osc")]
ROUTES += [(scheme, 60, 32, stride, True) for scheme in ("ws", "osc") for stride in (1, 8, 32)]


def receive_live_frames(receiver: signcast.Receiver) -> list[tuple[float, Output]]:
    """Return each frame with its arrival time, until the stream stops being live."""
    arrivals = []
    while (frame := receiver.receive(10)).state == "live":
        arrivals.append((time.perf_counter(), frame))
    return arrivals


def measure_route(urls: tuple[str, str], clip: signcast.Clip, window: int, stride: int, binary: bool) -> str:
    """Play `clip` from `urls[0]` to `urls[1]`, and return a row of the table."""
    with signcast.Receiver(urls[1], binary=binary) as receiver, ThreadPoolExecutor() as pool:
        future = pool.submit(receive_live_frames, receiver)
        with signcast.Source(clip.rig, urls[0], binary=binary) as source:
            start_time = time.perf_counter()
            source.play(clip, window=window, stride=stride)
        arrivals = future.result()
    expected = signcast.retarget(clip, signcast.load(GENERATED_AVATAR_PATH).rig).rotations  # With its skin.
    aligned_frames = [
        frame for _, frame in arrivals if abs(frame.time * clip.fps - round(frame.time * clip.fps)) < 0.01
    ]
    error = max(
        compute_angle_degrees(frame.rotations, expected[round(frame.time * clip.fps)]).max()
        for frame in aligned_frames
    )
    gaps = np.diff([arrival_time for arrival_time, _ in arrivals]) * 1000
    delay = np.median([arrival_time - start_time - frame.time for arrival_time, frame in arrivals]) * 1000
    p1_gap, p99_gap = np.percentile(gaps, [1, 99])
    return f"{1000 / gaps.mean():7.1f}{p1_gap:9.1f}{p99_gap:9.1f}{delay:10.2f}{error:11.4f}"


def measure_lossy_link(urls: tuple[str, str], clip: signcast.Clip) -> str:
    """Play `clip` with 5% of frames lost and the rest up to 20 ms late, and describe the output."""
    rng = np.random.default_rng(5)
    schedule = sorted((i / 60 + rng.uniform(0, 0.02), i) for i in range(len(clip)) if rng.random() > 0.05)
    with signcast.Receiver(urls[1]) as receiver, ThreadPoolExecutor() as pool:
        future = pool.submit(receive_live_frames, receiver)
        with signcast.Source(clip.rig, urls[0]) as source:
            start_time = time.perf_counter()
            for send_time, index in schedule:
                time.sleep(max(start_time + send_time - time.perf_counter(), 0))
                source.send(index / 60, clip.rotations[index], clip.root[index])
        arrivals, times = np.transpose(
            [(arrival_time - start_time, frame.time) for arrival_time, frame in future.result()[60:]]
        )
    delay, p99_delay = np.percentile(arrivals - times, [50, 99]) * 1000
    fps, backward_count = 1 / np.diff(arrivals).mean(), (np.diff(times) <= 0).sum()
    return f"{fps:.1f} fps, {backward_count} backward steps, delay {delay:.1f} ms (p99 {p99_delay:.1f})"


def main(signer_file: Path) -> None:
    """Print a row for each of `ROUTES`. `signer_file` is a temporary path for the signer's rig."""
    signer = build_rig(SIGNER)
    signcast.save(signcast.Clip.empty(signer), signer_file)  # VMC itself carries no fingertips
    ports = [argument for index in range(len(ROUTES)) for argument in ("--vmc-in", f"0,stream=s{index}")]
    with run_server_process("--signer", signer_file, *ports) as server:
        base_url = f"ws://127.0.0.1:{server.port}/streams/"
        print(f"{'route':34}{'fps':>7}{'gap p1':>9}{'gap p99':>9}{'delay ms':>10}{'vs clip °':>11}")
        for index, (scheme, fps, window, stride, binary) in enumerate(ROUTES):
            full_clip, frame_count = generate_clip(signer, seed=index, fps=fps), SECONDS * fps + 1
            clip, receiver_url = (
                signcast.Clip(signer, fps, full_clip.rotations[:frame_count], full_clip.root[:frame_count]),
                f"{base_url}s{index}",
            )
            source_url = (
                receiver_url
                if scheme == "ws"
                else f"{scheme}://127.0.0.1:{server.osc_ports[index]}/streams/s{index}"
            )
            label = (
                f"{scheme} {fps} fps{'' if binary else ' JSON'}{f' windows of 32/{stride}' * (window > 1)}"
            )
            print(
                f"{label:34}{measure_route((source_url, receiver_url), clip, window, stride, binary)}",
                flush=True,
            )
        lossy_urls = f"osc://127.0.0.1:{server.osc_ports[0]}/streams/lossy", f"{base_url}lossy"
        print(
            "osc, lossy link:", measure_lossy_link(lossy_urls, generate_clip(signer, seed=1, sign_count=20))
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        main(Path(directory, "signer.bvh"))
