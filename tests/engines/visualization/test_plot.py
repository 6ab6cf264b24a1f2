import numpy as np

from engines.visualization.plot import LinePlot


def test_series_share_axes_that_span_the_data():
    series = {"large": np.array([0.0, 8, 4]), "small": np.array([2.0, 2, 0])}
    plot = LinePlot(np.array([10.0, 11, 14]), series, "x", "y")
    assert plot.format_segments("large", 100, 40) == ["0.0,40.0 25.0,0.0 100.0,20.0"]
    assert plot.format_segments("small", 100, 40) == ["0.0,30.0 25.0,30.0 100.0,40.0"]


def test_single_zero_sample_has_finite_coordinates():
    plot = LinePlot(np.array([3.0]), {"zero": np.zeros(1)}, "x", "y")
    assert plot.format_segments("zero", 100, 40) == ["0.0,40.0"]


def test_missing_values_break_the_line_and_highlights_span_their_points():
    values = np.array([4, 4, np.nan, np.nan, 2])
    plot = LinePlot(np.arange(5.0), {"a": values}, "x", "y", ("dropped", np.isnan(values)))
    assert plot.format_segments("a", 100, 40) == ["0.0,0.0 25.0,0.0", "100.0,20.0"]
    assert plot.list_highlights(100) == [(40, 40)]
