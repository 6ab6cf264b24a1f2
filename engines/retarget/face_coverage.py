"""Measures how much of a clip's face motion reaches an avatar."""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from engines.face.meaning import REGIONS
from engines.motion.clip import Clip
from engines.motion.rig import Rig
from engines.retarget.face_map import FaceMap

_MIN_WEIGHT_RANGE = 0.01


@dataclass
class FaceCoverage:
    """Totals over clips. A curve's motion is the sum of its absolute changes from frame to frame."""

    total_motion: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    carried_motion: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    lost_motion: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    """By name, for the moving curves that have no effect on the avatar."""

    def add_clip(self, clip: Clip, avatar: Rig) -> FaceCoverage:
        """Add the face curves of `clip`, as mapped to `avatar`, and return this object."""
        motions = {name: float(np.abs(np.diff(clip.face[name])).sum()) for name in list_moving_curves(clip)}
        if not motions:
            return self
        fractions = FaceMap([*clip.face], clip.rig, avatar, avatar.face_names).carried_fractions
        for name, motion in motions.items():
            meaning = clip.rig.face_semantics.get_meaning(name)
            region = meaning.get_region() or "unknown"
            # A part of an expression is carried only as far as the main part moves too.
            main_motion = motions.get(meaning.part_of, 0) if meaning.part_of in clip.face else motion
            self.total_motion[region] += motion
            self.carried_motion[region] += fractions[name] * min(motion, main_motion)
            if not (fractions[name] and main_motion):
                self.lost_motion[name] += motion
        return self

    def compute_fractions(self) -> dict[str, float | None]:
        """Return the fraction of motion carried, for "all" and by region; None where nothing moves."""
        regions = [*REGIONS, *(["unknown"] if "unknown" in self.total_motion else [])]
        totals = {"all": (sum(self.carried_motion.values()), sum(self.total_motion.values()))}
        totals |= {r: (self.carried_motion.get(r, 0), self.total_motion.get(r, 0)) for r in regions}
        return {key: carried / total if total else None for key, (carried, total) in totals.items()}

    def list_lost_curves(self) -> list[str]:
        """Return the names of the moving curves that have no effect, by decreasing motion."""
        return sorted(self.lost_motion, key=self.lost_motion.__getitem__, reverse=True)


def list_moving_curves(clip: Clip) -> list[str]:
    """Return the names of the face curves of `clip` whose weights vary."""
    return [name for name, curve in clip.face.items() if len(curve) and np.ptp(curve) > _MIN_WEIGHT_RANGE]
