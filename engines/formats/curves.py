"""Keyframe curves, and the uniform frame times at which they are sampled."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from engines.common.easing import smoothstep
from engines.common.errors import FormatError
from engines.common.types import Array
from engines.formats.limits import check_frame_count

_DEFAULT_FPS = 60.0
_MIN_BAKED_FPS, _MAX_BAKED_FPS = 10, 1000
_MAX_TRUSTED_FPS = 121
_MAX_GRID_ERROR_FRAMES = 0.1
KEY_TOLERANCE_SECONDS = 1e-4


@dataclass(frozen=True)
class Curve:
    """A cubic Hermite spline through K keys at `times` [K], in seconds."""

    times: Array
    values: Array
    """[K, width]"""
    start_slopes: Array
    """[K - 1, width]: the slope per second at the start of each segment."""
    end_slopes: Array
    """[K - 1, width]: the slope per second at the end of each segment."""
    is_step: Array
    """[K - 1]: true for step segments, which keep their start value."""

    @classmethod
    def from_keys(cls, times: Array, values: Array, is_step: bool = False) -> Curve:
        """Return a piecewise linear curve, or a step curve if `is_step`, through `values` [K, width]."""
        if not 0 < len(times) == len(values) or not np.isfinite(times).all() or (np.diff(times) < 0).any():
            raise FormatError(
                f"an animation curve has {len(times)} key times and {len(values)} values; "
                "it needs a value for each key, finite times, and keys in order"
            )
        slopes = np.diff(values, axis=0) / np.maximum(np.diff(times), 1e-12)[:, None]
        return cls(times, values, slopes, slopes, np.full(len(slopes), is_step))

    def find_segments(self, times: Array) -> tuple[Array, Array]:
        """Return the segment index [T] of each of `times` [T], and the fraction [T] of that segment.

        Files round their key times, so a key up to 0.1 ms later counts as reached.
        """
        padded_times = times + KEY_TOLERANCE_SECONDS
        segment = (np.searchsorted(self.times, padded_times, "right") - 1).clip(0, len(self.times) - 2)
        start, end = self.times[segment], self.times[segment + 1]
        fraction = ((times - start) / np.maximum(end - start, 1e-12)).clip(0, 1)
        return segment, np.where(self.is_step[segment], padded_times >= end, fraction)

    def evaluate(self, times: Array) -> Array:
        """Return the values [T, width] at `times` [T]. The curve is constant outside its keys."""
        if len(self.times) == 1:
            return self.values.repeat(len(times), axis=0)
        segment, fraction = self.find_segments(times)
        t, duration = fraction[:, None], (self.times[segment + 1] - self.times[segment])[:, None]
        start, end = self.values[segment], self.values[segment + 1]
        tangent_term = (
            (self.start_slopes[segment] * (1 - t) - self.end_slopes[segment] * t) * t * (1 - t) * duration
        )
        return start + (end - start) * smoothstep(t) + tangent_term


def compute_frame_times(
    key_times: Sequence[Array], time_range: tuple[float, float] | None = None
) -> tuple[float, Array]:
    """Return the frame rate at which the curves were baked, or else 60 fps, and frame times [T] at that rate.

    `key_times` holds each curve's key times in seconds. `time_range` defaults to the range of all keys.
    """
    start, end = time_range or (min(times[0] for times in key_times), max(times[-1] for times in key_times))
    fps = _infer_baked_fps(key_times) or _DEFAULT_FPS
    check_frame_count(frame_count := (end - start) * fps + 1.1)
    return fps, start + np.arange(int(frame_count)) / fps


def _infer_baked_fps(key_times: Sequence[Array]) -> float | None:
    """Return the rate of the frame grid that the curves' keys lie on, ignoring sub-frame keys."""
    densest = np.diff(np.unique(max(key_times, key=len)))
    fps = _fit_frame_grid(densest)
    # One uniform curve at a usual rate is enough: a face may be captured faster than the body.
    if fps and fps < _MAX_TRUSTED_FPS and densest.max() * fps < 1.5:
        return fps
    # Exporters add sub-frame keys to a few curves, such as near gimbal lock. They can outnumber the regular
    # keys but cover little time, so the frame interval is the one that covers the most time in all curves.
    intervals = np.diff(np.concatenate([np.zeros(0), *(times for times in key_times if len(times) > 2)]))
    intervals = intervals[intervals > 0]
    candidates = intervals[intervals * _MIN_BAKED_FPS < 1.001]
    if not len(candidates):
        return fps
    bins = np.round(np.log(candidates / candidates.min()) / 0.05).astype(int)
    dominant = candidates[bins == np.bincount(bins, candidates).argmax()].mean()
    steps = intervals / dominant
    is_off_grid = np.abs(steps - steps.round()) > _MAX_GRID_ERROR_FRAMES
    is_single_frame, is_longer = ~is_off_grid & (steps.round() == 1), steps > 1 + _MAX_GRID_ERROR_FRAMES
    # Keys set by hand, or reduced from a finer grid, have many longer intervals, or ones that do not fit.
    if (
        is_longer.sum() > is_single_frame.sum()
        or (is_longer & is_off_grid).sum() > 0.01 * is_single_frame.sum()
    ):
        return fps
    return _fit_frame_grid(intervals[is_single_frame]) or fps


def _fit_frame_grid(intervals: Array) -> float | None:
    """Return the rate at which all `intervals`, in seconds, are whole numbers of frames, if there is one."""
    if not len(intervals):
        return None
    steps = np.round(intervals / np.median(intervals[intervals < 1.5 * intervals.min()]))
    rate = steps.sum() / intervals.sum()
    is_on_grid = np.abs(intervals * rate - steps).max() < _MAX_GRID_ERROR_FRAMES
    if not (is_on_grid and _MIN_BAKED_FPS - 0.01 < rate < _MAX_BAKED_FPS):
        return None
    return float(round(rate) if abs(round(rate) / rate - 1) < 2e-4 else rate)


def select_animation(names: Sequence[str], requested_name: str | None) -> int | None:
    """Return the index of `requested_name` in `names`; by default 0, or None if there is no animation."""
    if requested_name is None:
        return 0 if names else None
    if requested_name not in names:
        raise FormatError(f"no animation is called {requested_name!r}; it has {[*names]}")
    return names.index(requested_name)
