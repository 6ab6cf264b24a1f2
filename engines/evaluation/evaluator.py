"""Retargets clips to one avatar with several methods, and collects the data for a report."""

import heapq
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from engines.backends.interface import Backend
from engines.common.types import Array, Method
from engines.evaluation.comparison import MeasuredClip, compare_clips
from engines.evaluation.metrics import MetricSamples, compute_percentiles, summarize_metrics
from engines.evaluation.verdict import FACE_KEY, MetricCheck, check_metrics
from engines.evaluation.worst_frames import WorstFrame, find_worst_frames, select_worst_frames
from engines.formats.ignored_content import format_names
from engines.motion.clip import Clip
from engines.motion.rig import Rig
from engines.retarget.face_coverage import FaceCoverage
from engines.retarget.retargeter import retarget

MAX_VELOCITY_CURVES = 12


@dataclass(frozen=True, order=True)
class VelocityCurves:
    """The right wrist's velocity through one clip. Instances sort by `correlation_distance`."""

    correlation_distance: float
    """1 minus the clip's `velocity_r`."""
    clip_name: str
    fps: float
    velocities: dict[str, Array] = field(compare=False)
    """[T - 1, 3] in arm lengths per second, for "source" and each method."""


@dataclass
class Evaluation:
    """The result of `evaluate_clips`."""

    metrics_by_method: dict[str, dict[str, float | None]] = field(default_factory=dict)
    """Mean values by method, then by key of `ALL_METRICS` or `FACE_KEY`."""
    percentiles_by_method: dict[str, dict[str, float | None]] = field(default_factory=dict)
    """The same for `compute_percentiles`."""
    clip_count: int = 0
    frame_count: int = 0
    notes: list[str] = field(default_factory=list)
    """Which metrics are missing or estimated, and why."""
    checks: dict[str, MetricCheck] = field(default_factory=dict)
    """The verdict on each metric of the last method."""
    worst_frames: list[WorstFrame] = field(default_factory=list)
    """The largest errors of the last method, whether or not they are faults."""
    velocity_curves: list[VelocityCurves] = field(default_factory=list)
    """For the clips with the lowest velocity correlation."""
    face: FaceCoverage = field(default_factory=FaceCoverage)
    """The same for every method."""

    @property
    def faults(self) -> list[WorstFrame]:
        """Those of `worst_frames` that a viewer would see."""
        return [entry for entry in self.worst_frames if entry.is_fault]

    @property
    def has_passed(self) -> bool:
        """Whether no check failed."""
        return all(check.status != "fail" for check in self.checks.values())


def evaluate_clips(
    clips: Iterable[tuple[str, Clip]],
    avatar: Rig,
    methods: Sequence[Method],
    backend: Backend | None = None,
    signer: Rig | None = None,
) -> Evaluation:
    """Retarget the (name, clip) pairs in `clips` to `avatar` with each of `methods`, and measure the results.

    The worst frames and the velocity curves are ranked by the last method. `backend` runs the network.
    The mesh of `signer` is measured for the clips that have none.
    """
    evaluation = Evaluation()
    samples: dict[str, list[MetricSamples]] = {method: [] for method in methods}
    has_estimated_source = False
    for name, clip in clips:
        # The retargeter reads float32 too, and a long clip then takes half the memory.
        clip = replace(clip, rotations=clip.rotations.astype(np.float32))
        source, velocities = MeasuredClip(clip, signer), {}
        has_estimated_source |= not source.has_full_skin
        # One result is in memory at a time. The last method goes first, since it selects the worst frames.
        for method in reversed(methods):
            result = retarget(clip, avatar, method, backend=backend)
            comparison = compare_clips(source, MeasuredClip(result))
            samples[method].append(comparison.samples)
            if method == methods[-1]:
                worst_frames = find_worst_frames(name, source, comparison.frame_errors)
            for worst_frame in worst_frames:
                worst_frame.add_pose("source", clip)
                worst_frame.add_pose(method, result)
            for label, wrists in (("source", comparison.source_wrists), (method, comparison.result_wrists)):
                velocities[label] = np.diff(wrists[:, 1], axis=0) * clip.fps
            del result, comparison
        evaluation.face.add_clip(clip, avatar)
        evaluation.clip_count += 1
        evaluation.frame_count += len(clip)
        evaluation.worst_frames = select_worst_frames([*evaluation.worst_frames, *worst_frames])
        correlation = samples[methods[-1]][-1]["velocity_r"].min(initial=1)
        velocities = {label: velocities[label] for label in ("source", *methods)}
        curves = [*evaluation.velocity_curves, VelocityCurves(1 - correlation, name, clip.fps, velocities)]
        evaluation.velocity_curves = heapq.nlargest(MAX_VELOCITY_CURVES, curves)
    face_fraction = evaluation.face.compute_fractions()["all"]
    face_means = {FACE_KEY: face_fraction and 100 * face_fraction}
    evaluation.metrics_by_method = {
        method: summarize_metrics(samples[method]) | face_means for method in methods
    }
    evaluation.checks = check_metrics(
        evaluation.metrics_by_method[methods[-1]], methods[-1], has_estimated_source
    )
    evaluation.percentiles_by_method = {method: compute_percentiles(samples[method]) for method in methods}
    if lost_curves := evaluation.face.list_lost_curves():
        evaluation.notes.append(
            f"These moving face curves do not reach the avatar: {format_names(lost_curves)}."
        )
    if avatar.skin is None:
        evaluation.notes.append("The avatar has no skin, so gaps and penetration are not measured.")
    elif has_estimated_source:
        evaluation.notes.append(
            "Some clips have no mesh of the body and hands. Their hands are assumed to be of average "
            "thickness and outside the body, so figures marked ~ are estimates. "
            "Supply the signer's model with --signer."
        )
    return evaluation
