"""Poses the surface that the avatar's hands must stay out of: its head, torso and thighs."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from engines.geometry.skin_shape import COLLISION_BONES
from engines.geometry.surface_distance import PosedSurface, SurfacePoser
from engines.geometry.tensor_ops import Bilinear, RotationAlgebra, build_axes_table, create_constant
from engines.motion.humanoid import SPINE
from engines.retarget.pair_features import RigPairFeatures

LEANING_BONES = ("neck", "head")


def select_thigh_surface(collision_surface: Tensor, surface: Tensor) -> Tensor:
    """Return the columns of `SkinShape.collision_surface` that `BodyShape.surface` does not have."""
    return collision_surface.unflatten(-1, (2, -1))[..., surface.shape[-1] // 2 :].flatten(-2)


class CollisionSurfacePoser(nn.Module):
    """Joins the thighs to the head and torso, which are posed again only for a lean."""

    def __init__(self) -> None:
        super().__init__()
        self.algebra, self.surface_poser = RotationAlgebra(), SurfacePoser()
        self.to_axes = Bilinear(build_axes_table())
        self.thighs = create_constant(COLLISION_BONES[len(SPINE) :], torch.int64)
        self.is_leaning = create_constant(np.isin(SPINE, LEANING_BONES)[:, None])

    def forward(
        self, pose: Tensor, whole_pose: Tensor, upright: PosedSurface, pair: RigPairFeatures
    ) -> Callable[[Tensor | None], PosedSurface]:
        """Return a function from a lean [B, 1, 4], or None, to the collision surface.

        The poses are those of `FrameGraph.forward`, and `upright` is the avatar's surface in `pose`.
        """
        algebra, spine = self.algebra, pose[:, : len(SPINE)]
        rotations = torch.cat([spine, whole_pose.index_select(1, self.thighs)], dim=1)
        thighs = self._pose_surface(rotations, pair.thigh_surface[:, None])

        def join_surfaces(lean: Tensor | None) -> PosedSurface:
            trunk = upright
            if lean is not None:
                leans = algebra.identity + (lean - algebra.identity) * self.is_leaning
                trunk = self._pose_surface(algebra.multiply(leans, spine), pair.surfaces[:, 1:])
            return PosedSurface._make(torch.cat(parts, dim=-1) for parts in zip(trunk, thighs, strict=True))

        return join_surfaces

    def _pose_surface(self, rotations: Tensor, matrix: Tensor) -> PosedSurface:
        axes = self.to_axes(rotations, rotations).reshape(-1, 1, 3 * rotations.shape[1], 3)
        return self.surface_poser(axes, matrix)[0]
