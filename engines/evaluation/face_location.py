"""Where a hand is on a face, relative to that face's own eyes, mouth and chin."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from engines.common.types import Array
from engines.face.anatomy import MOUTH_DROP_MM
from engines.face.landmarks import FaceLandmarks, find_landmarks
from engines.motion import quaternion as quat
from engines.motion.rig import Rig

# On an average face, relative to the midpoint of the eyes.
_CHIN_DROP_MM, _FACE_MIN_MM, _FACE_MAX_MM = 112, np.array([-65, -120, -45]), np.array([65, 60, 60])
_CHIN_HALF_WIDTH_MM, _CHIN_DEPTH_MM = 12, 25
_CONTACT_RANGE_MM = 25  # From a joint of the hand to the face.


class FaceFrame(NamedTuple):
    """The `landmarks` of a rig's face, how far its chin is below the eyes, and its `vertices` [V, 3]."""

    landmarks: FaceLandmarks
    chin_drop_mm: float
    vertices: Array
    """In face coordinates."""

    def to_face_coordinates(self, points: Array) -> Array:
        """Return upright rest `points` [..., 3] in mm, with the eyes, mouth and chin at average positions."""
        points = self.landmarks.to_millimetres(points)
        levels = np.array([self.chin_drop_mm, self.landmarks.mouth_drop_mm, 0])
        points[..., 1] += np.interp(points[..., 1], -levels, levels - [_CHIN_DROP_MM, MOUTH_DROP_MM, 0])
        return points

    def find_touching_points(self, hands: Array) -> Array:
        """Return a mask [T, 2, P] of each hand's point nearest to the face, where it touches the face.

        `hands` [T, 2, P, 3] is in face coordinates.
        """
        distances = np.full(hands.shape[:-1], np.inf)
        is_near = (np.abs(hands - hands.clip(_FACE_MIN_MM, _FACE_MAX_MM)) < _CONTACT_RANGE_MM).all(axis=-1)
        distances[is_near] = quat.length(hands[is_near][:, None] - self.vertices).min(axis=(1, 2))
        return (distances < _CONTACT_RANGE_MM) & (distances == distances.min(axis=2, keepdims=True))


@lru_cache(maxsize=4)
def find_face_frame(rig: Rig) -> FaceFrame | None:
    """Return the face of `rig`, or None unless its blend shapes close the eyes and open the jaw."""
    mesh = rig.face_semantics.read_mesh()
    if mesh is None or (landmarks := find_landmarks(mesh)) is None or landmarks.jaw_weights is None:
        return None
    x, y, z = landmarks.to_millimetres(mesh.vertices).T
    on_chin = (np.abs(x) < _CHIN_HALF_WIDTH_MM) & (landmarks.jaw_weights > 0.5)
    on_chin &= z > z[on_chin].max() - _CHIN_DEPTH_MM
    frame = FaceFrame(landmarks, -float(y[on_chin].min()), np.zeros((0, 3)))
    vertices = frame.to_face_coordinates(mesh.vertices)
    vertices = vertices[(vertices == vertices.clip(_FACE_MIN_MM, _FACE_MAX_MM)).all(axis=1)]
    _, spaced_indices = np.unique(vertices // 8, return_index=True, axis=0)
    return frame._replace(vertices=vertices[spaced_indices])
