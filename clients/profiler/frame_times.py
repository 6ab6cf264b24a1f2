"""Matches the frames that a receiver got with the source frames that they were computed from."""

from typing import NamedTuple

import numpy as np

from clients.profiler.workload import Workload
from engines.common.types import Array
from realtime.playback.pacing import Pacing
from realtime.playback.timeline import TIME_TOLERANCE


class FrameTimes(NamedTuple):
    """For each expected output frame, `perf_counter` seconds [receivers, frames]."""

    due: Array
    """When the schedule says to send the newest source frame that the output frame needs."""
    sent: Array
    """`due`, plus how late the load generator sent that frame's message."""
    received: Array
    """NaN if the frame never arrived."""
    performed: Array
    """When the signer was in the frame's pose. It is before `due` for an interpolated frame."""


def get_output_fps(workload: Workload, server_fps: float) -> float:
    """Return the rate at which a server that outputs `server_fps` returns the frames of `workload`."""
    if workload.window == 1 and Pacing(server_fps).allows_direct(1 / workload.fps, 2**31, is_direct=True):
        return workload.fps / max(round(workload.fps / server_fps), 1)
    return server_fps


def match_frames(
    workload: Workload, output_fps: float, expected: Array, arrivals: Array, send_delays: Array
) -> Array:
    """Return one receiver's `FrameTimes` as an array [4, frames], in seconds on its source's clock.

    Args:
        expected: [frames], consecutive timestamps at `output_fps`. Resampled frames can lie between them.
        arrivals: [N, 2], the timestamp and the arrival time of each frame received, in order.
        send_delays: how late each of the source's messages was sent.
    """
    timestamps, received = expected.copy(), np.full(len(expected), np.nan)
    arrivals = arrivals[arrivals[:, 0] >= expected[0] - 0.5 / output_fps]
    # Count the steps between frames, since a resampled stream's phase is arbitrary and drifts.
    indices = np.rint(np.diff(arrivals[:, 0], prepend=expected[0]) * output_fps).cumsum().astype(int)
    is_expected = (indices >= 0) & (indices < len(expected))
    timestamps[indices[is_expected]], received[indices[is_expected]] = arrivals[is_expected].T
    source_indices = np.ceil((timestamps - TIME_TOLERANCE) * workload.fps).astype(int)
    due = source_indices / workload.fps
    sent = due + send_delays.take(source_indices // workload.stride, mode="clip")
    return np.array([due, sent, received, np.minimum(timestamps, due)])
