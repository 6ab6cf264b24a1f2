"""Times cases in interleaved rounds, so that machine noise affects them equally."""

import time
from collections.abc import Callable, Mapping

import numpy as np


def measure_median_ms(
    cases: Mapping[str, Callable[[int], object]], round_count: int, frame_count: int
) -> dict[str, float]:
    """Return each case's median call time. Each round passes it the next `frame_count` frame indices."""
    times: dict[str, list[float]] = {name: [] for name in cases}
    for start in range(0, round_count * frame_count, frame_count):
        for name, case in cases.items():
            for frame in range(start, start + frame_count):
                start_time = time.perf_counter()
                case(frame)
                times[name].append(time.perf_counter() - start_time)
    return {name: float(np.median(values)) * 1000 for name, values in times.items()}
