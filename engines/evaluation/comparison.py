"""Compares a retargeted clip with its source by every metric, in batches that bound the memory use."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from engines.common.types import Array
from engines.evaluation.definitions import ALL_METRICS
from engines.evaluation.face_location import find_face_frame
from engines.evaluation.metrics import (
    MM_PER_BODY_HEIGHT,
    FrameErrors,
    JointTrajectories,
    MetricSamples,
    compute_joint_errors,
    compute_motion_metrics,
    compute_proximity_errors,
    select_samples,
)
from engines.evaluation.skin_contacts import (
    BODY_PARTS,
    SkinContacts,
    get_body_surfaces,
    measure_skin_contacts,
    select_skin_rig,
)
from engines.motion import quaternion as quat
from engines.motion.clip import Clip
from engines.motion.humanoid import INDEX
from engines.motion.rig import Rig

PENETRATION_TOLERANCES_MM = dict.fromkeys(BODY_PARTS, 10.0) | {"hand": 5.0}
"""By part: how much deeper than the source's a hand's skin may be. Flesh and clothes yield this much."""
_TOUCH_RANGE_MM = 5.0  # Between the skins of the hands.
_BODY_TOUCH_RANGE_MM = 15.0  # From a joint of the hand to the skin of the body.
_FRAMES_PER_BATCH = 256


class MeasuredClip:
    """`clip` with its costly measurements, each computed once. `signer` supplies a mesh that `clip` lacks."""

    def __init__(self, clip: Clip, signer: Rig | None = None) -> None:
        self.clip, self.skin_rig = clip, select_skin_rig(clip.rig, signer)

    def iterate_trajectories(self) -> Iterator[JointTrajectories]:
        """Yield the trajectories of consecutive batches of frames."""
        clip = self.clip
        for start in range(0, len(clip), _FRAMES_PER_BATCH):
            batch = slice(start, start + _FRAMES_PER_BATCH)
            yield JointTrajectories(Clip(clip.rig, clip.fps, clip.rotations[batch], clip.root[batch]))

    @cached_property
    def contacts(self) -> SkinContacts:
        """The gaps and depths between the skins."""
        return measure_skin_contacts(self.clip, self.skin_rig)

    @property
    def has_full_skin(self) -> bool:
        """Whether the body and both hands have a mesh, so that no contact is assumed."""
        surfaces = get_body_surfaces(self.skin_rig)
        return bool(surfaces.body and surfaces.hands and self.skin_rig.skin)

    @cached_property
    def skin_proximity(self) -> tuple[Array, Array] | None:
        """`JointTrajectories.skin_proximity` for the whole clip, or None without a skin."""
        if not self.clip.rig.skin:
            return None
        gaps, is_inside = zip(*(batch.skin_proximity for batch in self.iterate_trajectories()), strict=True)
        return np.concatenate(gaps), np.concatenate(is_inside)

    def compute_face_coordinates(self, batch: JointTrajectories) -> Array | None:
        """Return the hands [T, 2, 21, 3] of `batch` in face coordinates, or None without a `FaceFrame`."""
        rig, body = self.skin_rig, self.clip.rig.body
        if (face := find_face_frame(rig)) is None:
            return None
        offsets = batch.hands * body.hand_length - batch.points[:, INDEX["head"], None, None]
        offsets = quat.rotate(quat.inverse(batch.rotations[:, INDEX["head"], None, None]), offsets)
        scale = quat.length(rig.body.spine[-1]) / quat.length(body.spine[-1])
        head = quat.rotate(rig.upright, rig.rest_positions[rig.bones["head"]])
        return face.to_face_coordinates(head + offsets * scale)


class ClipComparison(NamedTuple):
    """The result of `compare_clips`."""

    frame_errors: FrameErrors
    """Also has "lost_body_contact_mm", and each part's depth, such as "head_penetration_mm"."""
    samples: MetricSamples
    source_wrists: Array
    """[T, 2, 3] in arm lengths."""
    result_wrists: Array


