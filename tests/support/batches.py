"""Runs several pipelines as one batch, as the server does."""

import numpy as np

from engines.retarget.pipeline import retarget_batch
from signcast import Pose


def step_batch(pipelines, pose, dt):
    """Give `pose` to each of `pipelines`, and return each one's result."""
    for pipeline in pipelines:
        pipeline.write_frame(np.concatenate([pose.root, pose.rotations], axis=None), dt)
    retarget_batch(pipelines)
    frames = [pipeline.read_frame().astype(float) for pipeline in pipelines]
    return [Pose(frame[3:].reshape(-1, 4), frame[:3]) for frame in frames]
