"""Finds the frames with the largest errors, and decides which of them a viewer would see as faults."""

import heapq
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from engines.evaluation.comparison import PENETRATION_TOLERANCES_MM, MeasuredClip
from engines.evaluation.metrics import FrameErrors
from engines.motion.clip import Clip
from engines.motion.humanoid import SIDES

MAX_WORST_FRAMES = 20
_MIN_SEPARATION_SECONDS = 0.5  # Between worst frames, so that a single sign cannot fill the list.
_FAULT_PRIORITY_MM = 1e9


class ErrorType(NamedTuple):
    """A type of error in one frame. It is a fault above `tolerance_mm`."""

    cause: str
    """Public: `signcast evaluate --json` prints it as "fault"."""
    tolerance_mm: float
    message: str
    """Has a positional field for the error in millimetres, and may have the field `side`."""
    part: str | None = None
    """The part that a hand penetrates."""


_PENETRATION_MESSAGES = {
    "head": "the {side} hand is {:.0f} mm inside the head",
    "torso": "the {side} hand is {:.0f} mm inside the torso",
    "hips": "the {side} hand is {:.0f} mm inside the hips or thighs",
    "hand": "the hands are {:.0f} mm inside each other",
}
ERROR_TYPES = {
    "contact_mm": ErrorType("contact", 15, "the hands miss their contact by {:.0f} mm"),
    "pinch_mm": ErrorType("pinch", 5, "a {side}-hand pinch is off by {:.0f} mm"),
    "skin_gap_error_mm": ErrorType("skin gap", 10, "the gap between the hands is off by {:.0f} mm"),
    "lost_body_contact_mm": ErrorType(
        "body gap", 25, "the {side} hand stays {:.0f} mm short of the head or torso"
    ),
    "face_place_mm": ErrorType("face place", 30, "the {side} hand is {:.0f} mm from its place on the face"),
} | {
    f"{part}_penetration_mm": ErrorType("inside", tolerance_mm, _PENETRATION_MESSAGES[part], part)
    for part, tolerance_mm in PENETRATION_TOLERANCES_MM.items()
}
"""By key of `ClipComparison.frame_errors`."""


@dataclass(frozen=True)
class WorstFrame:
    """The frame with index `frame` in the clip named `clip`, and its largest error."""

    error_mm: float
    clip: str
    frame: int
    error_type: ErrorType
    side: str
    """The hand that has the error; "left" if it is between the hands."""
    is_estimated: bool
    """Whether the error depends on an assumption about the source's surface."""
    poses: dict[str, Clip] = field(default_factory=dict)
    """Single-frame clips, for "source" and each method."""

    @property
    def is_fault(self) -> bool:
        """Whether the error exceeds the tolerance of its type."""
        return self.error_mm > self.error_type.tolerance_mm

    @property
    def message(self) -> str:
        """The error, in words."""
        message = self.error_type.message.format(self.error_mm, side=self.side)
        return message + " (the source's surface is estimated)" * self.is_estimated

    def add_pose(self, label: str, clip: Clip) -> None:
        """Copy this frame of `clip` to `poses`, under `label`."""
        self.poses[label] = Clip(clip.rig, clip.fps, clip.rotations[[self.frame]], clip.root[[self.frame]])


def find_worst_frames(clip_name: str, source: MeasuredClip, errors: FrameErrors) -> list[WorstFrame]:
    """Return the peaks of the `errors` against `source`, by non-maximum suppression. Faults come first."""
    error_types, fps = list(ERROR_TYPES.values()), source.clip.fps
    # Each table is [T, N], with the left hand's columns first.
    tables = [np.nan_to_num(errors[key]).reshape(len(source.clip), -1) for key in ERROR_TYPES]
    errors_mm = np.array([table.max(axis=1) for table in tables])
    scores = errors_mm + _FAULT_PRIORITY_MM * (errors_mm > [[entry.tolerance_mm] for entry in error_types])
    max_scores, radius = scores.max(axis=0), max(round(_MIN_SEPARATION_SECONDS * fps), 1)
    worst_frames: list[WorstFrame] = []
    while len(worst_frames) < MAX_WORST_FRAMES and max_scores[index := int(max_scores.argmax())] > 0:
        row = scores[:, index].argmax()
        error_type, side = error_types[row], SIDES[2 * tables[row][index].argmax() // tables[row].shape[1]]
        is_estimated = error_type.cause in ("inside", "body gap") and not source.has_full_skin
        worst_frames.append(
            WorstFrame(float(errors_mm[row, index]), clip_name, index, error_type, side, is_estimated)
        )
        max_scores[max(index - radius, 0) : index + radius + 1] = 0
    return worst_frames


def select_worst_frames(worst_frames: Iterable[WorstFrame]) -> list[WorstFrame]:
    """Return at most `MAX_WORST_FRAMES` of `worst_frames`: faults first, by decreasing size."""
    return heapq.nlargest(MAX_WORST_FRAMES, worst_frames, key=lambda entry: (entry.is_fault, entry.error_mm))
