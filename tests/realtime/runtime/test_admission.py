"""The admission controller, on simulated wall and CPU clocks."""

import numpy as np
import pytest

from realtime.runtime.admission import AdmissionController, OverloadError

PERIOD = 1 / 60


class SimulatedLoop:
    def __init__(self, load):
        self.now = self.cpu_time = 0.0
        self.admission = AdmissionController(PERIOD, lambda: self.cpu_time)
        self.admission.loads["streams"] = load

    def run_batches(self, seconds, interval, wall_seconds, cpu_seconds=None, work_seconds=None):
        """Start a batch every `interval` for `seconds`. Return the load to shed as soon as there is any."""
        cpu_seconds = cpu_seconds or wall_seconds
        for _ in np.arange(0, seconds, interval):
            self.cpu_time += cpu_seconds
            self.admission.work_seconds += work_seconds or cpu_seconds
            excess_load = self.admission.record_batch(self.now, self.now, self.now + wall_seconds)
            self.now += interval
            if excess_load:
                return excess_load
        return 0


@pytest.mark.parametrize(
    ("interval", "batch_seconds"),
    [(0.004, 0.004), (0.008, 0.008), (PERIOD, 0.007), (PERIOD, 0.0155)],
    ids=["a full core", "a full core with long batches", "one stream of many avatars", "aligned clocks"],
)
def test_on_time_load_is_not_shed(interval, batch_seconds):
    loop = SimulatedLoop(batch_seconds / interval)
    assert not loop.run_batches(3, interval, batch_seconds)
    assert loop.admission.get_health_error(loop.now) is None


@pytest.mark.parametrize(("batch_seconds", "throughput"), [(0.01, 0.85), (0.05, 0.3)])
def test_an_underestimated_load_is_shed_to_the_measured_capacity(batch_seconds, throughput):
    loop = SimulatedLoop(0.9)
    excess_load = loop.run_batches(1, batch_seconds, batch_seconds, work_seconds=throughput * batch_seconds)
    assert 0.9 - excess_load == pytest.approx(0.9 * throughput)
    assert loop.now < 0.6


def test_backlog_after_a_pause_is_not_shed():
    loop = SimulatedLoop(0.6)
    assert not loop.run_batches(1, 0.001, 0.0006)
    assert not loop.run_batches(0.8, 0.8, 0.8, cpu_seconds=0.001)
    assert not loop.run_batches(0.15, 0.012, 0.012)
    assert not loop.run_batches(1, 0.001, 0.0006)


@pytest.mark.parametrize("interval", [0.03, 0.05], ids=["never idle", "sometimes idle"])
def test_light_load_on_a_busy_machine_is_reported_and_not_shed(interval):
    loop = SimulatedLoop(0.04)
    assert not loop.run_batches(3, interval, 0.03, cpu_seconds=0.0005)
    assert "late" in loop.admission.get_health_error(loop.now)
    loop.admission.require_load(0.01, loop.now)
    loop.run_batches(0.3, PERIOD, 0.001)
    assert loop.admission.get_health_error(loop.now) is None


def test_lateness_caused_by_other_work_on_the_loop_sheds_nothing():
    loop = SimulatedLoop(0.05)
    for _ in range(100):
        loop.cpu_time += 0.03
        loop.admission.work_seconds += 0.0005
        assert not loop.admission.record_batch(loop.now, loop.now + 0.029, loop.now + 0.03)
        loop.now += 0.03
    loop.admission.require_load(0.9, loop.now)


def test_a_heavy_load_on_half_a_core_is_shed():
    loop = SimulatedLoop(0.8)
    assert 0.8 - loop.run_batches(1, 0.026, 0.026, cpu_seconds=0.013) == pytest.approx(0.45)


def test_capacity_recovers_from_measurements_and_after_30_s_without_a_rejection():
    loop = SimulatedLoop(0.8)
    loop.admission.loads["streams"] -= loop.run_batches(1, 0.026, 0.026, cpu_seconds=0.013)
    with pytest.raises(OverloadError):
        loop.admission.require_load(0.1, loop.now)
    loop.run_batches(2, 0.001, 0.0006, work_seconds=0.00045)
    loop.admission.require_load(0.25, loop.now)
    with pytest.raises(OverloadError):
        loop.admission.require_load(0.5, loop.now)
    loop.admission.require_load(0.5, loop.now + 31)


def test_an_overestimated_load_raises_the_capacity():
    loop = SimulatedLoop(1.0)
    loop.run_batches(2, 0.001, 0.0005, work_seconds=0.001)
    loop.admission.require_load(0.8, loop.now)
