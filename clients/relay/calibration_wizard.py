"""Prompts a signer for the calibration poses while the relay runs."""

from collections import deque
from collections.abc import Callable

import numpy as np

from engines.common.types import Array
from engines.motion import quaternion as quat
from engines.motion.body import Body
from engines.tracking.calibration import CALIBRATION_POSES, Calibration, compute_calibration

PREPARE_SECONDS, STILL_SECONDS = 3.0, 0.7
_MAX_MOVEMENT_METRES = 0.02


class CalibrationWizard:
    """Prompts for each calibration pose through `show_message`, and captures it when the signer is still."""

    def __init__(self, show_message: Callable[[str], None]) -> None:
        self._show_message = show_message
        self._captured_poses: list[Array] = []
        self._still_samples: deque[tuple[float, Array, Array]] = deque()
        self._prompt_time: float | None = None

    def process_frame(
        self, time: float, body: Body, rotations: Array, tracks_hands: bool
    ) -> Calibration | None:
        """Process the canonical `rotations` [bones, 4] of `body`, at `time` in seconds.

        Return the calibration after the last pose, and None until then. A frame counts only if
        `tracks_hands`. Raise MotionError if the poses are inconsistent.
        """
        if self._prompt_time is None:
            self._prompt_time = time
            prompt = CALIBRATION_POSES[len(self._captured_poses)].prompt
            self._show_message(
                f"{len(self._captured_poses) + 1}/{len(CALIBRATION_POSES)}: {prompt}, and hold still."
            )
        points = body.compute_positions(rotations)
        if time < self._prompt_time + PREPARE_SECONDS or not tracks_hands:
            self._still_samples.clear()
            return None
        while (
            self._still_samples
            and quat.length(self._still_samples[0][2] - points).max() > _MAX_MOVEMENT_METRES
        ):
            self._still_samples.popleft()
        self._still_samples.append((time, rotations, points))
        if time - self._still_samples[0][0] < STILL_SECONDS:
            return None
        samples = np.array([sample for _, sample, _ in self._still_samples])
        # Average the quaternions, after flipping each into the hemisphere of the latest.
        aligned_samples = samples * np.sign(np.vecdot(samples, rotations))[..., None]
        self._captured_poses.append(quat.normalize(aligned_samples.sum(axis=0)))
        self._prompt_time = None
        if len(self._captured_poses) < len(CALIBRATION_POSES):
            return None
        return compute_calibration(body, np.array(self._captured_poses))
