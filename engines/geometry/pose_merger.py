"""Puts a corrected upper body back into a whole pose."""

import torch
from torch import Tensor, nn

from engines.geometry.tensor_ops import Bilinear, build_quotient_table
from engines.motion import quaternion as quat
from engines.motion.humanoid import BONES, INDEX, UPPER_BODY

_FIRST_FACE_BONE = INDEX["leftEye"]
_HEAD = slice(INDEX["head"], INDEX["head"] + 1)


class PoseMerger(nn.Module):
    """Replaces a pose's upper body. The eyes and the jaw follow a head that has rotated."""

    def __init__(self) -> None:
        super().__init__()
        self.multiply, self.divide = Bilinear(quat.PRODUCT), Bilinear(build_quotient_table())

    def forward(self, upper_body: Tensor, pose: Tensor) -> Tensor:
        """Return canonical `pose` [B, bones or more, 4], cut to the bones, with `upper_body`."""
        legs, face_bones = pose[:, len(UPPER_BODY) : _FIRST_FACE_BONE], pose[:, _FIRST_FACE_BONE : len(BONES)]
        lean = self.divide(upper_body[:, _HEAD], pose[:, _HEAD])
        return torch.cat([upper_body, legs, self.multiply(lean, face_bones)], dim=1)
