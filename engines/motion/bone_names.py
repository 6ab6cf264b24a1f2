"""Parses joint names in the conventions of the common rigs."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from engines.motion.humanoid import FINGERS

_WORD_PATTERN = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
_SIDE_WORDS = {"l": "left", "left": "left", "r": "right", "right": "right"}
_END_WORDS = {"end", "leaf", "tip", "nub"}
_HELPER_WORDS = {"ik", "fk", "twist", "roll", "mch", "ctrl", "target", "pole", "tweak", "dummy"}
_FILLER_WORDS = {"bend", "jnt", "joint", "bone", "smplhf"}
# In order of priority: "shoulder" is the upper arm only if no joint matches "arm", as in SMPL-X and Xsens.
PART_SUFFIXES: dict[str, tuple[set[str], ...]] = {
    "hips": ({"hips", "hip", "pelvis"},),
    "head": ({"head"},),
    "jaw": ({"jaw", "jawroot", "lowerjaw"},),
    "Eye": ({"eye"},),
    "UpperArm": ({"arm", "upperarm", "uparm", "shldr", "humerus"}, {"shoulder"}),
    "LowerArm": ({"forearm", "lowerarm", "lowarm", "radius"}, {"elbow"}),
    "Hand": ({"hand", "wrist"},),
    "UpperLeg": ({"upleg", "upperleg", "thigh", "femur"}, {"hip"}, {"leg"}),
    "LowerLeg": ({"leg", "lowerleg", "lowleg", "calf", "shin", "tibia"}, {"knee"}),
    "Foot": ({"ankle"}, {"foot"}),
    "Toes": ({"toebase", "toe", "toes", "ball"}, {"foot"}),
}
_FINGER_WORDS = {finger.lower(): finger for finger in FINGERS}
_FINGER_WORDS |= {"mid": "Middle", "pinky": "Little", "pinkie": "Little"}


@dataclass(frozen=True)
class JointName:
    """A parsed joint name. `side` is "left", "right" or ""."""

    side: str
    words: tuple[str, ...]
    """In lower case, without the side, numbers or a namespace."""

    @classmethod
    def parse(cls, name: str) -> JointName:
        """Split `name` into words at case changes, digits and punctuation."""
        words = [
            word.lower() for word in _WORD_PATTERN.findall(name.rpartition(":")[2]) if not word.isdigit()
        ]
        if name.startswith("__"):  # MakeHuman's BVH exporter marks its dummy joints with this prefix.
            words.insert(0, "dummy")
        side = next((_SIDE_WORDS[word] for word in words if word in _SIDE_WORDS), "")
        return cls(
            side, tuple(word for word in words if word not in _SIDE_WORDS and word not in _FILLER_WORDS)
        )

    def has_suffix(self, suffixes: set[str]) -> bool:
        """Return whether the last word, or the last two joined, is in `suffixes`.

        Any prefix (mixamorig, Character1, J_Bip) is thus ignored.
        """
        return any("".join(self.words[-word_count:]) in suffixes for word_count in (1, 2))

    @property
    def finger(self) -> str | None:
        """The finger that the name contains, if any."""
        return next((_FINGER_WORDS[word] for word in self.words if word in _FINGER_WORDS), None)

    @property
    def is_end(self) -> bool:
        """Whether the name denotes an end effector, not a bone."""
        return not _END_WORDS.isdisjoint(self.words)

    @property
    def is_helper(self) -> bool:
        """Whether the name denotes a twist joint or a rig control."""
        return not _HELPER_WORDS.isdisjoint(self.words)


def disambiguate_names(names: Sequence[str]) -> list[str]:
    """Return `names` with "#1", "#2" and so on appended to each duplicate, as map files refer to them."""
    totals, occurrences, unique_names = Counter(names), Counter[str](), []
    for name in names:
        occurrences[name] += 1
        unique_names.append(f"{name}#{occurrences[name]}" if totals[name] > 1 else name)
    return unique_names
