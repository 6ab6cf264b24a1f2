"""Renders an utterance to one clip, with no server."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from engines.backends.factory import get_default_backend
from engines.common.errors import MotionError
from engines.formats.registry import FilePath
from engines.motion.clip import Clip, Pose
from engines.motion.rig import Rig
from engines.retarget.face_map import FaceMap
from engines.retarget.pipeline import StyleSource, resolve_style
from engines.retarget.retargeter import retarget
from engines.style.encoding import MIN_REFERENCE_SECONDS, Style
from engines.style.styler import validate_strength
from engines.synthesis.cues import Cue, apply_style_timing, build_cues
from engines.synthesis.lexicon import Lexicon
from engines.synthesis.sequencer import Sequencer
from engines.synthesis.utterance import GlossSpec, GrammarSpan, UtteranceSpec, normalize_items

log = logging.getLogger("signcast")
MAX_COMPOSED_SECONDS = 900.0
MIN_FPS, MAX_FPS = 10.0, 120.0


def compose(
    glosses: Iterable[str | Mapping[str, Any] | GlossSpec],
    lexicon: FilePath | None,
    avatar: Rig,
    *,
    spans: Iterable[Mapping[str, Any] | GrammarSpan] = (),
    caption: str | None = None,
    fps: float = 60.0,
    alphabet: str | None = None,
    spell_unknown: bool = False,
    signer: Rig | None = None,
    style: StyleSource = None,
    style_strength: float = 1.0,
) -> Clip:
    """Return the sentence `glosses` on `avatar`, from rest to rest, with its caption and gloss markers.

    Args:
        glosses: strings, gloss objects and pauses, as in a `play` message. So are `spans` and `caption`.
        lexicon: a directory of clips, each named after its gloss; None to use only `alphabet`.
        fps: the clip's frames per second.
        alphabet: "asl" generates the letters that the lexicon lacks.
        spell_unknown: fingerspell each gloss that the lexicon lacks, and log a warning.
        signer: supplies the skin for clips that have none.
        style: a reference clip, or the name of a built-in style. It also sets the tempo and hold lengths.
        style_strength: from 0 to 1.
    """
    utterance = UtteranceSpec.from_values(glosses, spans, caption)
    if lexicon is None and alphabet is None:
        raise MotionError("lexicon and alphabet are both None; at least one is required")
    directory = None if lexicon is None else Path(lexicon)
    signs = Lexicon(directory, signer, alphabet=alphabet, spell_unknown=spell_unknown)
    return compose_utterance(
        utterance, signs, avatar, fps, resolve_style(style, get_default_backend()), style_strength
    )


def compose_utterance(
    utterance: UtteranceSpec,
    lexicon: Lexicon,
    avatar: Rig,
    fps: float = 60.0,
    style: Style | None = None,
    style_strength: float = 1.0,
) -> Clip:
    """Return `utterance` on `avatar` at `fps`, in `style`. Each sign is retargeted once, from its own rig."""
    validate_strength(style_strength)
    if not MIN_FPS <= fps <= MAX_FPS:
        raise MotionError(f"fps must be from {MIN_FPS:g} to {MAX_FPS:g}, not {fps}")
    entries = lexicon.resolve_items(normalize_items(utterance.glosses, utterance.spans))
    if not entries:
        raise MotionError('"glosses" is empty; at least one item is required')
    for gloss in dict.fromkeys(entry.item.gloss for entry in entries if entry.is_unknown):
        log.warning("The lexicon has no %r, so it is fingerspelled", gloss)
    signs = [lexicon.load_sign(entry) for entry in entries if entry.item.gloss is not None]
    rig = avatar.copy_for_streaming()
    retargeted = {sign: sign if sign.is_on_rig(rig) else sign.retarget_to(rig) for sign in set(signs)}
    cues = build_cues(
        [entry.item for entry in entries],
        [retargeted[sign] for sign in signs],
        utterance.spans,
        caption=utterance.caption,
    )
    if style:
        cues = apply_style_timing(cues, style.timing.apply_strength(style_strength))
    if (seconds := sum(cue.sign_seconds + cue.min_seconds for cue in cues)) > MAX_COMPOSED_SECONDS:
        raise MotionError(f"the utterance lasts {seconds:.0f} s; the limit is {MAX_COMPOSED_SECONDS:.0f} s")
    clip = _play_cues(cues, rig, avatar, fps)
    if not (style and style_strength):
        return clip
    styled = retarget(
        replace(clip, face={}),
        avatar,
        style=style,
        style_strength=style_strength,
        rehearse_style=len(clip) / fps > 2 * MIN_REFERENCE_SECONDS,
    )
    return replace(clip, rotations=styled.rotations, root=styled.root)


def _play_cues(cues: list[Cue], rig: Rig, avatar: Rig, fps: float) -> Clip:
    """Return the clip of `cues`, which are on `rig`, a copy of `avatar`."""
    sequencer = Sequencer(rig)
    sequencer.queued_cues += cues
    frames = [sequencer.advance(0)]
    while sequencer.is_busy:
        frames.append(sequencer.advance(1 / fps))
    poses = Pose(*map(np.array, zip(*(frame.pose for frame in frames), strict=True)))
    names = [*dict.fromkeys(name for frame in frames for name in frame.face)]
    weights = np.array([[frame.face.get(name, 0.0) for name in names] for frame in frames])
    face_map = FaceMap(names, rig, avatar, avatar.face_names)
    face = dict(zip(face_map.names, face_map.apply(weights, poses, poses).T, strict=True))
    markers = [
        marker._replace(time=index / fps)
        for index, frame in enumerate(frames)
        for marker in frame.markers
        if marker.kind not in ("started", "finished")
    ]
    return Clip(avatar, fps, *poses, face, markers)
