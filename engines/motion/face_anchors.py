"""The heights of a rig's eyes, mouth and chin, from which the surface points on its face are laid out."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from engines.common.types import Array
from engines.face.anatomy import EYE_DISTANCE_MM
from engines.face.landmarks import FaceLandmarks

# On a realistic head, the mouth is this fraction of the way from the eyes to the chin, and that way is this
# many times the distance between the eyes.
_MOUTH_FRACTION, _REALISTIC_CHIN_DROPS = 0.62, (1.55, 2.1)
_PLAUSIBLE_MOUTH_FRACTIONS = (0.4, 0.88)


class FaceEvidence(NamedTuple):
    """What a rig tells of its face, apart from its skin. Positions are upright, in the rig's units."""

    hips: Array
    """[3]"""
    eye_joints: list[Array]
    """The rest position [3] of each eye bone that it has."""
    find_landmarks: Callable[[], FaceLandmarks | None]
    """Reads the blend shapes, which is slow."""


class FaceAnchors(NamedTuple):
    """Heights above the hips, in the rig's units."""

    eyes: float
    mouth: float
    chin: float
    eye_distance: float


def locate_face(evidence: FaceEvidence, chin: float, crown: float) -> FaceAnchors | None:
    """Return the anchors of a head whose skin reaches from the height `chin` to `crown`, or None if
    `evidence` has no eyes on it. The blend shapes are read unless the eye bones show realistic
    proportions."""
    anchors = None
    if len(evidence.eye_joints) == 2:
        left, right = evidence.eye_joints - evidence.hips
        eyes, eye_distance = (left[1] + right[1]) / 2, abs(left[0] - right[0])
        low, high = np.multiply(_REALISTIC_CHIN_DROPS, eye_distance)
        is_realistic = low < eyes - chin < high
        # Stylised eyes rotate about points that are not behind their centres, so only their height is used.
        eye_distance = eye_distance if is_realistic else np.inf
        if 0.15 < (eyes - chin) / (crown - chin) < 0.85:
            anchors = FaceAnchors(eyes, eyes - _MOUTH_FRACTION * (eyes - chin), chin, eye_distance)
            if is_realistic:
                return anchors
    if (landmarks := evidence.find_landmarks()) is None:
        return anchors
    eyes = landmarks.origin[1] - evidence.hips[1]
    if not chin < eyes < crown:
        return anchors
    eye_distance, mouth_drop = np.divide(
        [EYE_DISTANCE_MM, landmarks.mouth_drop_mm], landmarks.millimetres_per_unit
    )
    if landmarks.jaw_weights is None:  # The mouth was not found.
        mouth_drop = _MOUTH_FRACTION * (eyes - chin)
    elif not _PLAUSIBLE_MOUTH_FRACTIONS[0] < mouth_drop / (eyes - chin) < _PLAUSIBLE_MOUTH_FRACTIONS[1]:
        chin = eyes - mouth_drop / _MOUTH_FRACTION  # The skin's lowest point is a beard, or the body.
    return FaceAnchors(eyes, eyes - mouth_drop, chin, eye_distance)
