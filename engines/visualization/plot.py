"""The data of a line plot. The macro in templates/plot.html.jinja draws it as SVG."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from engines.common.types import Array


@dataclass(frozen=True)
class LinePlot:
    """Named `series` [N] of non-negative values over the ascending `x` [N]. N may be 0, and NaN is a gap."""

    x: Array
    series: Mapping[str, Array]
    x_label: str
    y_label: str
    highlight: tuple[str, Array] | None = None
    """A label, and a mask [N] of the points to shade."""

    @property
    def x_range(self) -> tuple[float, float]:
        """The limits of the x axis, which are never equal."""
        start, end = (float(self.x[0]), float(self.x[-1])) if len(self.x) else (0.0, 0.0)
        return start, end if end > start else start + 1

    @property
    def y_max(self) -> float:
        """The upper limit of the y axis, which starts at 0. Its quarters are round numbers."""
        quarter = max([1e-3, *(np.nanmax(values, initial=0) for values in self.series.values())]) / 4
        steps = 10 ** np.floor(np.log10(quarter)) * np.array([1, 1.5, 2, 2.5, 3, 4, 5, 7.5, 10])
        return float(4 * steps[np.searchsorted(steps[:-1], quarter)])

    def format_segments(self, name: str, width: float, height: float) -> list[str]:
        """Return the SVG `points` of each unbroken run of the series `name`, in a box with y down."""
        x_pixels = np.interp(self.x, self.x_range, (0, width))
        y_pixels = height * (1 - self.series[name] / self.y_max)
        return [
            " ".join(
                f"{x:.1f},{y:.1f}" for x, y in zip(x_pixels[start:stop], y_pixels[start:stop], strict=True)
            )
            for start, stop in _find_runs(~np.isnan(y_pixels))
        ] or [""]

    def list_highlights(self, width: float) -> list[tuple[float, float]]:
        """Return the left edge and the width of each shaded span, in a box `width` wide."""
        runs = _find_runs(self.highlight[1]) if self.highlight else []
        return [(start * width / len(self.x), (stop - start) * width / len(self.x)) for start, stop in runs]


def _find_runs(mask: Array) -> list[list[int]]:
    """Return the start and stop index of each run of true values in `mask` [N]."""
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2).tolist()
