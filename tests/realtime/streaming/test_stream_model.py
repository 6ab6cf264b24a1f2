"""Seeded random sequences of sources, windows and utterances on one stream, on a simulated clock."""

from collections import deque
from contextlib import suppress
from functools import cache
from itertools import count, pairwise
from math import inf
from random import Random
from types import SimpleNamespace

import pytest

from engines.backends.factory import get_default_backend
from engines.retarget.pipeline import FrameCosts, retarget_batch
from engines.synthesis.cues import build_clip_cues
from engines.synthesis.sign import Sign
from realtime.playback.pacing import Pacing
from realtime.playback.player import Utterance
from realtime.protocols.types import Frame, StreamBusyError
from realtime.runtime import clock
from realtime.runtime.admission import AdmissionController
from realtime.runtime.metrics import Metrics
from realtime.streaming.context import StreamContext
from realtime.streaming.frame_sink import OutputConfig, SinkCost
from realtime.streaming.idle_sampler import IdleSampler
from realtime.streaming.source_handle import SourceHandle
from realtime.streaming.stream import Stream
from signcast import Pose
from tests.support.rigs import slice_clip

FIRST_SOURCE_INDEX = 10**6  # A source's timestamps, in frames, are unique and beyond the queue's.


class ModelSink:
    """Records frames, and checks that a caption is that of the utterance that is playing."""

    cost, encode = SinkCost(0, 1e-6), staticmethod(id)

    def __init__(self, model):
        self._model, self._caption = model, ""
        self.played_indices, self.send_times = set(), []

    def send_avatar(self, avatar):
        pass

    def send_status(self, *status):
        pass

    def send_marker(self, marker):
        if marker.kind == "caption":
            self._caption = marker.text

    def send_frame(self, frame, encoded):
        assert not self._caption or self._model.events[self._caption] == ["started"]
        self.send_times.append(self._model.now)
        if frame.state in ("live", "resuming"):
            self.played_indices.add(round(frame.time * 60))


class StreamModel:
    """Drives a `Stream` as the transports and the scheduler do, and records what it accepted."""

    def __init__(self, sign, idle_samplers, seed):
        self._sign, self._random, self.now = sign, Random(seed), 100.0
        self.admission = AdmissionController(1 / 60)
        slicer = SimpleNamespace(submit=lambda job: deque(job, 0))
        services = (Pacing(), Metrics(), self.admission, slicer, idle_samplers, lambda _: None)
        self.stream = Stream("a", 1, StreamContext(get_default_backend(), FrameCosts(0, 0, 0), *services))
        self.sinks, self.events, self.accepted_indices = [], {}, set()
        self._next_index, self._ids = FIRST_SOURCE_INDEX, map(str, count())

    def run_random_step(self, prefers_sources):
        """Neither kind of input can preempt the other, so each is preferred in turn."""
        player = self.stream.player
        source_steps = [self.connect_source, self.send_window, self.send_window, player.cancel]
        queue_steps = [self.queue_utterance, self.queue_utterance, self.disconnect_source]
        steps = [*source_steps, *queue_steps, self.toggle_pause, self.add_sink]
        steps += [*source_steps, self.disconnect_source] * 4 if prefers_sources else queue_steps * 4
        with suppress(StreamBusyError):
            self._random.choice(steps)()
        self.advance_clock(self._random.choice([0, 0, 0.02, 0.2, 0.7, 1.5]))

    def add_sink(self, idle=False):
        self.sinks.append(sink := ModelSink(self))
        self.stream.subscribe(sink, OutputConfig(self._sign.clip.rig, method="copy", idle=idle))
        return sink

    def connect_source(self):
        self.stream.claim(SourceHandle(self._sign.clip.rig), self.now)
        self._next_index += 1000

    def send_window(self):
        if self.stream.source:
            clip, start = self._sign.clip, self._next_index + self._random.choice([0, 0, 45, 660])
            self._next_index = start + self._random.randint(2, 90)
            indices, pose = range(start, self._next_index), Pose(clip.rotations[0], clip.root[0])
            self.stream.add_frames([Frame.from_pose(index / 60, pose) for index in indices], self.now)
            self.accepted_indices.update(indices)

    def disconnect_source(self):
        if self.stream.source:
            self.stream.release(self.stream.source)

    def queue_utterance(self):
        player, utterance_id = self.stream.open_queue((self._sign.clip.rig,), self.now), next(self._ids)
        caption = self._random.choice([None, utterance_id])
        cues = build_clip_cues(self._sign, utterance_id=utterance_id, caption=caption)
        utterance = Utterance(utterance_id, cues, self.events.setdefault(utterance_id, []).append)
        player.add_utterance(utterance, self._random.random() < 0.3, self.now)

    def toggle_pause(self):
        self.stream.player.is_paused ^= True

    def advance_clock(self, seconds):
        end = self.now + seconds
        while (deadline := self.stream.get_deadline()) <= end:
            self.now, batch = max(self.now + 1e-6, deadline), []
            if action := self.stream.begin_frame(self.now, batch):
                retarget_batch(batch)
                self.stream.finish_frame(action, self.now, self.now)
        self.now = max(self.now, end)


@pytest.fixture(scope="module")
def sign(signing):
    return Sign.from_clip(slice_clip(signing, 50, 65))


@pytest.fixture(scope="module")
def idle_samplers():
    return SimpleNamespace(request_sampler=cache(lambda rig, shapes: IdleSampler(rig, shapes, None)))


@pytest.mark.parametrize("seed", range(6))
def test_everything_accepted_ends_as_played_or_reported(sign, idle_samplers, monkeypatch, seed):
    model = StreamModel(sign, idle_samplers, seed)
    monkeypatch.setattr(clock, "now", lambda: model.now)
    first_sink, idle_sink = model.add_sink(), model.add_sink(idle=True)
    for step_index in range(100):
        model.run_random_step(prefers_sources=step_index // 25 % 2)
    model.disconnect_source()
    model.stream.player.is_paused = False
    while not model.stream.is_silent_since(model.now - 1.5):
        model.advance_clock(1)
    assert model.accepted_indices and model.events
    assert sorted(model.accepted_indices - first_sink.played_indices) == []
    for kinds in model.events.values():
        assert kinds in (["started", "finished"], ["started", "cancelled"], ["cancelled"])
    assert max(later - earlier for earlier, later in pairwise([*idle_sink.send_times, model.now])) < 0.2
    for sink in model.sinks:
        model.stream.unsubscribe(sink)
    model.advance_clock(0.1)
    assert model.stream.is_unused and model.stream.get_deadline() == inf
    assert not (model.admission.loads or model.admission.idle_loads)
