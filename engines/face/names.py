"""Blend shape and expression names of ARKit and VRM, and their spellings."""

import math
import re

MAX_WEIGHT = 1e6
JAW_OPEN_RADIANS = math.radians(22)
"""The jaw's rotation at a `jawOpen` weight of 1."""
GAZE_YAW, GAZE_PITCH = math.radians(30), math.radians(22)
"""An eye's rotation sideways, and up or down, at a gaze weight of 1."""
_EYE_SHAPES = ("Blink", "LookDown", "LookIn", "LookOut", "LookUp", "Squint", "Wide")


def _add_side_suffixes(*names: str) -> list[str]:
    return [name + side for name in names for side in ("Left", "Right")]


ARKIT = (
    *(f"eye{shape}{side}" for side in ("Left", "Right") for shape in _EYE_SHAPES),
    *("jawForward", "jawLeft", "jawRight", "jawOpen", "mouthClose", "mouthFunnel", "mouthPucker"),
    *_add_side_suffixes("mouth", "mouthSmile", "mouthFrown", "mouthDimple", "mouthStretch"),
    *("mouthRollLower", "mouthRollUpper", "mouthShrugLower", "mouthShrugUpper"),
    *_add_side_suffixes("mouthPress", "mouthLowerDown", "mouthUpperUp", "browDown"),
    *(
        "browInnerUp",
        *_add_side_suffixes("browOuterUp"),
        "cheekPuff",
        *_add_side_suffixes("cheekSquint", "noseSneer"),
        "tongueOut",
    ),
)
"""ARKit's blend shape names, in Live Link Face's order."""

VRM0_EXPRESSION = {"happy": "Joy", "angry": "Angry", "sad": "Sorrow", "relaxed": "Fun", "neutral": "Neutral"}
"""VRM 0.x's name for each of VRM 1.0's presets that it has."""
VRM0_EXPRESSION |= {"aa": "A", "ih": "I", "ou": "U", "ee": "E", "oh": "O"}
VRM0_EXPRESSION |= {"blink": "Blink", "blinkLeft": "Blink_L", "blinkRight": "Blink_R"}
VRM0_EXPRESSION |= {f"look{direction}": f"Look{direction}" for direction in ("Up", "Down", "Left", "Right")}
_PRESETS = {
    name.casefold(): preset for preset, vrm0_name in VRM0_EXPRESSION.items() for name in (vrm0_name, preset)
}
_PRESETS["surprised"] = "surprised"

_GAZE_DIRECTIONS = {
    "lookUp": ("Up", "Up"),
    "lookDown": ("Down", "Down"),
    "lookLeft": ("Out", "In"),
    "lookRight": ("In", "Out"),
}
VRM_AS_ARKIT: dict[str, dict[str, float]] = {
    **{
        name: {f"eyeLook{left}Left": 1, f"eyeLook{right}Right": 1}
        for name, (left, right) in _GAZE_DIRECTIONS.items()
    },
    "blinkLeft": {"eyeBlinkLeft": 1},
    "blinkRight": {"eyeBlinkRight": 1},
    "blink": dict.fromkeys(_add_side_suffixes("eyeBlink"), 1),
    "aa": {"jawOpen": 1},
    "ou": {"mouthPucker": 1},
    "oh": {"mouthFunnel": 1},
    "ih": dict.fromkeys(_add_side_suffixes("mouthStretch"), 1),
    "ee": dict.fromkeys(_add_side_suffixes("mouthLowerDown", "mouthUpperUp"), 1),
    "happy": dict.fromkeys(_add_side_suffixes("mouthSmile"), 1),
    "relaxed": dict.fromkeys(_add_side_suffixes("mouthSmile"), 0.5),
    "angry": dict.fromkeys(_add_side_suffixes("browDown"), 1),
    "surprised": dict.fromkeys(["browInnerUp", *_add_side_suffixes("browOuterUp")], 1),
    "sad": dict.fromkeys(["browInnerUp", *_add_side_suffixes("mouthFrown")], 1),
}
"""ARKit weights for each VRM preset."""


def get_vrm_preset(name: str) -> str | None:
    """Return the VRM 1.0 preset for `name`, a VRM 0.x or 1.0 expression name, or None."""
    return _PRESETS.get(name.casefold())


def strip_name_prefix(name: str) -> str:
    """Return `name` without Maya's deformer prefix. Short suffixes, as in "brow.L" or "smile.001", stay."""
    suffix = name.rpartition(".")[2]
    return suffix if len(suffix) > 3 else name


def normalize_face_name(name: str) -> str:
    """Return a key that is equal for all spellings of `name`, such as jawOpen and A25_Jaw_Open."""
    base_name = re.sub(r"^A\d\d_", "", strip_name_prefix(name))
    base_name = get_vrm_preset(base_name) or re.sub(
        r"_([LR])$", lambda side: "Left" if side[1] == "L" else "Right", base_name
    )
    return base_name.replace("_", "").casefold()


def mirror_face_name(name: str) -> str:
    """Return the blend shape `name` with left and right swapped."""
    opposites = {"Left": "Right", "Right": "Left", "_L": "_R", "_R": "_L"}
    return re.sub(r"Left|Right|_[LR](?=_|$)", lambda side: opposites[side[0]], name)
