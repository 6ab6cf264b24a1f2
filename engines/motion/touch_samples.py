"""Samples the parts of a skin that signs touch."""

from collections.abc import Sequence

import numpy as np

from engines.common.types import Array
from engines.motion.skin import Skin, build_skinning_matrix

TOUCH_SAMPLE_COUNT = 512
_HEAD_DENSITY, _BACK_DENSITY = 3.0, 0.1


def build_touch_matrix(skins: Sequence[Skin], spine: Array) -> Array:
    """Return `build_skinning_matrix` for `TOUCH_SAMPLE_COUNT` samples, divided equally among `skins`."""
    matrices = []
    for skin in skins:
        centres = skin.vertices[skin.triangles].mean(axis=1)
        depths = centres[:, 2] - np.interp(centres[:, 1], spine[:, 1], spine[:, 2])
        density = np.where(skin.on_head, _HEAD_DENSITY, 1) * np.where(depths > 0, 1, _BACK_DENSITY)
        samples = skin.sample(TOUCH_SAMPLE_COUNT // len(skins), density)
        matrices.append(build_skinning_matrix(samples.points, samples.weights, spine))
    return np.vstack(matrices)
