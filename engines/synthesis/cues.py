"""Converts an utterance's items, spans and signs to the cues that the sequencer plays."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from engines.motion.clip import Marker
from engines.motion.humanoid import SIDE_SIGN
from engines.style.timing import StyleTiming
from engines.synthesis.fingerspelling import get_max_speed
from engines.synthesis.grammar import NonManualControls, add_visemes, clear_face_actions
from engines.synthesis.placement import offset_sign
from engines.synthesis.sign import Sign
from engines.synthesis.utterance import GlossSpec, GrammarSpan

_FINAL_HOLD_SECONDS = 0.25
_LEFT_OFFSET = np.array([0.22, 0, 0.05])  # In arm lengths, before the trunk's rotation.
_LEFT_TRUNK_DEGREES = 12.0


class Cue(NamedTuple):
    """A queued sign and the markers to emit while it plays."""

    sign: Sign | None
    """None is the rest pose."""
    markers: Sequence[Marker] = ()
    """Sorted by clip time. A marker outside the sign's range is emitted at its start or end."""
    speed: float = 1.0
    min_seconds: float = 0.0
    """The last pose is held until this long after the start of the transition into the cue."""
    controls: NonManualControls = NonManualControls()
    other_signs: Sequence[Sign] = ()
    """`sign` on each of the sequencer's rigs after the first."""

    @property
    def sign_seconds(self) -> float:
        """The time that the sign takes at `speed`."""
        return (self.sign.end - self.sign.start) / self.sign.clip.fps / self.speed if self.sign else 0.0

    @property
    def duration_seconds(self) -> float:
        """The time that the cue adds to a queue. The trimmed frames approximate its transition."""
        if self.sign and not self.min_seconds:
            return self.sign.duration_seconds / self.speed
        return self.min_seconds


def build_cues(
    items: Sequence[GlossSpec],
    signs: Sequence[Sign],
    spans: Sequence[GrammarSpan] = (),
    *,
    utterance_id: str = "",
    caption: str | None = None,
) -> list[Cue]:
    """Return the cues of one sentence, which ends with a hold and a return to the rest pose.

    The markers are "started", "caption", a "gloss" for each item that has one, the clips' own, and
    "finished". Each item with a `place` takes milliseconds.

    Args:
        items: from `normalize_items`; at least one.
        signs: one for each item that has a gloss, all on the sequencer's rig.
    """
    cues: list[Cue] = []
    remaining_signs, place_sign = iter(signs), cache(_place_sign)
    side = 0.0
    for index, item in enumerate(items):
        controls = NonManualControls.from_spans(span for span in spans if span.start <= index <= span.end)
        if item.gloss is not None:
            side = SIDE_SIGN.get(str(item.place), 0.0)
        controls = controls._replace(trunk_yaw=controls.trunk_yaw + side * _LEFT_TRUNK_DEGREES)
        if item.gloss is None:
            _append_hold(cues, item.pause or 0.0, controls, ("blink", "mouth"))
            continue
        sign = next(remaining_signs)
        sign = place_sign(sign, item.place) if item.place else sign
        sign = add_visemes(sign, item.visemes) if item.visemes else sign
        cue = Cue(sign, speed=item.speed, controls=controls)
        cues += [cue._replace(markers=[Marker(0, "gloss", item.gloss), *_list_clip_markers(sign)])]
        cues += [cue] * (item.repeat - 1)
        _append_hold(cues, item.hold, controls)
    if signs:
        _append_hold(cues, _FINAL_HOLD_SECONDS, cues[-1].controls)
    return [*_add_utterance_markers(cues or [Cue(None)], utterance_id, caption), Cue(None)]


def build_clip_cues(sign: Sign, *, utterance_id: str = "", caption: str | None = None) -> list[Cue]:
    """Return the cues of an utterance that is a clip. It may be part of a sentence, so has no boundary."""
    return _add_utterance_markers([Cue(sign, _list_clip_markers(sign))], utterance_id, caption)


def merge_rig_cues(cues_by_rig: Sequence[Sequence[Cue]]) -> list[Cue]:
    """Return the cues of one utterance for a sequencer with several rigs, from those on each of its rigs."""
    return [
        cue._replace(other_signs=[other.sign for other in others if other.sign])
        for cue, *others in zip(*cues_by_rig, strict=True)
    ]


def apply_style_timing(cues: Sequence[Cue], timing: StyleTiming) -> list[Cue]:
    """Return `cues` with the tempo and hold lengths of `timing`. Fingerspelling keeps its speed limit."""
    return [
        cue._replace(
            speed=min(cue.speed * timing.tempo, max(cue.speed, get_max_speed(cue.sign))) if cue.sign else 1.0,
            min_seconds=cue.min_seconds * timing.hold_factor,
        )
        for cue in cues
    ]


def _place_sign(sign: Sign, place: str | tuple[float, float, float]) -> Sign:
    if isinstance(place, str):
        return offset_sign(sign, _LEFT_OFFSET * [SIDE_SIGN[place], 1, 1])
    rig = sign.clip.rig
    return offset_sign(sign, np.array(place) / (rig.metres_per_unit * rig.body.arm_length))


def _append_hold(
    cues: list[Cue], seconds: float, controls: NonManualControls, relaxed_actions: Sequence[str] = ("blink",)
) -> None:
    """Append a cue that holds the last sign of `cues` for `seconds`, and end that sign where it is still.

    The face's `relaxed_actions` are not held, so that a blink or a viseme does not freeze.
    """
    if not seconds:
        return
    sign = cues[-1].sign if cues else None
    if sign and sign.start < sign.end:
        cues[-1] = cues[-1]._replace(sign=replace(sign, end=(index := sign.find_hold_index())))
        sign = replace(sign, start=index, end=index)
    cues.append(
        Cue(sign and clear_face_actions(sign, relaxed_actions), min_seconds=seconds, controls=controls)
    )


def _list_clip_markers(sign: Sign) -> list[Marker]:
    return [marker for marker in sorted(sign.clip.markers) if marker.kind in ("gloss", "caption", "letter")]


def _add_utterance_markers(cues: list[Cue], utterance_id: str, caption: str | None) -> list[Cue]:
    start_markers = [
        Marker(0, "started", utterance_id),
        *([Marker(0, "caption", caption)] if caption else []),
    ]
    cues[0] = cues[0]._replace(markers=[*start_markers, *cues[0].markers])
    cues[-1] = cues[-1]._replace(markers=[*cues[-1].markers, Marker(math.inf, "finished", utterance_id)])
    return cues
