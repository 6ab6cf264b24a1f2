"""The name and meaning of each metric. The keys are public: `signcast evaluate --json` prints them."""

from typing import NamedTuple


class QualityMetric(NamedTuple):
    """How a metric is displayed."""

    title: str
    decimals: int
    description: str
    percentile: int | None = 95
    """The percentile that is reported beside the mean; None for a rate."""

    def format_value(self, value: float | None) -> str:
        """Return `value` rounded to `decimals` digits, or "-" for None."""
        return "-" if value is None else f"{value:.{self.decimals}f}"


METRICS = {
    "contact_mm": QualityMetric("Contact, mm", 1, "Position error between hands that touch in the source"),
    "pinch_mm": QualityMetric(
        "Pinch, mm", 1, "Error in the distance between a thumb and a fingertip in a pinch"
    ),
    "handshape_deg": QualityMetric("Handshape, degrees", 1, "Angular error of the finger bones"),
    "palm_deg": QualityMetric("Palm, degrees", 1, "Angular error of the palms"),
    "place_percent": QualityMetric("Place, % of arm", 1, "Wrist position error, away from the head"),
    "jerk_ratio": QualityMetric("Jerk ratio", 2, "Above 1, the wrists move less smoothly than the source's"),
    "velocity_r": QualityMetric(
        "Velocity r", 3, "Correlation of the right wrist's velocity with the source's", 5
    ),
    "body_gap_percent": QualityMetric(
        "Body gap, % of height", 2, "Error in the distance from a hand's bones to the head or torso"
    ),
    "inside_percent": QualityMetric(
        "Inside, % of frames", 2, "A hand's joint is inside the head or torso, and the source's is not", None
    ),
}
"""The metrics of the joints, which `compute_metrics` returns."""
SKIN_METRICS = {
    "skin_gap_mm": QualityMetric(
        "Skin gap, mm", 1, "Distance between the skins of hands that touch in the source; overlap is negative"
    ),
    "skin_gap_error_mm": QualityMetric("Skin gap error, mm", 1, "Error in that distance"),
    "face_place_mm": QualityMetric(
        "Face place, mm", 1, "Error in where a hand touches the face, relative to the eyes, mouth and chin"
    ),
    "penetration_percent": QualityMetric(
        "Penetration, % of frames", 2, "A hand's skin is deeper inside any part below than the source's", None
    ),
    "head_penetration_percent": QualityMetric(
        "In head, % of frames", 2, "The head, neck and thick hair", None
    ),
    "torso_penetration_percent": QualityMetric("In torso, % of frames", 2, "The torso and shoulders", None),
    "hips_penetration_percent": QualityMetric("In hips, % of frames", 2, "The hips and thighs", None),
    "hand_penetration_percent": QualityMetric("In other hand, % of frames", 2, "The other hand", None),
    "penetration_mm": QualityMetric("Penetration depth, mm", 1, "The depth in those frames"),
}
"""The metrics of the skinned meshes."""
ALL_METRICS = METRICS | SKIN_METRICS
FACE_METRIC = QualityMetric(
    "Face carried, %", 1, "The part of the face curves' motion that reaches a blend shape or a bone", None
)
