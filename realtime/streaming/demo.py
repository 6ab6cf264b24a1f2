"""A generated signer that fingerspells a greeting on the default stream whenever nothing else plays."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import cycle

import numpy as np

from engines.face.names import ARKIT
from engines.motion.clip import Clip, Marker, Pose
from engines.procedural.bodies import SIGNER, build_rig
from engines.synthesis.composition import compose_utterance
from engines.synthesis.lexicon import Lexicon
from engines.synthesis.utterance import UtteranceSpec
from realtime.protocols.types import DEFAULT_STREAM, Face, Frame
from realtime.runtime import clock
from realtime.runtime.admission import OverloadError
from realtime.streaming.registry import StreamRegistry
from realtime.streaming.source_handle import SourceHandle
from realtime.streaming.stream import Stream

DEMO_ALPHABET = "asl"
_GLOSSES_BY_CAPTION: dict[str, list[str | dict[str, float]]] = {
    "Hello!": ["fs-HELLO", {"pause": 0.5}],
    "Welcome to Signcast": ["fs-WELCOME TO SIGNCAST", {"pause": 0.5}],
}
_FPS = 60
_IDLE_SECONDS_BEFORE_RESUMING = 4.0
_EXPRESSION = {
    "mouthSmileLeft": 0.6,
    "mouthSmileRight": 0.6,
    "browOuterUpLeft": 0.25,
    "browOuterUpRight": 0.25,
}
_FACE_NAMES = ("eyeBlinkLeft", "eyeBlinkRight", *_EXPRESSION)


def compose_greeting() -> list[Clip]:
    """Return the greeting's sentences, each from rest to rest, with caption and gloss markers."""
    rig, lexicon, clips = build_rig(SIGNER), Lexicon(None, alphabet=DEMO_ALPHABET), []
    rig.face_names = ARKIT
    for caption, glosses in _GLOSSES_BY_CAPTION.items():
        clip = compose_utterance(UtteranceSpec.from_values(glosses, caption=caption), lexicon, rig, _FPS)
        face = {
            name: np.zeros(len(clip)) + clip.face.get(name, 0) + _EXPRESSION.get(name, 0)
            for name in _FACE_NAMES
        }
        markers = [marker for marker in clip.markers if marker.text]
        markers.append(Marker((len(clip) - 2) / _FPS, "caption", ""))
        clips.append(replace(clip, face=face, markers=markers))
    return clips


def _play_clips(clips: list[Clip], stream: Stream) -> Iterator[tuple[Pose, Face, list[Marker]]]:
    """Yield one frame of the endless `clips` for each output frame, at the speed of `stream`."""
    for clip in cycle(clips):
        weights, markers, position = np.column_stack([*clip.face.values()]), [*clip.markers], 0.0
        while position < len(clip) - 1:
            index = int(position)
            start, end = (Pose(clip.rotations[i], clip.root[i]) for i in (index, index + 1))
            pose = start.interpolate(end, position - index) if position > index else start
            position += stream.player.speed
            due_count = sum(marker.time * _FPS <= position + 0.5 for marker in markers)
            yield pose, Face(_FACE_NAMES, weights[index]), markers[:due_count]
            del markers[:due_count]


async def play_demo(registry: StreamRegistry) -> None:
    """Publish frames until cancelled."""
    clips = await asyncio.to_thread(compose_greeting)
    source = SourceHandle(clips[0].rig, is_preemptible=True)
    frame_due = asyncio.Event()
    timer = clock.DeadlineTimer(frame_due.set)
    started, index = clock.now(), 0
    try:
        while True:
            now = clock.now()
            with suppress(OverloadError):
                stream = registry.get_or_create_stream(DEFAULT_STREAM)
                if stream.source is not source and stream.is_idle_since(now - _IDLE_SECONDS_BEFORE_RESUMING):
                    stream.claim(source, now)
                    frames = _play_clips(clips, stream)
                if stream.source is source:
                    pose, face, markers = next(frames)
                    for marker in markers:
                        stream.add_marker(marker._replace(time=index / _FPS))
                    registry.scheduler.publish(stream, [Frame.from_pose(index / _FPS, pose, face)])
            index = max(index + 1, int((now - started) * _FPS))
            timer.set(started + index / _FPS)
            await frame_due.wait()
            frame_due.clear()
    finally:
        timer.close()
