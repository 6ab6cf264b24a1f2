"""Batching, and set-up between frames. Progress is counted in frames, not in seconds."""

import asyncio
import time
from copy import copy
from types import SimpleNamespace

import pytest

from realtime.runtime.time_slicer import SLICE_SECONDS
from realtime.server import run_server
from realtime.streaming import scheduler
from realtime.streaming.avatar_pipeline import AvatarPipeline
from realtime.streaming.settings import Settings
from tests.support.sinks import RecordingSink, start_source, yield_until


async def wait_for_setup(registry):
    await yield_until(lambda: not any(stream._setup_job_count for stream in registry.streams.values()))


def test_streams_that_are_due_together_run_as_one_batch_and_unused_ones_are_dropped(short, avatar):
    async def run_test():
        async with run_server(Settings({"a": avatar}, port=0)) as server:
            registry, names = server.registry, [f"s{index}" for index in range(5)]
            registry.get_or_create_stream("unused")
            sinks = [RecordingSink(registry.get_or_create_stream(name), avatar) for name in names]
            publishers = [start_source(registry, name, short) for name in names]
            await wait_for_setup(registry)
            for index, publish_frame in enumerate(publishers):
                publish_frame(index)
            await yield_until(lambda: all(sink.frames for sink in sinks))
            assert [sink.frames[0].time * 60 for sink in sinks] == [0, 1, 2, 3, 4]
            assert (registry.metrics.batches, registry.metrics.frames_retargeted) == (1, 5)
            assert "unused" not in registry.streams

    asyncio.run(run_test())


def test_a_small_stream_is_sent_before_a_large_one_is_retargeted(short, avatar):
    async def run_test():
        async with run_server(Settings({"a": avatar}, port=0)) as server:
            registry, retargeted_counts = server.registry, []
            for _ in range(20):
                RecordingSink(registry.get_or_create_stream("large"), copy(avatar))
            sink = RecordingSink(registry.get_or_create_stream("small"), avatar)
            sink.send_frame = lambda *_: retargeted_counts.append(registry.metrics.frames_retargeted)
            publishers = [start_source(registry, name, short) for name in ("large", "small")]
            await wait_for_setup(registry)
            for publish_frame in publishers:
                publish_frame(0)
            await yield_until(lambda: registry.metrics.frames_retargeted == 21)
            assert retargeted_counts == [1]

    asyncio.run(run_test())


def test_another_stream_plays_between_the_set_up_steps_of_many_avatars(short, avatar, monkeypatch):
    async def run_test():
        async with run_server(Settings({"a": avatar}, port=0)) as server:
            registry, frame_counts = server.registry, {"set_source": [], "prepare_rest_pose": []}
            server.admission.capacity = 1000
            healthy_sink = RecordingSink(registry.get_or_create_stream("healthy"), avatar)
            publish_frame = start_source(registry, "healthy", short)
            sinks = [RecordingSink(registry.get_or_create_stream("large"), copy(avatar)) for _ in range(20)]

            def instrument_method(name):
                method = getattr(AvatarPipeline, name)

                def run_slowly(*arguments):
                    frame_counts[name].append(len(healthy_sink.frames))
                    time.sleep(SLICE_SECONDS)
                    return method(*arguments)

                monkeypatch.setattr(AvatarPipeline, name, run_slowly)

            await wait_for_setup(registry)
            for name in frame_counts:
                instrument_method(name)
            start_source(registry, "large", short)(0)
            indices = iter(range(10**9))
            await yield_until(
                lambda: (
                    publish_frame(next(indices))
                    or all(sink.frames and sink.frames[-1].state == "resting" for sink in sinks)
                )
            )
            assert all(sink.frames[0].state == "live" for sink in sinks)
            return frame_counts

    monkeypatch.setattr("realtime.playback.jitter._JITTER_ON_SECONDS", float("inf"))  # It sends too fast.
    for counts in asyncio.run(run_test()).values():
        assert len(counts) == 20 and len(set(counts)) >= 18


def test_a_backlog_is_sent_in_order_of_arrival_one_batch_at_a_time(short, avatar, monkeypatch):
    async def run_test():
        settings = Settings({"a": avatar}, port=0)
        monkeypatch.setattr(settings.backend, "max_useful_batch_size", 2)
        async with run_server(settings) as server:
            registry, events = server.registry, []
            for name in "abcde":
                sink = RecordingSink(registry.get_or_create_stream(name), avatar)
                sink.send_frame = lambda *_, name=name: events.append(
                    (name, registry.metrics.frames_retargeted)
                )
            publishers = [start_source(registry, name, short) for name in "edcba"]
            await wait_for_setup(registry)
            await asyncio.sleep(0)
            for publish_frame in publishers:
                publish_frame(0)
            await yield_until(lambda: len(events) >= 5)
            assert events[:5] == [("e", 2), ("d", 2), ("c", 4), ("b", 4), ("a", 5)]
            events.clear()
            for publish_frame in reversed(publishers):  # As epoll may report them.
                publish_frame(1)
            await yield_until(lambda: len(events) >= 5)
            assert {name for name, _ in events[:2]} == {"e", "d"} and events[4][0] == "a"

    asyncio.run(run_test())


@pytest.mark.parametrize(("stream_count", "expected"), [(2, False), (3, True)])
def test_only_a_long_run_of_many_streams_is_a_backlog(short, avatar, monkeypatch, stream_count, expected):
    async def run_test():
        async with run_server(Settings({"a": avatar}, port=0)) as server:
            registry, names = server.registry, "abc"[:stream_count]
            sinks = [RecordingSink(registry.get_or_create_stream(name), avatar) for name in names]
            publishers = [start_source(registry, name, short) for name in names]
            await wait_for_setup(registry)
            await asyncio.sleep(0)
            assert not registry.scheduler.has_backlog()
            monkeypatch.setattr(scheduler, "_BACKLOG_STREAMS", 3)
            monkeypatch.setattr(scheduler, "_BACKLOG_RUN_SECONDS", 0)
            monkeypatch.setattr(scheduler, "_BACKLOG_TIMEOUT_SECONDS", 60)
            for publish_frame in publishers:
                publish_frame(0)
            await yield_until(lambda: all(sink.frames for sink in sinks))
            assert registry.scheduler.has_backlog() == expected

    asyncio.run(run_test())


def test_a_run_pauses_for_more_frames_only_after_frames_have_been_read(short, avatar, monkeypatch):
    async def run_test():
        async with run_server(Settings({"a": avatar}, port=0)) as server:
            registry, pauses = server.registry, []
            sink = RecordingSink(registry.get_or_create_stream("a"), avatar)
            publish_frame = start_source(registry, "a", short)
            await wait_for_setup(registry)
            await asyncio.sleep(0)
            monkeypatch.setattr(scheduler, "_MIN_STREAMS_TO_COALESCE", 0)
            monkeypatch.setattr(scheduler, "_COALESCING_SECONDS", 60)
            monkeypatch.setattr(scheduler, "time", SimpleNamespace(sleep=pauses.append))
            publish_frame(0)
            await yield_until(lambda: sink.frames)
            assert pauses
            pauses.clear()
            registry.scheduler._published_at -= 60  # As after a long batch.
            registry.scheduler._run_due_streams()
            assert not pauses

    asyncio.run(run_test())
