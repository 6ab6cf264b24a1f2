"""Judges an evaluation's means against acceptable ranges, and says what to do about each failure."""

from collections.abc import Mapping
from typing import NamedTuple

from engines.evaluation.definitions import ALL_METRICS, FACE_METRIC, QualityMetric

FACE_KEY = "face_carried_percent"
_CHECK_RIG = "Run `signcast inspect AVATAR --picture rig.png`"
_HANDS_ADVICE = (
    f"{_CHECK_RIG} and check that every finger joint and tip is mapped; correct them with --avatar-map. "
    "If they are, the arms may be too short for the hands to meet, or the fingers too thick."
)
_PROPORTIONS_ADVICE = (
    "The avatar's proportions differ too much from the signer's. Use one with longer arms, smaller hands, "
    "or a smaller head and torso."
)
_BODY_ADVICE = (
    f"{_CHECK_RIG} and check that the fitted surface follows the body. "
    "Remove bulky hair, clothes and accessories from the signing space."
)
_FACE_ADVICE = (
    "Run `signcast inspect AVATAR --face-picture face.png`, and map the missing shapes with --avatar-map, "
    "or use an avatar with ARKit's 52 blend shapes."
)
_SIGNER_ADVICE = "Supply the signer's skinned model with --signer, so that body contacts are not estimated."
_METHOD_ADVICE = "Use --method full, which keeps contacts."


class AcceptableRange(NamedTuple):
    """The limits of a metric's mean, where None is unbounded, and the `advice` for a mean outside them."""

    minimum: float | None
    maximum: float | None
    advice: str

    def __str__(self) -> str:
        if self.minimum is None:
            return f"up to {self.maximum:g}"
        return (
            f"{self.minimum:g} or more" if self.maximum is None else f"{self.minimum:g} to {self.maximum:g}"
        )

    def contains_value(self, value: float) -> bool:
        """Return whether `value` is within the limits."""
        return (self.minimum is None or value >= self.minimum) and (
            self.maximum is None or value <= self.maximum
        )


_PENETRATION_RATE_KEYS = [key for key in ALL_METRICS if key.endswith("penetration_percent")]
ACCEPTABLE_RANGES = dict.fromkeys(_PENETRATION_RATE_KEYS, AcceptableRange(None, 1, _BODY_ADVICE)) | {
    "contact_mm": AcceptableRange(None, 3, _HANDS_ADVICE),
    "pinch_mm": AcceptableRange(None, 3, _HANDS_ADVICE),
    "handshape_deg": AcceptableRange(None, 5, _HANDS_ADVICE),
    "palm_deg": AcceptableRange(None, 5, _HANDS_ADVICE),
    "place_percent": AcceptableRange(None, 10, _PROPORTIONS_ADVICE),
    "jerk_ratio": AcceptableRange(None, 1.5, _PROPORTIONS_ADVICE),
    "velocity_r": AcceptableRange(0.95, None, _PROPORTIONS_ADVICE),
    "body_gap_percent": AcceptableRange(None, 1, _BODY_ADVICE),
    "inside_percent": AcceptableRange(None, 1, _BODY_ADVICE),
    "skin_gap_mm": AcceptableRange(-5, 5, _HANDS_ADVICE),
    "skin_gap_error_mm": AcceptableRange(None, 3, _HANDS_ADVICE),
    "face_place_mm": AcceptableRange(None, 20, _PROPORTIONS_ADVICE),
    "hand_penetration_percent": AcceptableRange(None, 1, _HANDS_ADVICE),
    "penetration_mm": AcceptableRange(None, 30, _BODY_ADVICE),
    FACE_KEY: AcceptableRange(80, None, _FACE_ADVICE),
}
_SOURCE_SKIN_KEYS = {"body_gap_percent", "inside_percent", "penetration_mm", *_PENETRATION_RATE_KEYS}


class MetricCheck(NamedTuple):
    """The verdict on one metric of one method."""

    metric: QualityMetric
    acceptable_range: AcceptableRange
    status: str
    """One of "pass", "fail" and "not measured"."""
    is_estimated: bool
    """Whether the value depends on an assumption about a source's surface."""
    advice: str | None
    """What to do, if it failed."""

    def format_value(self, value: float | None) -> str:
        """Return `value` as the metric displays it, after a tilde if it is estimated."""
        return "~" * (self.is_estimated and value is not None) + self.metric.format_value(value)

    def format_status(self) -> str:
        """Return `status` for display."""
        return ("FAIL" if self.status == "fail" else self.status) + " (estimated)" * self.is_estimated


def check_metrics(
    means: Mapping[str, float | None], method: str, has_estimated_source: bool
) -> dict[str, MetricCheck]:
    """Return a check for each of `means`, the results of `method` by key of `ACCEPTABLE_RANGES`.

    `has_estimated_source` is true if a source lacked a mesh of its body and hands.
    """
    is_met = {
        key: mean is not None and ACCEPTABLE_RANGES[key].contains_value(mean) for key, mean in means.items()
    }
    # Where the thickness of the fingers differs, the bones must move for the skins to touch.
    is_met["contact_mm"] |= is_met["skin_gap_error_mm"]
    checks = {}
    for key, mean in means.items():
        status = "not measured" if mean is None else "pass" if is_met[key] else "fail"
        is_estimated = has_estimated_source and mean is not None and key in _SOURCE_SKIN_KEYS
        advice = _SIGNER_ADVICE if is_estimated else ACCEPTABLE_RANGES[key].advice
        if method != "full" and key != FACE_KEY:
            advice = _METHOD_ADVICE
        metric = ALL_METRICS.get(key, FACE_METRIC)
        checks[key] = MetricCheck(
            metric, ACCEPTABLE_RANGES[key], status, is_estimated, advice if status == "fail" else None
        )
    return checks


def format_verdict(checks: Mapping[str, MetricCheck]) -> str:
    """Return the sentence that summarises `checks`."""
    statuses = [check.status for check in checks.values()]
    measured_count = len(statuses) - statuses.count("not measured")
    text = f"PASS: all {measured_count} measures are acceptable"
    if failed_count := statuses.count("fail"):
        text = f"FAIL: {failed_count} of {measured_count} measures outside the acceptable range"
    if estimated_count := sum(check.is_estimated for check in checks.values()):
        text += f"; {estimated_count} estimated (~)"
    if measured_count < len(statuses):
        text += f"; {len(statuses) - measured_count} not measured"
    return text


def list_advice(checks: Mapping[str, MetricCheck]) -> list[str]:
    """Return each distinct advice of `checks`, after the names of the metrics that it applies to."""
    names_by_advice: dict[str, list[str]] = {}
    for check in checks.values():
        if check.advice:
            names_by_advice.setdefault(check.advice, []).append(check.metric.title.partition(",")[0].lower())
    return [f"{', '.join(names).capitalize()}: {advice}" for advice, names in names_by_advice.items()]
