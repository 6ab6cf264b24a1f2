"""The blend shapes of each naming convention, as weighted combinations of ARKit's.

In a name, `{s}` stands for L or R. In its channels, `{side}` stands for Left or Right to match, and a
trailing `*` means both sides.
"""

from engines.face.names import ARKIT, VRM_AS_ARKIT

ShapeTable = dict[str, dict[str, float]]


def expand_sides(table: ShapeTable) -> ShapeTable:
    """Return `table` with an entry for each side in place of `{s}`, `{side}` and `*`."""
    return {
        name.format(s=side[0]): {
            expanded: weight
            for channel, weight in weights.items()
            for expanded in (
                [channel[:-1] + "Left", channel[:-1] + "Right"]
                if channel.endswith("*")
                else [channel.format(side=side)]
            )
        }
        for name, weights in table.items()
        for side in ("Left", "Right")
    }


def _build_sided_table(channels_by_name: dict[str, str]) -> ShapeTable:
    return {name: {channel + "{side}": 1} for name, channel in channels_by_name.items()}


OCULUS_VISEMES: ShapeTable = {
    "sil": {},
    "PP": {"mouthPress*": 0.6, "mouthRollLower": 0.3, "mouthRollUpper": 0.3},
    "FF": {"mouthRollLower": 0.7, "mouthUpperUp*": 0.3},
    "TH": {"jawOpen": 0.2, "tongueOut": 0.4, "mouthUpperUp*": 0.2},
    "DD": {"jawOpen": 0.15, "mouthLowerDown*": 0.3, "mouthUpperUp*": 0.2},
    "kk": {"jawOpen": 0.25, "mouthLowerDown*": 0.2, "mouthStretch*": 0.2},
    "CH": {"mouthFunnel": 0.5, "mouthUpperUp*": 0.3, "mouthLowerDown*": 0.3},
    "SS": {"mouthStretch*": 0.3, "mouthLowerDown*": 0.3, "mouthUpperUp*": 0.2},
    "nn": {"jawOpen": 0.15, "mouthLowerDown*": 0.2},
    "RR": {"jawOpen": 0.1, "mouthFunnel": 0.3, "mouthPucker": 0.3},
    "aa": {"jawOpen": 0.6},
    "ee": {"jawOpen": 0.3, "mouthStretch*": 0.3, "mouthLowerDown*": 0.3},
    "ih": {"jawOpen": 0.15, "mouthStretch*": 0.4, "mouthSmile*": 0.2},
    "oh": {"jawOpen": 0.35, "mouthFunnel": 0.7},
    "ou": {"jawOpen": 0.1, "mouthPucker": 0.8},
}

_CHARACTER_CREATOR: ShapeTable = {
    **_build_sided_table(
        {"Brow_Raise_Inner_{s}": "browInnerUp", "Brow_Raise_Outer_{s}": "browOuterUp"}
        | {"Brow_Drop_{s}": "browDown", "Cheek_Puff_{s}": "cheekPuff", "Cheek_Raise_{s}": "cheekSquint"}
        | {"Eye_{s}_Look_Up": "eyeLookUp", "Eye_{s}_Look_Down": "eyeLookDown"}
        | {"Mouth_Down_Lower_{s}": "mouthLowerDown", "Mouth_Up_Upper_{s}": "mouthUpperUp"}
    ),
    "Eye_L_Look_L": {"eyeLookOutLeft": 1},
    "Eye_L_Look_R": {"eyeLookInLeft": 1},
    "Eye_R_Look_L": {"eyeLookInRight": 1},
    "Eye_R_Look_R": {"eyeLookOutRight": 1},
    **{
        f"Mouth_{shape}_{lip}_{{s}}": {"mouth" + shape: 0.25}
        for shape in ("Funnel", "Pucker")
        for lip in ("Up", "Down")
    },
    **{f"Mouth_Roll_In_{lip}": {"mouthRoll" + lip: 1} for lip in ("Lower", "Upper")},
    **{f"Mouth_Roll_In_{lip}_{{s}}": {"mouthRoll" + lip: 0.5} for lip in ("Lower", "Upper")},
    **{f"Mouth_{lip}_{{s}}": {"mouth{side}": 0.5} for lip in ("Lower", "Upper")},  # One lip moves sideways.
    "Brow_Compress_{s}": {"browDown{side}": 0.4},
    "Mouth_Smile_Sharp_{s}": {"mouthSmile{side}": 0.7},
    "Mouth_Tighten_{s}": {"mouthPress{side}": 0.6},
    "Mouth_Chin_Up": {"mouthShrugLower": 0.8},
    "Eye_Blink": {"eyeBlink*": 1},
    "V_Open": OCULUS_VISEMES["aa"],
    "V_Explosive": OCULUS_VISEMES["PP"],
    "V_Dental_Lip": OCULUS_VISEMES["FF"],
    "V_Affricate": OCULUS_VISEMES["CH"],
    "V_Tight_O": {"mouthPucker": 0.6, "mouthFunnel": 0.4},
    "V_Tight": {"mouthPucker": 0.5, "mouthPress*": 0.2},
    "V_Wide": {"mouthStretch*": 0.5, "mouthSmile*": 0.2},
    "V_Lip_Open": {"mouthUpperUp*": 0.4, "mouthLowerDown*": 0.4},
}

