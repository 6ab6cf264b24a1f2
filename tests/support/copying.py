"""Rest-aligned copying in float64, where the graphs compute in float32."""

from engines.motion.adapter import HumanoidAdapter
from signcast import Clip, Pose


def copy_rotations(clip, avatar, spread_twist=False):
    canonical = HumanoidAdapter(clip.rig).to_humanoid(Pose(clip.rotations, clip.root))
    return Clip(avatar, clip.fps, *HumanoidAdapter(avatar, spread_twist).from_humanoid(canonical))
