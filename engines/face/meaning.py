"""The channels through which every face is mapped: ARKit's blend shapes, with both sides separate."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from engines.common.errors import RigError
from engines.face.names import ARKIT

SPLIT_CHANNELS = {name: (name + "Left", name + "Right") for name in ("browInnerUp", "cheekPuff")}
"""The two channels of each ARKit shape that moves both sides of the face."""
CHANNELS = tuple(channel for name in ARKIT for channel in SPLIT_CHANNELS.get(name, [name]))
REGIONS = ("brows", "lids", "gaze", "cheeks", "mouth")
MAX_MAP_WEIGHT = 10
_REGION_PREFIXES = {"brow": "brows", "eyeLook": "gaze", "eye": "lids", "cheek": "cheeks", "nose": "cheeks"}


class ShapeMeaning(NamedTuple):
    """What one blend shape does at a weight of 1."""

    weights: Mapping[str, float]
    """By channel. It is empty if the shape is unmapped."""
    origin: Literal["map", "name", "geometry", "none"]
    confidence: float = 1.0
    """From 0 to 1."""
    convention: str = ""
    """For a match by name, the naming convention."""
    candidate: str = ""
    """For a match by geometry, the most similar ARKit shape, even if the match is doubtful."""
    part_of: str = ""
    """If an expression is split over meshes, the name of its main shape, which this one follows."""

    @property
    def is_disabled(self) -> bool:
        """Whether a face map leaves this shape unmapped."""
        return self.origin == "map" and not self.weights

    @classmethod
    def from_map_entry(cls, name: str, weights: Mapping[str, float] | str) -> ShapeMeaning:
        """Return the meaning that a face map gives the shape `name`, or raise RigError."""
        if isinstance(weights, str):
            return cls({}, "map", part_of=weights)
        for key, weight in weights.items():
            if key not in CHANNELS and key not in ARKIT:
                raise RigError(
                    f"the face map gives {name[:80]!r} as {key[:80]!r}: "
                    "expected an ARKit name, such as jawOpen or browDownLeft"
                )
            if not 0 <= weight <= MAX_MAP_WEIGHT:
                raise RigError(
                    f"the face map gives {name[:80]!r} a weight of {weight}: expected 0 to {MAX_MAP_WEIGHT}"
                )
        return cls(to_channels(weights), "map")

    def to_arkit_names(self) -> dict[str, float]:
        """Return `weights`, with each pair of equal split channels under its ARKit name."""
        weights = dict(self.weights)
        for name, (left, right) in SPLIT_CHANNELS.items():
            if left in weights and weights[left] == weights.get(right):
                weights[name] = weights.pop(left)
                del weights[right]
        return weights

    def get_region(self) -> str | None:
        """Return the region of the largest weight or of `candidate`, or None if there is neither."""
        channel = max(self.weights, key=self.weights.__getitem__, default=self.candidate)
        return get_channel_region(channel) if channel else None


def to_channels(weights: Mapping[str, float]) -> dict[str, float]:
    """Return the non-zero `weights`, with ARKit's two-sided shapes split into their channels."""
    return {
        channel: weight
        for name, weight in weights.items()
        for channel in SPLIT_CHANNELS.get(name, [name])
        if weight > 1e-6
    }


def get_channel_size(channel: str) -> float:
    """Return the fraction of an ARKit shape that `channel` is."""
    return 0.5 if channel.startswith(tuple(SPLIT_CHANNELS)) else 1.0


def get_channel_region(channel: str) -> str:
    """Return the member of `REGIONS` that `channel` moves. The jaw and the tongue are part of the mouth."""
    return next((region for key, region in _REGION_PREFIXES.items() if channel.startswith(key)), "mouth")