_METAHUMAN: ShapeTable = {
    **_build_sided_table(
        {"browDown{s}": "browDown", "browRaiseIn{s}": "browInnerUp", "browRaiseOuter{s}": "browOuterUp"}
        | {"eyeBlink{s}": "eyeBlink", "eyeWiden{s}": "eyeWide", "eyeSquintInner{s}": "eyeSquint"}
        | {"eyeLookUp{s}": "eyeLookUp", "eyeLookDown{s}": "eyeLookDown", "eyeCheekRaise{s}": "cheekSquint"}
        | {"noseWrinkle{s}": "noseSneer", "mouthCheekBlow{s}": "cheekPuff", "mouthDimple{s}": "mouthDimple"}
        | {"mouthUpperLipRaise{s}": "mouthUpperUp", "mouthLowerLipDepress{s}": "mouthLowerDown"}
        | {"mouthCornerPull{s}": "mouthSmile", "mouthCornerDepress{s}": "mouthFrown"}
        | {"mouthStretch{s}": "mouthStretch", "mouthLipsPress{s}": "mouthPress"}
    ),
    "eyeLookLeftL": {"eyeLookOutLeft": 1},
    "eyeLookRightL": {"eyeLookInLeft": 1},
    "eyeLookLeftR": {"eyeLookInRight": 1},
    "eyeLookRightR": {"eyeLookOutRight": 1},
    **{
        f"mouth{name}{lip}{{s}}": {channel: 0.25}
        for name, channel in (
            ("LipsPurse", "mouthPucker"),
            ("Funnel", "mouthFunnel"),
            ("LipsTogether", "mouthClose"),
        )
        for lip in "UD"
    },
    **{f"mouthPress{lip}{{s}}": {"mouthPress{side}": 0.5} for lip in "UD"},
    **{f"mouth{lip}LipRollIn{{s}}": {"mouthRoll" + lip: 0.5} for lip in ("Lower", "Upper")},
    "browLateral{s}": {"browDown{side}": 0.4},
    "mouthSharpCornerPull{s}": {"mouthSmile{side}": 0.7},
    "jawChinRaiseD{s}": {"mouthShrugLower": 0.5},
    "jawChinRaiseU{s}": {"mouthShrugUpper": 0.5},
    "jawFwd": {"jawForward": 1},
}

