"""Reads the CSV takes that the Live Link Face app records in ARKit mode."""

import csv
import logging
import math
import re
from dataclasses import replace
from itertools import compress
from pathlib import Path

import numpy as np

from engines.common.errors import FormatError
from engines.common.file_io import decode_text, prefix_errors, read_file, wrap_parse_errors
from engines.common.types import Array
from engines.face.names import ARKIT, MAX_WEIGHT
from engines.motion.clip import Clip

log = logging.getLogger("signcast")
_HEADER = b"timecode,blendshapecount,"
_MAX_FILE_BYTES = 2**28
_TIMECODE_RATES = (24, 25, 30, 50, 60)
_SECONDS_PER_DAY = 86_400
_MAX_MISMATCH_SECONDS = 0.5
_TIMECODE = re.compile(
    r"(\d\d):(\d\d):(\d\d(?:\.\d{3})?)(?:[:;](\d\d))?", re.ASCII
)  # Xsens has milliseconds.


def add_face_take(clip: Clip, clip_path: Path) -> Clip:
    """Return `clip` with the face of the take beside `clip_path`, if there is one.

    They are aligned by timecode or, if they have the same length, by their first frames.
    """
    path = clip_path.with_suffix(".csv")
    if not len(clip) or not path.is_file():
        return clip
    with prefix_errors(path):
        with path.open("rb") as file:
            if _HEADER not in file.read(len(_HEADER) + 3).lower():  # After any byte order mark.
                return clip
        times, curves = read_face_take(read_file(path, _MAX_FILE_BYTES))
        clip_times = np.arange(len(clip)) / clip.fps
        clip_times += _find_body_start(_get_start_timecode(clip), clip_times[-1], times)
    uncovered_seconds = max(times[0] - clip_times[0], 0) + max(clip_times[-1] - times[-1], 0)
    if uncovered_seconds > _MAX_MISMATCH_SECONDS:
        log.warning(
            "%s: the take does not cover %.1f s of the body, where its face holds", path, uncovered_seconds
        )
    return replace(clip, face={name: np.interp(clip_times, times, curve) for name, curve in curves.items()})


def _find_body_start(start_timecode: float | None, body_seconds: float, face_times: Array) -> float:
    """Return the time of the body's first frame on the clock of `face_times`, or raise FormatError."""
    face_start, face_seconds = float(face_times[0]), face_times[-1] - face_times[0]
    if start_timecode is not None and math.isfinite(start_timecode):
        offset = math.remainder(start_timecode - face_start, _SECONDS_PER_DAY)
        if -body_seconds < offset < face_seconds:
            return face_start + offset
    if abs(face_seconds - body_seconds) > _MAX_MISMATCH_SECONDS:
        raise FormatError(
            f"the Live Link Face take lasts {face_seconds:.1f} s and the body {body_seconds:.1f} s, and they "
            "share no timecode, so they cannot be aligned: trim them to the same span, or move the take away"
        )
    return face_start


def _get_start_timecode(clip: Clip) -> float | None:
    """Return the timecode of the first frame in seconds, from the timecode markers if there are any."""
    matches = [
        (marker.time, match.groups("0"))
        for marker in clip.markers
        if marker.kind == "timecode" and (match := _TIMECODE.fullmatch(marker.text))
    ]
    if not matches:
        return clip.start_timecode
    marker_times, fields = zip(*matches, strict=True)
    return float(np.median(_convert_timecodes(np.array(fields, float)) - marker_times))


def _convert_timecodes(timecodes: Array) -> Array:
    """Return the seconds [T] of `timecodes` [T, 4]: hours, minutes, seconds and frames."""
    hours, minutes, seconds, frames = timecodes.T
    seconds = hours * 3600 + minutes * 60 + seconds
    # The rate is not stated, but the frame number wraps at it.
    rates = _TIMECODE_RATES if np.ptp(seconds) else ()
    times = seconds + frames / next((rate for rate in rates if frames.max() < rate), _TIMECODE_RATES[-1])
    return np.unwrap(times, period=_SECONDS_PER_DAY)


def read_face_take(data: bytes) -> tuple[Array, dict[str, Array]]:
    """Return the times [T], in seconds since midnight, and the weights [T] by ARKit name."""
    with wrap_parse_errors("not a Live Link Face take"):
        try:
            header, *rows = csv.reader(decode_text(data).splitlines())
        except csv.Error as error:
            raise ValueError(error) from None
        indices = {title.strip().casefold(): index for index, title in enumerate(header)}
        columns = {name: indices[name.casefold()] for name in ARKIT if name.casefold() in indices}
        rows = [row for row in rows if len(row) > 1]
        is_complete = [len(row) >= len(header) for row in rows]  # A row has no weights if no face is in view.
        if not any(is_complete) or not columns:
            raise FormatError("a Live Link Face take needs ARKit's columns and at least one complete row")
        timecodes = np.array([row[0].replace(";", ":").split(":") for row in rows], float)
        timecodes = timecodes.reshape(len(rows), 4)
        weights = np.array(
            [[row[index] for index in columns.values()] for row in compress(rows, is_complete)], float
        )
    if not ((np.abs(weights) < MAX_WEIGHT).all() and (np.abs(timecodes) < MAX_WEIGHT).all()):
        raise FormatError(f"a Live Link Face take has a value that is NaN or beyond {MAX_WEIGHT:g}")
    times = np.maximum.accumulate(_convert_timecodes(timecodes))
    curves = (np.interp(times, times[is_complete], column) for column in weights.T)
    return times, dict(zip(columns, curves, strict=True))
