"""Formats a clip's captions as WebVTT."""

import html
from itertools import pairwise

from engines.motion.clip import Clip, Marker


def format_webvtt(clip: Clip) -> str:
    """Return a cue for each caption of `clip`, or for each gloss if it has no captions."""
    kind = "caption" if any(marker.kind == "caption" and marker.text for marker in clip.markers) else "gloss"
    markers = [marker for marker in clip.markers if marker.kind == kind]
    blocks = ["WEBVTT"]
    for start, end in pairwise([*markers, Marker(len(clip) / clip.fps, kind, "")]):
        # A blank line would end the cue.
        lines = [html.escape(line, quote=False) for line in start.text.splitlines() if line.strip()]
        if lines and end.time > start.time:
            blocks.append("\n".join([f"{_format_time(start.time)} --> {_format_time(end.time)}", *lines]))
    return "\n\n".join(blocks) + "\n"


def _format_time(seconds: float) -> str:
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"
