"""The glosses of an utterance and its grammar controls. Field names and choices are the wire format."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from engines.common.errors import MotionError
from engines.common.file_io import sanitize_error_message
from engines.face.conventions import OCULUS_VISEMES
from engines.face.name_match import get_viseme

MAX_GLOSSES = MAX_SPANS = 256
MAX_GLOSS_LENGTH = 256
MIN_SPEED, MAX_SPEED = 0.1, 4.0
MAX_HOLD_SECONDS = MAX_PAUSE_SECONDS = 10.0
MAX_REPEAT_COUNT = 10
MAX_VISEME_COUNT = 64
MAX_OFFSET_METRES = 1.0

GlossName = Annotated[str, Meta(max_length=MAX_GLOSS_LENGTH)]
_Offset = Annotated[float, Meta(ge=-MAX_OFFSET_METRES, le=MAX_OFFSET_METRES)]
_ItemIndex = Annotated[int, Meta(ge=0, lt=MAX_GLOSSES)]


class GlossSpec(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """One item of an utterance: either a `gloss` with its controls, or a `pause` in seconds."""

    gloss: GlossName | None = None
    speed: Annotated[float, Meta(ge=MIN_SPEED, le=MAX_SPEED)] = 1.0
    """A factor on the sign's playback rate."""
    hold: Annotated[float, Meta(ge=0, le=MAX_HOLD_SECONDS)] = 0.0
    """The seconds for which the sign's last pose is held."""
    repeat: Annotated[int, Meta(ge=1, le=MAX_REPEAT_COUNT)] = 1
    """The total number of times that the sign is played."""
    place: Literal["left", "right"] | tuple[_Offset, _Offset, _Offset] | None = None
    """The signer's own side, or an offset in metres: +X is the signer's left, +Y up and +Z forward."""
    visemes: Annotated[tuple[Annotated[str, Meta(max_length=8)], ...], Meta(max_length=MAX_VISEME_COUNT)] = ()
    """Oculus viseme names, spread evenly over the sign."""
    pause: Annotated[float, Meta(ge=0, le=MAX_PAUSE_SECONDS)] | None = None

    def __post_init__(self) -> None:
        if (self.gloss is None) == (self.pause is None):
            raise MotionError('an item of "glosses" requires either "gloss" or "pause", and not both')
        controls = (self.speed, self.hold, self.repeat, self.place, tuple(self.visemes))
        if self.pause is not None and controls != (1, 0, 1, None, ()):
            raise MotionError('an item with "pause" accepts no other key')
        for name in self.visemes:
            if not get_viseme(f"viseme_{name}"):
                raise MotionError(f"unknown viseme {name!r}: expected one of {', '.join(OCULUS_VISEMES)}")


class GrammarSpan(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Non-manual markers over the items with indices `start` to `end`, both inclusive."""

    start: _ItemIndex
    end: _ItemIndex
    brows: Annotated[float, Meta(ge=-1, le=1)] = 0.0
    """From -1 (lowered) to 1 (raised)."""
    head: Literal["shake", "nod"] | None = None
    trunk: Literal["left", "right", "forward", "back"] | None = None
    gaze: Literal["left", "right", "up", "down"] | None = None

    def __post_init__(self) -> None:
        if self.start > self.end:
            raise MotionError(f'a span\'s "start" ({self.start}) must not exceed its "end" ({self.end})')


GlossList = Annotated[tuple[GlossName | GlossSpec, ...], Meta(max_length=MAX_GLOSSES)]
"""The type of a message's "glosses"."""
SpanList = Annotated[tuple[GrammarSpan, ...], Meta(max_length=MAX_SPANS)]
"""The type of a message's "spans"."""


class UtteranceSpec(Struct, frozen=True, forbid_unknown_fields=True):
    """The content of an utterance, as a `play` message gives it."""

    glosses: GlossList
    spans: SpanList = ()
    caption: str | None = None

    @property
    def has_face_controls(self) -> bool:
        """Whether any item has visemes, or any span sets the brows or the gaze."""
        has_visemes = any(isinstance(item, GlossSpec) and item.visemes for item in self.glosses)
        return has_visemes or any(span.brows or span.gaze for span in self.spans)

    @classmethod
    def from_values(
        cls,
        glosses: Iterable[str | Mapping[str, Any] | GlossSpec],
        spans: Iterable[Mapping[str, Any] | GrammarSpan] = (),
        caption: str | None = None,
    ) -> UtteranceSpec:
        """Return the utterance for Python values of the wire format's shape, or raise MotionError."""
        if isinstance(glosses, str):
            raise MotionError(f"glosses must be a list, not the string {glosses[:80]!r}")
        try:
            values = msgspec.to_builtins({"glosses": [*glosses], "spans": [*spans], "caption": caption})
            return msgspec.convert(values, cls)
        except (msgspec.ValidationError, TypeError) as error:
            raise MotionError(f"invalid utterance: {sanitize_error_message(error)}") from None


def normalize_items(glosses: Sequence[str | GlossSpec], spans: Sequence[GrammarSpan] = ()) -> list[GlossSpec]:
    """Return `glosses` with each string as a `GlossSpec`. Raise MotionError if a span ends beyond them."""
    for span in spans:
        if span.end >= len(glosses):
            raise MotionError(f'a span\'s "end" is {span.end}, but "glosses" has only {len(glosses)} items')
    return [GlossSpec(item) if isinstance(item, str) else item for item in glosses]
