"""Fuzz cases for an utterance file, and for the cues that it gives."""

import numpy as np

from engines.common.json_codec import decode_settings
from engines.synthesis.cues import build_cues
from engines.synthesis.sequencer import Sequencer
from engines.synthesis.utterance import UtteranceSpec, normalize_items
from tests.fuzzing.campaign import Case
from tests.fuzzing.invariants import check_finite
from tests.support.sentences import RIG, get_sign

_SAMPLE = b"""{"caption": "Hello", "glosses": [
    {"gloss": "A", "speed": 1.5, "hold": 0.3, "repeat": 2, "place": [0.1, -0.2, 0], "visemes": ["PP", "aa"]},
    {"pause": 0.4}, "B"],
    "spans": [{"start": 0, "end": 2, "brows": -0.5, "head": "nod", "trunk": "left", "gaze": "up"}]}"""


def _read_utterance(data: bytes) -> UtteranceSpec:
    return decode_settings(data, UtteranceSpec, "invalid utterance")


def _play_utterance(data: bytes) -> None:
    utterance, sequencer = _read_utterance(data), Sequencer(RIG)
    items = normalize_items(utterance.glosses, utterance.spans)[:3]
    signs = [get_sign("HANDS-TOUCH")] * len(items)
    sequencer.queued_cues += build_cues(items, signs, utterance.spans)
    for _ in range(4):
        if sequencer.is_busy:
            frame = sequencer.advance(0.5)
            check_finite(frame.pose.rotations)
            check_finite(np.array([*frame.face.values()]))


def build_utterance_cases() -> list[Case]:
    """Return cases for reading an utterance, and for playing its first frames."""
    return [Case("read", _SAMPLE, _read_utterance, 200), Case("play", _SAMPLE, _play_utterance, 4)]
