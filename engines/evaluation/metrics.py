"""Quality metrics for a retargeted sign, from world positions only. docs/quality.md defines each."""

from collections.abc import Iterable
from functools import cached_property, lru_cache

import numpy as np

from engines.common.types import Array
from engines.evaluation.definitions import ALL_METRICS, METRICS
from engines.evaluation.skin_distance import SkinDistanceQuery
from engines.motion import humanoid
from engines.motion import quaternion as quat
from engines.motion.adapter import HumanoidAdapter
from engines.motion.clip import Clip, Pose
from engines.motion.humanoid import INDEX, SIDES
from engines.motion.rig import Rig

CONTACT_RANGE, PINCH_RANGE = 0.2, 0.15  # In hand lengths.
_BODY_CONTACT_RANGE = 0.03  # In body heights.
MM_PER_HAND_LENGTH, MM_PER_BODY_HEIGHT = 185.0, 1750.0
_HAND_INDICES = np.array([humanoid.get_indices(humanoid.list_hand_points(side)) for side in SIDES])
_SHOULDER_INDICES = humanoid.get_indices([side + "UpperArm" for side in SIDES])
_INDEX_KNUCKLE, _MIDDLE_KNUCKLE, _LITTLE_KNUCKLE = 5, 9, 17
MetricSamples = dict[str, Array]
"""Each metric's samples: one for each frame, bone or clip to which it applies."""
FrameErrors = dict[str, Array]
"""Each metric's values with a leading frame axis, and NaN where the metric does not apply."""


@lru_cache(maxsize=4)
def _build_skin_query(rig: Rig) -> SkinDistanceQuery:
    assert rig.skin is not None
    return SkinDistanceQuery(rig.skin, rig.body.spine)


class JointTrajectories:
    """The positions of `clip`'s canonical points, in canonical axes. Missing fingers get an average shape."""

    def __init__(self, clip: Clip) -> None:
        rig, body = clip.rig, clip.rig.body
        self.rig = rig
        self.rotations = HumanoidAdapter(rig).to_humanoid(Pose(clip.rotations, clip.root)).rotations
        """[T, bones, 4] canonical rotations."""
        self.points = body.compute_positions(self.rotations)
        """[T, points, 3] in the rig's units."""
        self.points += quat.rotate(rig.upright, clip.root)[:, None]
        for name, positions in rig.world_points(clip.rotations, clip.root).items():
            self.points[:, INDEX[name]] = quat.rotate(rig.upright, positions)
        self.hands = self.points[:, _HAND_INDICES] / body.hand_length
        """[T, 2, 21, 3] in hand lengths."""
        shoulder_centre = self.points[:, _SHOULDER_INDICES].mean(axis=1, keepdims=True)
        self.wrists = (self.points[:, _HAND_INDICES[:, 0]] - shoulder_centre) / body.arm_length
        """[T, 2, 3] in arm lengths, relative to the midpoint of the shoulders."""
        head = self.points[:, INDEX["head"], None, None] / body.hand_length
        self.is_far_from_head = quat.length(self.hands - head).min(axis=(2, 3)) > 1
        """[T, 2]: whether every point of a hand is over one hand length from the head joint."""

    @cached_property
    def skin_proximity(self) -> tuple[Array, Array]:
        """Each hand's distance [T, 2] to the head and torso, in body heights, and whether it penetrates."""
        hands_from_hips = self.points[:, _HAND_INDICES] - self.points[:, None, :1]
        return _build_skin_query(self.rig).measure_hands(self.rotations, hands_from_hips)

    @property
    def palms(self) -> Array:
        """[T, 2, 4]: the palm rotations, derived from the wrist and the knuckles."""
        length_axis = self.hands[:, :, _MIDDLE_KNUCKLE] - self.hands[:, :, 0]
        width_axis = self.hands[:, :, _INDEX_KNUCKLE] - self.hands[:, :, _LITTLE_KNUCKLE]
        return quat.from_x_and_z_axes(length_axis, width_axis)

    @property
    def fingers(self) -> Array:
        """[T, 2, 5, 4, 3]: each finger's joints and tip, in hand lengths."""
        return self.hands[:, :, 1:].reshape(-1, 2, 5, 4, 3)

    @property
    def finger_directions(self) -> Array:
        """[T, 2, 5, 3, 3]: each finger bone's unit vector, in palm space."""
        directions = quat.normalize(np.diff(self.fingers, axis=3))
        return quat.rotate(quat.inverse(self.palms)[:, :, None, None], directions)

    @property
    def pinch_gaps(self) -> Array:
        """[T, 2, 4, 1]: the distance from the thumb tip to each other fingertip, in hand lengths."""
        tips = self.fingers[:, :, :, -1]
        return quat.length(tips[:, :, 1:] - tips[:, :, :1])

    def compute_inter_hand_vectors(self) -> Array:
        """Return the vectors [T, 441, 3] from each right-hand to each left-hand point, in hand lengths."""
        return (self.hands[:, 0, :, None] - self.hands[:, 1, None]).reshape(len(self.hands), -1, 3)


