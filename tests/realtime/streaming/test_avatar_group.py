"""Set-up failures and style changes, on a server that runs on the test's event loop."""

import asyncio
from copy import copy

import numpy as np
import pytest

from engines.style.presets import get_built_in_style
from realtime.server import run_server
from realtime.streaming.avatar_pipeline import AvatarPipeline
from realtime.streaming.settings import Settings
from realtime.streaming.style_cache import StyleSettings
from signcast import StreamError
from tests.support.sinks import RecordingSink, start_source, yield_until


@pytest.mark.parametrize("error_type", [StreamError, MemoryError])
def test_setup_failure_evicts_only_the_reconnectable_sinks_of_that_avatar(
    short, avatar, monkeypatch, caplog, error_type
):
    failing_rig, set_source = copy(avatar), AvatarPipeline.set_source

    def set_source_or_raise(pipeline, *arguments):
        if pipeline.rig is failing_rig:
            raise error_type("injected fault")
        return set_source(pipeline, *arguments)

    async def run_test():
        async with run_server(Settings({"a": avatar}, port=0)) as server:
            stream = server.registry.get_or_create_stream("s")
            evicted_sink, vmc_sink, other_sink = (
                RecordingSink(stream, rig) for rig in (failing_rig, failing_rig, avatar)
            )
            stream.group.subscriptions[vmc_sink].on_evicted = None
            monkeypatch.setattr(AvatarPipeline, "set_source", set_source_or_raise)
            start_source(server.registry, "s", short)(0)
            await yield_until(lambda: other_sink.frames)
            assert [*map(type, evicted_sink.errors)] == [StreamError]
            assert "injected fault" in caplog.text
            monkeypatch.undo()
            stream.release(stream.source)
            start_source(server.registry, "s", short)(0)
            await yield_until(lambda: vmc_sink.frames)

    asyncio.run(run_test())


def test_sink_that_changes_style_during_a_stall_reaches_the_rest_pose(short, avatar):
    async def run_test():
        async with run_server(Settings({"a": avatar}, port=0)) as server:
            style = StyleSettings(
                get_built_in_style("calm", server.registry.settings.backend.style_weights), 1.0
            )
            stream = server.registry.get_or_create_stream("s")
            sinks = [RecordingSink(stream, avatar) for _ in range(2)]
            start_source(server.registry, "s", short)(40)
            await yield_until(lambda: stream.group.avatars[0]._rest_transition)
            stream.set_style(sinks[1], style)
            await yield_until(lambda: all(sink.frames[-1].state == "resting" for sink in sinks))
            np.testing.assert_array_equal(sinks[1].frames[-1].values, sinks[0].frames[-1].values)

    asyncio.run(run_test())
