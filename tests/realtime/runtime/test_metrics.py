import pytest
from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

from realtime.runtime.metrics import Metrics, MetricsCollector


def test_collector_exports_counters_gauges_and_cumulative_buckets():
    metrics = Metrics()
    metrics.frames_sent = 7
    for decode_seconds in (0.001, 0.0015, 100):
        metrics.record_timing(1, 0, 0, decode_seconds, 0, 0, 0, 0)
    text = generate_latest(MetricsCollector(metrics, {"streams": 2})).decode()
    values = {
        (sample.name, sample.labels.get("le")): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
        if sample.labels.get("stage", "decode") == "decode"
    }
    assert (values["signcast_frames_sent_total", None], values["signcast_streams", None]) == (7, 2)
    upper_bounds = ("1e-05", "0.001", "0.002", "5.0", "+Inf")
    assert [values["signcast_stage_seconds_bucket", bound] for bound in upper_bounds] == [0, 1, 2, 2, 3]
    assert values["signcast_stage_seconds_count", None] == 3
    assert values["signcast_stage_seconds_sum", None] == pytest.approx(100.0025)