def compare_clips(source: MeasuredClip, result: MeasuredClip, with_proximity: bool = True) -> ClipComparison:
    """Return the errors of `result` against `source`, which has at least one frame.

    Without `with_proximity`, the two slowest metrics, body gap and inside, have no samples.
    """
    batches = []
    for expected, actual in zip(source.iterate_trajectories(), result.iterate_trajectories(), strict=True):
        batches.append(
            compute_joint_errors(expected, actual)
            | {"face_place_mm": _compute_face_errors(source, result, expected, actual)}
            | {"source": expected.wrists, "result": actual.wrists, "is_far": expected.is_far_from_head}
        )
    errors = {name: np.concatenate([batch.pop(name) for batch in batches]) for name in list(batches[0])}
    source_wrists, result_wrists, is_far = (errors.pop(name) for name in ("source", "result", "is_far"))
    proximity = result.skin_proximity if with_proximity else None
    errors |= compute_proximity_errors(proximity and source.skin_proximity, proximity, len(source.clip))
    depths = _compute_penetration_depths(source.contacts, result.contacts)
    errors |= _compute_gap_errors(source.contacts, result.contacts) | _summarize_penetration(depths)
    samples = select_samples(errors) | compute_motion_metrics(source_wrists, result_wrists, is_far)
    errors |= {f"{part}_penetration_mm": values for part, values in depths.items()}
    errors["lost_body_contact_mm"] = np.zeros(len(source.clip))
    if proximity and source.skin_proximity:
        expected_mm, actual_mm = (gaps * MM_PER_BODY_HEIGHT for gaps, _ in (source.skin_proximity, proximity))
        is_lost = (expected_mm < _BODY_TOUCH_RANGE_MM) & ~proximity[1]
        errors["lost_body_contact_mm"] = np.maximum(actual_mm - expected_mm, 0) * is_lost
    return ClipComparison(errors, {name: samples[name] for name in ALL_METRICS}, source_wrists, result_wrists)


def _compute_face_errors(
    source: MeasuredClip, result: MeasuredClip, source_batch: JointTrajectories, batch: JointTrajectories
) -> Array:
    """Return the frontal error [T, 2] of the point with which each source hand touches the face, or NaN."""
    actual = result.compute_face_coordinates(batch)
    face = find_face_frame(source.skin_rig)
    if actual is None or face is None or (expected := source.compute_face_coordinates(source_batch)) is None:
        return np.full((len(batch.hands), 2), np.nan)
    errors = quat.length((actual - expected)[..., :2])[..., 0]
    return np.fmax.reduce(np.where(face.find_touching_points(expected), errors, np.nan), axis=2)


def _compute_gap_errors(source: SkinContacts, result: SkinContacts) -> FrameErrors:
    """Where the source's hands overlap, any gap from that overlap to 0 has no error."""
    gaps = np.where(source.hand_gaps < _TOUCH_RANGE_MM, result.hand_gaps, np.nan)
    expected = gaps.clip(source.hand_gaps, np.maximum(source.hand_gaps, 0))
    return {"skin_gap_mm": gaps, "skin_gap_error_mm": np.abs(gaps - expected)}


def _compute_penetration_depths(source: SkinContacts, result: SkinContacts) -> dict[str, Array]:
    """Return by part the depth [T, hands] of `result` where it is a fault, else 0, or NaN without a skin."""
    pairs = {
        part: (source.body_depths[..., index], result.body_depths[..., index])
        for index, part in enumerate(BODY_PARTS)
    } | {"hand": (-source.estimated_hand_gaps[:, None], -result.hand_gaps[:, None])}
    return {
        part: actual * (actual > np.fmax(expected, 0) + PENETRATION_TOLERANCES_MM[part])
        for part, (expected, actual) in pairs.items()
    }


def _summarize_penetration(depths: dict[str, Array]) -> FrameErrors:
    depths = {part: values.max(axis=1) for part, values in depths.items()}
    deepest = np.fmax.reduce([*depths.values()])
    return {
        "penetration_percent": np.sign(deepest) * 100,
        **{f"{part}_penetration_percent": np.sign(values) * 100 for part, values in depths.items()},
        "penetration_mm": np.where(deepest > 0, deepest, np.nan),
    }
