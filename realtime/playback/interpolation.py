"""Blends frames in their flat float32 layout."""

import numpy as np

from realtime.protocols.types import Frame


def interpolate_frames(start: Frame, end: Frame, fraction: float) -> Frame:
    """Interpolate from `start` (`fraction` 0) to `end` (1), which have unit rotations, on the shortest arc.

    Normalised linear interpolation costs a third of slerp, and is within 0.04° of it over a 30° rotation.
    """
    start_values, end_values = start.values, end.values
    values, scaled_end = start_values * (1 - fraction), end_values * fraction
    rotations, end_rotations = values[3:].reshape(-1, 4), scaled_end[3:].reshape(-1, 4)
    cosines = np.vecdot(rotations, end_rotations)
    if cosines[cosines.argmin()] < 0:
        end_rotations[cosines < 0] *= -1
    values += scaled_end
    rotations /= np.sqrt(np.vecdot(rotations, rotations))[:, None]
    return Frame(end.time, values, start.face.interpolate(end.face, fraction))