_VROID_PARTS: dict[str, ShapeTable] = {
    "BRW": {
        "Angry": {"browDown*": 1},
        "Surprised": {"browInnerUp": 1, "browOuterUp*": 1},
        "Sorrow": {"browInnerUp": 1},
        "Joy": {"browInnerUp": 0.3, "browOuterUp*": 0.5},
        "Fun": {"browInnerUp": 0.2, "browOuterUp*": 0.4},
    },
    "EYE": {
        "Close": {"eyeBlink*": 1},
        "Close_{s}": {"eyeBlink{side}": 1},
        "Joy": {"eyeBlink*": 0.8, "cheekSquint*": 0.6},
        "Joy_{s}": {"eyeBlink{side}": 0.8, "cheekSquint{side}": 0.6},
        "Spread": {"eyeWide*": 1},
        "Surprised": {"eyeWide*": 0.8},
        "Fun": {"eyeSquint*": 0.6},
        "Angry": {"eyeSquint*": 0.4, "eyeBlink*": 0.2},
        "Sorrow": {"eyeBlink*": 0.25},
    },
    "MTH": {
        **{vowel: VRM_AS_ARKIT[v] for vowel, v in zip("AIUEO", ("aa", "ih", "ou", "ee", "oh"), strict=True)},
        "Fun": {"mouthSmile*": 1},
        "Joy": {"mouthSmile*": 0.8, "jawOpen": 0.4},
        "Angry": {"mouthFrown*": 1},
        "Sorrow": {"mouthFrown*": 0.7, "jawOpen": 0.2},
        "Surprised": {"jawOpen": 0.5, "mouthFunnel": 0.4},
    },
}
_VROID = {
    f"Fcl_{part}_{name}": weights for part, table in _VROID_PARTS.items() for name, weights in table.items()
}
_VROID |= {
    f"Fcl_ALL_{name}": _VROID_PARTS["BRW"][name] | _VROID_PARTS["EYE"][name] | _VROID_PARTS["MTH"][name]
    for name in _VROID_PARTS["BRW"]
}

ACTION_UNITS: dict[int, dict[str, float]] = {
    **{
        unit: {channel + "{side}": 1}
        for unit, channel in (
            {1: "browInnerUp", 2: "browOuterUp", 4: "browDown", 5: "eyeWide", 6: "cheekSquint"}
            | {7: "eyeSquint", 9: "noseSneer", 10: "mouthUpperUp", 12: "mouthSmile", 14: "mouthDimple"}
            | {15: "mouthFrown", 16: "mouthLowerDown", 20: "mouthStretch", 24: "mouthPress"}
            | {34: "cheekPuff", 43: "eyeBlink", 44: "eyeSquint", 45: "eyeBlink", 46: "eyeBlink"}
            | {63: "eyeLookUp", 64: "eyeLookDown"}
        ).items()
    },
    8: {"mouthClose": 0.3},
    11: {"noseSneer{side}": 0.3, "mouthUpperUp{side}": 0.3},
    13: {"mouthSmile{side}": 0.7},
    17: {"mouthShrugLower": 1},
    18: {"mouthPucker": 1},
    19: {"tongueOut": 1},
    22: {"mouthFunnel": 1},
    23: {"mouthPress{side}": 0.5, "mouthPucker": 0.2},
    25: {"mouthLowerDown{side}": 0.3, "mouthUpperUp{side}": 0.2},
    26: {"jawOpen": 0.6},
    27: {"jawOpen": 1},
    28: {"mouthRollLower": 1, "mouthRollUpper": 1},
    29: {"jawForward": 1},
    30: {"jaw{side}": 1},
    32: {"mouthRollLower": 0.8},
    33: {"cheekPuff{side}": 0.6},
    41: {"eyeBlink{side}": 0.3},
    42: {"eyeBlink{side}": 0.7},
    61: {"eyeLookOutLeft": 1, "eyeLookInRight": 1},
    62: {"eyeLookInLeft": 1, "eyeLookOutRight": 1},
}
"""By action unit number of the Facial Action Coding System. A name without a side moves both."""

CONVENTIONS: dict[str, ShapeTable] = {
    "ARKit": {name: {name: 1} for name in ARKIT},
    "Character Creator": _CHARACTER_CREATOR,
    "MetaHuman": _METAHUMAN,
    "FACS": {"MouthSlideLeft": {"mouthLeft": 1}, "MouthSlideRight": {"mouthRight": 1}},
    "VRM": VRM_AS_ARKIT | {"neutral": {}},
    "VRoid": _VROID,
    "Oculus": {"viseme_" + name: weights for name, weights in OCULUS_VISEMES.items()}
    | {"vrc_blink": {"eyeBlink*": 1}},
}
"""In order of preference, for an avatar that has several. A VRM runtime overwrites the VRoid shapes."""