def compute_joint_errors(source: JointTrajectories, result: JointTrajectories) -> FrameErrors:
    """Return the errors of `result` against `source` that need no skin and no neighbouring frame."""
    source_vectors, frames = source.compute_inter_hand_vectors(), np.arange(len(source.hands))
    nearest_pairs = quat.length(source_vectors)[..., 0].argmin(axis=1)
    expected, actual = (
        source_vectors[frames, nearest_pairs],
        result.compute_inter_hand_vectors()[frames, nearest_pairs],
    )
    contact_errors = np.where(quat.length(expected) < CONTACT_RANGE, quat.length(expected - actual), np.nan)
    pinch_errors = np.abs(source.pinch_gaps - result.pinch_gaps)
    chord_lengths = quat.length(source.finger_directions - result.finger_directions)
    wrist_errors = quat.length(source.wrists - result.wrists)[..., 0]
    return {
        "contact_mm": contact_errors * MM_PER_HAND_LENGTH,
        "pinch_mm": np.where(source.pinch_gaps < PINCH_RANGE, pinch_errors, np.nan) * MM_PER_HAND_LENGTH,
        "handshape_deg": np.degrees(2 * np.arcsin(np.minimum(chord_lengths / 2, 1))),
        "palm_deg": quat.compute_angle_degrees(source.palms, result.palms),
        "place_percent": np.where(source.is_far_from_head, wrist_errors * 100, np.nan),
    }


def compute_proximity_errors(
    source: tuple[Array, Array] | None, result: tuple[Array, Array] | None, frame_count: int
) -> FrameErrors:
    """Return the body gap and inside, from the `skin_proximity` of `source` and `result`, or None."""
    errors = dict.fromkeys(("body_gap_percent", "inside_percent"), np.full(frame_count, np.nan))
    if result:
        gaps, is_inside = result
        if source:
            expected_gaps, is_source_inside = source
            gap_errors = np.where(expected_gaps < _BODY_CONTACT_RANGE, np.abs(gaps - expected_gaps), np.nan)
            errors["body_gap_percent"] = gap_errors * 100
            is_inside = is_inside & ~is_source_inside
        errors["inside_percent"] = is_inside.max(axis=1) * 100.0
    return errors


def compute_motion_metrics(
    source_wrists: Array, result_wrists: Array, is_far_from_head: Array
) -> MetricSamples:
    """Return a clip's jerk ratio and velocity r, from its wrists [T, 2, 3] and the source's mask [T, 2]."""
    both_wrists = source_wrists, result_wrists
    source_jerk, result_jerk = (np.linalg.norm(np.diff(wrists, 3, axis=0)) for wrists in both_wrists)
    mask = is_far_from_head[1:, 1] & is_far_from_head[:-1, 1]
    expected, actual = (np.diff(wrists[:, 1], axis=0)[mask].ravel() for wrists in both_wrists)
    is_moving = len(expected) > 3 and min(expected.std(), actual.std()) > 1e-9
    return {
        "jerk_ratio": np.array([result_jerk / source_jerk] if source_jerk > 1e-9 else []),
        "velocity_r": np.array([np.corrcoef(expected, actual)[0, 1]] if is_moving else []),
    }


def select_samples(errors: FrameErrors) -> MetricSamples:
    """Return the values of `errors` that are not NaN, as 1-D arrays."""
    return {name: values[~np.isnan(values)] for name, values in errors.items()}


def compute_metrics(source: JointTrajectories, result: JointTrajectories) -> MetricSamples:
    """Return a 1-D array of samples for each of `METRICS`, comparing `result` with `source`."""
    proximity_errors = compute_proximity_errors(
        source.skin_proximity if source.rig.skin and result.rig.skin else None,
        result.skin_proximity if result.rig.skin else None,
        len(source.hands),
    )
    samples = select_samples(compute_joint_errors(source, result) | proximity_errors)
    samples |= compute_motion_metrics(source.wrists, result.wrists, source.is_far_from_head)
    return {name: samples[name] for name in METRICS}


def summarize_metrics(clip_samples: Iterable[MetricSamples]) -> dict[str, float | None]:
    """Return each metric's mean over all of `clip_samples`, or None for a metric with no samples."""
    pooled = _pool_samples(clip_samples)
    return {name: float(values.mean()) if len(values) else None for name, values in pooled.items()}


def compute_percentiles(clip_samples: Iterable[MetricSamples]) -> dict[str, float | None]:
    """Return the value that 95% of each metric's `clip_samples` are no worse than. Rates are omitted."""
    return {
        name: float(np.percentile(values, percentile)) if len(values) else None
        for name, values in _pool_samples(clip_samples).items()
        if (percentile := ALL_METRICS[name].percentile)
    }


def _pool_samples(clip_samples: Iterable[MetricSamples]) -> MetricSamples:
    arrays_by_name: dict[str, list[Array]] = {}
    for samples in clip_samples:
        for name, values in samples.items():
            arrays_by_name.setdefault(name, []).append(values)
    return {name: np.concatenate(arrays) for name, arrays in arrays_by_name.items()}
