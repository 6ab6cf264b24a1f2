import asyncio
from types import SimpleNamespace

import pytest

from realtime.runtime import clock
from realtime.runtime.time_slicer import BACKLOG_WAIT_FACTOR, SLICE_SECONDS, TimeSlicer
from tests.support.sinks import yield_until


def test_jobs_alternate_and_the_loop_runs_between_slices():
    async def run_test():
        slicer, events = TimeSlicer(min_step_seconds=SLICE_SECONDS), []

        def run_job(name):
            for _ in range(2):
                events.append(name)
                yield
            events.append(name)

        slicer.submit(run_job("a"))
        slicer.submit(run_job("b"))
        for _ in range(6):
            events.append(".")
            await asyncio.sleep(0)
        return "".join(events)

    assert asyncio.run(run_test()) == "a.a.b.a.b.b."


def test_tasks_get_one_slice_in_each_loop_iteration():
    async def run_test():
        slicer, iteration_count = TimeSlicer(), 0

        async def get_granted_iteration():
            await slicer.acquire_slice()
            return iteration_count

        results = asyncio.gather(*(get_granted_iteration() for _ in range(10)))
        while not results.done():
            iteration_count += 1
            await asyncio.sleep(0)
        return results.result()

    assert len(set(asyncio.run(run_test()))) == 10


def test_a_failing_job_is_reported_and_the_others_run():
    async def run_test():
        slicer, contexts = TimeSlicer(), []
        asyncio.get_running_loop().set_exception_handler(lambda _, context: contexts.append(context))
        slicer.submit(1 / divisor for divisor in [0])
        await slicer.acquire_slice()
        return [type(context["exception"]) for context in contexts]

    assert asyncio.run(run_test()) == [ZeroDivisionError]


def test_slices_wait_while_frames_have_a_backlog_but_not_indefinitely(monkeypatch):
    async def run_test():
        state, steps = SimpleNamespace(now=0.0, has_backlog=True), []
        monkeypatch.setattr(clock, "now", lambda: state.now)

        async def count_new_steps():
            steps.clear()
            for _ in range(5):
                await asyncio.sleep(0)
            return len(steps)

        slicer = TimeSlicer(SLICE_SECONDS, has_backlog=lambda: state.has_backlog)
        slicer.submit(steps.append(index) for index in range(100))
        assert steps == [0] and await count_new_steps() == 0
        state.now = BACKLOG_WAIT_FACTOR * SLICE_SECONDS
        assert await count_new_steps() == 1
        state.has_backlog = False
        assert await count_new_steps() == 5

    asyncio.run(run_test())


@pytest.mark.parametrize("has_slow_steps", [False, True])
def test_only_a_slow_first_step_waits_for_a_backlog(has_slow_steps):
    async def run_test():
        slicer, steps = TimeSlicer(has_backlog=lambda: True, has_slow_steps=has_slow_steps), []
        slicer.submit(steps.append(index) for index in range(1))
        assert bool(steps) != has_slow_steps
        await yield_until(lambda: steps)

    asyncio.run(run_test())
